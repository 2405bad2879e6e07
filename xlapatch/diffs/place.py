"""Finds where a file's hunks belong in the text that they were written for, and applies them there.

The leniency here is for patch files that were typed or saved badly. Following upstream is the job of `carry`.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, count
from operator import itemgetter

from xlapatch.diffs.lines import join_lines, splice, split_lines
from xlapatch.diffs.model import ADDED, CONTEXT, REMOVED, Hunk, Leniency

_MOST_STALE_LINES = 2  # At each end of a hunk, as in GNU patch.
_MOST_NAMESAKES = 16
_LONGEST_BRACKETS = 4  # A line no longer than this, such as `});`, is in every function.
_HEADING_STARTS = frozenset(bytes([byte]) for byte in range(128) if chr(byte).isalpha() or chr(byte) in "_$")
_IS_HEADING_START = bytes(bytes([byte]) in _HEADING_STARTS for byte in range(256))


def _squeezed(line: bytes) -> bytes:
    return b" ".join(line.split())


_COMPARISONS: tuple[tuple[Leniency | None, Callable[[bytes], bytes]], ...] = (
    (None, bytes),
    (Leniency.LINE_ENDS, lambda line: line.rstrip(b"\r\n")),
    (Leniency.WHITESPACE, _squeezed),
)


class Misfit(Exception):
    """A section of a patch does not fit the file that it names."""

    def __init__(self, line: int, why: str) -> None:
        super().__init__(why)
        self.line = line


@dataclass(frozen=True)
class Placed:
    data: bytes
    leniencies: frozenset[Leniency] = frozenset()


def place(data: bytes, hunks: Sequence[Hunk]) -> Placed:
    """Apply `hunks` to `data`. The caller vouches that a hunk with no old lines was written for exactly this text."""
    text = _Text(split_lines(data))
    if (exact := _place_exactly(text, hunks)) is not None:
        return Placed(exact)
    edits: list[tuple[int, int, list[bytes]]] = []
    leniencies: set[Leniency] = set()
    offset = 0
    for hunk in hunks:
        start, needed = text.find(hunk, hunk.old_start + offset)
        offset = start - hunk.old_start
        if offset:
            needed.add(Leniency.OFFSET)
        leniencies |= needed
        edits += text.claim(hunk, start, adopt_line_ends=Leniency.LINE_ENDS in needed)
    edits.sort(key=lambda edit: edit[:2])
    return Placed(join_lines(splice(text.lines, edits)), frozenset(leniencies))


def _place_exactly(text: "_Text", hunks: Sequence[Hunk]) -> bytes | None:
    """Apply hunks that are in order and exactly at their line numbers, as most are. Otherwise return None."""
    lines = text.lines
    if lines and not lines[-1].endswith(b"\n"):
        return None
    pieces, done = [], 0
    for hunk in hunks:
        old, new = hunk.side(REMOVED), hunk.side(ADDED)
        start, end, added = hunk.old_start, hunk.old_start + len(old), b"".join(new)
        is_anchored = hunk.body[-1][0] == CONTEXT or end == len(lines)
        if start < done or not is_anchored or lines[start:end] != old or added.count(b"\n") != len(new):
            return None
        if text.is_under_another_heading(hunk, start, old):
            return None
        pieces += lines[done:start]
        pieces.append(added)
        done = end
    pieces += lines[done:]
    return b"".join(pieces)


class _Text:
    def __init__(self, lines: list[bytes]) -> None:
        self.lines = lines
        self._views: dict[Leniency | None, list[bytes]] = {None: lines}
        self._indexes: dict[Leniency | None, defaultdict[bytes, list[int]]] = {}
        self._claimed: set[int] = set()  # 2n + 1 is line n, and 2n is the gap above it.

    def find(self, hunk: Hunk, expected: int) -> tuple[int, set[Leniency]]:
        old = hunk.side(REMOVED)
        if not old:
            if hunk.old_start > len(self.lines):
                raise Misfit(hunk.line, "the hunk is past the end of the file")
            return hunk.old_start, set()
        lead, trail = hunk.margins
        for stale in range(_MOST_STALE_LINES + 1):
            # One context line always stays on each side that has any: it is all that anchors an insertion.
            head, tail = min(stale, max(lead - 1, 0)), min(stale, max(trail - 1, 0))
            for leniency, key in _COMPARISONS:
                if leniency not in self._views:
                    self._views[leniency] = list(map(key, self.lines))
                wanted = [key(line) for line in old[head : len(old) - tail]]
                view, loose = self._views[leniency], bool(stale) or leniency is Leniency.WHITESPACE
                here = expected + head >= 0 and view[expected + head : expected + head + len(wanted)] == wanted
                if here and not loose and not self.is_under_another_heading(hunk, expected, wanted):
                    starts = [expected]
                else:
                    starts = [start - head for start in self._matches(leniency, wanted)]
                starts = [start for start in starts if self._is_free(hunk, start)]
                if starts:
                    needed = {leniency} if leniency else set()
                    if stale:
                        needed.add(Leniency.STALE_CONTEXT)
                    own = [start for start in starts if not self.is_under_another_heading(hunk, start, wanted)]
                    start = self._choose(hunk, own or starts, expected, needed)
                    if (loose and len(own) != 1) or (not own and start != hunk.old_start):
                        needed.add(Leniency.UNCERTAIN_PLACE)
                    if lead and not trail and start + len(old) < len(self.lines):
                        needed.add(Leniency.NO_TRAILING_CONTEXT)
                    return start, needed
        raise Misfit(hunk.line, "the hunk's lines are not in the file")

    def _matches(self, leniency: Leniency | None, wanted: list[bytes]) -> list[int]:
        """Find every place where the text has `wanted`, starting from the rarest of its lines."""
        lines = self._views[leniency]
        if leniency not in self._indexes:
            self._indexes[leniency] = defaultdict(list)
            for index, line in enumerate(lines):
                self._indexes[leniency][line].append(index)
        places = [self._indexes[leniency].get(line, []) for line in wanted]
        rarest = min(range(len(wanted)), key=lambda offset: len(places[offset]))
        starts = (index - rarest for index in places[rarest] if index >= rarest)
        return [start for start in starts if lines[start : start + len(wanted)] == wanted]

    def is_under_another_heading(self, hunk: Hunk, start: int, matched: list[bytes]) -> bool:
        """Tell whether the hunk's header names another function than `start` is in, and one with a `matched` line.

        diff quotes the nearest line above a hunk that is not indented, which is usually its function's first. That says
        nothing of a hunk whose `matched` lines hold such a line themselves.
        """
        if not hunk.heading:
            return False
        above = self._heading_starts.rfind(1, 0, max(start, 0))
        if above >= 0 and self.lines[above].startswith(hunk.heading):
            return False
        if any(line[:1] in _HEADING_STARTS for line in matched):
            return False
        first = bisect_left(self._headings, (hunk.heading, 0))
        own = [at for line, at in self._headings[first : first + _MOST_NAMESAKES] if line.startswith(hunk.heading)]
        telling = {text for line in matched if len(text := _squeezed(line)) > _LONGEST_BRACKETS}
        return any(not telling.isdisjoint(map(_squeezed, self._under(at))) for at in own)

    def _under(self, heading: int) -> list[bytes]:
        end = self._heading_starts.find(1, heading + 1)
        return self.lines[heading : end if end >= 0 else None]

    @cached_property
    def _heading_starts(self) -> bytes:
        """A byte for each line, which is 1 if diff may quote that line."""
        return bytes(map(itemgetter(0), self.lines)).translate(_IS_HEADING_START)

    @cached_property
    def _headings(self) -> list[tuple[bytes, int]]:
        return sorted(compress(zip(self.lines, count()), self._heading_starts))

    @staticmethod
    def _choose(hunk: Hunk, starts: list[int], expected: int, needed: set[Leniency]) -> int:
        nearest, *others = sorted(starts, key=lambda start: abs(start - expected))
        if others:
            if abs(others[0] - expected) < 2 * abs(nearest - expected):
                lines = " and ".join(str(start + 1) for start in sorted((nearest, others[0])))
                raise Misfit(hunk.line, f"the hunk fits at lines {lines} alike; correct its line number")
            needed.add(Leniency.REPEATED_CONTEXT)
        return nearest

    def _is_free(self, hunk: Hunk, start: int) -> bool:
        return not self._claimed or all(self._claimed.isdisjoint(_cells(*run[:2])) for run in _runs(hunk, start))

    def claim(self, hunk: Hunk, start: int, *, adopt_line_ends: bool) -> list[tuple[int, int, list[bytes]]]:
        """Return the edits that `hunk` makes at `start`. Context lines stay as the file has them."""
        edits = list(_runs(hunk, start))
        for first, end, added in edits:
            self._claimed.update(_cells(first, end))
            if adopt_line_ends:
                ending = b"\r\n" if self.lines[max(min(first, len(self.lines) - 1) - 1, 0)][-2:] == b"\r\n" else b"\n"
                added[:] = [line.rstrip(b"\r\n") + ending if line.endswith(b"\n") else line for line in added]
        return edits


def _cells(start: int, end: int) -> range:
    return range(2 * start + 1, 2 * end) if start < end else range(2 * start, 2 * start + 1)


def _runs(hunk: Hunk, start: int) -> Iterator[tuple[int, int, list[bytes]]]:
    """Give each run of changed lines, as the range that it replaces and the lines that it adds."""
    end = start
    added: list[bytes] = []
    for line in (*hunk.body, b" "):
        if line[0] == ADDED:
            added.append(line[1:])
            continue
        if line[0] == CONTEXT:
            if added or start < end:
                yield start, end, added
            start, added = end + 1, []
        end += 1
