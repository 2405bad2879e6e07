"""What is known of one night. nights.json and report.json hold these types, so their fields may be added to only."""

from dataclasses import dataclass, field
from enum import StrEnum

from xlapatch.series.findings import CommitInfo

STAGES = ("fetch", "status", "flags", "apply", "check", "build", "test", "report")


class State(StrEnum):
    PASSED = "passed"
    PARTIAL = "partial"
    """Nothing failed, but not all was tried: files that cannot be checked, or tests on stock jaxlib."""
    ATTENTION = "attention"
    FAILED = "failed"
    NETWORK = "network"
    TIMED_OUT = "timed-out"
    UNAVAILABLE = "unavailable"
    INTERRUPTED = "interrupted"
    NOT_RUN = "not-run"

    @property
    def is_answer(self) -> bool:
        """Whether the stage got far enough to say something of the series."""
        return self in (State.PASSED, State.PARTIAL, State.ATTENTION, State.FAILED)

    @property
    def exit_code(self) -> int:
        if self in (State.ATTENTION, State.FAILED):
            return 1
        return 0 if self.is_answer or self is State.NOT_RUN else 3


@dataclass(frozen=True)
class Stage:
    state: State = State.NOT_RUN
    summary: str = "It was not asked for."
    findings: tuple[str, ...] = ()
    output: str = ""
    """The first error, as it was printed."""
    seconds: float | None = None
    attempts: int = 0


@dataclass(frozen=True)
class Patch:
    name: str
    verdict: str
    summary: str
    responsible: CommitInfo | None


@dataclass(frozen=True)
class Night:
    id: str
    started: str
    series: str
    """Its digest."""
    follows: str
    base: str
    xla: CommitInfo | None = None
    jax: CommitInfo | None = None
    stages: dict[str, Stage] = field(default_factory=lambda: dict.fromkeys(STAGES, Stage()))
    pending: tuple[str, ...] = ()
    """The stages that a call was asked for and has not finished."""
    patches: tuple[Patch, ...] = ()
    failed_tests: tuple[str, ...] = ()

    @property
    def exit_code(self) -> int:
        return exit_code_of([stage.state for stage in self.stages.values()])


def exit_code_of(states: list[State]) -> int:
    codes = {state.exit_code for state in states}
    return 1 if 1 in codes else max(codes, default=0)
