"""Reads the conflict markers in a file: to list its conflicts, to take a side, and to find markers that were left."""

import hashlib
import re
from collections import Counter
from dataclasses import dataclass
from enum import StrEnum

from xlapatch.carry.text.merge import BASE_MARK, END_MARK, OURS_MARK, THEIRS_MARK
from xlapatch.diffs.lines import lines_of, splice
from xlapatch.system.trees import File

# Ours wherever they stand, even once a formatter has spaced them out; then any other tool's.
_MARKER = re.compile(
    rb"(?:< ?){7} ?patch|(?:\| ?){7} ?base|(?:> ?){7} ?upstream"
    rb"|^(?:<{7}|>{7}|\|{7})(?: .*|\r?$)|^[ \t]*(?:={7}|== == == =)[ \t]*\r?$",
    re.MULTILINE,
)


class ConflictSide(StrEnum):
    BASE = "base"
    PATCH = "patch"
    UPSTREAM = "upstream"


@dataclass(frozen=True)
class MarkedConflict:
    """The lines from `start` up to `end` of a file, which are one conflict with its markers."""

    start: int
    end: int
    base: bytes
    patch: bytes
    upstream: bytes

    @property
    def key(self) -> str:
        """What the conflict is remembered by: its three sides, and neither its file nor its place."""
        return hashlib.sha256(repr((self.base, self.patch, self.upstream)).encode()).hexdigest()[:32]

    def side(self, side: ConflictSide) -> bytes:
        return {ConflictSide.BASE: self.base, ConflictSide.PATCH: self.patch, ConflictSide.UPSTREAM: self.upstream}[
            side
        ]

    @property
    def ambiguous(self) -> bool:
        """Whether a line of the text looks like the marker between the base's side and upstream's."""
        return THEIRS_MARK in self.upstream.splitlines()


def conflicts_in(file: File | None) -> list[MarkedConflict]:
    """List the conflicts that still have all four of their markers."""
    if not file or OURS_MARK not in file.data:
        return []
    lines, marks = lines_of(file.data), (OURS_MARK, BASE_MARK, THEIRS_MARK, END_MARK)
    conflicts, found = [], list[int]()
    for number, line in enumerate(lines):
        text = line.rstrip(b"\r\n")
        if text == OURS_MARK:
            found = [number]
        elif text == marks[len(found)]:
            found.append(number)
        if len(found) == len(marks):
            patch, base, upstream = (b"".join(lines[found[at] + 1 : found[at + 1]]) for at in range(3))
            conflicts.append(MarkedConflict(found[0], number + 1, base, patch, upstream))
            found = []
    return conflicts


def keys_in(file: File | None) -> set[str]:
    return {conflict.key for conflict in conflicts_in(file)}


def with_side(file: File, side: ConflictSide, whole_side: File | None) -> bytes:
    """Put one side in place of each conflict. `whole_side` is that side's file, which tells how the text ends."""
    lines, conflicts = lines_of(file.data), conflicts_in(file)
    data = b"".join(splice(lines, ((it.start, it.end, [it.side(side)]) for it in conflicts)))
    ends_in_conflict = conflicts and conflicts[-1].end == len(lines) and conflicts[-1].side(side)
    if ends_in_conflict and whole_side and not whole_side.data.endswith(b"\n"):
        return data.removesuffix(b"\n")
    return data


def first_marker(file: File | None, base: File | None, patch: File | None, upstream: File | None) -> int | None:
    """Find the line of the first marker in `file`. Lines that look like one and come from a side do not count."""
    if not file or not file.mergeable or not (found := list(_MARKER.finditer(file.data))):
        return None
    in_base, in_patch, in_upstream = (
        Counter(_MARKER.findall(it.data if it else b"")) for it in (base, patch, upstream)
    )
    innocent = (in_patch + in_upstream - in_base) | in_patch | in_upstream
    excess = Counter(match[0] for match in found) - innocent
    return next((file.data.count(b"\n", 0, match.start()) + 1 for match in found if match[0] in excess), None)
