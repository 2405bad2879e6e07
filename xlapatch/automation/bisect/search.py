"""Bisects along first parents, with the series carried onto each commit."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from xlapatch.automation import wheels
from xlapatch.automation.bisect.trial import BisectRequest, Result, Trial, Trials
from xlapatch.automation.work_folder import WorkFolder
from xlapatch.carry.history.commit_range import CommitRange
from xlapatch.carry.revisions import UpstreamHistory
from xlapatch.errors import BadInput, Refused, Unavailable
from xlapatch.repo import remote, worktree
from xlapatch.repo.objects import Repo, check_revision
from xlapatch.series.load import Series
from xlapatch.series.status.report import CommitInfo
from xlapatch.series.status.survey import commit_info
from xlapatch.system.lock import locked


@dataclass(frozen=True)
class BisectResult:
    good: str
    """The last commit that is known to be good."""
    bad: str
    candidates: tuple[CommitInfo, ...]
    """One, unless skipped commits leave a range."""
    patches: tuple[str, ...] | None
    """The fewest with which the failure appears there. None if that cannot be told."""
    notes: tuple[str, ...]
    trials: tuple[Trial, ...]


def bisect_series(series: Series, work: WorkFolder, request: BisectRequest) -> BisectResult:
    """Find the first bad commit, and the fewest patches that the failure needs."""
    with locked(work.folder):
        return _bisect(series, work, request)


def _bisect(series: Series, work: WorkFolder, request: BisectRequest) -> BisectResult:
    xla, repo = series.manifest.xla, work.open_xla(series.manifest)
    good, bad, base = (_resolve(it, repo, work, xla.url) for it in (request.good, request.bad, xla.base))
    history, commit_range = UpstreamHistory.open(repo, xla.url, base), CommitRange(repo, good, bad)
    if not commit_range.steps or any(step.undoes for step in commit_range.steps):
        raise BadInput(f"{request.good} does not come before {request.bad}", "--good must be an ancestor of --bad.")
    series = replace(series, manifest=replace(series.manifest, xla=replace(xla, base=base)))
    trials = Trials(series, history, work, replace(request, good=good, bad=bad))
    names = [entry.name for entry in series.manifest.patches if entry.name in series.on]
    if request.quick:
        return _among_wheels(trials, history, commit_range, names, request.wheel)
    notes = [*_verify(trials, bad, names, Result.BAD), *_verify(trials, good, names, Result.GOOD)]

    def test(position: int, left: int) -> bool | range:
        trial = trials.of(commit_range.commit_at(position), names, f"({left:,} left)")
        if trial.result is not Result.SKIPPED:
            return trial.result is Result.BAD
        return _unchanged_around(commit_range, position, trial.files) if trial.files else range(0)

    last_good, first = first_bad(len(commit_range.steps), test)
    before, after = commit_range.commit_at(last_good), commit_range.commit_at(first)
    candidates = tuple(commit_info(history, commit_range.commit_at(it)) for it in range(last_good + 1, first + 1))
    between = {commit_range.commit_at(position) for position in range(last_good + 1, first)}
    skipped = {it.why for it in trials.done if it.result is Result.SKIPPED and it.commit in between}
    notes += [f"Commits in that range were skipped, as {why}." for why in sorted(skipped)]
    return BisectResult(before, after, candidates, _needed(trials, before, after, names), tuple(notes), trials.done)


def _among_wheels(
    trials: Trials, history: UpstreamHistory, commits: CommitRange, names: list[str], spec: str | None
) -> BisectResult:
    """Bisect over the wheels that were built between the two ends. Each is downloaded only when it is to be tried."""
    sources = wheels.candidates(wheels.spec_for(trials.series.manifest, spec, at_base=False), commits)
    tested: dict[int, wheels.WheelCommit] = {}

    def test(number: int, left: int) -> bool | range:
        if not (found := wheels.commit_of(sources[number - 1], commits)):
            return range(0)
        trials.wheels[found.commit] = found.wheel
        result = trials.of(found.commit, names, f"on {found.wheel} ({left:,} left)").result
        if result is Result.SKIPPED:
            return range(0)
        tested[number] = found
        return result is Result.BAD

    good, bad = map(tested.get, first_bad(len(sources) + 1, test))
    skipped = sorted({it.why for it in trials.done if it.result is Result.SKIPPED})
    if not tested:
        hint = " ".join(f"Some were skipped, as {why}." for why in skipped) or "Widen the range, or drop --quick."
        raise Unavailable("no commit from --good to --bad has a wheel on which the command could be tried", hint)
    # A wheel may be of any commit that has its headers, so the range reaches as far as those do.
    start, end = good.first if good else 0, bad.last if bad else len(commits.steps)
    if start >= end:
        what = "passes at --bad" if good else "fails at --good"
        raise Refused(f"the command {what}", "Give another commit, or fix the cause and add --restart.")
    notes = [f"The command {how} on {it.wheel}." for how, it in (("passes", good), ("fails", bad)) if it]
    notes += [
        f"--{name} was taken on your word, as no wheel bore it out."
        for name, it in (("good", good), ("bad", bad))
        if not it
    ]
    notes += [f"Commits were skipped, as {why}." for why in skipped]
    if end - start > 1:
        notes.append("Only a bisection without --quick can narrow that range.")
    candidates = tuple(commit_info(history, commits.commit_at(at)) for at in range(start + 1, end + 1))
    needed = _needed(trials, good.commit, bad.commit, names) if good and bad else None
    return BisectResult(commits.commit_at(start), commits.commit_at(end), candidates, needed, tuple(notes), trials.done)


def _resolve(revision: str, repo: Repo, work: WorkFolder, url: str) -> str:
    """Find the commit that `revision` names, and fetch it. A name that the user's clone knows has that meaning."""
    check_revision(revision)
    if worktree.is_repository(work.xla_lender):
        lender = Repo(work.xla_lender)
        revision = lender.resolve(revision) or remote.tracked(lender, url, revision) or revision
    if remote.ABBREVIATED_HASH.fullmatch(revision):
        if not repo.resolve(revision) and not remote.FULL_HASH.fullmatch(revision):
            remote.fetch(repo, url, "HEAD")  # Only a full hash can be asked for by itself.
        return remote.require(repo, url, revision)
    return remote.fetch(repo, url, revision)


