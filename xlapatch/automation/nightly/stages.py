"""What each stage runs, and what its result means."""

import json
import re
import shutil
import sys
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from xlapatch.automation.nightly import night as names
from xlapatch.automation.nightly.night import Night, NightPatch, Stage, StageState
from xlapatch.automation.steps import Command, Json, Tell, run_step, xlapatch_command
from xlapatch.automation.work_folder import WorkFolder
from xlapatch.carry.verdicts import Verdict
from xlapatch.errors import NETWORK, Unavailable
from xlapatch.series.jax_patches import PREFIX as JAX_PREFIX
from xlapatch.series.load import Series
from xlapatch.series.status.report import CommitInfo
from xlapatch.system.store import from_json

_MINUTES = {"fetch": 30, "status": 15, "flags": 10, "apply": 20, "check": 45, "build": 8 * 60, "test": 90}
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


class _Ended(Exception):
    """The stage cannot go on. The argument is its result."""


@dataclass
class StageRun:
    """Runs the steps of one stage: into its log, within its time limit, and again if the network fails."""

    name: str
    night: Night
    """A stage adds to this what later ones need to know."""
    series: Series
    work: WorkFolder
    folder: Path
    options: NightlyOptions
    tell: Tell
    attempts: int = 1

    def run(self) -> Night:
        """Return the night with this stage's result."""
        self._started, self._limit = time.monotonic(), self.options.limits.get(self.name, 60 * _MINUTES[self.name])
        self._log = self.folder / "logs" / f"{self.name}.log"
        self._log.write_bytes(b"")
        self.tell(f"Running {self.name}.")
        try:
            stage = _RUNNERS[self.name](self)
        except _Ended as ended:
            (stage,) = ended.args
        seconds = round(time.monotonic() - self._started, 1)
        return self.night.with_stage(self.name, replace(stage, seconds=seconds, attempts=self.attempts))

    @property
    def commit(self) -> str:
        assert self.night.xla
        return self.night.xla.commit

    def command(self, *words: str | Path, lost: _Lost | None = None) -> Json:
        """Run the xlapatch command that the stage is named for, and return its report."""
        return self._step(xlapatch_command(self.name, *words, *self.options.more.get(self.name, ())), lost)

    def chore(self, name: str, **arguments: object) -> Json:
        """Run a function of `chores`, and return its result."""
        given = json.dumps({"work": astuple(self.work), **arguments}, default=str)
        return self._step([sys.executable, "-P", "-m", "xlapatch.automation.nightly.chores", name, given], None)

    def obtain(self, *, check_out: bool, with_jax: bool = False) -> None:
        jax = self.night.jax.commit if self.night.jax and with_jax else None
        self.chore("obtain", xla=self.commit, jax=jax, check_out=check_out)

    def _step(self, command: Command, lost: _Lost | None) -> Json:
        deadline, environment = self._started + self._limit, self.work.environment(self.series)
        while True:
            code, report, tail = run_step(command, self._log, environment, max(deadline - time.monotonic(), 0.001))
            if code is None:
                summary = f"It was stopped after {self._limit:g} s. --time-limit changes that."
                raise _Ended(Stage(StageState.TIMED_OUT, summary))
            if report is None:
                raise _Ended(Stage(StageState.UNAVAILABLE, f"It ended with status {code}, and no result.", output=tail))
            if errors := report.get("errors") if "exit" in report else None:
                outage = next((_sentence(it) for it in errors if it["cause"] == NETWORK), None)
                if not outage:
                    state = StageState.UNAVAILABLE if code == Unavailable.exit_code else StageState.FAILED
                    raise _Ended(Stage(state, _sentence(errors[0]), tuple(map(_sentence, errors[1:]))))
            elif not lost or not (outage := lost(report)):
                return report
            wait = self.options.retry_wait * 2 ** (self.attempts - 1)
            if self.attempts > self.options.retries or time.monotonic() + wait > deadline:
                summary = "The network failed, so this says nothing of the series."
                raise _Ended(Stage(StageState.NETWORK, summary, (outage,)))
            self.tell(f"The network failed. Trying again in {wait:g} s.")
            time.sleep(wait)
            self.attempts += 1


