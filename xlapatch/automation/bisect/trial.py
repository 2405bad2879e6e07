"""Tries one commit with some of the patches, or recalls how that went before the bisection was interrupted."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

from xlapatch.automation.bisect import quick
from xlapatch.automation.steps import Json, run_step, xlapatch_command
from xlapatch.automation.work_folder import WorkFolder
from xlapatch.carry.revisions import UpstreamHistory
from xlapatch.errors import NETWORK, BadInput, Internal, Unavailable
from xlapatch.repo.remote import reset_to
from xlapatch.series.apply import apply
from xlapatch.series.load import Series
from xlapatch.series.prepare import stops
from xlapatch.series.request import Request
from xlapatch.system import cache
from xlapatch.system.remarks import tell
from xlapatch.system.store import Format

_CANNOT_TEST = 125
_CHECK = xlapatch_command("check", "--accept-review")


@dataclass(frozen=True)
class BisectRequest:
    good: str
    bad: str
    command: Sequence[str]
    timeout: float | None = None
    restart: bool = False
    quick: str | None = None
    """The backend of a quick build to make at each commit. Only commits that have a wheel are then tried."""
    wheel: str | None = None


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


class Trials:
    """Runs the trials of one bisection, and keeps their results in the work folder. `request` names full hashes."""

    def __init__(self, series: Series, history: UpstreamHistory, work: WorkFolder, request: BisectRequest) -> None:
        self.series, self._history, self._work = series, history, work
        self._file, self._logs = work.folder / "bisect.json", work.folder / "bisect-logs"
        self._command, self._timeout = _with_full_paths(request.command), request.timeout
        scripts = [_content(word) for word in self._command]
        self._quick, builds = request.quick, [request.quick, request.wheel] if request.quick else []
        self.wheels: dict[str, str] = {}
        """For a quick bisection, the wheel of each commit that may be tried."""
        asked = (request.good, request.bad, series.digest, self._command, self._timeout, scripts, *builds)
        self._question = cache.key(*asked)
        earlier = _RESULTS.recall(self._file) if request.restart else _RESULTS.read(self._file)
        goes_on = earlier and not request.restart and earlier.question.startswith(self._question)
        self.done = earlier.trials if earlier and goes_on else ()
        if self.done:
            tell(f"Going on from {len(self.done)} earlier results. --restart forgets them.")
        elif earlier:
            for log in (trial.log for trial in earlier.trials if trial.log):
                (self._logs / os.path.basename(log)).unlink(missing_ok=True)
        self._logs.mkdir(exist_ok=True)

    def of(self, commit: str, patches: Sequence[str], label: str) -> Trial:
        """Try `commit` with just `patches`, unless that was done before."""
        if known := next((it for it in self.done if (it.commit, it.patches) == (commit, tuple(patches))), None):
            return known
        trial = self._try(Trial(commit, tuple(patches), Result.SKIPPED))
        self.done = (*self.done, trial)
        _RESULTS.write(self._file, _Results(self._question, self.done))
        tell(f"{commit[:10]} {label}: {trial.result}" + (f", as {trial.why}" if trial.why else ""))
        return trial

    def _try(self, trial: Trial) -> Trial:
        series = replace(self.series, on=frozenset(trial.patches))
        outcomes = series.carry(self._history.onto(trial.commit))
        if stops(outcomes, accept_review=True):
            changes = [it.written.rebuilt.change + it.attempt.change for it in outcomes if it.written]
            paths = {path for change in changes for file in change for path in (file.old_path, file.new_path)}
            paths.update(conflict.path for it in outcomes for conflict in it.attempt.conflicts)
            failed = ", ".join(it.entry.name for it in outcomes if it.verdict.fails)
            return replace(trial, why=f"{failed} cannot be carried", files=tuple(sorted(paths)))
        reset_to(self._history.repo, trial.commit)
        apply(series, Request(self._work.xla, accept_review=True))

        log = self._logs / f"{len(self.done):03}-{trial.commit[:10]}.log"
        log.unlink(missing_ok=True)
        trial, environment = replace(trial, log=str(log)), self._work.environment(series)
        command = self._command or (quick.suite_command(self._quick) if self._quick else _CHECK)
        if self._quick:
            try:
                environment |= quick.build(self._quick, self.wheels[trial.commit], log, environment)
            except quick.CannotBuild as cause:
                return replace(trial, why=f"no quick build can be made: {cause}")
        step = run_step(command, log, environment, self._timeout, cwd=self._work.xla, prints_json=command is _CHECK)
        if step.code is None:
            return replace(trial, result=Result.BAD, why="it ran out of time")
        if command is _CHECK:
            return self._by_check(trial, step.code, step.report or {})
        is_xlapatch = not self._command or os.path.basename(self._command[0]) == "xlapatch"
        if is_xlapatch and (step.code == Internal.exit_code or (self._quick and step.code == BadInput.exit_code)):
            hint = "That says nothing of the commit. Fix the cause, and run the same bisect again to go on."
            raise Unavailable(f"xlapatch could not run the command: {step.tail}", hint, str(log))
        if is_xlapatch and self._quick and step.code == Unavailable.exit_code:
            return replace(trial, why="the command could not run on the quick build")
        return _by_status(trial, step.code)

    def _by_check(self, trial: Trial, code: int, report: Json) -> Trial:
        """Judge a trial by the report of `check`. A file that cannot be checked matters only if it failed elsewhere."""
        if "files" not in report:
            first = next(iter(report.get("errors", ())), {"message": f"it exited with status {code}", "hint": ""})
            message = f"`xlapatch check` cannot run: {first['message']}"
            raise Unavailable(message, first["hint"], trial.log or "", network=first.get("cause") == NETWORK)
        answers = [(os.path.basename(it["path"]), it["answer"]) for it in report["files"]]
        answers += [(f"the pass test of {it['patch']}", it["answer"]) for it in report["pass_tests"]]
        if failed := tuple(name for name, answer in answers if answer == "fails"):
            return replace(trial, result=Result.BAD, files=failed)
        suspects = {name for it in self.done if it.result is Result.BAD for name in it.files}
        if unsure := [name for name, answer in answers if answer in ("unchecked", "refused") and name in suspects]:
            return replace(trial, why=f"{unsure[0]} cannot be checked")
        return replace(trial, result=Result.GOOD)


def _by_status(trial: Trial, code: int) -> Trial:
    """Judge a trial as `git bisect run` does, except that a crash is a failure like any other."""
    if code in (126, 127, -2, -9, -15):
        how = f"exited with status {code}" if code > 0 else f"was stopped by signal {-code}"
        hint = "That says nothing of the commit. Fix the cause, and run the same bisect again to go on."
        raise Unavailable(f"the command {how}", hint, trial.log or "")
    if code == _CANNOT_TEST:
        return replace(trial, why=f"the command exited with status {_CANNOT_TEST}")
    return replace(trial, result=Result.BAD if code else Result.GOOD)


def _with_full_paths(command: Sequence[str]) -> list[str]:
    """Give each word that names a file its full path, since the command runs in the checkout and not here."""
    return [
        os.path.abspath(it) if os.path.isfile(it) and (index or "/" in it) else it for index, it in enumerate(command)
    ]


def _content(word: str) -> str:
    """Hash the script that `word` names, if any, so that editing it starts the bisection anew."""
    is_script = os.path.isabs(word) and os.path.isfile(word) and os.path.getsize(word) < 1 << 20
    return hashlib.sha256(Path(word).read_bytes()).hexdigest() if is_script else ""
