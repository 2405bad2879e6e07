"""Finds where a project's build would not give the XLA that the manifest describes.

The rule is compared with the manifest, with the workspace's other rules for XLA, with what Bazel's own patcher can do,
and with the project's history, which shows the pin that a checksum was written for.
"""

import contextlib
import itertools
import os
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from xlapatch.bazel.checksums import digest_in
from xlapatch.bazel.edit import is_reordered, same_hash
from xlapatch.bazel.jax import tree_reader
from xlapatch.bazel.pins import CHECKSUM_KEYS, have_one_archive, read_pin
from xlapatch.bazel.starlark import Call, literals_in
from xlapatch.diffs.model import ADDED, REMOVED, FileDiff, Patch
from xlapatch.diffs.paths import quote
from xlapatch.diffs.read import parse_patch, read_patch
from xlapatch.diffs.unwrap import COMPRESSED_SUFFIXES
from xlapatch.errors import BadInput, Problem, XlapatchError
from xlapatch.manifest.schema import Entry, Manifest
from xlapatch.repo import history, worktree
from xlapatch.repo.objects import Repo
from xlapatch.repo.remote import ABBREVIATED_HASH
from xlapatch.series.rule.files import BazelRule, Rule
from xlapatch.system.remarks import tell
from xlapatch.system.text import decode
from xlapatch.system.trees import SYMLINK, File


def compare(manifest: Manifest, rule: Rule) -> list[Problem]:
    again = f"`xlapatch import {os.path.relpath(manifest.folder / str(manifest.xla.rule))}`"
    hint = f"If the rule is right, {again} brings the manifest up to date. If not, correct the rule."
    found, on = [(message, hint) for message in _differences(manifest, rule)], files_on(manifest)
    for path, strip in rule.patches:
        if path in on and (patch := patch_at(path, rule.coming)):
            found += _misapplied(manifest.xla.base, on[path], patch, strip)
            if isinstance(rule, BazelRule):
                found += _misapplied_by_bazel(rule.pin.call, on[path].name, patch)
    problems = [Problem(message, hint, rule.where) for message, hint in found]
    if isinstance(rule, BazelRule):
        problems += [*_other_rules(rule), *_other_checksums(rule)]
    return problems


def _differences(manifest: Manifest, rule: Rule) -> Iterator[str]:
    if isinstance(rule, BazelRule) and differ(rule.pin.revision, manifest.xla.base):
        yield f"pins {rule.pin.revision[:12]}, but the manifest's base is {manifest.xla.base[:12]}"
    entries, listed = files_of(manifest), Counter(path for path, _ in rule.patches)
    for path, times in listed.items():
        if not (entry := entries.get(path)):
            yield f"lists {os.path.relpath(path)}, which the manifest does not have"
        elif not entry.on:
            yield f"lists {entry.name}, which is {'retired' if entry.retired else 'disabled'}"
        if times > 1:
            yield f"lists {os.path.relpath(path)} more than once"
    on = files_on(manifest)
    for path, entry in on.items():
        if path not in listed and not is_run_by(rule, path):
            yield f"does not list {entry.name}, which is on"
    if is_reordered(listed, on):
        yield "lists the patches in another order than the manifest"


def _misapplied(base: str, entry: Entry, patch: Patch, strip: int) -> Iterator[tuple[str, str]]:
    """Say why no patcher would do with a patch what xlapatch does. Each reason comes with a hint."""
    shows_level = all(file.from_git or file.path.startswith(("a/", "b/")) for file in patch.files)
    if (entry.strip is not None or shows_level) and (needed := entry.strip_for(patch)) != strip:
        hint = "Change the rule's strip level, or the paths in the patch and its entry's `strip`."
        yield f"applies {entry.name} with -p{strip}, but it needs -p{needed}", hint
    if entry.base and differ(entry.base, base):
        hint = f"`xlapatch rebase --onto {base[:12]}` writes it anew for the base."
        yield f"may fail on {entry.name}, which is written against {entry.base[:12]}", hint


