"""Cuts source into statements, leaving out the layout and comments that mean nothing in its language.

What means nothing depends on the language. `//` starts a comment in C++ and divides in Python, indentation is a part
of Python's grammar, and a `// CHECK` comment is the test in an MLIR file. So only C++ and its kin, Python and
Starlark are read. In any other file each line is a statement, just as it stands.
"""

import re
from collections.abc import Sequence
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple


class Syntax(Enum):
    CPP = auto()
    PYTHON = auto()
    STARLARK = auto()
    COMMENTS = auto()
    """Any text, without its indentation and blank lines."""
    TEXT = auto()

    @classmethod
    def of(cls, path: str) -> "Syntax":
        name = path.rpartition("/")[2].removesuffix(".tpl").removesuffix(".in")
        if name.endswith((".cc", ".h", ".c", ".cpp", ".hpp", ".cu", ".cuh", ".inc", ".proto")):
            return cls.CPP
        if name.endswith((".bzl", ".bazel", "BUILD", "WORKSPACE")):
            return cls.STARLARK
        return cls.PYTHON if name.endswith((".py", ".pyi")) else cls.TEXT


class Statement(NamedTuple):
    text: bytes
    within: tuple[bytes, ...]
    """The statements that open the blocks which it is in, outermost first. A closing bracket is in its block."""


# A string that is never closed ends with its line, so that no quote makes the search start over.
_STRING = rb"""  "(?:[^"\\\n]|\\\r?.)*+"?  |  '(?:[^'\\\n]|\\\r?.)*+'?  """
_OPERATOR = rb"<<=|::|->|\+\+|--|<<|&&|\|\||\*\*|//|[-+*/%&|^<>=!:]=|\S"
_CPP = re.compile(
    rb"""//(?:[^\n\\]|\\\r?.)*+ | /\*.*?(?:\*/|\Z)
    | ( \#(?:"(?:[^"\\\n]|\\.)*+"|[^\n\\/]|\\\r?.|/(?![/*])|/\*.*?\*/)*+
      | (?:u8|[uUL])?R"(\w{0,16})\(.*?(?:\)\2"|\Z)
      | \.?\d(?:[\w.]|'(?=\w)|(?<=[eEpP])[-+])*+ | [\w\x80-\xff]++ | %s | %s )"""
    % (_STRING, _OPERATOR),
    re.VERBOSE | re.DOTALL,
)
_PYTHON = re.compile(
    rb"""(?!\A\#!)\#[^\n]*+ | \\\r?\n
    | ( \A\#![^\n]*+ | \n[ \t]*+ | [a-zA-Z]{0,2}(?:("{3}|'{3})(?:[^\\]|\\.)*?(?:\2|\Z) | %s)
      | [\w\x80-\xff]++ | %s )"""
    % (_STRING, _OPERATOR),
    re.VERBOSE | re.DOTALL,
)
_IN_DIRECTIVE = re.compile(rb"""/\*.*?\*/|\\\r?\n|((?:define\s+\w+\()|"[^"\n]*"|\w+|\S)""", re.DOTALL)
_BEFORE_A_BLOCK = frozenset(b") ] : else do try const override final noexcept mutable".split())
_BLOCK_WORDS = frozenset(b"namespace class struct union enum extern message oneof service".split())
_TELLING = frozenset(b'#"()[]{};,:')  # How a token starts that may end a statement, or open or close something.
_ACCESS = frozenset((b"public", b"protected", b"private"))


@lru_cache(maxsize=64)
def statements(syntax: Syntax, text: bytes) -> Sequence[Statement]:
    """Cut `text`, which must not start inside a comment, a string or a statement."""
    if syntax is Syntax.TEXT:
        return [Statement(line, ()) for line in text.splitlines()]
    if syntax is Syntax.COMMENTS:
        return [Statement(line.strip(), ()) for line in text.splitlines() if line.strip()]
    if syntax is Syntax.CPP:
        return _CppReader().read(text)
    return _PythonReader(lists_arguments=syntax is Syntax.STARLARK).read(text)


def opening_before(syntax: Syntax, text: bytes, offset: int) -> int | None:
    """Find where a comment or string starts that may still be open at `offset`."""
    if syntax is Syntax.CPP:
        comment, raw = text.rfind(b"/*", 0, offset), text.rfind(b'R"', 0, offset)
        if comment >= 0 and text.find(b"*/", comment, offset) < 0:
            return comment
        opened = re.compile(rb'R"(\w{0,16})\(').match(text, raw) if raw >= 0 else None
        return raw if opened and text.find(b')%s"' % opened[1], raw, offset) < 0 else None
    for quotes in (b'"""', b"'''") if syntax in (Syntax.PYTHON, Syntax.STARLARK) else ():
        if text.count(quotes, 0, offset) % 2:
            return text.rfind(quotes, 0, offset)
    return None


class _Reader:
    def __init__(self) -> None:
        self._found: list[Statement] = []
        self._words: list[bytes] = []
        self._heads: list[bytes] = []

    def _end(self) -> bytes:
        """End the statement that is being read. Each line of a string of several lines counts as one."""
        if not self._words:
            return b""
        text, self._words = b" ".join(self._words), []
        within = self._within()
        lines = text.splitlines()
        self._found += [Statement(line, within) for line in lines]
        return lines[0]

    def _within(self) -> tuple[bytes, ...]:
        return tuple(filter(None, self._heads))


