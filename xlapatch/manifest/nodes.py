"""Parses YAML into a tree of text with positions, and reads typed values from its mappings.

The parser gives no scalar a type, so a hash such as `1234e56` or `0012345` stays what was typed. Aliases are shared
rather than copied, and the limits are checked as the text is read.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from xlapatch.errors import BadInput, Problem, did_you_mean
from xlapatch.system import limits
from xlapatch.system.text import decode

_FASTEST_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_MOST_NODES = 2_000_000
_TRUE, _FALSE = ("true", "yes", "on"), ("false", "no", "off")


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

    def pair(self, name: str) -> tuple[Node, Node] | None:
        return next((pair for pair in self.pairs if text_of(pair[0]) == name), None)

    def get(self, name: str) -> Node | None:
        pair = self.pair(name)
        return pair and pair[1]


def text_of(node: Node | None) -> str:
    """Return a scalar's text. Any other node has none."""
    return getattr(node, "text", "")


def items_of(node: Node | None) -> list[Node]:
    """Return a list's items. Any other node is a list of one."""
    if isinstance(node, Items):
        return node.items
    return [node] if node else []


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
        line = yaml.reader.Reader.NON_PRINTABLE.split(text)[0].count("\n") + 1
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
            node = Scalar(line, start, _end_of(event), event.value, event.style or "")
        else:
            children = []
            while not isinstance(last := next(self._events), yaml.CollectionEndEvent):
                children.append(self._node(last, depth + 1))
            flow, size = bool(event.flow_style), 1 + sum(child.size for child in children)
            # A block's own end mark lies past the comments that follow it.
            end = _end_of(last) if flow else max(start, *(child.end for child in children))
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


def _end_of(event: Any) -> int:
    return int(event.end_mark.index)


class Fields:
    """The values of one mapping. Mistakes are collected in `problems`, so that one run reports them all."""

    def __init__(self, node: Node, what: str, keys: Collection[str], source: str, problems: list[Problem]) -> None:
        self.line = node.line
        self.source = source
        self._what = what
        self._problems = problems
        self._values: dict[str, Node] = {}
        self._reported: set[str] = set()
        """The keys whose absence another complaint explains."""
        if isinstance(node, Pairs):
            self._read(node, keys)
        else:
            self._reported.update(keys)
            self.complain(node.line, f"{what} must be a mapping", f"Give it as `key: value` lines: {', '.join(keys)}.")

    def _read(self, node: Pairs, keys: Collection[str]) -> None:
        own: dict[str, Node] = {}
        for key, value in node.pairs:
            name = getattr(key, "text", "?")
            if name == "<<":
                for parent in items_of(value):
                    self._values = self.within(parent, "`<<`", keys)._values | self._values
            elif name in own:
                hint = f"Keep this one or the one at line {own[name].line}."
                self.complain(key.line, f"duplicate key '{name}'", hint)
            elif name not in keys:
                hint = did_you_mean(name.lower(), keys, f"The keys are: {', '.join(keys)}.")
                self._reported.update(known for known in keys if f"'{known}'" in hint)
                self.complain(key.line, f"unknown key '{name}' in {self._what}", hint)
            else:
                own[name] = value
        self._values |= own

    def complain(self, line: int, message: str, hint: str) -> None:
        self._problems.append(Problem(message, hint, f"{self.source}:{line}"))

    def node(self, key: str) -> Node | None:
        node = self._values.get(key)
        if isinstance(node, Scalar) and node.null:
            return None
        return node

    def line_of(self, key: str) -> int:
        return self._values.get(key, self).line

    def require(self, key: str, example: str) -> None:
        node = self.node(key)
        if not isinstance(node, Items | Pairs) and not text_of(node).strip() and key not in self._reported:
            self.complain(self.line_of(key), f"{self._what} has no '{key}'", f"Add `{key}: {example}`.")

    def within(self, node: Node, what: str, keys: Collection[str]) -> "Fields":
        """Read another mapping of the same file, whose mistakes join this one's."""
        return Fields(node, what, keys, self.source, self._problems)

    def child(self, key: str, keys: Collection[str]) -> "Fields | None":
        node = self.node(key)
        return self.within(node, f"'{key}'", keys) if node else None

    def text(self, key: str, pattern: str = "", hint: str = "") -> str | None:
        """Return the key's text, or None if it is absent, blank or does not match `pattern`."""
        node = self.node(key)
        if isinstance(node, Items | Pairs):
            self.complain(node.line, f"'{key}' must be text", "Put the value in quotes.")
        text = text_of(node).strip()
        if text and pattern and not re.fullmatch(pattern, text):
            self.complain(self.line_of(key), f"'{key}' cannot be '{text}'", hint)
            return None
        return text or None

    def choice(self, key: str, choices: Collection[str]) -> str | None:
        text = self.text(key)
        if not text or text in choices:
            return text
        return self.text(key, "|".join(choices), did_you_mean(text, choices, f"Use one of: {', '.join(choices)}."))

    def number(self, key: str) -> int | None:
        text = self.text(key, "[0-9]{1,2}", "Use a small whole number.")
        return int(text) if text else None

    def flag(self, key: str) -> bool | None:
        text = self.text(key, f"(?ai:{'|'.join(_TRUE + _FALSE)})", "Use true or false.")
        return text.lower() in _TRUE if text else None

    def texts(self, key: str) -> tuple[str, ...]:
        """Return the key's list of texts. One text alone is a list of one."""
        items = items_of(self.node(key))
        if all(isinstance(item, Scalar) for item in items):
            return tuple(map(text_of, items))
        self.complain(self.line_of(key), f"'{key}' must be a list of texts", f"Write `{key}: [one, other]`.")
        return ()
