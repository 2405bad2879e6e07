"""Carries the patches in order, and gives each a result from its merge, the user's choices and the resolutions."""

import contextlib
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum

from xlapatch.carry.rebuild import rebuild
from xlapatch.carry.revisions import Revisions
from xlapatch.carry.series import Carrier
from xlapatch.carry.tree.change import carry_change
from xlapatch.carry.tree.target import TargetTree
from xlapatch.carry.verdicts import CarriedPatch, MergeResult, RebuiltPatch, Verdict
from xlapatch.diffs.paths import detect_strip, strip_paths
from xlapatch.diffs.read import read_patch
from xlapatch.errors import BadInput
from xlapatch.manifest.schema import Entry
from xlapatch.rebase.conflicts import MergeDriver
from xlapatch.rebase.fixups import Fixups
from xlapatch.rebase.resolutions import RememberedResolutions, Resolution
from xlapatch.rebase.scratch import ScratchFolder
from xlapatch.rebase.session import Doubts, Names, without
from xlapatch.rebase.stop import Stop, digest_of_edits, doubts_of, key_without_markers
from xlapatch.series.load import Series
from xlapatch.series.rewrite import rewrite
from xlapatch.series.status.report import CommitInfo
from xlapatch.series.status.survey import commit_info, responsible_commit
from xlapatch.system.trees import Change, Tree


class Result(StrEnum):
    """What becomes of a patch. docs/rebase.md has the meaning of each."""

    UNCHANGED = "unchanged"
    REWRITTEN = "rewritten"
    RETIRED = "retired"
    SQUASHED = "squashed"
    DROPPED = "dropped"
    LEFT_BEHIND = "left-behind"
    NEEDS_REVIEW = "needs-review"
    NEEDS_EDITING = "needs-editing"
    WAITING = "waiting"


UNSETTLED = (Result.NEEDS_REVIEW, Result.NEEDS_EDITING, Result.WAITING)
NOT_CARRIED = (Result.RETIRED, Result.DROPPED, Result.LEFT_BEHIND)


@dataclass
class RebasedPatch:
    name: str
    entry: Entry
    carried: CarriedPatch
    result: Result = Result.WAITING
    data: bytes | None = None
    """The new patch file."""
    commit: CommitInfo | None = None
    """The upstream commit that took the patch, broke it, or made it need a merge."""
    by_hand: bool = False
    reused: Resolution | None = None
    """A resolution that was made at another stop, and replayed on this patch."""
    doubts: Doubts = field(default_factory=dict)
    follows: str | None = None
    """The patch that it was squashed into, or left behind with."""

    def for_later_patches(self) -> CarriedPatch:
        """Return the patch as the later ones find it: in the tree, taken by upstream, or absent."""
        if self.result is Result.RETIRED:
            return replace(self.carried, verdict=Verdict.UPSTREAMED, suggestion=None)
        if self.result in NOT_CARRIED or not self.entry.on:
            return replace(self.carried, verdict=Verdict.OFF)
        return self.carried


