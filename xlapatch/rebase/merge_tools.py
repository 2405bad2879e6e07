"""Hands conflicts to the user's own programs: a git merge driver, or `git mergetool`."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from xlapatch.carry.verdicts import MergeResult, Method, Note
from xlapatch.errors import BadInput, Refused, Unavailable
from xlapatch.rebase.markers import ConflictSide, conflicts_in, first_marker, with_side
from xlapatch.rebase.stop import Sides, Stop
from xlapatch.repo import worktree
from xlapatch.repo.objects import Repo
from xlapatch.system import processes
from xlapatch.system.trees import File, change_between, writes_of

_KNOWN_DRIVERS = {"mergiraf": "mergiraf merge --git %O %A %B -s %S -x %X -y %Y -p %P"}
_DRIVER_SECONDS = 120
_NOT_RUN = (126, 127)  # What the shell exits with when it cannot start the program.
_STAGES = {
    1: ConflictSide.BASE,
    2: ConflictSide.UPSTREAM,
    3: ConflictSide.PATCH,
}  # As in `git rebase`, "local" is upstream.


class MergeDriver:
    """The driver that git's configuration has as `merge.NAME.driver`. Mergiraf needs no configuration."""

    def __init__(self, repo: Repo, name: str) -> None:
        self._name = name
        configured = repo.git.ask("config", "--get", f"merge.{name}.driver")
        self._command = configured or _KNOWN_DRIVERS.get(name, "")
        if not self._command:
            hint = f"Define it in the XLA clone, as in `git config merge.{name}.driver 'PROGRAM %O %A %B'`."
            raise BadInput(f"git has no merge driver named {name}", hint)
        if not configured and not shutil.which(name):
            raise Unavailable(f"{name} is not installed, or not on PATH", "Install it, or name another merge driver.")

    def tried_on(self, stop: Stop) -> MergeResult:
        """Return the stop's merge with each conflicting file that the driver can merge, as a result to review."""
        attempt = stop.outcome.attempt
        merged = {path: file for path in stop.untouched_conflicts() if (file := self._merge(path, stop))}
        if not merged:
            return attempt
        renames = {file.new_path: file.old_path for file in attempt.change}
        notes = [Note(Method.MERGE_DRIVER, path, f"merged by {self._name}") for path in merged]
        return replace(
            attempt,
            change=change_between(stop.below, writes_of(attempt.change) | merged, renames),
            notes=(*(note for note in attempt.notes if note.path not in merged), *notes),
            conflicts=tuple(conflict for conflict in attempt.conflicts if conflict.path not in merged),
            marked={path: file for path, file in attempt.marked.items() if path not in merged},
        )

    def _merge(self, path: str, stop: Stop) -> File | None:
        sides, marked = stop.sides[path], stop.preimages[path]
        with tempfile.TemporaryDirectory(prefix="xlapatch-merge-") as folder:
            values = {"L": "7", "P": path, "S": "base", "X": "upstream", "Y": "patch"}
            for letter, file in {"O": sides.base, "A": sides.upstream, "B": sides.patch}.items():
                values[letter] = os.path.join(folder, letter + os.path.splitext(path)[1])
                Path(values[letter]).write_bytes(file.data if file else b"")
            command = re.sub("%([OABLPSXY%])", lambda it: shlex.quote(values.get(it[1], "%")), self._command)
            ran = processes.capture(["sh", "-c", command], cwd=Path(folder), timeout=_DRIVER_SECONDS)
            if ran.code in _NOT_RUN:
                hint = f"Correct merge.{self._name}.driver in git's configuration, or use `--merge-driver none`."
                raise Unavailable(f"the merge driver {self._name} did not start: {' '.join(ran.lines)}", hint)
            if ran.code != 0 or not marked or not os.path.isfile(values["A"]):
                return None
            result = replace(marked, data=Path(values["A"]).read_bytes())
        return None if first_marker(result, sides.base, sides.patch, sides.upstream) else result


def open_mergetool(stop: Stop, folder: Path, repo: Repo, tool: str) -> None:
    """Run `git mergetool` on the stop's files in `folder`, with the settings of the XLA clone.

    The tool gets each file with one side in place of each conflict that is left, so other edits are kept.
    """
    files = {path: file for path, file in stop.files.items() if file and _suits_a_tool(file, stop.sides.get(path))}
    if not files:
        hint = "A deleted or binary file needs --take patch or --take upstream."
        raise Refused(f"{stop.name} has no conflict that a merge tool can open", hint)
    with tempfile.TemporaryDirectory(prefix="xlapatch-mergetool-") as temporary:
        index, entries = worktree.create_repository(Path(temporary, "index"), "main"), ""
        for path, file in files.items():
            for stage, side in _STAGES.items():
                data = with_side(file, side, stop.sides[path].of(side))
                oid = index.git.run("hash-object", "-w", "--stdin", "--no-filters", stdin=data).decode().strip()
                entries += f"{file.mode:o} {oid} {stage}\t{path}\0"
        index.git.run("update-index", "-z", "--index-info", stdin=os.fsencode(entries))
        configured = (repo.git.ask("config", "-z", "--get-regexp", r"^merge(tool)?\.") or "").split("\0")
        settings = [setting.replace("\n", "=", 1) for setting in configured if setting]
        settings += ["mergetool.keepBackup=false", "mergetool.writeToTemp=true", "core.autocrlf=false"]
        command = ["git", f"--git-dir={index.folder / '.git'}", f"--work-tree={folder.absolute()}"]
        command += [*(word for setting in settings for word in ("-c", setting)), "mergetool"]
        if tool:
            command.append(f"--tool={tool}")
        environment = {name: value for name, value in os.environ.items() if name != "GIT_INDEX_FILE"}
        sys.stdout.flush()
        subprocess.run(command, cwd=folder, env=environment, check=False)  # The files tell how it went.


def _suits_a_tool(file: File, sides: Sides | None) -> bool:
    conflicts = conflicts_in(file)
    both_are_text = sides and all(it and it.mergeable for it in (sides.patch, sides.upstream))
    return bool(both_are_text and conflicts) and not any(conflict.ambiguous for conflict in conflicts)
