"""Groups two sides' edits into the regions where they meet, and merges a region where a merge of lines would give up.

The two may have made the same edit, changed one list, changed neighbouring lines or changed different words of a line.
Each of these is a guess at what they meant, so the method is returned too, and most lead to the verdict `review`.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

from xlapatch.carry.verdicts import Method
from xlapatch.diffs.lines import Edit, diff, line_edits, splice
from xlapatch.source.outline import scope_at
from xlapatch.source.tokens import is_statement, item_order, list_item, spaced_tokens, tokens
from xlapatch.system.text import split_lines

_LEAST_KEPT = 0.5  # Of the base's tokens. Below that, upstream rewrote the code, and matching brackets mean nothing.
_tokens = lru_cache(maxsize=4)(tokens)  # Each way to merge a region asks about the same three texts.


class Side(NamedTuple):
    """One side's lines or tokens, and the edits that lead to them from the base."""

    items: Sequence[bytes]
    edits: Sequence[Edit]

    def added(self, edit: Edit) -> Sequence[bytes]:
        return self.items[edit.new_start : edit.new_end]


class Region(NamedTuple):
    """`base[start:end]`, and the edits that each side made within it."""

    base: Sequence[bytes]
    start: int
    end: int
    ours: Side
    theirs: Side

    @property
    def old(self) -> list[bytes]:
        return list(self.base[self.start : self.end])

    @property
    def both_edit(self) -> bool:
        return bool(self.ours.edits and self.theirs.edits)

    def text(self, side: Side) -> list[bytes]:
        """Return the region as `side` has it."""
        parts = ((edit.start, edit.end, side.added(edit)) for edit in side.edits)
        return splice(self.base, parts, self.start, self.end)

    @property
    def texts(self) -> tuple[list[bytes], list[bytes]]:
        """The region as our side has it, and as theirs does."""
        return self.text(self.ours), self.text(self.theirs)

    def split(self, *, touching: bool) -> Iterator["Region"]:
        """Split into regions whose edits overlap. With `touching`, edits that only meet belong together too."""
        group: tuple[list[Edit], list[Edit]] = ([], [])
        start = end = -1
        sides = enumerate((self.ours, self.theirs))
        for edit, which in sorted((edit, which) for which, side in sides for edit in side.edits):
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


class MergedRegion(NamedTuple):
    methods: set[Method]
    lines: list[bytes]


def resolve(region: Region) -> MergedRegion | None:
    """Make both sides' edits to `region`, or return None when they cannot both hold."""
    if merged := _same_edit(region) or _merge_lists(region):
        return merged
    parts, methods = [], set[Method]()
    for part in region.split(touching=False):
        if not part.both_edit:
            merged = _beside(part, region)
        elif not (merged := _merge_lists(part) or _in_one_place(part) or _merge_tokens(part)):
            return None
        parts.append((part.start, part.end, merged.lines))
        methods |= merged.methods
    return MergedRegion(methods, splice(region.base, parts, region.start, region.end))


def _words(lines: Sequence[bytes]) -> list[bytes]:
    return _tokens(b"".join(lines))


def _holds(outer: Sequence[bytes], inner: Sequence[bytes]) -> bool:
    """Return True if the lines `inner` are somewhere in `outer`, give or take their indentation."""
    wanted, found = (b"\n%s\n" % b"\n".join(filter(None, map(bytes.strip, side))) for side in (inner, outer))
    return wanted in found and any(map(bytes.isalnum, _words(inner)))


def _same_edit(region: Region) -> MergedRegion | None:
    ours, theirs = region.texts
    if ours == theirs and not any(map(is_statement, ours + region.old)):
        # Two people adding the same include, dep, guard or comment is no sign that upstream took the patch.
        return MergedRegion({Method.THREE_WAY}, theirs)
    if ours == theirs or _words(ours) == _words(theirs) != _words(region.old):
        return MergedRegion({Method.ALREADY_THERE}, theirs)
    return None


