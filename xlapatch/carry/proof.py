"""Proves that another version of a file has an edit: the same statements, in the same blocks and the same order.

This is what stands behind the verdict `upstreamed`, so each step errs towards no. Only the definitions around an edit
are read, as `statements` cuts them. The version has the edit if all of this holds:

- Taking the edit out of the patched text would leave that text further from the version, by the edit's whole size.
  That settles order without depending on how a diff happens to pair repeated lines.
- Each added statement is there, as often and under the same conditions, loops and labels, and behind no new jump.
- No removed statement is there, and nothing like one stands where it stood.
- The place is not a namesake of the edit's own.

Includes, a BUILD target's deps and whole definitions may be anywhere among their like, since their order means nothing.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from xlapatch.diffs.lines import Edit, diff, edits_meeting, line_edits, map_range
from xlapatch.source.languages import Language
from xlapatch.source.namesakes import doubt_about
from xlapatch.source.outline import (
    Address,
    address_of,
    heads_like,
    indent_of,
    is_surrounding,
    offset_of,
    script_addresses,
)
from xlapatch.source.statements import Statement, statements
from xlapatch.source.tokens import WORD, certain_words, is_in_prose
from xlapatch.system.memo import remembered
from xlapatch.system.text import lines_of

Statements = Sequence[Statement]
_MOST_WORDS = 8
# These match a `Statement`'s text, which has one space between tokens and, in Python, a `>` for each indent.
_DEFINES = re.compile(rb"(?!(?:>* ?)(?:if|else|for|while|switch|do|with|try|return)\b)([^(=]*?\w+) \(.*[{:]$")
_SET_IN_BUILD = re.compile(rb"(?:\w*deps|srcs|\w*hdrs|data|tags|visibility) = ")
_ATTRIBUTE = re.compile(rb"(\w+) = .*,$")
_JUMP = re.compile(rb"(?:^[>\s]*|[):;&|] +|\b(?:else|then) )(?:(break|continue)|return|throw|raise|goto)\b")
_BRANCH = re.compile(rb"[> ]*(?:if|else|try|with|\{)(?!\w)")
_LOOP = re.compile(rb"[> ]*(?:for|while|do)\b")
_LABEL = re.compile(rb"(?:case|default) .*:$")
_CLASS = re.compile(rb"(?:>* ?)(?:template <.*> )?(?:class|struct|namespace)\b|#")


class State(Enum):
    """Whether a version of a file has an edit."""

    PROVEN = auto()
    MISSING = auto()
    COSMETIC = auto()
    """The edit changes only layout or comments."""


@remembered
def states_of(language: Language, old: bytes, new: bytes, version: bytes) -> dict[Edit, State]:
    """Tell for each edit from `old` to `new` whether `version` has it."""
    proof = EditProof(language, old, new, version)
    return {edit: proof.state(edit) for edit in line_edits(old, new)}


@dataclass
class EditProof:
    """Looks in `version` for the edits that lead from `old` to `new`."""

    language: Language
    old: bytes
    new: bytes
    version: bytes

    def state(self, edit: Edit) -> State:
        lines = lines_of(self.new)
        removed, added = edit.removed_from(self.old), edit.added_in(self.new)

        # Where an edit plainly changes code, two quick tests spare reading most definitions.
        old_words, new_words = certain_words(b"".join(removed)), certain_words(b"".join(added))
        changes_code = old_words != new_words and self._is_code(self.new, edit.new_start)
        longest = sorted(new_words - old_words, key=lambda word: (-len(word), word))[:_MOST_WORDS]
        if changes_code and not all(word in self.version for word in longest):
            return State.MISSING
        start, end = self._widen(self.new, edit.new_start, edit.new_end)
        is_untouched = not edits_meeting(self._since, start, end)
        if changes_code and is_untouched and self._is_code(self.version, self._place_of(start, end)):
            return State.MISSING if self._is_namesake(edit) else State.PROVEN

        undone = b"".join((*lines[start : edit.new_start], *removed, *lines[edit.new_end : end]))
        found = _text(self.version, *self._widen(self.version, *map_range(self._since, start, end)))
        comparison = _compare(self.language, undone, _text(self.new, start, end), found)
        if not comparison:
            return State.COSMETIC
        if comparison.is_in_place and not self._is_namesake(edit):
            return State.PROVEN
        if comparison.only_includes:
            is_elsewhere = self._has_includes
        else:
            is_elsewhere = comparison.only_adds and self._has_definitions(edit)
        return State.PROVEN if is_elsewhere else State.MISSING

    @cached_property
    def _since(self) -> Sequence[Edit]:
        """The edits that lead from the patched text to the version."""
        return line_edits(self.new, self.version)

    def _place_of(self, start: int, end: int) -> int:
        return map_range(self._since, start, end)[0]

    def _is_code(self, text: bytes, index: int) -> bool:
        """Return True unless line `index` starts inside a comment or a string."""
        return not is_in_prose(self.language, text, offset_of(text, index))

    def _widen(self, text: bytes, start: int, end: int) -> tuple[int, int]:
        """Widen a range of lines to whole definitions: at each end, to a blank line above one that is not indented."""
        lines = lines_of(text)

        def is_edge(index: int) -> bool:
            if index in (0, len(lines)):
                return True
            return not lines[index - 1].strip() and lines[index][:1] not in b" \t\r\n})]" and self._is_code(text, index)

        if start == end:
            start, end = max(start - 1, 0), min(end + 1, len(lines))
        while not is_edge(start):
            start -= 1
        while not is_edge(end):
            end += 1
        return start, end

    def _statements(self, text: bytes, start: int, end: int) -> Statements:
        return statements(self.language, _text(text, start, end))

    def _is_namesake(self, edit: Edit) -> bool:
        if self.language is Language.TEXT:
            ours, theirs = script_addresses(self.new), script_addresses(self.version)
            if any(ours[at] != theirs[self._place_of(at, at + 1)] for at in range(edit.new_start, edit.new_end)):
                return True
        lines = *edit.added_in(self.new), *edit.removed_from(self.old)
        indent = next((indent for indent in map(indent_of, lines) if indent is not None), 0)
        before = address_of(self.new, edit.new_start, indent)
        after = address_of(self.version, self._place_of(edit.new_start, edit.new_end), indent)
        if list(filter(is_surrounding, before)) != list(filter(is_surrounding, after)):
            return True
        doubt = doubt_about(self.new, before, self.version, after)
        return doubt is not None and doubt.is_namesake

    @cached_property
    def _has_includes(self) -> bool:
        """Whether the version has the includes that the patch adds, and lacks those that it removes."""
        old, wanted, present = map(self._includes, (self.old, self.new, self.version))
        extra_names = {_last_name(include) for include, _ in present - wanted}
        has_moved = any(_last_name(include) in extra_names for include, _ in old - wanted)
        return old != wanted and (old ^ wanted).isdisjoint(wanted ^ present) and not has_moved

    def _includes(self, text: bytes) -> set[tuple[bytes, Address]]:
        """List each include, with the conditions that it is under."""
        found = set()
        for index, line in enumerate(lines_of(text)):
            if line.startswith(b"#include") and self._is_code(text, index):
                found.add((b"".join(line.split()[:2]), address_of(text, index, 0)))
        return found

    def _has_definitions(self, edit: Edit) -> bool:
        """Return True if the edit only adds whole definitions, and the version has each in the same namespace."""
        heads = (index for index, line in enumerate(edit.added_in(self.new), edit.new_start) if line[:1].isalpha())
        spans = sorted({self._widen(self.new, head, head + 1) for head in heads})
        whole = [statement for span in spans for statement in self._statements(self.new, *span)]
        if edit.start < edit.end or not whole or whole != self._statements(self.new, edit.new_start, edit.new_end):
            return False
        return all(self._has_definition(*span) for span in spans)

    def _has_definition(self, start: int, end: int) -> bool:
        own = self._statements(self.new, start, end)
        body = next((index for index in range(start, end) if indent_of(lines_of(self.new)[index])), None)
        if not body or not own or not own[-1].text.startswith((b"}", b")", b">", b";")):
            return False
        address = address_of(self.new, body)
        if not address or any(heads_like(self.old, address)):
            return False  # If the patch moves it, its place is the point.
        spans = (self._widen(self.version, head, head + 1) for head in heads_like(self.version, address))
        return any(_has([], own, self._statements(self.version, *span)) for span in spans)


def _text(text: bytes, start: int, end: int) -> bytes:
    return b"".join(lines_of(text)[start:end])


class _Comparison(NamedTuple):
    """What an edit does to the statements of the definitions around it, and whether a version's have the same."""

    is_in_place: bool
    only_includes: bool
    only_adds: bool