def _misapplied_by_bazel(call: Call, name: str, patch: Patch) -> Iterator[tuple[str, str]]:
    as_exported = "Replace the file with the plain, full-context copy that `xlapatch export` writes."
    if patch.source.endswith(COMPRESSED_SUFFIXES):
        yield f"Bazel cannot read {name}, as it is compressed", as_exported
    if call.named.get("patch_tool") or not all(word.startswith("-p") for word in call.texts("patch_args")):
        return  # Bazel then runs a program such as GNU patch.
    hint = 'Take that change out of the patch, or give the rule a `patch_tool`, such as "patch".'
    for file in patch.files:
        for trouble in _troubles_of(file):
            yield f"Bazel's patcher {trouble}, as {name} does with {file.path}", hint
    if any(file.unanchored and any(hunk.old_start for hunk in file.hunks) for file in patch.files):
        yield f"Bazel misplaces the hunks of {name}, as they have no context", as_exported


def _troubles_of(file: FileDiff) -> Iterator[str]:
    """Do as `patcher_troubles` does, from the lines of the file that a diff shows."""
    sides = [File(b"".join(lines)) for hunk in file.hunks for lines in map(hunk.side, (ADDED, REMOVED)) if lines]
    if SYMLINK in (file.old_mode, file.new_mode):
        sides = [File(b"", SYMLINK)]
    elif file.binary:
        sides = [File(b"\0")]
    elif not file.old_path and not file.hunks:
        sides = [File(b"")]
    if file.copies:
        yield "edits the original when it should copy a file"
    yield from patcher_troubles([file.path], sides)


def patcher_troubles(paths: Iterable[str], sides: Sequence[File]) -> Iterator[str]:
    """Say what Bazel's own patcher gets wrong in a change to one file. `sides` is the file before and after."""
    if any(side.mode == SYMLINK for side in sides):
        yield "cannot change a symbolic link"
    elif any(side.binary for side in sides):
        yield "cannot change a binary file"
    elif any(not side.data for side in sides):
        yield "cannot make or change an empty file"
    elif any(b"\r" in side.data for side in sides):
        yield "drops the carriage returns when it changes a file that has them"
    elif any(not side.data.endswith(b"\n") for side in sides):
        yield "fails, or adds a final newline, when it changes a file without one"
    elif any(side.data.decode(errors="ignore").encode() != side.data for side in sides):
        yield "garbles a file that is not UTF-8 when it changes it"
    if any(" " in path or quote(path).startswith(b'"') for path in paths):
        yield "cannot read a path with a space or an unusual character"


def _other_rules(rule: BazelRule) -> Iterator[Problem]:
    """Find the workspace's other rules that would give another XLA than this one."""
    pin = rule.pin
    for other in rule.editor.other_pins():
        where = rule.shown(other.where)
        hint = f"Make it agree with {rule.where}, or the two builds get different compilers."
        is_namesake = other.call.name == pin.call.name
        if (is_namesake or other.url == pin.url) and pin.revision and differ(other.revision, pin.revision):
            yield Problem(f"pins XLA too, at {other.revision[:12]} and not at {pin.revision[:12]}", hint, where)
        elif is_namesake and other.patches != pin.patches:
            differing = ", ".join(sorted({*other.patches} ^ {*pin.patches})) or "their order"
            yield Problem(f"lists other patches for XLA; the two differ in {differing}", hint, where)
        elif is_namesake and pin.patches and other.strip != pin.strip:
            yield Problem(f"applies the same patches with -p{other.strip}, and not -p{pin.strip}", hint, where)


def _other_checksums(rule: BazelRule) -> Iterator[Problem]:
    """Find the rules that download one archive, and expect different digests of it."""
    for earlier, call in itertools.combinations(rule.editor.calls(), 2):
        digests = {digest_in(text) for each in (earlier, call) for text in each.texts(*CHECKSUM_KEYS)} - {b""}
        if have_one_archive(earlier, call) and len(digests) > len(set(map(len, digests))):  # Two of one algorithm.
            message = f"has another checksum than {rule.shown(earlier.where)} has for the same archive"
            yield Problem(message, new_checksum_hint(rule.pin.revision), rule.shown(call.where))


