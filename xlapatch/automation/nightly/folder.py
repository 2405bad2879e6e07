"""The folder that --out names: the history of nights, the last report, and each run's files."""

import contextlib
import re
import shutil
import tempfile
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from xlapatch.automation.nightly.night import STAGES, Night, Stage
from xlapatch.errors import Problem, Refused, Unavailable
from xlapatch.system.remarks import tell
from xlapatch.system.store import Format

PAGE, SUMMARY, REPORT, JUNIT = _REPORTS = ("index.html", "summary.md", "report.json", "junit.xml")
STATUS_PAGE, REBASE_DIFF, GPU = _FILES = ("status.html", "rebase.diff", "gpu.txtpb")
LOGS, WHEELS, PLUGIN, TESTS, QUICK_TESTS = _FOLDERS = ("logs", "wheels", "plugin", "tests", "quick-tests")
_HISTORY_FILE, _RUNS = "nights.json", "runs"
_REMEMBERED = 30
_ID = re.compile(r"\d{8}-\d{6}(-\d+)?")


@dataclass(frozen=True)
class _History:
    nights: tuple[Night, ...]


_REMEDY = "Add --restart, which moves the history and its reports aside and begins a new one."
_FORMAT = Format(_History, damage="is damaged, or is not the history of a nightly job", remedy=_REMEDY)


def junit_of(tests: str) -> str:
    """Name the JUnit file that goes with a folder of tests' results."""
    return f"{tests}.xml"


class NightlyFolder:
    """Reads and writes that folder. The caller holds the lock on it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        history = _FORMAT.read(path / _HISTORY_FILE)
        nights = history.nights if history else ()
        if not all(map(_is_sound, nights)):
            raise _FORMAT.damaged(path / _HISTORY_FILE)
        # An earlier release knew fewer stages.
        self.nights = [replace(it, stages={name: it.stages.get(name, Stage()) for name in STAGES}) for it in nights]
        """Oldest first."""
        in_the_way = [path / name for name in (_RUNS, *_REPORTS) if not history and (path / name).exists()]
        hint = "Give --out another folder, or move that away."
        Refused.raise_for([Problem("is not from an earlier nightly run", hint, str(it)) for it in in_the_way])

    @classmethod
    def open(cls, path: Path, *, restart: bool) -> "NightlyFolder":
        """Open the folder. With `restart`, a history that cannot be read is moved aside, with all that it led to."""
        try:
            return cls(path)
        except Unavailable:
            if not restart:
                raise
        aside = Path(tempfile.mkdtemp(prefix="damaged-", dir=path))
        for name in (_RUNS, *_REPORTS, _HISTORY_FILE):
            with contextlib.suppress(FileNotFoundError):
                (path / name).rename(aside / name)
        tell(f"The history could not be read. It is now in {aside}, with the reports.")
        return cls(path)

    def of(self, night: Night) -> Path:
        return self.path / _RUNS / night.id

    def unused_id(self, wanted: str) -> str:
        name, number = wanted, 1
        while any(night.id == name for night in self.nights) or (self.path / _RUNS / name).exists():
            number += 1
            name = f"{wanted}-{number}"
        return name

    def save(self, night: Night) -> None:
        """Record `night` as the latest. An old one stays in the history while its logs do, so that they get pruned."""
        nights = [*(it for it in self.nights if it.id != night.id), night]
        self.nights = [*(it for it in nights[:-_REMEMBERED] if (self.of(it) / LOGS).is_dir()), *nights[-_REMEMBERED:]]
        _FORMAT.write(self.path / _HISTORY_FILE, _History(tuple(self.nights)))
        (self.of(night) / LOGS).mkdir(parents=True, exist_ok=True)

    def prune(self, keep: int) -> None:
        """Delete what all but the last runs wrote. Their verdicts stay in the history, and other files stay too."""
        for folder in map(self.of, self.nights[:-keep]):
            for name in (*_REPORTS, *_FILES, junit_of(TESTS), junit_of(QUICK_TESTS)):
                (folder / name).unlink(missing_ok=True)
            for name in _FOLDERS:
                shutil.rmtree(folder / name, ignore_errors=True)
            with contextlib.suppress(OSError):
                folder.rmdir()


def _is_sound(night: Night) -> bool:
    try:
        has_time = datetime.fromisoformat(night.started).tzinfo is not None
    except ValueError:
        return False
    has_commit = night.xla is not None or not night.stages.get("fetch", Stage()).state.is_answer
    return has_time and has_commit and bool(_ID.fullmatch(night.id))
