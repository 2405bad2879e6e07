"""Runs a plan, and returns a report. It prints nothing."""

import difflib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from xlapatch.errors import BadInput, Refused, Unavailable, XlapatchError
from xlapatch.manifest.breaks import Breaks
from xlapatch.run import dumping, shardings
from xlapatch.suite.job import Case, Devices, Job, Outcome, ProbeResult, Run, file_name
from xlapatch.suite.plan import SuitePlan, check_devices
from xlapatch.suite.probes import Shows
from xlapatch.suite.supervisor import Launcher, supervise
from xlapatch.system import remarks
from xlapatch.system.processes import find_python

NOISE = 1.5
"""Steps this small are timed roughly. A time has changed only if it grew or shrank by more than this factor."""
_SOURCE_LOCATIONS = re.compile(
    r"^(?:FileNames|FunctionNames|FileLocations|StackFrames)\n(?:\d+ .*\n)*"
    r'| ?(?:stack_frame_id|source_\w+)=(?:\d+|"(?:[^"\\]|\\.)*")',
    re.MULTILINE,
)
"""These differ between two environments whose compilers do the same."""

Progress = Callable[[str, Case, int], None]
"""Hears of each case as it ends: the run, the case, and how many are known to be left.

The run is "tested" or "baseline", after the target's name for all targets but the first.
"""


@dataclass(frozen=True)
class SuiteReport:
    run: Run
    baseline: Run | None
    seconds: float
    folder: Path | None
    """Holds the HLO and the logs, if they were kept."""
    devices: Devices = field(default_factory=Devices)
    also: tuple["SuiteReport", ...] = ()
    """The reports on further targets."""
    untried: tuple[str, ...] = ()
    """Why each target that should have stood in for more GPUs did not."""
    stale_breaks: tuple[str, ...] = ()
    """A sentence for each pattern of `breaks` that broke nothing."""

    @property
    def parts(self) -> tuple["SuiteReport", ...]:
        return (self, *self.also)

    @property
    def probes(self) -> list[ProbeResult]:
        return [probe for part in self.parts for probe in part.run.probes]

    @property
    def exit_code(self) -> int:
        if any(part.run.having(Outcome.FAILED) for part in self.parts):
            return Refused.exit_code
        if any(part.run.shows_something for part in self.parts):
            return 0
        return Unavailable.exit_code

    @property
    def unproven(self) -> list[str]:
        """Say what the run could not show. A probe that can tell on one target need not on the others."""
        alone = (part.run.environment for part in self.parts if part.run.environment.devices == 1)
        lines = [f"On {one.target}, one device shards nothing: the models only compile and run." for one in alone]
        told = {probe.patch for probe in self.probes if probe.shows is not Shows.UNKNOWN}
        built = {probe.patch: probe.evidence for probe in self.probes if probe.expected is Shows.PATCHED}
        for patch, why in built.items():
            if patch not in told:
                lines.append(f"The probe of {patch} cannot tell whether it has its effect: {why}.")
        return [*lines, *self.untried]

    @property
    def state(self) -> str:
        """One of passed, partial, failed and unavailable, as for a stage of the nightly job."""
        if self.exit_code == Refused.exit_code:
            return "failed"
        if self.exit_code:
            return "unavailable"
        if self.unproven:
            return "partial"
        return "passed"


@dataclass(frozen=True)
class Pair:
    """One case, on the baseline and on the jaxlib under test."""

    before: Case
    after: Case

    @property
    def changed(self) -> list[str]:
        """The names of the fields that differ."""
        return list(self._changes())

    def _changes(self) -> Iterator[str]:
        before, after = self.before, self.after
        if before.outcome != after.outcome:
            yield "outcome"
        if before.probe and after.probe and before.probe.shows != after.probe.shows:
            yield "probe"
        if before.measures and after.measures:
            for name in ("collectives", "peak_bytes"):
                if getattr(before.measures, name) != getattr(after.measures, name):
                    yield name
            for name in ("compile_seconds", "step_seconds"):
                times = getattr(before.measures, name), getattr(after.measures, name)
                if all(times) and max(times) > NOISE * min(times):
                    yield name
        if after.hlo_diff:
            yield "hlo"


def pairs(baseline: Run, tested: Run) -> list[Pair]:
    earlier = {case.name: case for case in baseline.cases}
    return [Pair(earlier[case.name], case) for case in tested.cases if case.name in earlier]


def run_suite(plan: SuitePlan, progress: Progress = lambda run, case, left: None) -> SuiteReport:
    """Run the plan on each of its targets."""

    def on(devices: Devices) -> SuiteReport:
        def tell(run: str, case: Case, left: int) -> None:
            progress(f"{devices.target} {run}", case, left)

        return _on_one_target(replace(plan, devices=devices, out=plan.out and plan.out / str(devices.target)), tell)

    for devices in (plan.devices, *plan.also):
        check_devices(devices)
    first = _on_one_target(plan, progress)
    also = [on(devices) for devices in plan.also]
    untried = []
    found = first.run.environment
    if plan.describe_gpu and (found.target, found.devices) == ("gpu", 1):  # One GPU shards nothing.
        for target in sorted({"cpu", "gpu-compile"} - {devices.target for devices in plan.also}):
            try:
                also.append(on(Devices(target, gpu_config=plan.describe_gpu() if target == "gpu-compile" else "")))
            except XlapatchError as error:  # The results on the GPU are worth more than the error.
                untried.append(f"{target} could not be run too: {error}. {error.problems[0].hint}")
    failed: dict[str, bool] = {}
    for case in (case for part in (first, *also) for case in part.run.cases):
        if case.outcome != Outcome.SKIPPED or case.broken_by:
            failed[case.name] = failed.get(case.name) or case.outcome != Outcome.PASSED
    stale = plan.breaks.stale(failed, ran_all=not plan.keyword)
    return replace(first, also=tuple(also), untried=tuple(untried), stale_breaks=tuple(stale))


