"""Names the commit at which a patch stopped carrying, by carrying it onto points along the way."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from itertools import pairwise

from xlapatch.carry.history.files import FileHistories
from xlapatch.carry.tree.change import carry_change
from xlapatch.carry.tree.target import TargetTree
from xlapatch.carry.verdicts import CarriedPatch, MergeResult, Verdict
from xlapatch.repo.objects import MissingObject
from xlapatch.system.trees import Change


class TrialMerge:
    """Carries some files of one patch onto any position, on top of what earlier patches do to those files."""

    def __init__(
        self, outcome: CarriedPatch, earlier: Sequence[CarriedPatch], histories: FileHistories, paths: Collection[str]
    ) -> None:
        self.histories = histories
        self.change = _only(outcome, paths)
        self._below = [
            (change, self._taken_at(other))
            for other in earlier
            if (other.verdict.carries or other.verdict is Verdict.UPSTREAMED) and (change := _only(other, paths))
        ]
        self._known: dict[int, MergeResult] = {}

    def _taken_at(self, outcome: CarriedPatch) -> int | None:
        taken = outcome.verdict is Verdict.UPSTREAMED and outcome.taken_by and outcome.taken_by.commit
        return self.histories.commit_range.position_of(taken) if taken else None

    def at(self, position: int) -> MergeResult:
        if position not in self._known:
            target_tree = TargetTree.along(self.histories, position)
            for change, taken_at in self._below:
                if (taken_at is None or position < taken_at) and not (
                    attempt := carry_change(change, target_tree)
                ).conflicts:
                    target_tree.accept(change, attempt.change)
            self._known[position] = carry_change(self.change, target_tree)
        return self._known[position]

    def first(self, holds: Callable[[MergeResult], bool], after: int) -> int:
        """A position past `after` where `holds` has just become true. It is true at the route's end."""
        end = len(self.histories.commit_range.steps)
        changes = {version.position for file in self.change for version in self.histories.of(file.old_path)}
        likely = sorted(position for position in changes | {end} if position > after)
        index = bisect_left(likely, True, hi=len(likely) - 1, key=lambda position: holds(self.at(position)))
        low, high = likely[index - 1] if index else after, likely[index]
        if high - 1 == low or not holds(self.at(high - 1)):
            return high
        # It was a commit to another file: one that a function of the patch's had moved to.
        return bisect_left(range(high), True, lo=low + 1, key=lambda position: holds(self.at(position)))


def _only(outcome: CarriedPatch, paths: Collection[str]) -> Change:
    change = outcome.written.rebuilt.change if outcome.written else ()
    return tuple(file for file in change if file.old_path in paths or file.new_path in paths)


def breaking_position(outcome: CarriedPatch, earlier: Sequence[CarriedPatch], histories: FileHistories) -> int | None:
    """None when upstream is not to blame, or when the clone lacks what is needed to tell."""
    steps = histories.commit_range.steps
    probe = TrialMerge(outcome, earlier, histories, outcome.attempt.stuck)
    try:
        if not steps or not probe.change or not probe.at(len(steps)).conflicts:
            return None
        # From a base that is off upstream's line, prefer a commit that upstream has to one that it lacks.
        turn = sum(step.undoes for step in steps)
        good = next((at for at in (turn, 0) if at < len(steps) and not probe.at(at).conflicts), None)
        broken = None
        while good is not None:
            broken = probe.first(lambda attempt: bool(attempt.conflicts), good)
            good = next((at for at in _possible_repairs(probe, broken) if not probe.at(at).conflicts), None)
    except MissingObject:
        return None
    return broken


def _possible_repairs(probe: TrialMerge, broken: int) -> list[int]:
    """Later commits that undo much of the breaking one, the newest first. Bisection may find a mended break."""
    found = set()
    for file in probe.change:
        pairs = list(pairwise(probe.histories.of(file.old_path)))
        deltas = {after.position: probe.histories.delta(before, after) for before, after in pairs}
        if broken in deltas:
            undoing = deltas[broken].inverse
            found |= {at for at, delta in deltas.items() if at > broken and delta.shares_half_of(undoing)}
    return sorted(found, reverse=True)


def turning_position(outcome: CarriedPatch, earlier: Sequence[CarriedPatch], histories: FileHistories) -> int | None:
    """Where merging alone came to give the patch its verdict: where it was absorbed, or first needed a merge."""
    paths = {file.old_path for file in outcome.written.rebuilt.change} if outcome.written else set()
    probe = TrialMerge(outcome, earlier, histories, paths)
    cause = outcome.attempt.leading_note

    def reached(attempt: MergeResult) -> bool:
        if not cause:
            return attempt.verdict is outcome.verdict
        return bool(attempt.conflicts) or any(note.method is cause.method for note in attempt.notes)

    try:
        ends = [reached(probe.at(position)) for position in (0, len(histories.commit_range.steps))]
        return probe.first(reached, 0) if ends == [False, True] else None
    except MissingObject:
        return None
