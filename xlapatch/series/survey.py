"""Answers `status`: what upstream did to every patch of a series, and which commits did it.

A series must be carried in order, but nearly all of the time goes on questions that do not depend on that order: what
each commit did to a file, whether upstream took a patch, and where it broke. So forked workers ask those while the
survey goes on, and it finds the answers in the memo. A worker takes each patch as if it were the first. Where that is
wrong, its answers are to other questions than the survey's, and go unused. It leaves out the checks of the result,
since most of their work cannot be remembered.
"""

import contextlib
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import xlapatch
from xlapatch.carry.blame import responsible_commit, timeline, touches
from xlapatch.carry.history import FileHistories
from xlapatch.carry.revisions import CommitInfo, Revisions, UpstreamHistory
from xlapatch.carry.series import Carrier, carry_series
from xlapatch.carry.verdicts import (
    CarriedPatch,
    RebuiltPatch,
    Verdict,
)
from xlapatch.checkout.open import Condition, condition_of, open_checkout
from xlapatch.diffs.lines import key_of, texts_of
from xlapatch.repo.history import is_shallow
from xlapatch.repo.objects import MissingObject
from xlapatch.series.load import Request, Series
from xlapatch.series.status import Event, PatchStatus, Survey, describe
from xlapatch.series.upstream import Upstream, revisions_for
from xlapatch.system.cache import CacheFolder, key
from xlapatch.system.memo import hash_of, remembering
from xlapatch.system.store import Format
from xlapatch.system.trees import Change
from xlapatch.system.workers import Job, Workers

_CACHED = Format(Survey, indent=None)
_NO_HISTORY = (
    "This folder has no XLA history, so the patches were tried on its files alone. For drift, pass --objects CLONE."
)


@dataclass(frozen=True)
class StatusResult:
    survey: Survey
    condition: Condition | None
    revisions: Revisions


def find_status(
    series: Series, request: Request, target: Upstream, progress: Callable[[str], None], *, use_cache: bool = True
) -> StatusResult:
    """Return the report that an earlier run kept, or else make one with all that earlier runs learnt, and keep it."""
    with open_checkout(request.xla, may_fetch=request.fetch) as checkout:
        condition = condition_of(checkout, series.digest_with)
        revisions = revisions_for(target, series.manifest, checkout, request.objects)
        if not (history := revisions.history):  # The folder itself is read, so it must stay locked.
            return StatusResult(survey(series, revisions, progress), condition, revisions)
    if not use_cache:
        with remembering(history.repo.memo):
            return StatusResult(survey(series, revisions, progress), condition, revisions)

    own_bases = [history.repo.resolve(entry.base) for entry in series.manifest.patches if entry.base]
    path = CacheFolder.STATUS.path / f"{key(_reader(history), series.key(revisions), own_bases, revisions.commit)}.json"
    if not (found := _CACHED.recall(path)):
        with stored_memo(history):
            found = survey(series, revisions, progress)
        if not found.missing and not revisions.asked_of_clone:  # A fetch, or another clone, might give another survey.
            with contextlib.suppress(OSError):
                _CACHED.write(path, found)
                CacheFolder.STATUS.evict()
    return StatusResult(found, condition, revisions)


@contextlib.contextmanager
def stored_memo(history: UpstreamHistory) -> Iterator[None]:
    """Run a block with all that earlier runs learnt of the commits since the base, and then add to that."""
    repo = history.repo
    folder = CacheFolder.MEMOS.path / key(_reader(history), history.base)
    repo.memo.load(folder)
    with remembering(repo.memo):
        yield
    if not repo.lacked and not is_shallow(repo):  # A fetch would change the answers.
        with contextlib.suppress(OSError):
            repo.memo.save(folder)
            CacheFolder.MEMOS.evict()


def _reader(history: UpstreamHistory) -> str:
    """Name the code, and also the clone if that is incomplete, since it cannot say all that a whole one can."""
    repo = history.repo
    if not repo.may_fetch and (repo.promisor or is_shallow(repo)):
        return key(_code(), repo.folder.resolve())
    return _code()


@cache
def _code() -> str:
    """Return a hash of xlapatch's own code, and of the Python that runs it. Installing it again gives the same."""
    files = sorted(Path(xlapatch.__file__).parent.rglob("*.py"))
    return key(sys.version, hash_of(b"\0".join(path.read_bytes() for path in files)).hex())


def survey(series: Series, revisions: Revisions, progress: Callable[[str], None] = lambda name: None) -> Survey:
    """Survey the series. `progress` gets each name twice: as the patch is carried, and as its history is read."""
    history, histories = revisions.history, revisions.histories()
    if not history or not histories:
        patches = tuple(map(describe, series.carry(revisions)))
        return Survey(series.manifest.xla.base, None, patches, missing=(_NO_HISTORY,))

    def start_on(name: str) -> None:
        progress(name)
        workers.take_over(name)

    written = series.rebuild(revisions)
    on = [patch for name, patch in written.items() if name in series.on and not patch.base]
    _read_files(on, histories)
    carrier, jobs = Carrier(revisions, checks_names=False), {}
    for index, patch in enumerate(on, 1):
        jobs[patch.entry.name] = patch.rebuilt.change, partial(carrier.attempt, patch, on[index:])
    with _workers("carried", jobs, histories) as workers:
        results = carry_series(series.manifest.patches, written, series.on, revisions, start_on)

    blames = {
        carried.entry.name: (carried.original, partial(responsible_commit, carried, results[:index], revisions))
        for index, carried in enumerate(results)
        if carried.verdict not in (Verdict.OFF, Verdict.CLEAN, Verdict.BLOCKED)
    }
    statuses = []
    with _workers("blamed", blames, histories) as workers:
        for index, carried in enumerate(results):
            start_on(carried.entry.name)
            statuses.append(_with_commits(carried, results[:index], revisions, history))

    behind = sum(step.undoes for step in histories.steps)
    culprits = [status.commit for status in statuses if status.verdict is Verdict.CONFLICT]
    return Survey(
        base=histories.start,
        upstream=histories.end,
        patches=tuple(statuses),
        base_date=history.commit_info(histories.start).date,
        upstream_date=history.commit_info(histories.end).date,
        ahead=sum(bool(step.commit) for step in histories.steps) - behind,
        behind=behind,
        newest_carrying=_newest_carrying(series, written, history, histories, culprits),
        missing=tuple(_missing(histories)),
    )


