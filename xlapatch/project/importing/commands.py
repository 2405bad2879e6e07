"""Runs a Bazel rule's `patch_cmds` in a scratch copy of XLA, and makes a patch of what each one changes.

The commands are the project's own shell code. They run as they do under Bazel: with bash, in XLA's folder, after the
rule's patches, and with the user's rights. Only `import --run-commands` comes here.
"""

import itertools
import os
import re
import tempfile
import textwrap
from collections.abc import Callable, Collection, Sequence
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
from xlapatch.series.rule.compare import commands_of, prose_for
from xlapatch.series.write import name_from_subject
from xlapatch.system import processes
from xlapatch.system.folder import FolderTree
from xlapatch.system.remarks import tell
from xlapatch.system.transaction import Transaction
from xlapatch.system.trees import Change, Overlay, change_between, writes_of

_SECONDS = 600
_MOST_SHOWN = 3
_BACKUP_SUFFIX = re.compile(r"""\s(?:-[a-zA-Z0-9]*?i|--in-place=)["']?([.~][\w.~-]*)""")


def add_commands(source: Source, manifest: Manifest, at_base: Callable[[], Revisions], *, run: bool) -> None:
    """Add a patch for each of the rule's `patch_cmds` if `run`. Otherwise note the ones that the manifest lacks."""
    if not source.commands:
        if run:
            raise BadInput(f"{source.what} has no patch_cmds to run", "Leave --run-commands out.")
        return
    have = {index for patch in read_patches(manifest).values() for index in commands_of(patch, source.commands)}
    new = [command for index, command in enumerate(source.commands) if index not in have]
    if run:
        _run(source, new, at_base())
    elif new:
        source.notes += [f"Not imported, from patch_cmds: {_summary(command)}" for command in new[:_MOST_SHOWN]]
        which = f"Those and {len(new) - _MOST_SHOWN} more were" if len(new) > _MOST_SHOWN else "They were"
        source.notes.append(f"{which} not run. If you trust them, --run-commands runs them and makes a patch of each.")


def _summary(command: str) -> str:
    """Shorten a command to one line, without its comments."""
    text = "; ".join(line for line in map(str.strip, command.splitlines()) if line and not line.startswith("#"))
    return text if len(text) <= 100 else f"{text[:48]} ... {text[-47:]}"


def _run(source: Source, new: Sequence[str], revisions: Revisions) -> None:
    """Run all the commands on the base with the source's patches, and add a patch for each of the `new` ones."""
    tree, note = _patched(revisions, source), source.notes.append
    backups = {*_BACKUP_SUFFIX.findall(" ".join(source.commands)), ".orig"}
    tell(f"Running the rule's patch_cmds in a scratch copy of XLA: {len(source.commands)} in all.")
    with tempfile.TemporaryDirectory(prefix="xlapatch-commands-") as folder:
        root = Path(folder, "xla")
        Transaction(root).commit(tree.writes)
        environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        environment["GIT_CEILING_DIRECTORIES"] = folder
        for number, command in enumerate(source.commands, 1):
            done = processes.capture(["bash", "-c", command], cwd=root, env=environment, timeout=_SECONDS)
            change = _change_in(root, tree, backups)
            tree.write(writes_of(change))
            if done.code != 0:
                failure = f"was stopped after {_SECONDS // 60} minutes"
                if done.code:
                    failure = f"exits with {done.code} ({' '.join(done.lines[-1:]) or 'no message'})"
                note(f"Command {number} {failure}, and Bazel would stop there: {_summary(command)}")
            elif not change:
                note(f"Command {number} changes nothing: {_summary(command)}")
            if change and command in new:
                source.patches.append(_incoming(number, command, change))


def _patched(revisions: Revisions, source: Source) -> Overlay:
    """Put the source's patches on the base. The result's `writes` hold every file that the clone has."""
    tree, lacking = Overlay(revisions.base), 0
    if revisions.history:
        _settle_missing(revisions.history.repo, revisions.history.base)
    for path in itertools.filterfalse(refusal, revisions.base.files_under("")):
        try:
            tree.write({path: tree.get(path)})
        except MissingObject:
            lacking += 1
    if lacking:
        source.notes.append(f"The commands ran without {lacking} files that the clone lacks. --fetch downloads those.")
    for incoming in source.patches:
        made = rebuild(incoming.stripped, [tree], lambda oid: None)
        if made.misfits:
            hint = "The commands run after the rule's patches. Check the base, or mend the patch."
            raise BadInput(f"does not fit the base at {made.misfits[0][0]}", hint, incoming.patch.source)
        tree.write(writes_of(made.change))
    return tree


def _change_in(root: Path, tree: Overlay, backups: Collection[str]) -> Change:
    """Compare a folder with `tree`. A new file is left out if it is named like another plus a suffix of `backups`."""
    folder = FolderTree(root)
    paths = {*tree.writes, *folder.files_under("")}
    paths -= {path + suffix for path in paths for suffix in backups} - tree.writes.keys()
    return change_between(tree, {path: folder.get(path) for path in paths if not refusal(path)})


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
