"""Finds the function, class or BUILD target that a line is in.

This reads layout, not grammar: XLA is formatted by tools, so a definition starts in its first column and whatever is
indented below belongs to it. That holds for C++, Starlark, Python and MLIR alike, and for files that do not parse.
A real parser needs a tenth of a second for a large file, and `status` looks at thousands of versions.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from operator import itemgetter

from xlapatch.diffs.lines import Edit, lines_of
from xlapatch.system.text import decode

# What a line's first character makes it: the start of a definition, its end, its inside, or nothing.
_OPEN, _CLOSE, _INSIDE, _OTHER = b"o", b"c", b"i", b"."
_KINDS = b"".join(
    _OPEN if re.match(rb"[A-Za-z_~]", char) else _CLOSE if char in b")]}" else _INSIDE if char in b" \t" else _OTHER
    for char in (bytes([byte]) for byte in range(256))
)
_BOUNDARY = re.compile(b"[%s%s]" % (_OPEN, _CLOSE))
_STATIC = re.compile(rb"\n/\* ?static ?\*/")
_LABEL = re.compile(rb"\s*\w+:\s*(//.*)?$")
_MEMBER_INDENT = 2
_HEAD_LINES = 8

_NOISE = re.compile(rb"/\*.*?\*/|//[^\n]*|\"[^\"\n]*\"")
_TEMPLATE_ARGUMENTS = re.compile(rb"<[^<>]*>")
_CLASS = re.compile(rb"\s*(?:template\s*)?(?:class|struct|message|enum(?: class)?)\s+(?:[A-Z_]{4,}\s+)?(\w+(?:::\w+)*)")
_TEST = re.compile(rb"\w*TEST\w*\(\s*(\w+),\s*(\w+)")
_TARGET = re.compile(rb"[\w.]+\(\s*(?:#.*\n\s*)*name = \"([^\"]+)\"")
_FUNCTION = re.compile(rb"(?<![\w:~])((?:\w+::)*(?:operator\W{1,3}?|~?\w+)) ?\(")
_VARIABLE = re.compile(rb"(?<!\w)(\w+)(?:\[\w*\])? =")
_STATEMENTS = frozenset({b"if", b"elif", b"for", b"while", b"switch", b"return", b"load"})


@dataclass(frozen=True)
class Scope:
    name: str
    start: int
    end: int
    is_class: bool = False


def scope_at(data: bytes, index: int, *, between: bool = False) -> Scope | None:
    """Find the definition that holds line `index`; with `between`, the one that holds the gap above that line."""
    outline = _outline(data)
    scopes = outline.around(index) if index < len(outline.lines) else ()
    return next((scope for scope in scopes if not (between and scope.start == index)), None)


def scope_of(data: bytes, edit: Edit) -> Scope | None:
    """Find the definition in which `edit` starts."""
    return scope_at(data, edit.start, between=edit.start == edit.end)


def last_word(name: str) -> str:
    """A scope's name without its class, namespace or test suite."""
    return re.split(r"::|\.", name)[-1]


def scopes_named(data: bytes, name: str, *, any_class: bool = False) -> Iterator[Scope]:
    """Find every definition called `name`; C++ may have overloads."""
    word, outline, seen = last_word(name) or name, _outline(data), set()
    for index in _line_numbers(data, re.compile(re.escape(word.encode()) + rb"(?!\w)")):
        if outline.may_be_head(index):
            for scope in outline.around(index):
                if scope not in seen and (last_word(scope.name) == word if any_class else scope.name == name):
                    seen.add(scope)
                    yield scope


def _line_numbers(data: bytes, pattern: re.Pattern[bytes]) -> Iterator[int]:
    """The line on which each match ends."""
    index = counted = 0
    for match in pattern.finditer(data):
        index, counted = index + data.count(b"\n", counted, match.end()), match.end()
        yield index


@lru_cache(maxsize=128)
def _outline(data: bytes) -> "_Outline":
    return _Outline(data)


