"""The conflicts of one file: reading their markers, and settling them by a side, a merge driver or `git mergetool`."""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from xlapatch.carry.merge import OURS_MARK, THEIRS_MARK, markers
from xlapatch.errors import BadInput, Unavailable
from xlapatch.repo import worktree
from xlapatch.repo.objects import Repo
from xlapatch.system import processes
from xlapatch.system.trees import File

_SIDE = rb"(?:(?!<{7} patch\r*\n).*\n)*?"  # Any lines, short of the start of another conflict.
_CONFLICT = re.compile(
    rb"^<{7} patch\r*\n(?P<patch>%s)"
    rb"\|{7} base\r*\n(?P<base>%s)"
    rb"={7}\r*\n(?P<upstream>%s)"
    rb">{7} upstream\r*$\n?" % (_SIDE, _SIDE, _SIDE),
    re.MULTILINE,
)
_CONFLICT_OR_LINE = re.compile(_CONFLICT.pattern + rb"|.*\n|.+", re.MULTILINE)
# Ours wherever they stand, even once a formatter has spaced them out; then any other tool's.
_MARKER = re.compile(
    rb"(?:< ?){7} ?patch|(?:\| ?){7} ?base|(?:> ?){7} ?upstream"
    rb"|^(?:<{7}|>{7}|\|{7})(?: .*|\r?$)|^[ \t]*(?:={7}|== == == =)[ \t]*\r?$",
    re.MULTILINE,
)
_MERGIRAF = "mergiraf merge --git %O %A %B -s %S -x %X -y %Y -p %P"
_DRIVER_SECONDS = 120
_NOT_RUN = (126, 127)  # What the shell exits with when it cannot start the program.


class ConflictSide(StrEnum):
    """In the order of git's stages in a rebase. Each names a field of `Sides` and a group of `_CONFLICT`."""

    BASE = "base"
    UPSTREAM = "upstream"
    PATCH = "patch"


class Sides(NamedTuple):
    """One file at the base, as the patch makes it there, and as upstream and the earlier patches have it."""

    base: File | None
    patch: File | None
    upstream: File | None

    @property
    def have_only_text(self) -> bool:
        return all(file.mergeable for file in self if file)

    @property
    def texts(self) -> list[bytes]:
        """The patch's content and upstream's, where they have the file."""
        return [file.data for file in (self.patch, self.upstream) if file]

    def as_one_conflict(self) -> File:
        """Mark the whole file as one conflict. A binary file or a link is described, since it cannot hold markers."""
        if self.have_only_text:
            return replace(self.patch or self.upstream or File(b""), data=markers(*map(data_of, self)))
        text = "The file {}. Take a side, or replace this file with the one that should result.\n"
        return File(markers(*(text.format(file.oid).encode() if file else b"" for file in self)))


@dataclass(frozen=True)
class MarkedConflict:
    line: int
    """The number of its first marker's line."""
    patch: bytes
    base: bytes
    upstream: bytes

    @property
    def key(self) -> str:
        """What the conflict is remembered by: its three sides, and neither its file nor its place."""
        return hashlib.sha256(repr((self.base, self.patch, self.upstream)).encode()).hexdigest()[:32]

    @property
    def ambiguous(self) -> bool:
        """Whether a line of the text looks like the marker between the base's side and upstream's."""
        return THEIRS_MARK in self.upstream.splitlines()


def data_of(file: File | None) -> bytes:
    return file.data if file else b""


def conflicts_in(file: File | None) -> list[MarkedConflict]:
    """List the conflicts that still have all four of their markers."""
    if not file or OURS_MARK not in file.data:
        return []
    matches = _CONFLICT.finditer(file.data)
    return [MarkedConflict(_line_of(match), **match.groupdict()) for match in matches]


def _line_of(match: re.Match[bytes]) -> int:
    return match.string.count(b"\n", 0, match.start()) + 1


def lines_and_conflicts(file: File) -> list[bytes]:
    """Split a file into lines, but keep each conflict with its markers in one piece."""
    return [match[0] for match in _CONFLICT_OR_LINE.finditer(file.data)]


def keys_in(*files: File | None) -> set[str]:
    return {conflict.key for file in files for conflict in conflicts_in(file)}