@remembered
def _compare(language: Language, *texts: bytes) -> _Comparison | None:
    """Compare some definitions without an edit, with it, and as a version has them. None if it changes no statement."""
    undone, patched, found = (statements(language, text) for text in texts)
    if patched == undone:
        return None
    lost = Counter(undone) - Counter(patched)
    changed = Counter(patched) - Counter(undone) + lost
    return _Comparison(
        is_in_place=_has(undone, patched, _under_own_heads(found, patched)),
        only_includes=bool(changed) and all(statement.text.startswith(b"# include") for statement in changed),
        only_adds=not lost,
    )


def _under_own_heads(found: Statements, patched: Statements) -> Statements:
    """Give a function back the signature that the patch knows it by, where upstream has changed only that."""
    ours, theirs = _function_names(patched), _function_names(found)
    differing = ours.items() ^ theirs.items()
    counts = Counter(name for _, name in differing)
    own_heads = {name: head for head, name in differing if head in ours and counts[name] == 2}
    heads = {head: own_heads[name] for head, name in differing if head in theirs and name in own_heads}
    if not heads:
        return found
    return [Statement(text, tuple(heads.get(head, head) for head in within)) for text, within in found]


def _function_names(source: Statements) -> dict[bytes, bytes]:
    """Give the name of each function that is defined, by its signature."""
    names = {}
    for text, within in source:
        if text.endswith((b"{", b":")) and all(map(_CLASS.match, within)) and (match := _DEFINES.match(text)):
            names[text] = match[1].split()[-1]
    return names


