"""Runs a Bazel rule's `patch_cmds` in a scratch copy of XLA, and makes a patch of what each one changes.

The commands are the project's own shell code. They run as they do under Bazel: with bash, in XLA's folder, after the
rule's patches, and with the user's rights. Only `import --run-commands` comes here.
"""

import os
import re
import tempfile
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from xlapatch.carry.rebuild import rebuild
from xlapatch.carry.revisions import Revisions
from xlapatch.diffs.paths import refusal
from xlapatch.diffs.read import parse_patch
from xlapatch.diffs.write import write_diff
from xlapatch.errors import BadInput
from xlapatch.manifest.load import read_patches
from xlapatch.manifest.schema import NO_REASON, Manifest
from xlapatch.project.importing.incoming import Incoming, Source
from xlapatch.repo.objects import MissingObject, Repo
from xlapatch.series.entries import name_from_subject
from xlapatch.series.rule.compare import is_made_from, prose_for
from xlapatch.system import processes
from xlapatch.system.folder import read_file
from xlapatch.system.remarks import tell
from xlapatch.system.trees import EXECUTABLE, SYMLINK, Change, File, Overlay, change_between, writes_of

_SECONDS = 600
_MOST_SHOWN = 3
_BACKUP_SUFFIX = re.compile(r"""\s(?:-[a-zA-Z0-9]*?i|--in-place=)["']?([.~][\w.~-]*)""")


def with_commands(source: Source, manifest: Manifest, at_base: Callable[[], Revisions], *, run: bool) -> Source:
    """Add a patch for each of the rule's `patch_cmds` if `run`. Otherwise say which ones the manifest lacks."""
    if not source.commands:
        if run:
            raise BadInput(f"{source.what} has no patch_cmds to run", "Leave --run-commands out.")
        return source
    have = read_patches(manifest).values()
    new = [command for command in source.commands if not any(is_made_from(patch, command) for patch in have)]
    if run:
        return _run(source, new, at_base())
    notes = [f"Not imported, from patch_cmds: {_summary(command)}" for command in new[:_MOST_SHOWN]]
    if new:
        which = f"Those and {len(new) - len(notes)} more were" if len(new) > len(notes) else "They were"
        notes.append(f"{which} not run. If you trust them, --run-commands runs them and makes a patch of each.")
    return replace(source, notes=source.notes + notes)


def _summary(command: str) -> str:
    """Shorten a command to one line, without its comments."""
    text = "; ".join(line for line in map(str.strip, command.splitlines()) if line and not line.startswith("#"))
    return text if len(text) <= 100 else f"{text[:48]} ... {text[-47:]}"


def _run(source: Source, new: Sequence[str], revisions: Revisions) -> Source:
    """Run all the commands on the base with the source's patches, and add a patch for each of the `new` ones."""
    tree, patches, notes = _patched(revisions, source.patches), list(source.patches), list(source.notes)
    tell(f"Running the rule's patch_cmds in a scratch copy of XLA: {len(source.commands)} in all.")
    with tempfile.TemporaryDirectory(prefix="xlapatch-commands-") as folder:
        scratch = _Scratch(Path(folder, "xla"), tree)
        if lacking := scratch.fill():
            notes.append(f"The commands ran without {lacking} files that the clone lacks. --fetch downloads those.")
        for number, command in enumerate(source.commands, 1):
            failure, change = scratch.run(command)
            if failure:
                notes.append(f"Command {number} {failure}, and Bazel would stop there: {_summary(command)}")
            elif not change:
                notes.append(f"Command {number} changes nothing: {_summary(command)}")
            if change and command in new:
                patches.append(_incoming(number, command, change))
    return replace(source, patches=patches, notes=notes)


def _patched(revisions: Revisions, patches: Sequence[Incoming]) -> Overlay:
    tree = Overlay(revisions.base)
    if revisions.history:
        _settle_missing(revisions.history.repo, revisions.history.base)
    for incoming in patches:
        made = rebuild(incoming.stripped, [tree], lambda oid: None)
        if made.misfits:
            hint = "The commands run after the rule's patches. Check the base, or mend the patch."
            raise BadInput(f"does not fit the base at {made.misfits[0][0]}", hint, incoming.patch.source)
        tree.write(writes_of(made.change))
    return tree


