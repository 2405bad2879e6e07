"""Finds who is responsible: the upstream commit for a patch's verdict, and the patch for a line of the source.

To find the commit, the patch is merged onto commits between the base and the target, by bisection, until the one is
found at which the result changes. Those that changed the patch's own files are tried first, since it is nearly always
one of them.
"""

from collections.abc import Callable, Collection, Sequence

from xlapatch.carry.change import carry_change, stack
from xlapatch.carry.history import FileHistories
from xlapatch.carry.target import TargetTree
from xlapatch.carry.verdicts import CarriedPatch, Method, Verdict
from xlapatch.diffs.lines import key_of, line_edits, texts_of
from xlapatch.repo.objects import MissingObject
from xlapatch.system.bisection import first_true
from xlapatch.system.memo import remembering
from xlapatch.system.trees import Change, writes_of


def responsible_position(
    carried: CarriedPatch, earlier: Sequence[CarriedPatch], histories: FileHistories
) -> int | None:
    """Find where a patch came to have its verdict. Return None if upstream is not to blame, or that is unknown."""
    try:
        if carried.verdict is Verdict.CONFLICT:
            return _breaking_position(carried, earlier, histories)
        return _turning_position(carried, earlier, histories)
    except MissingObject:
        return None


def _breaking_position(carried: CarriedPatch, earlier: Sequence[CarriedPatch], histories: FileHistories) -> int | None:
    steps, paths = histories.commit_range.steps, sorted(carried.attempt.unmerged)
    trials = [_TrialMerge(carried, earlier, histories, {path}) for path in paths]

    def conflicts(position: int) -> bool:
        for trial in trials:
            if trial.at(position)[0] is Verdict.CONFLICT:
                trials.remove(trial)
                trials.insert(0, trial)  # This file is likely to conflict at the next position too.
                return True
        return False

    if not conflicts(len(steps)):
        return None
    # From a base that is off upstream's line, prefer a commit that upstream has to one that it lacks.
    starts = [sum(step.undoes for step in steps), 0]
    broken = None
    while (good := next((position for position in starts if not conflicts(position)), None)) is not None:
        broken = _first(histories, paths, conflicts, good)
        starts = _possible_repairs(histories, paths, broken)
    return broken


def _possible_repairs(histories: FileHistories, paths: Collection[str], broken: int) -> list[int]:
    """List later commits that undo much of the breaking one, newest first, as bisection may find a mended break."""
    found = set()
    for path in paths:
        changes = histories.changes(path)
        if broken in changes:
            undoing = histories.delta(path, broken).inverse
            found |= {at for at in changes if at > broken and histories.delta(path, at).shares_half_of(undoing)}
    return sorted(found, reverse=True)


def _turning_position(carried: CarriedPatch, earlier: Sequence[CarriedPatch], histories: FileHistories) -> int | None:
    """Find where upstream took the patch, or where it first needed the method that explains its verdict."""
    cause, end = carried.attempt.leading_note, len(histories.commit_range.steps)
    noted = {note.path for note in carried.attempt.notes if cause and note.method is cause.method}
    paths = [file.old_path for file in carried.original]
    paths = [path for path in paths if histories.at(path, end).path in noted] or paths
    trial = _TrialMerge(carried, earlier, histories, paths)

    def reached(position: int) -> bool:
        verdict, methods = trial.at(position)
        if cause:
            return verdict is Verdict.CONFLICT or cause.method in methods
        return verdict is carried.verdict

    if reached(0) or not reached(end):
        return None
    return _first(histories, paths, reached, 0)


def _first(histories: FileHistories, paths: Collection[str], holds: Callable[[int], bool], after: int) -> int:
    """Find a position past `after` where `holds` has just become true. It must be true at the range's end."""
    changes = {version.position for path in paths for version in histories.of(path)}
    end = len(histories.commit_range.steps)
    likely = sorted(position for position in changes if after < position < end)
    index = first_true(likely, holds)
    low, high = [after, *likely, end][index : index + 2]
    if high - 1 == low or not holds(high - 1):
        return high
    # It was a commit to another file: one that a function of the patch's had moved to.
    return low + 1 + first_true(range(low + 1, high), holds)


class _TrialMerge:
    """Merges some files of one patch onto any position, on top of what earlier patches do to those files."""

    def __init__(
        self, carried: CarriedPatch, earlier: Sequence[CarriedPatch], histories: FileHistories, paths: Collection[str]
    ) -> None:
        self._histories = histories
        self._change = _only(carried, paths)
        self._below: list[tuple[Change, int | None]] = []
        """Each earlier change, with the position from which it is left out because upstream has it."""
        for other in earlier:
            if (other.verdict.carries or other.verdict is Verdict.UPSTREAMED) and (change := _only(other, paths)):
                taken_at = None
                if other.taken_by and not other.change:
                    taken_at = histories.commit_range.position_of(other.taken_by.commit)
                self._below.append((change, taken_at))

    def at(self, position: int) -> tuple[Verdict, set[Method]]:
        commit_range = self._histories.commit_range
        memo = commit_range.repo.memo
        below = [change for change, taken_at in self._below if taken_at is None or position < taken_at]
        changes = tuple(tuple(map(key_of, change)) for change in (*below, self._change))
        question = "trial", commit_range.start, commit_range.commit_at(position), changes
        # The merges at the range's end serve again tomorrow, for the files that have not changed by then.
        with remembering(memo if position == len(commit_range.steps) else None):
            return memo.recall(question, lambda: self._merge(below, position))

    def _merge(self, below: Sequence[Change], position: int) -> tuple[Verdict, set[Method]]:
        target_tree = TargetTree.at_position(self._histories, position)
        for change in below:
            stack(change, target_tree)
        result = carry_change(self._change, target_tree)
        return result.verdict, {note.method for note in result.notes}


def _only(carried: CarriedPatch, paths: Collection[str]) -> Change:
    return tuple(file for file in carried.original if file.old_path in paths or file.new_path in paths)


def owner_of(series: Sequence[CarriedPatch], path: str, line: int, text: bytes | None = None) -> str | None:
    """Name the patch that added `line` (from 1) of `path`, or None for a line of upstream's or of the user's.

    `text` is the file as the compiler saw it, if the user may have edited it since the series was applied.
    """
    index: int | None = line - 1
    for carried in reversed(series):
        if file := next((file for file in carried.change if file.new and file.new_path == path), None):
            old, new = texts_of(file)
            if text is not None:
                index, text = _line_before(new, text, line - 1), None
            if index is None:
                return None
            index, path = _line_before(old, new, index), file.old_path
            if index is None:
                return carried.entry.name
    return None


def touching(series: Sequence[CarriedPatch], path: str) -> tuple[str, ...]:
    """Name the patches that change `path`."""
    return tuple(carried.entry.name for carried in series if path in writes_of(carried.change))


def _line_before(old: bytes, new: bytes, index: int) -> int | None:
    """Find where line `index` of `new` is in `old`, if it is there."""
    shift = 0
    for edit in line_edits(old, new):
        if index < edit.new_start:
            break
        if index < edit.new_end:
            return None
        shift = edit.end - edit.new_end
    return index + shift
