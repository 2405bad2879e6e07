"""Runs a plan, and returns a report. It prints nothing."""

import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from xlapatch.errors import BadInput, XlapatchError
from xlapatch.run import origins
from xlapatch.run.environment import dumping
from xlapatch.suite.job import Devices, Job
from xlapatch.suite.launch import Launcher, check_devices
from xlapatch.suite.plan import SuitePlan
from xlapatch.suite.results import Case, Outcome, Run, SuiteReport
from xlapatch.suite.supervisor import supervise
from xlapatch.system import remarks

Progress = Callable[[str, Case, int], None]
"""Hears of each case as it ends: the run, the case, and how many are known to be left.

The run is "tested" or "baseline", after the target's name for all targets but the first.
"""


def run_suite(plan: SuitePlan, progress: Progress = lambda run, case, left: None) -> SuiteReport:
    """Run the plan on each of its targets."""

    def on(devices: Devices) -> SuiteReport:
        def tell(run: str, case: Case, left: int) -> None:
            progress(f"{devices.target} {run}", case, left)

        return _on_one_target(replace(plan, devices=devices, out=plan.out and plan.out / str(devices.target)), tell)

    for devices in plan.also:
        check_devices(devices)
    first = _on_one_target(plan, progress)
    also, untried, found = [on(devices) for devices in plan.also], [], first.run.environment
    if plan.describe_gpu and (found.target, found.devices) == ("gpu", 1):
        for target in ("cpu", "gpu-compile"):
            try:
                if all(devices.target != target for devices in plan.also):
                    also.append(on(Devices(target, gpu_config=plan.describe_gpu() if target == "gpu-compile" else "")))
            except XlapatchError as error:  # The results on the GPU are worth more than the error.
                untried.append(f"{target} could not be run too: {error}. {error.problems[0].hint}")
    return replace(first, also=tuple(also), untried=tuple(untried))


def _on_one_target(plan: SuitePlan, progress: Progress) -> SuiteReport:
    start = time.monotonic()
    tested = Launcher(plan.python, plan.devices, plan.variables)
    stock = Launcher(plan.baseline, plan.devices, plan.variables) if plan.baseline else None
    # Other hosts cannot see this one's temporary folder.
    folder = plan.out or Path(tempfile.mkdtemp(prefix="xlapatch-test-", dir="." if plan.devices.slurm else None))
    folder = Path(os.path.abspath(folder))
    keep = plan.out is not None
    try:
        baseline = None
        if stock:
            probes = tuple(replace(probe, patched=False) for probe in plan.probes)
            unpatched = replace(plan, python=plan.baseline or "", probes=probes)
            baseline = _run(unpatched, stock, folder / "baseline", progress)
        run = _run(plan, tested, folder / "tested", progress)
        keep = keep or any(one and one.having(Outcome.FAILED) for one in (run, baseline))
    finally:
        if not keep:
            shutil.rmtree(folder, ignore_errors=True)
    if not keep:
        run, baseline = _without_files(run), baseline and _without_files(baseline)
    return SuiteReport(run, baseline, time.monotonic() - start, folder if keep else None, plan.devices)


def _run(plan: SuitePlan, launcher: Launcher, folder: Path, progress: Progress) -> Run:
    def tell(case: Case, left: int) -> None:
        progress(folder.name, case, left)

    job = Job(str(folder), plan.devices, plan.keyword, plan.probes, (), os.path.abspath(plan.root))
    job = replace(job, plugin=plan.plugins.get(plan.python))
    run = supervise(job, launcher, plan.timeout, tell)
    if plan.tests:  # In workers of their own, so that their conftest.py cannot change the shipped cases.
        job = replace(job, folder=str(folder / "own"), tests=tuple(map(os.path.abspath, plan.tests)))
        run = replace(run, cases=run.cases + supervise(job, launcher, plan.timeout, tell).cases)
    if not run.cases:
        hint = "Cases are named like mlp-2d-shardy or probe-replicate-rng. Try -k mlp, or -k 'moe and not gspmd'."
        raise BadInput(f"no case matches -k '{plan.keyword}'", hint)
    return run


def _without_files(run: Run) -> Run:
    return replace(run, cases=tuple(replace(case, hlo=None) for case in run.cases))


def dump_failures(
    plan: SuitePlan, report: SuiteReport, environment: Mapping[str, str], folder: Path
) -> Iterator[tuple[Path, list[origins.Function]]]:
    """Run each failed case again with a dump of its own, and yield that dump's folder and its functions."""
    failures = [(part, case) for part in report.parts for case in part.run.having(Outcome.FAILED)]
    for part, case in failures:
        name = case.name if part is report else f"{case.name} on {part.devices.target}"
        own = folder / re.sub(r"[^\w.-]+", "_", name)
        own.mkdir(parents=True, exist_ok=True)
        remarks.tell(f"Running {name} again, to dump its shardings in {own}.")
        earlier, variables = origins.dumps_in(own), {**plan.variables, **dumping(environment, own)}
        keyword = " and ".join(re.findall(r"[\w.-]+", case.name.rpartition("::")[2]))
        with tempfile.TemporaryDirectory(dir=own) as logs:
            again = replace(plan, devices=part.devices, baseline=None, keyword=keyword, variables=variables)
            _on_one_target(replace(again, out=Path(logs)), lambda run, case, left: None)
        yield own, list(origins.functions_in(own, earlier))
