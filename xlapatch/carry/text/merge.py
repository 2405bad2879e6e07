"""Merges one text three ways, in memory. Our side is the patch, and their side is upstream.

`git merge-file` says only clean or not. A verdict needs more: how near upstream's edits came, which of ours it already
has, and whether each of ours is still in the function that it was written for. So each region is merged on its own,
and leaves a note of the method that it took.
"""

from bisect import bisect_left
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from xlapatch.carry.text.namesakes import doubt_about
from xlapatch.carry.text.proof import Proof, Standing
from xlapatch.carry.text.regions import Region, Side, is_ambiguous
from xlapatch.carry.text.renames import find_renames, rename
from xlapatch.carry.text.resolve import Resolution, resolve
from xlapatch.carry.text.statements import Syntax
from xlapatch.carry.text.tokens import is_statement, list_item, similarity
from xlapatch.carry.verdicts import Conflict, Method, Note
from xlapatch.diffs.blocks import address_of, head_at, heads_like, indent_of
from xlapatch.diffs.lines import Edit, edits_meeting, join_lines, line_edits, lines_of, map_range, splice, split_lines
from xlapatch.diffs.scopes import Scope, scope_at, scope_of, scopes_named
from xlapatch.diffs.write import FULL_CONTEXT
from xlapatch.system.memo import remembered
from xlapatch.system.text import spelt_out

OURS_MARK, BASE_MARK, THEIRS_MARK, END_MARK = b"<<<<<<< patch", b"||||||| base", b"=======", b">>>>>>> upstream"
_SAME_BODY = 0.7
_DESCRIPTIONS = {
    Method.THREE_WAY: "upstream changed lines nearby",
    Method.ADJACENT: "upstream changed the adjacent lines",
    Method.LIST: "upstream changed the same list",
    Method.TOKENS: "merged word by word with upstream's edit",
    Method.ALREADY_THERE: "upstream already has a part",
}


@dataclass(frozen=True)
class MergedText:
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
    return b"".join(part if part.endswith(b"\n") else part + b"\n" for part in parts if part)


def side_text(side: bytes) -> str:
    """Spell out one side of a conflict. A byte order mark may be what differs, so it must not lead and be dropped."""
    return spelt_out(b"\n" + side)[1:]


class _Merge(NamedTuple):
    """A `MergedText` as ranges of upstream's lines with their replacements, which is small enough to remember."""

    parts: list[tuple[int, int, list[bytes]]]
    notes: tuple[Note, ...]
    conflicts: tuple[Conflict, ...]
    unmerged: tuple[Edit, ...]

    def data(self, theirs: bytes) -> bytes:
        return join_lines(splice(lines_of(theirs), self.parts))


def merge(path: str, base: bytes, ours: bytes, theirs: bytes) -> MergedText:
    """Make the edits from `base` to `ours` in `theirs`."""
    if theirs == base:
        return MergedText(ours)
    merged = _merge(path, base, ours, theirs)
    return MergedText(merged.data(theirs), merged.notes, merged.conflicts, merged.unmerged)


@remembered
@lru_cache(maxsize=64)
def _merge(path: str, base: bytes, ours: bytes, theirs: bytes) -> _Merge:
    merger = _Merger(path, base, ours, theirs, frozenset())
    merged = merger.run()
    unproven = merger.unproven(merged)
    return _Merger(path, base, ours, theirs, unproven).run() if unproven else merged


