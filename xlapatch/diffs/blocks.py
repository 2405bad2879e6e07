"""Gives each line an address: the heads of the blocks that it is in, from its namespace down to its `case`.

A name is not enough to tell where a line is, since overloads, specialisations and the members of two namespaces share
theirs. Like `scopes`, this reads layout: a line's block is headed by the nearest line above that is indented less.
Namespaces and preprocessor conditions indent nothing, so they are followed by their own opening and closing lines.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property, lru_cache

from xlapatch.diffs.lines import lines_of

Address = tuple[bytes, ...]

_MARK = re.compile(
    rb"\n(?:(?:inline )?(namespace\b[^;{\n]*)\{(?![^\n]*\})|(\} *(?://|/\*)[^\n]*namespace)"
    rb"|# *(if|elif|else|endif)([^\n]*))"
)
_COMMENT = re.compile(rb"//[^\n]*|/\*.*?\*/|\s#\s[^\n]*")
_CASE = re.compile(rb"\s*(?:case\b|default:)")
_ACCESS = re.compile(rb"\s*(?:public|protected|private):")
_TARGET_NAME = re.compile(rb"\s+name = ")
_NOT_CODE = (b"//", b"#", b"/*", b"*", b"namespace ", b"namespace{")
_HEAD_ENDS = (b"{", b":", b";", b"[", b"}", b"{}")
_MOST_HEAD_LINES = 24
_NOWHERE = 1 << 30


def address_of(data: bytes, index: int, indent: int | None = None) -> Address:
    """Find the address of line `index`; or, given `indent`, that of a line so indented which is inserted above it."""
    return _blocks(data).address(index, indent)


def head_at(data: bytes, index: int) -> bytes:
    """Spell the head that starts on line `index`, as it stands in the addresses of the lines below it."""
    return _blocks(data).head(index)


def heads_like(data: bytes, address: Address) -> Iterator[int]:
    """Find the first line of each block that has `address`."""
    blocks, word = _blocks(data), min(_first_words(address[-1]), key=data.count, default=b"")
    heads = set()
    index = counted = 0
    for match in re.finditer(re.escape(word), data) if word else ():
        index, counted = index + data.count(b"\n", counted, match.start()), match.start()
        for head in (index, max(index - 1, 0), blocks.parent(index)):  # A head may take several lines.
            if head is not None and head not in heads:
                heads.add(head)
                if (
                    blocks.starts_head(head)
                    and blocks.head(head) == address[-1]
                    and _is_at(blocks.address(head), address[:-1])
                ):
                    yield head


def _is_at(address: Address, wanted: Address) -> bool:
    """Compare two addresses, but for the conditions inside a block."""
    inner = address[len(wanted) :]
    return (
        address[: len(wanted)] == wanted
        and all(map(is_surrounding, inner))
        and not (inner and all(map(is_surrounding, wanted)))
    )


def _first_words(head: bytes) -> list[bytes]:
    return re.findall(rb"\w{3,}", head)[:6] or re.findall(rb"\w+", head)[:1]


def indent_of(line: bytes) -> int | None:
    """Measure a line's indentation. Return None for a line that is blank, a comment or a directive."""
    text = line.lstrip()
    if not text or (text.startswith(_NOT_CODE) and not text.startswith((b"/*static", b"/* static"))):
        return None
    return len(line) - len(text)


def is_surrounding(head: bytes) -> bool:
    """Tell whether `head` is that of a namespace or a preprocessor condition, which may be opened many times."""
    return head.startswith((b"namespace", b"#"))


@lru_cache(maxsize=32)
def _blocks(data: bytes) -> "_Blocks":
    return _Blocks(data)


