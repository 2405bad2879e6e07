"""What is known of one night. nights.json and report.json hold these types, so their fields may be added to only."""

import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Self

from xlapatch.errors import Problem, Refused
from xlapatch.series.status.report import CommitInfo
from xlapatch.system.store import Format

STAGES = ("fetch", "status", "flags", "apply", "check", "build", "test", "report")
PAGE, SUMMARY, REPORT, JUNIT = _REPORTS = ("index.html", "summary.md", "report.json", "junit.xml")
STATUS_PAGE, REBASE_DIFF, WHEELS, TESTS_JUNIT = "status.html", "rebase.diff", "wheels", "tests.xml"
_HISTORY_FILE = "nights.json"
_REMEMBERED = 30
_ID = re.compile(r"\d{8}-\d{6}(-\d+)?")


class StageState(StrEnum):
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


@dataclass(frozen=True)
class NightPatch:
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
    patches: tuple[NightPatch, ...] = ()
    failed_tests: tuple[str, ...] = ()

    def exit_code(self, stages: Iterable[str] = STAGES) -> int:
        """Return the exit status that `stages` give. A stage that says no outweighs one that could not run."""
        codes = {self.stages[name].state.exit_code for name in stages}
        return 1 if 1 in codes else max(codes, default=0)

    def with_stage(self, name: str, stage: Stage) -> Self:
        return replace(self, stages={**self.stages, name: stage})


@dataclass(frozen=True)
class _History:
    nights: tuple[Night, ...]


class NightlyFolder:
    """The folder that --out names: the history of nights, and each run's files. The caller holds the lock on it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        history = Format(_History).read(path / _HISTORY_FILE)
        self.nights = list(history.nights) if history else []
        """Oldest first."""
        if not all(_ID.fullmatch(night.id) for night in self.nights):
            raise Format(_History).damaged(path / _HISTORY_FILE)
        in_the_way = [path / name for name in ("runs", *_REPORTS) if not history and (path / name).exists()]
        hint = "Give --out another folder, or move that away."
        Refused.raise_for([Problem("is not from an earlier nightly run", hint, str(it)) for it in in_the_way])

    def of(self, night: Night) -> Path:
        return self.path / "runs" / night.id

    def unused_id(self, wanted: str) -> str:
        earlier = sum(night.id.startswith(wanted) for night in self.nights)
        return f"{wanted}-{earlier + 1}" if earlier else wanted

    def save(self, night: Night) -> None:
        """Record `night` as the latest."""
        self.nights = [*(it for it in self.nights if it.id != night.id), night][-_REMEMBERED:]
        Format(_History).write(self.path / _HISTORY_FILE, _History(tuple(self.nights)))
        (self.of(night) / "logs").mkdir(parents=True, exist_ok=True)

    def prune(self, keep: int) -> None:
        """Delete the logs and wheels of all but the last runs. Their verdicts stay in the history."""
        for old in sorted(path for path in (self.path / "runs").iterdir() if _ID.fullmatch(path.name))[:-keep]:
            if old.name != self.nights[-1].id:
                shutil.rmtree(old)
