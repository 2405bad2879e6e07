"""Parses YAML into a tree of text with positions.

No scalar is given a type here, so a hash such as `1234e56` or `0012345` stays what was typed. Aliases are shared
rather than copied, and the limits are checked as the text is read.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from xlapatch.errors import BadInput
from xlapatch.system import limits
from xlapatch.system.text import decode

_FASTEST_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_MOST_NODES = 2_000_000


@dataclass
class Node:
    line: int
    start: int
    end: int
    size: int = field(default=1, kw_only=True)
    """How many nodes this would be with its aliases written out."""


@dataclass
class Scalar(Node):
    text: str
    style: str
    """Empty when plain, else the quote or block indicator."""

    @property
    def null(self) -> bool:
        return not self.style and self.text in ("", "~", "null", "Null", "NULL")


@dataclass
class Items(Node):
    items: list[Node]
    flow: bool


@dataclass
class Pairs(Node):
    pairs: list[tuple[Node, Node]]
    flow: bool


def read(raw: bytes, source: str) -> Node | None:
    """Parse the bytes of a file, which messages call `source`."""
    try:
        return parse(decode(raw, "strict"), source)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInput("this line is not UTF-8", "Save the file as UTF-8.", f"{source}:{line}") from None


def parse(text: str, source: str, *, exact_offsets: bool = False) -> Node | None:
    """Parse the document in `text`. libyaml is ten times faster, but its offsets are not indexes into `text`."""
    try:
        events = yaml.parse(text, Loader=yaml.BaseLoader if exact_offsets else _FASTEST_LOADER)
        return _Builder(events, source).document()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        hint = "Indent with spaces, and quote a value that holds `: ` or ` #` or starts with punctuation."
        if "\xa0" in text:
            hint = "The file holds a no-break space, which YAML does not take for a space. Replace it."
        if text.lstrip().startswith("```"):
            hint = "The file starts with a Markdown fence. Delete the lines with ```."
        message = f"not valid YAML: {' '.join(filter(None, (error.context, error.problem)))}"
        raise BadInput(message, hint, f"{source}:{mark.line + 1 if mark else 1}") from None
    except (yaml.YAMLError, ValueError, OverflowError):
        unprintable = yaml.reader.Reader.NON_PRINTABLE.search(text)
        line = text.count("\n", 0, unprintable.start() if unprintable else 0) + 1
        raise BadInput("not valid YAML: it holds a control character", "Remove it.", f"{source}:{line}") from None


class _Builder:
    def __init__(self, events: Iterator[Any], source: str) -> None:
        self._events = events
        self._source = source
        self._anchors: dict[str, Node] = {}
        self._aliases = 0

    def document(self) -> Node | None:
        root = None
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self._node(next(self._events), depth=1)
                if root and not (isinstance(node, Scalar) and node.null):
                    raise self._error(event, "a second YAML document starts here", "Keep one manifest in a file.")
                root = root or node
        return root

    def _node(self, event: Any, depth: int) -> Node:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if depth > limits.YAML_DEPTH:
            raise self._error(event, f"nesting is deeper than the limit of {limits.YAML_DEPTH}", "Check the brackets.")
        line, start = event.start_mark.line + 1, event.start_mark.index
        node: Node
        if isinstance(event, yaml.ScalarEvent):
            end = event.end_mark.index if event.end_mark else start
            node = Scalar(line, start, end, event.value, event.style or "")
        else:
            children = []
            while not isinstance(last := next(self._events), yaml.CollectionEndEvent):
                children.append(self._node(last, depth + 1))
            flow, size = bool(event.flow_style), 1 + sum(child.size for child in children)
            # A block's own end mark lies past the comments that follow it.
            end = last.end_mark.index if flow and last.end_mark else max(start, *(child.end for child in children))
            if size > _MOST_NODES:
                raise self._error(event, f"aliases expand past the limit of {_MOST_NODES:,} values", "Use fewer.")
            if isinstance(event, yaml.SequenceStartEvent):
                node = Items(line, start, end, children, flow, size=size)
            else:
                node = Pairs(line, start, end, list(zip(children[::2], children[1::2], strict=True)), flow, size=size)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _alias(self, event: Any) -> Node:
        self._aliases += 1
        if self._aliases > limits.YAML_ALIASES:
            raise self._error(event, f"there are more aliases than the limit of {limits.YAML_ALIASES:,}", "Use fewer.")
        if event.anchor not in self._anchors:
            message = f"the alias *{event.anchor} has no finished anchor above it"
            raise self._error(event, message, "Quote it if it is text.")
        return self._anchors[event.anchor]

    def _error(self, event: Any, message: str, hint: str) -> BadInput:
        return BadInput(message, hint, f"{self._source}:{event.start_mark.line + 1}")
