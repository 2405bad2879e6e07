"""Finds the function, class or BUILD target that a line is in, and the heads of all the blocks around it.

This reads layout, not grammar: XLA is formatted by tools, so a definition starts in its first column and whatever is
indented below belongs to it. That holds for C++, Starlark, Python and MLIR alike, and for files that do not parse.
A real parser needs a tenth of a second for a large file, and `status` looks at thousands of versions.

A `Scope` is a named definition. But overloads, specialisations and the members of two namespaces share their name, so
a line also has an `Address`: the heads of the blocks that it is in, from its namespace down to its `case`.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate
from operator import itemgetter

from xlapatch.source.languages import Language
from xlapatch.source.tokens import ANY_COMMENT, RAW_STRING, STRING, code_of, occurrences
from xlapatch.system.text import decode, lines_of

Address = tuple[bytes, ...]

# What a line's first character makes it: the start of a definition, its end, its inside, or nothing.
_OPEN, _CLOSE, _INSIDE, _OTHER = b"o", b"c", b"i", b"."
_KIND_OF = {rb"[A-Za-z_~]": _OPEN, rb"[)\]}]": _CLOSE, rb"[ \t]": _INSIDE, rb"(?s).": _OTHER}
_KINDS = b"".join(
    next(kind for pattern, kind in _KIND_OF.items() if re.match(pattern, bytes([byte]))) for byte in range(256)
)
_BOUNDARY = re.compile(b"[%b%b]" % (_OPEN, _CLOSE))
_RAW_STRING = re.compile(b"R" + RAW_STRING, re.DOTALL)
_STATIC = re.compile(rb"\n/\* ?static ?\*/")
_GOTO_LABEL = re.compile(rb"\s*\w+:\s*(//.*)?$")
_MEMBER_INDENT = 2
_NAME_LINES = 8

_NOISE = re.compile(ANY_COMMENT.pattern + b"|" + STRING)
_TEMPLATE_ARGUMENTS = re.compile(rb"<[^<>]*>")
_CLASS = re.compile(rb"\s*(?:template\s*)?(?:class|struct|message|enum(?: class)?)\s+(?:[A-Z_]{4,}\s+)?(\w+(?:::\w+)*)")
_TEST = re.compile(rb"\w*TEST\w*\(\s*(\w+),\s*(\w+)")
_TARGET = re.compile(rb"[\w.]+\(\s*(?:#.*\n\s*)*name = \"([^\"]+)\"")
_FUNCTION = re.compile(rb"(?<![\w:~])((?:\w+::)*(?:operator\W{1,3}?|~?\w+)) ?\(")
_VARIABLE = re.compile(rb"(?<!\w)(\w+)(?:\[\w*\])? =")
_KEYWORDS = frozenset({b"if", b"elif", b"for", b"while", b"switch", b"return", b"load"})

_SURROUNDING = re.compile(
    rb"\n(?:(?:inline )?(namespace\b[^;{\n]*)\{(?![^\n]*\})|(\})"
    rb"| *+# *(if|elif|else|endif)([^\n]*))"
)
_NAMESPACE_COMMENT = re.compile(rb" *(?://|/\*)[^\n]*namespace")
_CASE = re.compile(rb"\s*(?:case\b|default:)")
_ACCESS = re.compile(rb"\s*(?:public|protected|private):")
_TARGET_NAME = re.compile(rb"\s+name = ")
_NOT_CODE = (b"//", b"#", b"/*", b"*", b"namespace ", b"namespace{")
_HEAD_ENDS = (b"{", b":", b";", b"[", b"}", b"{}")
_MOST_HEAD_LINES = 24
_NOWHERE = 1 << 30
"""The indentation of a line that heads no block."""

_SCRIPT_OPENS = re.compile(rb"(?:.*;)? *(?:then|do)$|case .* in$|if(?:n?def|n?eq)\b|if ?\(.*\)$|else$|.*\{$")
_SCRIPT_CLOSES = re.compile(rb"(?:fi|done|esac|endif|else|elif)\b|\}")
# A part ends where the next begins: a `case` arm, a part of a FileCheck test, a step of a workflow, or a section.
_SCRIPT_PART = re.compile(rb"[^ (]+\)|// ?-----|.*CHECK[\w-]*-LABEL:|- (?:name|uses|run):|\[[\w.-]+\]$")
_EXIT = re.compile(rb"(?:^|[;&|] *|\bthen )exit\b")


@dataclass(frozen=True)
class Scope:
    """A definition, which fills the lines from `start` up to but not including `end`."""

    name: str
    start: int
    end: int
    is_class: bool = False


def scope_at(data: bytes, index: int, *, between: bool = False) -> Scope | None:
    """Find the definition that holds line `index`; with `between`, the one that holds the gap above that line."""
    scopes = _outline(data).scopes_around(index)
    return next((scope for scope in scopes if not (between and scope.start == index)), None)


def scope_of(data: bytes, edit: Sequence[int]) -> Scope | None:
    """Find the definition in which an edit starts. Its first two numbers are the range of lines that it replaces."""
    return scope_at(data, edit[0], between=edit[0] == edit[1])


def scopes_named(data: bytes, name: str, *, any_class: bool = False) -> Iterator[Scope]:
    """Find every definition called `name`; C++ may have overloads."""
    word, outline, seen = last_word(name) or name, _outline(data), set()
    mentions = (line_at(data, offset) for offset in occurrences(data, word.encode()))
    for index in filter(outline.may_name_a_scope, mentions):
        for scope in outline.scopes_around(index):
            if scope not in seen and (scope.name == name or (any_class and last_word(scope.name) == word)):
                seen.add(scope)
                yield scope


def text_of(data: bytes, scope: Scope) -> bytes:
    return b"".join(_outline(data).lines[scope.start : scope.end])


def last_word(name: str) -> str:
    """Return a scope's name without its class, namespace or test suite."""
    return re.split(r"::|\.", name)[-1]


