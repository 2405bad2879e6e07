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
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from xlapatch.carry.merge import BASE_MARK, END_MARK, OURS_MARK, THEIRS_MARK, markers
from xlapatch.diffs.lines import lines_of, splice
from xlapatch.errors import BadInput, Unavailable
from xlapatch.repo import worktree
from xlapatch.repo.objects import Repo
from xlapatch.system import processes
from xlapatch.system.trees import File

_MARKS = (OURS_MARK, BASE_MARK, THEIRS_MARK, END_MARK)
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
    """In the order of git's stages in a rebase. Each names a field of `Sides` and of `MarkedConflict`."""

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

    def as_one_conflict(self) -> File:
        """Mark the whole file as one conflict. A binary file or a link is described, since it cannot hold markers."""
        if self.have_only_text:
            return replace(self.patch or self.upstream or File(b""), data=markers(*map(data_of, self)))
        text = "The file {}. Take a side, or replace this file with the one that should result.\n"
        return File(markers(*(text.format(file.oid).encode() if file else b"" for file in self)))


@dataclass(frozen=True)
class MarkedConflict:
    """The lines from `start` up to `end` of a file, which are one conflict with its markers."""

    start: int
    end: int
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
    lines = lines_of(file.data)
    conflicts = []
    marks: list[int] = []
    for number, line in enumerate(lines):
        text = line.rstrip(b"\r\n")
        if text == OURS_MARK:
            marks = [number]
        elif text == _MARKS[len(marks)]:
            marks.append(number)
        if len(marks) == len(_MARKS):
            sides = (b"".join(lines[above + 1 : below]) for above, below in pairwise(marks))
            conflicts.append(MarkedConflict(marks[0], number + 1, *sides))
            marks = []
    return conflicts


def keys_in(*files: File | None) -> set[str]:
    return {conflict.key for file in files for conflict in conflicts_in(file)}


def with_side(file: File, side: ConflictSide, sides: Sides) -> File:
    """Put one side in place of each conflict."""
    lines = lines_of(file.data)
    parts = [(conflict.start, conflict.end, [getattr(conflict, side)]) for conflict in conflicts_in(file)]
    data = b"".join(splice(lines, parts))
    _, end, [text] = parts[-1]
    whole_side = getattr(sides, side)
    if end == len(lines) and text and whole_side and not whole_side.data.endswith(b"\n"):
        data = data.removesuffix(b"\n")  # It was there only for the marker below it.
    return replace(file, data=data)


def first_marker(file: File | None, sides: Sides) -> int | None:
    """Find the line of the first marker in `file`. Lines that look like one and come from a side do not count."""
    if not file or not file.mergeable or not _MARKER.search(file.data):
        return None
    found, in_base, in_patch, in_upstream = (Counter(_MARKER.findall(data_of(side))) for side in (file, *sides))
    innocent = (in_patch + in_upstream - in_base) | in_patch | in_upstream
    excess = found - innocent
    for match in _MARKER.finditer(file.data):
        if match[0] in excess:
            return file.data.count(b"\n", 0, match.start()) + 1
    return None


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