def _settle_missing(repo: Repo, commit: str) -> None:
    """Download all the files that a partial clone lacks, or else note them: git can take minutes to miss one."""
    listing = repo.git.run("rev-list", "--objects", "--no-walk", "--missing=print", commit, "--")
    missing = re.findall(r"^\?(\w+)", os.fsdecode(listing), re.MULTILINE)
    if repo.may_fetch:
        repo.want(missing)
    else:
        repo.lacked.update(missing)


def _incoming(number: int, command: str, change: Change) -> Incoming:
    """Name the patch for the comment that opens its command, or else for the files that it changes."""
    opening = re.findall(r"\A(?:#(?!!).*\n\s*)*", textwrap.dedent(command).lstrip())[0]
    comment = " ".join(line.strip("# \t") for line in opening.splitlines()).strip()
    files = f"edits {len(change)} files"
    if len(change) == 1:
        files = "-".join(change[0].new_path.split("/")[-2:])
    name = f"command-{number}-{name_from_subject(comment or files)}"
    prose = f"Subject: {comment or f'Command {number} of patch_cmds'}\n\n{prose_for(command)}"
    patch = parse_patch(prose.encode(errors="replace") + write_diff(change), name)
    return Incoming(name, comment or NO_REASON, strip=1, patch=patch)


class _Scratch:
    """A folder that holds `tree`. Each file's time is set to 0 once it is known, so that any later write shows."""

    def __init__(self, root: Path, tree: Overlay) -> None:
        self._root = root
        self._tree = tree
        self._known: dict[str, tuple[int, ...]] = {}
        self._backups: set[str] = set()

    def fill(self) -> int:
        """Write the files, and return how many of them a partial clone lacks."""
        lacking = 0
        self._root.mkdir()
        for path in sorted({*self._tree.below.files_under(""), *self._tree.writes}):
            try:
                file = None if refusal(path) else self._tree.get(path)
            except MissingObject:
                lacking += 1
                continue
            if file:
                _create(self._root / path, file)
        self._changed_paths()
        return lacking

    def run(self, command: str) -> tuple[str | None, Change]:
        """Run a command. Return how it failed, if it did, and what it changed, but for the backups of `sed -i.bak`."""
        environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        environment["GIT_CEILING_DIRECTORIES"] = str(self._root.parent)
        done = processes.capture(["bash", "-c", command], cwd=self._root, env=environment, timeout=_SECONDS)
        paths = self._changed_paths()
        suffixes = {*_BACKUP_SUFFIX.findall(command), ".orig"}
        for path in paths:
            originals = (path.removesuffix(suffix) for suffix in suffixes if path.endswith(suffix))
            if not self._known.keys().isdisjoint(originals) and not self._tree.get(path):
                self._backups.add(path)
        writes = {path: read_file(self._root / path) for path in paths - self._backups if not refusal(path)}
        change = change_between(self._tree, writes)
        self._tree.write(writes_of(change))
        if done.code is None:
            return f"was stopped after {_SECONDS // 60} minutes", change
        if done.code:
            return f"exits with {done.code} ({' '.join(done.lines[-1:]) or 'no message'})", change
        return None, change

    def _changed_paths(self) -> set[str]:
        """Find the files that were made, written or deleted since the last call."""
        before, self._known = self._known, {}
        if self._root.is_dir():  # A command may have deleted it.
            self._known.update(_stamps(self._root, ""))
        changed = {path for path, _ in before.items() ^ self._known.items()}
        for path in changed & self._known.keys():
            os.utime(self._root / path, (0, 0), follow_symlinks=False)
            self._known[path] = _stamp(os.lstat(self._root / path))
        return changed


def _stamps(folder: os.PathLike[str], prefix: str) -> Iterator[tuple[str, tuple[int, ...]]]:
    for entry in list(os.scandir(folder)):
        if entry.is_dir(follow_symlinks=False):
            yield from _stamps(entry, f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name, _stamp(entry.stat(follow_symlinks=False))


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_mtime_ns, status.st_ctime_ns, status.st_ino, status.st_size, status.st_mode


def _create(path: Path, file: File) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if file.mode == SYMLINK:
        os.symlink(file.data, os.fsencode(path))
        return
    path.write_bytes(file.data)
    if file.mode == EXECUTABLE:
        path.chmod(0o755)