def address_of(data: bytes, index: int, indent: int | None = None) -> Address:
    """Find the address of line `index`; or, given `indent`, that of a line so indented which is inserted above it."""
    return _outline(data).address(index, indent)


@lru_cache(maxsize=8)
def script_addresses(text: bytes) -> list[Address]:
    """Give for each line the heads of the blocks that it is in, and a mark for each `exit` above it.

    This is for a shell script, a makefile or an MLIR test. Those need not be indented, so their blocks are followed by
    their own opening and closing lines.
    """
    addresses = []
    heads = [b""]  # After each block's own head comes that of its current part.
    exits = 0
    for whole_line in text.split(b"\n"):
        line = whole_line.partition(b" # ")[0].strip()
        addresses.append((b"exit" * exits, *heads))
        closed = b""
        if _SCRIPT_CLOSES.match(line) and len(heads) > 1:
            closed = heads[-2]
            del heads[-2:]
        if _SCRIPT_OPENS.match(line):
            heads += closed + line, b""
        elif _SCRIPT_PART.match(line):
            heads[-1] = line
        exits += b"exit" in line and bool(_EXIT.search(line))
    return addresses


def surroundings_at(data: bytes, index: int) -> Address:
    """List the namespaces, and then the preprocessor conditions, that are open at line `index`."""
    lines, surroundings = _outline(data).surroundings
    return surroundings[bisect_left(lines, index)]


def head_at(data: bytes, index: int) -> bytes:
    """Spell the head that starts on line `index`, as it stands in the addresses of the lines below it."""
    return _outline(data).head(index)


def heads_like(data: bytes, address: Address) -> Iterator[int]:
    """Find the first line of each block that has `address`."""
    outline, wanted = _outline(data), address[-1]
    words = re.findall(rb"\w{3,}", wanted)[:6] or re.findall(rb"\w+", wanted)[:1]
    if not words:
        return
    tried: set[int | None] = {None}
    for mention in re.finditer(min(words, key=data.count), data):
        index = line_at(data, mention.start())
        for head in (index, max(index - 1, 0), outline.parent(index)):  # A head may take several lines.
            if head is None or head in tried:
                continue
            tried.add(head)
            if (
                outline.starts_head(head)
                and outline.head(head) == wanted
                and _is_at(outline.address(head), address[:-1])
            ):
                yield head