def _beside(part: Region, whole: Region) -> MergedRegion:
    """Take the edit of one side, which only borders on the other's."""
    ours, theirs = part.texts
    if not part.ours.edits:
        return MergedRegion(set(), theirs)
    if not part.old and _holds(whole.text(whole.theirs), ours) and not _holds(whole.old, ours):
        return MergedRegion({Method.ALREADY_THERE}, [])
    return MergedRegion({Method.ADJACENT}, ours)


def _in_one_place(part: Region) -> MergedRegion | None:
    """Merge one edit of each side where one holds the other, both only insert, or they share only white space."""
    if len(part.ours.edits) != 1 or len(part.theirs.edits) != 1:
        return None
    ours, theirs = part.texts
    first_side, second_side = sorted((part.ours, part.theirs), key=lambda side: side.edits[0])
    [first], [second] = first_side.edits, second_side.edits
    if first[:2] == second[:2]:
        if _holds(theirs, ours):
            return MergedRegion({Method.ALREADY_THERE}, theirs)
        if _holds(ours, theirs):
            return MergedRegion({Method.ALREADY_THERE, Method.ADJACENT}, ours)
    if not part.old and _defined(ours).isdisjoint(_defined(theirs)):
        return MergedRegion({Method.ADJACENT}, theirs + ours)
    if first.start < second.start < first.end < second.end and not _words(part.base[second.start : first.end]):
        return MergedRegion({Method.ADJACENT}, [*first_side.added(first), *second_side.added(second)])
    return None


def _defined(lines: list[bytes]) -> set[str]:
    """Name the functions and variables that the outermost of `lines` define or set."""
    margin = min((len(line) - len(line.lstrip()) for line in lines if line.strip()), default=0)
    text = b"".join(line[margin:] or line for line in lines)
    defining = (index for index, line in enumerate(lines) if b"=" in line or line.rstrip().endswith((b"{", b":")))
    return {scope.name for index in defining if (scope := scope_at(text, index))}


def items_of(lines: Iterable[bytes]) -> set[bytes]:
    """List the includes, and the items of a list of strings such as BUILD deps, that are among `lines`."""
    return set(filter(None, map(list_item, lines)))


def are_items(lines: Iterable[bytes]) -> bool:
    """Return True if each line is such an item, or blank."""
    return all(list_item(line) or not line.strip() for line in lines)


def _merge_lists(region: Region) -> MergedRegion | None:
    """Add up each side's additions to and removals from a list. Includes and BUILD deps are sets, usually sorted."""
    ours, theirs = region.texts
    if not are_items(region.old + ours + theirs):
        return None
    before, wanted, present = map(items_of, (region.old, ours, theirs))
    added, removed = wanted - before, before - wanted
    replaced_differently = removed - present and added - present and present - before - wanted
    if replaced_differently or before == wanted:
        return None

    lines = [line for line in theirs if list_item(line) not in removed]
    pairs = pairwise(filter(None, map(list_item, theirs)))
    is_sorted = all(item_order(one) <= item_order(other) for one, other in pairs if one.startswith(b'"'))
    for line in ours:
        if (item := list_item(line)) and item in added - present:
            lines.insert(_place_in_list(lines, item, is_sorted), line)
    if lines == theirs:
        return MergedRegion({Method.ALREADY_THERE}, lines)
    if added & present:
        return MergedRegion({Method.LIST, Method.ALREADY_THERE}, lines)
    return MergedRegion({Method.LIST}, lines)


def _place_in_list(lines: list[bytes], item: bytes, is_sorted: bool) -> int:
    place = 0
    for index, other in enumerate(map(list_item, lines)):
        if other:
            if is_sorted and item_order(other) > item_order(item):
                return index
            place = index + 1
    return place


class _Tokens:
    """The tokens of some lines, and the gap before each. One more gap follows the last token."""

    def __init__(self, lines: Sequence[bytes]) -> None:
        self.text = b"".join(lines)
        self.items = _tokens(self.text)

    @cached_property
    def gaps(self) -> list[bytes]:
        return [gap for gap, _ in spaced_tokens(self.text)] + [self.text[len(self.text.rstrip()) :]]

    @cached_property
    def line_starts(self) -> list[int]:
        """The index of each line's first token. No token spans two lines."""
        return list(accumulate((len(tokens(line)) for line in split_lines(self.text)), initial=0))

    def starts_line(self, index: int) -> bool:
        return index == 0 or b"\n" in self.gaps[index]


