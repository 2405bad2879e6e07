"""Cuts source into statements, leaving out the layout and comments that mean nothing in its language.

What means nothing depends on the language. `//` starts a comment in C++ and divides in Python, indentation is a part
of Python's grammar, and a `// CHECK` comment is the test in an MLIR file. So only C++ and its kin, Python and
Starlark are read. In any other file each line is a statement, just as it stands.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from xlapatch.source.languages import Language
from xlapatch.source.tokens import CHARACTER, CPP_COMMENT, LONG_STRING, RAW_STRING, STRING


class Statement(NamedTuple):
    text: bytes
    within: tuple[bytes, ...]
    """The statements that open the blocks which it is in, outermost first. A closing bracket is in its block."""


_WORD = rb"[\w\x80-\xff]++"
_NUMBER = rb"\.?\d(?>[\w.]|'(?=\w)|(?<=[eEpP])[-+])*+"
_OPERATOR = rb"<<=|::|->|\+\+|--|<<|&&|\|\||\*\*|//|[-+*/%&|^<>=!:]=|\S"
_DIRECTIVE = rb"""#(?>"(?>[^"\\\n]|\\.)*+"|[^\n\\/]|\\\r?.|/(?![/*])|/\*.*?\*/)*+"""
_CPP_TOKENS = (_DIRECTIVE, rb"(?:u8|[uUL])?R" + RAW_STRING, _NUMBER, _WORD, STRING, CHARACTER, _OPERATOR)
_PYTHON_STRING = rb"[a-zA-Z]{0,2}(?:%b|%b|%b)" % (LONG_STRING, STRING, CHARACTER)
_PYTHON_TOKENS = (rb"\A#![^\n]*+", rb"\n[ \t]*+", _PYTHON_STRING, _WORD, _OPERATOR)
# The first group of each is a token. What matches outside it is left out.
_CPP = re.compile(rb"\s*+(?:%b|(%b))" % (CPP_COMMENT, b"|".join(_CPP_TOKENS)), re.DOTALL)
_PYTHON = re.compile(rb"(?!\A#!)#[^\n]*+|\\\r?\n|(%b)" % b"|".join(_PYTHON_TOKENS), re.DOTALL)
_IN_DIRECTIVE = re.compile(rb"""/\*.*?\*/|\\\r?\n|((?:define\s+\w+\()|"[^"\n]*"|\w+|\S)""", re.DOTALL)
_BEFORE_A_BLOCK = frozenset(b") ] : else do try const override final noexcept mutable".split())
_BLOCK_WORDS = frozenset(b"namespace class struct union enum extern message oneof service".split())
_TELLING = frozenset(b'#"()[]{};,:')  # How a token starts that may end a statement, or open or close something.
_ACCESS = frozenset((b"public", b"protected", b"private"))


@lru_cache(maxsize=64)
def statements(language: Language, text: bytes) -> Sequence[Statement]:
    """Cut `text`, which must not start inside a comment, a string or a statement."""
    if language is Language.TEXT:
        return [Statement(line, ()) for line in text.splitlines()]
    if language is Language.COMMENTS:
        return [Statement(line.strip(), ()) for line in text.splitlines() if line.strip()]
    if language.is_like_c:
        return _CppReader().read(text)
    if language is Language.STARLARK:
        return _PythonReader(list_openers=b"[{(").read(text)
    return _PythonReader(list_openers=b"[{").read(text)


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
        for token, _ in _CPP.findall(text.rstrip()):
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
        if is_else:
            head = self._last_head + head  # So that each branch is known by the ones before it.
        self._heads += [head, b""]  # The second is for the current `case`.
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

    def __init__(self, list_openers: bytes) -> None:
        super().__init__()
        self._list_openers = list_openers
        self._brackets: list[bool] = []  # For each that is open, whether it is a block.
        self._indents = [0]
        self._indent = 0
        self._last_head = b""

    def read(self, text: bytes) -> list[Statement]:
        for token in _PYTHON.findall(text):
            if token.startswith(b"\n"):
                self._line_break(len(token.expandtabs()) - 1)
            elif token:
                self._add(token)
        self._end()
        return self._found

    def _line_break(self, indent: int) -> None:
        last = b"".join(self._words[-1:])
        if not self._brackets:
            self._last_head = self._end() or self._last_head
            self._indent = indent
        elif last and last in self._list_openers and all(self._brackets[:-1]):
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
