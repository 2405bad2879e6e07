"""The one writer of a series: its manifest, its patch files, the project's rule and a backup change together.

`plan_edit` only plans, so a dry run reports exactly what a real run does. A patch may be in no commit, so before an
entry or a file is removed, the whole series is copied to a numbered folder beside the manifest. git ignores that
folder, and `import` can take a patch back from it.
"""

import glob
import itertools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from xlapatch.diffs.model import Patch
from xlapatch.diffs.paths import detect_strip
from xlapatch.diffs.unwrap import COMPRESSED_SUFFIXES, stored_as
from xlapatch.errors import BadInput, Problem
from xlapatch.manifest.edit import rewritten
from xlapatch.manifest.schema import FILE_NAME, NAME_PATTERN, Entry, Manifest
from xlapatch.series import rule
from xlapatch.series.load import writes_in
from xlapatch.series.rule import NewPin, RuleUpdate
from xlapatch.system.folder import read_file
from xlapatch.system.transaction import Transaction
from xlapatch.system.trees import SYMLINK, File

BACKUPS = ".xlapatch-backup"
IGNORE_FILE = f"{BACKUPS}/.gitignore"
IGNORE_ALL = b"*\n"
_MOST_NAMED = 2
_LONGEST_NAME = 52
_FILE_ENDING = rf"(\.(patch|diff|mbox|txt|eml))?({'|'.join(map(re.escape, COMPRESSED_SUFFIXES))})?$"


@dataclass(frozen=True)
class Backup:
    manifest: Path
    folder: Path
    """Copying this folder's contents into `original` undoes the command."""
    original: Path


@dataclass(frozen=True)
class SeriesEdit:
    manifest: Manifest
    """The new manifest, with its new text."""
    writes: dict[str, File | None]
    """By their paths from the manifest's folder. There are none if nothing changes."""
    backup: Backup | None
    rule: RuleUpdate
    """What changes in the project, and what is left for the user to do there."""

    def commit(self) -> None:
        """Write everything or nothing. The caller holds the lock of the manifest's folder."""
        Transaction(self.manifest.folder.resolve()).commit(self.writes)


def plan_edit(
    old: Manifest,
    wanted: Manifest,
    patches: Mapping[str, bytes],
    *,
    others: Mapping[Path, bytes] | None = None,
    pin: NewPin | None = None,
    delete_retired: bool = False,
    updates_rule: bool = True,
    backs_up_replaced: bool = False,
) -> SeriesEdit:
    """Plan the writes that give the series the values of `wanted`, and these `patches`, by their names.

    `others` are more files to write, such as tests. `updates_rule` is off when the manifest is catching up with the
    rule. `backs_up_replaced` is for a command whose new patches do not come from the old ones, and so may lack
    some of their work.
    """
    new = rewritten(old, wanted)
    files = {
        old.folder / entry.file: stored_as(entry.file, patches[entry.name])
        for entry in new.patches
        if entry.file and entry.name in patches
    }
    update = rule.keep_in_step(old, new, files, pin) if updates_rule else RuleUpdate()
    names = {entry.name for entry in new.patches}
    gone = [entry for entry in old.patches if entry.name not in names]
    if delete_retired:
        wanted, update = _delete_retired(new, update)
        new = rewritten(old, wanted)
    deletable, update = _release(new, update, gone, [old.folder.resolve()])
    changed = writes_in(old, files)
    rest = writes_in(old, {**(others or {}), old.path: new.raw})
    writes = _deletions(old, deletable) | changed | rest | update.writes

    deletes = None in writes.values()
    replaces = backs_up_replaced and any((old.folder.resolve() / path).exists() for path in changed)
    if not (gone or deletes or replaces):
        return SeriesEdit(new, writes, None, update)
    backup, copies = _back_up(old, writes)
    return SeriesEdit(new, copies | writes, backup, update)


def _release(
    new: Manifest, update: RuleUpdate, entries: Sequence[Entry], folders: Sequence[Path]
) -> tuple[set[Path], RuleUpdate]:
    """Find which files of `entries` may be deleted, and add to `update` what that does to the project.

    A file stays if anything may still read it: another entry, the project, or a series outside `folders`.
    """
    names = {entry.name for entry in entries}
    in_use = {_place_of(new, entry).resolve() for entry in new.patches if entries and entry.name not in names}
    paths = [_place_of(new, entry) for entry in entries if entry.file]
    paths = [path for path in paths if path.is_file() and path.resolve() not in in_use and _is_in(path, folders)]
    if not paths:
        return set(), update
    deletable, more = rule.release(new, update, paths)
    return deletable, update.then(more)


