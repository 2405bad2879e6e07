"""Finds the upstream commit that broke a command, and the fewest patches that it takes to break it.

The search goes along first parents, with the series carried onto each commit that it tries.
"""

import hashlib
import os
import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import groupby
from pathlib import Path

from xlapatch.automation.steps import (
    NoReport,
    OutOfTime,
    WorkFolder,
    install_build,
    run_step,
    run_xlapatch,
    suite_targets,
    time_limit,
)
from xlapatch.builds import installed
from xlapatch.builds.toolchain import matching
from xlapatch.carry.history import CommitRange
from xlapatch.carry.revisions import CommitInfo, UpstreamHistory
from xlapatch.errors import BadInput, Internal, Refused, Unavailable, XlapatchError
from xlapatch.repo import remote, worktree
from xlapatch.repo.objects import Repo, check_revision
from xlapatch.series.apply import apply, stops
from xlapatch.series.load import Request
from xlapatch.system import cache, processes
from xlapatch.system.folder import locked
from xlapatch.system.limits import MIB
from xlapatch.system.remarks import tell
from xlapatch.system.secrets import hide
from xlapatch.system.store import Format
from xlapatch.system.trees import writes_of

_CANNOT_TEST = 125
_GO_ON = "That says nothing of the commit. Fix the cause, and run the same bisect again to go on."


@dataclass(frozen=True)
class BisectOptions:
    good: str
    bad: str
    command: Sequence[str]
    timeout: float | None
    restart: bool
    quick: str | None
    """The backend of a quick build to make at each commit. Only commits that have a wheel are then tried."""
    wheel: str | None


class Result(StrEnum):
    GOOD = "good"
    BAD = "bad"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Trial:
    commit: str
    patches: tuple[str, ...]
    result: Result
    why: str = ""
    log: str | None = None
    files: tuple[str, ...] = ()
    """If the series does not carry, the files that it depends on. If `check` fails, those that do."""


@dataclass(frozen=True)
class _Results:
    question: str
    """A hash of all that the results depend on. An older file has more of its digits."""
    trials: tuple[Trial, ...]


_RESULTS = Format(_Results, remedy="Add --restart to begin anew.")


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


def bisect_series(work: WorkFolder, options: BisectOptions) -> BisectResult:
    """Find the first bad commit, and the fewest patches that the failure needs."""
    with locked(work.folder):
        trials = _Trials(work, options)
        if options.quick:
            return _among_wheels(trials)
        return _among_commits(trials)


