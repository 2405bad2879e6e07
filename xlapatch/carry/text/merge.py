"""Merges one text three ways, in memory. Our side is the patch, and their side is upstream.

`git merge-file` says only clean or not. A verdict needs more: how near upstream's edits came, which of ours it already
has, and whether each of ours is still in the function that it was written for. So each region is merged on its own,
and leaves a note of the method that it took.
"""

from dataclasses import dataclass
from functools import lru_cache

from xlapatch.carry.text.regions import Region, Side, is_ambiguous
from xlapatch.carry.text.renames import find_renames, rename
from xlapatch.carry.text.resolve import Resolution, resolve
from xlapatch.carry.text.tokens import list_item, similarity
from xlapatch.carry.verdicts import Conflict, Method, Note
from xlapatch.diffs.lines import Edit, join_lines, line_edits, lines_of, map_range, splice, split_lines
from xlapatch.diffs.scopes import Scope, scope_at, scope_of, scopes_named
from xlapatch.diffs.write import FULL_CONTEXT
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


@lru_cache(maxsize=256)
def merge(path: str, base: bytes, ours: bytes, theirs: bytes) -> MergedText:
    """Make the edits from `base` to `ours` in `theirs`."""
    if theirs == base:
        return MergedText(ours)
    return _Merger(path, base, ours, theirs).run()


class _Merger:
    def __init__(self, path: str, base: bytes, ours: bytes, theirs: bytes) -> None:
        self._path = path
        self._base_text, self._their_text = base, theirs
        self._base = lines_of(base)
        self._ours = Side(lines_of(ours), line_edits(base, ours))
        self._theirs = Side(lines_of(theirs), line_edits(base, theirs))
        self._renames = find_renames(base, theirs, self._ours, self._theirs)
        self._notes: dict[Note, None] = {}
        self._conflicts: list[Conflict] = []
        self._unmerged: list[Edit] = []

    def run(self) -> MergedText:
        whole = Region(self._base, 0, len(self._base), self._ours, self._theirs)
        lines = splice(self._base, [(part.start, part.end, self._merge(part)) for part in whole.split(touching=True)])
        plain = not self._conflicts and all(note.method is Method.THREE_WAY for note in self._notes)
        if plain and is_ambiguous(self._base_text, whole, lines):
            why = "both sides edit among repeated lines, which can be paired in several ways"
            self._note(Method.REPEATED_LINES, why)
        return MergedText(join_lines(lines), tuple(self._notes), tuple(self._conflicts), tuple(self._unmerged))

    def _merge(self, region: Region) -> list[bytes]:
        if not region.ours.edits:
            return region.text(region.theirs)
        first = region.ours.edits[0]
        scope = scope_of(self._base_text, first)
        resolution = resolve(region) if region.theirs.edits else self._ours_alone(region)
        if resolution is None:
            gone = not any(map(bytes.strip, region.text(region.theirs)))
            return self._conflict(region, scope, f"upstream {'deleted' if gone else 'changed'} the same lines")
        if scope and (namesake := self._wrong_function(first, scope)):
            return self._conflict(region, scope, f"these lines match only in another function, {namesake}")
        for method in sorted(resolution.methods, key=lambda method: method.value):
            self._note(method, _DESCRIPTIONS[method] + (f" in {scope.name}" if scope else ""))
        return self._renamed(resolution.lines)

    def _ours_alone(self, region: Region) -> Resolution:
        start, end = region.start - FULL_CONTEXT, region.end + FULL_CONTEXT
        near = any(edit.end > start and edit.start < end for edit in self._theirs.edits)
        methods = {Method.THREE_WAY} if near else set()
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
        edits = (edit for edit in self._theirs.edits if edit.end >= start and edit.start <= end)
        added = {list_item(line) for edit in edits for line in self._theirs.added(edit)}
        return added.difference(map(list_item, self._base[start:end]))

    def _wrong_function(self, edit: Edit, scope: Scope) -> str | None:
        """Name the look-alike function that `edit` would wrongly end up in, if any. Note a function that is renamed."""
        if not any(other.start < scope.end and other.end >= scope.start for other in self._theirs.edits):
            return None
        theirs = self._theirs.items
        start, end = map_range(self._theirs.edits, edit.start, edit.end)
        destination = scope_at(self._their_text, start, between=start == end)
        if not destination or _within(destination.name, scope.name) or edit.start <= scope.start < edit.end:
            return None
        if start <= destination.start and start < end:
            return None  # One edit of upstream's covers the place, so where it begins says nothing.
        nearby = set(self._base[max(edit.start - 1, scope.start + 1) : edit.end + 1])
        survivors = [set(theirs[other.start : other.end]) for other in scopes_named(self._their_text, scope.name)]
        if any(scopes_named(self._base_text, destination.name)) or any(nearby <= lines for lines in survivors):
            return destination.name
        bodies = self._base[scope.start + 1 : scope.end], theirs[destination.start + 1 : destination.end]
        if not survivors and similarity(*map(b"".join, bodies)) >= _SAME_BODY:
            self._note(Method.THREE_WAY, f"{scope.name} is now called {destination.name}")
        else:
            self._note(Method.RENAMED_FUNCTION, f"written for {scope.name}, lands in {destination.name}")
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
        earlier = [edit for edit in self._theirs.edits if edit.start < region.start]
        line = region.start + 1 + (earlier[-1].new_end - earlier[-1].end if earlier else 0)
        sides = map(side_text, (base, ours, theirs))
        self._conflicts.append(Conflict(self._path, why, line, scope.name if scope else "", *sides))
        self._unmerged += region.ours.edits
        return split_lines(markers(base, ours, theirs))


def _within(one: str, other: str) -> bool:
    """Tell whether one name is the other or its member. A member on one line is known by its class's name alone."""
    return one == other or one.startswith(other + "::") or other.startswith(one + "::")


def _in_list(line: bytes) -> bool:
    return bool(list_item(line)) or not line.strip() or line.lstrip().startswith((b"# ", b"//"))
