"""The folder that nightly writes to. It holds no absolute path that matters, so it can move between machines."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from xlapatch.disk import stored
from xlapatch.errors import Problem, Refused
from xlapatch.nightly.night import Night

SCHEMA = 1
HISTORY_FILE = "nights.json"
PAGE, SUMMARY, REPORT, JUNIT = REPORTS = ("index.html", "summary.md", "report.json", "junit.xml")
STATUS_PAGE, REBASE_DIFF, WHEELS, TESTS_JUNIT = "status.html", "rebase.diff", "wheels", "tests.xml"
REMEMBERED = 30
_ID = re.compile(r"\d{8}-\d{6}(-\d+)?")


@dataclass(frozen=True)
class _History:
    nights: tuple[Night, ...]


class Folder:
    """The caller holds the lock on it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        history = stored.load(path / HISTORY_FILE, _History, SCHEMA)
        self.nights = list(history.nights) if history else []
        """Oldest first."""
        if not all(_ID.fullmatch(night.id) for night in self.nights):
            raise stored.damaged(path / HISTORY_FILE)
        in_the_way = [path / name for name in ("runs", *REPORTS) if not history and (path / name).exists()]
        hint = "Give --out another folder, or move that away."
        Refused.raise_for([Problem("is not from an earlier nightly run", hint, str(it)) for it in in_the_way])

    def of(self, night: Night) -> Path:
        return self.path / "runs" / night.id

    def unused_id(self, wanted: str) -> str:
        earlier = sum(night.id.startswith(wanted) for night in self.nights)
        return f"{wanted}-{earlier + 1}" if earlier else wanted

    def save(self, night: Night) -> None:
        """`night` is the latest, or becomes it."""
        self.nights = [*(it for it in self.nights if it.id != night.id), night][-REMEMBERED:]
        stored.store(self.path / HISTORY_FILE, _History(tuple(self.nights)), SCHEMA)
        (self.of(night) / "logs").mkdir(parents=True, exist_ok=True)

    def prune(self, keep: int) -> None:
        """Delete the logs and wheels of all but the last runs. Their verdicts stay in the history."""
        for old in sorted(path for path in (self.path / "runs").iterdir() if _ID.fullmatch(path.name))[:-keep]:
            if old.name != self.nights[-1].id:
                shutil.rmtree(old)
