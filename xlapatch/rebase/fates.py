"""Defines what a rebase yields: each patch's fate, and the stop or the new series."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from xlapatch.carry.verdicts import CarriedPatch
from xlapatch.project.bump import Bump
from xlapatch.rebase.fixups import Fixup
from xlapatch.rebase.resolutions import Resolution
from xlapatch.rebase.session import Session
from xlapatch.rebase.stop import Stop
from xlapatch.series.status.report import CommitInfo
from xlapatch.system.transaction import Write


class Fate(StrEnum):
    UNCHANGED = "unchanged"
    REWRITTEN = "rewritten"
    RETIRED = "retired"
    SQUASHED = "squashed"
    """It went into an earlier patch, and its entry is taken out."""
    DROPPED = "dropped"
    """Its entry is taken out."""
    LEFT_BEHIND = "left-behind"
    """It is disabled, with the old base in its entry."""
    NEEDS_REVIEW = "needs-review"
    NEEDS_EDITING = "needs-editing"
    WAITING = "waiting"
    """It has a conflict, or builds on one, and comes after the patch that the rebase stopped at."""

    @property
    def is_settled(self) -> bool:
        return self not in (Fate.NEEDS_REVIEW, Fate.NEEDS_EDITING, Fate.WAITING)


@dataclass(frozen=True)
class Moved:
    outcome: CarriedPatch
    fate: Fate
    data: bytes | None = None
    """The new patch file."""
    commit: CommitInfo | None = None
    by_hand: bool = False
    reused: tuple[Resolution, ...] = ()
    """The resolutions that were replayed on it, and that were made at another stop."""
    doubts: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For each file that has to be read, why."""
    follows: str | None = None
    """The patch that it was squashed into, or left behind with."""

    @property
    def name(self) -> str:
        return self.outcome.entry.name


@dataclass(frozen=True)
class Rebase:
    old_base: str
    onto: str
    patches: Sequence[Moved]
    finished: bool
    session: Session
    stop: Stop | None = None
    to_edit: Sequence[Path] = ()
    fixups: Sequence[Fixup] = ()
    """The pairs that could be squashed at this stop; or, once finished, the pairs that cancel out."""
    writes: Mapping[str, Write] = field(default_factory=dict)
    """The manifest, the patch files and the project's rule that a finished rebase changes."""
    bump: Bump | None = None
    backup: Path | None = None
    """The manifest of a copy of the old series, which is made if a patch is taken out or its file is deleted."""
    notes: Sequence[str] = ()
    """The tests and requirements that were lost with the entries that were taken out."""
    left_out: Sequence[str] = ()
    """The files in the scratch folder that went into no patch."""
    kept: Sequence[Path] = ()
    """Where the files are that were moved out of the scratch folder."""

    @property
    def is_under_way(self) -> bool:
        """Whether there is a session to go on with. A rebase that only waits for review starts none."""
        return not self.finished and bool(self.session.handouts or self.session.opened or self.session.tree)
