"""Starts a worker, and reports whatever keeps it from running the cases.

It is run as a script by a Python that need not have xlapatch or pytest: `boot.py LENT JOB [RANK]`. LENT maps each
package that it may borrow to the folder that holds it. Only those names are looked up there. With the folder on
`sys.path` instead, a jaxlib beside them could stand in for the one under test. So xlapatch is imported late.
"""

import faulthandler
import importlib
import json
import os
import sys
import threading
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

_NEEDED = {
    "jax": "Install the jaxlib to test, or pick another environment with --python.",
    "pytest": "Install xlapatch with its extra, `suite`.",
}


class Lender:
    """An import hook that finds each of some packages in a folder of its own."""

    def __init__(self, folders: "dict[str, str]") -> None:
        self.folders = folders

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name not in self.folders:
            return None
        return PathFinder.find_spec(name, [self.folders[name]])


def boot(lent: str, job: str, rank: str = "") -> None:
    if sys.hexversion < 0x030B0000:
        sys.exit("The suite needs Python 3.11 or newer.")
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [folder for folder in sys.path if folder != here]
    folders = json.loads(lent)
    sys.meta_path.insert(0, Lender({"xlapatch": folders.pop("xlapatch")}))  # Always ours, to match the supervisor.
    sys.meta_path.append(Lender(folders))  # The environment's own pytest comes first.
    _end_with_supervisor()
    faulthandler.enable()
    _work(Path(job), int(rank or os.environ["SLURM_PROCID"]))


def _work(job_file: Path, rank: int) -> None:
    from xlapatch.errors import Unavailable, XlapatchError
    from xlapatch.suite.job import Job
    from xlapatch.system.store import from_json

    job = from_json(Job, json.loads(job_file.read_text()))
    try:
        for package, hint in _NEEDED.items():
            try:
                importlib.import_module(package)
            except (ImportError, RuntimeError) as error:  # JAX raises the second for a jaxlib of the wrong version.
                raise Unavailable(f"{sys.executable} cannot import {package}: {error}", hint) from None
        from xlapatch.suite.worker import session

        session.run(job, rank)
    except XlapatchError as error:
        job.emit(rank, "error", [error.exit_code, str(error), error.problems[0].hint])


def _end_with_supervisor() -> None:
    """Exit when standard input closes. The supervisor holds its other end, and never writes to it."""
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def watch() -> None:
        os.read(pipe, 1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


if __name__ == "__main__":
    boot(*sys.argv[1:])
