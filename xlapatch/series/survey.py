"""Finds what upstream did to every patch of a series, and which commits did it.

A series must be carried in order, but nearly all of the time goes on questions that do not depend on that order: what
each commit did to a file, whether upstream took a patch, and where it broke. So forked workers ask those while the
survey goes on, and it finds the answers in the memo. A worker takes each patch as if it were the first. Where that is
wrong, its answers are to other questions than the survey's, and go unused.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from xlapatch.carry.blame import responsible_commit, touches
from xlapatch.carry.history import FileHistories
from xlapatch.carry.revisions import CommitInfo, Revisions, UpstreamHistory
from xlapatch.carry.series import Carrier, carry_series
from xlapatch.carry.verdicts import CarriedPatch, RebuiltPatch, TakenBy, Verdict
from xlapatch.diffs.lines import key_of, texts_of
from xlapatch.repo.history import is_shallow
from xlapatch.repo.objects import MissingObject
from xlapatch.series.load import Series
from xlapatch.series.status import Event, PatchStatus, Survey, describe
from xlapatch.system.trees import Change
from xlapatch.system.workers import Job, Workers

_Jobs = Mapping[str, tuple[Change, Job]]  # By name: the change that a job is about, and the job.
_NO_HISTORY = (
    "This folder has no XLA history, so the patches were tried on its files alone. For drift, pass --objects CLONE."
)


def survey(series: Series, revisions: Revisions, progress: Callable[[str], None] = lambda name: None) -> Survey:
    """Survey the series. `progress` gets each name twice: as the patch is carried, and as its history is read."""
    history, histories = revisions.history, revisions.histories()
    if not history or not histories:
        patches = tuple(map(describe, series.carry(revisions)))
        return Survey(series.manifest.xla.base, None, patches, missing=(_NO_HISTORY,))
    return _Surveyor(series, revisions, history, histories, progress).run()


class _Surveyor:
    def __init__(
        self,
        series: Series,
        revisions: Revisions,
        history: UpstreamHistory,
        histories: FileHistories,
        progress: Callable[[str], None],
    ) -> None:
        self._series = series
        self._revisions = revisions
        self._history = history
        self._histories = histories
        self._progress = progress
        self._range = histories
        self._repo = history.repo
        self._written = series.rebuild(revisions)
        self._carry = partial(carry_series, series.manifest.patches, self._written, series.on)

    def run(self) -> Survey:
        on = [patch for name, patch in self._written.items() if name in self._series.on and not patch.base]
        self._read_files(on)
        jobs: _Jobs = {
            patch.entry.name: (patch.rebuilt.change, partial(self._attempt, patch, on[index + 1 :]))
            for index, patch in enumerate(on)
        }
        with self._workers("carried", jobs) as workers:
            results = self._carry(self._revisions, partial(self._start_on, workers))

        jobs = {
            carried.entry.name: (
                carried.original,
                partial(responsible_commit, carried, results[:index], self._revisions),
            )
            for index, carried in enumerate(results)
            if carried.verdict not in (Verdict.OFF, Verdict.CLEAN, Verdict.BLOCKED)
        }
        patches = []
        with self._workers("blamed", jobs) as workers:
            for index, carried in enumerate(results):
                self._start_on(workers, carried.entry.name)
                patches.append(self._with_history(carried, results[:index]))
        behind = sum(step.undoes for step in self._range.steps)
        return Survey(
            base=self._range.start,
            upstream=self._range.end,
            patches=tuple(patches),
            base_date=self._repo.commit(self._range.start).date,
            upstream_date=self._repo.commit(self._range.end).date,
            ahead=sum(bool(step.commit) for step in self._range.steps) - behind,
            behind=behind,
            newest_carrying=self._newest_carrying(patches),
            missing=self._missing(),
        )

    def _start_on(self, workers: Workers, name: str) -> None:
        self._progress(name)
        workers.take_over(name)

    def _with_history(self, carried: CarriedPatch, earlier: Sequence[CarriedPatch]) -> PatchStatus:
        status = describe(carried)
        if not carried.written or carried.verdict is Verdict.OFF:
            return status
        histories = self._revisions.histories(carried.written.base)
        if not histories or not histories.steps:
            return status
        taken_by = carried.taken_by or TakenBy(None, ())
        responsible = responsible_commit(carried, earlier, self._revisions)
        commit = responsible.commit if responsible else None
        taker, reverter = (
            self._history.commit_info(oid) if oid else None for oid in (taken_by.commit, taken_by.reverted_by)
        )
        timeline = self._timeline(carried, taken_by, commit, histories)
        return replace(
            status, commit=commit, responsible=responsible, taken_by=taker, reverted_by=reverter, timeline=timeline
        )

    def _timeline(
        self, carried: CarriedPatch, taken_by: TakenBy, responsible: str | None, histories: FileHistories
    ) -> tuple[Event, ...]:
        commit_range = histories
        last = len(commit_range.steps)
        marks = {taken_by.commit: "took a part, or resembles it"}
        if carried.verdict is Verdict.UPSTREAMED:  # From then on the code is upstream's, so the timeline ends there.
            last = commit_range.position_of(responsible) or last
            marks[taken_by.commit] = "took the patch"
        elif taken_by.reverted_by:
            marks = {taken_by.commit: "took the patch", taken_by.reverted_by: "took the patch out again"}
        elif carried.suggestion:
            marks[taken_by.commit] = "probably took the patch"
        if carried.verdict.fails:
            marks[responsible] = "broke the patch"

        events = defaultdict(list, {commit_range.position_of(oid): [what] for oid, what in marks.items()})
        for position, what in touches(carried.original, histories):
            if position <= last:
                events[position].append(what)
        commits = {at: self._history.step_info(commit_range.step_to(at)) for at in sorted(filter(None, events))}
        return tuple(Event(commit, tuple(events[position])) for position, commit in commits.items() if commit)

    def _newest_carrying(self, patches: Sequence[PatchStatus]) -> CommitInfo | None:
        """Find the commit before the first break. Carrying the series there proves it, or shows an earlier one."""
        culprits = [patch.commit for patch in patches if patch.verdict is Verdict.CONFLICT]
        limit = len(self._range.steps) + 1
        while (first := min(filter(None, map(self._range.position_of, culprits)), default=limit)) < limit:
            limit, commit = first, self._range.commit_at(first - 1)
            rebuilt = (key_of(file) for patch in self._written.values() for file in patch.rebuilt.change)
            question = "culprits", self._series.key(self._revisions), commit, *rebuilt
            try:
                found = self._repo.memo.recall(question, partial(self._culprits, commit))
            except MissingObject:
                return None
            if found is None:
                return self._history.commit_info(commit)
            culprits = found
        return None

    def _culprits(self, commit: str) -> list[str | None] | None:
        """Name the commit that broke each patch which conflicts at `commit`. Return None if all of them carry."""
        revisions = self._history.onto(commit)
        results = self._carry(revisions, checks_names=False)
        if not any(carried.verdict.fails for carried in results):
            return None
        failed = (index for index, carried in enumerate(results) if carried.verdict is Verdict.CONFLICT)
        found = (responsible_commit(results[index], results[:index], revisions) for index in failed)
        return [info.commit for info in found if info]

    def _missing(self) -> tuple[str, ...]:
        notes = []
        if any(step.commit is None for step in self._range.steps) and is_shallow(self._repo):
            notes.append(
                "This clone is shallow and lacks commits between the base and upstream, so a responsible commit may go "
                "unnamed and a reworked patch unrecognised. Add --fetch to download the history."
            )
        if self._repo.lacked:
            notes.append(
                f"This clone lacks {len(self._repo.lacked)} of the file versions that were needed, so a responsible "
                "commit may go unnamed, a reworked patch unrecognised and a stale name unnoticed. Add --fetch to "
                "download them."
            )
        return tuple(notes)

    def _read_files(self, patches: Sequence[RebuiltPatch]) -> None:
        """Have workers read the history of each file. Many patches share a file, so this is a stage of its own."""
        changes: defaultdict[str, Change] = defaultdict(tuple)
        for patch in patches:
            for file in patch.rebuilt.change:
                changes[file.old_path] += (file,)
        jobs = {path: (change, partial(self._read, path, change)) for path, change in changes.items()}
        with self._workers("read", jobs) as workers:
            workers.finish()
        self._range.prefetch(self._range.version_at(path, len(self._range.steps)) for path in changes)

    def _read(self, path: str, change: Change) -> None:
        """Learn all that needs every version of one file, while those versions are in memory."""
        for position in self._histories.changes(path):
            self._histories.delta(path, position)
        touches(change, self._histories)

    def _attempt(self, patch: RebuiltPatch, later: Sequence[RebuiltPatch]) -> object:
        return Carrier(self._revisions, may_keep=False).attempt(patch, later)

    def _workers(self, stage: str, jobs: _Jobs) -> Workers:
        """Give workers the jobs whose files have changed since this stage last saw them, the longest first."""
        memo, end = self._repo.memo, len(self._range.steps)
        if self._repo.may_fetch or not end:  # One process asks for what a clone lacks in a few large requests.
            jobs = {}
        sizes = {}
        for name, (change, _) in jobs.items():
            question = stage, *((key_of(file), self._range.version_at(file.old_path, end).oid) for file in change)
            if not memo.knows(question):
                memo.learnt[question] = None
                sizes[name] = sum(
                    len(texts_of(file)[1]) * (1 + len(self._range.positions.get(file.old_path, ()))) for file in change
                )
        names = sorted(sizes, key=sizes.__getitem__, reverse=True)
        return Workers(memo, {name: jobs[name][1] for name in names}, lambda: not self._repo.lacked)
