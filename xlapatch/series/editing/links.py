"""Keeps `requires` and `conflicts` true when entries go or change places."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from xlapatch.manifest.schema import Entry


def relinked(entries: Sequence[Entry], successors: Mapping[str, str]) -> tuple[tuple[Entry, ...], list[str]]:
    """Return `entries` without the links that can no longer hold, and a note for each requirement that was lost.

    `successors` maps an entry that has gone to the one that took in its change.
    """
    listed, earlier = {entry.name: entry for entry in entries}, set[str]()
    result, notes = [], []
    for entry in entries:
        requires = []
        for name in _followed(entry, entry.requires, successors):
            if name not in listed:
                notes.append(f"{entry.name} no longer requires {name}, which has gone.")
            elif name not in earlier:
                notes.append(f"{entry.name} no longer requires {name}, which now comes after it.")
            elif entry.on and not listed[name].enabled and not listed[name].retired:
                notes.append(f"{entry.name} no longer requires {name}, which is off.")
            else:
                requires.append(name)
        conflicts = (name for name in _followed(entry, entry.conflicts, successors) if name in listed)
        result.append(replace(entry, requires=tuple(requires), conflicts=tuple(conflicts)))
        earlier.add(entry.name)
    return tuple(result), notes


def _followed(entry: Entry, names: Sequence[str], successors: Mapping[str, str]) -> list[str]:
    return [name for name in dict.fromkeys(successors.get(name, name) for name in names) if name != entry.name]
