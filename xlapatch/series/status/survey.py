"""Finds what upstream did to every patch of a series, and which commits did it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from xlapatch.carry.blame import responsible as blame
from xlapatch.carry.blame.timeline import touches
from xlapatch.carry.history.files import FileHistories
from xlapatch.carry.revisions import Revisions, UpstreamHistory
from xlapatch.carry.series import carry_series
from xlapatch.carry.verdicts import CarriedPatch, Verdict
from xlapatch.repo.history import is_shallow
from xlapatch.repo.objects import MissingObject
from xlapatch.repo.remote import commit_link
from xlapatch.series.load import Series
from xlapatch.series.status.lookahead import Lookahead
from xlapatch.series.status.report import CommitInfo, Event, PatchStatus, Survey, describe
from xlapatch.system.workers import Workers

_NO_HISTORY = (
    "This folder has no XLA history, so the patches were tried on its files alone. For drift, pass --objects CLONE."
)


def survey(series: Series, revisions: Revisions, progress: Callable[[str], None] = lambda name: None) -> Survey:
    """Survey the series. `progress` gets each name twice: as the patch is carried, and as its history is read."""
    written = series.rebuild(revisions)
    carry = partial(carry_series, series.manifest.patches, written, series.on)
    ahead = Lookahead(revisions, [written[entry.name] for entry in series.manifest.patches if entry.name in series.on])
    ahead.read_files()
    with ahead.carrying() as workers:
        results = carry(revisions, partial(_start_on, progress, workers))
    history, histories = revisions.history, revisions.histories()
    if not history or not histories:
        return Survey(series.manifest.xla.base, None, tuple(map(describe, results)), missing=(_NO_HISTORY,))

    patches = []
    with ahead.blaming(results, responsible_commit) as workers:
        for index, carried in enumerate(results):
            _start_on(progress, workers, carried.entry.name)
            patches.append(_with_history(carried, results[:index], revisions, history))
    commit_range, repo = histories.commit_range, history.repo
    return Survey(
        base=commit_range.start,
        upstream=commit_range.end,
        patches=tuple(patches),
        base_date=repo.commit(commit_range.start).date,
        upstream_date=repo.commit(commit_range.end).date,
        ahead=sum(bool(step.commit) and not step.undoes for step in commit_range.steps),
        behind=sum(step.undoes for step in commit_range.steps),
        newest_carrying=_newest_carrying(
            partial(carry, checks_names=False), series.key(revisions), patches, history, histories
        ),
        missing=_missing(history, histories),
    )


def _start_on(progress: Callable[[str], None], workers: Workers, name: str) -> None:
    progress(name)
    workers.take_over(name)


def commit_info(history: UpstreamHistory, oid: str, *, undone: bool = False) -> CommitInfo:
    def read() -> tuple[str, str, str]:
        commit = history.repo.commit(oid)
        return commit.subject, commit.author, commit.date

    return CommitInfo(oid, *history.repo.memo.recall(("commit", oid), read), commit_link(history.url, oid), undone)


def responsible_commit(
    carried: CarriedPatch, earlier: Sequence[CarriedPatch], revisions: Revisions
) -> CommitInfo | None:
    """Find the commit that took the patch, that broke it, or that made it need a merge."""
    histories = revisions.histories(carried.written.base) if carried.written else None
    if not revisions.history or not histories or histories.commit_range.start == histories.commit_range.end:
        return None
    taken_by, position = carried.taken_by, None
    if carried.verdict is Verdict.CONFLICT:
        position = blame.breaking_position(carried, earlier, histories)
    elif taken_by and (oid := taken_by.reverted_by or taken_by.commit) and carried.verdict is not Verdict.BLOCKED:
        return commit_info(revisions.history, oid)
    elif (oid := next((it.commit for it in carried.attempt.stale_names if it.commit), None)) and carried.change:
        return commit_info(revisions.history, oid, undone=_is_undone(histories, oid))
    elif carried.verdict not in (Verdict.CLEAN, Verdict.BLOCKED, Verdict.OFF):
        position = blame.turning_position(carried, earlier, histories)
    step = histories.commit_range.step_to(position) if position else None
    return commit_info(revisions.history, step.commit, undone=step.undoes) if step and step.commit else None


def _is_undone(histories: FileHistories, commit: str) -> bool:
    position = histories.commit_range.position_of(commit)
    return bool(position and histories.commit_range.step_to(position).undoes)


def _with_history(
    carried: CarriedPatch, earlier: Sequence[CarriedPatch], revisions: Revisions, history: UpstreamHistory
) -> PatchStatus:
    status = describe(carried)
    if not carried.written or carried.verdict is Verdict.OFF:
        return status
    histories = revisions.histories(carried.written.base)
    if not histories or not histories.commit_range.steps:
        return status
    commit_range, taken_by = histories.commit_range, carried.taken_by
    responsible = responsible_commit(carried, earlier, revisions)

    events: defaultdict[int | None, list[str]] = defaultdict(list)
    taken = carried.verdict is Verdict.UPSTREAMED  # From then on the code is upstream's, so the timeline ends there.
    until = commit_range.position_of(responsible.commit) if responsible and taken else None
    for position, what in touches(carried.original, histories, until):
        events[position].append(what)
    how = "probably took the patch" if carried.suggestion else "took a part, or resembles it"
    whole = taken or (taken_by and taken_by.reverted_by)
    marks = {
        taken_by.commit if taken_by else None: "took the patch" if whole else how,
        taken_by.reverted_by if taken_by else None: "took the patch out again",
        responsible.commit if responsible and carried.verdict.fails else None: "broke the patch",
    }
    for oid, what in marks.items():
        if oid:
            events[commit_range.position_of(oid)].insert(0, what)
    steps = [(commit_range.step_to(position), events[position]) for position in sorted(filter(None, events))]
    timeline = [
        Event(commit_info(history, step.commit, undone=step.undoes), tuple(what)) for step, what in steps if step.commit
    ]

    return replace(
        status,
        commit=responsible.commit if responsible else None,
        responsible=responsible,
        taken_by=commit_info(history, taken_by.commit) if taken_by and taken_by.commit else None,
        reverted_by=commit_info(history, taken_by.reverted_by) if taken_by and taken_by.reverted_by else None,
        timeline=tuple(timeline),
    )


def _newest_carrying(
    carry: Callable[[Revisions], list[CarriedPatch]],
    series_key: str,
    patches: Sequence[PatchStatus],
    history: UpstreamHistory,
    histories: FileHistories,
) -> CommitInfo | None:
    """Find the commit before the first break. Carrying the series there is the proof, and may show an earlier one."""
    commit_range = histories.commit_range
    culprits = [patch.commit for patch in patches if patch.verdict is Verdict.CONFLICT]
    limit = len(commit_range.steps) + 1
    while culprits:
        positions = [commit_range.position_of(commit) if commit else None for commit in culprits]
        first = min(filter(None, positions), default=limit)
        if first >= limit:
            return None
        limit, commit = first, commit_range.commit_at(first - 1)
        try:
            found = history.repo.memo.recall(
                ("culprits", series_key, commit), partial(_culprits, carry, history.onto(commit))
            )
        except MissingObject:
            return None
        if found is None:
            return commit_info(history, commit)
        culprits = found
    return None


def _culprits(carry: Callable[[Revisions], list[CarriedPatch]], revisions: Revisions) -> list[str | None] | None:
    """Name the commit that broke each patch which conflicts. Return None if the whole series carries."""
    results = carry(revisions)
    if not any(carried.verdict.fails for carried in results):
        return None
    failed = [index for index, carried in enumerate(results) if carried.verdict is Verdict.CONFLICT]
    found = (responsible_commit(results[index], results[:index], revisions) for index in failed)
    return [info.commit if info else None for info in found]


def _missing(history: UpstreamHistory, histories: FileHistories) -> tuple[str, ...]:
    notes = []
    if any(step.commit is None for step in histories.commit_range.steps) and is_shallow(history.repo):
        notes.append(
            "This clone is shallow and lacks commits between the base and upstream, so a responsible commit may go "
            "unnamed and a reworked patch unrecognised. Add --fetch to download the history."
        )
    if history.repo.lacked:
        notes.append(
            f"This clone lacks {len(history.repo.lacked)} of the file versions that were needed, so a responsible "
            "commit may go unnamed, a reworked patch unrecognised and a stale name unnoticed. Add --fetch to "
            "download them."
        )
    return tuple(notes)
