"""Decides which night a call works on and which stages may run, and records each as it starts and ends."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from xlapatch.automation.nightly.night import STAGES, Folder, Night, Stage, StageState, exit_code_of
from xlapatch.automation.nightly.stages import RUNNERS, Context
from xlapatch.automation.steps import Ended, Steps
from xlapatch.automation.work_folder import WorkFolder
from xlapatch.errors import BadInput
from xlapatch.series.load import Series

MINUTES = {"fetch": 30, "status": 15, "flags": 10, "apply": 20, "check": 45, "build": 8 * 60, "test": 90}
_RESUMED_WITHIN = timedelta(hours=20)  # Later than that, the next night is due.
# For each stage, those that must not have failed. One that merely could not run here stops nothing, but for fetch.
_NEEDS = {
    "status": ("fetch",),
    "flags": ("fetch",),
    "apply": ("fetch", "status"),
    "check": ("fetch", "status", "apply"),
    "build": ("fetch", "status", "apply", "check"),
    "test": ("fetch", "status", "apply", "check", "build"),
}


@dataclass(frozen=True)
class NightlyOptions:
    stages: Sequence[str] = STAGES
    follows: str = "jax"
    jax_ref: str | None = None
    more: Mapping[str, Sequence[str]] = field(default_factory=dict)
    limits: Mapping[str, float] = field(default_factory=dict)
    """In seconds."""
    retries: int = 3
    retry_wait: float = 30
    keep: int = 7
    restart: bool = False


def run_night(
    series: Series,
    workspace: WorkFolder,
    folder: Folder,
    options: NightlyOptions,
    tell: Callable[[str], None],
    publish: Callable[[Folder], None],
) -> int:
    """The exit status: of the stages asked for and whatever stopped them, or with `report` of the whole night."""
    night, todo = _choose(series, folder, options, tell)
    night = replace(night, pending=tuple(todo))
    folder.save(night)
    for name in todo:
        if name == "report":
            night = _with(night, name, Stage(StageState.PASSED, "Written."))
            folder.save(night)
            publish(folder)
        elif blocker := _blocker(night, name):
            night = _with(night, name, Stage(StageState.NOT_RUN, f"The {blocker} stage did not pass."))
        else:
            night = _run_stage(name, night, series, workspace, folder, options, tell)
        night = replace(night, pending=tuple(it for it in night.pending if it != name))
        folder.save(night)
    folder.prune(options.keep)
    counted = (
        STAGES if "report" in options.stages else (*options.stages, *(_blocker(night, it) for it in options.stages))
    )
    return exit_code_of([night.stages[name].state for name in counted if name])


def _choose(
    series: Series, folder: Folder, options: NightlyOptions, tell: Callable[[str], None]
) -> tuple[Night, list[str]]:
    asked, now = [name for name in STAGES if name in options.stages], datetime.now(UTC)
    last = folder.nights[-1] if folder.nights and folder.of(folder.nights[-1]).is_dir() else None
    is_same = bool(last and last.series == series.digest)
    if last and is_same and not options.restart and _is_unfinished(last, asked, options.follows, now):
        tell(f"Going on with the run {last.id}, from {last.pending[0]}. --restart begins another.")
        return last, [name for name in asked if name in last.pending or last.stages[name].state is StageState.NOT_RUN]
    if "fetch" in asked or (not last and asked != ["report"]):
        started = now.isoformat(timespec="seconds")
        night = Night(
            folder.unused_id(f"{now:%Y%m%d-%H%M%S}"), started, series.digest, options.follows, series.manifest.xla.base
        )
        return night, list(
            dict.fromkeys(["fetch", *asked])
        )  # With no run to take up, something must choose the commits.
    if not last:
        raise BadInput(f"{folder.path} holds no run to report on", "Run the other stages first, with the same --out.")
    if not is_same and asked != ["report"]:
        hint = "Use the same manifest, patches and selection as that call did, or add the fetch stage to start anew."
        raise BadInput(f"the series has changed since the run {last.id} began", hint)
    return last, asked


def _is_unfinished(night: Night, asked: Sequence[str], follows: str, now: datetime) -> bool:
    is_recent = now - datetime.fromisoformat(night.started) < _RESUMED_WITHIN
    return bool(night.pending) and set(night.pending) <= set(asked) and night.follows == follows and is_recent


def _blocker(night: Night, name: str) -> str | None:
    def stops(earlier: str) -> bool:
        state = night.stages[earlier].state
        if earlier == "fetch":
            return state is not StageState.PASSED
        # Tests on stock jaxlib must not cover for a build that was tried, and broke off.
        broke_off = state in (StageState.NETWORK, StageState.TIMED_OUT, StageState.INTERRUPTED) and earlier in (
            "apply",
            "build",
        )
        return state is StageState.FAILED or broke_off

    return next(filter(stops, _NEEDS.get(name, ())), None)


def _with(night: Night, name: str, stage: Stage) -> Night:
    return replace(night, stages={**night.stages, name: stage})


def _run_stage(
    name: str,
    night: Night,
    series: Series,
    workspace: WorkFolder,
    folder: Folder,
    options: NightlyOptions,
    tell: Callable[[str], None],
) -> Night:
    if name == "build" and night.stages["test"].state is not StageState.NOT_RUN:
        night = _with(replace(night, failed_tests=()), "test", Stage(summary="It has not run on this build."))
    folder.save(_with(night, name, Stage(StageState.INTERRUPTED, "It began, and has not ended.")))
    manifest, started, place = series.manifest, time.monotonic(), folder.of(night)
    environment = {**os.environ, **workspace.variables(manifest, series.on)}
    limit = options.limits.get(name, 60 * MINUTES[name])
    steps = Steps(
        workspace, environment, place / "logs" / f"{name}.log", limit, options.retries, options.retry_wait, tell
    )
    jax_ref = options.jax_ref or (manifest.jax.ref if night.follows == "base" else "HEAD")
    context = Context(night, manifest, steps, place, jax_ref, options.more.get(name, ()))
    tell(f"Running {name}.")
    try:
        stage = RUNNERS[name](context)
    except Ended as ended:
        stage = ended.stage
    return _with(
        context.night, name, replace(stage, seconds=round(time.monotonic() - started, 1), attempts=steps.attempts)
    )
