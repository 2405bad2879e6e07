"""Reads the flags that XLA_FLAGS takes out of XLA's source.

Each is a `Flag("name", setter, shown default, help)` in one file. xla.proto is not the list: many of its fields have
no flag. It gives only the names that an enumeration takes.
"""

import functools
import re
from dataclasses import dataclass

from xlapatch.errors import Unavailable
from xlapatch.flags import cpp
from xlapatch.system.trees import Tree

FLAGS_FILE = "xla/debug_options_flags.cc"
PROTO_FILE = "xla/xla.proto"
_FLAG = re.compile(r'\bFlag\(\s*(?="\w+"\s*,)')
_TYPES = {"bool": "bool", "int32": "int32", "int": "int32", "int64": "int64", "float": "float", "double": "float"}
_ZERO = {"bool": "false", "int32": "0", "int64": "0", "float": "0", "string": ""}
_ONLY_LOGS = re.compile(r'\[[^]]*\] ?\([^)]*\) \{ (?:LOG\(\w+\)(?:[^";]|"(?:[^"\\]|\\.)*")*; )*return true; \}')
_DEPRECATED = re.compile(r"\W*deprecated\b|.*\b(?:is|been|be) deprecated\b|.*\[deprecated", re.IGNORECASE)


@dataclass(frozen=True)
class Choices:
    names: tuple[str, ...]
    any_case: bool = False
    is_list: bool = False
    prefix: str = ""
    """What an item of a list may leave off."""


@dataclass(frozen=True)
class Flag:
    name: str
    type: str
    default: str
    help: str
    deprecated: bool = False
    no_op: bool = False
    choices: Choices | None = None


def defines(source: bytes, name: str) -> bool:
    return f'"{name}"'.encode() in source and name in _calls(cpp.without_comments(source.decode(errors="replace")))


def _calls(text: str) -> dict[str, list[str]]:
    calls = (cpp.arguments(text, found.end()) for found in _FLAG.finditer(text))
    return {call[0].strip('"'): call[1:] for call in calls if len(call) >= 3}


def read_flags(tree: Tree) -> dict[str, Flag]:
    reader = _Reader(tree)
    if not (calls := _calls(reader.text)):
        raise Unavailable(f"no flag is defined in {FLAGS_FILE} at this revision", "Pass --xla with a clone of XLA.")
    return {name: reader.flag(name, *call) for name, call in calls.items()}


class _Reader:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._read = functools.cache(self._read_file)
        self.text = self._read(FLAGS_FILE)
        self._settings = self._read_settings()
        self._hook = functools.cache(lambda name: self._definition(name, self.text) if name.isidentifier() else None)

    def _read_file(self, path: str) -> str:
        return cpp.without_comments(file.data.decode(errors="replace")) if (file := self._tree.get(path)) else ""

    def _read_settings(self) -> dict[str, list[str]]:
        """The default of each field. A setting under `#if` depends on the build, and is skipped."""
        body = re.search(r"DefaultDebugOptionsIgnoringFlags\(\) *\{(.*?)\n\}", self.text, re.DOTALL)
        text = re.sub(r"^#if.*?^#(?:else|endif)", "", body[1] if body else "", flags=re.DOTALL | re.MULTILINE)
        settings: dict[str, list[str]] = {}
        for call in re.finditer(r"\.(set|add)_(\w+)\(", text):
            earlier = settings.get(call[2], []) if call[1] == "add" else []
            settings[call[2]] = [*earlier, *cpp.arguments(text, call.end())[:1]]
        return settings

    def flag(self, name: str, setter: str, *rest: str) -> Flag:
        shown, help_text = rest[0] if len(rest) > 1 else "", "".join(cpp.strings_in(rest[-1]))
        body = self._hook(setter.partition("(")[0]) or setter
        kind = _type_of(body)
        no_op = setter.startswith("noop_") or bool(_ONLY_LOGS.fullmatch(body))
        choices, default = self._choices(body), None
        getter = re.search(r"debug_options ?->(\w+)\(\)", shown)
        if values := self._settings.get(getter[1] if getter else name):
            default = ",".join(cpp.evaluate(value, self._constant) for value in values)
        elif getter:
            enumeration = re.search(r"(\w+)_Name\(", shown)
            default = next(iter(self._enumeration(enumeration[1]) if enumeration else ()), _ZERO[kind])
        default = cpp.evaluate(shown, self._constant) if default is None else default
        return Flag(name, kind, default, help_text, bool(_DEPRECATED.match(help_text)), no_op, choices)

    @staticmethod
    def _definition(name: str, text: str) -> str | None:
        found = re.search(rf"\b{name}\s*=(?!=)", text) if name in text else None
        return ", ".join(cpp.arguments(text, found.end())) if found else None

    def _constant(self, name: str) -> str | None:
        headers = re.findall(r'#include "(xla/[\w/]+\.h)"', self.text)
        return next(filter(None, (self._definition(name, self._read(path)) for path in (FLAGS_FILE, *headers))), None)

    def _choices(self, body: str) -> Choices | None:
        """Only where the value goes straight to the enumeration's own parser."""
        if listed := re.match(r'SetterForRepeatedEnum<DebugOptions::(\w+)>\( ?"\w+", "(\w*)"', body):
            names = self._enumeration(listed[1])
            return Choices(names, any_case=True, is_list=True, prefix=listed[2]) if names else None
        given = re.match(r"\[[^]]*\] ?\([^)]*?(\w+)\)", body)
        parsed = given and re.search(rf"DebugOptions::(\w+)_Parse\( ?(absl::AsciiStrToUpper\()?{given[1]}\b", body)
        names = self._enumeration(parsed[1]) if parsed and body.count("return true") == 1 else ()
        return Choices(names, any_case=bool(parsed and parsed[2])) if names else None

    def _enumeration(self, name: str) -> tuple[str, ...]:
        found = re.search(rf"\benum {name} \{{(.*?)\}}", self._read(PROTO_FILE), re.DOTALL)
        return tuple(re.findall(r"\b([A-Z]\w*)\s*=\s*-?\d", found[1])) if found else ()


def _type_of(hook: str) -> str:
    """That of the hook's parameter. A hook may be made by another lambda, whose own parameter is a setter."""
    found = re.match(r"noop_\w+<(\w+?)(?:_t)?>", hook)
    found = found or re.search(r"\[[^]]*\] ?\( ?(?:const )?(?!void\b)(\w+?)(?:_t)?\b[^()]*\)", hook)
    return _TYPES.get(found[1] if found else "", "string")
