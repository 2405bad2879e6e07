"""A worker's life: it brings up the devices, runs pytest on them, and reports each case as it ends."""

import contextlib
import faulthandler
import functools
import importlib.metadata
import io
import os
import re
import signal
import sys
from collections.abc import Generator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jax
import jaxlib.version
import pytest
from jax.experimental import topologies

from xlapatch.errors import BadInput, Unavailable
from xlapatch.suite.job import (
    CASE_MARK,
    VIRTUAL_DEVICES,
    Case,
    Devices,
    Environment,
    Job,
    Outcome,
    Probe,
    ProbeResult,
    file_name,
)
from xlapatch.suite.probes import Observation, Shows
from xlapatch.suite.sharding.check import Arrays, Findings, check, xla_failure
from xlapatch.suite.sharding.step import Setting, Step, Target

_PLUGIN = re.compile(r"jax[-_](cuda|rocm)\d*[-_](pjrt|plugin)")
_SHIPPED = Path(__file__).parent


def run(job: Job, rank: int) -> None:
    target = _connect(job, rank)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # jax.distributed takes it for a notice, and carries on.
    faulthandler.register(signal.SIGTERM, chain=True)
    job.emit(rank, "environment", asdict(_environment(target)))
    _run_pytest(job, rank, target)


def _connect(job: Job, rank: int) -> Target:
    if job.plugin and _quick_build().get("fingerprint") != job.plugin:
        found = _quick_build().get("version", "stock code")
        hint = "Run `xlapatch build --quick --install` again."
        raise Unavailable(f"JAX runs on {found}, and not on the quick build {job.plugin}", hint)
    target = _target(job, rank)
    if (joined := len({device.process_index for device in jax.devices()})) < job.devices.processes:
        message = f"only {joined} of the {job.devices.processes} processes joined, so each would be tested alone"
        raise Unavailable(message, "Use one process, or a jaxlib whose devices can work across processes.")
    return target


def _quick_build() -> dict[str, str]:
    """Return what the plugin of a quick build has reported, if JAX runs on one."""
    return dict(getattr(sys.modules.get("xlapatch_quick"), "loaded", {}))


