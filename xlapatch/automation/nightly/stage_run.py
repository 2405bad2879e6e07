"""Runs the steps of one stage, as processes: into its log, within its time limit, and again if the network fails."""

import json
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from xlapatch.automation.nightly.folder import LOGS
from xlapatch.automation.nightly.night import QUICK_BUILD, QUICK_TEST, Night, Stage, StageState
from xlapatch.automation.steps import Command, Json, run_step, xlapatch_command
from xlapatch.automation.work_folder import WorkFolder
from xlapatch.carry.verdicts import Verdict
from xlapatch.errors import NETWORK, Internal, Unavailable
from xlapatch.repo.remote import TOKEN
from xlapatch.series.load import Series
from xlapatch.system.remarks import tell

COMMANDS = {name: name for name in ("status", "flags", "apply", "check")}
COMMANDS |= {QUICK_BUILD: "build", QUICK_TEST: "test", "build": "build", "test": "test"}
"""The command of xlapatch's that each stage runs, where it has one."""
_MINUTES = {"fetch": 30, "status": 15, "flags": 10, "apply": 20, "check": 45, QUICK_BUILD: 60, QUICK_TEST: 45}
_MINUTES |= {"build": 8 * 60, "install": 30, "test": 180}
_Lost = Callable[[Json], str | None]
"""Finds, in a report that has no errors, what the network kept a command from getting."""


@dataclass(frozen=True)
class NightlyOptions:
    stages: Sequence[str]
    follows: str
    jax_ref: str | None
    more: Mapping[str, Sequence[str]]
    """The user's options for each stage's command."""
    limits: Mapping[str, float]
    """In seconds."""
    retries: int
    retry_wait: float
    keep: int
    restart: bool
    expected: Sequence[str] = ()
    """The stages that other calls are to run before the night's report."""
    wheel: str | None = None


class Ended(Exception):
    """The stage cannot go on. The argument is its result."""


@dataclass
class StageRun:
    """One stage of one night, as it runs."""

    name: str
    night: Night
    """A stage adds to this what later ones need to know."""
    series: Series
    work: WorkFolder
    folder: Path
    options: NightlyOptions
    attempts: int = 1

    def run(self, runner: Callable[["StageRun"], Stage]) -> Night:
        """Return the night with the result that `runner` gives for this stage."""
        self._started, self._limit = time.monotonic(), self.options.limits.get(self.name, 60 * _MINUTES[self.name])
        self._log = self.folder / LOGS / f"{self.name}.log"
        self._log.write_bytes(b"")
        tell(f"Running {self.name}.")
        try:
            stage = runner(self)
        except Ended as ended:
            (stage,) = ended.args
        seconds = round(time.monotonic() - self._started, 1)
        return self.night.with_stage(self.name, replace(stage, seconds=seconds, attempts=self.attempts))

    @property
    def commit(self) -> str:
        assert self.night.xla
        return self.night.xla.commit

    def command(self, *words: str | Path, lost: _Lost | None = None) -> Json:
        """Run the stage's command of xlapatch's, with the user's options last, and return its report."""
        return self._step(xlapatch_command(COMMANDS[self.name], *words, *self.options.more.get(self.name, ())), lost)

    def chore(self, name: str, **arguments: object) -> Json:
        """Run a function of `chores`, and return its result."""
        given = json.dumps({"work": astuple(self.work), **arguments}, default=str)
        return self._step([sys.executable, "-P", "-m", "xlapatch.automation.nightly.chores", name, given], None)

    def obtain(self, *, check_out: bool, with_jax: bool = False, commit: str | None = None) -> None:
        """Download the night's commit of XLA, or another, and perhaps JAX's too."""
        jax = self.night.jax.commit if self.night.jax and with_jax else None
        self.chore("obtain", xla=commit or self.commit, jax=jax, check_out=check_out)

    def _step(self, command: Command, lost: _Lost | None) -> Json:
        deadline, environment = self._started + self._limit, self.work.environment(self.series)
        if COMMANDS.get(self.name) == "test":  # It runs upstream's newest code, and fetches nothing.
            environment.pop(TOKEN, None)
        while True:
            code, report, tail = run_step(command, self._log, environment, max(deadline - time.monotonic(), 0.001))
            if code is None:
                summary = f"It was stopped after {self._limit:g} s. --time-limit changes that."
                raise Ended(Stage(StageState.TIMED_OUT, summary))
            if report is None:
                raise Ended(Stage(StageState.UNAVAILABLE, f"It ended with status {code}, and no result.", output=tail))
            if errors := report.get("errors") if "exit" in report else None:
                outage = next((sentence(it) for it in errors if it["cause"] == NETWORK), None)
                if code == Internal.exit_code:
                    summary = "xlapatch itself failed, so this says nothing of the series."
                    raise Ended(Stage(StageState.UNAVAILABLE, summary, tuple(map(sentence, errors))))
                if not outage:
                    state = StageState.UNAVAILABLE if code == Unavailable.exit_code else StageState.FAILED
                    raise Ended(Stage(state, sentence(errors[0]), tuple(map(sentence, errors[1:]))))
            elif not lost or not (outage := lost(report)):
                return report
            wait = self.options.retry_wait * 2 ** (self.attempts - 1)
            if self.attempts > self.options.retries or time.monotonic() + wait > deadline:
                summary = "The network failed, so this says nothing of the series."
                raise Ended(Stage(StageState.NETWORK, summary, (outage,)))
            tell(f"The network failed. Trying again in {wait:g} s.")
            time.sleep(wait)
            self.attempts += 1


def sentence(error: Json) -> str:
    """Put an item of a command's `errors` into one line."""
    return " ".join(filter(None, (error["where"], f"{error['message']}.", error["hint"])))


def not_carried(report: Json) -> Stage:
    """Return the result of a stage whose command found that the series does not apply."""
    failed = [f"{it['name']}: {it['summary']}." for it in report["patches"] if Verdict(it["verdict"]).fails]
    return Stage(StageState.FAILED, "The patches do not apply.", (*failed, *(it["message"] for it in report["errors"])))
