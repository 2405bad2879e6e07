# SHIM
"""Decides which patch files may be deleted once their patches are dropped, squashed or retired.

A file stays if anything may still read it: another entry, the project's rule, or a series in another folder. The
caller keeps a backup of the others, in the same transaction.
"""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from xlapatch.errors import Problem
from xlapatch.manifest.schema import Entry, Manifest
from xlapatch.series import rule
from xlapatch.series.rule import RuleUpdate
from xlapatch.system.transaction import Write

_MOST_NAMED = 2


def delete_files(new: Manifest, gone: Sequence[Entry], update: RuleUpdate) -> RuleUpdate:
    """Plan to delete the files of entries that `new` no longer has. `update` is the rule's edit for that change."""
    root, files = new.folder.resolve(), [(entry, _place_of(new, entry)) for entry in gone if entry.file]
    files = [(entry, path) for entry, path in files if path.is_file() and path.is_relative_to(root)]
    listed = rule.still_listed(new, update) if files else None
    in_use = _files_of(new, new.patches)
    writes, left = {}, []
    for entry, path in files:
        if path.resolve() in in_use:
            continue
        if listed is None or path.resolve() in listed:
            message = f"was not deleted, as the rule may still list {entry.name}"
            left.append(Problem(message, "Take it out of the rule, and then delete it.", os.path.relpath(path)))
        else:
            writes[os.path.relpath(path, root)] = Write(None)
    return RuleUpdate(writes, left=tuple(left))


def delete_retired(new: Manifest, update: RuleUpdate) -> tuple[Manifest, RuleUpdate]:
    """Plan to delete the files of retired patches, also in the rule's project. Their entries stay as the record."""
    listed = rule.still_listed(new, update)
    if listed is None:
        hint = f"Repair the rule, and run `xlapatch rebase --onto {new.xla.base[:12]} --delete-retired`."
        return new, RuleUpdate(left=(Problem("no file was deleted, as the rule may still list it", hint),))
    root, project = new.folder.resolve(), rule.project_folder(new)
    in_use = listed | _files_of(new, [entry for entry in new.patches if not entry.retired])
    entries, writes, done, left = [], {}, [], []
    for entry in new.patches:
        path = _place_of(new, entry)
        if entry.retired and entry.file and path.resolve() not in in_use:
            if not os.path.lexists(path):
                entry = replace(entry, file=None)
            elif path.is_relative_to(root) or (project and path.is_relative_to(project)):
                writes[os.path.relpath(path, root)] = Write(None)
                done.append(f"{os.path.relpath(path)}: deleted, as {entry.name} is retired")
                entry = replace(entry, file=None)
            else:
                hint = "Delete it yourself if no other series uses it."
                left.append(Problem("was not deleted, as it lies outside the project", hint, os.path.relpath(path)))
        entries.append(entry)
    if len(done) > _MOST_NAMED:
        done = [f"The files of {len(done)} retired patches are deleted"]
    return replace(new, patches=tuple(entries)), RuleUpdate(writes, tuple(done), tuple(left))


def _place_of(manifest: Manifest, entry: Entry) -> Path:
    """Resolve the folder of an entry's file, but not the file, since a link is deleted and not its target."""
    path = manifest.folder / (entry.file or "")
    return path.parent.resolve() / path.name


def _files_of(manifest: Manifest, entries: Sequence[Entry]) -> set[Path]:
    return {(manifest.folder / entry.file).resolve() for entry in entries if entry.file}