class _Trials:
    """Tries commits of the range. Results are kept in the work folder, so that a bisection can be interrupted."""

    def __init__(self, work: WorkFolder, options: BisectOptions) -> None:
        self._work = work
        self.options = options
        manifest, repo = work.series.manifest, work.open_xla()
        good, bad, base = (_resolve(name, repo, work) for name in (options.good, options.bad, manifest.xla.base))
        self.history = UpstreamHistory.open(repo, manifest.xla.url, base)
        self.commits = CommitRange(repo, good, bad)
        if not self.commits.steps or any(step.undoes for step in self.commits.steps):
            raise BadInput(f"{options.good} does not come before {options.bad}", "--good must be an ancestor of --bad.")
        self.series = replace(work.series, manifest=replace(manifest, xla=replace(manifest.xla, base=base)))
        self.patches = [entry.name for entry in manifest.patches if entry.name in work.series.on]
        self.wheels: dict[str, str] = {}
        """For a quick bisection, the wheel of each commit that may be tried."""

        self._command = _with_full_paths(options.command)
        asked = [good, bad, self.series.digest, self._command, options.timeout, list(map(_script_hash, self._command))]
        if options.quick:
            asked += [options.quick, options.wheel]
        self._question = cache.key(*asked)
        self._file = work.folder / "bisect.json"
        self._logs = work.folder / "bisect-logs"
        self._logs.mkdir(exist_ok=True)
        self.done = self._earlier_trials()

    def _earlier_trials(self) -> tuple[Trial, ...]:
        """Return the results of an earlier call that asked the same. The logs of any other are deleted."""
        earlier = _RESULTS.recall(self._file) if self.options.restart else _RESULTS.read(self._file)
        if not earlier:
            return ()
        if earlier.question.startswith(self._question) and not self.options.restart:
            tell(f"Going on from {len(earlier.trials)} earlier results. --restart forgets them.")
            return earlier.trials
        for trial in earlier.trials:
            if trial.log:
                (self._logs / os.path.basename(trial.log)).unlink(missing_ok=True)
        return ()

    def of(self, commit: str, patches: Sequence[str], label: str) -> Trial:
        """Try `commit` with just `patches`, unless that was done before."""
        for trial in self.done:
            if trial.commit == commit and trial.patches == tuple(patches):
                return trial
        trial = self._try(Trial(commit, tuple(patches), Result.SKIPPED))
        self.done = (*self.done, trial)
        _RESULTS.write(self._file, _Results(self._question, self.done))
        remark = f"{commit[:10]} {label}: {trial.result}"
        if trial.why:
            remark += f", as {trial.why}"
        tell(remark)
        return trial

    def _try(self, trial: Trial) -> Trial:
        """Give `trial` its result. It comes as skipped."""
        series = replace(self.series, on=frozenset(trial.patches))
        outcomes = series.carry(self.history.onto(trial.commit))
        if stops(outcomes, accept_review=True):
            paths = set()
            for outcome in outcomes:
                paths |= {conflict.path for conflict in outcome.attempt.conflicts}
                if outcome.written:
                    paths.update(writes_of(outcome.written.rebuilt.change + outcome.attempt.change))
            failed = ", ".join(outcome.entry.name for outcome in outcomes if outcome.verdict.fails)
            return replace(trial, why=f"{failed} cannot be carried", files=tuple(sorted(paths)))
        remote.reset_to(self.history.repo, trial.commit)
        apply(series, Request(self._work.xla, accept_review=True))

        log = self._logs / f"{len(self.done):03}-{trial.commit[:10]}.log"
        log.unlink(missing_ok=True)
        trial = replace(trial, log=str(log))
        environment = self._work.environment(series.on)
        if self.options.quick and (why := self._build_quickly(self.wheels[trial.commit], log, environment)):
            return replace(trial, why=f"no quick build can be made: {hide(why)}")
        try:
            with time_limit(self.options.timeout or 0):
                if self._command or self.options.quick:
                    return self._run_command(trial, log, environment)
                return self._run_check(trial, log, environment)
        except OutOfTime:
            return replace(trial, result=Result.BAD, why="it ran out of time")

    def _build_quickly(self, wheel: str, log: Path, environment: dict[str, str]) -> str | None:
        """Make and install a quick build, and put it in `environment`. If this commit can have none, say why."""
        options = ["--quick", "--no-jax", "--accept-review", f"--backend={self.options.quick}", "--wheel", wheel]
        try:
            report = run_xlapatch("build", options, log, environment)
            if report["failure"]:
                return str(report["failure"]["message"])
            folder = install_build(Path(report["folder"]), wheel)
        except XlapatchError as error:
            if error.is_network or isinstance(error, NoReport | Internal):
                raise
            return error.problems[0].message
        environment[installed.PYTHON] = str(folder)
        environment["PATH"] = f"{folder}/bin:{environment.get('PATH', os.defpath)}"
        return None

    def _run_command(self, trial: Trial, log: Path, environment: dict[str, str]) -> Trial:
        """Judge a trial as `git bisect run` does, except that a crash is a failure like any other."""
        quick = self.options.quick
        command = self._command or [*processes.XLAPATCH, "test", "--target", suite_targets(quick or "cpu")]
        environment.pop(remote.TOKEN, None)  # The command runs upstream's code, and the checkout is complete.
        step = run_step(command, log, environment, cwd=self._work.xla)
        code = step.code
        assert code is not None
        if not self._command or os.path.basename(command[0]) == "xlapatch":
            if code == Internal.exit_code or (quick and code == BadInput.exit_code):
                raise Unavailable(f"xlapatch could not run the command: {step.tail}", _GO_ON, str(log))
            if quick and code == Unavailable.exit_code:
                return replace(trial, why="the command could not run on the quick build")
        if code in (126, 127):
            raise Unavailable(f"the command exited with status {code}", _GO_ON, str(log))
        if -code in (signal.SIGINT, signal.SIGKILL, signal.SIGTERM):
            raise Unavailable(f"the command was stopped by signal {-code}", _GO_ON, str(log))
        if code == _CANNOT_TEST:
            return replace(trial, why=f"the command exited with status {code}")
        return replace(trial, result=Result.BAD if code else Result.GOOD)

    def _run_check(self, trial: Trial, log: Path, environment: dict[str, str]) -> Trial:
        """Judge a trial by `check`. A file that cannot be checked matters only if it failed at another commit."""
        try:
            report = run_xlapatch("check", ["--accept-review"], log, environment)
        except XlapatchError as error:
            first = error.problems[0]
            message = f"`xlapatch check` cannot run: {first.message}"
            raise Unavailable(message, first.hint, str(log), network=first.network) from None
        answers = [(os.path.basename(file["path"]), file["answer"]) for file in report["files"]]
        answers += [(f"the pass test of {test['patch']}", test["answer"]) for test in report["pass_tests"]]
        if failed := tuple(name for name, answer in answers if answer == "fails"):
            return replace(trial, result=Result.BAD, files=failed)
        suspects = {name for other in self.done if other.result is Result.BAD for name in other.files}
        for name, answer in answers:
            if answer in ("unchecked", "refused") and name in suspects:
                return replace(trial, why=f"{name} cannot be checked")
        return replace(trial, result=Result.GOOD)

    def result(self, start: int, end: int, patches: tuple[str, ...] | None, notes: list[str]) -> BisectResult:
        """Say that the first bad commit lies after the position `start`, and up to `end`."""
        good, *later = map(self.commits.commit_at, range(start, end + 1))
        candidates = tuple(self.history.commit_info(commit) for commit in later)
        return BisectResult(good, later[-1], candidates, patches, tuple(notes), self.done)