def indent_of(line: bytes) -> int | None:
    """Measure a line's indentation. Return None for a line that is blank, a comment or a directive."""
    text = line.lstrip()
    if not text or (text.startswith(_NOT_CODE) and not text.startswith((b"/*static", b"/* static"))):
        return None
    return len(line) - len(text)


def is_surrounding(head: bytes) -> bool:
    """Tell whether `head` is that of a namespace or a preprocessor condition, which may be opened many times."""
    return head.startswith((b"namespace", b"#"))


def line_at(data: bytes, offset: int) -> int:
    """Return the index of the line that holds a byte."""
    return bisect_right(_outline(data).line_starts, offset) - 1


def offset_of(data: bytes, index: int) -> int:
    """Return the offset at which line `index` starts."""
    return _outline(data).line_starts[index]


def _is_at(address: Address, wanted: Address) -> bool:
    """Compare two addresses, but for the conditions inside a block."""
    inner = address[len(wanted) :]
    return (
        address[: len(wanted)] == wanted
        and all(map(is_surrounding, inner))
        and not (inner and all(map(is_surrounding, wanted)))
    )


@lru_cache(maxsize=128)
def _outline(data: bytes) -> "_Outline":
    return _Outline(data)


class _Outline:
    """The layout of one text. Each part is worked out when it is first asked for."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self.lines = lines_of(data)
        self._scopes: dict[tuple[int, int], Scope | None] = {}  # By first line and indent.
        self._heads_above: dict[tuple[int, int], int | None] = {}  # By line and indent.
        self._heads: dict[int, bytes] = {}

    @cached_property
    def _quoted(self) -> set[int]:
        """The lines that begin inside a raw string. HLO in a test is written there from the first column."""
        quoted: set[int] = set()
        for string in _RAW_STRING.finditer(self._data):
            if string[0].endswith(b'"'):
                below = line_at(self._data, string.start()) + 1
                quoted.update(range(below, below + string[0].count(b"\n")))
        return quoted

    @cached_property
    def line_starts(self) -> list[int]:
        return list(accumulate(map(len, self.lines), initial=0))

    def _kinds_of(self, first_characters: Iterable[int]) -> bytearray:
        """Hold one character for each line, its kind, so that the search for a definition's ends runs in C."""
        kinds = bytearray(first_characters).translate(_KINDS)
        for index in self._quoted:
            kinds[index] = _INSIDE[0]
        return kinds

    @cached_property
    def _kinds(self) -> bytearray:
        kinds = self._kinds_of(map(itemgetter(0), self.lines))
        for static in _STATIC.finditer(self._data):
            kinds[line_at(self._data, static.start()) + 1] = _OPEN[0]
        return kinds

    @cached_property
    def _member_kinds(self) -> bytearray:
        """The kind of each line two columns in, where the members of a class start."""
        indent = b" " * _MEMBER_INDENT
        return self._kinds_of(
            line.startswith(indent) and line != indent and line[_MEMBER_INDENT] for line in self.lines
        )

    def may_name_a_scope(self, index: int) -> bool:
        """Tell cheaply whether a line may name a definition. Most lines that only use a name cannot."""
        return _OPEN in self._kinds[max(index - 2, 0) : index + 1] or not self.lines[index].startswith(b"   ")

    def scopes_around(self, index: int) -> list[Scope]:
        """Find the definitions that hold a line, innermost first: a member of a class, and then the class."""
        outer = self._enclosing(self._kinds, index, 0, range(len(self.lines)))
        if not outer:
            return []
        if outer.is_class:
            inner = self._enclosing(self._member_kinds, index, _MEMBER_INDENT, range(outer.start + 1, outer.end))
            if inner and inner.end - inner.start > 1:
                return [Scope(f"{outer.name}::{inner.name}", inner.start, inner.end), outer]
        return [outer]

    def _enclosing(self, kinds: bytearray, index: int, indent: int, within: range) -> Scope | None:
        start = kinds.rfind(_OPEN, within.start, index + 1)
        while start >= 0 and _GOTO_LABEL.match(self.lines[start]):
            start = kinds.rfind(_OPEN, within.start, start)
        if start < 0:
            return None
        if (start, indent) not in self._scopes:
            self._scopes[start, indent] = self._definition(kinds, start, indent, within)
        scope = self._scopes[start, indent]
        if scope and index < scope.end:
            return scope
        return None

    def _definition(self, kinds: bytearray, first: int, indent: int, within: range) -> Scope | None:
        def is_prefix(index: int) -> bool:
            return kinds[index : index + 2] == _OPEN * 2 and _is_prefix(self.lines[index][indent:])

        while first + 1 < within.stop and is_prefix(first):
            first += 1
        start = first
        while start > within.start and is_prefix(start - 1):
            start -= 1
        end = self._end(kinds, first, within.stop)
        name, is_class = _name(b"".join(self.lines[first : min(first + _NAME_LINES, end)])[:2000])
        if not name:
            return None
        return Scope(decode(name, "replace"), start, end, is_class)

    def _end(self, kinds: bytearray, first: int, limit: int) -> int:
        for match in _BOUNDARY.finditer(kinds, first + 1, limit):
            line = self.lines[match.start()]
            if match[0] == _CLOSE and not line.rstrip().endswith((b"{", b"(", b"[", b":")):
                return match.end()
            if match[0] == _OPEN and not _GOTO_LABEL.match(line):
                limit = match.start()
                break
        return max(kinds.rfind(_INSIDE, first, limit), first) + 1

    def address(self, index: int, indent: int | None = None) -> Address:
        """List the namespaces and conditions around the outermost block, the heads, and the conditions inside."""
        if indent is None:
            indent = self._indent(index)
        heads, outermost = [], index
        head = self._head_above(index, indent)
        while head is not None:
            if not self.head(head).endswith(b";"):  # That is no block, but a statement of several lines.
                heads.append(self.head(head))
            outermost, head = head, self.parent(head)
        outer, inner = surroundings_at(self._data, outermost), surroundings_at(self._data, index)
        return (*outer, *reversed(heads), *(condition for condition in inner if condition not in outer))

    def parent(self, index: int) -> int | None:
        return self._head_above(index, self._indent(index))

    def _indent(self, index: int) -> int:
        if index >= len(self.lines) or _ACCESS.match(self.lines[index]) or index in self._quoted:
            return _NOWHERE
        indent = indent_of(self.lines[index])
        if indent is None:
            return _NOWHERE
        return indent

    def _head_above(self, index: int, indent: int) -> int | None:
        """Find the head of the block that a line with `indent`, just above line `index`, is in."""
        if not indent:
            return None
        head = None
        for below in range(index, 0, -1):
            if (below, indent) in self._heads_above:
                head = self._heads_above[below, indent]
                break
            if (other := self._indent(below - 1)) < indent:
                head = self._first_line(below - 1, other)
                break
        self._heads_above[index, indent] = head
        return head

    def _first_line(self, index: int, indent: int) -> int:
        """Go from the last line of a head to its first: over a closing bracket, other labels, and a template line."""
        if self.lines[index].lstrip().startswith((b")", b"{")):
            index = next((at for at in range(index - 1, -1, -1) if self._indent(at) <= indent), index)
        while index and self._indent(index - 1) == indent and self._leads_on(index - 1):
            index -= 1
        return index

    def _leads_on(self, index: int) -> bool:
        """Tell whether a line belongs to the same head as the next one."""
        text = ANY_COMMENT.sub(b"", self.lines[index]).strip()
        if _CASE.match(text):
            return text.endswith(b":") and index + 1 < len(self.lines) and bool(_CASE.match(self.lines[index + 1]))
        return text.startswith(b"template") and not text.endswith((b";", b"{", b"}"))

    def starts_head(self, index: int) -> bool:
        indent = self._indent(index)
        return indent != _NOWHERE and self._first_line(index, indent) == index

    def head(self, first: int) -> bytes:
        """Spell a head with no layout or comments. It ends where its block begins, and a BUILD target's at its name."""
        if first not in self._heads:
            parts = []
            for index, line in enumerate(self.lines[first : first + _MOST_HEAD_LINES], first):
                parts.append(ANY_COMMENT.sub(b"", line).strip())
                ends = parts[-1].endswith(_HEAD_ENDS) and not self._leads_on(index)
                if ends or (index > first and _TARGET_NAME.match(line)):
                    break
            self._heads[first] = squeezed(b" ".join(parts)).removesuffix(b"{")
        return self._heads[first]

    @cached_property
    def surroundings(self) -> tuple[list[int], list[Address]]:
        """The lines at which a namespace or a condition opens or closes, and those that are open before and after.

        Neither indents anything, so they are followed by their own opening and closing lines.
        """
        data = b"\n" + self._data
        marks = _without_other_braces(list(_SURROUNDING.finditer(data)), data)
        if not any(mark[3] == b"endif" for mark in marks):  # In other languages, "# if" starts a comment.
            marks = [mark for mark in marks if not mark[3]]
        states: list[Address] = [()]
        namespaces: list[bytes] = []
        conditions: list[bytes] = []
        for mark in marks:
            opened, closed, directive, condition = mark.groups()
            if opened:
                namespaces.append(opened.removeprefix(b"namespace").strip())
            elif closed:
                del namespaces[-1:]
            else:
                _follow_directive(conditions, directive, squeezed(ANY_COMMENT.sub(b"", condition)))
            names = (b"namespace " + name for nested in namespaces for name in nested.split(b"::") if name)
            states.append((*names, *filter(None, conditions)))
        return [line_at(self._data, mark.start()) for mark in marks], states


