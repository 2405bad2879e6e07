"""Carries the patches in order, and gives each a result from its merge, the user's choices and the resolutions."""

import contextlib
import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum

from xlapatch.carry.blame import responsible_commit
from xlapatch.carry.change import carry_change
from xlapatch.carry.rebuild import rebuild
from xlapatch.carry.revisions import CommitInfo, Revisions
from xlapatch.carry.series import Carrier
from xlapatch.carry.target import TargetTree
from xlapatch.carry.verdicts import CarriedPatch, Conflict, MergeResult, Method, Note, RebuiltPatch, Verdict
from xlapatch.diffs.lines import texts_of
from xlapatch.diffs.paths import strip_paths
from xlapatch.diffs.read import read_patch
from xlapatch.errors import BadInput
from xlapatch.manifest.schema import Entry
from xlapatch.rebase.conflicts import MergeDriver, data_of
from xlapatch.rebase.fixups import Fixups
from xlapatch.rebase.resolutions import RememberedResolutions, Resolution
from xlapatch.rebase.scratch import ScratchFolder
from xlapatch.rebase.session import Doubts, Names
from xlapatch.rebase.stop import (
    Stop,
    changed_lines,
    clashes_in,
    diff_lines,
    digest_of_edits,
    doubts_of,
    file_named,
    key_without_markers,
    rewrites_in,
)
from xlapatch.series.load import Series
from xlapatch.series.rewrite import rewrite
from xlapatch.system.trees import Change, FileChange, Tree

