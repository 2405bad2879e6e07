"""Lines up two sides' edits to one sequence of lines or tokens, and groups those that overlap into regions.

Among repeated lines the edits can be lined up in several ways, so this also tells when a merge depends on that choice.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

from xlapatch.diffs.lines import Edit, diff, splice
from xlapatch.diffs.scopes import scope_of


@dataclass(frozen=True)
class Side:
    items: Sequence[bytes]
    edits: Sequence[Edit]

    def added(self, edit: Edit) -> Sequence[bytes]:
        return self.items[edit.new_start : edit.new_end]


@dataclass(frozen=True)
class Region:
    """`base[start:end]`, and the edits that each side made within it."""

    base: Sequence[bytes]
    start: int
    end: int
    ours: Side
    theirs: Side

    @property
    def old(self) -> list[bytes]:
        return list(self.base[self.start : self.end])

    def text(self, side: Side) -> list[bytes]:
        """Return the region as `side` has it."""
        return splice(self.base, ((it.start, it.end, side.added(it)) for it in side.edits), self.start, self.end)

    def split(self, *, touching: bool) -> Iterator["Region"]:
        """Split into regions whose edits overlap. With `touching`, edits that only meet belong together too."""
        sides = (self.ours, self.theirs)
        group: tuple[list[Edit], list[Edit]] = ([], [])
        start = end = -1
        for edit, which in sorted((edit, which) for which, side in enumerate(sides) for edit in side.edits):
            same_gap = edit.start == edit.end == start == end
            if not (edit.start < end or same_gap or (touching and edit.start == end)):
                if any(group):
                    yield self._part(start, end, *group)
                group, start = ([], []), edit.start
            group[which].append(edit)
            end = max(end, edit.end)
        if any(group):
            yield self._part(start, end, *group)

    def _part(self, start: int, end: int, ours: list[Edit], theirs: list[Edit]) -> "Region":
        return Region(self.base, start, end, Side(self.ours.items, ours), Side(self.theirs.items, theirs))


def is_ambiguous(base_text: bytes, whole: Region, merged: Sequence[bytes]) -> bool:
    """Tell whether lining the edits up from the end of the text would give another result than `merged`."""
    return _lacks_anchor(base_text, whole) and _merge_from_the_end(whole) not in (None, list(merged))


def _lacks_anchor(base_text: bytes, whole: Region) -> bool:
    """Whether some edit of ours has only repeated lines, and no function's end, between it and one of upstream's."""
    counts = cache(lambda: [Counter(text) for text in (whole.base, whole.ours.items, whole.theirs.items)])
    for one, other in pairwise(whole.split(touching=True)):
        for mine, their in ((one, other), (other, one)):
            if mine.ours.edits and their.theirs.edits:
                scope = scope_of(base_text, mine.ours.edits[0])
                apart = scope and (their.start >= scope.end or their.end <= scope.start)
                between = whole.base[one.end : other.start]
                if not apart and not any(all(count[line] == 1 for count in counts()) for line in between):
                    return True
    return False


def _merge_from_the_end(whole: Region) -> list[bytes] | None:
    base, ours, theirs = whole.base[::-1], whole.ours.items[::-1], whole.theirs.items[::-1]
    mirrored = Region(base, 0, len(base), Side(ours, diff(base, ours)), Side(theirs, diff(base, theirs)))
    parts = []
    for part in mirrored.split(touching=False):
        mine, other = part.text(part.ours), part.text(part.theirs)
        if part.ours.edits and part.theirs.edits and mine != other:
            return None
        parts.append((part.start, part.end, mine if part.ours.edits else other))
    return splice(base, parts)[::-1]
