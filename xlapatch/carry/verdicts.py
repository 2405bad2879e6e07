"""Defines what carrying a patch yields. Each type adds one thing to the one before it.

A `RebuiltPatch` is a patch as whole files at its base. A `MergeResult` is one change merged onto one tree, and knows
nothing of patches; blame makes many for one patch. A `CarriedPatch` is a patch with its merge onto the target and its
verdict in the series. `series.status.PatchStatus` is what is printed and stored of that: plain data, which
shares `Note` and `Conflict`, so their fields are those of `status --json`.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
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
    """How a part of a patch was carried. A patch's verdict is the worst that its methods allow."""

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
    LOOSE_CONTEXT = "loose-context"
    STALE_NAME = "stale-name"
    DUPLICATE = "duplicate"
    CHANGED_DECLARATION = "changed-declaration"
    STILL_USED = "still-used"
    DEPENDENCY_MOVED = "dependency-moved"
    MERGE_DRIVER = "merge-driver"

    @property
    def verdict(self) -> Verdict:
        if self is Method.ALREADY_THERE:
            return Verdict.PARTIAL
        if self in (Method.THREE_WAY, Method.MOVED_FILE):
            return Verdict.MERGED
        return Verdict.REVIEW


CLASHES = (Method.DUPLICATE, Method.CHANGED_DECLARATION, Method.STILL_USED, Method.DEPENDENCY_MOVED, Method.STALE_NAME)
_MOVES = (Method.MOVED_FUNCTION, Method.GUESSED_MOVE, Method.MOVED_FILE)


class Suggestion(StrEnum):
    RETIRE = "retire"


class NameKind(StrEnum):
    IDENTIFIER = "identifier"
    INCLUDE = "include"
    LABEL = "label"


@dataclass(frozen=True)
class StaleName:
    """A name that a patch's added lines use, and that the target lacks."""

    name: str
    kind: NameKind
    path: str
    replacement: str | None = None
    commit: str | None = None
    """The commit that removed the name or, for a backport, the one that adds it."""


@dataclass(frozen=True)
class RebuiltChange:
    change: Change = ()
    leniencies: frozenset[Leniency] = frozenset()
    misfits: tuple[tuple[str, Misfit], ...] = ()
    """The files that do not fit, and why."""


@dataclass(frozen=True)
class RebuiltPatch:
    """A patch as its author meant it: each file that it changes, whole, before and after."""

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
    """A place where a patch cannot be carried, with the three sides' text there."""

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
    """One change, merged onto one tree."""

    change: Change = ()
    """Against that tree. Files that need no change are left out."""
    notes: tuple[Note, ...] = ()
    conflicts: tuple[Conflict, ...] = ()
    marked: Writes = field(default_factory=dict)
    """The files that conflict, with conflict markers."""
    unmerged: frozenset[str] = frozenset()
    """The files that conflict, by their paths in the patch."""
    stale_names: tuple[StaleName, ...] = ()

    @property
    def verdict(self) -> Verdict:
        if self.conflicts:
            return Verdict.CONFLICT
        if not self.change:
            return Verdict.UPSTREAMED
        return _worst(self.notes)

    @property
    def paths(self) -> list[str]:
        """The files that change or conflict."""
        return sorted({file.new_path for file in self.change} | {conflict.path for conflict in self.conflicts})

    @property
    def file_verdicts(self) -> dict[str, Verdict]:
        """Each file's own verdict, by its path in the target. A conflict in one file says nothing of the others."""
        notes = defaultdict(list)
        for note in self.notes:
            notes[note.path].append(note)
        verdicts = {file.new_path: _worst(notes[file.new_path]) for file in self.change}
        for note in self.notes:
            if note.method is Method.ALREADY_THERE and note.path:
                verdicts.setdefault(note.path, Verdict.UPSTREAMED)
        return verdicts | {conflict.path: Verdict.CONFLICT for conflict in self.conflicts}

    @property
    def leading_note(self) -> Note | None:
        """The note that best explains the verdict: a clash, else one on the whole patch, a move, or the first."""
        verdict = self.verdict
        notes = (note for note in self.notes if note.method.verdict is verdict)
        return min(notes, key=_rank, default=None)

    def used(self, method: Method) -> bool:
        return any(note.method is method for note in self.notes)

    def noting(self, method: Method, text: str, path: str = "") -> "MergeResult":
        """Return this result with one more note, by default on the patch as a whole."""
        return replace(self, notes=(*self.notes, Note(method, path, text)))


def _rank(note: Note) -> tuple[bool, ...]:
    return note.method not in CLASHES, bool(note.path), note.method not in _MOVES


def _worst(notes: Iterable[Note]) -> Verdict:
    verdicts = {note.method.verdict for note in notes}
    for verdict in (Verdict.PARTIAL, Verdict.REVIEW, Verdict.MERGED):
        if verdict in verdicts:
            return verdict
    return Verdict.CLEAN


@dataclass(frozen=True)
class TakenBy:
    """The evidence that an upstream commit took a patch, or some of it."""

    commit: str | None = None
    evidence: tuple[str, ...] = ()
    reverted_by: str | None = None
    difference: str = ""
    """A short diff from the patch's edits to upstream's, where the two are not the same."""


@dataclass(frozen=True)
class CarriedPatch:
    """A patch and its verdict.

    That is the verdict of its merge, `attempt`, unless the patch is off or blocked, or there is a suggestion to retire
    it. It is then `review`, and accepting it changes the target only by `leftover`. `kept` declines the suggestion.
    """

    entry: Entry
    verdict: Verdict
    written: RebuiltPatch | None = None
    attempt: MergeResult = field(default_factory=MergeResult)
    taken_by: TakenBy | None = None
    blocked_by: str | None = None
    suggestion: Suggestion | None = None
    leftover: MergeResult = field(default_factory=MergeResult)
    """With a suggestion, the merge of the edits that upstream has in no form. Usually there are none."""

    @classmethod
    def of(cls, written: RebuiltPatch, result: MergeResult, taken_by: TakenBy | None = None) -> "CarriedPatch":
        return cls(written.entry, result.verdict, written, result, taken_by)

    def with_result(self, result: MergeResult) -> "CarriedPatch":
        """Return this patch with another merge, and the verdict that follows from it."""
        return replace(self, verdict=Verdict.REVIEW if self.suggestion else result.verdict, attempt=result)

    @property
    def kept(self) -> "CarriedPatch":
        """This patch as it is carried if the user does not retire it. It may then conflict."""
        if not self.suggestion:
            return self
        return replace(self, verdict=self.attempt.verdict, suggestion=None)

    @property
    def accepted(self) -> "CarriedPatch":
        """This patch as it is carried if the suggestion is accepted. It still has that only if nothing is left over."""
        if not self.suggestion or not self.leftover.paths:
            return self
        result = self.leftover.noting(Method.ALREADY_THERE, "only the edits that upstream has in no form are left")
        return replace(self, verdict=result.verdict, attempt=result, suggestion=None)

    @property
    def original(self) -> Change:
        """What the patch does to its base."""
        return self.written.rebuilt.change if self.written else ()

    @property
    def change(self) -> Change:
        """What the patch does to the target."""
        accepted = self.accepted
        if accepted.suggestion or not (self.verdict.carries and accepted.verdict.carries):
            return ()
        return accepted.attempt.change