class Decider:
    """Call `decide` for each entry in order. Nothing is written to the disk."""

    def __init__(self, series: Series, revisions: Revisions, scratch: ScratchFolder) -> None:
        assert revisions.history
        self._series = series
        self._revisions = revisions
        self._history = revisions.history
        self._scratch = scratch
        self._session = session = scratch.session
        self._driver = session.merge_driver and MergeDriver(self._history.repo, session.merge_driver)
        self._remembered = session.resolutions and RememberedResolutions(session.resolutions)
        self._carrier = Carrier(revisions)
        self._skipped: set[str | None] = set()

        written = series.rebuild(revisions)
        self.fixups = Fixups(written, revisions.base)
        self._squashed = self.fixups.squash_all(session.squashed)
        self._written = written | self.fixups.patches

        self.resolutions = scratch.resolutions(revisions.target)
        """What the user has made of each stop of this rebase."""
        self.patches: dict[str, RebasedPatch] = {}
        self.stop: Stop | None = None
        """The first patch that has to be edited."""

    def decide(self, entry: Entry) -> None:
        name = entry.name
        written = self._written.get(name)
        patch = RebasedPatch(name, entry, CarriedPatch(entry, Verdict.OFF, written))
        if name in self._squashed:
            patch.result = self._follow(patch, self.patches[self._squashed[name]])
        elif written:
            patch.carried, target = self._carry(written)
            patch.result = self._as_chosen(patch) or self._as_offered(patch) or self._as_merged(patch, target)
            self._carrier.accept(patch.for_later_patches())
        elif name in self._session.dropped:
            patch.result = Result.DROPPED
        elif entry.retired:
            patch.result = Result.UNCHANGED
        elif name in self._session.retired:
            patch.result = Result.RETIRED
        else:
            patch.result = Result.LEFT_BEHIND  # It is disabled, and its file cannot be read.
        self.patches[name] = patch

    def _follow(self, fixup: RebasedPatch, target: RebasedPatch) -> Result:
        """Give a squashed patch the result of the one that it went into, if that is not carried."""
        fixup.follows = target.name
        if target.result not in NOT_CARRIED:
            return Result.SQUASHED
        if target.name in self._skipped:
            self._skipped.add(fixup.name)
        fixup.result = target.result
        fixup.commit = target.commit
        self._carrier.accept(fixup.for_later_patches())
        return target.result

    def _carry(self, written: RebuiltPatch) -> tuple[CarriedPatch, TargetTree]:
        """Merge a patch, and return it with the tree that it was merged onto."""
        if written.base and written.rebuilt.misfits:
            written = self._rebuilt_at_old_base(written, written.base)
        carrier = self._carrier
        carried = carrier.attempt(written)
        if disabled := self._disabled_below(carried):
            carrier = self._carrier_with(disabled)
            again = carrier.attempt(written)
            carried = replace(again, blocked_by=again.blocked_by or carried.blocked_by)
        if carried.verdict is Verdict.BLOCKED and self._has_result(carried.blocked_by, Result.DROPPED):
            carried = replace(carried, verdict=Verdict.REVIEW if carried.suggestion else carried.attempt.verdict)
        return carried, carrier.target_tree

    def _as_chosen(self, patch: RebasedPatch) -> Result | None:
        """Settle a patch that the user dropped, retired or skipped, or that needs one which they skipped."""
        name, carried, session = patch.name, patch.carried, self._session
        if name in session.dropped or not (carried.original or carried.attempt.conflicts):
            return Result.DROPPED  # One that does nothing was squashed with its revert.
        if name in session.retired:
            patch.commit = self._taking_commit(carried)
            return Result.RETIRED
        needed = [other for other in patch.entry.requires if self._has_result(other, Result.LEFT_BEHIND)]
        if not patch.entry.on:
            needed = []
        if carried.blocked_by in self._skipped and name not in session.to_edit + session.kept:
            needed.append(str(carried.blocked_by))
        if name in session.skipped or (needed and carried.verdict is not Verdict.UPSTREAMED):
            self._skipped.add(name)
            patch.follows = next(iter(needed), None)
            return Result.LEFT_BEHIND
        return None

    def _as_offered(self, patch: RebasedPatch) -> Result | None:
        """Offer to retire a patch that upstream probably took, unless the user has declined that."""
        if not patch.carried.suggestion or patch.carried.verdict is not Verdict.REVIEW:
            return None
        if self._is_begun(patch.name) or patch.name in self._session.kept:
            patch.carried = patch.carried.kept
            return None
        patch.commit = self._taking_commit(patch.carried)
        if self._is_accepted(patch.name):
            return Result.RETIRED
        return Result.NEEDS_REVIEW if patch.entry.on else Result.LEFT_BEHIND

    def _as_merged(self, patch: RebasedPatch, target: TargetTree) -> Result:
        """Take a patch's merge, with the resolutions replayed on it, unless it has to be edited or read first."""
        if self._is_begun(patch.name) or patch.carried.verdict.fails or self._was_corrected(patch):
            if unresolved := self._resolve(patch, target):
                return unresolved
        else:
            patch.doubts = doubts_of(patch.carried.attempt)
        carried = patch.carried
        if not patch.by_hand and not carried.verdict.safe:
            patch.commit = self._responsible(carried)
        if patch.doubts and not self._is_accepted(patch.name):
            return Result.NEEDS_REVIEW if patch.entry.on or patch.by_hand else Result.LEFT_BEHIND
        patch.doubts = {}
        if not carried.change:
            return Result.RETIRED
        assert carried.written
        patch.data = rewrite(carried.written, carried.change, target.tree)
        return Result.UNCHANGED if patch.data == carried.written.patch.raw else Result.REWRITTEN

    def _resolve(self, patch: RebasedPatch, target: TargetTree) -> Result | None:
        """Replay the resolutions on a patch. Return None if that is enough, and otherwise stop at it if we may."""
        blocked = patch.carried.verdict is Verdict.BLOCKED
        if blocked and not self._may_stop_at(patch):
            return Result.LEFT_BEHIND
        if blocked and self.stop:
            return Result.WAITING
        stop = self._replayed(patch, target)
        if self._driver and not self.stop and (attempt := stop.merged_by(self._driver)):
            verdict = patch.carried.verdict if blocked or attempt.conflicts else Verdict.REVIEW
            patch.carried = replace(patch.carried, verdict=verdict, attempt=attempt)
            stop = self._replayed(patch, target)

        is_confirmed = any(resolution.confirmed for resolution in stop.replay.used)
        must_look = patch.name in self._session.to_edit or stop.replay.unsure or (blocked and not is_confirmed)
        if must_look or not stop.is_resolved:
            return self._stop_at(patch, stop)
        self._note_replay(patch, stop)
        if is_confirmed or any(resolution.edited for resolution in stop.replay.used):
            self._take_resolution(patch, stop)
        return None

    def _stop_at(self, patch: RebasedPatch, stop: Stop) -> Result:
        patch.commit = self._responsible(patch.carried)
        if not self._may_stop_at(patch):
            return Result.LEFT_BEHIND
        self._note_replay(patch, stop)
        if self.stop:
            return Result.WAITING
        self.stop = stop
        return Result.NEEDS_EDITING

    def _may_stop_at(self, patch: RebasedPatch) -> bool:
        """A disabled patch stops only if the user is moving it by hand, or one that it builds on."""
        blocker = self.patches.get(patch.carried.blocked_by or "")
        return patch.entry.on or self._is_begun(patch.name) or bool(blocker and blocker.by_hand)

    def _note_replay(self, patch: RebasedPatch, stop: Stop) -> None:
        own = self.resolutions.get(patch.name)
        patch.reused = next((used for used in stop.replay.used if used is not own and used.edited), None)
        patch.doubts = stop.open_doubts

    def _take_resolution(self, patch: RebasedPatch, stop: Stop) -> None:
        """Make the resolved files the patch's merge. Only the notes on files that are still in doubt stay."""
        notes = tuple(note for note in stop.attempt.notes if note.path in patch.doubts)
        stale_names = tuple(stale for stale in stop.attempt.stale_names if stale.path in patch.doubts)
        attempt = MergeResult(stop.change, notes, stale_names=stale_names)
        verdict = Verdict.REVIEW if stop.change or patch.doubts else Verdict.UPSTREAMED
        patch.carried = replace(patch.carried, verdict=verdict, attempt=attempt)
        patch.by_hand = True

    def _replayed(self, patch: RebasedPatch, target: TargetTree) -> Stop:
        stop = Stop(patch.carried, target, self._session.onto)
        if patch.name in self._session.opened:
            self._adopt_version_1(stop)
        if patch.name not in self._session.to_redo:
            stop.resolve(self.resolutions.get(patch.name), self._other_resolutions(patch.name, stop.keys))
        return stop

    def _other_resolutions(self, name: str, keys: Names) -> Iterator[Resolution]:
        """List the resolutions of other stops that have one of `keys`. Those of this rebase are the newest."""
        for resolution in self.resolutions.values():
            if resolution.patch != name and set(keys).intersection(resolution.keys):
                yield resolution
        if self._remembered:
            yield from self._remembered.recall(keys)

    def _was_corrected(self, patch: RebasedPatch) -> bool:
        """Return True if the user once stopped at this patch on this target, though it had no conflict."""
        key = key_without_markers(digest_of_edits(patch.carried.original), self._session.onto)
        return any(self._other_resolutions(patch.name, (key,)))

    def _adopt_version_1(self, stop: Stop) -> None:
        """Record the files of a stop of version 1, which noted only the content that each was made from.

        If an earlier patch has changed one of them since, the old files go to a backup and the user gets new ones. If
        the series has changed, the patch itself may be another by now, so the user must look again.
        """
        session = self._session
        made_from = session.opened.pop(stop.name)
        still_fits = all(getattr(stop.below.get(path), "oid", None) == oid for path, oid in made_from.items())
        if still_fits:
            self._scratch.record(stop, made_from)
        contents = (self._series.manifest.raw, *(patch.raw for patch in self._series.patches.values()))
        digest = hashlib.sha256(b"".join(hashlib.sha256(content).digest() for content in contents))
        if not still_fits or session.series != digest.hexdigest():
            session.confirmed = without(session.confirmed, stop.name)
        self.resolutions = self._scratch.resolutions(self._revisions.target)

    def _has_result(self, name: str | None, result: Result) -> bool:
        return name in self.patches and self.patches[name].result is result

    def _is_begun(self, name: str) -> bool:
        """Return True if the rebase has stopped at this patch, or was asked to."""
        return name in self._session.to_edit or name in self.resolutions or name in self._session.opened

    def _is_accepted(self, name: str) -> bool:
        return self._session.accept_all or name in self._session.accepted

    def _responsible(self, carried: CarriedPatch) -> CommitInfo | None:
        earlier = [patch for patch in self.patches.values() if patch.entry.on and patch.result is not Result.DROPPED]
        return responsible_commit(carried, [patch.carried for patch in earlier], self._revisions)

    def _taking_commit(self, carried: CarriedPatch) -> CommitInfo | None:
        taken_by = carried.taken_by
        if taken_by and taken_by.commit and not taken_by.reverted_by:
            return commit_info(self._history, taken_by.commit)
        return None

    # Disabled patches are not in the target, and may be at an old base while the ones around them have moved on.

    def leave_chains_whole(self) -> None:
        """Leave a disabled patch at the old base if one that builds on it stays, or that one could not be read."""
        needed_by: dict[str | None, str] = {}
        for name, patch in reversed(self.patches.items()):
            if name in needed_by and not patch.entry.on and patch.data:
                patch = RebasedPatch(name, patch.entry, patch.carried, Result.LEFT_BEHIND, follows=needed_by[name])
                self.patches[name] = patch
            if patch.result is Result.LEFT_BEHIND:
                needed_by |= dict.fromkeys((patch.carried.blocked_by, *patch.entry.requires), name)

    def _disabled_below(self, carried: CarriedPatch) -> Names:
        """Name the disabled patches that came along and that a disabled patch builds on, in order."""
        if carried.entry.on:
            return ()
        needed = {carried.blocked_by, *carried.entry.requires}
        chain: Names = ()
        for name, patch in reversed(self.patches.items()):
            if name in needed and not patch.entry.on and patch.data:
                needed.update((patch.carried.blocked_by, *patch.entry.requires))
                chain = (name, *chain)
        return chain if carried.blocked_by in chain else ()

    def _carrier_with(self, disabled: Names) -> Carrier:
        """Make a second carrier, which has some disabled patches as well as those that are on."""
        carrier = Carrier(self._revisions)
        for name, patch in self.patches.items():
            if name not in disabled and patch.result is not Result.SQUASHED:
                carrier.accept(patch.for_later_patches())
        for name in disabled:
            carried = self.patches[name].carried
            again = carry_change(carried.change, carrier.target_tree.following(None))
            carrier.accept(replace(carried, verdict=again.verdict, attempt=again))
        return carrier

    def _rebuilt_at_old_base(self, written: RebuiltPatch, base: str) -> RebuiltPatch:
        """Rebuild a patch that does not fit its old base, on that base with the earlier patches carried back to it."""
        old_base = TargetTree(self._history.repo.tree(base), None)
        for patch in self.patches.values():
            other = patch.carried.written
            if other and (patch.entry.on or other.base == base):
                change, start = other.rebuilt.change, other.base or self._history.base
            else:
                change, start = self._change_of_retired(patch.entry, old_base.tree), base
            result = carry_change(change, old_base.following(self._history.histories(start, base)))
            old_base.accept(change, result.change)
        rebuilt = rebuild(strip_paths(written.patch, written.strip), [old_base.tree], self._revisions.find_blob)
        return written if rebuilt.misfits else replace(written, rebuilt=rebuilt)

    def _change_of_retired(self, entry: Entry, tree: Tree) -> Change:
        """Read a retired patch, if its file is still there and fits `tree`."""
        with contextlib.suppress(BadInput):
            if entry.retired and entry.file:
                patch = read_patch(self._series.manifest.folder / entry.file, entry.file)
                strip = detect_strip(patch, tree) if entry.strip is None else entry.strip
                rebuilt = rebuild(strip_paths(patch, strip), [tree], lambda oid: None)
                if not rebuilt.misfits:
                    return rebuilt.change
        return ()
