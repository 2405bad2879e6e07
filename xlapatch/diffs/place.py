"""Applies a file's section: finds where its hunks belong in the text that they were written for, or runs its delta.

The leniency here is for patch files that were typed or saved badly. Following upstream is the job of `carry`. Some
damage to a patch shows only beside the source, and is found here too: a lost ending, and a result with the wrong
hash.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from operator import itemgetter

from xlapatch.diffs.hunks import stray_line
from xlapatch.diffs.lines import join_lines, splice
from xlapatch.diffs.model import ADDED, CONTEXT, REMOVED, BinaryPayload, FileDiff, Hunk, Leniency, Patch
from xlapatch.errors import BadInput
from xlapatch.system import limits
from xlapatch.system.text import split_lines
from xlapatch.system.trees import File

_MOST_STALE_LINES = 2  # At each end of a hunk, as in GNU patch.
_SHORTEST_HASH = 6  # A shorter one, if it was made up, could name the real file by chance.
_MOST_BLANK_LINES = 100
_AGAIN = "Fetch or write the patch again."
_LONGEST_BRACKETS = 4  # A line no longer than this, such as `});`, is in every function.
_HEADING = re.compile(rb"\n[A-Za-z_$]")
_STARTS_HEADING = bytes(bool(_HEADING.match(b"\n%c" % byte)) for byte in range(256))


def _squeezed(line: bytes) -> bytes:
    return b" ".join(line.split())


_COMPARISONS: dict[Leniency | None, Callable[[bytes], bytes]] = {
    None: bytes,
    Leniency.LINE_ENDS: lambda line: line.rstrip(b"\r\n"),
    Leniency.WHITESPACE: _squeezed,
}
_LOOSE = (Leniency.WHITESPACE, Leniency.STALE_CONTEXT)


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
    text = _Text(data)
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


class _Text:
    """A file's lines, and which of them the hunks that were placed so far have changed."""

    def __init__(self, data: bytes) -> None:
        self._data = b"\n" + data
        self.lines = split_lines(data)
        self._is_heading = bytes(map(itemgetter(0), self.lines)).translate(_STARTS_HEADING)  # A byte for each line.
        self._indexes: dict[Leniency | None, tuple[list[bytes], defaultdict[bytes, list[int]]]] = {}
        self._bodies: dict[bytes, set[bytes]] = {}
        self._claimed: set[int] = set()  # 2n + 1 is line n, and 2n is the gap above it.

    def find(self, hunk: Hunk, expected: int) -> tuple[int, set[Leniency]]:
        """Return the line at which `hunk` starts, and what had to be forgiven. The strictest match wins."""
        old = hunk.side(REMOVED)
        if not old:
            if hunk.old_start > len(self.lines):
                raise Misfit(hunk.line, "the hunk is past the end of the file")
            return hunk.old_start, set()
        lead, trail = hunk.margins
        stated = self.lines[expected : expected + len(old)]
        for stale, leniency in product(range(_MOST_STALE_LINES + 1), _COMPARISONS):
            # One context line always stays on each side that has any: it is all that anchors an insertion.
            head = min(stale, max(lead - 1, 0))
            tail = min(stale, max(trail - 1, 0))
            compared = _COMPARISONS[leniency]
            wanted = list(map(compared, old[head : len(old) - tail]))
            needed: set[Leniency] = set()
            if leniency:
                needed.add(leniency)
            if stale:
                needed.add(Leniency.STALE_CONTEXT)

            is_stated = needed.isdisjoint(_LOOSE) and expected >= 0 and list(map(compared, stated)) == wanted
            if is_stated and not self._is_under_another_heading(hunk, expected, wanted):
                starts = [expected]
            else:
                starts = [start - head for start in self._matches(leniency, wanted)]
            if starts := [start for start in starts if self._is_free(hunk, start)]:
                start = self._choose(hunk, starts, wanted, expected, needed)
                if lead and not trail and start + len(old) < len(self.lines):
                    needed.add(Leniency.NO_TRAILING_CONTEXT)
                return start, needed
        raise Misfit(hunk.line, "the hunk's lines are not in the file")

    def _matches(self, leniency: Leniency | None, wanted: list[bytes]) -> list[int]:
        """Find every place where the text has `wanted` under `leniency`, starting from the rarest of its lines."""
        if leniency not in self._indexes:
            lines, places = self._indexes[leniency] = list(map(_COMPARISONS[leniency], self.lines)), defaultdict(list)
            for index, line in enumerate(lines):
                places[line].append(index)
        lines, places = self._indexes[leniency]
        rarest = min(wanted, key=lambda line: len(places[line]))
        starts = (index - wanted.index(rarest) for index in places[rarest])
        return [start for start in starts if start >= 0 and lines[start : start + len(wanted)] == wanted]

    def _is_under_another_heading(self, hunk: Hunk, start: int, matched: list[bytes]) -> bool:
        """Tell whether the hunk's header names another function than `start` is in, and one with a `matched` line.

        diff quotes the nearest line above a hunk that is not indented, which is usually its function's first. That says
        nothing of a hunk whose `matched` lines hold such a line themselves.
        """
        above = self._is_heading.rfind(1, 0, max(start, 0))
        if not hunk.heading or (above >= 0 and self.lines[above].startswith(hunk.heading)):
            return False
        if _HEADING.search(b"\n".join([b"", *matched])):
            return False
        if hunk.heading not in self._bodies:
            bodies = (_HEADING.split(rest, 1)[0] for rest in self._data.split(b"\n" + hunk.heading)[1:])
            lines = map(_squeezed, b"\n".join(bodies).split(b"\n"))
            self._bodies[hunk.heading] = {line for line in lines if len(line) > _LONGEST_BRACKETS}
        return not self._bodies[hunk.heading].isdisjoint(map(_squeezed, matched))

    def _choose(self, hunk: Hunk, starts: list[int], wanted: list[bytes], expected: int, needed: set[Leniency]) -> int:
        """Take the nearest of `starts` in the hunk's own function, and add to `needed` how doubtful that choice is."""
        own = [start for start in starts if not self._is_under_another_heading(hunk, start, wanted)]
        nearest, *others = sorted(own or starts, key=lambda start: abs(start - expected))
        if (len(own) != 1 and not needed.isdisjoint(_LOOSE)) or (not own and nearest != hunk.old_start):
            needed.add(Leniency.UNCERTAIN_PLACE)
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
                above = self.lines[max(min(first, len(self.lines) - 1) - 1, 0)]
                ending = b"\r\n" if above.endswith(b"\r\n") else b"\n"
                added[:] = [re.sub(rb"\r*\n", ending, line) for line in added]
        return edits