class _Merger:
    def __init__(self, path: str, base: bytes, ours: bytes, theirs: bytes, unproven: frozenset[Edit]) -> None:
        self._path = path
        self._base_text, self._our_text, self._their_text = base, ours, theirs
        self._unproven = unproven
        self._left_to_upstream: list[Edit] = []
        self._base = lines_of(base)
        self._ours = Side(lines_of(ours), line_edits(base, ours))
        self._theirs = Side(lines_of(theirs), line_edits(base, theirs))
        self._renames = find_renames(base, theirs, self._ours, self._theirs)
        self._notes: dict[Note, None] = {}
        self._conflicts: list[Conflict] = []
        self._unmerged: list[Edit] = []

    def run(self) -> _Merge:
        whole, parts, shift = Region(self._base, 0, len(self._base), self._ours, self._theirs), [], 0
        for region in whole.split(touching=True):
            start = region.start + shift
            if region.theirs.edits:
                shift = region.theirs.edits[-1].new_end - region.theirs.edits[-1].end
            if region.ours.edits:
                parts.append((start, region.end + shift, self._merge(region)))
        plain = not self._conflicts and all(note.method is Method.THREE_WAY for note in self._notes)
        if plain and is_ambiguous(self._base_text, whole, splice(self._theirs.items, parts)):
            why = "both sides edit among repeated lines, which can be paired in several ways"
            self._note(Method.REPEATED_LINES, why)
        return _Merge(parts, tuple(self._notes), tuple(self._conflicts), tuple(self._unmerged))

    def unproven(self, merged: _Merge) -> frozenset[Edit]:
        """Find the edits that were left out as ones which upstream has, and that `merged` cannot be shown to have."""
        if not self._left_to_upstream:
            return frozenset()
        proof = Proof(Syntax.of(self._path), self._base_text, self._our_text, merged.data(self._their_text))
        return frozenset(edit for edit in self._left_to_upstream if proof.standing(edit) is Standing.MISSING)

    def _merge(self, region: Region) -> list[bytes]:
        first = region.ours.edits[0]
        scope = scope_of(self._base_text, first)
        resolution = resolve(region) if region.theirs.edits else self._ours_alone(region)
        if resolution is None:
            gone = not any(map(bytes.strip, region.text(region.theirs)))
            return self._conflict(region, scope, f"upstream {'deleted' if gone else 'changed'} the same lines")
        if namesake := self._wrong_place(first, scope):
            return self._conflict(region, scope, f"these lines match only {namesake}")
        if doubled := self._defined_twice(region, resolution.lines):
            return self._conflict(region, scope, f"upstream defines {doubled} too")
        if not self._unproven.isdisjoint(region.ours.edits):
            return self._conflict(region, scope, "upstream made a similar edit, but not the same")
        if Method.ALREADY_THERE in resolution.methods and not self._is_plainly_there(region, resolution.lines, scope):
            self._left_to_upstream += region.ours.edits
        for method in sorted(resolution.methods, key=lambda method: method.value):
            self._note(method, _DESCRIPTIONS[method] + (f" in {scope.name}" if scope else ""))
        return self._renamed(resolution.lines)

    def _is_plainly_there(self, region: Region, lines: list[bytes], scope: Scope | None) -> bool:
        """Tell whether `lines` are ours to the letter, and upstream has not put what we remove elsewhere nearby."""
        edits = edits_meeting(self._theirs.edits, scope.start, scope.end) if scope else self._theirs.edits
        added = {line.strip() for edit in edits for line in self._theirs.added(edit) if is_statement(line)}
        removed = set(map(bytes.strip, region.old)).difference(map(bytes.strip, lines))
        return region.text(region.ours) == lines and removed.isdisjoint(added)

    def _ours_alone(self, region: Region) -> Resolution:
        start, end = region.start - FULL_CONTEXT, region.end + FULL_CONTEXT
        methods = {Method.THREE_WAY} if edits_meeting(self._theirs.edits, start + 1, end - 1) else set()
        lines = region.text(region.ours)
        added = set(filter(None, map(list_item, lines))).difference(map(list_item, region.old))
        if added and (doubled := added & self._items_added_upstream(region)):
            lines = [line for line in lines if list_item(line) not in doubled]
            methods.add(Method.ALREADY_THERE)
        return Resolution(methods, lines)

    def _items_added_upstream(self, region: Region) -> set[bytes | None]:
        """Find what upstream added elsewhere in the list that `region` is in."""
        start, end = region.start, region.end
        while start > 0 and _in_list(self._base[start - 1]):
            start -= 1
        while end < len(self._base) and _in_list(self._base[end]):
            end += 1
        edits = edits_meeting(self._theirs.edits, start, end)
        added = {list_item(line) for edit in edits for line in self._theirs.added(edit)}
        return added.difference(map(list_item, self._base[start:end]))

    def _wrong_place(self, edit: Edit, scope: Scope | None) -> str | None:
        """Say in which look-alike `edit` would wrongly end up, if in any. Note a function that is renamed."""
        if not scope or not edits_meeting(self._theirs.edits, scope.start, scope.end - 1):
            return self._wrong_block(edit)
        theirs = self._theirs.items
        start, end = map_range(self._theirs.edits, edit.start, edit.end)
        destination = scope_at(self._their_text, start, between=start == end)
        if not destination or _within(destination.name, scope.name) or edit.start <= scope.start < edit.end:
            return self._wrong_block(edit)
        if start <= destination.start and start < end:
            return None  # One edit of upstream's covers the place, so where it begins says nothing.
        nearby = set(self._base[max(edit.start - 1, scope.start + 1) : edit.end + 1])
        survivors = [set(theirs[other.start : other.end]) for other in scopes_named(self._their_text, scope.name)]
        if any(scopes_named(self._base_text, destination.name)) or any(nearby <= lines for lines in survivors):
            return f"in another function, {destination.name}"
        bodies = self._base[scope.start + 1 : scope.end], theirs[destination.start + 1 : destination.end]
        if not survivors and similarity(*map(b"".join, bodies)) >= _SAME_BODY:
            self._note(Method.THREE_WAY, f"{scope.name} is now called {destination.name}")
            return self._wrong_block(edit)
        self._note(Method.RENAMED_FUNCTION, f"written for {scope.name}, lands in {destination.name}")
        return None

    def _wrong_block(self, edit: Edit) -> str | None:
        """Say in which namesake `edit` would wrongly end up, if in any. Note a head that may be one."""
        lines = (*self._base[edit.start : edit.end], *self._ours.added(edit))
        indent = next((it for it in map(indent_of, lines) if it is not None), None)
        start = map_range(self._theirs.edits, edit.start, edit.end)[0]
        for other in edits_meeting(self._theirs.edits, edit.start, edit.start):
            if other.start == other.end == edit.end:  # Both insert here, and what upstream's lines open is not ours.
                start = other.new_start
        before, after = address_of(self._base_text, edit.start, indent), address_of(self._their_text, start, indent)
        if indent == 0 and edit.start < edit.end:  # It edits a definition's own head.
            before, after = (*before, head_at(self._base_text, edit.start)), (*after, head_at(self._their_text, start))
        doubt = doubt_about(self._base_text, before, self._their_text, after)
        if doubt and not doubt.is_namesake:
            self._note(Method.RENAMED_FUNCTION, f"written under `{doubt.written_for}`, lands under `{doubt.lands_in}`")
        return f"under `{doubt.lands_in}`" if doubt and doubt.is_namesake else None

    def _defined_twice(self, region: Region, lines: list[bytes]) -> str | None:
        """Name a function or target that `region` adds, and that upstream has added elsewhere in the file."""
        if lines == region.text(region.theirs):
            return None
        span = map_range(self._theirs.edits, region.start, region.end)
        for edit in region.ours.edits:
            for index in range(edit.new_start, edit.new_end):
                scope = scope_at(self._our_text, index) if self._ours.items[index][:3].strip() else None
                if scope and scope.start == index and scope.end <= edit.new_end and scope.end - scope.start > 1:
                    address = (*address_of(self._our_text, index), head_at(self._our_text, index))
                    elsewhere = [at for at in heads_like(self._their_text, address) if not span[0] <= at <= span[1]]
                    if elsewhere and not any(True for _ in heads_like(self._base_text, address)):
                        return scope.name
        return None

    def _renamed(self, lines: list[bytes]) -> list[bytes]:
        for old, new in self._renames.items():
            renamed = [rename(line, old, new) for line in lines]
            if renamed != lines:
                self._note(Method.RENAMED_IDENTIFIERS, f"upstream renamed {old.decode()} to {new.decode()}")
            lines = renamed
        return lines

    def _note(self, method: Method, text: str) -> None:
        self._notes[Note(method, self._path, text)] = None

    def _conflict(self, region: Region, scope: Scope | None, why: str) -> list[bytes]:
        base, ours, theirs = map(b"".join, (region.old, region.text(region.ours), region.text(region.theirs)))
        count = bisect_left(self._theirs.edits, region.start, key=lambda edit: edit.start)
        earlier = self._theirs.edits[count - 1] if count else None
        line = region.start + 1 + (earlier.new_end - earlier.end if earlier else 0)
        sides = map(side_text, (base, ours, theirs))
        self._conflicts.append(Conflict(self._path, why, line, scope.name if scope else "", *sides))
        self._unmerged += region.ours.edits
        return split_lines(markers(base, ours, theirs))


def _within(one: str, other: str) -> bool:
    """Tell whether one name is the other or its member. A member on one line is known by its class's name alone."""
    return one == other or one.startswith(other + "::") or other.startswith(one + "::")


def _in_list(line: bytes) -> bool:
    return bool(list_item(line)) or not line.strip() or line.lstrip().startswith((b"# ", b"//"))
