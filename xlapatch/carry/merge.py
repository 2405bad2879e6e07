"""Merges one text three ways, in memory. Our side is the patch, and their side is upstream.

`git merge-file` says only clean or not. A verdict needs more: how near upstream's edits came, which of ours it already
has, and whether each of ours is still in the function that it was written for. So each region is merged on its own,
and leaves a note of the method that it took.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

from xlapatch.carry.proof import EditProof, State
from xlapatch.carry.regions import MergedRegion, Region, Side, are_items, items_of, resolve
from xlapatch.carry.verdicts import Conflict, Method, Note
from xlapatch.diffs.lines import Edit, diff, edits_meeting, join_lines, line_edits, map_range, splice
from xlapatch.diffs.write import FULL_CONTEXT
from xlapatch.source.languages import Language
from xlapatch.source.namesakes import doubt_about
from xlapatch.source.outline import Scope, address_of, head_at, heads_like, indent_of, scope_at, scope_of, scopes_named
from xlapatch.source.tokens import is_statement, list_item, similarity
from xlapatch.system.memo import remembered
from xlapatch.system.text import lines_of, spelt_out, split_lines

OURS_MARK, BASE_MARK, THEIRS_MARK, END_MARK = b"<<<<<<< patch", b"||||||| base", b"=======", b">>>>>>> upstream"
_SAME_BODY = 0.7
_DESCRIPTIONS = {
    Method.THREE_WAY: "upstream changed lines nearby",
    Method.ADJACENT: "upstream changed the adjacent lines",
    Method.LIST: "upstream changed the same list",
    Method.TOKENS: "merged word by word with upstream's edit",
    Method.ALREADY_THERE: "upstream already has a part",
}
_Parts = list[tuple[int, int, list[bytes]]]


class MergedText(NamedTuple):
    data: bytes
    """With conflict markers, if there are conflicts."""
    notes: tuple[Note, ...] = ()
    conflicts: tuple[Conflict, ...] = ()
    unmerged: tuple[Edit, ...] = ()
    """Those of our edits that conflict."""

    @property
    def safe(self) -> bool:
        """Whether a plain line merge did it all."""
        return not self.conflicts and {note.method for note in self.notes} <= {Method.THREE_WAY, Method.ALREADY_THERE}


def markers(base: bytes, ours: bytes, theirs: bytes) -> bytes:
    parts = (OURS_MARK, ours, BASE_MARK, base, THEIRS_MARK, theirs, END_MARK)
    return b"".join(part.removesuffix(b"\n") + b"\n" for part in parts if part)


def side_text(side: bytes) -> str:
    """Spell out one side of a conflict. A byte order mark may be what differs, so it must not lead and be dropped."""
    return spelt_out(b"\n" + side)[1:]


def merge(path: str, base: bytes, ours: bytes, theirs: bytes) -> MergedText:
    """Make the edits from `base` to `ours` in `theirs`."""
    if theirs == base:
        return MergedText(ours)
    parts, result = _merge(path, base, ours, theirs)
    return result._replace(data=join_lines(splice(lines_of(theirs), parts)))


@remembered
@lru_cache(maxsize=64)
def _merge(path: str, base: bytes, ours: bytes, theirs: bytes) -> tuple[_Parts, MergedText]:
    """Give the data apart from the rest, as replacements for ranges of upstream's lines. Those are small to keep."""
    merger = _Merger(path, base, ours, theirs, set())
    parts, result = merger.run()
    if merger.left_to_upstream:
        proof = EditProof(Language.of(path), base, ours, join_lines(splice(lines_of(theirs), parts)))
        if unproven := {edit for edit in merger.left_to_upstream if proof.state(edit) is State.MISSING}:
            return _Merger(path, base, ours, theirs, unproven).run()
    return parts, result


