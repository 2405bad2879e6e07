"""Runs pytest with a plugin that provides the fixtures, and reports each case as it ends."""

import contextlib
import io
import os
import sys
from collections.abc import Callable, Generator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import jax
import pytest

from xlapatch.errors import BadInput
from xlapatch.suite.job import CASE_MARK, Job
from xlapatch.suite.results import Case, Outcome
from xlapatch.suite.sharding.target import Target
from xlapatch.suite.worker.recorder import Recorder

Emit = Callable[[str, object], None]
_SHIPPED = Path(__file__).parents[1] / "cases"


def run(job: Job, rank: int, target: Target, emit: Emit) -> None:
    # Capturing only Python's streams lets XLA's last words reach the log.
    options = ["--capture=sys", "--tb=short", "--color=no", "--continue-on-collection-errors", "-qq"]
    options += ["-k", f" {job.keyword}"]  # With the space, no expression passes for an option.
    options += ["-p", "no:cacheprovider", "-p", "no:faulthandler", "-o", "addopts="]
    if job.tests:
        options += [f"--rootdir={job.root}", *job.tests]
    else:
        # Any other import mode would put the folder that holds xlapatch on `sys.path`.
        options += ["--import-mode=importlib", "-c", os.devnull, f"--rootdir={_SHIPPED}", f"--confcutdir={_SHIPPED}"]
        options += [str(_SHIPPED / "steps.py"), str(_SHIPPED / "replicas.py")]
        if job.probes:
            options.append(str(_SHIPPED / "patches.py"))
    with contextlib.redirect_stdout(output := io.StringIO()), contextlib.redirect_stderr(output):
        code = pytest.main(options, [PytestPlugin(job, rank, target, emit)])
    text = output.getvalue().strip()
    if code == pytest.ExitCode.USAGE_ERROR:
        hint = "Correct the -k expression." if "'-k'" in text else "Correct the tests that the manifest lists."
        raise BadInput(text.rpartition("ERROR: ")[2], hint)
    if code in (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.INTERRUPTED):
        sys.exit(text)


class PytestPlugin:
    def __init__(self, job: Job, rank: int, target: Target, emit: Emit) -> None:
        self._job = job
        self._rank = rank
        self._target = target
        self._emit = emit
        self._uncollected: list[Case] = []
        self._recorder: Recorder

    @pytest.fixture(scope="session")
    def target(self) -> Target:
        return self._target

    @pytest.fixture
    def recorder(self) -> Recorder:
        return self._recorder

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if "probe" in metafunc.fixturenames and not self._job.tests:
            metafunc.parametrize("probe", self._job.probes, ids=[f"probe-{probe.patch}" for probe in self._job.probes])

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed and report.nodeid not in self._job.done:
            self._uncollected.append(Case(report.nodeid, *_verdict(report)))

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        # By name, since a file that the manifest lists twice is collected twice.
        items[:] = {name: item for item in items if (name := self._name(item)) not in self._job.done}.values()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        self._emit("names", [case.name for case in self._uncollected] + [self._name(item) for item in session.items])
        for case in self._uncollected:
            self._emit("case", asdict(case))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        name = self._name(item)
        os.write(2, f"\n{CASE_MARK}{name}\n".encode())
        self._recorder = Recorder(name, self._target, Path(self._job.folder), saves=self._rank == 0)
        result = yield
        self._emit("case", asdict(self._recorder.case))
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        try:
            yield
        except jax.errors.JaxRuntimeError as error:
            if self._job.tests:
                raise
            # The way from a shipped case into XLA tells nothing, and XLA may append it too.
            message = str(error).partition("Suspected Python Code Location")[0].strip()
            raise pytest.fail.Exception(f"XLA failed: {message}", pytrace=False) from None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        case = self._recorder.case
        if not report.passed and case.outcome != Outcome.FAILED:
            outcome, message = _verdict(report)
            case = replace(case, outcome=outcome, message=message)
        self._recorder.case = replace(case, seconds=case.seconds + report.duration)

    def _name(self, item: Any) -> str:
        if not self._job.tests:
            return str(item.callspec.id)
        _, separator, within = item.nodeid.partition("::")
        return f"{os.path.relpath(item.path, self._job.root)}{separator}{within}"


def _verdict(report: pytest.TestReport | pytest.CollectReport) -> tuple[Outcome, str]:
    if report.failed:
        printed = [f"{title}:\n{text}" for title, text in report.sections]
        return Outcome.FAILED, "\n".join([report.longreprtext, *printed])
    if isinstance(report.longrepr, tuple):
        return Outcome.SKIPPED, report.longrepr[2].removeprefix("Skipped: ")
    return Outcome.SKIPPED, f"expected to fail: {getattr(report, 'wasxfail', '')}"
