"""What is known of each night, and the folder that keeps it: the history, the last report, and each run's files.

nights.json and report.json hold these types, so fields may be added to them, but none renamed.
"""

import contextlib
import re
import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from pathlib import Path

from xlapatch.carry.revisions import CommitInfo
from xlapatch.carry.verdicts import StaleName, Suggestion, Verdict
from xlapatch.errors import Problem, Refused, Unavailable
from xlapatch.system.remarks import tell
from xlapatch.system.store import Format

QUICK_BUILD, QUICK_TEST = "quick-build", "quick-test"
STAGES = ("fetch", "status", "flags", "apply", "check", QUICK_BUILD, QUICK_TEST, "build", "install", "test", "report")

# The reports lie at the top of the folder, and again in each run's own. The rest is only in the run's.
PAGE, SUMMARY, REPORT, JUNIT = _REPORTS = ("index.html", "summary.md", "report.json", "junit.xml")
STATUS_PAGE, REBASE_DIFF, GPU = _FILES = ("status.html", "rebase.diff", "gpu.txtpb")
LOGS, WHEELS, PLUGIN, TESTS, QUICK_TESTS = _FOLDERS = ("logs", "wheels", "plugin", "tests", "quick-tests")
TEST_FOLDERS = {QUICK_TEST: QUICK_TESTS, "test": TESTS}
"""For each stage that runs the suite, the folder of its results. Its JUnit file has that name and `.xml`."""
_FAILURE_FIELDS = {"check": "failed_xla_tests", QUICK_TEST: "failed_quick_tests", "test": "failed_tests"}
_HISTORY_FILE = "nights.json"
_RUNS = "runs"
_REMEMBERED = 30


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
        if self.is_answer or self is StageState.NOT_RUN:
            return 0
        return 3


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


@dataclass
class Night:
    """One run of the job. Each stage adds its result, and what later stages need to know."""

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
    failed_xla_tests: tuple[str, ...] = ()
    carries_to: CommitInfo | None = None
    """The last commit on the way to `xla` that the whole series carries onto."""

    def exit_code(self, stages: Iterable[str] = STAGES) -> int:
        """Return the exit status that `stages` give. A stage that says no outweighs one that could not run."""
        codes = {self.stages[name].state.exit_code for name in stages}
        if 1 in codes:
            return 1
        return max(codes, default=0)

    def failures(self, stage: str) -> tuple[str, ...]:
        """List the cases that failed in a stage that runs tests."""
        return tuple(getattr(self, _FAILURE_FIELDS[stage]))

    def set_failures(self, stage: str, cases: Iterable[str]) -> None:
        if stage in _FAILURE_FIELDS:
            setattr(self, _FAILURE_FIELDS[stage], tuple(cases))


@dataclass(frozen=True)
class _History:
    nights: tuple[Night, ...]


_REMEDY = "Add --restart, which moves the history and its reports aside and begins a new one."
_FORMAT = Format(_History, damage="is damaged, or is not the history of a nightly job", remedy=_REMEDY)


class NightlyFolder:
    """The folder that --out names. The caller holds the lock on it."""

    def __init__(self, path: Path, *, restart: bool) -> None:
        """Read the history. With `restart`, one that cannot be read is moved aside, with all that it led to."""
        self.path = path
        self.nights: list[Night] = []
        """Oldest first."""
        try:
            self._read()
        except Unavailable:
            if not restart:
                raise
            self._move_aside()

    def _read(self) -> None:
        history = _FORMAT.read(self.path / _HISTORY_FILE)
        if not history:
            hint = "Give --out another folder, or move that away."
            in_the_way = filter(Path.exists, map(self.path.joinpath, (_RUNS, *_REPORTS)))
            Refused.raise_for([Problem("is not from an earlier nightly run", hint, str(path)) for path in in_the_way])
            return
        for night in history.nights:
            night.stages = {name: night.stages.get(name, Stage()) for name in STAGES}  # Release 1 had fewer.
            if not _is_sound(night):
                raise _FORMAT.damaged(self.path / _HISTORY_FILE)
        self.nights = list(history.nights)

    def _move_aside(self) -> None:
        aside = Path(tempfile.mkdtemp(prefix="damaged-", dir=self.path))
        for name in (_RUNS, *_REPORTS, _HISTORY_FILE):
            with contextlib.suppress(FileNotFoundError):
                (self.path / name).rename(aside / name)
        tell(f"The history could not be read. It is now in {aside}, with the reports.")

    def of(self, night: Night) -> Path:
        return self.path / _RUNS / night.id

    def add(self, night: Night) -> None:
        """Make `night` the latest, under an id of its own. An old one is remembered until its logs are pruned."""
        wanted, number = night.id, 1
        while self.of(night).exists() or any(other.id == night.id for other in self.nights):
            number += 1
            night.id = f"{wanted}-{number}"
        self.nights.append(night)
        unpruned = [old for old in self.nights[:-_REMEMBERED] if (self.of(old) / LOGS).is_dir()]
        self.nights[:-_REMEMBERED] = unpruned

    def save(self) -> None:
        _FORMAT.write(self.path / _HISTORY_FILE, _History(tuple(self.nights)))
        (self.of(self.nights[-1]) / LOGS).mkdir(parents=True, exist_ok=True)

    def prune(self, keep: int) -> None:
        """Delete what all but the last runs wrote. Their verdicts stay in the history, and other files stay too."""
        for folder in map(self.of, self.nights[:-keep]):
            for name in (*_REPORTS, *_FILES, f"{TESTS}.xml", f"{QUICK_TESTS}.xml"):
                (folder / name).unlink(missing_ok=True)
            for name in _FOLDERS:
                shutil.rmtree(folder / name, ignore_errors=True)
            with contextlib.suppress(OSError):
                folder.rmdir()


def _is_sound(night: Night) -> bool:
    """Return True if a stored night has a start, a commit once one was chosen, and an id that is safe as a path."""
    try:
        started = datetime.fromisoformat(night.started)
    except ValueError:
        return False
    has_commit = night.xla or not night.stages["fetch"].state.is_answer
    return bool(started.tzinfo and has_commit and re.fullmatch(r"\d{8}-\d{6}(-\d+)?", night.id))
