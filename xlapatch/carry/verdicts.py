"""A patch on its way: as it was written, as it merges, and the verdict on that."""

from dataclasses import dataclass, field
from enum import StrEnum

from xlapatch.diffs.model import Leniency, Patch
from xlapatch.diffs.place import Misfit
from xlapatch.manifest.schema import Entry
from xlapatch.system.trees import Change, Writes


class Verdict(StrEnum):
    CLEAN = "clean"
    MERGED = "merged"
    REVIEW = "review"
    PARTIAL = "partial"
    UPSTREAMED = "upstreamed"
    CONFLICT = "conflict"
    BLOCKED = "blocked"
    OFF = "off"

    @property
    def safe(self) -> bool:
        return self in (Verdict.CLEAN, Verdict.MERGED)

    @property
    def wants_reading(self) -> bool:
        return self in (Verdict.REVIEW, Verdict.PARTIAL)

    @property
    def carries(self) -> bool:
        return self.safe or self.wants_reading

    @property
    def fails(self) -> bool:
        return self in (Verdict.CONFLICT, Verdict.BLOCKED)

    @property
    def needs_attention(self) -> bool:
        return not self.safe and self is not Verdict.OFF


class Method(StrEnum):
    """How a piece of a patch was carried. A patch's verdict is the worst that its methods allow."""

    THREE_WAY = "three-way"
    MOVED_FILE = "moved-file"
    GUESSED_MOVE = "guessed-move"
    MOVED_FUNCTION = "moved-function"
    RENAMED_FUNCTION = "renamed-function"
    RENAMED_IDENTIFIERS = "renamed-identifiers"
    ADJACENT = "adjacent"
    LIST = "list"
    TOKENS = "tokens"
    REPEATED_LINES = "repeated-lines"
    EDITED_DELETION = "edited-deletion"
    RESEMBLANCE = "resemblance"
    ALREADY_THERE = "already-there"

    @property
    def verdict(self) -> Verdict:
        if self is Method.ALREADY_THERE:
            return Verdict.PARTIAL
        return Verdict.MERGED if self in (Method.THREE_WAY, Method.MOVED_FILE) else Verdict.REVIEW


@dataclass(frozen=True)
class RebuiltChange:
    change: Change = ()
    leniencies: frozenset[Leniency] = frozenset()
    misfits: tuple[tuple[str, Misfit], ...] = ()
    """The files that do not fit, and why."""


@dataclass(frozen=True)
class RebuiltPatch:
    """A patch as its author meant it."""

    entry: Entry
    patch: Patch
    strip: int
    rebuilt: RebuiltChange
    base: str | None = None
    """The commit that it was written against, where that is not the series' base."""


@dataclass(frozen=True)
class Note:
    method: Method
    path: str
    text: str


@dataclass(frozen=True)
class Conflict:
    """A place where a patch cannot be carried."""

    path: str
    why: str
    line: int = 0
    """In upstream's file, from 1; or 0 when the whole file is the trouble."""
    function: str = ""
    base: str = ""
    ours: str = ""
    theirs: str = ""


@dataclass(frozen=True)
class MergeResult:
    """A change after merging onto a tree."""

    change: Change = ()
    """Against that tree. Files that need no change are left out."""
    notes: tuple[Note, ...] = ()
    conflicts: tuple[Conflict, ...] = ()
    marked: Writes = field(default_factory=dict)
    """The files that clash, with conflict markers."""
    stuck: frozenset[str] = frozenset()
    """The files that clash, by their paths in the patch."""

    @property
    def verdict(self) -> Verdict:
        if self.conflicts:
            return Verdict.CONFLICT
        if not self.change:
            return Verdict.UPSTREAMED
        verdicts = {note.method.verdict for note in self.notes}
        return next((v for v in (Verdict.PARTIAL, Verdict.REVIEW, Verdict.MERGED) if v in verdicts), Verdict.CLEAN)

    @property
    def leading_note(self) -> Note | None:
        """The one that best explains the verdict: on the patch as a whole, else on a move, else the first."""
        moves = (Method.MOVED_FUNCTION, Method.GUESSED_MOVE, Method.MOVED_FILE)
        notes = (note for note in self.notes if note.method.verdict is self.verdict)
        return min(notes, key=lambda note: (bool(note.path), note.method not in moves), default=None)


@dataclass(frozen=True)
class TakenBy:
    """The evidence that an upstream commit took a patch, or some of it."""

    commit: str | None
    evidence: tuple[str, ...]
    reverted_by: str | None = None


@dataclass(frozen=True)
class CarriedPatch:
    entry: Entry
    verdict: Verdict
    written: RebuiltPatch | None = None
    attempt: MergeResult = field(default_factory=MergeResult)
    taken_by: TakenBy | None = None
    blocked_by: str | None = None

    @property
    def change(self) -> Change:
        """What the patch does to the target."""
        return self.attempt.change if self.verdict.carries else ()