def _delete_retired(new: Manifest, update: RuleUpdate) -> tuple[Manifest, RuleUpdate]:
    """Plan to delete the files of retired patches, also in the rule's project. Their entries stay as the record."""
    folders = [new.folder.resolve(), *filter(None, [rule.project_folder(new)])]
    retired = [entry for entry in new.patches if entry.retired and entry.file]
    deletable, update = _release(new, update, retired, folders)
    entries = {entry.name: entry for entry in new.patches}
    done, left = [], []
    for entry in retired:
        path = _place_of(new, entry)
        if path in deletable:
            done.append(f"{os.path.relpath(path)}: deleted, as {entry.name} is retired")
        if path in deletable or not path.exists():
            entries[entry.name] = replace(entry, file=None)
        elif not _is_in(path, folders):
            hint = "Delete it yourself if no other series uses it."
            left.append(Problem("was not deleted, as it lies outside the project", hint, os.path.relpath(path)))
    if len(done) > _MOST_NAMED:
        done = [f"The files of {len(done)} retired patches are deleted"]
    deleted = RuleUpdate(_deletions(new, deletable), tuple(done), tuple(left))
    return replace(new, patches=tuple(entries.values())), update.then(deleted)


def _deletions(manifest: Manifest, paths: Iterable[Path]) -> dict[str, File | None]:
    return {os.path.relpath(path, manifest.folder.resolve()): None for path in sorted(paths)}


def _is_in(path: Path, folders: Iterable[Path]) -> bool:
    return any(map(path.is_relative_to, folders))


def _place_of(manifest: Manifest, entry: Entry) -> Path:
    """Resolve the folder of an entry's file, but not the file, since a link is deleted and not its target."""
    path = manifest.folder / (entry.file or "")
    return path.parent.resolve() / path.name


def backups_of(manifest: Manifest) -> list[Path]:
    """List the manifests of the copies, oldest first. Earlier releases gave each the usual name."""
    found: dict[int, Path] = {}
    for name in (FILE_NAME, manifest.path.name):
        copies = (manifest.folder / BACKUPS).glob(f"*/{glob.escape(name)}")
        found |= {int(path.parent.name): path for path in copies if path.parent.name.isdecimal()}
    return [found[number] for number in sorted(found)]


def next_backup(folder: Path, planned: Iterable[str] = ()) -> str:
    """Name a new backup beside the manifest in `folder`, by its path from there. It is none of the `planned` paths."""
    taken = [path.name for path in (folder / BACKUPS).glob("*")]
    taken += [path.removeprefix(f"{BACKUPS}/") for path in planned]
    return f"{BACKUPS}/{max(map(int, filter(str.isdecimal, taken)), default=0) + 1}"


def _back_up(manifest: Manifest, changing: Iterable[str]) -> tuple[Backup, dict[str, File | None]]:
    """Plan an exact copy of the series, and of the project's files that are `changing`. Also return its writes.

    If some of them lie outside the manifest's folder, the copy mirrors the folder that holds them all. The numbered
    name is then a link to the manifest's place in that mirror, from which every relative path still leads to its file.
    """
    folder = manifest.folder.resolve()
    probes = ((entry.probe or "").rpartition(":")[0] for entry in manifest.patches)
    names = (manifest.path.name, *manifest.files, *probes, *changing)
    paths = {Path(os.path.normpath(folder / name)) for name in names}
    files = {path: read_file(path.resolve()) for path in paths if path.is_file()}
    top = Path(os.path.commonpath([folder, *files]))
    numbered = mirror = next_backup(folder)
    writes: dict[str, File | None] = {IGNORE_FILE: File(IGNORE_ALL)}
    if top != folder:
        mirror += ".whole"
        writes[numbered] = File(os.fsencode(os.path.basename(mirror) / folder.relative_to(top)), SYMLINK)
    writes |= {f"{mirror}/{path.relative_to(top)}": files[path] for path in sorted(files)}
    return Backup(manifest.folder / numbered / manifest.path.name, manifest.folder / mirror, top), writes


# The entries of the manifest that is wanted: new ones get a free name and file, and the links stay true.


def check_name(name: str) -> None:
    if not re.fullmatch(NAME_PATTERN, name):
        raise BadInput(f"a patch cannot be named '{name}'", "Use letters, digits and . _ + -, and start with a letter.")