def _with_commits(
    carried: CarriedPatch, earlier: Sequence[CarriedPatch], revisions: Revisions, history: UpstreamHistory
) -> PatchStatus:
    status, taken_by = describe(carried), carried.taken_by
    histories = carried.written and revisions.histories(carried.written.base)
    if carried.verdict is Verdict.OFF or not histories or not histories.steps:
        return status
    responsible = responsible_commit(carried, earlier, revisions)
    commit = responsible.commit if responsible else None
    events = []
    for position, what in timeline(carried, commit, histories):
        if info := history.step_info(histories.step_to(position)):
            events.append(Event(info, tuple(what)))
    status = replace(status, commit=commit, responsible=responsible, timeline=tuple(events))
    if taken_by and taken_by.commit:
        status = replace(status, taken_by=history.commit_info(taken_by.commit))
    if taken_by and taken_by.reverted_by:
        status = replace(status, reverted_by=history.commit_info(taken_by.reverted_by))
    return status


def _newest_carrying(
    series: Series,
    written: Mapping[str, RebuiltPatch],
    history: UpstreamHistory,
    histories: FileHistories,
    culprits: list[str | None] | None,
) -> CommitInfo | None:
    """Find the commit before the first break. Carrying the series there proves it, or shows an earlier break."""

    def culprits_there() -> list[str | None] | None:
        """Name the commit that broke each patch which conflicts. Return None if all of them carry."""
        results = carry_series(series.manifest.patches, written, series.on, revisions, checks_names=False)
        if not any(carried.verdict.fails for carried in results):
            return None
        failed = (index for index, carried in enumerate(results) if carried.verdict is Verdict.CONFLICT)
        found = (responsible_commit(results[index], results[:index], revisions) for index in failed)
        return [info.commit for info in found if info]

    limit = len(histories.steps) + 1
    while culprits and (first := min(filter(None, map(histories.position_of, culprits)), default=limit)) < limit:
        limit, commit = first, histories.commit_at(first - 1)
        revisions = history.onto(commit)
        rebuilt = (key_of(file) for patch in written.values() for file in patch.rebuilt.change)
        try:
            culprits = history.repo.memo.recall(("culprits", series.key(revisions), commit, *rebuilt), culprits_there)
        except MissingObject:
            return None
        if culprits is None:
            return history.commit_info(commit)
    return None


def _missing(histories: FileHistories) -> Iterator[str]:
    if any(step.commit is None for step in histories.steps) and is_shallow(histories.repo):
        yield (
            "This clone is shallow and lacks commits between the base and upstream, so a responsible commit may go "
            "unnamed and a reworked patch unrecognised. Add --fetch to download the history."
        )
    if lacked := histories.repo.lacked:
        yield (
            f"This clone lacks {len(lacked)} of the file versions that were needed, so a responsible commit may go "
            "unnamed, a reworked patch unrecognised and a stale name unnoticed. Add --fetch to download them."
        )


def _read_files(patches: Sequence[RebuiltPatch], histories: FileHistories) -> None:
    """Learn all that needs every version of a file, while those versions are in memory. Many patches share a file."""

    def read(path: str) -> None:
        for position in histories.changes(path):
            histories.delta(path, position)
        touches(changes[path], histories)

    changes: defaultdict[str, Change] = defaultdict(tuple)
    for patch in patches:
        for file in patch.rebuilt.change:
            changes[file.old_path] += (file,)
    with _workers("read", {path: (changes[path], partial(read, path)) for path in changes}, histories) as workers:
        workers.finish()
    histories.prefetch(histories.version_at(path, len(histories.steps)) for path in changes)


def _workers(stage: str, jobs: Mapping[str, tuple[Change, Job]], histories: FileHistories) -> Workers:
    """Give workers the jobs whose files have changed since this stage last saw them, the longest first.

    Each job comes with the change that it is about.
    """
    repo, end, sizes = histories.repo, len(histories.steps), {}
    if repo.may_fetch or not end:  # One process asks for what a clone lacks in a few large requests.
        jobs = {}
    for name, (change, _) in jobs.items():
        question = stage, *((key_of(file), histories.version_at(file.old_path, end).oid) for file in change)
        if not repo.memo.knows(question):
            repo.memo.learnt[question] = None
            sizes[name] = sum(
                len(texts_of(file)[1]) * (1 + len(histories.positions.get(file.old_path, ()))) for file in change
            )
    names = sorted(sizes, key=sizes.__getitem__, reverse=True)
    return Workers(repo.memo, {name: jobs[name][1] for name in names}, lambda: not repo.lacked)