class _Blocks:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._lines = lines_of(data)
        self._parents: dict[int, int | None] = {}
        self._found_above: dict[int, dict[int, int | None]] = {}  # By indent, then by line.
        self._heads: dict[int, bytes] = {}

    def address(self, index: int, indent: int | None = None) -> Address:
        """The namespaces and conditions around the outermost block, the heads, and then the conditions inside it."""
        heads, outermost = [], index
        head = self.parent(index) if indent is None else self._above(index, indent)
        while head is not None:
            if not self.head(head).endswith(b";"):  # That is no block, but a statement of several lines.
                heads.append(self.head(head))
            outermost, head = head, self.parent(head)
        lines, surroundings = self._surroundings
        outer, inner = (surroundings[bisect_left(lines, at)] for at in (outermost, index))
        return (*outer, *reversed(heads), *(it for it in inner if it not in outer))

    def parent(self, index: int) -> int | None:
        if index not in self._parents:
            self._parents[index] = self._above(index, self._indent(index))
        return self._parents[index]

    def _indent(self, index: int) -> int:
        if index >= len(self._lines) or _ACCESS.match(self._lines[index]) or index in self._quoted:
            return _NOWHERE
        indent = indent_of(self._lines[index])
        return _NOWHERE if indent is None else indent

    def _above(self, index: int, indent: int) -> int | None:
        """Find the head of the block that a line with `indent`, just above line `index`, is in."""
        head, known = None, self._found_above.setdefault(indent, {})
        for above in range(index - 1, -1, -1) if indent else ():
            if above + 1 in known:
                head = known[above + 1]
                break
            if (other := self._indent(above)) < indent:
                head = self._first_line(above, other)
                break
        known[index] = head
        return head

    def _first_line(self, index: int, indent: int) -> int:
        """Go from the last line of a head to its first: over a closing bracket, other labels, and a template line."""
        if self._lines[index].lstrip().startswith((b")", b"{")):
            index = next((at for at in range(index - 1, -1, -1) if self._indent(at) <= indent), index)
        while index and self._indent(index - 1) == indent and self._leads_on(index - 1):
            index -= 1
        return index

    def _leads_on(self, index: int) -> bool:
        text = _COMMENT.sub(b"", self._lines[index]).strip()
        if _CASE.match(text):
            return text.endswith(b":") and index + 1 < len(self._lines) and bool(_CASE.match(self._lines[index + 1]))
        return text.startswith(b"template") and not text.endswith((b";", b"{", b"}"))

    def starts_head(self, index: int) -> bool:
        indent = self._indent(index)
        return indent != _NOWHERE and self._first_line(index, indent) == index

    def head(self, first: int) -> bytes:
        """Spell a head with no layout or comments. It ends where its block begins, and a BUILD target's at its name."""
        if first not in self._heads:
            parts = []
            for index in range(first, min(first + _MOST_HEAD_LINES, len(self._lines))):
                parts.append(_COMMENT.sub(b"", self._lines[index]).strip())
                ends = parts[-1].endswith(_HEAD_ENDS) and not self._leads_on(index)
                if ends or (index > first and _TARGET_NAME.match(self._lines[index])):
                    break
            self._heads[first] = _squeezed(b" ".join(parts)).removesuffix(b"{")
        return self._heads[first]

    @cached_property
    def _quoted(self) -> set[int]:
        """The lines that begin inside a raw string, where HLO is written from the first column."""
        lines: set[int] = set()
        index = counted = 0
        for match in re.finditer(rb'R"(\w{0,16})\(', self._data):
            if match.start() >= counted:
                end = self._data.find(b')%s"' % match[1], match.end())
                if end < 0:
                    break
                first = index + self._data.count(b"\n", counted, match.start())
                index, counted = first + self._data.count(b"\n", match.start(), end), end
                lines.update(range(first + 1, index + 1))
        return lines

    @cached_property
    def _surroundings(self) -> tuple[list[int], list[Address]]:
        """The lines at which a namespace or a condition opens or closes, and those that are open before and after."""
        lines: list[int] = []
        states: list[Address] = [()]
        namespaces: list[bytes] = []
        conditions: list[bytes] = []
        data, index, counted = b"\n" + self._data, 0, 0
        for match in _MARK.finditer(data):
            index, counted = index + data.count(b"\n", counted, match.start()), match.start()
            opened, closed, directive, condition = match.groups()
            if opened:
                namespaces.append(opened.removeprefix(b"namespace").strip())
            elif closed:
                del namespaces[-1:]
            elif directive == b"if":
                guard = condition.startswith(b"ndef") and condition.rstrip().endswith((b"_H_", b"_H"))
                conditions.append(b"" if guard else b"#if" + _squeezed(_COMMENT.sub(b"", condition)))
            elif directive == b"endif":
                del conditions[-1:]
            elif conditions:
                conditions[-1] += b"#" + directive + _squeezed(_COMMENT.sub(b"", condition))
            names = (b"namespace " + name for names in namespaces for name in names.split(b"::") if name)
            lines.append(index)
            states.append((*names, *filter(None, conditions)))
        return lines, states


def _squeezed(text: bytes) -> bytes:
    return re.sub(rb" (?!\w)|(?<!\w) ", b"", b" ".join(text.split()))
