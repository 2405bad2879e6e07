"""Sets the process up, and reports whatever keeps it from running the cases."""

import faulthandler
import functools
import importlib
import json
import os
import signal
import sys
import threading
import time
from dataclasses import asdict
from pathlib import Path

from xlapatch.errors import Unavailable, XlapatchError
from xlapatch.suite.job import Job
from xlapatch.system.store import from_json


def main(job_file: str, rank: int) -> None:
    job = from_json(Job, json.loads(Path(job_file).read_text()))

    emit = functools.partial(_emit, job, rank)
    _end_with_supervisor()
    faulthandler.enable()
    try:
        _require("jax", "Install the jaxlib to test, or pick another environment with --python.")
        _require("pytest", "Install xlapatch with its extra, `suite`.")
        from xlapatch.suite.worker import backend, session

        target = backend.connect(job, rank)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # jax.distributed takes it for a notice, and carries on.
        faulthandler.register(signal.SIGTERM, chain=True)
        emit("environment", asdict(backend.describe(target)))
        session.run(job, rank, target, emit)
    except XlapatchError as error:
        emit("error", {"exit": error.exit_code, "message": str(error), "hint": error.problems[0].hint})


def _emit(job: Job, rank: int, event: str, data: object) -> None:
    """Report, and wait until every process has. One that ran ahead would pair its collectives with another case's."""
    with job.events(rank).open("a") as stream:
        stream.write(json.dumps({"event": event, "data": data}) + "\n")
    said = job.events(rank).read_bytes().count(b"\n")
    for other in range(job.devices.processes):
        while job.events(other).read_bytes().count(b"\n") < said:
            time.sleep(0.01)


def _require(package: str, hint: str) -> None:
    try:
        importlib.import_module(package)
    except (ImportError, RuntimeError) as error:  # JAX raises the second for a jaxlib of the wrong version.
        raise Unavailable(f"{sys.executable} cannot import {package}: {error}", hint) from None


def _end_with_supervisor() -> None:
    """The supervisor holds the other end of standard input, and never writes to it."""
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def watch() -> None:
        os.read(pipe, 1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