def _sentence(error: Json) -> str:
    return " ".join(filter(None, (error["where"], f"{error['message']}.", error["hint"])))


def _fetch(it: StageRun) -> Stage:
    jax_ref = it.options.jax_ref or (it.series.manifest.jax.ref if it.night.follows == "base" else "HEAD")
    found = it.chore("fetch", follows=it.night.follows, jax_ref=jax_ref)
    xla, jax = from_json(CommitInfo, found["xla"]), from_json(CommitInfo, found["jax"]) if found["jax"] else None
    it.night = replace(it.night, xla=xla, jax=jax)
    and_jax = f", and JAX at {jax.commit[:10]}" if jax else ""
    return Stage(StageState.PASSED, f"XLA is at {xla.commit[:10]}{and_jax}.")


def _status(it: StageRun) -> Stage:
    def lost(report: Json) -> str | None:
        is_doubtful = any(Verdict(patch["verdict"]).needs_attention for patch in report["patches"])
        return report["missing"][0] if report["missing"] and is_doubtful else None

    it.obtain(check_out=False)
    page, diff = it.folder / names.STATUS_PAGE, it.folder / names.REBASE_DIFF
    report = it.command("--upstream", it.commit, "--fetch", "--html", page, lost=lost)
    it.night = replace(it.night, patches=tuple(from_json(NightPatch, patch) for patch in report["patches"]))
    verdicts = Counter(Verdict(patch.verdict) for patch in it.night.patches)
    summary = ", ".join(f"{verdicts[verdict]} {verdict}" for verdict in Verdict if verdicts[verdict]) or "No patches"
    diff.unlink(missing_ok=True)
    if any(verdict.fails for verdict in verdicts):
        return Stage(StageState.FAILED, f"{summary}.")
    jax = it.night.jax.commit if it.night.jax and it.night.follows == "jax" else None
    it.chore("rebase_diff", onto=it.commit, jax_ref=jax, out=diff)
    state = StageState.ATTENTION if any(verdict.needs_attention for verdict in verdicts) else StageState.PASSED
    return Stage(state, f"{summary}.")


def _flags(it: StageRun) -> Stage:
    if not it.series.manifest.profiles and not it.options.more.get("flags"):
        return Stage(StageState.NOT_RUN, "The manifest lists no profiles.")
    it.obtain(check_out=False)
    report = it.command("--upstream", it.commit, "--fetch")
    found = [(f"--{change['flag']} {change['summary']}", change) for change in report["changes"]]
    found += [(one["message"], one) for profile in report["profiles"] for one in profile["findings"]]
    findings = (text + (f" ({one['commit'][:10]})" if one["commit"] else "") + "." for text, one in found)
    state = StageState.ATTENTION if report["needs_attention"] else StageState.PASSED
    return Stage(state, report["summary"], tuple(dict.fromkeys(findings)))


def _apply(it: StageRun) -> Stage:
    it.obtain(check_out=True, with_jax=True)
    jax = ["--jax", str(it.work.jax)] if it.night.jax else []
    report = it.command("--accept-review", *jax)
    if not report["applied"]:
        return _not_carried(report)
    carried = [patch["name"] for patch in report["patches"] if Verdict(patch["verdict"]).carries]
    theirs = sum(name.startswith(JAX_PREFIX) for name in carried)
    on_jax = f", on {theirs} of JAX's" if theirs else ""
    return Stage(StageState.PASSED, f"Patches applied: {len(carried) - theirs}{on_jax}.")


def _not_carried(report: Json) -> Stage:
    failed = [f"{it['name']}: {it['summary']}." for it in report["patches"] if Verdict(it["verdict"]).fails]
    return Stage(StageState.FAILED, "The patches do not apply.", (*failed, *(it["message"] for it in report["errors"])))


