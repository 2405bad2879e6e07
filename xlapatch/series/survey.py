"""Finds what upstream did to every patch of a series, and which commits did it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from xlapatch.carry import blame
from xlapatch.carry.ground import Ground, History
from xlapatch.carry.series import carry_series
from xlapatch.carry.touches import touches
from xlapatch.carry.trails import Trails
from xlapatch.carry.verdicts import Outcome, Verdict
from xlapatch.repo.history import is_shallow
from xlapatch.repo.objects import MissingObject
from xlapatch.repo.remote import commit_link
from xlapatch.series.describe import describe
from xlapatch.series.findings import CommitInfo, Event, PatchStatus, Survey
from xlapatch.series.load import Series

Progress = Callable[[str], None]
"""Called twice for each patch, with its name: as it is carried, and as its history is read."""


def survey(series: Series, ground: Ground, progress: Progress = lambda name: None) -> Survey:
    carry = partial(carry_series, series.manifest.patches, series.rebuild(ground), series.on)
    outcomes = carry(ground, progress)
    history, trails = ground.history, ground.trails()
    if not history or not trails:
        missing = "This folder has no XLA history, so the patches were tried on its files alone. For drift, pass "
        return Survey(
            series.manifest.xla.base, None, tuple(map(describe, outcomes)), missing=(missing + "--objects CLONE.",)
        )

    patches = []
    for index, outcome in enumerate(outcomes):
        progress(outcome.entry.name)
        patches.append(_with_history(outcome, outcomes[:index], ground, history))
    route, repo = trails.route, history.repo
    return Survey(
        base=route.start,
        upstream=route.end,
        patches=tuple(patches),
        base_date=repo.commit(route.start).date,
        upstream_date=repo.commit(route.end).date,
        ahead=sum(bool(step.commit) and not step.undoes for step in route.steps),
        behind=sum(step.undoes for step in route.steps),
        newest_carrying=_newest_carrying(carry, patches, history, trails),
        missing=_missing(history, trails),
    )


def commit_info(history: History, oid: str, *, undone: bool = False) -> CommitInfo:
    commit = history.repo.commit(oid)
    return CommitInfo(oid, commit.subject, commit.author, commit.date, commit_link(history.url, oid), undone)


def responsible_commit(outcome: Outcome, earlier: Sequence[Outcome], ground: Ground) -> CommitInfo | None:
    """The commit that took the patch, at which it stopped carrying, or at which it came to need a merge."""
    trails = ground.trails(outcome.written.base) if outcome.written else None
    if not ground.history or not trails or trails.route.start == trails.route.end:
        return None
    taking, position = outcome.taking, None
    if outcome.verdict is Verdict.CONFLICT:
        position = blame.breaking_position(outcome, earlier, trails)
    elif taking and (oid := taking.reverted_by or taking.commit) and outcome.verdict is not Verdict.BLOCKED:
        return commit_info(ground.history, oid)
    elif outcome.verdict not in (Verdict.CLEAN, Verdict.BLOCKED, Verdict.OFF):
        position = blame.turning_position(outcome, earlier, trails)
    step = trails.route.step_to(position) if position else None
    return commit_info(ground.history, step.commit, undone=step.undoes) if step and step.commit else None


def _with_history(outcome: Outcome, earlier: Sequence[Outcome], ground: Ground, history: History) -> PatchStatus:
    status = describe(outcome)
    trails = ground.trails(outcome.written.base) if outcome.written and outcome.verdict is not Verdict.OFF else None
    if not trails or not outcome.written or not trails.route.steps:
        return status
    route, taking = trails.route, outcome.taking
    responsible = responsible_commit(outcome, earlier, ground)

    events: defaultdict[int | None, list[str]] = defaultdict(list)
    absorbed = responsible if outcome.verdict is Verdict.UPSTREAMED else None  # From there on, the code is upstream's.
    for touch in touches(
        outcome.written.rebuilt.change, trails, route.position_of(absorbed.commit) if absorbed else None
    ):
        events[touch.position].append(touch.what)
    whole = outcome.verdict is Verdict.UPSTREAMED or (taking and taking.reverted_by)
    marks = {
        taking.commit if taking else None: "took the patch" if whole else "took a part, or resembles it",
        taking.reverted_by if taking else None: "took the patch out again",
        responsible.commit if responsible and outcome.verdict.fails else None: "broke the patch",
    }
    for oid, what in marks.items():
        if oid:
            events[route.position_of(oid)].insert(0, what)
    steps = [(route.step_to(position), events[position]) for position in sorted(filter(None, events))]
    timeline = [
        Event(commit_info(history, step.commit, undone=step.undoes), tuple(what)) for step, what in steps if step.commit
    ]

    return replace(
        status,
        commit=responsible.commit if responsible else None,
        responsible=responsible,
        taken_by=commit_info(history, taking.commit) if taking and taking.commit else None,
        reverted_by=commit_info(history, taking.reverted_by) if taking and taking.reverted_by else None,
        timeline=tuple(timeline),
    )


def _newest_carrying(
    carry: Callable[[Ground], list[Outcome]], patches: Sequence[PatchStatus], history: History, trails: Trails
) -> CommitInfo | None:
    """The commit before the first break. Carrying the series there is the proof, and may show an earlier break."""
    route = trails.route
    culprits = [patch.commit for patch in patches if patch.verdict is Verdict.CONFLICT]
    limit = len(route.steps) + 1
    while culprits:
        positions = [route.position_of(commit) if commit else None for commit in culprits]
        first = min(filter(None, positions), default=limit)
        if first >= limit:
            return None
        limit, ground = first, history.onto(route.commit_at(first - 1))
        try:
            outcomes = carry(ground)
        except MissingObject:
            return None
        if not any(outcome.verdict.fails for outcome in outcomes):
            return commit_info(history, route.commit_at(first - 1))
        failed = [index for index, outcome in enumerate(outcomes) if outcome.verdict is Verdict.CONFLICT]
        found = (responsible_commit(outcomes[index], outcomes[:index], ground) for index in failed)
        culprits = [info.commit if info else None for info in found]
    return None


def _missing(history: History, trails: Trails) -> tuple[str, ...]:
    notes = []
    if any(step.commit is None for step in trails.route.steps) and is_shallow(history.repo):
        notes.append(
            "This clone is shallow and lacks commits between the base and upstream, so a responsible commit may go "
            "unnamed and a reworked patch unrecognised. Add --fetch to download the history."
        )
    if history.repo.lacked:
        notes.append(
            f"This clone lacks {len(history.repo.lacked)} of the file versions that were needed, so a responsible "
            "commit may go unnamed and a reworked patch unrecognised. Add --fetch to download them."
        )
    return tuple(notes)
