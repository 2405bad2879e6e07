"""Tells whether upstream's commits did anything that may stand for an edit of a patch, however it is worded.

A patch that upstream probably took is retired on a likeness of the whole. This looks at each edit, so that one which
upstream never made is not lost with the rest. It errs towards no, since an edit without a counterpart is only carried.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from functools import cached_property, lru_cache

from xlapatch.carry.upstreamed import FileProof
from xlapatch.diffs.lines import Edit, edits_meeting, line_edits, lines_of, map_range
from xlapatch.source.languages import Language
from xlapatch.source.outline import address_of, indent_of, scope_of, script_addresses
from xlapatch.source.tokens import is_statement, words_of

_JUMPS = frozenset((b"return", b"continue", b"break", b"exit"))
_CONDITIONS = (b"#", b"if(", b"if ", b"}else", b"else", b"elif", b"case ", b"default:")


class Counterparts:
    """Upstream's edits to one file, from the text `before` to the one that `file` was compared with."""

    def __init__(self, file: FileProof, before: bytes) -> None:
        self._file = file
        self._language = Language.of(file.path)
        self._before = before
        self._after = file.text or b""
        self._edits = line_edits(before, self._after)

    def _place_of(self, edit: Edit) -> tuple[int, int]:
        return map_range(line_edits(self._file.old, self._before), edit.start, edit.end)

    def exist_for(self, edit: Edit) -> bool:
        """Return True if upstream changed the lines that `edit` removes, or else added the like of what it adds."""
        start, end = self._place_of(edit)
        if not self._file.old:
            return bool(self._after)
        if edit.start < edit.end and edits_meeting(self._edits, start + 1, end - 1):
            return True
        if not edit.added or edit in self._file.contradicted:
            return False

        words = words_of(b"".join(self._file.lines(edit)[1]))
        in_place = edits_meeting(self._edits, start, end)
        if any(self._words_added(other) & _JUMPS - words for other in in_place):
            return False
        nearby = self._spare[_function_of(self._file.old, edit)]
        elsewhere = ([other] for other in nearby if _mostly(words, self._words_added(other)))
        return any(self._add_the_like(others, edit, words) for others in (in_place, *elsewhere))

    def _words_added(self, edit: Edit) -> frozenset[bytes]:
        return words_of(b"".join(lines_of(self._after)[edit.new_start : edit.new_end]))

    def _add_the_like(self, others: Sequence[Edit], edit: Edit, words: frozenset[bytes]) -> bool:
        """Return True if `others` add most of an edit's `words`, under its conditions or ones that it makes itself."""
        lines = lines_of(self._file.new)
        first = next((at for at in range(edit.new_start, edit.new_end) if indent_of(lines[at])), edit.new_start)
        conditions, found = self._conditions(self._file.new, first), set[bytes]()
        for other in others:
            for index in range(other.new_start, other.new_end):
                differing = self._conditions(self._after, index) ^ conditions
                if all(_mostly(words_of(head), words) for head in differing):
                    found |= words_of(lines_of(self._after)[index])
        return _mostly(words, found)

    @cached_property
    def _spare(self) -> Mapping[str | None, list[Edit]]:
        """Upstream's edits that are in the place of none of the patch's, by function. One may be ours, made nearby."""
        own_edits = line_edits(self._file.old, self._file.new)
        spoken_for = {other for edit in own_edits for other in edits_meeting(self._edits, *self._place_of(edit))}
        spare = defaultdict(list)
        for other in self._edits:
            if other not in spoken_for:
                spare[_function_of(self._before, other)].append(other)
        return spare

    def _conditions(self, text: bytes, index: int) -> set[bytes]:
        """List what must hold for a line to count: each `#if`, `if` and `case`, or its target and `select`."""
        if self._language is Language.TEXT:
            return set(filter(None, script_addresses(text)[index]))
        heads = address_of(text, index, indent_of(lines_of(text)[index]) or 0)
        return {head for head in heads if self._language is Language.STARLARK or head.startswith(_CONDITIONS)}


def is_left_out(file: FileProof, edit: Edit) -> bool:
    """Return True if the target has nothing in the place of an added statement, and its lines are nowhere else."""
    _, added = file.lines(edit)
    text = file.text or b""
    since = line_edits(file.old, text)
    if edits_meeting(since, edit.start + 1, edit.end - 1) or not any(map(is_statement, added)):
        return False
    if any(other.added > other.end - other.start for other in edits_meeting(since, edit.start, edit.end)):
        return False
    return not _mostly(set(filter(None, map(words_of, added))), _added_lines(file.old, text))


@lru_cache(maxsize=1)
def _added_lines(old: bytes, new: bytes) -> set[frozenset[bytes]]:
    """Give the words of each line that `new` adds."""
    return {words_of(line) for edit in line_edits(old, new) for line in lines_of(new)[edit.new_start : edit.new_end]}


def _function_of(text: bytes, edit: Edit) -> str | None:
    scope = scope_of(text, edit)
    return scope.name if scope else None


def _mostly(items: Set[object], among: Set[object]) -> bool:
    return 2 * len(items & among) > len(items)