class _Outline:
    """Holds one character for each line, its kind, so that the search for a definition's ends runs in C."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self.lines = lines_of(data)
        self._kinds = bytearray(map(itemgetter(0), self.lines)).translate(_KINDS)
        self._known: dict[tuple[int, int], Scope | None] = {}
        for first, last in self._raw_strings:  # HLO in a test is written from the first column, but defines nothing.
            self._kinds[first + 1 : last + 1] = _INSIDE * (last - first)
        for index in _line_numbers(data, _STATIC):
            self._kinds[index] = _OPEN[0]

    @cached_property
    def _raw_strings(self) -> list[tuple[int, int]]:
        spans, index, counted = [], 0, 0
        while (start := self._data.find(b'R"(', counted)) >= 0 and (end := self._data.find(b')"', start)) >= 0:
            first = index + self._data.count(b"\n", counted, start)
            index, counted = first + self._data.count(b"\n", start, end), end
            spans.append((first, index))
        return spans

    @cached_property
    def _member_kinds(self) -> bytearray:
        """The kind of each line two columns in, where the members of a class start."""
        indent = b" " * _MEMBER_INDENT
        firsts = (line[_MEMBER_INDENT] if line.startswith(indent) and line != indent else 0 for line in self.lines)
        kinds = bytearray(firsts).translate(_KINDS)
        for first, last in self._raw_strings:
            kinds[first + 1 : last + 1] = _INSIDE * (last - first)
        return kinds

    def may_be_head(self, index: int) -> bool:
        """Tell cheaply whether a line may name a definition. Most lines that only use a name cannot."""
        return _OPEN in self._kinds[max(index - 2, 0) : index + 1] or not self.lines[index].startswith(b"   ")

    def around(self, index: int) -> list[Scope]:
        """Find the definitions that hold a line, innermost first: a member of a class, and then the class."""
        outer = self._enclosing(self._kinds, index, 0, 0, len(self.lines))
        if not outer:
            return []
        if outer.is_class:
            inner = self._enclosing(self._member_kinds, index, _MEMBER_INDENT, outer.start + 1, outer.end)
            if inner and inner.end - inner.start > 1:
                return [Scope(f"{outer.name}::{inner.name}", inner.start, inner.end), outer]
        return [outer]

    def _enclosing(self, kinds: bytearray, index: int, indent: int, floor: int, ceiling: int) -> Scope | None:
        start = kinds.rfind(_OPEN, floor, index + 1)
        while start >= 0 and _LABEL.match(self.lines[start]):
            start = kinds.rfind(_OPEN, floor, start)
        if start < 0:
            return None
        if (start, indent) not in self._known:
            self._known[start, indent] = self._definition(kinds, start, indent, floor, ceiling)
        found = self._known[start, indent]
        return found if found and index < found.end else None

    def _definition(self, kinds: bytearray, first: int, indent: int, floor: int, ceiling: int) -> Scope | None:
        def is_prefix(index: int) -> bool:
            return kinds[index : index + 2] == _OPEN * 2 and _is_prefix(self.lines[index][indent:])

        while first + 1 < ceiling and is_prefix(first):
            first += 1
        start = first
        while start > floor and is_prefix(start - 1):
            start -= 1
        end = self._end(kinds, first, ceiling)
        named = _name(b"".join(self.lines[first : min(first + _HEAD_LINES, end)])[:2000])
        return Scope(named[0], start, end, named[1]) if named else None

    def _end(self, kinds: bytearray, first: int, ceiling: int) -> int:
        for match in _BOUNDARY.finditer(kinds, first + 1, ceiling):
            line = self.lines[match.start()]
            if match[0] == _CLOSE and not line.rstrip().endswith((b"{", b"(", b"[", b":")):
                return match.end()
            if match[0] == _OPEN and not _LABEL.match(line):
                ceiling = match.start()
                break
        return max(kinds.rfind(_INSIDE, first, ceiling), first) + 1


def _is_prefix(line: bytes) -> bool:
    """Whether `line` is a template line or a return type, above the line with the name."""
    text = line.rstrip()
    if text.startswith((b"namespace", b"import ", b"from ")):
        return False
    return text.endswith((b">", b"*", b"&")) or bool(re.fullmatch(rb"[\w: ]+", text) and not text.endswith(b":"))


@lru_cache(maxsize=16384)
def _name(head: bytes) -> tuple[str, bool] | None:
    """What the first lines of a definition call it, and whether it is a class."""
    if test := _TEST.match(head):
        return b".".join(test.groups()).decode(), False
    if target := _TARGET.match(head):
        return decode(target[1], "replace"), False
    head = _NOISE.sub(b"", head)
    while b"<" in head and (shorter := _TEMPLATE_ARGUMENTS.sub(b"", head)) != head:
        head = shorter
    if named := _CLASS.match(head):
        return named[1].decode(), True
    declaration = head.partition(b"{")[0]
    found = [match for pattern in (_FUNCTION, _VARIABLE) if (match := pattern.search(declaration))]
    if not found or head.lstrip().startswith(b"namespace"):
        return None
    name = min(found, key=lambda match: match.start())[1]
    return None if name in _STATEMENTS else (decode(name, "replace"), False)
