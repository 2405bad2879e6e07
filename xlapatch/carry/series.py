"""Carries a series, one patch after another, and gives each a verdict. Every command is a view of this."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace

from xlapatch.carry.revisions import Revisions
from xlapatch.carry.text.merge import merge
from xlapatch.carry.text.tokens import substance
from xlapatch.carry.tree.change import carry_change
from xlapatch.carry.tree.target import TargetTree
from xlapatch.carry.verdicts import CarriedPatch, Conflict, MergeResult, Method, Note, RebuiltPatch, TakenBy, Verdict
from xlapatch.diffs.model import Leniency
from xlapatch.manifest.schema import Entry
from xlapatch.system.trees import Change, FileChange

_NOT_AS_WRITTEN = frozenset({Leniency.STALE_CONTEXT, Leniency.OTHER_BLOB})


def carry_series(
    entries: Iterable[Entry],
    written: Mapping[str, RebuiltPatch],
    on: Collection[str],
    revisions: Revisions,
    progress: Callable[[str], None] = lambda name: None,
) -> list[CarriedPatch]:
    carrier = Carrier(revisions)
    if histories := revisions.histories():
        histories.commit_range.download({file.old_path for name in on for file in written[name].rebuilt.change})
    outcomes = []
    for entry in entries:
        progress(entry.name)
        if entry.name in on:
            outcomes.append(carrier.attempt(written[entry.name]))
        else:
            outcomes.append(CarriedPatch(entry, Verdict.OFF, written.get(entry.name)))
        carrier.accept(outcomes[-1])
    return outcomes


class Carrier:
    """For each patch in order, call `attempt`, and then `accept` with that outcome or an amended one."""

    def __init__(self, revisions: Revisions) -> None:
        self._revisions = revisions
        self.target_tree = TargetTree(revisions.target, revisions.histories())
        self._absent: list[CarriedPatch] = []

    def attempt(self, written: RebuiltPatch) -> CarriedPatch:
        rebuilt = written.rebuilt
        if rebuilt.misfits:
            conflicts = tuple(
                Conflict(path, f"{written.patch.source}:{misfit.line}: does not fit its base: {misfit}")
                for path, misfit in rebuilt.misfits
            )
            return self._judge(written, MergeResult(conflicts=conflicts), None)

        target_tree = self._target_tree_for(written)
        histories = target_tree.histories
        if histories and histories.commit_range.start != histories.commit_range.end:
            # Imported late: with its mail parser and token counts, this is not needed to apply at the base.
            from xlapatch.carry.upstreamed.candidates import Links
            from xlapatch.carry.upstreamed.judge import carry_unless_taken

            attempt, taken_by = carry_unless_taken(
                rebuilt.change, Links(written.entry, written.patch), target_tree, histories
            )
        else:
            attempt, taken_by = carry_change(rebuilt.change, target_tree), None
        if attempt.change and not rebuilt.leniencies.isdisjoint(_NOT_AS_WRITTEN):
            note = Note(Method.THREE_WAY, "", "it does not apply to its base as written")
            attempt = replace(attempt, notes=(*attempt.notes, note))
        return self._judge(written, attempt, taken_by)

    def accept(self, outcome: CarriedPatch) -> None:
        if outcome.verdict.carries and outcome.written:
            self._target_tree_for(outcome.written).accept(outcome.written.rebuilt.change, outcome.change)
        elif outcome.verdict is not Verdict.UPSTREAMED and outcome.written:
            self._absent.append(outcome)

    def _target_tree_for(self, written: RebuiltPatch) -> TargetTree:
        return self.target_tree.following(self._revisions.histories(written.base)) if written.base else self.target_tree

    def _judge(self, written: RebuiltPatch, attempt: MergeResult, taken_by: TakenBy | None) -> CarriedPatch:
        verdict = attempt.verdict
        outcome = CarriedPatch(written.entry, verdict, written, attempt, taken_by)
        if verdict is Verdict.UPSTREAMED and taken_by and taken_by.commit:
            return outcome
        for earlier in reversed(self._absent):
            required = earlier.entry.name in written.entry.requires
            if required or (not verdict.safe and earlier.written and _builds_on(written, attempt, earlier.written)):
                return replace(outcome, verdict=Verdict.BLOCKED, blocked_by=earlier.entry.name)
        return outcome


def _builds_on(written: RebuiltPatch, attempt: MergeResult, earlier: RebuiltPatch) -> bool:
    """Whether the trouble with `written` is that it edits lines or files which `earlier` made."""
    change: Change = written.rebuilt.change
    if attempt.conflicts:
        change = tuple(file for file in change if file.old_path in attempt.stuck)
    made = {file.new_path: file for file in earlier.rebuilt.change}
    return any(_needs(file, made[file.old_path]) for file in change if file.old_path in made)


def _needs(file: FileChange, earlier: FileChange) -> bool:
    if not file.old or not earlier.new:
        return not file.old and not earlier.new  # It fills a path that the earlier patch cleared.
    if earlier.takes_new_path or not earlier.old:
        return True
    if not (file.new and file.old.mergeable and file.new.mergeable and earlier.old.mergeable):
        return file.old == earlier.new
    without = merge("", earlier.new.data, earlier.old.data, file.old.data)
    if without.data == file.old.data:
        return False  # It was not written on top of the earlier patch.
    if without.conflicts:  # A patch between the two reworked some of those lines, so ask of the others.
        return not _only_in(file.old.data, file.new.data).isdisjoint(_only_in(earlier.new.data, earlier.old.data))
    alone = merge("", file.old.data, file.new.data, without.data)
    return bool(alone.conflicts) or any(note.method in (Method.ALREADY_THERE, Method.TOKENS) for note in alone.notes)


def _only_in(one: bytes, other: bytes) -> frozenset[bytes]:
    return substance(one) - substance(other)