def _resolve(revision: str, repo: Repo, work: WorkFolder) -> str:
    """Find the commit that `revision` names, and fetch it. A name that the user's clone knows has that meaning."""
    url = work.series.manifest.xla.url
    check_revision(revision)
    if worktree.is_repository(work.xla_lender):
        lender = Repo(work.xla_lender)
        revision = lender.resolve(revision) or remote.tracked(lender, url, revision) or revision
    if remote.ABBREVIATED_HASH.fullmatch(revision):
        if not repo.resolve(revision) and not remote.FULL_HASH.fullmatch(revision):
            remote.fetch(repo, url, "HEAD")  # Only a full hash can be asked for by itself.
        return remote.require(repo, url, revision)
    return remote.fetch(repo, url, revision)


def _with_full_paths(command: Sequence[str]) -> list[str]:
    """Give each word that names a file its full path, since the command runs in the checkout and not here."""
    words = list(command)
    for index, word in enumerate(words):
        is_from_path = index == 0 and "/" not in word
        if os.path.isfile(word) and not is_from_path:
            words[index] = os.path.abspath(word)
    return words


def _script_hash(word: str) -> str:
    """Hash the script that `word` names, if any, so that editing it starts the bisection anew."""
    if os.path.isabs(word) and os.path.isfile(word) and os.path.getsize(word) < MIB:
        return hashlib.sha256(Path(word).read_bytes()).hexdigest()
    return ""


def _among_commits(trials: _Trials) -> BisectResult:
    commits = trials.commits
    notes = []
    for commit, claimed, otherwise in ((commits.end, Result.BAD, "passes"), (commits.start, Result.GOOD, "fails")):
        trial = trials.of(commit, trials.patches, f"(--{claimed})")
        if trial.result is Result.SKIPPED:
            notes.append(f"--{claimed} {commit[:10]} was taken on your word, as {trial.why}.")
        elif trial.result is not claimed:
            hint = f"Read {trial.log}. Then give another commit, or fix the cause and add --restart."
            raise Refused(f"the command {otherwise} at --{claimed} {commit[:10]}", hint)

    def test(position: int, left: int) -> bool | range:
        trial = trials.of(commits.commit_at(position), trials.patches, f"({left:,} left)")
        if trial.result is not Result.SKIPPED:
            return trial.result is Result.BAD
        if trial.files:
            return _unchanged_around(commits, position, trial.files)
        return range(0)

    start, end = first_bad(len(commits.steps), test)
    between = set(map(commits.commit_at, range(start + 1, end)))
    reasons = {trial.why for trial in trials.done if trial.result is Result.SKIPPED and trial.commit in between}
    notes += [f"Commits in that range were skipped, as {why}." for why in sorted(reasons)]
    needed = _needed_patches(trials, commits.commit_at(start), commits.commit_at(end))
    return trials.result(start, end, needed, notes)


