"""Plans the edits of one Starlark file's text: the items of a list, and a call's arguments.

Each follows the layout that is there already. An item that has a line to itself owns the comment at the end of that
line, and the comments right above it. No other comment is touched.
"""

import ast
import functools
import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from xlapatch.bazel.starlark import Brackets
from xlapatch.source.targets import starlark_text
from xlapatch.system.text import LINE_END, Splice

_Node = ast.expr | ast.keyword
_REST_OF_LINE = re.compile(r"(?P<comma>[ \t]*,)?(?P<comment>[ \t]*#[^\r\n]*)?[ \t]*(?:\r\n|\r|\n)")
_COMMA = re.compile(r"[ \t]*,[ \t]*")
_LATER_COMMA = re.compile(r"[ \t]*(?:#[^\r\n]*+)?[\r\n](?:\s|#[^\r\n]*+)*,")
# Not an item that is commented out, and not a word to a tool about the whole list.
_OWN_COMMENT = re.compile(
    r"""[ \t]*#(?! *(?i:["']\S*[/:.]|Label\(|keep.sorted|do not sort|buildifier:|copybara:|LINT\.))"""
)
_INDENT = "    "


class Item(NamedTuple):
    """The text of a list's item, and its comments."""

    source: str
    above: str = ""
    after: str = ""


class StarlarkText:
    def __init__(self, data: bytes) -> None:
        self.text = starlark_text(data)
        self._starts = [0, *(found.end() for found in LINE_END.finditer(self.text))]

    def span(self, node: _Node) -> tuple[int, int]:
        return self._offset(node.lineno, node.col_offset), self._offset(node.end_lineno or 0, node.end_col_offset or 0)

    def source(self, node: _Node) -> str:
        return self.text[slice(*self.span(node))]

    def with_literal(self, node: ast.expr, literal: ast.expr, value: str) -> str:
        """Write `node` with another value for a literal in it, in the same quotes."""
        (start, end), (first, last) = self.span(node), self.span(literal)
        quoted = json.dumps(value, ensure_ascii=False)
        if self.text[first] == "'" and "'" not in value:
            quoted = f"'{quoted[1:-1]}'"
        return self.text[start:first] + quoted + self.text[last:end]

    def item(self, node: _Node) -> Item:
        if rest := self._rest_of_own_line(node):
            above = self.text[self._top_of(node.lineno) : self._starts[node.lineno - 1]]
            return Item(self.source(node), LINE_END.sub("\n", above), rest["comment"] or "")
        return Item(self.source(node))

    def remove(self, brackets: ast.List | ast.Tuple, gone: Collection[int]) -> list[Splice]:
        """Take out the items at these positions."""
        staying = [node for index, node in enumerate(brackets.elts) if index not in gone]
        if isinstance(brackets, ast.Tuple) and len(staying) == 1 and brackets.lineno == brackets.end_lineno:
            return [Splice(*self.span(brackets), f"({self.source(staying[0])},)")]
        ranges = sorted(cut for index in gone for cut in self._ranges_of(brackets.elts[index], staying))
        splices, done = [], 0
        for start, end in ranges:  # Those of neighbours may overlap.
            splices.append(Splice(max(start, done), max(end, done)))
            done = max(end, done)
        return splices

    def insert(self, nodes: Sequence[_Node], index: int, new: Sequence[Item]) -> list[Splice]:
        """Put `new` before the node at `index`, or after the last. There is at least one."""
        neighbour = nodes[max(index - 1, 0)]
        (start, end), rest = self.span(neighbour), self._rest_of_own_line(neighbour)
        if not rest:
            listed = ", ".join(item.source for item in new)
            if index:
                return [Splice(end, end, f", {listed}")]
            return [Splice(start, start, f"{listed}, ")]
        lines = "".join(f"{item.above}{self._lead_of(neighbour)}{item.source},{item.after}\n" for item in new)
        if not index:
            top = self._top_of(neighbour.lineno)
            return [Splice(top, top, lines)]
        return [Splice(end, end, "" if rest["comma"] else ","), Splice(rest.end(), rest.end(), lines)]

    def fill(self, empty: ast.List | ast.Tuple, new: str) -> list[Splice]:
        """Give an empty list its first item. A blank line sets it apart from any comments, which are not its own."""
        close, line = self.span(empty)[1] - 1, self._starts[(empty.end_lineno or 0) - 1]
        if self.text[line:close].strip():
            return [Splice(close, close, new if isinstance(empty, ast.List) else f"{new},")]
        gap = "\n" * (self._top_of(empty.end_lineno or 0) < line)
        return [Splice(line, line, f"{gap}{self.text[line:close]}{_INDENT}{new},\n")]

    def add_argument(self, call: ast.Call, new: str) -> list[Splice]:
        return self.insert(call.keywords, len(call.keywords), [Item(new)])

    def add_list(self, call: ast.Call, key: str, item: str) -> list[Splice]:
        """Add an argument that lists `item`. Where each argument has a line of its own, so does the item."""
        if self._rest_of_own_line(call.keywords[-1]):
            indent = self._lead_of(call.keywords[-1])
            item = f"\n{indent}{_INDENT}{item},\n{indent}"
        return self.add_argument(call, f"{key} = [{item}]")

    def _ranges_of(self, node: _Node, staying: Sequence[_Node]) -> list[tuple[int, int]]:
        """Find the text that goes with an item: its lines, or else the item and a comma."""
        start, end = self.span(node)
        if comma := _LATER_COMMA.match(self.text, end):
            return [(start, end), (comma.end() - 1, comma.end())]
        if rest := self._rest_of_own_line(node):
            return [(self._top_of(node.lineno), rest.end())]
        if comma := _COMMA.match(self.text, end):
            if LINE_END.match(self.text, comma.end()):
                start = len(self.text[:start].rstrip(" \t"))
            return [(start, comma.end())]
        if staying and "#" not in self.text[self.span(staying[-1])[1] : start]:  # It is the last, so the comma leads.
            start = self.span(staying[-1])[1]
        return [(start, end)]

    def _offset(self, line: int, column: int) -> int:
        """Find a position that the parser gives, whose columns count bytes of UTF-8."""
        start = self._starts[line - 1]
        return start + len(self.text[start : start + column].encode()[:column].decode(errors="ignore"))

    def _lead_of(self, node: _Node) -> str:
        return self.text[self._starts[node.lineno - 1] : self.span(node)[0]]

    def _top_of(self, line: int) -> int:
        """Find where the comments right above a line start. Without any, that is the line's own start."""
        while line > 1 and _OWN_COMMENT.match(self.text, self._starts[line - 2]):
            line -= 1
        return self._starts[line - 1]

    def _rest_of_own_line(self, node: _Node) -> re.Match[str] | None:
        end = self.span(node)[1]
        if self._lead_of(node).strip() or _LATER_COMMA.match(self.text, end):
            return None
        return _REST_OF_LINE.match(self.text, end)


text_of = functools.lru_cache(maxsize=8)(StarlarkText)


def removals(items: Iterable[tuple[Brackets, int]], read: Callable[[str], bytes | None]) -> dict[str, list[Splice]]:
    """Plan, for each file, the splices that take these items out of their lists."""
    gone, splices = defaultdict(set), defaultdict[str, list[Splice]](list)
    for brackets, position in items:
        gone[brackets].add(position)
    for (path, node), positions in gone.items():
        splices[path] += text_of(read(path) or b"").remove(node, positions)
    return splices
