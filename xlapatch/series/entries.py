"""Makes the entry of a patch that is new to a series, and keeps the entries' links true when patches go or move."""

import itertools
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from xlapatch.diffs.model import Patch
from xlapatch.diffs.paths import detect_strip
from xlapatch.diffs.unwrap import COMPRESSED_SUFFIXES, stored_as
from xlapatch.errors import BadInput
from xlapatch.manifest.schema import NAME_PATTERN, Entry, Manifest
from xlapatch.series import rule

_LONGEST_NAME = 52
_FILE_ENDING = rf"(\.(patch|diff|mbox|txt|eml))?({'|'.join(map(re.escape, COMPRESSED_SUFFIXES))})?$"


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