def _unchanged_around(commits: CommitRange, position: int, paths: Sequence[str]) -> range:
    """Return the positions at which `paths` are as at `position`, so that the series cannot carry there either."""
    changes = [change for path in paths for change in commits.positions.get(path, ())]
    start = max((change for change in changes if change <= position), default=0)
    end = min((change for change in changes if change > position), default=len(commits.steps) + 1)
    return range(start, end)


def _among_wheels(trials: _Trials) -> BisectResult:
    """Bisect over the wheels that were built between the two ends. Each is downloaded only when it is to be tried."""
    commits = trials.commits
    spec = matching.spec_for(trials.series.manifest, trials.options.wheel, at_base=False)
    sources = matching.candidates(spec, commits)
    tested: dict[int, matching.WheelCommit] = {}

    def test(number: int, left: int) -> bool | range:
        if found := matching.commit_of(sources[number - 1], commits):
            trials.wheels[found.commit] = found.wheel
            result = trials.of(found.commit, trials.patches, f"on {found.wheel} ({left:,} left)").result
            if result is not Result.SKIPPED:
                tested[number] = found
                return result is Result.BAD
        return range(0)

    good, bad = map(tested.get, first_bad(len(sources) + 1, test))
    reasons = {trial.why for trial in trials.done if trial.result is Result.SKIPPED}
    skips = [f"Commits were skipped, as {why}." for why in sorted(reasons)]
    if not tested:
        hint = " ".join(skips) or "Widen the range, or drop --quick."
        raise Unavailable("no commit from --good to --bad has a wheel on which the command could be tried", hint)

    # A wheel may be of any commit that has its headers, so the range reaches as far as those do.
    start, end, needed = 0, len(commits.steps), None
    notes = [f"--{name} was taken on your word, as no wheel bore it out." for name in ("good", "bad")]
    if good:
        start, notes[0] = good.first, f"The command passes on {good.wheel}."
    if bad:
        end, notes[1] = bad.last, f"The command fails on {bad.wheel}."
    if start >= end:
        what = "passes at --bad" if good else "fails at --good"
        raise Refused(f"the command {what}", "Give another commit, or fix the cause and add --restart.")
    notes += skips
    if end - start > 1:
        notes.append("Only a bisection without --quick can narrow that range.")
    if good and bad:
        needed = _needed_patches(trials, good.commit, bad.commit)
    return trials.result(start, end, needed, notes)


def _needed_patches(trials: _Trials, good: str, bad: str) -> tuple[str, ...] | None:
    """Find the fewest patches with which `bad` fails and `good` passes. Without one, any commit may well fail."""

    def breaks(patches: list[str]) -> bool:
        left_out = set(trials.patches).difference(patches)
        for entry in trials.series.manifest.patches:
            if entry.name in patches and left_out.intersection(entry.requires):
                return False
        label = f"with {', '.join(patches) or 'no patch'}"
        if len(patches) > 3:
            label = f"with {len(patches)} patches"
        fails_after = trials.of(bad, patches, label).result is Result.BAD
        return fails_after and trials.of(good, patches, label).result is Result.GOOD

    if not breaks(trials.patches):
        return None
    return tuple(fewest(trials.patches, breaks))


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


def first_bad(count: int, test: Callable[[int, int], bool | range]) -> tuple[int, int]:
    """Find the last position known to be good and the first known to be bad. 0 is good, and `count` is bad.

    `test` gets a position and how many are still in question. It tells whether that one is bad, or else gives the
    positions around it that cannot be tested.
    """
    good, bad, skipped = 0, count, set[int]()
    while untested := set(range(good + 1, bad)) - skipped:
        # Take the middle of the longest stretch, since commits that cannot be tested come in runs.
        runs = groupby(range(good + 1, bad), lambda position: position in untested)
        longest = max((list(run) for is_untested, run in runs if is_untested), key=len)
        position = longest[len(longest) // 2]
        answer = test(position, len(untested))
        if isinstance(answer, range):
            skipped.update((position, *answer))
        elif answer:
            bad = position
        else:
            good = position
    return good, bad