def _check(it: StageRun) -> Stage:
    it.obtain(check_out=True)
    # A nightly that suits the base has long been left behind by upstream, so the one of tonight's commit is used.
    dated = re.fullmatch(r"(.+nightly.*)==.+\.dev\d{8}", it.series.manifest.check.wheel or "")
    wheel = ["--wheel", dated[1]] if dated and not it.commit.startswith(it.night.base) else []
    report = it.command("--accept-review", *wheel)
    if "files" not in report:
        return _not_carried(report)
    files = sorted((one for one in report["files"] if one["why"]), key=lambda one: one["answer"] != "fails")
    findings = []
    for one in files:
        findings.append(f"{one['patch'] or ', '.join(one['patches'])}: {one['path']} {one['answer']}: {one['why']}.")
    for one in report["pass_tests"]:
        if one["why"]:
            findings.append(f"{one['patch']}: pass test {one['answer']}: {one['why']}.")
    error = next((one["error"] for one in files if one["answer"] == "fails"), "")
    state = {0: StageState.PASSED, 1: StageState.FAILED}.get(report["exit"], StageState.PARTIAL)
    return Stage(state, report["summary"], tuple(findings), error)


def _build(it: StageRun) -> Stage:
    def lost(report: Json) -> str | None:
        failure = report.get("failure")
        return failure["text"].partition("\n")[0] if failure and failure["cause"] == NETWORK else None

    if not it.night.jax:
        summary = "No JAX goes with the base. Set `jax.ref` in the manifest, or pass --jax-ref."
        return Stage(StageState.UNAVAILABLE, summary)
    it.obtain(check_out=True, with_jax=True)
    shutil.rmtree(wheels := it.folder / names.WHEELS, ignore_errors=True)
    mismatch = ["--allow-mismatch"] if it.night.follows == "xla" else []
    report = it.command("--accept-review", "--jax", it.work.jax, "--out", wheels, *mismatch, lost=lost)
    if "built" not in report:
        return _not_carried(report)
    if failure := report["failure"]:
        blame = [f"The patch {failure['patch']} wrote {failure['path']}:{failure['line']}."] if failure["patch"] else []
        message = failure["message"]
        return Stage(StageState.FAILED, f"{message[0].upper()}{message[1:]}.", tuple(blame), failure["text"])
    return Stage(StageState.PASSED, f"{'Had built' if report['cached'] else 'Built'} {report['version']}.")


def _test(it: StageRun) -> Stage:
    is_built, python = it.night.stages["build"].state is StageState.PASSED, sys.executable
    if is_built:
        python = it.chore("install_wheels", wheels=it.folder / names.WHEELS)["environment"]
    files = ("--junit", it.folder / names.TESTS_JUNIT, "--out", it.folder / "tests")
    report = it.command("--python", python, *files)
    failed, used = [case for case in report["cases"] if case["outcome"] == "failed"], report["environment"]
    it.night = replace(it.night, failed_tests=tuple(case["name"] for case in failed))
    tally = ", ".join(f"{number} {outcome}" for outcome, number in report["summary"].items() if number)
    where = f"on {used['devices']} {used['device_kind']} devices"
    if is_built and used["python"].startswith(python):
        state, summary = StageState.PASSED, f"{tally} {where}, with jaxlib {used['jaxlib']}."
    else:
        stock = f"Stock jaxlib {used['jaxlib']} stood in for a build, so the patches were not tested."
        state, summary = StageState.PARTIAL, f"{stock} {tally} {where}."
    findings = tuple(f"{case['name']}: {case['message'].partition(chr(10))[0]}" for case in failed)
    return Stage({0: state, 1: StageState.FAILED}.get(report["exit"], StageState.UNAVAILABLE), summary, findings)


_RUNNERS = {it.__name__.lstrip("_"): it for it in (_fetch, _status, _flags, _apply, _check, _build, _test)}
