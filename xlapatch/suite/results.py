"""What a run found, and how it differs from a baseline's. The field names are those of `xlapatch test --json`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from xlapatch.errors import Refused, Unavailable
from xlapatch.suite.job import Devices
from xlapatch.suite.probes import Shows

NOISE = 1.5
"""Steps this small are timed roughly. A time has changed only if it grew or shrank by more than this factor."""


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
        return any(case.outcome != Outcome.SKIPPED or case.broken_by for case in self.cases)

    @property
    def tally(self) -> dict[Outcome, int]:
        return {outcome: len(self.having(outcome)) for outcome in Outcome}


@dataclass(frozen=True)
class SuiteReport:
    run: Run
    baseline: Run | None
    seconds: float
    folder: Path | None
    """Holds the HLO and the logs, if they were kept."""
    devices: Devices = field(default_factory=Devices)
    also: tuple["SuiteReport", ...] = ()
    """The reports on further targets."""
    untried: tuple[str, ...] = ()
    """Why each target that should have stood in for more GPUs did not."""
    stale_breaks: tuple[str, ...] = ()
    """A sentence for each pattern of `breaks` that broke nothing."""

    @property
    def parts(self) -> tuple["SuiteReport", ...]:
        return (self, *self.also)

    @property
    def probes(self) -> list[ProbeResult]:
        return [probe for part in self.parts for probe in part.run.probes]

    @property
    def exit_code(self) -> int:
        if any(part.run.having(Outcome.FAILED) for part in self.parts):
            return Refused.exit_code
        if any(part.run.shows_something for part in self.parts):
            return 0
        return Unavailable.exit_code

    @property
    def unproven(self) -> list[str]:
        """Say what the run could not show. A probe that can tell on one target need not on the others."""
        alone = (part.run.environment for part in self.parts if part.run.environment.devices == 1)
        lines = [f"On {one.target}, one device shards nothing: the models only compile and run." for one in alone]
        told = {probe.patch for probe in self.probes if probe.shows is not Shows.UNKNOWN}
        built = {probe.patch: probe.evidence for probe in self.probes if probe.expected is Shows.PATCHED}
        for patch, why in built.items():
            if patch not in told:
                lines.append(f"The probe of {patch} cannot tell whether it has its effect: {why}.")
        return [*lines, *self.untried]

    @property
    def state(self) -> str:
        """One of passed, partial, failed and unavailable, as for a stage of the nightly job."""
        if self.exit_code == Refused.exit_code:
            return "failed"
        if self.exit_code:
            return "unavailable"
        if self.unproven:
            return "partial"
        return "passed"


@dataclass(frozen=True)
class Pair:
    """One case, on the baseline and on the jaxlib under test."""

    before: Case
    after: Case

    @property
    def changed(self) -> list[str]:
        """The names of the fields that differ."""
        return list(self._changes())

    def _changes(self) -> Iterator[str]:
        before, after = self.before, self.after
        if before.outcome != after.outcome:
            yield "outcome"
        if before.probe and after.probe and before.probe.shows != after.probe.shows:
            yield "probe"
        if before.measures and after.measures:
            for name in ("collectives", "peak_bytes"):
                if getattr(before.measures, name) != getattr(after.measures, name):
                    yield name
            for name in ("compile_seconds", "step_seconds"):
                times = getattr(before.measures, name), getattr(after.measures, name)
                if all(times) and max(times) > NOISE * min(times):
                    yield name
        if after.hlo_diff:
            yield "hlo"


def pairs(baseline: Run, tested: Run) -> list[Pair]:
    earlier = {case.name: case for case in baseline.cases}
    return [Pair(earlier[case.name], case) for case in tested.cases if case.name in earlier]
