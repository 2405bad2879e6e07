"""What a run found. The field names are those of `xlapatch test --json`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from xlapatch.errors import Refused, Unavailable
from xlapatch.suite.probes import Shows

Outcome = Literal["passed", "failed", "skipped"]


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


@dataclass(frozen=True)
class ProbeResult:
    patch: str
    shows: Shows
    expected: Literal["stock", "patched"]
    evidence: str

    @property
    def missing(self) -> bool:
        return (self.expected, self.shows) == ("patched", "stock")

    @property
    def may_retire(self) -> bool:
        return (self.expected, self.shows) == ("stock", "patched")


@dataclass(frozen=True)
class Case:
    name: str
    outcome: Outcome
    message: str = ""
    """The diagnosis, or why it was skipped."""
    seconds: float = 0.0
    measures: Measures | None = None
    differences: tuple[str, ...] = ()
    """Why the program differs from its formula, in the ways that are known."""
    hlo: str | None = None
    probe: ProbeResult | None = None

    @staticmethod
    def from_json(data: dict[str, Any]) -> "Case":
        measures, probe = data["measures"], data["probe"]
        if measures:
            collectives = tuple(Traffic(**traffic) for traffic in measures["collectives"])
            measures = Measures(**measures | {"collectives": collectives})
        data.update(measures=measures, probe=probe and ProbeResult(**probe), differences=tuple(data["differences"]))
        return Case(**data)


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


@dataclass(frozen=True)
class Run:
    environment: Environment
    cases: tuple[Case, ...]

    def having(self, outcome: Outcome) -> list[Case]:
        return [case for case in self.cases if case.outcome == outcome]

    @property
    def tally(self) -> dict[Outcome, int]:
        return {outcome: len(self.having(outcome)) for outcome in get_args(Outcome)}


@dataclass(frozen=True)
class Report:
    run: Run
    baseline: Run | None
    seconds: float
    folder: Path | None
    """Holds the HLO and the logs, if they were kept."""

    @property
    def exit_code(self) -> int:
        if self.run.having("failed"):
            return Refused.exit_code
        return 0 if self.run.having("passed") else Unavailable.exit_code