def _cells(start: int, end: int) -> range:
    """Return the cells of `_claimed` that an edit takes: its lines and the gaps between them, or just one gap."""
    if start == end:
        return range(2 * start, 2 * start + 1)
    return range(2 * start + 1, 2 * end)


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


def place_checked(patch: Patch, diff: FileDiff, old: bytes) -> tuple[Placed, set[Leniency]]:
    """Apply a section's hunks to `old`. Return the result, and what its `index` line shows has to be forgiven.

    Raises BadInput if the section may have lost or gained lines by accident.
    """
    placed = place(old, diff.hunks)
    if not diff.hunks:
        return placed, set()
    last = diff.hunks[-1]
    if (last.missing and not _lacks_only_blank_lines(diff, old)) or _ends_mid_line(patch, diff, old, placed):
        hint = f"{_AGAIN} If it is whole, correct the counts in the hunk header and end the file with a newline."
        raise BadInput("the patch is cut off inside this hunk", hint, f"{patch.source}:{last.line}")

    if last.stray and not _names(diff.new_oid, placed.data):
        raise stray_line(patch.source, last.stray)
    if len(diff.new_oid) < _SHORTEST_HASH or not diff.new_oid.strip("0"):
        return placed, set()
    is_real = _names(diff.old_oid, old)
    if not (is_real or diff.old_path is None) or _names(diff.new_oid, placed.data):
        return placed, set()
    trimmed = [replace(hunk, body=tuple(map(_without_trailing_spaces, hunk.body))) for hunk in diff.hunks]
    if trimmed != list(diff.hunks) and _names(diff.new_oid, (mended := place(old, trimmed)).data):
        return mended, {Leniency.TRAILING_SPACES}
    # Real projects edit the lines of a patch and leave its hashes. That is forgiven where nothing else is amiss.
    if is_real and (last.is_last or any(hunk.recounted for hunk in diff.hunks)):
        message = f"the result for {diff.path} is not the one that its `index` line names"
        message += ", so the patch was cut off, wrapped or edited"
        result = File(placed.data).oid[: len(diff.new_oid)]
        hint = f"{_AGAIN} If you edited it, put {result} in place of {diff.new_oid} in that line."
        raise BadInput(message, hint, f"{patch.source}:{diff.line}")
    return placed, {Leniency.OTHER_RESULT}


