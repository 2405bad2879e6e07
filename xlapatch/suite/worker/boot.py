"""Run as a script by a Python that need not have xlapatch or pytest: `boot.py LENT JOB [RANK]`.

LENT maps each package that it may borrow to the folder that holds it. Only those names are looked up there. With
the folder on `sys.path` instead, a jaxlib beside them could stand in for the one under test.
"""

import json
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder


class Lender:
    def __init__(self, folders: "dict[str, str]") -> None:
        self.folders = folders

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        return PathFinder.find_spec(name, [self.folders[name]]) if name in self.folders else None


def boot(lent: str, job: str, rank: str = "") -> None:
    if sys.hexversion < 0x030B0000:
        sys.exit("The suite needs Python 3.11 or newer.")
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [folder for folder in sys.path if folder != here]
    folders = json.loads(lent)
    sys.meta_path.insert(0, Lender({"xlapatch": folders.pop("xlapatch")}))  # Always ours, to match the supervisor.
    sys.meta_path.append(Lender(folders))  # The environment's own pytest comes first.

    from xlapatch.suite.worker.main import main

    main(job, int(rank or os.environ["SLURM_PROCID"]))


if __name__ == "__main__":
    boot(*sys.argv[1:])