def _merge_tokens(region: Region) -> MergedRegion | None:
    """Merge three ways by tokens, for two edits to one line and for code that upstream has reformatted.

    White space takes no part in the merge. It is put back afterwards, as upstream has it unless the patch changed it.
    """
    if not region.old:
        return None
    base, ours, theirs = map(_Tokens, (region.old, *region.texts))
    least_kept = _LEAST_KEPT * len(base.items)
    if not theirs.text or len(theirs.items) < least_kept:
        return None
    their_edits = diff(base.items, theirs.items)
    kept = len(base.items) - sum(edit.end - edit.start for edit in their_edits)
    if kept < least_kept or not (our_edits := _edits_line_by_line(base, ours)):
        return None
    whole = Region(base.items, 0, len(base.items), Side(ours.items, our_edits), Side(theirs.items, their_edits))
    if not all(_compatible(part, base, ours, theirs) for part in whole.split(touching=True) if part.both_edit):
        return None
    merged = _with_gaps(whole, base, ours, theirs)
    return MergedRegion({Method.ALREADY_THERE if merged == theirs.text else Method.TOKENS}, split_lines(merged))


def _edits_line_by_line(base: _Tokens, ours: _Tokens) -> list[Edit]:
    """List our edits to tokens, each kept within the lines that we changed, so that whole lines stay whole."""
    edits = []
    for lines in line_edits(base.text, ours.text):
        start, new_start = base.line_starts[lines.start], ours.line_starts[lines.new_start]
        old = base.items[start : base.line_starts[lines.end]]
        new = ours.items[new_start : ours.line_starts[lines.new_end]]
        for edit in diff(old, new):
            edits.append(
                Edit(start + edit.start, start + edit.end, new_start + edit.new_start, new_start + edit.new_end)
            )
    return edits


def _compatible(part: Region, base: _Tokens, ours: _Tokens, theirs: _Tokens) -> bool:
    """Return True if edits that meet can stand together: they are the same, or ours inserts whole lines."""
    overlaps = list(part.split(touching=False))
    if any(overlap.both_edit for overlap in overlaps):
        return len(overlaps) == 1 and part.text(part.ours) == part.text(part.theirs)
    for edit in part.ours.edits:
        if edit.start < edit.end or not base.starts_line(edit.start) or not ours.starts_line(edit.new_end):
            return False
        for other in part.theirs.edits:
            if not theirs.starts_line(other.new_start if other.start == edit.start else other.new_end):
                return False
    return True


def _with_gaps(whole: Region, base: _Tokens, ours: _Tokens, theirs: _Tokens) -> bytes:
    """Write out the merged tokens, each with the white space before it."""
    out: list[bytes] = []
    done = our_shift = their_shift = 0
    our_end = None

    def gap(index: int) -> bytes:
        # Our own gap ends our tokens, for they may end in a comment. Elsewhere upstream's layout wins unless we set it.
        own = ours.gaps[index + our_shift]
        if index == our_end or own != base.gaps[index]:
            return own
        return theirs.gaps[index + their_shift]

    def common(end: int) -> Iterator[bytes]:
        return (gap(index) + base.items[index] for index in range(done, end))

    for part in whole.split(touching=False):
        out += common(part.start)
        our_tokens, their_tokens = part.texts
        side, shift, chosen = ours, our_shift, our_tokens
        if part.theirs.edits:
            side, shift, chosen = theirs, their_shift, their_tokens
        for index, token in enumerate(chosen, part.start):
            out += gap(index) if index == part.start else side.gaps[index + shift], token
        done = part.end
        our_shift += len(our_tokens) - len(part.old)
        their_shift += len(their_tokens) - len(part.old)
        our_end = done if side is ours and chosen else None
    return b"".join((*out, *common(whole.end), gap(whole.end)))