class _Merger:
    """Merges each region. The edits in `unproven` only look as if upstream had them, and so conflict."""

    def __init__(self, path: str, base: bytes, ours: bytes, theirs: bytes, unproven: set[Edit]) -> None:
        self._path = path
        self._base_text, self._our_text, self._their_text = base, ours, theirs
        self._unproven = unproven
        self._base = lines_of(base)
        self._ours = Side(lines_of(ours), line_edits(base, ours))
        self._theirs = Side(lines_of(theirs), line_edits(base, theirs))
        self._notes: dict[Note, None] = {}
        self._conflicts: list[Conflict] = []
        self._unmerged: list[Edit] = []
        self.left_to_upstream: list[Edit] = []
        """The edits that were left out because upstream seems to have them. That is still to be proven."""

    def run(self) -> tuple[_Parts, MergedText]:
        regions = list(Region(self._base, 0, len(self._base), self._ours, self._theirs).split(touching=True))
        parts, shift = [], 0
        for region in regions:
            start = region.start + shift
            if region.theirs.edits:
                last = region.theirs.edits[-1]
                shift = last.new_end - last.end
            if region.ours.edits:
                parts.append((start, region.end + shift, self._merge(region, start + 1)))
        is_plain = not self._conflicts and all(note.method is Method.THREE_WAY for note in self._notes)
        if is_plain and self._lacks_anchor(regions) and self._differs_from_the_end(splice(self._theirs.items, parts)):
            why = "both sides edit among repeated lines, which can be paired in several ways"
            self._note(Method.REPEATED_LINES, why)
        return parts, MergedText(b"", tuple(self._notes), tuple(self._conflicts), tuple(self._unmerged))

    def _merge(self, region: Region, line: int) -> list[bytes]:
        """Merge a region that starts at `line` of upstream's text, or else mark it as a conflict."""
        first = region.ours.edits[0]
        scope = scope_of(self._base_text, first)
        merged = resolve(region) if region.theirs.edits else self._ours_alone(region)
        if not merged:
            verb = "changed" if b"".join(region.text(region.theirs)).strip() else "deleted"
            why = f"upstream {verb} the same lines"
        elif namesake := self._wrong_place(first, scope):
            why = f"these lines match only {namesake}"
        elif doubled := self._defined_twice(region, merged.lines):
            why = f"upstream defines {doubled} too"
        elif not self._unproven.isdisjoint(region.ours.edits):
            why = "upstream made a similar edit, but not the same"
        else:
            if Method.ALREADY_THERE in merged.methods and not self._is_plainly_there(region, merged.lines, scope):
                self.left_to_upstream += region.ours.edits
            where = f" in {scope.name}" if scope else ""
            for method in sorted(merged.methods):
                self._note(method, _DESCRIPTIONS[method] + where)
            return merged.lines

        sides = [b"".join(lines) for lines in (region.old, *region.texts)]
        self._conflicts.append(Conflict(self._path, why, line, scope.name if scope else "", *map(side_text, sides)))
        self._unmerged += region.ours.edits
        return split_lines(markers(*sides))

    def _is_plainly_there(self, region: Region, lines: list[bytes], scope: Scope | None) -> bool:
        """Return True if `lines` are ours to the letter, and upstream has not put what we remove elsewhere nearby."""
        edits = self._theirs.edits
        if scope:
            edits = edits_meeting(edits, scope.start, scope.end)
        added = {line.strip() for edit in edits for line in self._theirs.added(edit) if is_statement(line)}
        removed = set(map(bytes.strip, region.old)).difference(map(bytes.strip, lines))
        return region.text(region.ours) == lines and removed.isdisjoint(added)

    def _ours_alone(self, region: Region) -> MergedRegion:
        """Take our edit where upstream has none, but for the items that upstream added elsewhere in the same list."""
        methods, lines = set(), region.text(region.ours)
        if edits_meeting(self._theirs.edits, region.start - FULL_CONTEXT + 1, region.end + FULL_CONTEXT - 1):
            methods.add(Method.THREE_WAY)
        added = items_of(lines) - items_of(region.old)
        if added and (doubled := added & self._items_added_upstream(region)):
            lines = [line for line in lines if list_item(line) not in doubled]
            methods.add(Method.ALREADY_THERE)
        return MergedRegion(methods, lines)

    def _items_added_upstream(self, region: Region) -> set[bytes]:
        start, end = region.start, region.end
        while start > 0 and _in_list(self._base[start - 1]):
            start -= 1
        while end < len(self._base) and _in_list(self._base[end]):
            end += 1
        added = (line for edit in edits_meeting(self._theirs.edits, start, end) for line in self._theirs.added(edit))
        return items_of(added) - items_of(self._base[start:end])

    def _wrong_place(self, edit: Edit, scope: Scope | None) -> str | None:
        """Say in which look-alike `edit` would wrongly end up, if in any. Note a function that is renamed."""
        if not scope or not edits_meeting(self._theirs.edits, scope.start, scope.end - 1):
            return self._wrong_block(edit)
        start, end = map_range(self._theirs.edits, edit.start, edit.end)
        destination = scope_at(self._their_text, start, between=start == end)
        if not destination or _within(destination.name, scope.name) or edit.start <= scope.start < edit.end:
            return self._wrong_block(edit)
        if start <= destination.start and start < end:
            return None  # One edit of upstream's covers the place, so where it begins says nothing.

        theirs = self._theirs.items
        nearby = set(self._base[max(edit.start - 1, scope.start + 1) : edit.end + 1])
        survivors = [theirs[other.start : other.end] for other in scopes_named(self._their_text, scope.name)]
        if any(scopes_named(self._base_text, destination.name)) or any(map(nearby.issubset, survivors)):
            return f"in another function, {destination.name}"
        old_body = b"".join(self._base[scope.start + 1 : scope.end])
        new_body = b"".join(theirs[destination.start + 1 : destination.end])
        if not survivors and similarity(old_body, new_body) >= _SAME_BODY:
            self._note(Method.THREE_WAY, f"{scope.name} is now called {destination.name}")
            return self._wrong_block(edit)
        self._note(Method.RENAMED_FUNCTION, f"written for {scope.name}, lands in {destination.name}")
        return None

    def _wrong_block(self, edit: Edit) -> str | None:
        """Say in which namesake `edit` would wrongly end up, if in any. Note a head that may be one."""
        lines = *edit.removed_from(self._base_text), *self._ours.added(edit)
        indent = next((indent for indent in map(indent_of, lines) if indent is not None), None)
        start, _ = map_range(self._theirs.edits, edit.start, edit.end)
        for other in edits_meeting(self._theirs.edits, edit.start, edit.start):
            if other.start == other.end == edit.end:  # Both insert here, and what upstream's lines open is not ours.
                start = other.new_start
        before = address_of(self._base_text, edit.start, indent)
        after = address_of(self._their_text, start, indent)
        if indent == 0 and edit.start < edit.end:  # It edits a definition's own head.
            before += (head_at(self._base_text, edit.start),)
            after += (head_at(self._their_text, start),)
        if doubt := doubt_about(self._base_text, before, self._their_text, after):
            if doubt.is_namesake:
                return f"under `{doubt.lands_in}`"
            self._note(Method.RENAMED_FUNCTION, f"written under `{doubt.written_for}`, lands under `{doubt.lands_in}`")
        return None

    def _defined_twice(self, region: Region, lines: list[bytes]) -> str | None:
        """Name a function or target that `region` adds, and that upstream has added elsewhere in the file."""
        if lines == region.text(region.theirs):
            return None
        start, end = map_range(self._theirs.edits, region.start, region.end)
        for edit in region.ours.edits:
            for index, line in enumerate(self._ours.added(edit), edit.new_start):
                if not line[:3].strip():
                    continue  # It is indented too far to start a definition.
                scope = scope_at(self._our_text, index)
                if scope and scope.start == index and index + 1 < scope.end <= edit.new_end:
                    address = (*address_of(self._our_text, index), head_at(self._our_text, index))
                    is_elsewhere = any(not start <= at <= end for at in heads_like(self._their_text, address))
                    if is_elsewhere and not list(heads_like(self._base_text, address)):
                        return scope.name
        return None

    def _lacks_anchor(self, regions: Sequence[Region]) -> bool:
        """Return True if only repeated lines, and no function's end, lie between an edit of ours and one of theirs."""
        for one, other in pairwise(regions):
            for ours, theirs in ((one, other), (other, one)):
                if not (ours.ours.edits and theirs.theirs.edits):
                    continue
                scope = scope_of(self._base_text, ours.ours.edits[0])
                if scope and (theirs.start >= scope.end or theirs.end <= scope.start):
                    continue
                if not any(map(self._is_unique, self._base[one.end : other.start])):
                    return True
        return False

    def _is_unique(self, line: bytes) -> bool:
        return all(counts[line] == 1 for counts in self._line_counts)

    @cached_property
    def _line_counts(self) -> list[Counter[bytes]]:
        return [Counter(self._base), Counter(self._ours.items), Counter(self._theirs.items)]

    def _differs_from_the_end(self, merged: list[bytes]) -> bool:
        """Return True if lining the edits up from the end of the text merges too, but not to `merged`."""
        base, ours, theirs = self._base[::-1], self._ours.items[::-1], self._theirs.items[::-1]
        mirrored = Region(base, 0, len(base), Side(ours, diff(base, ours)), Side(theirs, diff(base, theirs)))
        parts = []
        for part in mirrored.split(touching=False):
            our_lines, their_lines = part.texts
            if part.both_edit and our_lines != their_lines:
                return False
            parts.append((part.start, part.end, our_lines if part.ours.edits else their_lines))
        return splice(base, parts)[::-1] != merged

    def _note(self, method: Method, text: str) -> None:
        self._notes[Note(method, self._path, text)] = None


def _within(one: str, other: str) -> bool:
    """Return True if one name is the other or its member. A member on one line is known by its class's name alone."""
    return one == other or one.startswith(other + "::") or other.startswith(one + "::")


def _in_list(line: bytes) -> bool:
    return are_items([line]) or line.lstrip().startswith((b"# ", b"//"))
