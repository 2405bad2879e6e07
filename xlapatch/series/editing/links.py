"""Keeps the entries' keys true when patches go, change places or are squashed."""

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
        requires=entry.requires + other.requires,
        conflicts=entry.conflicts + other.conflicts,
    )
    return merged, notes


def _followed(entry: Entry, names: Sequence[str], successors: Mapping[str, str]) -> list[str]:
    return [name for name in dict.fromkeys(successors.get(name, name) for name in names) if name != entry.name]
