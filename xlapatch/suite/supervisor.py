"""Gets every case of a job run, whatever XLA does to the processes that run them.

Workers take the cases in order and in step, and report each. When one dies or goes quiet, the first case that is not
yet reported fails with what the log says, and new workers take up the rest.
"""

import contextlib
import importlib.util
import json
import os
import re
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

from xlapatch.errors import BadInput, Unavailable, XlapatchError
from xlapatch.suite.job import CASE_MARK, GPU_TIMEOUT, TIMEOUT, Case, Environment, Job, Outcome, Run
from xlapatch.system.processes import find_python, stop
from xlapatch.system.store import from_json
from xlapatch.system.text import decode

_BOOT = Path(__file__).with_name("worker") / "boot.py"
_LENT = ("xlapatch", "pytest", "_pytest", "py", "pluggy", "iniconfig", "packaging", "pygments")
"""All pure Python, so another interpreter can import them from where they lie."""

Workers = list[subprocess.Popen[bytes]]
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


class Launcher:
    """Starts the workers of a job: alone, several over loopback, or through Slurm."""

    def __init__(self, python: str, variables: Mapping[str, str]) -> None:
        self.python = find_python(python)
        self._variables = variables

    @contextlib.contextmanager
    def start(self, job: Job, log: IO[bytes]) -> Iterator[Workers]:
        """Start the processes. None outlives the block."""
        processes = job.devices.processes
        if processes > 1 and not job.devices.slurm:
            job = replace(job, coordinator=f"127.0.0.1:{_free_port()}")
        command = [self.python, str(_BOOT), json.dumps(_lent_folders()), str(job.save())]
        if job.devices.slurm:
            commands = [["srun", f"--ntasks={processes}", "--kill-on-bad-exit=1", "--export=ALL", *command]]
        else:
            commands = [[*command, str(rank)] for rank in range(processes)]
        environment = self._environment(job)
        with contextlib.ExitStack() as stack:
            workers = []
            for words in commands:
                # A worker ends itself when its standard input closes, so even SIGKILL here leaves none behind.
                worker = subprocess.Popen(
                    words, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment, start_new_session=True
                )
                stack.callback(_stop, worker)
                workers.append(worker)
            yield workers

    def _environment(self, job: Job) -> dict[str, str]:
        environment = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **self._variables}
        environment["JAX_ENABLE_COMPILATION_CACHE"] = "false"
        environment.pop("PYTEST_ADDOPTS", None)
        if job.devices.target in ("cpu", "gpu-compile"):
            environment["JAX_PLATFORMS"] = "cpu"
        elif "cpu" not in (environment.get("JAX_PLATFORMS") or "cpu").split(","):
            environment["JAX_PLATFORMS"] += ",cpu"  # Some probes use the CPU compiler.
        if job.coordinator:
            environment["no_grpc_proxy"] = "127.0.0.1"
        if not job.tests:
            environment |= {"JAX_ENABLE_X64": "false", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": ""}
        return environment


def _lent_folders() -> dict[str, str]:
    """Map each package that a worker may borrow to the folder that holds it."""
    origins = {name: Path(spec.origin) for name in _LENT if (spec := importlib.util.find_spec(name)) and spec.origin}
    return {name: str(file.parents[file.stem == "__init__"]) for name, file in origins.items()}


def _free_port() -> int:
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        return int(holder.getsockname()[1])


def _stop(worker: subprocess.Popen[bytes]) -> None:
    """SIGTERM first: a worker then logs where it stood, and srun ends its tasks."""
    stop(worker)
    if worker.stdin:
        worker.stdin.close()


@dataclass
class _Feed:
    """What one process has said so far."""

    path: Path
    offset: int = 0
    environment: Environment | None = None
    names: tuple[str, ...] | None = None
    cases: dict[str, Case] = field(default_factory=dict)

    def read(self) -> None:
        with self.path.open("rb") as stream:  # Opened anew, so that a network disk shows what is new.
            stream.seek(self.offset)
            lines = stream.read().split(b"\n")[:-1]
        for line in lines:
            self.offset += len(line) + 1
            self._take(**json.loads(line))

    def _take(self, event: str, data: Any) -> None:
        if event == "error":
            raise _ERRORS[data["exit"]](data["message"], data["hint"])
        if event == "environment":
            self.environment = from_json(Environment, data)
        elif event == "names":
            self.names = tuple(data)
        else:
            self.cases[data["name"]] = from_json(Case, data)


class _Stopped(Exception):
    """The workers died, or said nothing for too long."""


def supervise(job: Job, launcher: Launcher, timeout: float | None, tell: Callable[[Case, int], None]) -> Run:
    Path(job.folder).mkdir(parents=True, exist_ok=True)
    Path(job.folder, "log.txt").write_bytes(b"")
    environment: Environment | None = None
    cases: list[Case] = []
    left: list[str] = []
    while environment is None or left:
        attempt = _Attempt(replace(job, done=tuple(case.name for case in cases)), timeout)
        try:
            for case, left in attempt.run(launcher):
                cases.append(case)
                tell(case, len(left))
            left = attempt.left
        except XlapatchError as error:
            if not (environment or attempt.environment) or not (cases or job.tests):
                raise
            # Cases have run by now, the shipped ones at least, and their results are worth more than the error.
            cases += [Case(name, Outcome.FAILED, f"not run: {error}") for name in left or ["collection"]]
            left = []
        environment = environment or attempt.environment
    return Run(environment, tuple(cases))


class _Attempt:
    """One life of the workers."""

    def __init__(self, job: Job, timeout: float | None) -> None:
        self._job = job
        self._given_timeout = timeout
        self._feeds = [_Feed(job.events(rank)) for rank in range(job.devices.processes)]
        self._log = Path(job.folder, "log.txt")
        self._log_start = self._log.stat().st_size
        self.left: list[str] = []

    @property
    def environment(self) -> Environment | None:
        return next((feed.environment for feed in self._feeds if feed.environment), None)

    @property
    def _timeout(self) -> float:
        if self.environment and self.environment.target == "gpu":
            return self._given_timeout or GPU_TIMEOUT
        return self._given_timeout or TIMEOUT

    def run(self, launcher: Launcher) -> Iterator[tuple[Case, list[str]]]:
        """Yield each case as it ends, with the names that are left."""
        for feed in self._feeds:
            feed.path.write_bytes(b"")
        try:
            with self._log.open("ab") as log, launcher.start(self._job, log) as workers:
                yield from self._follow(workers)
        except _Stopped as stopped:  # By now the workers have gone, so the log is whole.
            text = decode(self._log.read_bytes()[self._log_start :], "replace")
            if not self.left:
                raise _death_at_start(launcher.python, str(stopped), text) from None
            name = self.left.pop(0)
            message = _death_in_case(name, str(stopped), text, os.fspath(self._log)) + self._job.reproduction(0)
            case = self._failure(name) or Case(name, Outcome.FAILED)  # One process may have failed it in good order.
            yield replace(case, message=f"{case.message}\n{message}".lstrip()), self.left

    def _follow(self, workers: Workers) -> Iterator[tuple[Case, list[str]]]:
        self._wait(workers, lambda: bool(self._collections()), max(self._timeout, _START_SECONDS))
        self.left = list(self._collections().pop())
        while self.left:
            self._wait(workers, lambda: self._all_ended() or bool(self._failure(self.left[0])), self._timeout)
            self._wait(workers, self._all_ended, _GRACE_SECONDS)
            name = self.left.pop(0)
            yield self._failure(name) or self._feeds[0].cases[name], self.left
        deadline = time.monotonic() + _GRACE_SECONDS
        while any(worker.poll() is None for worker in workers) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)

    def _collections(self) -> set[tuple[str, ...]]:
        return {feed.names for feed in self._feeds if feed.names is not None}

    def _all_ended(self) -> bool:
        return all(self.left[0] in feed.cases for feed in self._feeds)

    def _failure(self, name: str) -> Case | None:
        cases = (feed.cases.get(name) for feed in self._feeds)
        return next((case for case in cases if case and case.outcome == Outcome.FAILED), None)

    def _wait(self, workers: Workers, ready: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while True:
            codes = [worker.poll() for worker in workers]  # Before reading, so that no last word is missed.
            for feed in self._feeds:
                feed.read()
            if len(self._collections()) > 1:
                raise BadInput("the processes collected different tests", "Give them the same names and order in each.")
            if ready():
                return
            if any(codes) or None not in codes:
                raise _Stopped(_ending(next(filter(None, codes), 0)))
            if time.monotonic() > deadline:
                raise _Stopped(f"was stopped after {seconds:g} s without an answer")
            time.sleep(_POLL_SECONDS)


def _ending(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    return f"was killed by signal {-code} ({signal.strsignal(-code)})"


def _death_in_case(name: str, how: str, log: str, path: str) -> str:
    """Tell, from the log, what a worker was doing when it died in the case `name`."""
    own = log.partition(f"{CASE_MARK}{name}\n")[2]
    lines = [f"a process {how}", *(f"  {line}" for line in _last_words(own))]
    # faulthandler prints the main thread last, with its innermost frame first. Only the first crash matters.
    threads = _THREAD.split(own.partition("\nExtension modules: ")[0])[1:]
    if threads and (frame := _FRAME.search(threads[-1])):
        lines.append(f"Python was in {frame[3]}, at {frame[1]}:{frame[2]}")
    return "\n".join([*lines, f"log: {path}"])


def _death_at_start(python: str, how: str, log: str) -> XlapatchError:
    words = "".join(f"\n    {line}" for line in _last_words(log))
    message = f"{python} {how} before the first case{words}"
    if "XLA_FLAGS" in words:
        return BadInput(message, "Correct XLA_FLAGS for this jaxlib.")
    return Unavailable(message, "Check that this Python can run: import jax; jax.devices()")


def _last_words(log: str) -> list[str]:
    return [line for line in _STACK.split(log)[0].splitlines() if not _NOISE.match(line)][-_LINES:]
