"""Finds the patches that cannot do without some others, by carrying the series without those."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from xlapatch.carry.revisions import Revisions
from xlapatch.carry.series import carry_series
from xlapatch.carry.verdicts import CarriedPatch, RebuiltPatch
from xlapatch.manifest.schema import Entry


@dataclass(frozen=True)
class Dependent:
    name: str
    why: str
    """The end of a sentence that starts with the name."""
    can_be_merged: bool = False
    """Whether a merge that needs review would keep it."""


def requiring(entries: Sequence[Entry], names: Collection[str]) -> list[Dependent]:
    """Find the entries whose `requires` names one of `names`, or another entry that is found."""
    gone = {entry.name for entry in entries if entry.name in names and not entry.retired}
    found = []
    for entry in entries:
        needed = [name for name in entry.requires if name in gone]
        if needed and entry.name not in names and not entry.retired:
            found.append(Dependent(entry.name, f"requires {needed[0]}"))
            gone.add(entry.name)
    return found


class Stack:
    """A series at its base, to ask what becomes of it when some patches are taken out.

    An enabled patch is judged among the enabled ones. A disabled one is judged with all the others on.
    """

    def __init__(self, entries: Sequence[Entry], written: Mapping[str, RebuiltPatch], revisions: Revisions) -> None:
        self._entries = entries
        self._written = written
        self._revisions = revisions
        self._carried: dict[frozenset[str], list[CarriedPatch]] = {}

    def without(self, names: Collection[str], *, all_on: bool = False) -> list[CarriedPatch]:
        readable = (entry for entry in self._entries if entry.name in self._written and entry.name not in names)
        on = frozenset(entry.name for entry in readable if entry.on or all_on)
        if on not in self._carried:
            self._carried[on] = carry_series(self._entries, self._written, on, self._revisions)
        return self._carried[on]

    def dependents(self, names: Collection[str], *, accept_review: bool = False) -> list[Dependent]:
        """Find the patches that would have to go with `names`, in the series' order."""
        found: dict[str, Dependent] = {}
        while more := self._harmed({*names, *found}, accept_review):
            found |= {it.name: it for it in more}
        return [found[entry.name] for entry in self._entries if entry.name in found]

    def _harmed(self, names: set[str], accept_review: bool) -> list[Dependent]:
        found = {it.name: it for it in requiring(self._entries, names)}
        for all_on in (False, True):
            for before, after in zip(self.without((), all_on=all_on), self.without(names, all_on=all_on), strict=True):
                name = before.entry.name
                if name in names or name in found or before.entry.on == all_on or not before.verdict.carries:
                    continue
                if after.verdict.safe or after.verdict is before.verdict or (accept_review and after.verdict.carries):
                    continue
                found[name] = Dependent(name, _why(after), after.verdict.carries)
        return list(found.values())


def _why(outcome: CarriedPatch) -> str:
    if outcome.blocked_by:
        return f"{'requires' if outcome.blocked_by in outcome.entry.requires else 'builds on'} {outcome.blocked_by}"
    if outcome.attempt.conflicts:
        return f"would no longer fit {outcome.attempt.conflicts[0].path}"
    if note := outcome.attempt.leading_note:
        return f"would need a merge that you should read, in {note.path or 'its files'}"
    return "would have nothing left to change"
