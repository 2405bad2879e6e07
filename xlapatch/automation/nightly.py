"""The nightly job: which night a call works on, which stages may run, and how long and how often each is tried."""

import time
import traceback
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from xlapatch.automation.night import (
    AWAITED,
    QUICK_BUILD,
    QUICK_TEST,
    STAGES,
    Night,
    NightlyFolder,
    Stage,
    StageState,
)
from xlapatch.automation.stages import RUNNERS, NightlyOptions, StageRun, stage_for
from xlapatch.automation.steps import OutOfTime, WorkFolder, time_limit, write_log
from xlapatch.errors import BadInput, Internal, Unavailable, XlapatchError
from xlapatch.series.load import Series
from xlapatch.system import remarks
from xlapatch.system.folder import locked
from xlapatch.system.remarks import tell
from xlapatch.system.secrets import hide

_RESUMED_WITHIN = timedelta(hours=20)  # Later than that, the next night is due.
_MINUTES = {"fetch": 30, "status": 15, "flags": 10, "apply": 20, "check": 90, QUICK_BUILD: 90, QUICK_TEST: 45}
_MINUTES |= {"build": 8 * 60, "install": 30, "test": 180}
_BUILDS_ON = {
    "status": "fetch",
    "flags": "fetch",
    "apply": "status",
    "check": "apply",
    QUICK_BUILD: "check",
    QUICK_TEST: QUICK_BUILD,
    "build": "check",
    "install": "build",
    "test": "build",
}
"""For each stage, the one that it builds on."""
_BUILDS = (QUICK_BUILD, "build")
_BROKE_OFF = (StageState.NETWORK, StageState.TIMED_OUT, StageState.INTERRUPTED, StageState.MISSING)
_MISSING = Stage(StageState.MISSING, "It was expected, and never began. Its job may have died or not started.")


def run_night(
    work: WorkFolder, out: Path, options: NightlyOptions, publish: Callable[[NightlyFolder], None]
) -> tuple[NightlyFolder, int]:
    """Run the stages asked for. The exit status covers them and whatever stopped them, or with `report` the night."""
    if work.folder == out:
        raise BadInput("--work and --out are the same folder", "Keep the checkouts apart from the reports.")
    out.mkdir(parents=True, exist_ok=True)
    with locked(out), locked(work.folder):
        folder = NightlyFolder(out, restart=options.restart)
        todo = _choose_night(work.series, folder, options)
        night = folder.nights[-1]
        night.pending = tuple(todo)
        _expect(night, {*night.expected, *todo, *options.expected})
        folder.save()
        for name in todo:
            if name == "report":
                _close(night)
                folder.save()
                publish(folder)
            elif blocker := _blocker(night, name):
                night.stages[name] = Stage(StageState.NOT_RUN, f"The {blocker} stage did not pass.")
            else:
                _begin(night, name)
                folder.save()
                night.stages[name] = _run_stage(StageRun(name, folder, work, options))
            night.pending = night.pending[1:]
            folder.save()
        folder.prune(options.keep)
    if "report" in options.stages:
        return folder, night.exit_code()
    blockers = filter(None, (_blocker(night, name) for name in options.stages))
    return folder, night.exit_code([*options.stages, *blockers])


def _choose_night(series: Series, folder: NightlyFolder, options: NightlyOptions) -> list[str]:
    """Add a new night to `folder`, unless this call takes up its last one. Return the stages to run."""
    asked = [name for name in STAGES if name in options.stages]
    if folder.nights and folder.of(folder.nights[-1]).is_dir():
        last = folder.nights[-1]
        is_same = last.series == series.digest
        if is_same and not options.restart and _was_interrupted(last, asked, options.follows):
            tell(f"Going on with the run {last.id}, from {last.pending[0]}. --restart begins another.")
            return [name for name in asked if name in last.pending or last.stages[name].state is StageState.NOT_RUN]
        if "fetch" not in asked:
            if not is_same and asked != ["report"]:
                hint = "Use the manifest, patches and selection of that call, or add the fetch stage for a new run."
                raise BadInput(f"the series has changed since the run {last.id} began", hint)
            return asked
    if asked == ["report"]:
        raise BadInput(f"{folder.path} holds no run to report on", "Run the other stages first, with the same --out.")
    now = datetime.now(UTC)
    started = now.isoformat(timespec="seconds")
    folder.add(Night(f"{now:%Y%m%d-%H%M%S}", started, series.digest, options.follows, series.manifest.xla.base))
    return list(dict.fromkeys(["fetch", *asked]))  # Something must choose the commits.


