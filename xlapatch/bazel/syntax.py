"""Plans the edits of one Starlark file's text: a literal, an item of a list, a call's argument.

Each follows the layout that is there already, and leaves comments alone unless they end a deleted line.
"""

import ast
import json
import re
from collections.abc import Sequence

from xlapatch.bazel.files import starlark_text
from xlapatch.system.splice import LINE_END, Splice

_Node = ast.expr | ast.keyword
_REST_OF_LINE = re.compile(r"(?P<comma>[ \t]*,)?(?P<comment>[ \t]*#[^\r\n]*)?[ \t]*(?P<end>\r\n|\r|\n)")
_COMMA = re.compile(r"[ \t]*,[ \t]*")
_LATER_COMMA = re.compile(r"[ \t]*(?:#[^\r\n]*+)?[\r\n](?:\s|#[^\r\n]*+)*,")
_INDENT = "    "


class StarlarkText:
    def __init__(self, data: bytes) -> None:
        self.text = starlark_text(data)
        self._starts = [0, *(found.end() for found in LINE_END.finditer(self.text))]

    def span(self, node: _Node) -> tuple[int, int]:
        start = self._offset(node.lineno, node.col_offset)
        return start, self._offset(node.end_lineno or node.lineno, node.end_col_offset or 0)

    def source(self, node: _Node) -> str:
        return self.text[slice(*self.span(node))]

    def quoted(self, value: str, like: ast.expr) -> str:
        """Write a literal with the quotes of the literal `like`."""
        text = json.dumps(value, ensure_ascii=False)
        return f"'{text[1:-1]}'" if self.source(like).startswith("'") and "'" not in value else text

    def comment_after(self, item: _Node) -> str:
        """Return the comment that ends the line of an item that has the line to itself."""
        rest = self._rest_of_own_line(item)
        return (rest["comment"] or "") if rest else ""

    def remove(self, items: Sequence[_Node], index: int) -> list[Splice]:
        item = items[index]
        start, end = self.span(item)
        if comma := _LATER_COMMA.match(self.text, end):
            return [Splice(start, end), Splice(comma.end() - 1, comma.end())]
        if rest := self._rest_of_own_line(item):
            return [Splice(self._starts[item.lineno - 1], rest.end())]
        if comma := _COMMA.match(self.text, end):
            ends_line = LINE_END.match(self.text, comma.end())
            return [Splice(len(self.text[:start].rstrip(" \t")) if ends_line else start, comma.end())]
        before = self.span(items[index - 1])[1] if index else start
        return [Splice(start if "#" in self.text[before:start] else before, end)]

    def insert(self, items: Sequence[_Node], index: int, new: str, comment: str = "") -> list[Splice]:
        """Put `new` before the item at `index`, or after the last. There is at least one."""
        neighbour = items[max(index - 1, 0)]
        (start, end), rest = self.span(neighbour), self._rest_of_own_line(neighbour)
        if not rest:
            return [Splice(end, end, f", {new}") if index else Splice(start, start, f"{new}, ")]
        line_start = self._starts[neighbour.lineno - 1]
        line = f"{self.text[line_start:start]}{new},{comment}\n"
        if not index:
            return [Splice(line_start, line_start, line)]
        return [Splice(rest.end(), rest.end(), line), *([] if rest["comma"] else [Splice(end, end, ",")])]

    def fill(self, empty: ast.List | ast.Tuple, new: str) -> list[Splice]:
        """Give an empty list its first item, below any comments in it."""
        close = self.span(empty)[1] - 1
        line_start = self._starts[(empty.end_lineno or empty.lineno) - 1]
        if self.text[line_start:close].strip():
            return [Splice(close, close, new if isinstance(empty, ast.List) else f"{new},")]
        return [Splice(line_start, line_start, f"{self.text[line_start:close]}{_INDENT}{new},\n")]

    def add_argument(self, call: ast.Call, new: str) -> list[Splice]:
        return self.insert(call.keywords, len(call.keywords), new)

    def add_list(self, call: ast.Call, key: str, item: str) -> list[Splice]:
        """Add an argument that lists `item`. Where each argument has a line of its own, so does the item."""
        last = call.keywords[-1]
        if not self._rest_of_own_line(last):
            return self.add_argument(call, f"{key} = [{item}]")
        indent = self.text[self._starts[last.lineno - 1] : self.span(last)[0]]
        return self.add_argument(call, f"{key} = [\n{indent}{_INDENT}{item},\n{indent}]")

    def _offset(self, line: int, column: int) -> int:
        """Find a position that the parser gives, whose columns count bytes of UTF-8."""
        start = self._starts[line - 1]
        return start + len(self.text[start : start + column].encode()[:column].decode(errors="ignore"))

    def _rest_of_own_line(self, item: _Node) -> re.Match[str] | None:
        start, end = self.span(item)
        if self.text[self._starts[item.lineno - 1] : start].strip() or _LATER_COMMA.match(self.text, end):
            return None
        return _REST_OF_LINE.match(self.text, end)