def _target(job: Job, rank: int) -> Target:
    wanted = job.devices
    each = max(1, (wanted.count or VIRTUAL_DEVICES) // wanted.processes)
    jax.config.update("jax_num_cpu_devices", each)
    if wanted.target == "gpu-compile":
        return _described_gpus(wanted.gpu_config, each)
    if wanted.processes > 1:
        _join(job, rank)
    if wanted.target != "cpu":
        try:
            return _real_gpus(wanted)
        except RuntimeError as error:
            if wanted.target == "gpu":
                hint = "Run where there is one, with JAX's GPU plugin. --target cpu,gpu-compile needs no GPU."
                raise Unavailable(f"JAX finds no GPU: {error}", hint) from None
    return Target(tuple(jax.devices("cpu")))


def _environment(target: Target) -> Environment:
    kind, plugins = "cpu", {}
    if target.gpu:
        kind = "gpu" if target.runs else "gpu-compile"
        plugins = {
            one.name: one.version for one in importlib.metadata.distributions() if _PLUGIN.fullmatch(one.name or "")
        }
    return Environment(
        python=sys.executable,
        jax=jax.__version__,
        jaxlib=jaxlib.version.__version__,
        plugins=plugins,
        target=kind,
        device_kind=target.devices[0].device_kind,
        devices=len(target.devices),
        processes=jax.process_count(),
        xla_flags=os.environ.get("XLA_FLAGS", ""),
        build=_quick_build().get("version"),
        wheel=_quick_build().get("wheel"),
    )


def _join(job: Job, rank: int) -> None:
    wanted = job.devices
    own = wanted.gpus_of(rank, os.environ)
    if wanted.slurm:
        jax.distributed.initialize(local_device_ids=own, cluster_detection_method="slurm")
        return
    # JAX has no setting for this, and CPU collectives would otherwise listen on the host's public address.
    bindings: Any = sys.modules.get("jaxlib._jax")
    if hasattr(bindings, "make_gloo_tcp_collectives"):
        bindings.make_gloo_tcp_collectives = functools.partial(bindings.make_gloo_tcp_collectives, hostname="127.0.0.1")
    elif wanted.target != "gpu":
        raise Unavailable("this JAX's CPU collectives cannot be kept to loopback", "Drop --processes.")
    jax.distributed.initialize(job.coordinator, wanted.processes, rank, own, coordinator_bind_address=job.coordinator)


def _real_gpus(wanted: Devices) -> Target:
    gpus = jax.devices("gpu")
    if len(gpus) < (wanted.count or 0):
        raise Unavailable(f"JAX finds {len(gpus)} of the {wanted.count} GPUs asked for", "Lower --devices, or drop it.")
    return Target(tuple(gpus[: wanted.count]))


def _described_gpus(config: str, count: int) -> Target:
    platform = "rocm" if re.search(r'platform_name:\s*"ROCM"', config) else "cuda"
    try:
        topology = topologies.get_topology_desc("suite", platform, target_config=config, topology=f"1x1x{count}")
    except (RuntimeError, ValueError) as error:
        if "target_config" in str(error):
            hint = "Take it from the XLA revision that this jaxlib was built from."
            raise BadInput(f"this jaxlib cannot read the GPU's description: {error}", hint) from None
        hint = f"Install JAX's {platform} plugin there. For CUDA, xlapatch's extra `gpu-compile` has it."
        if _quick_build():
            hint = "Run `xlapatch build --quick --backend cuda --install`."
        raise Unavailable(f"{sys.executable} has no GPU compiler: {error}", hint) from None
    return Target(tuple(topology.devices), runs=False)


def _run_pytest(job: Job, rank: int, target: Target) -> None:
    # Capturing only Python's streams lets XLA's last words reach the log.
    options = ["--capture=sys", "--tb=short", "--color=no", "--continue-on-collection-errors", "-qq"]
    options += ["-k", f" {job.keyword}"]  # With the space, no expression passes for an option.
    options += ["-p", "no:cacheprovider", "-p", "no:faulthandler", "-o", "addopts="]
    if job.tests:
        options += [f"--rootdir={job.root}", *job.tests]
    else:
        # Any other import mode would put the folder that holds xlapatch on `sys.path`.
        options += ["--import-mode=importlib", "-c", os.devnull, f"--rootdir={_SHIPPED}", f"--confcutdir={_SHIPPED}"]
        options += [str(_SHIPPED / "sweep.py"), str(_SHIPPED / "steps.py")]
        if job.probes:
            options.append(str(_SHIPPED / "patches.py"))
    with contextlib.redirect_stdout(output := io.StringIO()), contextlib.redirect_stderr(output):
        code = pytest.main(options, [PytestPlugin(job, rank, target)])
    text = output.getvalue().strip()
    if code == pytest.ExitCode.USAGE_ERROR:
        hint = "Correct the tests that the manifest lists."
        if "'-k'" in text:
            hint = "Correct the -k expression."
        raise BadInput(text.rpartition("ERROR: ")[2], hint)
    if code in (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.INTERRUPTED):
        sys.exit(text)


class Recorder:
    """The `recorder` fixture: makes a check, keeps what it found for the report, and fails the case if it must."""

    def __init__(self, name: str, target: Target, job: Job, rank: int) -> None:
        self.case = Case(name, Outcome.PASSED)
        self._target = target
        self._hlo = Path(job.folder, f"{file_name(name)}.hlo")
        self._saves = rank == 0
        self.script = job.script(rank)
        """Takes the lines that reproduce what the case does next. They are shown if it fails, or the process dies."""
        self.script.unlink(missing_ok=True)

    def check(self, step: Step, setting: Setting, reference: Arrays | None = None) -> None:
        """Hold `step` to its formula, its shardings and a single-device run."""
        self.record(check(step, setting, self._target, reference))

    def record(self, findings: Findings) -> None:
        if self._saves:
            self._hlo.write_text(findings.text, encoding="utf-8")
        self.case.measures = findings.measures
        self.case.differences = tuple(dict.fromkeys(findings.differences))
        self.case.hlo = str(self._hlo)
        if findings.faults:
            pytest.fail("\n".join([*findings.faults, f"HLO: {self._hlo}"]), pytrace=False)

    def judge(self, probe: Probe, seen: Observation) -> None:
        expected = Shows.PATCHED if probe.patched else Shows.STOCK
        self.case.probe = ProbeResult(probe.patch, seen.shows, expected, seen.evidence)
        if seen.shows is Shows.UNKNOWN:
            pytest.skip(f"cannot tell: {seen.evidence}")
        if self.case.probe.missing:
            message = f"expected the effect of {probe.patch}\nfound stock behaviour: {seen.evidence}\n"
            pytest.fail(message + "Check that this jaxlib was built with the patch.", pytrace=False)


class PytestPlugin:
    def __init__(self, job: Job, rank: int, target: Target) -> None:
        self._job = job
        self._rank = rank
        self._target = target
        self._emit = functools.partial(job.emit, rank)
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
        self._recorder = Recorder(name, self._target, self._job, self._rank)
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
            raise pytest.fail.Exception(xla_failure(error), pytrace=False) from None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        case = self._recorder.case
        if not report.passed and case.outcome != Outcome.FAILED:
            case.outcome, case.message = _verdict(report)
            if report.failed:
                case.message += self._job.reproduction(self._rank)
        case.seconds += report.duration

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
