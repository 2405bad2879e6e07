"""Spreads the slow parts of a survey over the cores, ahead of the survey itself.

A series must be carried in order, but nearly all of the time goes on questions that do not depend on that order: what
each commit did to a file, whether upstream took a patch, and where it broke. So workers ask those while the survey goes
on, and it finds the answers in the memo. A worker takes each patch as if it were the first. Where that is wrong, its
answers are to other questions than the survey's, and go unused.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial

from xlapatch.carry.blame.timeline import touches
from xlapatch.carry.history.files import FileHistories
from xlapatch.carry.revisions import Revisions
from xlapatch.carry.series import Carrier
from xlapatch.carry.verdicts import CarriedPatch, RebuiltPatch, Verdict
from xlapatch.diffs.lines import key_of
from xlapatch.system.memo import Memo
from xlapatch.system.trees import Change, FileChange
from xlapatch.system.workers import Job, Workers

Blame = Callable[[CarriedPatch, Sequence[CarriedPatch], Revisions], object]


class Lookahead:
    def __init__(self, revisions: Revisions, patches: Sequence[RebuiltPatch]) -> None:
        self._revisions = revisions
        self._patches = [patch for patch in patches if not patch.base]
        histories = revisions.histories()
        # A clone that may fetch is left to one process, which asks for what it lacks in a few large requests.
        self._histories = histories if histories and not histories.commit_range.repo.may_fetch else None

    def read_files(self) -> None:
        """Read the history of each file. Many patches share a file, so this ends before anything else begins."""
        if not (histories := self._histories):
            return
        files: defaultdict[str, list[FileChange]] = defaultdict(list)
        for patch in self._patches:
            for file in patch.rebuilt.change:
                files[file.old_path].append(file)
        jobs = {path: (tuple(it), partial(_read, histories, it)) for path, it in files.items()}
        with self._workers("read", jobs) as workers:
            workers.finish()
        commit_range = histories.commit_range
        commit_range.prefetch(commit_range.version_at(path, len(commit_range.steps)) for path in files)

    def carrying(self) -> Workers:
        """Return workers that carry the patches. Each job has its patch's name."""
        jobs = {it.entry.name: (it.rebuilt.change, partial(self._attempt, it)) for it in self._patches}
        return self._workers("carried", jobs)

    def blaming(self, results: Sequence[CarriedPatch], find: Blame) -> Workers:
        """Return workers that find the commit which is responsible for each verdict."""
        jobs = {
            it.entry.name: (it.original, partial(find, it, results[:at], self._revisions))
            for at, it in enumerate(results)
            if it.verdict not in (Verdict.OFF, Verdict.CLEAN, Verdict.BLOCKED)
        }
        return self._workers("blamed", jobs)

    def _attempt(self, patch: RebuiltPatch) -> None:
        Carrier(self._revisions).attempt(patch)

    def _workers(self, stage: str, jobs: Mapping[str, tuple[Change, Job]]) -> Workers:
        """Give workers the jobs whose files have changed since this stage last saw them, the longest first."""
        if not self._histories or not self._histories.commit_range.steps:
            return Workers(Memo(), {}, lambda: False)
        commit_range = self._histories.commit_range
        repo, end = commit_range.repo, len(commit_range.steps)

        def question(change: Change) -> Hashable:
            return stage, *((key_of(file), commit_range.version_at(file.old_path, end).oid) for file in change)

        def size(change: Change) -> int:
            changes = (len(commit_range.positions.get(file.old_path, ())) + 1 for file in change)
            return sum(
                times * len(file.new.data if file.new else b"") for times, file in zip(changes, change, strict=True)
            )

        new = {name: change for name, (change, _) in jobs.items() if not repo.memo.knows(question(change))}
        for change in new.values():
            repo.memo.recall(question(change), lambda: None)
        names = sorted(new, key=lambda name: -size(new[name]))
        return Workers(repo.memo, {name: jobs[name][1] for name in names}, lambda: not repo.lacked)


def _read(histories: FileHistories, files: Sequence[FileChange]) -> None:
    """Learn all that needs every version of one file, while those versions are in memory."""
    for pair in histories.changes(files[0].old_path):
        histories.delta(*pair)
    touches(tuple(files), histories)