def _has(undone: Statements, patched: Statements, found: Statements) -> bool:
    """Return True if `found` has the change from `undone` to `patched`."""
    old, new, theirs = ([statement.text for statement in side] for side in (undone, patched, found))
    wanted, present = Counter(patched), Counter(found)
    edits = diff(old, new)
    if not edits:  # A bracket moved, and took statements into a block or out of it.
        return wanted - Counter(undone) <= present
    added, removed = list[Statement](), list[Statement]()
    for edit in edits:
        added += patched[edit.new_start : edit.new_end]
        removed += undone[edit.start : edit.end]
    if any(present[statement] < wanted[statement] for statement in added):
        return False
    if all(map(_is_member_of_set, added + removed)) and Counter(added) != Counter(removed):
        return all(_has_left_its_set(item, found, present - wanted) for item in removed)

    # A removed statement may have moved, or may now end a longer one such as an `if`.
    endings = tuple(text.lstrip(b"> ") for text, _ in removed if WORD.search(text))
    if any(text.endswith(endings) for text in Counter(theirs) - Counter(new)):
        return False
    if _distance(old, theirs) != _distance(old, new) + _distance(new, theirs):
        return False
    since = diff(new, theirs)
    for edit in edits:
        nearby = edits_meeting(since, edit.new_start, edit.new_end)
        if edit.added and _is_cut_off(edit, patched, found, since):
            return False
        if edit.start < edit.end and not _is_gone(edit, undone, patched, found, nearby):
            return False
    return True


def _is_cut_off(edit: Edit, patched: Statements, found: Statements, since: Sequence[Edit]) -> bool:
    """Return True if upstream put a jump above the added statements, or other statements below an added label."""
    for other in since:
        put = found[other.new_start : other.new_end]
        if other.start == edit.new_end and _LABEL.match(patched[edit.new_end - 1].text):
            return not all(_LABEL.match(text) for text, _ in put)
        below = patched[max(other.end, edit.new_start) : edit.new_end]
        for block in _blocks_left(put) - _blocks_left(patched[other.start : other.end]):
            if any(_without_conditions(within)[: len(block)] == block for _, within in below):
                return True
    return False


def _blocks_left(source: Statements) -> Counter[tuple[bytes, ...]]:
    """Count the jumps by the block whose rest they skip. That of a `return` is its function, lambda or `case`."""
    blocks: Counter[tuple[bytes, ...]] = Counter()
    for text, within in source:
        if jump := _JUMP.search(text):
            within = _without_conditions(within)
            while within and (_BRANCH.match(within[-1]) or (_LOOP.match(within[-1]) and not jump[1])):
                within = within[:-1]
            blocks[within] += 1
    return blocks


def _without_conditions(heads: Address) -> Address:
    return tuple(head for head in heads if not head.startswith(b"#"))


def _is_gone(edit: Edit, undone: Statements, patched: Statements, found: Statements, nearby: Sequence[Edit]) -> bool:
    """Return True if the statements that `edit` removes are gone, and were not merely reworded or moved with others."""
    if not edit.added:
        around = tuple(patched[max(edit.new_start - 1, 0) : edit.new_start + 1])
        return not nearby and (len(around) < 2 or around in set(pairwise(found)))
    extra = [set(WORD.findall(text)) for other in nearby for text, _ in found[other.new_start : other.new_end]]
    removed = [set(WORD.findall(text)) for text, _ in undone[edit.start : edit.end]]
    return not any(2 * len(one & other) > len(one | other) for one in extra for other in removed)


def _is_member_of_set(statement: Statement) -> bool:
    """Return True for one of a BUILD target's attributes, or an item of one whose order means nothing."""
    text, within = statement
    if text.startswith(b'"'):
        return any(map(_SET_IN_BUILD.match, within))
    return len(within) == 1 and b"(name = " in within[0] and bool(_ATTRIBUTE.match(text))


def _has_left_its_set(item: Statement, found: Statements, extra: Iterable[Statement]) -> bool:
    """Return True if an item's list is still there, and its target has it in no list, even under a label that moved."""
    for text, within in extra:
        if within[:1] == item.within[:1] and (
            _last_name(text) == _last_name(item.text) or item.text.rstrip(b" ,") in text
        ):
            return False
    return {head for _, within in found for head in within}.issuperset(item.within)


def _last_name(item: bytes) -> bytes:
    """Give the part of a label or an include that stays when it moves; or the name of an attribute."""
    if attribute := _ATTRIBUTE.match(item):
        return attribute[1]
    return re.split(rb"[/:]", item.replace(b'"', b"/").rstrip(b"/>, "))[-1]


def _distance(one: Sequence[bytes], other: Sequence[bytes]) -> int:
    """Count the fewest insertions and deletions that turn one sequence into the other."""
    from rapidfuzz.distance import Indel

    numbers: dict[bytes, int] = {}  # rapidfuzz compares hashes, and small integers never collide.
    return int(Indel.distance(*([numbers.setdefault(text, len(numbers)) for text in side] for side in (one, other))))
