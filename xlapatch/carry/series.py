"""Carries a series onto the target and gives each patch a verdict. Every command is a view of this.

Each patch is merged on top of the earlier ones that carried. One that needs an earlier patch which is off or did not
carry is `blocked`, so that its own conflicts are not blamed on upstream.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace

from xlapatch.carry.revisions import Revisions
from xlapatch.carry.text.merge import merge
from xlapatch.carry.text.tokens import substance
from xlapatch.carry.tree.change import carry_change
from xlapatch.carry.tree.target import TargetTree
from xlapatch.carry.verdicts import CarriedPatch, Conflict, MergeResult, Method, RebuiltPatch, Verdict
from xlapatch.diffs.model import Leniency
from xlapatch.manifest.schema import Entry
from xlapatch.system.trees import FileChange, Tree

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
    results = []
    for entry in entries:
        progress(entry.name)
        if entry.name in on:
            results.append(carrier.attempt(written[entry.name]))
        else:
            results.append(CarriedPatch(entry, Verdict.OFF, written.get(entry.name)))
        carrier.accept(results[-1])
    return results


class Carrier:
    """Carries patches in order. For each, call `attempt`, and then `accept` with its result or an amended one."""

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
            return self._unless_blocked(
                CarriedPatch(written.entry, Verdict.CONFLICT, written, MergeResult(conflicts=conflicts))
            )

        carried = _carry(written, self._target_tree_for(written), self._revisions.base)
        result = carried.attempt
        if result.change and Leniency.UNCERTAIN_PLACE in rebuilt.leniencies:
            result = result.noting(Method.LOOSE_CONTEXT, "a hunk fits its base only loosely, and may belong elsewhere")
        elif result.change and not rebuilt.leniencies.isdisjoint(_NOT_AS_WRITTEN):
            result = result.noting(Method.THREE_WAY, "it does not apply to its base as written")
        verdict = Verdict.REVIEW if carried.suggestion else result.verdict
        return self._unless_blocked(replace(carried, verdict=verdict, attempt=result))

    def accept(self, carried: CarriedPatch) -> None:
        if carried.verdict.carries and carried.written:
            self._target_tree_for(carried.written).accept(carried.original, carried.change)
        elif carried.verdict is not Verdict.UPSTREAMED and carried.written:
            self._absent.append(carried)

    def _target_tree_for(self, written: RebuiltPatch) -> TargetTree:
        return self.target_tree.following(self._revisions.histories(written.base)) if written.base else self.target_tree

    def _unless_blocked(self, carried: CarriedPatch) -> CarriedPatch:
        verdict = carried.verdict
        if carried.suggestion or (verdict is Verdict.UPSTREAMED and carried.taken_by and carried.taken_by.commit):
            return carried
        for earlier in reversed(self._absent):
            required = earlier.entry.name in carried.entry.requires
            if required or (not verdict.safe and _builds_on(carried, earlier)):
                return replace(carried, verdict=Verdict.BLOCKED, blocked_by=earlier.entry.name)
        return carried


def _carry(written: RebuiltPatch, target_tree: TargetTree, base: Tree) -> CarriedPatch:
    change, histories = written.rebuilt.change, target_tree.histories
    at_base = (
        histories.commit_range.start == histories.commit_range.end if histories else target_tree.tree.below is base
    )
    if at_base:
        result = carry_change(change, target_tree)
        return CarriedPatch(written.entry, result.verdict, written, result)
    # Imported late: these would slow `apply` at the base, which does not need them.
    from xlapatch.carry.stale.check import check_names
    from xlapatch.carry.stale.replay import replay_renames
    from xlapatch.carry.upstreamed.judge import judge

    found = judge(written, target_tree)
    result = found.result
    if result.conflicts and not found.taken_by:
        result = replay_renames(written, result, target_tree) or result
    if result.change:
        result = check_names(written, result, target_tree, base)
    return CarriedPatch(written.entry, result.verdict, written, result, found.taken_by, suggestion=found.suggestion)


def _builds_on(carried: CarriedPatch, earlier: CarriedPatch) -> bool:
    """Tell whether the trouble with `carried` is that it edits lines or files which `earlier` made."""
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
    without = merge("", earlier.new.data, earlier.old.data, file.old.data)
    if without.data == file.old.data:
        return False  # It was not written on top of the earlier patch.
    if without.conflicts:  # A patch between the two reworked some of those lines, so ask of the others.
        removed = substance(file.old.data) - substance(file.new.data)
        return not removed.isdisjoint(substance(earlier.new.data) - substance(earlier.old.data))
    alone = merge("", file.old.data, file.new.data, without.data)
    return bool(alone.conflicts) or any(note.method in (Method.ALREADY_THERE, Method.TOKENS) for note in alone.notes)
