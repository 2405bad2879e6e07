"""Gets every case of a job run, whatever XLA does to the processes that run them.

Workers take the cases in order and in step: each reports its environment, the names of the cases, and then each case.
When one dies or goes quiet, the case at hand fails with what the log says, and new workers take up the rest.
"""

import contextlib
import importlib.util
import json
import re
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from xlapatch.errors import BadInput, Unavailable, XlapatchError
from xlapatch.suite.job import CASE_MARK, GPU_TIMEOUT, TIMEOUT, Case, Environment, Job, Outcome, Run
from xlapatch.suite.plan import SuitePlan
from xlapatch.system.processes import find_python, stop
from xlapatch.system.store import from_json
from xlapatch.system.text import decode

_BOOT = Path(__file__).with_name("worker") / "boot.py"
_LENT = ("xlapatch", "pytest", "_pytest", "py", "pluggy", "iniconfig", "packaging", "pygments")
"""All pure Python, so another interpreter can import them from where they lie."""

_ENVIRONMENT, _NAMES, _FIRST_CASE = range(3)
"""The numbers of a worker's reports."""
_POLL_SECONDS = 0.05
_START_SECONDS = 300
"""The least time allowed for starting: a cold import of JAX and CUDA from a network disk is slow."""
_GRACE_SECONDS = 10
"""For the other processes to finish a case that one has failed, and for all to exit."""
_LINES = 12
_ERRORS = {kind.exit_code: kind for kind in (BadInput, Unavailable)}
_STACK = re.compile(r"^(?:Fatal Python error|Current thread|Thread 0x|Stack \(most recent)", re.MULTILINE)
_NOISE = re.compile(rf"\s*$|\s+@ |\*\*\* |{CASE_MARK}|.*(GSPMD sharding propagation is going|Involuntary full remat)")
_FRAME = re.compile(r'^ +File "(.*)", line (\d+) in (\S+)', re.MULTILINE)
_THREAD = re.compile(r"^(?:Current thread|Thread) 0x", re.MULTILINE)


class _Stopped(Exception):
    """The workers died, or said nothing for too long."""


def supervise(job: Job, plan: SuitePlan, tell: Callable[[Case, int], None]) -> Run:
    """Run the job with the plan's Python. `tell` gets each case as it ends, and how many are left."""
    supervisor = _Supervisor(job, plan, tell)
    try:
        while not supervisor.environment or supervisor.left:
            supervisor.attempt()
    except XlapatchError as error:
        if not supervisor.environment or not (supervisor.cases or job.tests):
            raise
        # Cases have run by now, the shipped ones at least, and their results are worth more than the error.
        for name in supervisor.left or ["collection"]:
            supervisor.cases.append(Case(name, Outcome.FAILED, f"not run: {error}"))
    return Run(supervisor.environment, tuple(supervisor.cases))


def seconds_for_a_case(given: float | None, environment: Environment) -> float:
    return given or (GPU_TIMEOUT if environment.target == "gpu" else TIMEOUT)


