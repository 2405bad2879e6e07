"""Reads typed values from one YAML mapping. Mistakes are collected, not raised, so that one run reports them all."""

import re
from collections.abc import Collection

from xlapatch.errors import Problem, did_you_mean
from xlapatch.manifest.nodes import Items, Node, Pairs, Scalar

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Fields:
    def __init__(self, node: Node, what: str, keys: Collection[str], source: str, problems: list[Problem]) -> None:
        self.line = node.line
        self._what = what
        self.source = source
        self._problems = problems
        self._values: dict[str, Node] = {}
        self._misspelt: set[str] = set()
        self._is_mapping = isinstance(node, Pairs)
        if isinstance(node, Pairs):
            self._values = self._read(node, keys)
        else:
            self.complain(node.line, f"{what} must be a mapping", f"Give it as `key: value` lines: {', '.join(keys)}.")

    def _read(self, node: Pairs, keys: Collection[str]) -> dict[str, Node]:
        inherited: dict[str, Node] = {}
        own: dict[str, Node] = {}
        for key, value in node.pairs:
            name = key.text if isinstance(key, Scalar) else "?"
            if name == "<<":
                for parent in value.items if isinstance(value, Items) else [value]:
                    inherited = self.within(parent, "`<<`", keys)._values | inherited
            elif name in own:
                hint = f"Keep this one or the one at line {own[name].line}."
                self.complain(key.line, f"duplicate key '{name}'", hint)
            elif name not in keys:
                hint = did_you_mean(name.lower(), keys, f"The keys are: {', '.join(keys)}.")
                self._misspelt.update(known for known in keys if f"'{known}'" in hint)
                self.complain(key.line, f"unknown key '{name}' in {self._what}", hint)
            else:
                own[name] = value
        return inherited | own

    def complain(self, line: int, message: str, hint: str) -> None:
        self._problems.append(Problem(message, hint, f"{self.source}:{line}"))

    def node(self, key: str) -> Node | None:
        node = self._values.get(key)
        return None if isinstance(node, Scalar) and node.null else node

    def line_of(self, key: str) -> int:
        return self._values[key].line if key in self._values else self.line

    def require(self, key: str, example: str) -> None:
        node = self.node(key)
        absent = node is None or (isinstance(node, Scalar) and not node.text.strip())
        if absent and self._is_mapping and key not in self._misspelt:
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
        if node and not isinstance(node, Scalar):
            self.complain(node.line, f"'{key}' must be text", "Put the value in quotes.")
        text = node.text.strip() if isinstance(node, Scalar) else ""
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
        text = self.text(key, f"(?ai:{'|'.join(_BOOLEANS)})", "Use true or false.")
        return _BOOLEANS[text.lower()] if text else None

    def texts(self, key: str) -> tuple[str, ...]:
        """Return the key's list of texts. One text alone is a list of one."""
        node = self.node(key)
        items = node.items if isinstance(node, Items) else [node] if node else []
        if not all(isinstance(item, Scalar) for item in items):
            self.complain(self.line_of(key), f"'{key}' must be a list of texts", f"Write `{key}: [one, other]`.")
        return tuple(item.text for item in items if isinstance(item, Scalar))
