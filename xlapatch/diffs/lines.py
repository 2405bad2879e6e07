"""Finds the differences between two sequences of lines or tokens."""

import operator
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import compress, count
from typing import NamedTuple

from xlapatch.system.memo import remembered
from xlapatch.system.text import lines_of
from xlapatch.system.trees import FileChange

_LARGEST_GAP = 100_000_000  # Cells of the table that a common subsequence needs; a bit each.


class Edit(NamedTuple):
    """`old[start:end]` becomes `new[new_start:new_end]`."""

    start: int
    end: int
    new_start: int
    new_end: int

    @property
    def added(self) -> int:
        return self.new_end - self.new_start

    def removed_from(self, old: bytes) -> Sequence[bytes]:
        """Return the lines that this takes out of the text `old`."""
        return lines_of(old)[self.start : self.end]

    def added_in(self, new: bytes) -> Sequence[bytes]:
        """Return the lines that this put into the text `new`."""
        return lines_of(new)[self.new_start : self.new_end]


def join_lines(lines: Sequence[bytes]) -> bytes:
    """Join lines of mixed origin, adding the newline that one lacks if it used to be last."""
    data = b"".join(lines)
    if data.count(b"\n") >= len(lines) - (not data.endswith(b"\n")):
        return data
    return b"".join(line.removesuffix(b"\n") + b"\n" for line in lines[:-1]) + lines[-1]


def texts_of(file: FileChange) -> tuple[bytes, bytes]:
    """Return the old and the new content. That of an absent file is empty."""
    return file.old.data if file.old else b"", file.new.data if file.new else b""


def key_of(file: FileChange) -> str:
    """Return a short text that identifies a file's change, for use as a key of the memo."""
    sides = (f"{side.oid} {side.mode}" if side else "" for side in (file.old, file.new))
    return sys.intern("\0".join((file.old_path, file.new_path, *sides)))


@lru_cache(maxsize=256)
@remembered
def line_edits(old: bytes, new: bytes) -> Sequence[Edit]:
    if old == new:
        return ()
    return diff(lines_of(old), lines_of(new))


def diff(old: Sequence[bytes], new: Sequence[bytes]) -> list[Edit]:
    """Find the edits by patience diff, which anchors on items unique to both sides and so pairs a function with itself.

    What lies between anchors is matched by longest common subsequence. An insertion or deletion that could sit in
    several places takes the last, as it does in git's merges.
    """
    from patiencediff import unique_lcs  # Its whole matcher panics when the anchors nest ten deep.

    head = _common_start(old, new, min(len(old), len(new)))
    tail = _common_start(reversed(old), reversed(new), min(len(old), len(new)) - head)
    left, right = old[head : len(old) - tail], new[head : len(new) - tail]
    edits: list[Edit] = []
    start = new_start = 0
    for end, new_end in (*unique_lcs(left, right), (len(left), len(right))):
        if (start < end or new_start < new_end) and left[start:end] != right[new_start:new_end]:
            edits += _refine(old, new, Edit(head + start, head + end, head + new_start, head + new_end))
        start, new_start = end + 1, new_end + 1
    return _slide_down(old, new, edits)


def _common_start(old: Iterable[bytes], new: Iterable[bytes], most: int) -> int:
    return min(next(compress(count(), map(operator.ne, old, new)), most), most)


def _refine(old: Sequence[bytes], new: Sequence[bytes], gap: Edit) -> Iterator[Edit]:
    left, right = old[gap.start : gap.end], new[gap.new_start : gap.new_end]
    if len(left) * len(right) > _LARGEST_GAP or set(left).isdisjoint(right):
        yield gap
        return
    from rapidfuzz.distance import LCSseq

    numbers: dict[bytes, int] = {}  # rapidfuzz compares hashes, and small integers never collide.
    sides = [[numbers.setdefault(item, len(numbers)) for item in side] for side in (left, right)]
    start = new_start = 0
    for end, new_end, size in LCSseq.editops(*sides).as_matching_blocks():
        if start < end or new_start < new_end:
            yield Edit(gap.start + start, gap.start + end, gap.new_start + new_start, gap.new_start + new_end)
        start, new_start = end + size, new_end + size


def _slide_down(old: Sequence[bytes], new: Sequence[bytes], edits: list[Edit]) -> list[Edit]:
    """Move each pure insertion or deletion to the last place where it gives the same result."""
    slid: list[Edit] = []
    next_starts = [edit.start for edit in edits[1:]] + [len(old)]
    for (start, end, new_start, new_end), next_start in zip(edits, next_starts, strict=False):
        if slid and slid[-1].end == start:  # The previous edit has slid up against this one.
            start, _, new_start, _ = slid.pop()
        steps, room = 0, next_start - end
        if start == end or new_start == new_end:
            steps = _common_start(old[start : start + room], new[new_start : new_start + room], room)
        slid.append(Edit(start + steps, end + steps, new_start + steps, new_end + steps))
    return slid


def edits_meeting(edits: Sequence[Edit], start: int, end: int) -> Sequence[Edit]:
    """Pick those of `edits` that overlap or border on `old[start:end]`."""
    first = bisect_left(edits, start, key=operator.itemgetter(1))
    return edits[first : bisect_right(edits, end, key=operator.itemgetter(0))]


def map_range(edits: Sequence[Edit], start: int, end: int) -> tuple[int, int]:
    """Find where `old[start:end]` is in the new sequence. An edit that crosses either end is taken in whole."""
    new_start, new_end = start, end
    before = bisect_left(edits, start, key=operator.itemgetter(1))
    for index in range(max(before - 1, 0), len(edits)):
        edit = edits[index]
        if edit.end <= start:
            new_start = start + edit.new_end - edit.end
        elif edit.start < start:
            new_start = edit.new_start
        if edit.start >= end:
            break
        new_end = max(end, edit.end) + edit.new_end - edit.end
    return new_start, max(new_start, new_end)


def keep_edits(old: bytes, new: bytes, edits: Sequence[Edit]) -> bytes:
    """Make in `old` only `edits`, which are some of those that lead to `new`."""
    parts = ((edit.start, edit.end, edit.added_in(new)) for edit in edits)
    return join_lines(splice(lines_of(old), parts))


def splice(
    items: Sequence[bytes], parts: Iterable[tuple[int, int, Sequence[bytes]]], start: int = 0, end: int | None = None
) -> list[bytes]:
    """Copy `items[start:end]` with some parts replaced. Each is a range of `items` and its new items, in order."""
    result: list[bytes] = []
    for first, past, new in parts:
        result += *items[start:first], *new
        start = past
    return [*result, *items[start:end]]