def _was_interrupted(night: Night, asked: Sequence[str], follows: str) -> bool:
    """Return True if a call like this one left `night` unfinished, and not long ago."""
    is_recent = datetime.now(UTC) - datetime.fromisoformat(night.started) < _RESUMED_WITHIN
    return bool(night.pending) and set(night.pending) <= set(asked) and night.follows == follows and is_recent


def _expect(night: Night, names: set[str]) -> None:
    night.expected = tuple(name for name in STAGES if name in names)
    for name in names:
        if night.stages[name] == Stage():
            night.stages[name] = AWAITED


def _begin(night: Night, name: str) -> None:
    """Mark a stage as begun, in case the job dies in it. Its earlier result is void, as are the tests of a build."""
    night.stages[name] = Stage(StageState.INTERRUPTED, "It began, and has not ended.")
    night.set_failures(name, ())
    for later, earlier in _BUILDS_ON.items():
        if earlier == name and name in _BUILDS and night.stages[later] != Stage():
            night.stages[later] = AWAITED
            night.set_failures(later, ())


def _close(night: Night) -> None:
    """Make the night ready for its report. It is now too late for a stage that is still awaited."""
    for name, stage in night.stages.items():
        if stage == AWAITED:
            night.stages[name] = _MISSING
    night.stages["report"] = Stage(StageState.PASSED, "Written.")


def _blocker(night: Night, name: str) -> str | None:
    """Name the first stage that keeps this one from running. One that merely could not run here stops nothing."""
    earlier = _BUILDS_ON.get(name)
    if not earlier:
        return None
    stage = night.stages[earlier]
    if earlier == "fetch":
        stops = stage.state is not StageState.PASSED
    else:
        # Tests on stock jaxlib must not cover for a build that was expected, or that broke off.
        is_awaited = stage == AWAITED and earlier in _BUILDS
        broke_off = stage.state in _BROKE_OFF and earlier in ("apply", *_BUILDS)
        stops = stage.state is StageState.FAILED or is_awaited or broke_off
    if stops:
        return _blocker(night, earlier) or earlier
    return _blocker(night, earlier)


def _run_stage(run: StageRun) -> Stage:
    """Run a stage within its time limit, and again while the network fails. Its result holds no secret."""
    started = time.monotonic()
    limit = run.options.limits.get(run.name, 60 * _MINUTES[run.name])
    run.log.write_bytes(b"")
    tell(f"Running {run.name}.")
    attempts = 1
    try:
        with time_limit(limit), remarks.shown_by(partial(write_log, run.log)):
            while (stage := _attempt(run)).state is StageState.NETWORK:
                wait = run.options.retry_wait * 2 ** (attempts - 1)
                if attempts > run.options.retries or time.monotonic() + wait > started + limit:
                    break
                tell(f"The network failed. Trying again in {wait:g} s.")
                time.sleep(wait)
                attempts += 1
    except OutOfTime:
        stage = Stage(StageState.TIMED_OUT, f"It was stopped after {limit:g} s. --time-limit changes that.")
    seconds = round(time.monotonic() - started, 1)
    findings = tuple(map(hide, stage.findings))
    return Stage(stage.state, hide(stage.summary), findings, hide(stage.output), seconds, attempts)


def _attempt(run: StageRun) -> Stage:
    """Run a stage once. No error ends the job, since the night must still get its report."""
    try:
        return RUNNERS[run.name](run)
    except XlapatchError as error:
        write_log(run.log, str(error))
        return stage_for(error)
    except OSError as error:
        return stage_for(Unavailable.from_os_error(error))
    except Exception as error:
        write_log(run.log, traceback.format_exc())
        return stage_for(Internal(repr(error), f"Please report it with {run.log}"))