_AND_UPSTREAM = "upstream and "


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
    edited: set[str] = field(default_factory=set)
    """The files that the resolution changed."""
    reused: Resolution | None = None
    """A resolution that was made at another stop, and replayed on this patch."""
    doubts: Doubts = field(default_factory=dict)
    clashes: list[Note] = field(default_factory=list)
    """What the checks found in the result. They stay here when it is accepted, so that the reports name them."""
    rewrites: list[Note] = field(default_factory=list)
    """The names that xlapatch replaced in the patch's lines."""
    follows: str | None = None
    """The patch that it was squashed into, or left behind with."""

    @property
    def unaccepted(self) -> Result:
        """The result while a review is not accepted. A disabled patch asks for none, unless the user resolved it."""
        if self.entry.on or self.by_hand:
            return Result.NEEDS_REVIEW
        return Result.LEFT_BEHIND

    @property
    def departure(self) -> str | None:
        """Say why later patches do not find this one's lines as they were written, unless a merge is the cause."""
        if self.by_hand:
            return f"your resolution of {self.name}"
        if self.result is Result.LEFT_BEHIND:
            return f"leaving {self.name} behind"
        if self.result is Result.DROPPED:
            return f"dropping {self.name}"
        if self.result is Result.RETIRED or self.carried.suggestion:
            return f"retiring {self.name}"
        return None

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
            patch.carried, carrier = self._carry(written)
            patch.result = self._as_chosen(patch) or self._as_offered(patch) or self._as_merged(patch, carrier)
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

    def _carry(self, written: RebuiltPatch) -> tuple[CarriedPatch, Carrier]:
        """Merge a patch, and return it with the carrier that has the patches below it."""
        if written.base and written.rebuilt.misfits:
            written = self._rebuilt_at_old_base(written, written.base)
        carrier = self._carrier
        carried = carrier.attempt(written, self._later_patches(written.entry))
        if disabled := self._disabled_below(carried):
            carrier = self._carrier_with(disabled)
            again = carrier.attempt(written)
            carried = replace(again, blocked_by=again.blocked_by or carried.blocked_by)
        if carried.verdict is Verdict.BLOCKED and self._has_result(carried.blocked_by, Result.DROPPED):
            carried = carried.with_result(carried.attempt)  # It is tried without that patch.
        return carried, carrier

    def _later_patches(self, entry: Entry) -> list[RebuiltPatch]:
        """List the patches after `entry` that are to stay on. Upstream may have taken it as they amend it."""
        passed = {entry.name, *self.patches, *self._squashed, *self._session.dropped, *self._session.skipped}
        return [patch for name, patch in self._written.items() if patch.entry.on and name not in passed]

    def _as_chosen(self, patch: RebasedPatch) -> Result | None:
        """Settle a patch that the user dropped, retired or skipped, or that needs one which they skipped."""
        name, carried, session = patch.name, patch.carried, self._session
        if name in session.dropped or not (carried.original or carried.attempt.conflicts):
            return Result.DROPPED  # One that does nothing was squashed with its revert.
        if name in session.retired:
            patch.commit = self._taking_commit(carried)
            return Result.RETIRED
        needed = []
        if patch.entry.on:
            needed = [other for other in patch.entry.requires if self._has_result(other, Result.LEFT_BEHIND)]
        if carried.blocked_by in self._skipped and name not in session.to_edit | session.kept:
            needed.append(str(carried.blocked_by))
        if name in session.skipped or (needed and carried.verdict is not Verdict.UPSTREAMED):
            self._skipped.add(name)
            patch.follows = next(iter(needed), None)
            return Result.LEFT_BEHIND
        return None

    def _as_offered(self, patch: RebasedPatch) -> Result | None:
        """Offer to retire a patch that upstream probably took. Return None if some or all of it is to be carried."""
        name, carried, session = patch.name, patch.carried, self._session
        if not carried.suggestion or carried.verdict is not Verdict.REVIEW:
            return None
        if name not in session.trimmed and (self._is_begun(name) or name in session.kept):
            patch.carried = carried.kept
            return None
        if self._is_accepted(name) and carried.leftover.paths:
            session.trimmed.add(name)
            patch.carried = carried.accepted
            return None
        patch.commit = self._taking_commit(carried)
        if self._is_accepted(name):
            return Result.RETIRED
        return patch.unaccepted

    def _as_merged(self, patch: RebasedPatch, carrier: Carrier) -> Result:
        """Take a patch's merge, with the resolutions replayed on it, unless it has to be edited or read first."""
        attempt = patch.carried.attempt
        patch.doubts = doubts_of(attempt)
        patch.clashes = clashes_in(attempt)
        patch.rewrites = rewrites_in(attempt)
        may_have_resolution = self._is_begun(patch.name) or patch.carried.verdict.fails or self._was_corrected(patch)
        if may_have_resolution and (unresolved := self._resolve(patch, carrier)):
            return unresolved
        carried = patch.carried
        if not patch.by_hand and not carried.verdict.safe:
            patch.commit = self._responsible(carried)
        if patch.doubts and not self._is_accepted(patch.name):
            return patch.unaccepted
        patch.doubts = {}
        if not carried.change:
            return Result.RETIRED
        assert carried.written
        patch.data = rewrite(carried.written, carried.change, carrier.target_tree.tree)
        return Result.UNCHANGED if patch.data == carried.written.patch.raw else Result.REWRITTEN

    def _resolve(self, patch: RebasedPatch, carrier: Carrier) -> Result | None:
        """Replay the resolutions on a patch. Return None if that is enough, and otherwise stop at it if we may."""
        blocked = patch.carried.verdict is Verdict.BLOCKED
        if blocked and not self._may_stop_at(patch):
            return Result.LEFT_BEHIND
        if blocked and self.stop:
            return Result.WAITING
        stop = self._replayed(patch, carrier.target_tree)
        if self._driver and not self.stop and (attempt := stop.merged_by(self._driver)):
            verdict = patch.carried.verdict if blocked or attempt.conflicts else Verdict.REVIEW
            patch.carried = replace(patch.carried, verdict=verdict, attempt=attempt)
            stop = self._replayed(patch, carrier.target_tree)

        is_confirmed = any(resolution.confirmed for resolution in stop.replay.used)
        must_look = patch.name in self._session.to_edit or stop.replay.unsure or (blocked and not is_confirmed)
        if must_look or not stop.is_resolved:
            return self._stop_at(patch, stop, carrier)
        self._examine(patch, stop, carrier)
        if is_confirmed or any(resolution.edited for resolution in stop.replay.used):
            self._take_resolution(patch, stop)
        return None

    def _stop_at(self, patch: RebasedPatch, stop: Stop, carrier: Carrier) -> Result:
        self._blame(patch)
        if not self._may_stop_at(patch):
            return Result.LEFT_BEHIND
        if self.stop:
            return Result.WAITING
        self._examine(patch, stop, carrier)
        self.stop = stop
        return Result.NEEDS_EDITING

    def _blame(self, patch: RebasedPatch) -> None:
        """Name the earlier patch behind each conflict that has one, and upstream's commit if upstream had a part."""
        attempt = patch.carried.attempt
        conflicts = [self._with_true_cause(conflict, patch.carried.original) for conflict in attempt.conflicts]
        upstreams = [new for new in conflicts if new in attempt.conflicts or new.why.startswith(_AND_UPSTREAM)]
        if upstreams or not conflicts:
            patch.commit = self._responsible(patch.carried)
        patch.carried = replace(patch.carried, attempt=replace(attempt, conflicts=tuple(conflicts)))

    def _with_true_cause(self, conflict: Conflict, original: Change) -> Conflict:
        """Reword a conflict that is there because an earlier patch did not come along as it was written.

        The base's side and upstream's differ in some lines. Those that upstream did not change come from the series.
        """
        old_path = file_named(original, conflict.path).old_path
        stock = self._revisions.base.get(old_path)
        lines = _changed(conflict.base.encode(), conflict.theirs.encode())
        upstreams = lines & _changed(data_of(stock), data_of(self._revisions.target.get(conflict.path)))
        for earlier in reversed(self.patches.values()):
            cause = earlier.departure
            if not cause or (earlier.by_hand and earlier.edited.isdisjoint((old_path, conflict.path))):
                continue
            written = _file_at(earlier.carried.original, old_path)
            now = _file_at(earlier.for_later_patches().change, old_path, conflict.path)
            departed = _changed(*texts_of(written)) ^ _changed(*texts_of(now))
            made_another_file = not stock and written.new not in (None, now.new)
            if made_another_file or {line[1:] for line in lines - upstreams} & {line[1:] for line in departed}:
                if any(line.startswith(b"-") for line in upstreams):
                    cause = _AND_UPSTREAM + cause
                return replace(conflict, why=f"{cause} changed these lines")
        return conflict

    def _may_stop_at(self, patch: RebasedPatch) -> bool:
        """A disabled patch stops only if the user is moving it by hand, or one that it builds on."""
        blocker = self.patches.get(patch.carried.blocked_by or "")
        return patch.entry.on or self._is_begun(patch.name) or bool(blocker and blocker.by_hand)

    def _examine(self, patch: RebasedPatch, stop: Stop, carrier: Carrier) -> None:
        """Find the doubts about the files as they are now. The merge's own checks passed over those that conflicted."""
        own = self.resolutions.get(patch.name)
        patch.reused = next((used for used in stop.replay.used if used is not own and used.edited), None)
        assert patch.carried.written
        found = clashes_in(carrier.check(patch.carried.written, MergeResult(stop.certain_change), may_rewrite=False))
        if not stop.is_resolved:  # A name may be declared inside a conflict, but what is there twice stays so.
            as_merged = [note for note in patch.clashes if note.path in stop.files and note.path not in stop.edited]
            told = {note.path for note in as_merged if note.method is Method.DUPLICATE}
            found = as_merged + [note for note in found if note.method is Method.DUPLICATE and note.path not in told]
        patch.clashes = found
        patch.doubts = stop.open_doubts
        for note in patch.clashes:
            patch.doubts[note.path] = (*patch.doubts.get(note.path, ()), note.text)

    def _take_resolution(self, patch: RebasedPatch, stop: Stop) -> None:
        """Make the resolved files the patch's merge. Only the notes on files that are still in doubt stay."""
        added = b"".join(line for file in stop.change for line in changed_lines(*texts_of(file))[1])
        rewritten = (stale for stale in stop.attempt.stale_names if stale.replacement)
        still_rewritten = tuple(stale for stale in rewritten if str(stale.replacement).encode() in added)
        patch.rewrites = rewrites_in(replace(stop.attempt, stale_names=still_rewritten))
        notes = [note for note in stop.attempt.notes if note.text in patch.doubts.get(note.path, ())]
        stale_names = tuple(stale for stale in stop.attempt.stale_names if stale.path in patch.doubts)
        attempt = MergeResult(stop.change, tuple(dict.fromkeys(notes + patch.clashes)), stale_names=stale_names)
        verdict = Verdict.REVIEW if stop.change or patch.doubts else Verdict.UPSTREAMED
        patch.carried = replace(patch.carried, verdict=verdict, attempt=attempt)
        patch.by_hand = True
        patch.edited = set(stop.edited)

    def _replayed(self, patch: RebasedPatch, target: TargetTree) -> Stop:
        stop = Stop(patch.carried, target, self._session.onto)
        if patch.name in self._session.opened:
            self._adopt_version_1(stop)
        if patch.name not in self._session.to_redo:
            others = self._other_resolutions(patch.name, stop.keys)
            stop.resolve(self.resolutions.get(patch.name), others, self._series.patches)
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
            session.confirmed.discard(stop.name)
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
            return self._history.commit_info(taken_by.commit)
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
                rebuilt = rebuild(strip_paths(patch, entry.strip_for(patch, tree)), [tree], lambda oid: None)
                if not rebuilt.misfits:
                    return rebuilt.change
        return ()


def _changed(old: bytes, new: bytes) -> set[bytes]:
    """Return the lines that go and come, each after its sign. Those without a word say nothing of their origin."""
    return {line.rstrip() for line in diff_lines(old, new) if re.search(rb"\w", line)}


def _file_at(change: Change, *paths: str) -> FileChange:
    return next((file for file in change if file.new_path in paths), FileChange("", "", None, None))
