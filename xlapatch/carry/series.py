"""Carries a series onto the target and gives each patch a verdict. Every command is a view of this.

Each patch is merged on top of the earlier ones that carried. One that needs an earlier patch which is off or did not
carry is `blocked`, so that its own conflicts are not blamed on upstream.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter

from xlapatch.carry.change import carry_change, stack
from xlapatch.carry.merge import merge
from xlapatch.carry.revisions import Revisions
from xlapatch.carry.target import TargetTree
from xlapatch.carry.verdicts import CarriedPatch, Conflict, MergeResult, Method, RebuiltPatch, Verdict
from xlapatch.diffs.lines import texts_of
from xlapatch.diffs.model import Leniency
from xlapatch.manifest.schema import Entry
from xlapatch.source.tokens import substance
from xlapatch.system.memo import remembered
from xlapatch.system.trees import Change, FileChange

_NOT_AS_WRITTEN = frozenset({Leniency.STALE_CONTEXT, Leniency.OTHER_BLOB})
_OUT_OF_ORDER = "it was written on other lines than the base and the patches before it give; check their order"


def carry_series(
    entries: Iterable[Entry],
    written: Mapping[str, RebuiltPatch],
    on: Collection[str],
    revisions: Revisions,
    progress: Callable[[str], None] = lambda name: None,
    *,
    checks_names: bool = True,
) -> list[CarriedPatch]:
    """Carry the patches that are `on`. A stale name never makes a patch fail, so that check may be left out."""
    carrier = Carrier(revisions, checks_names=checks_names, may_keep=False)
    if histories := revisions.histories():
        histories.download({file.old_path for name in on for file in written[name].rebuilt.change})
    results, entries = [], list(entries)
    later = [written[entry.name] for entry in entries if entry.name in on]
    for entry in entries:
        progress(entry.name)
        if entry.name in on:
            results.append(carrier.attempt(later.pop(0), later))
        else:
            results.append(CarriedPatch(entry, Verdict.OFF, written.get(entry.name)))
        carrier.accept(results[-1])
    return results


class Carrier:
    """Carries patches in order. For each, call `attempt`, and then `accept` with its result or an amended one.

    With `may_keep`, the user may yet keep a patch that is offered for retirement, so its whole merge is checked too.
    """

    def __init__(self, revisions: Revisions, *, checks_names: bool = True, may_keep: bool = True) -> None:
        self._revisions = revisions
        self._checks_names = checks_names
        self._may_keep = may_keep
        self.target_tree = TargetTree(revisions.target, revisions.histories())
        self._absent: list[CarriedPatch] = []
        """The earlier patches that are off or did not carry."""
        self._left_out: list[RebuiltPatch] = []
        """The earlier patches that are meant not to be in the target: those that are off, or that upstream took."""
        self._carried: list[RebuiltPatch] = []
        """The earlier patches that the target has been given."""
        self._at_base = TargetTree(revisions.base, None)
        self._unstacked: list[Change] = []
        """The earlier patches that are on, and that `_at_base` does not have yet. Only a conflict needs them there."""

    def attempt(self, written: RebuiltPatch, later: Sequence[RebuiltPatch] = ()) -> CarriedPatch:
        """Carry a patch. Upstream may have it only as the `later` patches that are on have amended it."""
        if written.rebuilt.misfits:
            conflicts = (
                Conflict(path, f"{written.patch.source}:{misfit.line}: does not fit its base: {misfit}")
                for path, misfit in written.rebuilt.misfits
            )
            return self._unless_blocked(CarriedPatch.of(written, MergeResult(conflicts=tuple(conflicts))))

        target_tree = self._target_tree_for(written)
        if self._is_base(target_tree):
            carried = CarriedPatch.of(written, carry_change(written.rebuilt.change, target_tree))
        else:
            carried = _carry(written, target_tree, later)
        result = _noting_leniency(carried.attempt, written)
        carried = self._unless_blocked(carried.with_result(result))
        if carried.verdict is Verdict.BLOCKED:
            return carried
        if result.conflicts and not written.base:
            result = self._blaming_the_order(written, result)
        if carried.suggestion:
            carried = replace(carried, leftover=self.check(written, carried.leftover))
            if not self._may_keep:
                return carried.with_result(result)
        return self._unless_blocked(carried.with_result(self.check(written, result)))

    def check(self, written: RebuiltPatch, result: MergeResult, *, may_rewrite: bool = True) -> MergeResult:
        """Look at a merged result for stale names and clashes. With `may_rewrite`, put in the names that are known."""
        target_tree = self._target_tree_for(written)
        if not result.change or not self._checks_names or (self._is_base(target_tree) and not self._left_out):
            return result
        from xlapatch.carry.checks.result import check_result  # Here, since it would slow `apply` at the base.

        return check_result(
            written, result, target_tree, self._revisions.base, self._left_out, self._carried, may_rewrite=may_rewrite
        )

    def _is_base(self, target_tree: TargetTree) -> bool:
        if histories := target_tree.histories:
            return histories.start == histories.end
        return target_tree.tree.below is self._revisions.base

    def _blaming_the_order(self, written: RebuiltPatch, result: MergeResult) -> MergeResult:
        """Reword the conflicts that the patch has at its base too, where upstream has done nothing yet."""
        while self._unstacked:
            stack(self._unstacked.pop(0), self._at_base)
        files = tuple(file for file in written.rebuilt.change if file.old_path in result.unmerged)
        sides = attrgetter("function", "base", "ours")
        at_base = set(map(sides, carry_change(files, self._at_base).conflicts))
        conflicts = []
        for conflict in result.conflicts:
            if sides(conflict) in at_base:
                conflict = replace(conflict, why=_OUT_OF_ORDER)
            conflicts.append(conflict)
        return replace(result, conflicts=tuple(conflicts))

    def accept(self, carried: CarriedPatch) -> None:
        if not carried.written:
            return
        verdict = carried.verdict
        if verdict is not Verdict.OFF:
            self._unstacked.append(carried.original)
        if verdict.carries:
            self._carried.append(carried.written)
            self._target_tree_for(carried.written).accept(carried.original, carried.change)
        elif verdict is not Verdict.UPSTREAMED:
            self._absent.append(carried)
        if verdict in (Verdict.OFF, Verdict.UPSTREAMED) or carried.suggestion:
            self._left_out.append(carried.written)

    def _target_tree_for(self, written: RebuiltPatch) -> TargetTree:
        return self.target_tree.following(self._revisions.histories(written.base))

    def _unless_blocked(self, carried: CarriedPatch) -> CarriedPatch:
        verdict = carried.verdict
        if carried.suggestion or (verdict is Verdict.UPSTREAMED and carried.taken_by and carried.taken_by.commit):
            return carried
        for earlier in reversed(self._absent):
            required = earlier.entry.name in carried.entry.requires
            if required or (not verdict.safe and _builds_on(carried, earlier)):
                return replace(carried, verdict=Verdict.BLOCKED, blocked_by=earlier.entry.name)
        return carried


def _noting_leniency(result: MergeResult, written: RebuiltPatch) -> MergeResult:
    leniencies = written.rebuilt.leniencies
    if result.change and Leniency.UNCERTAIN_PLACE in leniencies:
        return result.noting(Method.LOOSE_CONTEXT, "a hunk fits its base only loosely, and may belong elsewhere")
    if result.change and not leniencies.isdisjoint(_NOT_AS_WRITTEN):
        return result.noting(Method.THREE_WAY, "it does not apply to its base as written")
    return result


def _carry(written: RebuiltPatch, target_tree: TargetTree, later: Sequence[RebuiltPatch]) -> CarriedPatch:
    # Imported late: these would slow `apply` at the base, which does not need them.
    from xlapatch.carry.checks.rewrite import replay_renames
    from xlapatch.carry.suggestion import judge

    carried = judge(written, target_tree, later)
    if carried.attempt.conflicts and not carried.taken_by:
        return carried.with_result(replay_renames(written, carried.attempt, target_tree) or carried.attempt)
    return carried


def _builds_on(carried: CarriedPatch, earlier: CarriedPatch) -> bool:
    """Return True if the trouble with `carried` is that it edits lines or files which `earlier` made."""
    result, made = carried.attempt, {file.new_path: file for file in earlier.original}
    change = [file for file in carried.original if not result.conflicts or file.old_path in result.unmerged]
    return any(_needs(file, made[file.old_path]) for file in change if file.old_path in made)


def _needs(file: FileChange, earlier: FileChange) -> bool:
    if not file.old or not earlier.new:
        return not file.old and not earlier.new  # It fills a path that the earlier patch cleared.
    if earlier.takes_new_path or not earlier.old:
        return True
    if not (file.new and file.old.mergeable and file.new.mergeable and earlier.old.mergeable):
        return file.old == earlier.new
    return _edits_its_lines(*texts_of(file), *texts_of(earlier))


@remembered
def _edits_its_lines(old: bytes, new: bytes, earlier_old: bytes, earlier_new: bytes) -> bool:
    without = merge("", earlier_new, earlier_old, old)
    if without.data == old:
        return False  # It was not written on top of the earlier patch.
    if without.conflicts:  # A patch between the two reworked some of those lines, so ask of the others.
        removed = substance(old) - substance(new)
        return not removed.isdisjoint(substance(earlier_new) - substance(earlier_old))
    alone = merge("", old, new, without.data)
    return bool(alone.conflicts) or any(note.method in (Method.ALREADY_THERE, Method.TOKENS) for note in alone.notes)