def _on_one_target(plan: SuitePlan, progress: Progress) -> SuiteReport:
    start = time.monotonic()
    find_python(plan.python)  # A wrong path shows now, and not after the baseline's run.
    # Other hosts cannot see this one's temporary folder.
    made = plan.out or tempfile.mkdtemp(prefix="xlapatch-test-", dir="." if plan.devices.slurm else None)
    folder = Path(os.path.abspath(made))
    keep = plan.out is not None
    try:
        baseline = None
        if plan.baseline:
            probes = tuple(replace(probe, patched=False) for probe in plan.probes)
            stock = replace(plan, python=plan.baseline, probes=probes, breaks=Breaks(), commit=None, distance=0)
            baseline = _run(stock, folder / "baseline", progress)
        run = _run(plan, folder / "tested", progress)
        if baseline:
            for pair in pairs(baseline, run):
                pair.after.hlo_diff = _write_diff(pair, folder / "diffs")
        cases = [case for side in (run, baseline) if side for case in side.cases]
        keep = keep or any(case.outcome == Outcome.FAILED or case.hlo_diff for case in cases)
    finally:
        if not keep:
            shutil.rmtree(folder, ignore_errors=True)
    report = SuiteReport(run, baseline, time.monotonic() - start, folder, plan.devices)
    if keep:
        return report
    for case in cases:
        case.hlo = None
    return replace(report, folder=None)


def _run(plan: SuitePlan, folder: Path, progress: Progress) -> Run:
    def tell(case: Case, left: int) -> None:
        # A probe that fails has found stock code, which no patch is meant to bring about.
        if case.outcome == Outcome.FAILED and not case.probe and (patch := plan.breaks.patch_for(case.name)):
            case.outcome, case.broken_by = Outcome.SKIPPED, patch
            case.message = f"expected to fail: {patch} is meant to break it\n{case.message}"
        progress(folder.name, case, left)

    launcher = Launcher(plan.python, plan.variables)
    root = os.path.abspath(plan.root)
    job = Job(str(folder), plan.devices, plan.keyword, plan.probes, (), root, plugin=plan.plugins.get(plan.python))
    run = supervise(job, launcher, plan.timeout, tell)
    if plan.tests:  # In workers of their own, so that their conftest.py cannot change the shipped cases.
        job = replace(job, folder=str(folder / "own"), tests=tuple(map(os.path.abspath, plan.tests)))
        run = replace(run, cases=run.cases + supervise(job, launcher, plan.timeout, tell).cases)
    if not run.cases:
        hint = "Cases are named like mlp-2d-shardy, sweep-gather-gspmd or probe-replicate-rng. Try -k mlp."
        raise BadInput(f"no case matches -k '{plan.keyword}'", hint)
    return replace(run, environment=replace(run.environment, commit=plan.commit, distance=plan.distance))


def _write_diff(pair: Pair, folder: Path) -> str | None:
    """Write how a case's optimised HLO differs from the baseline's, if it does, and return the file's path."""
    path = folder / f"{file_name(pair.after.name)}.diff"
    path.unlink(missing_ok=True)  # An earlier run may have used the same --out.
    before, after = pair.before.hlo, pair.after.hlo
    if not before or not after:
        return None
    old, new = (_SOURCE_LOCATIONS.sub("", Path(file).read_text("utf-8")).splitlines(True) for file in (before, after))
    if old == new:
        return None
    folder.mkdir(exist_ok=True)
    path.write_text("".join(difflib.unified_diff(old, new, before, after)), "utf-8")
    return str(path)


def dump_failures(
    plan: SuitePlan, report: SuiteReport, folder: Path
) -> Iterator[tuple[Path, list[shardings.Function]]]:
    """Run each failed case again with a dump of its own, and yield that dump's folder and its functions."""
    failures = [(part, case) for part in report.parts for case in part.run.having(Outcome.FAILED)]
    for part, case in failures:
        name = case.name
        if part is not report:
            name += f" on {part.devices.target}"
        own = folder / re.sub(r"[^\w.-]+", "_", name)
        own.mkdir(parents=True, exist_ok=True)
        remarks.tell(f"Running {name} again, to dump its shardings in {own}.")
        earlier = shardings.dumps_in(own)
        variables = {**plan.variables, **dumping(plan.variables, own)}
        keyword = " and ".join(re.findall(r"[\w.-]+", case.name.rpartition("::")[2]))
        with tempfile.TemporaryDirectory(dir=own) as logs:
            again = replace(plan, devices=part.devices, baseline=None, keyword=keyword, variables=variables)
            _on_one_target(replace(again, out=Path(logs)), lambda run, case, left: None)
        yield own, shardings.functions_in(own, earlier)
