"""Spreads the slow parts of a survey over the cores, ahead of the survey itself.

A series must be carried in order, but nearly all of the time goes on questions that do not depend on that order: what
each commit did to a file, whether upstream took a patch, and where it broke. So workers ask those first, and the survey
finds the answers in the memo. A worker takes each patch as if it were the first. Where that is wrong, its answers are
to other questions than the survey's, and go unused.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import count

from xlapatch.carry.blame.timeline import touches
from xlapatch.carry.history.files import FileHistories
from xlapatch.carry.revisions import Revisions
from xlapatch.carry.series import Carrier
from xlapatch.carry.verdicts import CarriedPatch, RebuiltPatch, Verdict
from xlapatch.diffs.lines import key_of
from xlapatch.system.trees import Change, FileChange
from xlapatch.system.workers import Job, warm

Progress = Callable[[str], None]
Blame = Callable[[CarriedPatch, Sequence[CarriedPatch], Revisions], object]


class Lookahead:
    def __init__(self, revisions: Revisions, patches: Sequence[RebuiltPatch]) -> None:
        self._revisions = revisions
        self._patches = [patch for patch in patches if not patch.base]
        histories = revisions.histories()
        # A clone that may fetch is left to one process, which asks for what it lacks in a few large requests.
        self._histories = histories if histories and not histories.commit_range.repo.may_fetch else None

    def attempt(self, progress: Progress) -> Progress:
        """Read the history of each file, and then carry each patch. Return what is to get the rest of the progress."""
        if not (histories := self._histories):
            return progress
        files: defaultdict[str, list[FileChange]] = defaultdict(list)
        for patch in self._patches:
            for file in patch.rebuilt.change:
                files[file.old_path].append(file)
        self._warm("read", [(tuple(it), partial(_read, histories, it)) for it in files.values()], lambda name: None)
        return self._warm(
            "carried", [(it.rebuilt.change, partial(self._attempt, it)) for it in self._patches], progress
        )

    def blame(self, results: Sequence[CarriedPatch], find: Blame, progress: Progress) -> Progress:
        """Find the commit that is responsible for each verdict. Return what is to get the rest of the progress."""
        blamed = (
            at for at, it in enumerate(results) if it.verdict not in (Verdict.OFF, Verdict.CLEAN, Verdict.BLOCKED)
        )
        jobs = [(results[at].original, partial(find, results[at], results[:at], self._revisions)) for at in blamed]
        return self._warm("blamed", jobs, progress)

    def _attempt(self, patch: RebuiltPatch) -> None:
        Carrier(self._revisions).attempt(patch)

    def _warm(self, stage: str, jobs: Sequence[tuple[Change, Job]], progress: Progress) -> Progress:
        """Do the jobs whose files have changed since this stage last saw them, the longest first."""
        if not self._histories:
            return progress
        commit_range = self._histories.commit_range
        repo, end = commit_range.repo, len(commit_range.steps)

        def question(change: Change) -> Hashable:
            return stage, *((key_of(file), commit_range.version_at(file.old_path, end).oid) for file in change)

        def size(change: Change) -> int:
            changes = (len(commit_range.positions.get(file.old_path, ())) + 1 for file in change)
            return sum(
                times * len(file.new.data if file.new else b"") for times, file in zip(changes, change, strict=True)
            )

        new = sorted((job for job in jobs if not repo.memo.knows(question(job[0]))), key=lambda job: -size(job[0]))
        for change, _ in new:
            repo.memo.recall(question(change), lambda: None)
        done = warm(repo.memo, [job for _, job in new] if end else [], lambda: not repo.lacked, lambda: progress(""))
        calls = count(1)
        return lambda name: progress(name) if next(calls) > done else None


def _read(histories: FileHistories, files: Sequence[FileChange]) -> None:
    """Learn all that needs every version of one file, while those versions are in memory."""
    for pair in histories.changes(files[0].old_path):
        histories.delta(*pair)
    touches(tuple(files), histories)