def name_from_subject(subject: str) -> str:
    title = re.sub(r"^PR #\d+:|\(#\d+\)$", "", subject)
    name = "-".join(re.findall(r"[a-z0-9]+", title.lower()))
    if len(name) > _LONGEST_NAME:
        name = name[: _LONGEST_NAME + 1].rsplit("-", 1)[0]
    return name or "patch"


def name_from_file(name: str) -> str:
    stem = re.sub(r"^\d{4,}-(?=.)", "", re.sub(_FILE_ENDING, "", name))
    return re.sub(r"[^A-Za-z0-9._+-]+", "-", stem).lstrip(".+-")[:190] or "patch"


def new_entry(
    manifest: Manifest,
    earlier: Sequence[Entry],
    wanted: Entry,
    patch: Patch,
    *,
    in_place: str | None = None,
    must_keep_name: bool = False,
) -> Entry:
    """Give `wanted` a free file, and a number after its name if the manifest or the `earlier` new entries have that.

    `in_place` is a file that holds the patch already. `wanted.strip` is kept only where it could not be detected.
    """
    others = (*manifest.patches, *earlier)
    names = {entry.name.lower() for entry in others}
    used = {os.path.normpath(entry.file).lower() for entry in others if entry.file}
    if in_place and in_place.lower() in used:
        in_place = None
    numbered = (f"{wanted.name}-{number}" for number in itertools.count(2))
    for name in itertools.chain([wanted.name], numbered):
        file = in_place or rule.new_patch_file(manifest, name)
        path = manifest.folder / file
        holds_patch = in_place or (path.is_file() and path.read_bytes() == stored_as(file, patch.raw))
        if name.lower() not in names and file.lower() not in used and (holds_patch or not os.path.lexists(path)):
            break
        if must_keep_name:
            raise BadInput(f"the name {name}, or the file {file}, is taken", "Give another --name.")
    entry = replace(wanted, name=name, file=file, reason=wanted.reason.strip())
    # Without git's headers the level would be guessed from the tree.
    has_prefixes = all(diff.from_git or diff.path.startswith(("a/", "b/")) for diff in patch.files)
    if has_prefixes and wanted.strip == detect_strip(patch):
        return replace(entry, strip=None)
    return entry


def relinked(entries: Sequence[Entry], successors: Mapping[str, str]) -> tuple[tuple[Entry, ...], list[str]]:
    """Return `entries` without the links that can no longer hold, and a note for each requirement that was lost.

    `successors` maps an entry that has gone to the one that took in its change.
    """
    listed = {entry.name: entry for entry in entries}
    result: dict[str, Entry] = {}
    notes = []
    for entry in entries:
        requires = []
        for name in _followed(entry, entry.requires, successors):
            lost = f"{entry.name} no longer requires {name}, which"
            if name not in listed:
                notes.append(f"{lost} has gone.")
            elif name not in result:
                notes.append(f"{lost} now comes after it.")
            elif entry.on and not listed[name].enabled and not listed[name].retired:
                notes.append(f"{lost} is off.")
            else:
                requires.append(name)
        conflicts = (name for name in _followed(entry, entry.conflicts, successors) if name in listed)
        result[entry.name] = replace(entry, requires=tuple(requires), conflicts=tuple(conflicts))
    return tuple(result.values()), notes


def absorbing(entry: Entry, other: Entry) -> tuple[Entry, list[str]]:
    """Give `entry` the tests, warnings and links of a patch that is squashed into it. Also say which tests are lost."""
    notes = [
        f"{entry.name} keeps its own {key}, so the {key} {getattr(other, key)} is no longer run."
        for key in ("probe", "pass_test")
        if getattr(entry, key) and getattr(other, key) not in (None, getattr(entry, key))
    ]
    merged = replace(
        entry,
        probe=entry.probe or other.probe,
        pass_test=entry.pass_test or other.pass_test,
        caveat=" ".join(dict.fromkeys(filter(None, (entry.caveat, other.caveat)))) or None,
        breaks=tuple(dict.fromkeys(entry.breaks + other.breaks)),
        requires=entry.requires + other.requires,
        conflicts=entry.conflicts + other.conflicts,
    )
    return merged, notes


def _followed(entry: Entry, names: Sequence[str], successors: Mapping[str, str]) -> list[str]:
    current = dict.fromkeys(successors.get(name, name) for name in names)
    return [name for name in current if name != entry.name]
