"""Proves that another version of a file has an edit: the same statements, in the same blocks and the same order.

This is what stands behind the verdict `upstreamed`, so each step errs towards no. Only the definitions around an edit
are read, as `statements` cuts them. The version has the edit if all of this holds:

- Taking the edit out of the patched text would leave that text further from the version, by the edit's whole size.
  That settles order without depending on how a diff happens to pair repeated lines.
- Each added statement is there, as often and under the same conditions, loops and labels.
- No removed statement is there, and nothing like one stands where it stood.
- The place is not a namesake of the edit's own.

Includes, a BUILD target's deps and whole definitions may be anywhere among their like, since their order means nothing.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

from xlapatch.carry.text.namesakes import doubt_about
from xlapatch.carry.text.statements import Statement, Syntax, opening_before, statements
from xlapatch.carry.text.tokens import WORD
from xlapatch.diffs.blocks import address_of, heads_like, indent_of, is_surrounding
from xlapatch.diffs.lines import Edit, diff, edits_meeting, line_edits, lines_of, map_range
from xlapatch.system.memo import remembered, remembered_within

# Whatever may be a comment or a string, in any of the languages.
_PROSE = re.compile(rb"""/\*.*?(?:\*/|\Z)|"{3}.*|'{3}.*|R".*|(?://|#|["'])[^\n]*""", re.DOTALL)
_MOST_WORDS = 8
_DEFINES = re.compile(rb"(?!(?:>* ?)(?:if|else|for|while|switch|do|with|try|return)\b)([^(=]*?\w+) \(.*[{:]$")
_SET_IN_BUILD = re.compile(rb"(?:\w*deps|srcs|\w*hdrs|data|tags|visibility) = ")
_ATTRIBUTE = re.compile(rb"(\w+) = .*,$")
_JUMP = re.compile(rb">* ?(?:return|break|continue|throw|raise|goto)\b")
_LABEL = re.compile(rb"(?:case|default) .*:$")
_CLASS = re.compile(rb"(?:>* ?)(?:template <.*> )?(?:class|struct|namespace)\b|#")


class Standing(Enum):
    THERE = auto()
    MISSING = auto()
    IDLE = auto()
    """The edit changes only layout or comments."""


@remembered
def standings(syntax: Syntax, old: bytes, new: bytes, version: bytes) -> dict[Edit, Standing]:
    """Tell for each edit from `old` to `new` whether `version` has it."""
    proof = Proof(syntax, old, new, version)
    return {edit: proof.standing(edit) for edit in line_edits(old, new)}


class _Comparison(NamedTuple):
    """What an edit does to the statements of the definitions around it, and whether a version's have the same."""

    is_in_place: bool
    only_includes: bool
    only_adds: bool


@remembered_within
def _compare(syntax: Syntax, undone_text: bytes, patched_text: bytes, found_text: bytes) -> _Comparison | None:
    """Compare some definitions without an edit, with it, and as a version has them. None if it changes no statement."""
    undone, patched = statements(syntax, undone_text), statements(syntax, patched_text)
    if patched == undone:
        return None
    gained, lost = Counter(patched) - Counter(undone), Counter(undone) - Counter(patched)
    return _Comparison(
        is_in_place=_has(undone, patched, _under_own_heads(statements(syntax, found_text), patched)),
        only_includes=bool(gained or lost) and all(it.text.startswith(b"# include") for it in gained + lost),
        only_adds=not lost,
    )


class Proof:
    def __init__(self, syntax: Syntax, old: bytes, new: bytes, version: bytes) -> None:
        self._syntax = syntax
        self._old, self._new, self._version = old, new, version

    def standing(self, edit: Edit) -> Standing:
        lines, removed = lines_of(self._new), lines_of(self._old)[edit.start : edit.end]
        words = self._plain_words(edit)
        if words and not all(word in self._version for word in words):
            return Standing.MISSING
        start, end = _widen(self._syntax, self._new, edit.new_start, edit.new_end)
        if words is not None and self._is_untouched(start, end):
            return Standing.MISSING if self._is_namesake(edit) else Standing.THERE

        patched = b"".join(lines[start:end])
        undone = b"".join((*lines[start : edit.new_start], *removed, *lines[edit.new_end : end]))
        first, past = _widen(self._syntax, self._version, *map_range(self._since, start, end))
        found = _compare(self._syntax, undone, patched, b"".join(lines_of(self._version)[first:past]))
        if found is None:
            return Standing.IDLE
        there = (found.is_in_place and not self._is_namesake(edit)) or self._has_elsewhere(edit, found)
        return Standing.THERE if there else Standing.MISSING

    def _plain_words(self, edit: Edit) -> list[bytes] | None:
        """List a few words that an edit adds, if it plainly changes code. That spares reading most definitions."""
        sides = lines_of(self._old)[edit.start : edit.end], lines_of(self._new)[edit.new_start : edit.new_end]
        old, new = (set(WORD.findall(_PROSE.sub(b"", b"".join(side)))) for side in sides)
        offset = _offsets(self._new)[edit.new_start]
        if old == new or opening_before(self._syntax, self._new, offset) is not None:
            return None
        return sorted(new - old, key=lambda word: (-len(word), word))[:_MOST_WORDS]

    def _is_untouched(self, start: int, end: int) -> bool:
        """Tell whether the version has these lines of the patched text as they are, and not inside a comment."""
        if edits_meeting(self._since, start, end):
            return False
        offset = _offsets(self._version)[map_range(self._since, start, end)[0]]
        return opening_before(self._syntax, self._version, offset) is None

    @cached_property
    def _since(self) -> Sequence[Edit]:
        return line_edits(self._new, self._version)

    def _is_namesake(self, edit: Edit) -> bool:
        lines = lines_of(self._old)[edit.start : edit.end], lines_of(self._new)[edit.new_start : edit.new_end]
        indent = next((it for it in map(indent_of, (*lines[1], *lines[0])) if it is not None), 0)
        place = map_range(self._since, edit.new_start, edit.new_end)[0]
        before, after = address_of(self._new, edit.new_start, indent), address_of(self._version, place, indent)
        if list(filter(is_surrounding, before)) != list(filter(is_surrounding, after)):
            return True
        doubt = doubt_about(self._new, before, self._version, after)
        return doubt is not None and doubt.is_namesake

    def _has_elsewhere(self, edit: Edit, found: _Comparison) -> bool:
        """Look for the edit where order means nothing."""
        if found.only_includes:
            wanted, present = (_includes(text) for text in (self._new, self._version))
            changed = _includes(self._old) ^ wanted
            renamed = {_last_name(it) for it, _ in present - wanted} & {_last_name(it) for it, _ in changed - wanted}
            return bool(changed) and wanted & changed == present & changed and not renamed
        return found.only_adds and self._has_definitions(edit)

    def _has_definitions(self, edit: Edit) -> bool:
        """Tell whether the edit only adds whole definitions, and the version has each in the same namespace."""
        lines = lines_of(self._new)
        heads = [at for at in range(edit.new_start, edit.new_end) if _starts_definition(lines, at)]
        if edit.start < edit.end or not heads:
            return False
        spans = {_widen(self._syntax, self._new, at, at + 1) for at in heads}
        own = [statements(self._syntax, b"".join(lines[start:end])) for start, end in sorted(spans)]
        added = statements(self._syntax, b"".join(lines[edit.new_start : edit.new_end]))
        if not added or [it for definition in own for it in definition] != list(added):
            return False
        return all(map(self._has_definition, sorted(spans), own))

    def _has_definition(self, span: tuple[int, int], own: Sequence[Statement]) -> bool:
        lines, theirs = lines_of(self._new), lines_of(self._version)
        body = next((at for at in range(*span) if indent_of(lines[at])), None)
        address = address_of(self._new, body) if body else ()
        if not own or not address or not own[-1].text.startswith((b"}", b")", b">", b";")):
            return False
        if any(heads_like(self._old, address)):
            return False  # The patch moves it, so its place is the point.
        spans = (_widen(self._syntax, self._version, at, at + 1) for at in heads_like(self._version, address))
        return any(_has([], own, statements(self._syntax, b"".join(theirs[start:end]))) for start, end in spans)


def _starts_definition(lines: Sequence[bytes], index: int) -> bool:
    return lines[index][:1].isalpha()


@lru_cache(maxsize=16)
def _includes(text: bytes) -> frozenset[tuple[bytes, tuple[bytes, ...]]]:
    found = ((index, line) for index, line in enumerate(lines_of(text)) if line.startswith(b"#include"))
    live = ((index, line) for index, line in found if opening_before(Syntax.CPP, text, _offsets(text)[index]) is None)
    return frozenset((b"".join(line.split()[:2]), address_of(text, index, 0)) for index, line in live)


def _widen(syntax: Syntax, text: bytes, start: int, end: int) -> tuple[int, int]:
    """Widen a range of lines to whole definitions: at each end, to a blank line above one that is not indented."""
    lines, offsets = lines_of(text), _offsets(text)

    def is_edge(index: int) -> bool:
        if index in (0, len(lines)):
            return True
        starts = not lines[index - 1].strip() and lines[index][:1] not in b" \t\r\n})]"
        return starts and opening_before(syntax, text, offsets[index]) is None

    if start == end:
        start, end = max(start - 1, 0), min(end + 1, len(lines))
    while not is_edge(start):
        start -= 1
    while not is_edge(end):
        end += 1
    return start, end


@lru_cache(maxsize=16)
def _offsets(text: bytes) -> list[int]:
    return list(accumulate(map(len, lines_of(text)), initial=0))


def _under_own_heads(found: Sequence[Statement], patched: Sequence[Statement]) -> Sequence[Statement]:
    """Give a function back the signature that the patch knows it by, where upstream has changed only that."""
    ours, theirs = ({it.text for it in side if _is_function(it)} for side in (patched, found))
    names = [
        {head: match[1].split()[-1] for head in side if (match := _DEFINES.match(head))}
        for side in (ours - theirs, theirs - ours)
    ]
    counts = Counter((*names[0].values(), *names[1].values()))
    own = {name: head for head, name in names[0].items() if counts[name] == 2}
    heads = {head: own[name] for head, name in names[1].items() if name in own}
    if not heads:
        return found
    return [Statement(it.text, tuple(heads.get(head, head) for head in it.within)) for it in found]


def _is_function(statement: Statement) -> bool:
    is_head = statement.text.endswith((b"{", b":")) and all(map(_CLASS.match, statement.within))
    return is_head and bool(_DEFINES.match(statement.text))


def _has(undone: Sequence[Statement], patched: Sequence[Statement], found: Sequence[Statement]) -> bool:
    """Tell whether `found` has the change from `undone` to `patched`."""
    texts = [[it.text for it in side] for side in (undone, patched, found)]
    edits = diff(texts[0], texts[1])
    added = [it for edit in edits for it in patched[edit.new_start : edit.new_end]]
    removed = [it for edit in edits for it in undone[edit.start : edit.end]]
    wanted, present = Counter(patched), Counter(found)
    if not edits:  # A bracket moved, and took statements into a block or out of it.
        return not Counter(patched) - Counter(undone) - present
    if any(present[it] < wanted[it] for it in added):
        return False
    if all(_is_member_of_set(it) for it in added + removed) and Counter(added) != Counter(removed):
        lists = {head for it in found for head in it.within}
        gone = (present[it] <= wanted[it] and not _is_among(it, present - wanted) for it in removed)
        return all(gone) and all(lists.issuperset(it.within) for it in removed)
    extra = Counter(texts[2]) - Counter(texts[1])
    if any(text.endswith(it.text.lstrip(b"> ")) for it in removed if WORD.search(it.text) for text in extra):
        return False
    if _distance(texts[0], texts[2]) != _distance(texts[0], texts[1]) + _distance(texts[1], texts[2]):
        return False
    since = diff(texts[1], texts[2])
    if any(_is_cut_off(edit, patched, found, since) for edit in edits if edit.added):
        return False
    return all(_is_gone(edit, undone, patched, found, since) for edit in edits if edit.start < edit.end)


def _is_cut_off(edit: Edit, patched: Sequence[Statement], found: Sequence[Statement], since: Sequence[Edit]) -> bool:
    """Tell whether upstream put a jump just above the added statements, or other statements below an added label."""
    for other in edits_meeting(since, edit.new_start, edit.new_end):
        put = found[other.new_start : other.new_end]
        if put and other.end == edit.new_start and _JUMP.match(put[-1].text):
            if put[-1].within == patched[edit.new_start].within:
                return True
        elif other.start == edit.new_end and _LABEL.match(patched[edit.new_end - 1].text):
            return not all(_LABEL.match(it.text) for it in put)
    return False


def _is_among(item: Statement, others: Iterable[Statement]) -> bool:
    """Tell whether a BUILD target has a removed item in another of its lists, or under a label that has moved."""
    name = _last_name(item.text)
    same_target = (it.text for it in others if it.within[:1] == item.within[:1])
    return any(_last_name(text) == name or item.text.rstrip(b" ,") in text for text in same_target)


def _last_name(item: bytes) -> bytes:
    """Give the part of a label or an include that stays when it moves; or the name of an attribute."""
    if attribute := _ATTRIBUTE.match(item):
        return attribute[1]
    return re.split(rb"[/:]", item.replace(b'"', b"/").rstrip(b"/>, "))[-1]


def _is_member_of_set(statement: Statement) -> bool:
    """Tell whether `statement` is one of a BUILD target's attributes, or an item of one whose order means nothing."""
    if statement.text.startswith(b'"'):
        return any(map(_SET_IN_BUILD.match, statement.within))
    return len(statement.within) == 1 and b"(name = " in statement.within[0] and bool(_ATTRIBUTE.match(statement.text))


def _is_gone(
    edit: Edit,
    undone: Sequence[Statement],
    patched: Sequence[Statement],
    found: Sequence[Statement],
    since: Sequence[Edit],
) -> bool:
    """Tell whether the statements that `edit` removes are gone, and were not merely reworded or moved with others."""
    if edit.new_start == edit.new_end:
        around = patched[max(edit.new_start - 1, 0) : edit.new_start + 1]
        touched = any(other.start <= edit.new_start <= other.end for other in since)
        return not touched and (len(around) < 2 or any(list(pair) == list(around) for pair in pairwise(found)))
    near = [other for other in since if other.start <= edit.new_end and other.end >= edit.new_start]
    extra = [set(WORD.findall(it.text)) for other in near for it in found[other.new_start : other.new_end]]
    old = [set(WORD.findall(it.text)) for it in undone[edit.start : edit.end]]
    return not any(2 * len(one & other) > len(one | other) for one in extra for other in old)


def _distance(one: Sequence[bytes], other: Sequence[bytes]) -> int:
    """Count the fewest insertions and deletions that turn one sequence into the other."""
    from rapidfuzz.distance import Indel

    numbers: dict[bytes, int] = {}
    return int(Indel.distance(*([numbers.setdefault(it, len(numbers)) for it in side] for side in (one, other))))
