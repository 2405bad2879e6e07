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


def _first(histories: FileHistories, paths: Collection[str], holds: Callable[[int], bool], after: int) -> int:
    """Find a position past `after` where `holds` has just become true. It must be true at the range's end."""
    changes = {version.position for path in paths for version in histories.of(path)}
    likely = sorted(position for position in changes | {len(histories.commit_range.steps)} if position > after)
    index = _first_true(len(likely) - 1, lambda index: holds(likely[index]))
    low, high = likely[index - 1] if index else after, likely[index]
    if high - 1 == low or not holds(high - 1):
        return high
    # It was a commit to another file: one that a function of the patch's had moved to.
    return low + 1 + _first_true(high - low - 1, lambda index: holds(low + 1 + index))


def _first_true(last: int, holds: Callable[[int], bool]) -> int:
    """Bisect up to `last`, where `holds`. Halving a power of two asks the same again when `last` has grown."""
    return bisect_left(range(2 ** last.bit_length() - 1), True, key=lambda index: index >= last or holds(index))


def _only(carried: CarriedPatch, paths: Collection[str]) -> Change:
    return tuple(file for file in carried.original if file.old_path in paths or file.new_path in paths)


def breaking_position(carried: CarriedPatch, earlier: Sequence[CarriedPatch], histories: FileHistories) -> int | None:
    """Find where the patch came to conflict. Return None if upstream is not to blame, or the clone cannot tell."""
    steps, paths = histories.commit_range.steps, sorted(carried.attempt.unmerged)
    trials = [_TrialMerge(carried, earlier, histories, {path}) for path in paths]

    def conflicts(position: int) -> bool:
        """Merge file by file until one conflicts. That one is likely to conflict at the next position too."""
        failed = next((trial for trial in trials if trial.at(position).conflicts), None)
        trials.sort(key=lambda trial: trial is not failed)
        return failed is not None

    try:
        if not steps or not conflicts(len(steps)):
            return None
        # From a base that is off upstream's line, prefer a commit that upstream has to one that it lacks.
        turn = sum(step.undoes for step in steps)
        good = next((at for at in (turn, 0) if at < len(steps) and not conflicts(at)), None)
        broken = None
        while good is not None:
            broken = _first(histories, paths, conflicts, good)
            good = next((at for at in _possible_repairs(histories, paths, broken) if not conflicts(at)), None)
    except MissingObject:
        return None
    return broken


def _possible_repairs(histories: FileHistories, paths: Collection[str], broken: int) -> list[int]:
    """List later commits that undo much of the breaking one, newest first, as bisection may find a mended break."""
    found = set()
    for path in paths:
        pairs = {after.position: (before, after) for before, after in histories.changes(path)}
        if broken in pairs:
            undoing = histories.delta(*pairs[broken]).inverse
            found |= {
                at for at, pair in pairs.items() if at > broken and histories.delta(*pair).shares_half_of(undoing)
            }
    return sorted(found, reverse=True)


def turning_position(carried: CarriedPatch, earlier: Sequence[CarriedPatch], histories: FileHistories) -> int | None:
    """Find where merging came to give the patch its verdict: where upstream took it, or it first needed a merge."""
    cause, end = carried.attempt.leading_note, len(histories.commit_range.steps)
    noted = {note.path for note in carried.attempt.notes if cause and note.method is cause.method}
    paths = [file.old_path for file in carried.original]
    try:
        paths = [path for path in paths if histories.at(path, end).path in noted] or paths
        trial = _TrialMerge(carried, earlier, histories, paths)

        def reached(position: int) -> bool:
            result = trial.at(position)
            return result.conflicts or cause.method in result.methods if cause else result.verdict is carried.verdict

        return _first(histories, paths, reached, 0) if not reached(0) and reached(end) else None
    except MissingObject:
        return None