class _Supervisor:
    def __init__(self, job: Job, plan: SuitePlan, tell: Callable[[Case, int], None]) -> None:
        self._job, self._plan, self._tell = job, plan, tell
        self._python = find_python(plan.python)
        self._log = Path(job.folder, "log.txt")
        self._log.parent.mkdir(parents=True, exist_ok=True)
        self._log.write_bytes(b"")
        self._workers: list[subprocess.Popen[bytes]] = []
        self._reports: list[Any] = []  # What the workers have said of the step at hand.
        self.environment: Environment | None = None
        self.cases: list[Case] = []
        self.left: list[str] = []

    def attempt(self) -> None:
        """Start workers on the cases that are left, and follow them until they finish or stop."""
        log_start, name = self._log.stat().st_size, ""
        try:
            with self._started():
                patience = max(self._plan.timeout or 0, _START_SECONDS)
                self._wait_for(_ENVIRONMENT, patience)
                self.environment = self.environment or from_json(Environment, self._reports[0])
                self._wait_for(_NAMES, patience)
                if any(names != self._reports[0] for names in self._reports):
                    hint = "Give them the same names and order in each."
                    raise BadInput("the processes collected different tests", hint)
                self.left = self._reports[0]
                for step in range(_FIRST_CASE, _FIRST_CASE + len(self.left)):
                    name = self.left[0]
                    self._wait_for(step, seconds_for_a_case(self._plan.timeout, self.environment))
                    self._finish(self._failure() or from_json(Case, self._reports[0]))
                for worker in self._workers:
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        worker.wait(_GRACE_SECONDS)
        except _Stopped as stopped:  # By now the workers have gone, so the log is whole.
            log = decode(self._log.read_bytes()[log_start:], "replace")
            if not name:
                raise _death_at_start(self._python, str(stopped), log) from None
            case = self._failure() or Case(name, Outcome.FAILED)  # One process may have failed it in good order.
            death = f"{_death_in_case(name, str(stopped), log)}\nlog: {self._log}{self._job.reproduction(0)}"
            case.message = f"{case.message}\n{death}".lstrip()
            self._finish(case)

    @contextlib.contextmanager
    def _started(self) -> Iterator[None]:
        """Start one worker, several over loopback, or Slurm's tasks. None outlives the block."""
        job = replace(self._job, done=(*self._job.done, *(case.name for case in self.cases)))
        processes = job.devices.processes
        if processes > 1 and not job.devices.slurm:
            job = replace(job, coordinator=f"127.0.0.1:{_free_port()}")
        command = [self._python, str(_BOOT), json.dumps(_lent_folders()), str(job.save())]
        commands = [[*command, str(rank)] for rank in range(processes)]
        if job.devices.slurm:
            commands = [["srun", f"--ntasks={processes}", "--kill-on-bad-exit=1", "--export=ALL", *command]]
        for rank in range(processes):
            job.events(rank).write_bytes(b"")
        variables, self._workers = _variables(job, self._plan.variables), []
        with self._log.open("ab") as log, contextlib.ExitStack() as stack:
            for words in commands:
                # A worker ends itself when its standard input closes, so even SIGKILL here leaves none behind.
                worker = subprocess.Popen(
                    words, stdin=subprocess.PIPE, stdout=log, stderr=log, env=variables, start_new_session=True
                )
                assert worker.stdin
                stack.enter_context(worker.stdin)
                stack.callback(stop, worker)  # At its SIGTERM, a worker logs where it stood, and srun ends its tasks.
                self._workers.append(worker)
            yield

    def _wait_for(self, step: int, seconds: float) -> None:
        """Wait until every process has made its report with this number."""
        start, ranks = time.monotonic(), range(self._job.devices.processes)
        while True:
            codes = [worker.poll() for worker in self._workers]  # Before reading, so that no last word is missed.
            events = [json.loads(line) for rank in ranks for line in self._job.said(rank)[step : step + 1]]
            self._reports = [event["data"] for event in events]
            for event in events:
                if event["event"] == "error":
                    code, message, hint = event["data"]
                    raise _ERRORS[code](message, hint)
            if len(events) == len(ranks):
                return
            if any(codes) or None not in codes:
                raise _Stopped(_ending(next(filter(None, codes), 0)))
            if step >= _FIRST_CASE and seconds != _GRACE_SECONDS and self._failure():
                start, seconds = time.monotonic(), _GRACE_SECONDS
            if time.monotonic() > start + seconds:
                raise _Stopped(f"was stopped after {seconds:g} s without an answer")
            time.sleep(_POLL_SECONDS)

    def _failure(self) -> Case | None:
        return next((from_json(Case, case) for case in self._reports if case["outcome"] == Outcome.FAILED), None)

    def _finish(self, case: Case) -> None:
        self.cases.append(case)
        del self.left[0]
        self._tell(case, len(self.left))


def _variables(job: Job, given: Mapping[str, str]) -> dict[str, str]:
    variables = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **given, "JAX_ENABLE_COMPILATION_CACHE": "false"}
    variables.pop("PYTEST_ADDOPTS", None)
    if job.devices.target in ("cpu", "gpu-compile"):
        variables["JAX_PLATFORMS"] = "cpu"
    elif "cpu" not in (variables.get("JAX_PLATFORMS") or "cpu").split(","):
        variables["JAX_PLATFORMS"] += ",cpu"  # Some probes use the CPU compiler.
    if job.coordinator:
        variables["no_grpc_proxy"] = "127.0.0.1"
    if not job.tests:
        variables |= {"JAX_ENABLE_X64": "false", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": ""}
    return variables


def _lent_folders() -> dict[str, str]:
    """Map each package that a worker may borrow to the folder that holds it."""
    origins = {name: Path(spec.origin) for name in _LENT if (spec := importlib.util.find_spec(name)) and spec.origin}
    return {name: str(file.parents[file.stem == "__init__"]) for name, file in origins.items()}


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return int(holder.getsockname()[1])


def _ending(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    return f"was killed by signal {-code} ({signal.strsignal(-code)})"


def _death_in_case(name: str, how: str, log: str) -> str:
    """Tell, from the log, what a worker was doing when it died in the case `name`."""
    own = log.partition(f"{CASE_MARK}{name}\n")[2]
    lines = [f"a process {how}", *(f"  {line}" for line in _last_words(own))]
    # faulthandler prints the main thread last, with its innermost frame first. Only the first crash matters.
    threads = _THREAD.split(own.partition("\nExtension modules: ")[0])[1:]
    if threads and (frame := _FRAME.search(threads[-1])):
        lines.append(f"Python was in {frame[3]}, at {frame[1]}:{frame[2]}")
    return "\n".join(lines)


def _death_at_start(python: str, how: str, log: str) -> XlapatchError:
    words = "".join(f"\n    {line}" for line in _last_words(log))
    message = f"{python} {how} before the first case{words}"
    if "XLA_FLAGS" in words:
        return BadInput(message, "Correct XLA_FLAGS for this jaxlib.")
    return Unavailable(message, "Check that this Python can run: import jax; jax.devices()")


def _last_words(log: str) -> list[str]:
    return [line for line in _STACK.split(log)[0].splitlines() if not _NOISE.match(line)][-_LINES:]