def _without_other_braces(marks: list[re.Match[bytes]], data: bytes) -> list[re.Match[bytes]]:
    """Of the braces in the first column, keep those that close a namespace.

    A formatter marks each with a comment. Only where some are not marked must all the braces be counted.
    """
    marked = [mark for mark in marks if not mark[2] or _NAMESPACE_COMMENT.match(data, mark.end())]
    if sum(bool(mark[1]) - bool(mark[2]) for mark in marked) == 0:
        return marked
    lines, kept, depths = code_of(data, Language.CPP).split(b"\n"), [], []
    depth_after = list(accumulate(line.count(b"{") - line.count(b"}") for line in lines))
    for mark in marks:
        index = line_at(data, mark.start())
        if mark[1]:
            depths.append(depth_after[index])
        if not mark[2]:
            kept.append(mark)
        while mark[2] and depths and depths[-1] >= depth_after[index + 1]:
            depths.pop()
            kept.append(mark)
    return kept


def _follow_directive(conditions: list[bytes], directive: bytes, condition: bytes) -> None:
    """Update the open conditions. A branch is spelt with those before it, and a header's guard as nothing."""
    if directive == b"endif":
        del conditions[-1:]
    elif directive == b"if" and condition.startswith(b"ndef") and condition.endswith((b"_H_", b"_H")):
        conditions.append(b"")
    elif directive == b"if":
        conditions.append(b"#if" + condition)
    elif conditions:
        conditions[-1] += b"#" + directive + condition


