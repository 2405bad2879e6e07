"""What a worker is told, and what it answers. All of it travels as JSON, in files.

The field names of the answers are those of `xlapatch test --json`.
"""

import hashlib
import json
import re
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path

from xlapatch.suite.probes import Shows

TARGETS = ("cpu", "gpu", "gpu-compile")
VIRTUAL_DEVICES = 8
TIMEOUT = 120
GPU_TIMEOUT = 900
"""On a GPU, compiling a case includes autotuning, which builds and times many kernels for each product."""
_VISIBLE = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
REPRODUCE = "To reproduce it:"
"""In a failure's message, what follows this line is a script."""
CASE_MARK = "== xlapatch: "
"""Followed by a case's name, this line in the log comes before whatever that case prints."""


@dataclass(frozen=True)
class Devices:
    target: str | None = None
    """One of `TARGETS`. None picks "gpu" if there is one, and "cpu" otherwise."""
    count: int | None = None
    """Over all processes."""
    processes: int = 1
    slurm: bool = False
    gpu_config: str = ""
    """For "gpu-compile", the text of XLA's description of the GPU."""

    def gpus_of(self, rank: int, environment: Mapping[str, str]) -> list[int]:
        """List the GPUs that a process takes, numbered as it sees them."""
        each = (self.count or self.processes) // self.processes
        turn = rank
        if self.slurm:
            turn = int(environment["SLURM_LOCALID"])
            # Slurm may show a task all of its node's GPUs, some of them, or only its own. They are numbered from 0.
            binding = environment.get("SLURM_GPU_BIND", "") + environment.get("SLURM_TRES_BIND", "")
            if visible := next(filter(None, map(environment.get, _VISIBLE)), None):
                turn %= max(1, len(visible.split(",")) // each)
            elif "SLURM_GPUS_PER_TASK" in environment and "none" not in binding:
                turn = 0
        return list(range(each * turn, each * (turn + 1)))


@dataclass(frozen=True)
class Probe:
    patch: str
    source: str | None
    """A shipped probe's name, or `/path/file.py:function`. None when the patch has no probe."""
    patched: bool = False
    """Whether the jaxlib is said to have the patch."""


@dataclass(frozen=True)
class Job:
    folder: str
    devices: Devices
    keyword: str
    probes: tuple[Probe, ...]
    tests: tuple[str, ...]
    """The user's tests. A job that has none runs the shipped cases."""
    root: str
    done: tuple[str, ...] = ()
    """The cases to leave out, such as those that an earlier worker got through."""
    coordinator: str | None = None
    plugin: str | None = None
    """The fingerprint that the plugin must report, if the Python is said to hold a quick build."""

    def events(self, rank: int) -> Path:
        """Return the file to which a process appends what happens, as a JSON object a line."""
        return Path(self.folder, f"events-{rank}.jsonl")

    def said(self, rank: int) -> list[bytes]:
        """Return the whole lines of that file. It is opened anew, so that a network disk shows what is new."""
        return self.events(rank).read_bytes().split(b"\n")[:-1]

    def emit(self, rank: int, event: str, data: object) -> None:
        """Report, and wait until every process has. One that ran ahead would mix up two cases' collectives."""
        with self.events(rank).open("a") as stream:
            stream.write(json.dumps({"event": event, "data": data}) + "\n")
        count = len(self.said(rank))
        for other in range(self.devices.processes):
            while len(self.said(other)) < count:
                time.sleep(0.01)

    def script(self, rank: int) -> Path:
        """Return the file in which a process leaves the lines of JAX that reproduce what it is about to run."""
        return Path(self.folder, f"script-{rank}.py")

    def reproduction(self, rank: int) -> str:
        """Return the end of a failure's message, if the case has left such lines."""
        if self.script(rank).is_file():
            return f"\n{REPRODUCE}\n{self.script(rank).read_text()}"
        return ""

    def save(self) -> Path:
        path = Path(self.folder, "job.json")
        path.write_text(json.dumps(asdict(self)))
        return path


def file_name(case: str) -> str:
    """Turn a case's name into that of a file. No two cases get the same."""
    tidy = re.sub(r"[^A-Za-z0-9_.-]+", "_", case)[-100:]
    if tidy == case:
        return case
    return f"{tidy}-{hashlib.sha256(case.encode()).hexdigest()[:8]}"


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Traffic:
    """All of a program's collectives of one kind, inside loops or outside them."""

    kind: str
    in_loop: bool
    count: int
    bytes: int


@dataclass(frozen=True)
class Measures:
    collectives: tuple[Traffic, ...]
    peak_bytes: int | None
    compile_seconds: float
    step_seconds: float | None

    @property
    def count(self) -> int:
        return sum(kind.count for kind in self.collectives)

    @property
    def bytes(self) -> int:
        return sum(kind.bytes for kind in self.collectives)


@dataclass(frozen=True)
class ProbeResult:
    patch: str
    shows: Shows
    expected: Shows
    evidence: str

    @property
    def missing(self) -> bool:
        return (self.expected, self.shows) == (Shows.PATCHED, Shows.STOCK)

    @property
    def may_retire(self) -> bool:
        return (self.expected, self.shows) == (Shows.STOCK, Shows.PATCHED)


@dataclass
class Case:
    name: str
    outcome: Outcome
    message: str = ""
    """The diagnosis, or why it was skipped."""
    seconds: float = 0.0
    measures: Measures | None = None
    differences: tuple[str, ...] = ()
    """The known ways in which the program differs from its formula, or from NumPy."""
    hlo: str | None = None
    probe: ProbeResult | None = None
    broken_by: str | None = None
    """The patch whose `breaks` lets this case fail. It did fail, and counts as skipped."""
    hlo_diff: str | None = None
    """The file that shows how the optimised HLO differs from the baseline's, if it does."""

    @property
    def has_run(self) -> bool:
        return self.outcome != Outcome.SKIPPED or bool(self.broken_by)


@dataclass(frozen=True)
class Environment:
    python: str
    jax: str
    jaxlib: str
    plugins: dict[str, str]
    """The versions of the GPU plugin's packages, which hold the GPU compiler."""
    target: str
    device_kind: str
    devices: int
    processes: int
    xla_flags: str
    build: str | None = None
    """The version of the quick build whose plugin does the compiling, if there is one."""
    wheel: str | None = None
    """The TensorFlow wheel that it runs on."""
    commit: str | None = None
    """The commit of XLA that the build was made from, if it has a record."""
    distance: int = 0
    """How many commits that is after the series' base. It is negative for one before the base."""


@dataclass(frozen=True)
class Run:
    environment: Environment
    cases: tuple[Case, ...]

    def having(self, outcome: Outcome) -> list[Case]:
        return [case for case in self.cases if case.outcome == outcome]

    @property
    def probes(self) -> list[ProbeResult]:
        return [case.probe for case in self.cases if case.probe]

    @property
    def shows_something(self) -> bool:
        return any(case.has_run for case in self.cases)

    @property
    def tally(self) -> dict[Outcome, int]:
        return {outcome: len(self.having(outcome)) for outcome in Outcome}
