"""Starts and stops the processes of one job: alone, several over loopback, or through Slurm."""

import contextlib
import importlib.util
import json
import os
import shutil
import socket
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO

from xlapatch.errors import BadInput, Unavailable
from xlapatch.suite.job import Devices, Job
from xlapatch.system.processes import find_python, stop

_BOOT = Path(__file__).with_name("worker") / "boot.py"
_LENT = ("xlapatch", "pytest", "_pytest", "py", "pluggy", "iniconfig", "packaging", "pygments")
"""All pure Python, so another interpreter can import them from where they lie."""

Workers = list["subprocess.Popen[bytes]"]


class Launcher:
    def __init__(self, python: str, devices: Devices, variables: Mapping[str, str | None]) -> None:
        check_devices(devices)
        self.python = find_python(python)
        self._variables = variables

    @contextlib.contextmanager
    def start(self, job: Job, log: IO[bytes]) -> Iterator[Workers]:
        """The running processes. None outlives the block."""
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
        wanted = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **os.environ, **self._variables}
        environment = {name: value for name, value in wanted.items() if value is not None}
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


def slurm_tasks(wanted: int | None) -> int:
    """How many processes to start in the current Slurm allocation."""
    if "SLURM_JOB_ID" not in os.environ:
        raise Unavailable("--slurm needs an allocation", "Run this from an sbatch script, or under salloc.")
    if os.environ.get("SLURM_PROCID", "0") != "0":
        raise BadInput("--slurm starts its own tasks", "Run it once, without srun in front.")
    return int(wanted or os.environ.get("SLURM_NTASKS") or os.environ.get("SLURM_JOB_NUM_NODES", 1))


def check_devices(devices: Devices) -> None:
    """Raise if the suite cannot be started on these devices."""
    if devices.target == "gpu-compile" and (devices.processes > 1 or devices.slurm):
        raise BadInput("gpu-compile runs nothing, so it has no use for more processes", "Give --devices alone.")
    if devices.target == "gpu-compile" and not devices.gpu_config.strip():
        raise BadInput("the GPU's description is empty", "Give --gpu one of XLA's .txtpb files.")
    if devices.count and devices.count % devices.processes:
        message = f"{devices.count} devices cannot be shared equally among {devices.processes} processes"
        raise BadInput(message, "Make --devices a multiple of --processes.")
    if devices.slurm and not shutil.which("srun"):
        raise Unavailable("srun is not on the PATH", "Use --slurm on a Slurm cluster, from sbatch or salloc.")


def _lent_folders() -> dict[str, str]:
    origins = {name: Path(spec.origin) for name in _LENT if (spec := importlib.util.find_spec(name)) and spec.origin}
    return {name: str(file.parents[file.stem == "__init__"]) for name, file in origins.items()}


def _free_port() -> int:
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        return int(holder.getsockname()[1])


def _stop(worker: "subprocess.Popen[bytes]") -> None:
    """SIGTERM first: a worker then logs where it stood, and srun ends its tasks."""
    stop(worker)
    if worker.stdin:
        worker.stdin.close()