def with_side(file: File, side: ConflictSide, sides: Sides) -> File:
    """Put one side in place of each conflict."""
    whole_side = getattr(sides, side)

    def text_of(conflict: re.Match[bytes]) -> bytes:
        if conflict.end() == len(file.data) and whole_side and not whole_side.data.endswith(b"\n"):
            return conflict[side].removesuffix(b"\n")  # It was there only for the marker below it.
        return conflict[side]

    return File(_CONFLICT.sub(text_of, file.data), file.mode)


def first_marker(file: File | None, sides: Sides) -> int | None:
    """Find the line of the first marker in `file`. Lines that look like one and come from a side do not count."""
    if not file or not file.mergeable or not _MARKER.search(file.data):
        return None
    found, in_base, in_patch, in_upstream = (Counter(_MARKER.findall(data_of(side))) for side in (file, *sides))
    innocent = (in_patch + in_upstream - in_base) | in_patch | in_upstream
    excess = found - innocent
    return next((_line_of(match) for match in _MARKER.finditer(file.data) if match[0] in excess), None)


class MergeDriver:
    """The driver that git's configuration has as `merge.NAME.driver`. Mergiraf needs no configuration."""

    def __init__(self, repo: Repo, name: str) -> None:
        self.name = name
        configured = repo.git.ask("config", "--get", f"merge.{name}.driver")
        if not configured and name != "mergiraf":
            hint = f"Define it in the XLA clone, as in `git config merge.{name}.driver 'PROGRAM %O %A %B'`."
            raise BadInput(f"git has no merge driver named {name}", hint)
        if not configured and not shutil.which(name):
            raise Unavailable(f"{name} is not installed, or not on PATH", "Install it, or name another merge driver.")
        self._command = configured or _MERGIRAF

    def merge(self, path: str, sides: Sides, mode: int) -> File | None:
        """Return the merged file, or None if the driver gave up or left markers."""
        values = {"L": "7", "P": path, "S": "base", "X": "upstream", "Y": "patch", "%": "%"}
        with tempfile.TemporaryDirectory(prefix="xlapatch-merge-") as folder:
            for letter, file in zip("OBA", sides, strict=True):
                values[letter] = f"{folder}/{letter}{Path(path).suffix}"
                Path(values[letter]).write_bytes(data_of(file))
            command = re.sub("%([OABLPSXY%])", lambda match: shlex.quote(values[match[1]]), self._command)
            ran = processes.capture(["sh", "-c", command], cwd=Path(folder), timeout=_DRIVER_SECONDS)
            if ran.code in _NOT_RUN:
                hint = f"Correct merge.{self.name}.driver in git's configuration, or use `--merge-driver none`."
                raise Unavailable(f"the merge driver {self.name} did not start: {' '.join(ran.lines)}", hint)
            output = Path(values["A"])
            if ran.code != 0 or not output.is_file():
                return None
            merged = File(output.read_bytes(), mode)
        if first_marker(merged, sides):
            return None
        return merged


def run_mergetool(files: Mapping[str, File], sides: Mapping[str, Sides], folder: Path, repo: Repo, tool: str) -> None:
    """Run `git mergetool` on these files of `folder`, with the settings of the XLA clone.

    The tool gets each file with one side in place of each conflict that is left, so other edits are kept.
    """
    configured = repo.git.ask("config", "-z", "--get-regexp", r"^merge(tool)?\.") or ""
    settings = [setting.replace("\n", "=", 1) for setting in configured.split("\0") if setting]
    settings += ["mergetool.keepBackup=false", "mergetool.writeToTemp=true", "core.autocrlf=false"]
    with tempfile.TemporaryDirectory(prefix="xlapatch-mergetool-") as temporary:
        git = worktree.create_repository(Path(temporary, "index"), "main").git
        entries = ""
        for path, file in files.items():
            for stage, side in enumerate(ConflictSide, 1):
                data = with_side(file, side, sides[path]).data
                oid = git.run("hash-object", "-w", "--stdin", "--no-filters", stdin=data).decode().strip()
                entries += f"{file.mode:o} {oid} {stage}\t{path}\0"
        git.run("update-index", "-z", "--index-info", stdin=os.fsencode(entries))

        command = ["git", f"--git-dir={temporary}/index/.git", f"--work-tree={folder.absolute()}"]
        for setting in settings:
            command += ["-c", setting]
        command.append("mergetool")
        if tool:
            command.append(f"--tool={tool}")
        environment = dict(os.environ)
        environment.pop("GIT_INDEX_FILE", None)
        sys.stdout.flush()
        subprocess.run(command, cwd=folder, env=environment, check=False)  # The files tell how it went.
