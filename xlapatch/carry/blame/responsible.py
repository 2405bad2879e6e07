"""Finds the upstream commit that is responsible for a patch's verdict.

The patch is merged onto commits between the base and the target, by bisection, until the one is found at which the
result changes. The commits that changed the patch's own files are tried first, since it is nearly always one of those.
"""

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from xlapatch.carry.history.files import FileHistories
from xlapatch.carry.tree.change import carry_change
from xlapatch.carry.tree.target import TargetTree
from xlapatch.carry.verdicts import CarriedPatch, Method, Verdict
from xlapatch.diffs.lines import key_of
from xlapatch.repo.objects import MissingObject
from xlapatch.system.memo import remembering
from xlapatch.system.trees import Change


class _Trial(NamedTuple):
    verdict: Verdict
    methods: frozenset[Method]

    @property
    def conflicts(self) -> bool:
        return self.verdict is Verdict.CONFLICT


class _TrialMerge:
    """Merges some files of one patch onto any position, on top of what earlier patches do to those files."""

    def __init__(
        self, carried: CarriedPatch, earlier: Sequence[CarriedPatch], histories: FileHistories, paths: Collection[str]
    ) -> None:
        self.histories = histories
        self.change = _only(carried, paths)
        self._below = [
            (change, self._taken_at(other))
            for other in earlier
            if (other.verdict.carries or other.verdict is Verdict.UPSTREAMED) and (change := _only(other, paths))
        ]

    def _taken_at(self, carried: CarriedPatch) -> int | None:
        taken = not carried.change and carried.taken_by and carried.taken_by.commit
        return self.histories.commit_range.position_of(taken) if taken else None

    def at(self, position: int) -> _Trial:
        commit_range = self.histories.commit_range
        below = [change for change, taken_at in self._below if taken_at is None or position < taken_at]
        changes = tuple(tuple(map(key_of, change)) for change in (*below, self.change))
        question = ("trial", commit_range.start, commit_range.commit_at(position), changes)
        # The merges at the range's end serve again tomorrow, for the files that have not changed by then.
        with remembering(commit_range.repo.memo if position == len(commit_range.steps) else None):
            return commit_range.repo.memo.recall(question, lambda: self._merge(below, position))

    def _merge(self, below: Sequence[Change], position: int) -> _Trial:
        target_tree = TargetTree.at_position(self.histories, position)
        for change in below:
            result = carry_change(change, target_tree)
            if not result.conflicts:
                target_tree.accept(change, result.change)
        result = carry_change(self.change, target_tree)
        return _Trial(result.verdict, frozenset(note.method for note in result.notes))

    def first(self, holds: Callable[[_Trial], bool], after: int) -> int:
        """Find a position past `after` where `holds` has just become true. It must be true at the range's end."""
        end = len(self.histories.commit_range.steps)
        changes = {version.position for file in self.change for version in self.histories.of(file.old_path)}
        likely = sorted(position for position in changes | {end} if position > after)
        index = _first_true(len(likely) - 1, lambda index: holds(self.at(likely[index])))
        low, high = likely[index - 1] if index else after, likely[index]
        if high - 1 == low or not holds(self.at(high - 1)):
            return high
        # It was a commit to another file: one that a function of the patch's had moved to.
        return low + 1 + _first_true(high - low - 1, lambda index: holds(self.at(low + 1 + index)))


def _first_true(last: int, holds: Callable[[int], bool]) -> int:
    """Bisect up to `last`, where `holds`. Halving a power of two asks the same again when `last` has grown."""
    return bisect_left(range(2 ** last.bit_length() - 1), True, key=lambda index: index >= last or holds(index))


def _only(carried: CarriedPatch, paths: Collection[str]) -> Change:
    return tuple(file for file in carried.original if file.old_path in paths or file.new_path in paths)


def breaking_position(carried: CarriedPatch, earlier: Sequence[CarriedPatch], histories: FileHistories) -> int | None:
    """Find where the patch came to conflict. Return None if upstream is not to blame, or the clone cannot tell."""
    steps = histories.commit_range.steps
    trial = _TrialMerge(carried, earlier, histories, carried.attempt.unmerged)
    try:
        if not steps or not trial.change or not trial.at(len(steps)).conflicts:
            return None
        # From a base that is off upstream's line, prefer a commit that upstream has to one that it lacks.
        turn = sum(step.undoes for step in steps)
        good = next((at for at in (turn, 0) if at < len(steps) and not trial.at(at).conflicts), None)
        broken = None
        while good is not None:
            broken = trial.first(lambda result: result.conflicts, good)
            good = next((at for at in _possible_repairs(trial, broken) if not trial.at(at).conflicts), None)
    except MissingObject:
        return None
    return broken


def _possible_repairs(trial: _TrialMerge, broken: int) -> list[int]:
    """List later commits that undo much of the breaking one, newest first, as bisection may find a mended break."""
    found = set()
    for file in trial.change:
        pairs = [pair for pair in trial.histories.changes(file.old_path) if pair[1].position >= broken]
        deltas = {after.position: trial.histories.delta(before, after) for before, after in pairs}
        if broken in deltas:
            undoing = deltas[broken].inverse
            found |= {at for at, delta in deltas.items() if at > broken and delta.shares_half_of(undoing)}
    return sorted(found, reverse=True)


def turning_position(carried: CarriedPatch, earlier: Sequence[CarriedPatch], histories: FileHistories) -> int | None:
    """Find where merging came to give the patch its verdict: where upstream took it, or it first needed a merge."""
    trial = _TrialMerge(carried, earlier, histories, {file.old_path for file in carried.original})
    cause = carried.attempt.leading_note

    def reached(result: _Trial) -> bool:
        if not cause:
            return result.verdict is carried.verdict
        return result.conflicts or cause.method in result.methods

    try:
        ends = [reached(trial.at(position)) for position in (0, len(histories.commit_range.steps))]
        return trial.first(reached, 0) if ends == [False, True] else None
    except MissingObject:
        return None