def stale_checksums(rule: BazelRule) -> Iterator[Problem]:
    """Find each checksum that was committed with another pin than today's, and so is an older archive's."""
    revision = rule.pin.revision
    with contextlib.suppress(XlapatchError):
        for call in rule.editor.calls():
            for text in filter(digest_in, call.texts(*CHECKSUM_KEYS)):
                paths = [literal.path for literal in literals_in(text)] or [call.path]  # JSON has no literals.
                if (old := _pin_when_written(rule, paths[0], text)) and differ(old, revision):
                    message = f"the checksum is still that of the old pin, {old[:12]}"
                    yield Problem(message, new_checksum_hint(revision), rule.shown(call.where))


def _pin_when_written(rule: BazelRule, path: str, text: str) -> str | None:
    """Read the pin in the commit that put `text` into the file at `path`."""
    location, repo = worktree.locate(rule.root), Repo(rule.root)
    if not location or not repo.git.ask("grep", "--count", "--fixed-strings", "-e", text, "HEAD", "--", path):
        return None  # It is not committed, and git would search all of history for it.
    commit = repo.git.ask("log", "-1", "--format=%H", "--no-show-signature", f"-S{text}", "--", path)
    if not commit:
        return None
    if not history.parents_of(repo, commit) and history.is_shallow(repo):
        tell("The project's clone is shallow, so a checksum that is older than the pin may go unnoticed.")
    return read_pin(rule.editor.path, tree_reader(repo.tree(commit, location.prefix))).revision


def new_checksum_hint(revision: str) -> str:
    return f"Run `xlapatch rebase --onto {revision[:12]}` with --fetch, or with --checksum SHA256."


def differ(pin: str, base: str) -> bool:
    """Tell whether two revisions are surely not the same. Without a clone, a tag cannot be compared with a hash."""
    hashes = list(map(ABBREVIATED_HASH.fullmatch, (pin, base)))
    if all(hashes):
        return not same_hash(pin, base)
    return bool(pin) and not any(hashes) and pin != base


def files_of(manifest: Manifest) -> dict[Path, Entry]:
    """Map the resolved path of each patch file to its entry, in the manifest's order."""
    return {(manifest.folder / entry.file).resolve(): entry for entry in manifest.patches if entry.file}


def files_on(manifest: Manifest) -> dict[Path, Entry]:
    return {path: entry for path, entry in files_of(manifest).items() if entry.on}


def patch_at(path: Path, coming: Mapping[Path, bytes]) -> Patch | None:
    """Read a patch. What is wrong with one that cannot be read is for `lint` to say."""
    try:
        return parse_patch(coming[path], str(path)) if path in coming else read_patch(path, str(path))
    except BadInput:
        return None


def prose_for(command: str) -> str:
    """Quote a command of `patch_cmds` for the prose of the patch that is made from it, which ties the two together."""
    lines = (f"> {line}".rstrip() for line in textwrap.dedent(command).strip().splitlines())
    return "This patch does what this command of patch_cmds does:\n\n" + "\n".join(lines) + "\n\n"


def commands_of(patch: Patch | None, commands: Iterable[str]) -> list[int]:
    """Find the positions of the commands that a patch was made from."""
    prose = decode(patch.parts[0].prose, "replace").replace("\r\n", "\n") if patch else ""
    return [position for position, command in enumerate(commands) if prose_for(command) in prose]


def is_run_by(rule: Rule, path: Path) -> bool:
    """Tell whether the patch at `path` was made from one of the rule's `patch_cmds`, so that it need not be listed."""
    return bool(rule.commands and commands_of(patch_at(path, rule.coming), rule.commands))