def squeezed(text: bytes) -> bytes:
    """Leave out all white space but a single space between two words."""
    return re.sub(rb" (?!\w)|(?<!\w) ", b"", b" ".join(text.split()))


def _is_prefix(line: bytes) -> bool:
    """Tell whether `line` is a template line or a return type, above the line with the name."""
    text = line.rstrip()
    if text.startswith((b"namespace", b"import ", b"from ")):
        return False
    return text.endswith((b">", b"*", b"&")) or bool(re.fullmatch(rb"[\w: ]+", text) and not text.endswith(b":"))


@lru_cache(maxsize=16384)
def _name(head: bytes) -> tuple[bytes, bool]:
    """Return what the first lines of a definition call it, if anything, and whether it is a class."""
    if named := _TEST.match(head) or _TARGET.match(head):
        return b".".join(named.groups()), False
    head = _NOISE.sub(b"", head)
    while b"<" in head and (shorter := _TEMPLATE_ARGUMENTS.sub(b"", head)) != head:
        head = shorter
    if named := _CLASS.match(head):
        return named[1], True
    declaration = head.partition(b"{")[0]
    matches = (pattern.search(declaration) for pattern in (_FUNCTION, _VARIABLE))
    first = min(filter(None, matches), key=re.Match.start, default=None)
    if not first or first[1] in _KEYWORDS or head.lstrip().startswith(b"namespace"):
        return b"", False
    return first[1], False
