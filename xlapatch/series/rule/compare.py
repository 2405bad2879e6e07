"""Compares a rule with the manifest: the pin, the patches, their order, and how each would be applied."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from xlapatch.bazel.jax import tree_reader
from xlapatch.bazel.pins import CHECKSUM_KEYS, Pin, read_pin
from xlapatch.bazel.values import texts_in
from xlapatch.diffs import compression
from xlapatch.diffs.model import Patch
from xlapatch.diffs.paths import detect_strip
from xlapatch.diffs.read import parse_patch, read_patch
from xlapatch.errors import BadInput, Problem, XlapatchError
from xlapatch.manifest.schema import Entry, Manifest
from xlapatch.repo import worktree
from xlapatch.repo.objects import Repo
from xlapatch.repo.remote import ABBREVIATED_HASH
from xlapatch.series.rule.commands import is_made_from
from xlapatch.series.rule.files import BazelRule, Listed, Rule
from xlapatch.system.trees import SYMLINK


def compare(manifest: Manifest, rule: Rule, coming: Mapping[Path, bytes]) -> list[Problem]:
    """List the disagreements. `coming` holds patch files that are about to be written, by their resolved paths."""
    again = f"`xlapatch import {os.path.relpath(manifest.folder / (manifest.xla.rule or ''))}`"
    hint = f"If the rule is right, {again} brings the manifest up to date. If not, correct the rule."
    listed, entries = rule.patches, files_of(manifest)
    paths = [it.path for it in listed]
    messages = []
    if isinstance(rule, BazelRule) and differ(pin := rule.editor.pin.revision, manifest.xla.base):
        messages.append(f"pins {pin[:12]}, but the manifest's base is {manifest.xla.base[:12]}")
    for path in dict.fromkeys(paths):
        if path not in entries:
            messages.append(f"lists {os.path.relpath(path)}, which the manifest does not have")
        elif not entries[path].on:
            messages.append(
                f"lists {entries[path].name}, which is {'retired' if entries[path].retired else 'disabled'}"
            )
        if paths.count(path) > 1:
            messages.append(f"lists {os.path.relpath(path)} more than once")
    on = [path for path, entry in entries.items() if entry.on]
    absent = (path for path in on if path not in paths and not is_run_by(rule, path, coming))
    messages += [f"does not list {entries[path].name}, which is on" for path in absent]
    if [path for path in dict.fromkeys(paths) if path in on] != [path for path in on if path in paths]:
        messages.append("lists the patches in another order than the manifest")
    problems = [Problem(message, hint, rule.where) for message in messages]
    for it in listed:
        if it.path in on and (patch := patch_at(it.path, coming)):
            problems += _misapplied(manifest, rule, it, entries[it.path], patch)
    return problems


def old_checksum(rule: Rule) -> list[Problem]:
    """Find a checksum that the project's last commit has for another pin, and which so is the old archive's."""
    if not isinstance(rule, BazelRule) or not (checksums := _checksums(rule.editor.pin)):
        return []
    try:
        location, repo = worktree.locate(rule.root), Repo(rule.root)
        if not location or not (head := repo.resolve("HEAD")):
            return []
        committed = read_pin(rule.editor.path, tree_reader(repo.tree(head, location.prefix)))
    except XlapatchError:
        return []
    if not differ(committed.revision, rule.editor.pin.revision) or checksums.isdisjoint(_checksums(committed)):
        return []
    hint = f"Run `xlapatch rebase --onto {rule.editor.pin.revision[:12]}` with --fetch, or with --checksum SHA256."
    return [Problem(f"the checksum is still that of the old pin, {committed.revision[:12]}", hint, rule.where)]


def _checksums(pin: Pin) -> set[str]:
    return set(filter(None, texts_in([pin.call.named.get(key) for key in CHECKSUM_KEYS])))


def differ(pin: str, base: str) -> bool:
    """Tell whether two revisions are surely not the same. Without a clone, a tag cannot be compared with a hash."""
    hashes = [bool(ABBREVIATED_HASH.fullmatch(it)) for it in (pin, base)]
    if all(hashes):
        return not pin.startswith(base) and not base.startswith(pin)
    return bool(pin) and not any(hashes) and pin != base


def files_of(manifest: Manifest) -> dict[Path, Entry]:
    """Map the resolved path of each patch file to its entry, in the manifest's order."""
    return {(manifest.folder / entry.file).resolve(): entry for entry in manifest.patches if entry.file}


def patch_at(path: Path, coming: Mapping[Path, bytes]) -> Patch | None:
    """Read a patch. What is wrong with one that cannot be read is for `lint` to say."""
    try:
        return parse_patch(coming[path], str(path)) if path in coming else read_patch(path, str(path))
    except BadInput:
        return None


def strip_of(entry: Entry, patch: Patch | None) -> int:
    if entry.strip is not None:
        return entry.strip
    return detect_strip(patch) if patch else 1


def is_run_by(rule: Rule, path: Path, coming: Mapping[Path, bytes]) -> bool:
    """Tell whether the patch at `path` was made from one of the rule's `patch_cmds`."""
    commands = [it for it in rule.editor.pin.patch_cmds if isinstance(it, str)] if isinstance(rule, BazelRule) else []
    patch = patch_at(path, coming) if commands else None
    return any(patch and is_made_from(patch, command) for command in commands)


def _misapplied(manifest: Manifest, rule: Rule, listed: Listed, entry: Entry, patch: Patch) -> Iterator[Problem]:
    """Find the reasons why the rule's own patcher would not do with a patch what xlapatch does."""
    is_known = entry.strip is not None or all(it.from_git or it.path.startswith(("a/", "b/")) for it in patch.files)
    if is_known and (strip := strip_of(entry, patch)) != listed.strip:
        hint = "Change the rule's strip level, or the paths in the patch and its entry's `strip`."
        yield Problem(f"applies {entry.name} with -p{listed.strip}, but it needs -p{strip}", hint, rule.where)
    if entry.base and differ(entry.base, manifest.xla.base):
        hint = f"`xlapatch rebase --onto {manifest.xla.base[:12]}` writes it anew for the base."
        yield Problem(f"may fail on {entry.name}, which is written against {entry.base[:12]}", hint, rule.where)
    if not isinstance(rule, BazelRule):
        return
    hint = "Replace the file with the plain, full-context copy that `xlapatch export` writes."
    if listed.path.name.endswith(compression.SUFFIXES):
        yield Problem(f"Bazel cannot read {entry.name}, as it is compressed", hint, rule.where)
    if rule.editor.pin.call.named.get("patch_tool"):
        return
    for file in patch.files:
        if file.binary or SYMLINK in (file.old_mode, file.new_mode) or not (file.old_path or file.hunks):
            message = f"Bazel's patcher cannot make {entry.name}'s change to {file.path}"
            yield Problem(message, "Take binary files, empty files and symbolic links out of the patch.", rule.where)
    if any(file.unanchored and any(hunk.old_start for hunk in file.hunks) for file in patch.files):
        yield Problem(f"Bazel misplaces the hunks of {entry.name}, as they have no context", hint, rule.where)
