"""Lines up two sides' edits to one text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xlapatch.diffs.lines import Edit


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
        result: list[bytes] = []
        done = self.start
        for edit in side.edits:
            result += *self.base[done : edit.start], *side.added(edit)
            done = edit.end
        return [*result, *self.base[done : self.end]]

    def split(self, *, touching: bool) -> Iterator["Region"]:
        """Smaller regions, whose edits overlap. With `touching`, edits that only meet belong together too."""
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
