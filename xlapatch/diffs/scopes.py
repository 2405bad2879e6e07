"""Finds the function, class or BUILD target that a line is in.

This reads layout, not grammar: XLA is formatted by tools, so a definition starts in its first column and whatever is
indented below belongs to it. That holds for C++, Starlark, Python and MLIR alike, and for files that do not parse.
A real parser needs a tenth of a second for a large file, and `status` looks at thousands of versions.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

_OPENS = re.compile(rb"[A-Za-z_~]|/\* ?static ?\*/")
_LABEL = re.compile(rb"\w+:\s*(//.*)?$")
_CLOSES = (b"}", b")", b"]")
_NOISE = re.compile(rb"/\*.*?\*/|//[^\n]*|\"[^\"\n]*\"")
_TEMPLATE_ARGUMENTS = re.compile(rb"<[^<>]*>")
_CLASS = re.compile(rb"\s*(?:template\s*)?(?:class|struct|message|enum(?: class)?)\s+(?:[A-Z_]{4,}\s+)?(\w+(?:::\w+)*)")
_TEST = re.compile(rb"\w*TEST\w*\(\s*(\w+),\s*(\w+)")
_TARGET = re.compile(rb"[\w.]+\(\s*(?:#.*\s*)*name = \"([^\"]+)\"")
_FUNCTION = re.compile(rb"(?<![\w:~])((?:\w+::)*(?:operator\W{1,3}?|~?\w+)) ?\(")
_VARIABLE = re.compile(rb"(?<!\w)(\w+)(?:\[\w*\])? =")
_STATEMENTS = frozenset({b"if", b"elif", b"for", b"while", b"switch", b"return", b"load"})
_HEAD_LINES = 8


@dataclass(frozen=True)
class Scope:
    name: str
    start: int
    end: int


def scope_at(lines: Sequence[bytes], index: int, *, between: bool = False) -> Scope | None:
    """The definition that holds line `index`; with `between`, the one that holds the gap above that line."""
    if index >= len(lines) or (between and index == 0):
        return None
    scope = _enclosing(lines, index, b"", 0)
    if scope and _CLASS.match(_head(lines, scope.start)):
        member = _enclosing(lines, index, b"  ", scope.start + 1)
        if member and member.end - member.start > 1 and not (between and member.start == index):
            return Scope(f"{scope.name}::{member.name}", member.start, member.end)
    return None if scope and between and scope.start == index else scope


def last_word(name: str) -> str:
    """A scope's name without its class, namespace or test suite."""
    return re.split(r"::|\.", name)[-1]


def scopes_named(lines: Sequence[bytes], name: str, *, any_class: bool = False) -> Iterator[Scope]:
    """Every definition called `name`; C++ may have overloads."""
    word = last_word(name)
    wanted, end = word.encode(), 0
    for index in [index for index, line in enumerate(lines) if wanted in line]:
        scope = scope_at(lines, index) if index >= end else None
        if scope and (last_word(scope.name) == word if any_class else scope.name == name):
            end = scope.end
            yield scope


def _enclosing(lines: Sequence[bytes], index: int, indent: bytes, floor: int) -> Scope | None:
    def opens(number: int) -> bool:
        line = lines[number]
        return line.startswith(indent) and bool(_OPENS.match(line, len(indent))) and not _LABEL.match(line)

    def closes(number: int) -> bool:
        line = lines[number]
        return line.startswith(indent) and line.startswith(_CLOSES, len(indent)) and not _continues(line)

    start = index
    while start >= floor and not opens(start):
        if start < index and closes(start):
            return None
        start -= 1
    if start < floor:
        return None
    in_text = _raw_string_lines(lines, start)
    if in_text:  # HLO in a test is written from the first column, but defines nothing.
        return _past_raw_string(lines, index, indent, floor, start - in_text)
    return _extent(lines, start, index, indent)


def _past_raw_string(lines: Sequence[bytes], index: int, indent: bytes, floor: int, opening: int) -> Scope | None:
    scope = _enclosing(lines, opening, indent, floor)
    return scope if scope and index < scope.end else None


def _extent(lines: Sequence[bytes], start: int, index: int, indent: bytes) -> Scope | None:
    """The definition that starts at `start`, if it reaches `index`."""
    first = start
    while _is_prefix(lines[first]) and first + 1 < len(lines) and _OPENS.match(lines[first + 1], len(indent)):
        first += 1
    end, in_text = first + 1, b'R"(' in lines[first] and b')"' not in lines[first]
    for number in range(first + 1, len(lines)):
        line = lines[number]
        if in_text:
            in_text, end = b')"' not in line, number + 1
        elif line.startswith(indent) and line.startswith(_CLOSES, len(indent)) and not _continues(line):
            end = number + 1
            break
        elif (_OPENS.match(line, len(indent)) and not _LABEL.match(line)) or (indent and line.startswith(_CLOSES)):
            break
        elif line[len(indent) : len(indent) + 1] in (b" ", b"\t") and line.strip():
            in_text, end = b'R"(' in line and b')"' not in line, number + 1
    name = _name(_head(lines, first, end)) if index < end else None
    while start > 0 and lines[start - 1].startswith(indent) and _is_prefix(lines[start - 1][len(indent) :]):
        start -= 1
    return Scope(name, start, end) if name else None


def _is_prefix(line: bytes) -> bool:
    """Whether `line` is a template line or a return type, above the line with the name."""
    text = line.rstrip()
    if not _OPENS.match(text) or text.startswith((b"namespace", b"import ", b"from ")):
        return False
    return text.endswith((b">", b"*", b"&")) or bool(re.fullmatch(rb"[\w: ]+\w", text))


def _continues(line: bytes) -> bool:
    return line.rstrip().endswith((b"{", b"(", b"[", b":"))


def _raw_string_lines(lines: Sequence[bytes], index: int) -> int:
    """How many lines above `index` a C++ raw string that is still open began, or 0."""
    for number in range(index - 1, max(index - 400, -1), -1):
        line = lines[number]
        if b')"' in line or line.startswith((b"#include", b"TEST", b"namespace", b"//")):
            return 0
        if b'R"(' in line:
            return index - number
    return 0


def _head(lines: Sequence[bytes], start: int, end: int | None = None) -> bytes:
    head = b"".join(lines[start : min(start + _HEAD_LINES, end or len(lines))])[:2000]
    if _TARGET.match(head):
        return head
    head = _NOISE.sub(b"", head)
    while b"<" in head and (shorter := _TEMPLATE_ARGUMENTS.sub(b"", head)) != head:
        head = shorter
    return head


def _name(head: bytes) -> str | None:
    if test := _TEST.match(head):
        return b".".join(test.groups()).decode()
    if named := _TARGET.match(head) or _CLASS.match(head):
        return named[1].decode(errors="replace")
    declaration = head.partition(b"{")[0]
    found = [match for pattern in (_FUNCTION, _VARIABLE) if (match := pattern.search(declaration))]
    if not found or head.lstrip().startswith(b"namespace"):
        return None
    name = min(found, key=lambda match: match.start())[1]
    return None if name in _STATEMENTS else name.decode(errors="replace")
