"""Moves a series to a new base: rewrites its patch files and its manifest together, and never touches a checkout.

A rebase that stops for a conflict changes nothing but its scratch folder. Going on runs it again from the start,
with the user's files standing in for the merges that failed.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

from xlapatch.carry.revisions import Revisions
from xlapatch.carry.series import Carrier
from xlapatch.carry.verdicts import CarriedPatch, MergeResult, RebuiltPatch, Verdict
from xlapatch.errors import Refused
from xlapatch.manifest.edit import updated
from xlapatch.manifest.schema import Entry, Retired
from xlapatch.series.load import Series, writes_in
from xlapatch.series.rebase import session as scratch
from xlapatch.series.rebase.session import Session
from xlapatch.series.rewrite import rewrite
from xlapatch.series.status.report import CommitInfo
from xlapatch.series.status.survey import responsible_commit
from xlapatch.system.transaction import Transaction, Write
from xlapatch.system.trees import Overlay, change_between, obstacle, writes_of


class Fate(StrEnum):
    UNCHANGED = "unchanged"
    REWRITTEN = "rewritten"
    RETIRED = "retired"
    LEFT_BEHIND = "left-behind"
    """It is disabled, with the old base in its entry."""
    NEEDS_REVIEW = "needs-review"
    NEEDS_EDITING = "needs-editing"
    WAITING = "waiting"
    """It has a conflict, or builds on one, and comes after the patch that the rebase stopped at."""


@dataclass(frozen=True)
class Moved:
    outcome: CarriedPatch
    fate: Fate
    data: bytes | None = None
    """The new patch file."""
    commit: CommitInfo | None = None
    by_hand: bool = False


@dataclass(frozen=True)
class Rebase:
    old_base: str
    onto: str
    patches: Sequence[Moved]
    finished: bool
    to_edit: Sequence[Path]
    again: Sequence[str]
    """The options that take this rebase up again."""
    writes: Mapping[str, Write]
    """The manifest and the patch files that a finished rebase changes."""


def rebase(
    series: Series, revisions: Revisions, session: Session, progress: Callable[[str], None], *, dry_run: bool = False
) -> Rebase:
    """Move each patch, and write the new series or else the scratch folder. The caller holds the folder's lock."""
    assert revisions.history
    folder, old_base, run = series.manifest.folder, revisions.history.base, _Run(series, revisions, session)
    for entry in series.manifest.patches:
        progress(entry.name)
        run.move(entry)
    moved = _leave_chains_whole(run.moved)
    finished = not any(it.fate in (Fate.NEEDS_REVIEW, Fate.NEEDS_EDITING, Fate.WAITING) for it in moved)
    final = _final_writes(series, moved, old_base, session) if finished else {}
    if finished:
        writes = final | scratch.closing_writes(folder)
    else:
        writes = run.opening | (run.session.writes() if run.session.opened else {})
    if not dry_run:
        if not session.opened:
            scratch.discard(folder)  # What a finished rebase left, if it was killed while clearing up.
        Transaction(folder.resolve()).commit(writes)
        if finished:
            scratch.discard(folder)
    to_edit = () if dry_run else [folder / path for path in run.to_edit]
    anew = ["--jax-ref", session.jax_ref] if session.jax_ref else ["--onto", session.onto[:12]]
    again = ["--continue"] if session.opened else anew
    return Rebase(old_base, session.onto, moved, finished, to_edit, again, final)


