"""Decides which night a call works on and which stages may run, and records each as it starts and ends."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from xlapatch.automation.nightly import build_stages, drift_stages
from xlapatch.automation.nightly.folder import NightlyFolder
from xlapatch.automation.nightly.night import AWAITED, QUICK_BUILD, QUICK_TEST, STAGES, Night, Stage, StageState
from xlapatch.automation.nightly.stage_run import NightlyOptions, StageRun
from xlapatch.automation.work_folder import WorkFolder
from xlapatch.errors import BadInput
from xlapatch.series.load import Series
from xlapatch.system.lock import locked
from xlapatch.system.remarks import tell

_RESUMED_WITHIN = timedelta(hours=20)  # Later than that, the next night is due.
# For each stage, those that must not have failed. One that merely could not run here stops nothing, but for fetch.
_NEEDS = {
    "status": ("fetch",),
    "flags": ("fetch",),
    "apply": ("fetch", "status"),
    "check": ("fetch", "status", "apply"),
    QUICK_BUILD: ("fetch", "status", "apply", "check"),
    QUICK_TEST: ("fetch", "status", "apply", "check", QUICK_BUILD),
    "build": ("fetch", "status", "apply", "check"),
    "install": ("fetch", "status", "apply", "check", "build"),
    "test": ("fetch", "status", "apply", "check", "build"),
}
_BROKE_OFF = (StageState.NETWORK, StageState.TIMED_OUT, StageState.INTERRUPTED, StageState.MISSING)
_USERS = {QUICK_BUILD: (QUICK_TEST,), "build": ("install", "test")}
"""For each stage that builds, those whose result is about that build."""
_RUNNERS = drift_stages.RUNNERS | build_stages.RUNNERS


def run_night(
    series: Series,
    work: WorkFolder,
    out: Path,
    options: NightlyOptions,
    publish: Callable[[NightlyFolder], None],
) -> tuple[NightlyFolder, int]:
    """Run the stages asked for. The exit status covers them and whatever stopped them, or with `report` the night."""
    if work.folder == out:
        raise BadInput("--work and --out are the same folder", "Keep the checkouts apart from the reports.")
    out.mkdir(parents=True, exist_ok=True)
    with locked(out), locked(work.folder):
        folder = NightlyFolder.open(out, restart=options.restart)
        night, todo = _choose(series, folder, options)
        night = replace(night, pending=tuple(todo)).expecting([*todo, *options.expected])
        folder.save(night)
        for name in todo:
            if name == "report":
                night = night.closed()
                folder.save(night)
                publish(folder)
            elif blocker := _blocker(night, name):
                night = night.with_stage(name, Stage(StageState.NOT_RUN, f"The {blocker} stage did not pass."))
            else:
                for user in _USERS.get(name, ()):
                    if night.stages[user] != Stage():  # What it said of an earlier build does not hold for this one.
                        night = night.with_stage(user, AWAITED).with_failures(user, ())
                folder.save(night.with_stage(name, Stage(StageState.INTERRUPTED, "It began, and has not ended.")))
                night = StageRun(name, night, series, work, folder.of(night), options).run(_RUNNERS[name])
            night = replace(night, pending=tuple(it for it in night.pending if it != name))
            folder.save(night)
        folder.prune(options.keep)
    blockers = filter(None, (_blocker(night, name) for name in options.stages))
    return folder, night.exit_code(STAGES if "report" in options.stages else [*options.stages, *blockers])


def _choose(series: Series, folder: NightlyFolder, options: NightlyOptions) -> tuple[Night, list[str]]:
    """Return the night to work on, which is the last one or a new one, and the stages to run."""
    asked, now = [name for name in STAGES if name in options.stages], datetime.now(UTC)
    last = folder.nights[-1] if folder.nights and folder.of(folder.nights[-1]).is_dir() else None
    is_same = bool(last and last.series == series.digest)
    if last and is_same and not options.restart and _is_unfinished(last, asked, options.follows, now):
        tell(f"Going on with the run {last.id}, from {last.pending[0]}. --restart begins another.")
        return last, [name for name in asked if name in last.pending or last.stages[name].state is StageState.NOT_RUN]
    if "fetch" in asked or (not last and asked != ["report"]):
        name, started = folder.unused_id(f"{now:%Y%m%d-%H%M%S}"), now.isoformat(timespec="seconds")
        night = Night(name, started, series.digest, options.follows, series.manifest.xla.base)
        return night, asked if "fetch" in asked else ["fetch", *asked]  # Something must choose the commits.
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
    """Name the earlier stage that keeps this one from running, if any."""

    def stops(earlier: str) -> bool:
        state = night.stages[earlier].state
        if earlier == "fetch":
            return state is not StageState.PASSED
        # Tests on stock jaxlib must not cover for a build that was expected, or that broke off.
        if earlier in _USERS and night.stages[earlier] == AWAITED:
            return True
        return state is StageState.FAILED or (state in _BROKE_OFF and earlier in ("apply", *_USERS))

    return next(filter(stops, _NEEDS.get(name, ())), None)