class _CppReader(_Reader):
    def __init__(self) -> None:
        super().__init__()
        self._conditions: list[bytes] = []
        self._depth = 0
        self._outer: list[tuple[int, bool]] = []
        self._in_table = False
        self._last_head = b""

    def read(self, text: bytes) -> list[Statement]:
        for token, _ in _CPP.findall(text):
            if not token:
                continue
            if token[0] not in _TELLING:
                self._words.append(token)
            elif token.startswith(b"#"):
                self._directive(token)
            elif token == b"{" and self._opens_block():
                self._open()
            elif token == b"}" and not self._depth:
                self._close()
            else:
                self._add(token)
        self._end()
        return self._found

    def _within(self) -> tuple[bytes, ...]:
        return (*self._conditions, *super()._within())

    def _add(self, token: bytes) -> None:
        words = self._words
        if token.startswith(b'"') and words and words[-1].startswith(b'"'):
            words[-1] = words[-1][:-1] + token[1:]  # A formatter may break a long string anywhere.
            return
        words.append(token)
        if token in b"([{":
            self._depth += 1
        elif token in b")]}":
            self._depth = max(self._depth - 1, 0)
        elif not self._depth and self._ends_statement(token):
            self._end()
        elif not self._depth and token == b":" and words[0] in (b"case", b"default") and self._heads:
            self._heads[-1] = b""
            self._heads[-1] = self._end()

    def _ends_statement(self, token: bytes) -> bool:
        return token == b";" or (token == b"," and self._in_table) or (token == b":" and self._words[0] in _ACCESS)

    def _opens_block(self) -> bool:
        words = self._words
        if not words:
            return not self._in_table
        if words[-1] in _BEFORE_A_BLOCK or (words[-1] == b"}" and not self._depth):
            return True
        return not self._depth and (words[-1] == b"=" or not _BLOCK_WORDS.isdisjoint(words))

    def _open(self) -> None:
        words = self._words
        is_else, is_table = words[:1] == [b"else"], words[-1:] == [b"="] or b"enum" in words
        words.append(b"{")
        head = self._end()
        self._heads += [self._last_head + head if is_else else head, b""]  # The second is for the current `case`.
        self._outer.append((self._depth, self._in_table))
        self._depth, self._in_table = 0, is_table

    def _close(self) -> None:
        if self._in_table and self._words:
            self._words.append(b",")
        self._end()
        self._words.append(b"}")
        if self._outer:
            self._heads[-1] = b""
        self._end()
        if self._outer:
            self._last_head = self._heads[-2]
            del self._heads[-2:]
            self._depth, self._in_table = self._outer.pop()

    def _directive(self, token: bytes) -> None:
        self._end()
        self._words = list(filter(None, _IN_DIRECTIVE.findall(token)))
        kind = b"".join(self._words[1:2])
        text = self._end()
        if kind.startswith(b"if"):
            self._conditions.append(text)
        elif kind.startswith(b"el") and self._conditions:
            self._conditions[-1] += text
        elif kind == b"endif":
            del self._conditions[-1:]


class _PythonReader(_Reader):
    """Reads logical lines. A list with an item on each line is a block, as are a call's arguments in Starlark."""

    def __init__(self, *, lists_arguments: bool) -> None:
        super().__init__()
        self._lists = b"[{(" if lists_arguments else b"[{"
        self._brackets: list[bool] = []  # For each that is open, whether it is a block.
        self._indents = [0]
        self._indent = 0
        self._last_head = b""

    def read(self, text: bytes) -> list[Statement]:
        for token, _ in _PYTHON.findall(text):
            if token.startswith(b"\n"):
                self._line_break(len(token.expandtabs()) - 1)
            elif token:
                self._add(token)
        self._end()
        return self._found

    def _line_break(self, indent: int) -> None:
        last = self._words[-1] if self._words else b""
        if not self._brackets:
            self._last_head = self._end() or self._last_head
            self._indent = indent
        elif last and last in self._lists and all(self._brackets[:-1]):
            self._brackets[-1] = True
            self._heads.append(self._end())
        elif last == b"," and self._brackets[-1]:
            named = self._words[:2] == [b"name", b"="]
            text = self._end()
            if named:
                self._heads[-1] += text

    def _add(self, token: bytes) -> None:
        if not self._words and not self._brackets:
            self._start_line(token)
        if token in b"([{":
            self._brackets.append(False)
        elif token in b")]}" and self._brackets and self._brackets.pop():
            self._end()
            self._heads.pop()
        self._words.append(token)

    def _start_line(self, token: bytes) -> None:
        if self._indent > self._indents[-1]:
            self._indents.append(self._indent)
            self._heads.append(self._last_head or b":")
        closed = b""
        while self._indent < self._indents[-1]:
            self._indents.pop()
            closed = self._heads.pop()
        if token in (b"else", b"elif", b"except", b"finally"):
            self._words.append(closed)  # So that each branch is known by the ones before it.
        self._words.append(b">" * len(self._heads))
