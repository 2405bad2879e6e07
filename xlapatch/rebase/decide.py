"""Carries the patches in order, and decides each one's fate from its merge, the user's choices and the resolutions."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from xlapatch.carry.revisions import Revisions
from xlapatch.carry.series import Carrier
from xlapatch.carry.tree.change import carry_change
from xlapatch.carry.verdicts import CarriedPatch, MergeResult, RebuiltPatch, Verdict
from xlapatch.manifest.schema import Entry
from xlapatch.rebase import version_1
from xlapatch.rebase.fates import Fate, Moved
from xlapatch.rebase.fixups import Fixups
from xlapatch.rebase.left_behind import reread
from xlapatch.rebase.memory import Memory
from xlapatch.rebase.merge_tools import MergeDriver
from xlapatch.rebase.resolutions import Resolution
from xlapatch.rebase.scratch import Scratch
from xlapatch.rebase.session import Session
from xlapatch.rebase.stop import Stop, digest_of_edits, doubts_of, key_without_markers
from xlapatch.series.load import Series
from xlapatch.series.rewrite import rewrite
from xlapatch.series.status.report import CommitInfo
from xlapatch.series.status.survey import commit_info, responsible_commit


class Decider:
    """Call `move` for each entry in order. Nothing is written to the disk."""

    def __init__(self, series: Series, revisions: Revisions, session: Session, scratch: Scratch) -> None:
        assert revisions.history
        self._series, self._revisions, self._history = series, revisions, revisions.history
        self._scratch = scratch
        self._driver = MergeDriver(self._history.repo, session.merge_driver) if session.merge_driver else None
        self._carrier = Carrier(revisions)
        self._skipped: set[str] = set()

        written = series.rebuild(revisions)
        self.fixups = Fixups(written, revisions.base)
        # A pair that no longer squashes, since the series was edited, is two patches again.
        self._squashed = {name: into for name, into in session.squashed.items() if self.fixups.squash(name, into)}
        self._written = written | self.fixups.patches

        self.session = session
        self.memory = Memory(Path(session.resolutions)) if session.resolutions else None
        self.answers = scratch.resolutions(session, revisions.target)
        """What the user has made of each stop of this rebase."""
        self.moved: list[Moved] = []
        self.stop: Stop | None = None

    def move(self, entry: Entry) -> None:
        name, written = entry.name, self._written.get(entry.name)
        if name in self._squashed or not written:
            self.moved.append(self._without_a_merge(entry, written))
            return
        if written.base and written.rebuilt.misfits:
            written = reread(written, self._series.manifest, self.moved, self._revisions)
        carrier, outcome = self._carrier, self._carrier.attempt(written)
        if chain := self._disabled_below(outcome):
            carrier = self._carrier_with(chain)
            on_the_chain = carrier.attempt(written)
            outcome = replace(on_the_chain, blocked_by=on_the_chain.blocked_by or outcome.blocked_by)
        if outcome.verdict is Verdict.BLOCKED and self._fate_of(outcome.blocked_by) is Fate.DROPPED:
            verdict = Verdict.REVIEW if outcome.suggestion else outcome.attempt.verdict
            outcome = replace(outcome, verdict=verdict)
        moved = self._decide(outcome, written, carrier)
        self.moved.append(moved)
        self._carrier.accept(_as_left(moved))

    def is_carried(self, name: str) -> bool:
        """Tell whether a patch is to be on in the new series, as far as is known."""
        moved = next(it for it in self.moved if it.name == name)
        return moved.fate not in (Fate.RETIRED, Fate.DROPPED, Fate.LEFT_BEHIND) and not moved.outcome.suggestion

    def _without_a_merge(self, entry: Entry, written: RebuiltPatch | None) -> Moved:
        outcome = CarriedPatch(entry, Verdict.OFF, written)
        if entry.name in self._squashed:
            into = next(it for it in self.moved if it.name == self._squashed[entry.name])
            if into.fate in (Fate.LEFT_BEHIND, Fate.RETIRED, Fate.DROPPED):
                if into.name in self._skipped:
                    self._skipped.add(entry.name)
                self._carrier.accept(_as_left(Moved(outcome, into.fate)))
                return Moved(outcome, into.fate, commit=into.commit, follows=into.name)
            return Moved(outcome, Fate.SQUASHED, follows=into.name)
        if entry.name in self.session.dropped:
            return Moved(outcome, Fate.DROPPED)
        if entry.name in self.session.retired and not entry.retired:
            return Moved(outcome, Fate.RETIRED)
        return Moved(outcome, Fate.UNCHANGED if entry.retired else Fate.LEFT_BEHIND)

    def _decide(self, outcome: CarriedPatch, written: RebuiltPatch, carrier: Carrier) -> Moved:
        entry, session, blocker = outcome.entry, self.session, outcome.blocked_by
        name = entry.name
        asked = name in session.to_edit
        begun = asked or name in self.answers or name in session.opened
        if name in session.dropped or not (written.rebuilt.change or written.rebuilt.misfits):
            return Moved(outcome, Fate.DROPPED)
        if name in session.retired:
            return Moved(outcome, Fate.RETIRED, commit=self._taking_commit(outcome))
        lacking = [it for it in entry.requires if entry.on and self._fate_of(it) is Fate.LEFT_BEHIND]
        if blocker and blocker in self._skipped and not asked and name not in session.kept:
            lacking.append(blocker)
        if name in session.skipped or (lacking and outcome.verdict is not Verdict.UPSTREAMED):
            self._skipped.add(name)
            return Moved(outcome, Fate.LEFT_BEHIND, follows=next(iter(lacking), None))

        if outcome.suggestion and outcome.verdict is Verdict.REVIEW:
            if not begun and name not in session.kept:
                fate = Fate.RETIRED if self._is_accepted(name) else Fate.NEEDS_REVIEW if entry.on else Fate.LEFT_BEHIND
                return Moved(outcome, fate, commit=self._taking_commit(outcome))
            outcome = outcome.kept
        if begun or outcome.verdict.fails or self._was_corrected(outcome):
            # A disabled patch stops only if the user is moving it by hand, or one that it builds on.
            may_stop = entry.on or begun or any(it.name == blocker and it.by_hand for it in self.moved)
            return self._resolve(outcome, written, carrier, may_stop=may_stop)
        return self._merged(Moved(outcome, Fate.NEEDS_REVIEW, doubts=doubts_of(outcome.attempt)), written, carrier)

    def _merged(self, moved: Moved, written: RebuiltPatch, carrier: Carrier) -> Moved:
        """Settle a patch that has no conflict, unless it has to be read first."""
        outcome = moved.outcome
        if not moved.by_hand and not outcome.verdict.safe:
            moved = replace(moved, commit=self._responsible(outcome))
        if moved.doubts and not self._is_accepted(moved.name):
            return moved if outcome.entry.on or moved.by_hand else replace(moved, fate=Fate.LEFT_BEHIND)
        if not outcome.change:
            return replace(moved, fate=Fate.RETIRED, doubts={})
        data = rewrite(written, outcome.change, carrier.target_tree.tree)
        fate = Fate.UNCHANGED if data == written.patch.raw else Fate.REWRITTEN
        return replace(moved, fate=fate, data=data, doubts={})

    def _resolve(self, outcome: CarriedPatch, written: RebuiltPatch, carrier: Carrier, *, may_stop: bool) -> Moved:
        """Replay the resolutions on a patch, and stop at it if that is not enough."""
        name, blocked = outcome.entry.name, outcome.verdict is Verdict.BLOCKED
        if blocked and self.stop and may_stop:
            return Moved(outcome, Fate.WAITING)
        if blocked and not may_stop:
            return Moved(outcome, Fate.LEFT_BEHIND)
        stop = self._replayed(outcome, carrier)
        if self._driver and not self.stop and (attempt := self._driver.tried_on(stop)) is not outcome.attempt:
            verdict = outcome.verdict if blocked or attempt.conflicts else Verdict.REVIEW
            outcome = replace(outcome, verdict=verdict, attempt=attempt)
            stop = self._replayed(outcome, carrier)

        used = stop.replay.used
        reused = tuple(it for it in used if it is not self.answers.get(name) and it.edited)
        unanswered = blocked and not any(it.confirmed for it in used)
        if name in self.session.to_edit or unanswered or stop.replay.unsure or not stop.is_resolved:
            if not may_stop:
                return Moved(outcome, Fate.LEFT_BEHIND, commit=self._responsible(outcome))
            fate = Fate.WAITING if self.stop else Fate.NEEDS_EDITING
            self.stop = self.stop or stop
            return Moved(outcome, fate, commit=self._responsible(outcome), reused=reused, doubts=stop.open_doubts)

        by_hand, doubts = any(it.edited or it.confirmed for it in used), stop.open_doubts
        if by_hand:
            notes = tuple(note for note in outcome.attempt.notes if note.path in doubts)
            stale = tuple(it for it in outcome.attempt.stale_names if it.path in doubts)
            verdict = Verdict.REVIEW if stop.change or doubts else Verdict.UPSTREAMED
            attempt = MergeResult(stop.change, notes, stale_names=stale)
            outcome = replace(outcome, verdict=verdict, attempt=attempt)
        moved = Moved(outcome, Fate.NEEDS_REVIEW, by_hand=by_hand, reused=reused, doubts=doubts)
        return self._merged(moved, written, carrier)

    def _replayed(self, outcome: CarriedPatch, carrier: Carrier) -> Stop:
        name, stop = outcome.entry.name, Stop.of(outcome, carrier.target_tree, self.session.onto)
        if name in self.session.opened:
            self.session = version_1.adopt(stop, self.session, self._series, self._scratch)
            self.answers = self._scratch.resolutions(self.session, self._revisions.target)
        if name in self.session.to_redo:
            return stop
        return stop.resolved(self.answers.get(name), self._remembered(name, stop.keys))

    def _remembered(self, name: str, keys: tuple[str, ...]) -> Iterator[Resolution]:
        """List the resolutions of other stops that have one of `keys`. Those of this rebase are the newest."""
        yield from (it for it in self.answers.values() if it.patch != name and not set(keys).isdisjoint(it.keys))
        if self.memory:
            yield from self.memory.recall(keys)

    def _was_corrected(self, outcome: CarriedPatch) -> bool:
        """Tell whether the user once stopped at this patch on this target, though it had no conflict."""
        if not self.answers and (not self.memory or self.memory.is_empty):
            return False
        key = key_without_markers(digest_of_edits(outcome.original), self.session.onto)
        return any(self._remembered(outcome.entry.name, (key,)))

    def _disabled_below(self, outcome: CarriedPatch) -> list[Moved]:
        """List the disabled patches that came along and that a disabled patch builds on, in order."""
        came_along: Mapping[str | None, Moved] = {
            it.name: it for it in self.moved if not it.outcome.entry.on and it.outcome.change and it.data
        }
        if outcome.entry.on or outcome.blocked_by not in came_along:
            return []
        needed, chain = {outcome.blocked_by, *outcome.entry.requires}, []
        for moved in reversed(list(came_along.values())):
            if moved.name in needed:
                needed |= {moved.outcome.blocked_by, *moved.outcome.entry.requires}
                chain.append(moved)
        return chain[::-1]

    def _carrier_with(self, chain: list[Moved]) -> Carrier:
        """Make a second carrier, which has some disabled patches as well as those that are on."""
        carrier, names = Carrier(self._revisions), {it.name for it in chain}
        for moved in self.moved:
            if moved.name not in names and moved.fate is not Fate.SQUASHED:
                carrier.accept(_as_left(moved))
        tree = carrier.target_tree
        for moved in chain:
            again = carry_change(moved.outcome.change, tree.following(None))
            carrier.accept(replace(moved.outcome, verdict=again.verdict, attempt=again))
        return carrier

    def _fate_of(self, name: str | None) -> Fate | None:
        return next((it.fate for it in self.moved if it.name == name), None)

    def _is_accepted(self, name: str) -> bool:
        return self.session.accept_all or name in self.session.accepted

    def _responsible(self, outcome: CarriedPatch) -> CommitInfo | None:
        earlier = [it.outcome for it in self.moved if it.outcome.entry.on and it.fate is not Fate.DROPPED]
        return responsible_commit(outcome, earlier, self._revisions)

    def _taking_commit(self, outcome: CarriedPatch) -> CommitInfo | None:
        taken_by = outcome.taken_by
        if taken_by and taken_by.commit and not taken_by.reverted_by:
            return commit_info(self._history, taken_by.commit)
        return None


def _as_left(moved: Moved) -> CarriedPatch:
    """Return a patch as the later ones find it: in the tree, taken by upstream, or absent."""
    if moved.fate is Fate.RETIRED:
        return replace(moved.outcome, verdict=Verdict.UPSTREAMED, suggestion=None)
    absent = moved.fate in (Fate.LEFT_BEHIND, Fate.DROPPED) or not moved.outcome.entry.on
    return replace(moved.outcome, verdict=Verdict.OFF) if absent else moved.outcome