def _verify(trials: Trials, commit: str, names: Sequence[str], expected: Result) -> list[str]:
    """Raise unless an end of the range is as the user said. Return a note if it cannot be tested."""
    trial, end = trials.of(commit, names, f"(--{expected})"), f"--{expected} {commit[:10]}"
    if trial.result is Result.SKIPPED:
        return [f"{end} was taken on your word, as {trial.why}."]
    if trial.result is not expected:
        hint = f"Read {trial.log}. Then give another commit, or fix the cause and add --restart."
        raise Refused(f"the command {'fails' if expected is Result.GOOD else 'passes'} at {end}", hint)
    return []


def _unchanged_around(commit_range: CommitRange, position: int, paths: Sequence[str]) -> range:
    """Return the positions at which `paths` are as at `position`, so that the series cannot carry there either."""
    changes = [it for path in paths for it in commit_range.positions.get(path, ())]
    start = max((it for it in changes if it <= position), default=0)
    return range(start, min((it for it in changes if it > position), default=len(commit_range.steps) + 1))


def _needed(trials: Trials, good: str, bad: str, names: list[str]) -> tuple[str, ...] | None:
    """Find the fewest patches with which `bad` fails and `good` passes. Without one, any commit may well fail."""

    def breaks(patches: list[str]) -> bool:
        entries = (entry for entry in trials.series.manifest.patches if entry.name in patches)
        if any(name in names and name not in patches for entry in entries for name in entry.requires):
            return False
        label = f"with {', '.join(patches) or 'no patch'}" if len(patches) < 4 else f"with {len(patches)} patches"
        fails_after = trials.of(bad, patches, label).result is Result.BAD
        return fails_after and trials.of(good, patches, label).result is Result.GOOD

    return tuple(fewest(names, breaks)) if breaks(names) else None


def first_bad(count: int, test: Callable[[int, int], bool | range]) -> tuple[int, int]:
    """Find the last position known to be good and the first known to be bad. 0 is good, and `count` is bad.

    `test` gets a position and how many are still in request. It tells whether that one is bad, or else gives the
    positions around it that cannot be tested.
    """
    good, bad, skipped = 0, count, set[int]()
    while left := [position for position in range(good + 1, bad) if position not in skipped]:
        # The middle of the longest stretch, since commits that cannot be tested come in runs.
        runs = (list(run) for _, run in itertools.groupby(enumerate(left), lambda item: item[1] - item[0]))
        longest = max(runs, key=len)
        position = longest[len(longest) // 2][1]
        answer = test(position, len(left))
        if isinstance(answer, range):
            skipped.update((position, *answer))
        else:
            good, bad = (good, position) if answer else (position, bad)
    return good, bad


def fewest(items: Sequence[str], suffices: Callable[[list[str]], bool]) -> list[str]:
    """Return some of `items` that suffice, and of which none can be dropped. All of them together are known to."""
    kept, size = list(items), len(items)
    while kept:
        before = len(kept)
        for chunk in [kept[start : start + size] for start in range(0, len(kept), size)][::-1]:
            if suffices(rest := [item for item in kept if item not in chunk]):
                kept = rest
        if size == 1 and len(kept) == before:
            break
        size = (size + 1) // 2
    return kept