class _Run:
    def __init__(self, series: Series, revisions: Revisions, session: Session) -> None:
        self._series = series
        self._revisions = revisions
        self._written = series.rebuild(revisions)
        self._carrier = Carrier(revisions)
        self.session = replace(session, stopped_at=None)
        self.moved: list[Moved] = []
        self.opening: dict[str, Write] = {}
        self.to_edit: list[str] = []

    def move(self, entry: Entry) -> None:
        written = self._written.get(entry.name)
        if not written:
            fate = Fate.UNCHANGED if entry.retired else Fate.LEFT_BEHIND
            self.moved.append(Moved(CarriedPatch(entry, Verdict.OFF), fate))
            return
        outcome = self._carrier.attempt(written)
        moved = self._decide(outcome, written)
        self.moved.append(moved)
        absent = moved.fate is Fate.LEFT_BEHIND or (not entry.on and moved.fate is not Fate.RETIRED)
        self._carrier.accept(replace(outcome, verdict=Verdict.OFF) if absent else moved.outcome)

    def _decide(self, outcome: CarriedPatch, written: RebuiltPatch) -> Moved:
        entry, session = outcome.entry, self.session
        left_behind = {it.outcome.entry.name for it in self.moved if it.fate is Fate.LEFT_BEHIND}
        needs_one_left = entry.on and outcome.blocked_by in left_behind and outcome.blocked_by in entry.requires
        if entry.name in session.skipped or needs_one_left:
            return Moved(outcome, Fate.LEFT_BEHIND)
        if entry.name in session.opened:
            return self._carried(self._resolved(outcome), written, by_hand=True)
        if outcome.verdict.safe and entry.name not in session.to_edit:
            return self._carried(outcome, written)
        commit = responsible_commit(outcome, [it.outcome for it in self.moved if it.outcome.entry.on], self._revisions)
        if entry.on and (outcome.verdict.fails or entry.name in session.to_edit):
            return Moved(outcome, self._stop(outcome), commit=commit)
        if outcome.verdict is Verdict.UPSTREAMED:
            return Moved(outcome, Fate.RETIRED, commit=commit)
        if outcome.verdict.carries and (session.accept_all or entry.name in session.accepted):
            return replace(self._carried(outcome, written), commit=commit)
        return Moved(outcome, Fate.NEEDS_REVIEW if entry.on else Fate.LEFT_BEHIND, commit=commit)

    def _carried(self, outcome: CarriedPatch, written: RebuiltPatch, *, by_hand: bool = False) -> Moved:
        if not outcome.change:
            return Moved(outcome, Fate.RETIRED, by_hand=by_hand)
        data = rewrite(written, outcome.change, self._carrier.target_tree.tree)
        return Moved(outcome, Fate.UNCHANGED if data == written.patch.raw else Fate.REWRITTEN, data, by_hand=by_hand)

    def _stop(self, outcome: CarriedPatch) -> Fate:
        """Hand the first patch that needs editing to the user. What becomes of a later one may depend on the answer."""
        if any(it.fate is Fate.NEEDS_EDITING for it in self.moved):
            return Fate.WAITING
        name, attempt, tree = outcome.entry.name, outcome.attempt, self._carrier.target_tree.tree
        files = {path: file for path, file in (writes_of(attempt.change) | dict(attempt.marked)).items() if file}
        made_from = {path: below.oid if (below := tree.get(path)) else None for path in files}
        self.session = replace(self.session, stopped_at=name, opened=self.session.opened | {name: made_from})
        self.opening = scratch.opening_writes(name, files)
        self.to_edit = list(scratch.opening_writes(name, attempt.marked or files))
        return Fate.NEEDS_EDITING

    def _resolved(self, outcome: CarriedPatch) -> CarriedPatch:
        name, attempt, tree = outcome.entry.name, outcome.attempt, self._carrier.target_tree.tree
        files = scratch.read_resolution(self._series.manifest.folder, self.session, name, tree)
        lost = [conflict for conflict in attempt.conflicts if conflict.path not in files]
        if lost and files.keys() <= self.session.opened[name].keys():
            hint = f"Put the files as they should be under {scratch.FOLDER}/{name}, or run `xlapatch rebase --skip`."
            raise Refused(f"{name} is not resolved: {lost[0].why}", hint)
        renames = {file.new_path: file.old_path for file in attempt.change}
        change = change_between(tree, writes_of(attempt.change) | dict(files), renames)
        after = Overlay(tree, writes_of(change))
        for file in change:
            if file.takes_new_path and (why := obstacle(after, file.new_path)):
                raise Refused(f"{name} cannot have {file.new_path}: {why}", f"Move it in {scratch.FOLDER}/{name}.")
        verdict = Verdict.REVIEW if change else Verdict.UPSTREAMED
        return CarriedPatch(outcome.entry, verdict, outcome.written, MergeResult(change))


def _leave_chains_whole(moved: list[Moved]) -> list[Moved]:
    """Leave a disabled patch at the old base if one that builds on it stays, or that one could not be read again."""
    needed: set[str | None] = set()
    result = []
    for it in reversed(moved):
        entry = it.outcome.entry
        if entry.name in needed and not entry.on and it.data:
            it = Moved(it.outcome, Fate.LEFT_BEHIND)
        if it.fate is Fate.LEFT_BEHIND:
            needed |= {it.outcome.blocked_by, *entry.requires}
        result.append(it)
    return result[::-1]


def _final_writes(series: Series, moved: Sequence[Moved], old_base: str, session: Session) -> dict[str, Write]:
    manifest = series.manifest
    entries = tuple(_new_entry(it, old_base, session.onto) for it in moved)
    xla, jax = replace(manifest.xla, base=session.onto), replace(manifest.jax, ref=session.jax_ref or manifest.jax.ref)
    files = {manifest.path: updated(manifest, replace(manifest, xla=xla, jax=jax, patches=entries))}
    for it in moved:
        if it.fate is Fate.REWRITTEN and it.data and it.outcome.entry.file:
            files[manifest.folder / it.outcome.entry.file] = it.data
    return writes_in(manifest, files)


def _new_entry(moved: Moved, old_base: str, onto: str) -> Entry:
    entry = moved.outcome.entry
    if moved.fate is Fate.RETIRED:
        if moved.commit:
            return replace(entry, retired=Retired(moved.commit.commit, moved.commit.subject or None))
        why = "Nothing was left of it once its conflicts were resolved." if moved.by_hand else "The base has it."
        return replace(entry, retired=Retired(onto, why))
    if moved.fate is Fate.LEFT_BEHIND:
        return replace(entry, enabled=False, base=entry.base or old_base)
    return entry if entry.retired else replace(entry, base=None)