def _names(oid: str, data: bytes) -> bool:
    """Tell whether a hash from an `index` line is that of `data`."""
    return len(oid) >= _SHORTEST_HASH and File(data).oid.startswith(oid)


def _without_trailing_spaces(line: bytes) -> bytes:
    """Undo what copying from a terminal does to an added line."""
    if line[0] == ADDED and line.endswith(b" \n"):
        return line[:-1].rstrip(b" ") + b"\n"
    return line


def _lacks_only_blank_lines(diff: FileDiff, old: bytes) -> bool:
    """Tell whether the lines that the last hunk lacks are blank, which editors trim, or past the end of the source."""
    last = diff.hunks[-1]
    if last.missing > _MOST_BLANK_LINES:
        return False
    # Context at the far end of a hunk may be stale, so an added line is put there to keep the blank ones from it.
    padded = replace(last, body=(*last.body, *[b" \n"] * last.missing, b"+\n"))
    try:
        place(old + b"\n" * (last.missing + 1), [padded])
    except Misfit:
        return False
    return True


def _ends_mid_line(patch: Patch, diff: FileDiff, old: bytes, placed: Placed) -> bool:
    """Tell whether the file ends, with no newline, in a line of context that is only the start of the source's."""
    last = diff.hunks[-1]
    if not (last.is_last and Leniency.NO_FINAL_NEWLINE in patch.leniencies and last.body[-1][0] == CONTEXT):
        return False
    if Leniency.STALE_CONTEXT not in placed.leniencies or len(last.body) < 2:
        return False
    ending = last.body[-2][1:] + last.body[-1][1:]
    return ending not in old and ending.rstrip(b"\n") in old


def apply_payload(payload: BinaryPayload, old: bytes) -> bytes | None:
    """Return the new content of a binary file, or None when a delta does not fit `old`."""
    if not payload.is_delta:
        return payload.data
    stream, new = iter(payload.data), bytearray()
    try:
        old_size, new_size = _varint(stream), _varint(stream)
        if old_size != len(old) or new_size > limits.BINARY_FILE_BYTES:
            return None
        for opcode in stream:
            if opcode & 0x80:  # Copy. Each low bit says whether one byte of the offset or the length follows.
                fields = sum([next(stream) << 8 * bit for bit in range(7) if opcode >> bit & 1])
                length, offset = divmod(fields, 1 << 32)
                new += old[offset : offset + (length or 0x10000)]
            else:
                new += bytes([next(stream) for _ in range(opcode)])
            if len(new) > new_size:
                return None
    except StopIteration:
        return None
    if len(new) != new_size:
        return None
    return bytes(new)


def _varint(stream: Iterator[int]) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = next(stream)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return value
