"""Typed reading of one YAML mapping. Mistakes are collected rather than raised, so that one run reports them all."""

import re
from collections.abc import Collection

from xlapatch.errors import Problem, did_you_mean
from xlapatch.manifest.nodes import Items, Node, Pairs, Scalar

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Fields:
    def __init__(self, node: Node, what: str, keys: Collection[str], source: str, problems: list[Problem]) -> None:
        self.line = node.line
        self._what = what
        self._source = source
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
                    inherited = Fields(parent, "`<<`", keys, self._source, self._problems)._values | inherited
            elif name in own:
                self.complain(
                    key.line, f"duplicate key '{name}'", f"Keep this one or the one at line {own[name].line}."
                )
            elif name not in keys:
                hint = did_you_mean(name.lower(), keys, f"The keys are: {', '.join(keys)}.")
                self._misspelt.update(known for known in keys if f"'{known}'" in hint)
                self.complain(key.line, f"unknown key '{name}' in {self._what}", hint)
            else:
                own[name] = value
        return inherited | own

    def complain(self, line: int, message: str, hint: str) -> None:
        self._problems.append(Problem(message, hint, f"{self._source}:{line}"))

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

    def child(self, key: str, keys: Collection[str]) -> "Fields | None":
        node = self.node(key)
        return Fields(node, f"'{key}'", keys, self._source, self._problems) if node else None

    def text(self, key: str) -> str | None:
        node = self.node(key)
        if isinstance(node, Scalar):
            return node.text.strip() or None
        if node:
            self.complain(node.line, f"'{key}' must be text", "Put the value in quotes.")
        return None

    def matching(self, key: str, pattern: str, hint: str) -> str | None:
        text = self.text(key)
        if text is None or re.fullmatch(pattern, text):
            return text
        self.complain(self.line_of(key), f"'{key}' cannot be '{text}'", hint)
        return None

    def choice(self, key: str, choices: Collection[str]) -> str | None:
        hint = did_you_mean(text, choices, f"Use one of: {', '.join(choices)}.") if (text := self.text(key)) else ""
        return self.matching(key, "|".join(choices), hint) if text else None

    def number(self, key: str) -> int | None:
        text = self.matching(key, "[0-9]{1,2}", "Use a small whole number.")
        return None if text is None else int(text)

    def flag(self, key: str, default: bool) -> bool:
        text = self.matching(key, f"(?ai:{'|'.join(_BOOLEANS)})", "Use true or false.")
        return default if text is None else _BOOLEANS[text.lower()]

    def texts(self, key: str) -> tuple[str, ...]:
        """A list of texts. One text alone is a list of one."""
        node = self.node(key)
        items = node.items if isinstance(node, Items) else [node] if node else []
        if not all(isinstance(item, Scalar) for item in items):
            self.complain(self.line_of(key), f"'{key}' must be a list of texts", f"Write `{key}: [one, other]`.")
        return tuple(item.text for item in items if isinstance(item, Scalar))
