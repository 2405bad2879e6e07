"""Runs a plan, and returns a report. It prints nothing."""

import difflib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from xlapatch.errors import BadInput, Refused, Unavailable, XlapatchError
from xlapatch.manifest.breaks import Breaks
from xlapatch.run import dumping, shardings
from xlapatch.suite.job import Case, Devices, Job, Outcome, ProbeResult, Run, file_name
from xlapatch.suite.plan import SuitePlan, check_devices
from xlapatch.suite.probes import Shows
from xlapatch.suite.supervisor import supervise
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
"""Gets each case as it ends: the run's label, the case, and how many are known to be left.

The label names any target but the first, and the baseline.
"""


@dataclass(frozen=True)
class Pair:
    """One case, on the baseline and on the jaxlib under test."""

    before: Case
    after: Case

    @property
    def changed(self) -> list[str]:
        """The names of the fields that differ."""
        before, after = self.before, self.after
        differs = {"outcome": before.outcome != after.outcome}
        if before.probe and after.probe:
            differs["probe"] = before.probe.shows != after.probe.shows
        if before.measures and after.measures:
            for name, old in vars(before.measures).items():
                new = getattr(after.measures, name)
                differs[name] = old != new
                if name.endswith("seconds"):
                    differs[name] = old and new and not 1 / NOISE <= new / old <= NOISE
        differs["hlo"] = bool(after.hlo_diff)
        return [name for name in differs if differs[name]]


@dataclass
class SuiteReport:
    run: Run
    baseline: Run | None
    seconds: float
    folder: Path | None
    """Holds the HLO and the logs, if they were kept."""
    devices: Devices = field(default_factory=Devices)
    also: Sequence["SuiteReport"] = ()
    """The reports on further targets."""
    untried: Sequence[str] = ()
    """Why each target that should have stood in for more GPUs did not."""
    stale_breaks: Sequence[str] = ()
    """A sentence for each pattern of `breaks` that broke nothing."""

    @property
    def parts(self) -> tuple["SuiteReport", ...]:
        return (self, *self.also)

    @property
    def pairs(self) -> list[Pair]:
        if not self.baseline:
            return []
        earlier = {case.name: case for case in self.baseline.cases}
        return [Pair(earlier[case.name], case) for case in self.run.cases if case.name in earlier]

    @property
    def probes(self) -> list[ProbeResult]:
        return [probe for part in self.parts for probe in part.run.probes]

    @property
    def exit_code(self) -> int:
        return {"failed": Refused.exit_code, "unavailable": Unavailable.exit_code}.get(self.state, 0)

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
        if any(part.run.having(Outcome.FAILED) for part in self.parts):
            return "failed"
        if not any(part.run.shows_something for part in self.parts):
            return "unavailable"
        if self.unproven:
            return "partial"
        return "passed"


def run_suite(plan: SuitePlan, progress: Progress) -> SuiteReport:
    """Run the plan on each of its targets."""

    def on(devices: Devices) -> SuiteReport:
        target = str(devices.target)
        return _on_one_target(replace(plan, devices=devices, out=plan.out and plan.out / target), progress, target)

    for devices in (plan.devices, *plan.also):
        check_devices(devices)
    find_python(plan.python)  # A wrong path shows now, and not after the baseline's run.
    first = _on_one_target(plan, progress, "")
    also = [on(devices) for devices in plan.also]
    untried = []
    found = first.run.environment
    if plan.describe_gpu and (found.target, found.devices) == ("gpu", 1):  # One GPU shards nothing.
        for target in sorted({"cpu", "gpu-compile"} - {devices.target for devices in plan.also}):
            try:
                also.append(on(Devices(target, gpu_config=plan.describe_gpu() if target == "gpu-compile" else "")))
            except XlapatchError as error:  # The results on the GPU are worth more than the error.
                untried.append(f"{target} could not be run too: {error}. {error.problems[0].hint}")
    ran = [case for part in (first, *also) for case in part.run.cases if case.has_run]
    failed = {case.name for case in ran if case.outcome != Outcome.PASSED}
    stale = plan.breaks.stale({case.name: case.name in failed for case in ran}, ran_all=not plan.keyword)
    return replace(first, also=also, untried=untried, stale_breaks=stale)


def _on_one_target(plan: SuitePlan, progress: Progress, label: str) -> SuiteReport:
    start = time.monotonic()
    # Other hosts cannot see this one's temporary folder.
    made = plan.out or tempfile.mkdtemp(prefix="xlapatch-test-", dir="." if plan.devices.slurm else None)
    folder = Path(os.path.abspath(made))
    keep = plan.out is not None
    try:
        baseline = None
        if plan.baseline:
            probes = tuple(replace(probe, patched=False) for probe in plan.probes)
            stock = replace(plan, python=plan.baseline, probes=probes, breaks=Breaks(), commit=None, distance=0)
            baseline = _run(stock, folder / "baseline", partial(progress, f"{label} baseline".strip()))
        run = _run(plan, folder / "tested", partial(progress, label))
        report = SuiteReport(run, baseline, time.monotonic() - start, folder, plan.devices)
        for pair in report.pairs:
            pair.after.hlo_diff = _write_diff(pair, folder / "diffs")
        cases = [case for side in (run, baseline) if side for case in side.cases]
        keep = keep or any(case.outcome == Outcome.FAILED or case.hlo_diff for case in cases)
    finally:
        if not keep:
            shutil.rmtree(folder, ignore_errors=True)
    if not keep:
        report.folder = None
        for case in cases:
            case.hlo = None
    return report


def _run(plan: SuitePlan, folder: Path, progress: Callable[[Case, int], None], skip: tuple[str, ...] = ()) -> Run:
    def tell(case: Case, left: int) -> None:
        # A probe that fails has found stock code, which no patch is meant to bring about.
        if case.outcome == Outcome.FAILED and not case.probe and (patch := plan.breaks.patch_for(case.name)):
            case.outcome, case.broken_by = Outcome.SKIPPED, patch
            case.message = f"expected to fail: {patch} is meant to break it\n{case.message}"
        progress(case, left)

    root, plugin = os.path.abspath(plan.root), plan.plugins.get(plan.python)
    job = Job(str(folder), plan.devices, plan.keyword, plan.probes, (), root, skip, plugin=plugin)
    shipped = supervise(job, plan, tell)
    cases = shipped.cases
    if plan.tests:  # In workers of their own, so that their conftest.py cannot change the shipped cases.
        cases += supervise(replace(job, folder=str(folder / "own"), tests=plan.tests), plan, tell).cases
    if not cases and not skip:
        hint = "Cases are named like mlp-2d-shardy, sweep-gather-gspmd or probe-replicate-rng. Try -k mlp."
        raise BadInput(f"no case matches -k '{plan.keyword}'", hint)
    return Run(replace(shipped.environment, commit=plan.commit, distance=plan.distance), cases)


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
        own = folder / file_name(name)
        own.mkdir(parents=True, exist_ok=True)
        remarks.tell(f"Running {name} again, to dump its shardings in {own}.")
        earlier = shardings.dumps_in(own)
        again = replace(plan, devices=part.devices, variables={**plan.variables, **dumping(plan.variables, own)})
        others = tuple(other.name for other in part.run.cases if other is not case)
        with tempfile.TemporaryDirectory(dir=own) as logs:
            _run(again, Path(logs).absolute(), lambda case, left: None, skip=others)
        yield own, shardings.functions_in(own, earlier)
