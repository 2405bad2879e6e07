"""What is known of one night. nights.json and report.json hold these types, so their fields may be added to only."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Self

from xlapatch.carry.verdicts import StaleName, Suggestion, Verdict
from xlapatch.series.status.report import CommitInfo

QUICK_BUILD, QUICK_TEST = "quick-build", "quick-test"
STAGES = ("fetch", "status", "flags", "apply", "check", QUICK_BUILD, QUICK_TEST, "build", "install", "test", "report")


class StageState(StrEnum):
    PASSED = "passed"
    PARTIAL = "partial"
    """Nothing failed, but not all was tried: a file cannot be checked, or a probe cannot tell."""
    ATTENTION = "attention"
    FAILED = "failed"
    NETWORK = "network"
    TIMED_OUT = "timed-out"
    UNAVAILABLE = "unavailable"
    INTERRUPTED = "interrupted"
    MISSING = "missing"
    """The night expected it, and it had not begun when the report was written."""
    NOT_RUN = "not-run"

    @property
    def is_answer(self) -> bool:
        """Whether the stage got far enough to say something of the series."""
        return self in (StageState.PASSED, StageState.PARTIAL, StageState.ATTENTION, StageState.FAILED)

    @property
    def exit_code(self) -> int:
        if self in (StageState.ATTENTION, StageState.FAILED):
            return 1
        return 0 if self.is_answer or self is StageState.NOT_RUN else 3


@dataclass(frozen=True)
class Stage:
    state: StageState = StageState.NOT_RUN
    summary: str = "It was not asked for."
    findings: tuple[str, ...] = ()
    output: str = ""
    """The first error, as it was printed."""
    seconds: float | None = None
    attempts: int = 0


AWAITED = Stage(summary="It is expected, and has not run yet.")


@dataclass(frozen=True)
class NightPatch:
    name: str
    verdict: Verdict
    summary: str
    responsible: CommitInfo | None
    suggestion: Suggestion | None = None
    stale_names: tuple[StaleName, ...] = ()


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
    patches: tuple[NightPatch, ...] = ()
    failed_tests: tuple[str, ...] = ()
    expected: tuple[str, ...] = ()
    """The stages that some call was asked for or told to expect."""
    wheel: str | None = None
    """The TensorFlow wheel of the quick build."""
    wheel_xla: CommitInfo | None = None
    """The commit whose headers that wheel has. It may come before `xla`, unless the night follows the wheel."""
    failed_quick_tests: tuple[str, ...] = ()

    def exit_code(self, stages: Iterable[str] = STAGES) -> int:
        """Return the exit status that `stages` give. A stage that says no outweighs one that could not run."""
        codes = {self.stages[name].state.exit_code for name in stages}
        return 1 if 1 in codes else max(codes, default=0)

    def with_stage(self, name: str, stage: Stage) -> Self:
        return replace(self, stages={**self.stages, name: stage})

    def failures(self, stage: str) -> tuple[str, ...]:
        """List the cases that failed in a stage."""
        return {"test": self.failed_tests, QUICK_TEST: self.failed_quick_tests}.get(stage, ())

    def with_failures(self, stage: str, cases: tuple[str, ...]) -> Self:
        if stage == QUICK_TEST:
            return replace(self, failed_quick_tests=cases)
        return replace(self, failed_tests=cases) if stage == "test" else self

    def expecting(self, names: Iterable[str]) -> Self:
        wanted = {*self.expected, *names}
        stages = {name: AWAITED if name in wanted and it == Stage() else it for name, it in self.stages.items()}
        return replace(self, stages=stages, expected=tuple(name for name in STAGES if name in wanted))

    def closed(self) -> Self:
        """Return the night as it is reported, when it is too late for a stage that is still awaited."""
        missing = Stage(StageState.MISSING, "It was expected, and never began. Its job may have died or not started.")
        stages = {name: missing if stage == AWAITED else stage for name, stage in self.stages.items()}
        return replace(self, stages=stages).with_stage("report", Stage(StageState.PASSED, "Written."))
