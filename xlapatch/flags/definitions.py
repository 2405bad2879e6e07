"""Reads the flags that XLA_FLAGS takes out of XLA's source.

Each is a `Flag("name", setter, shown default, help)` in one file. xla.proto is not the list: many of its fields have
no flag. It gives only the names that an enumeration takes.
"""

import ast
import functools
import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from xlapatch.errors import Unavailable
from xlapatch.system.text import decode
from xlapatch.system.trees import Tree

FLAGS_FILE = "xla/debug_options_flags.cc"
PROTO_FILE = "xla/xla.proto"
_FLAG = re.compile(r'\bFlag\(\s*(?="\w+"\s*,)')
_TYPES = {"bool": "bool", "int32": "int32", "int": "int32", "int64": "int64", "float": "float", "double": "float"}
_ZERO = {"bool": "false", "int32": "0", "int64": "0", "float": "0", "string": ""}
_ONLY_LOGS = re.compile(r'\[[^]]*\] ?\([^)]*\) \{ (?:LOG\(\w+\)(?:[^";]|"(?:[^"\\]|\\.)*")*; )*return true; \}')
_DEPRECATED = re.compile(r"\W*deprecated\b|.*\b(?:is|been|be) deprecated\b|.*\[deprecated", re.IGNORECASE)
_ADDS = re.compile(r"\badd_\w+\(|\bparse_comma_separated_values\(")
_CLEARS = re.compile(r"\bclear_\w+\(|[.>][cC]lear\(")
_SPLITS_AT_COMMAS = re.compile(r"""StrSplit\([^;]*?['"],['"]|\bparse_comma_separated_values\(""")
_STRING = r'"(?:[^"\\\n]|\\.)*"'
_TOKEN = re.compile(rf"{_STRING}|'(?:[^'\\\n]|\\.)'|[(){{}}\[\],;]")
_COMMENT = re.compile(rf"({_STRING}|'(?:[^'\\\n]|\\.)')|//[^\n]*|/\*.*?\*/", re.DOTALL)
_LIMIT = re.compile(r"std::numeric_limits<int(32|64)?(?:_t)?>::max\(\)")
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.LShift: lambda value, bits: value << min(bits, 64),
}


@dataclass(frozen=True)
class FlagChoices:
    """The names of an enumeration that a flag takes."""

    names: tuple[str, ...]
    any_case: bool = False
    is_list: bool = False
    prefix: str = ""
    """What an item of a list may leave off."""


@dataclass(frozen=True)
class FlagDefinition:
    name: str
    type: str
    default: str
    help: str
    deprecated: bool = False
    no_op: bool = False
    choices: FlagChoices | None = None
    adds_up: bool = False
    """Whether a second setting adds to the first. Otherwise it replaces it."""
    splits_at_commas: bool = False


def defines(source: bytes, name: str) -> bool:
    return f'"{name}"'.encode() in source and name in _calls(_without_comments(decode(source)))


def _calls(text: str) -> dict[str, list[str]]:
    calls = (_call_arguments(text, found.end()) for found in _FLAG.finditer(text))
    return {call[0].strip('"'): call[1:] for call in calls if len(call) >= 3}


def read_flags(tree: Tree) -> dict[str, FlagDefinition]:
    """Return every flag that the tree defines, by name."""
    reader = _DefinitionReader(tree)
    if not (calls := _calls(reader.text)):
        raise Unavailable(f"no flag is defined in {FLAGS_FILE} at this revision", "Pass --xla with a clone of XLA.")
    return {name: reader.flag(name, *call) for name, call in calls.items()}


class _DefinitionReader:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._read = functools.cache(self._read_file)
        self.text = self._read(FLAGS_FILE)
        self._settings = self._read_settings()
        self._hook = functools.cache(lambda name: self._definition(name, self.text) if name.isidentifier() else None)

    def _read_file(self, path: str) -> str:
        return _without_comments(decode(file.data)) if (file := self._tree.get(path)) else ""

    def _read_settings(self) -> dict[str, list[str]]:
        """Read the default of each field. A setting under `#if` depends on the build, and is skipped."""
        body = re.search(r"DefaultDebugOptionsIgnoringFlags\(\) *\{(.*?)\n\}", self.text, re.DOTALL)
        text = re.sub(r"^#if.*?^#(?:else|endif)", "", body[1] if body else "", flags=re.DOTALL | re.MULTILINE)
        settings: dict[str, list[str]] = {}
        for call in re.finditer(r"\.(set|add)_(\w+)\(", text):
            earlier = settings.get(call[2], []) if call[1] == "add" else []
            settings[call[2]] = [*earlier, *_call_arguments(text, call.end())[:1]]
        return settings

    def flag(self, name: str, setter: str, *rest: str) -> FlagDefinition:
        shown, help_text = rest[0] if len(rest) > 1 else "", "".join(_strings_in(rest[-1]))
        body = self._hook(setter.partition("(")[0]) or setter
        kind = _type_of(body)
        no_op = setter.startswith("noop_") or bool(_ONLY_LOGS.fullmatch(body))
        choices, default = self._choices(body), None
        getter = re.search(r"debug_options ?->(\w+)\(\)", shown)
        if values := self._settings.get(getter[1] if getter else name):
            default = ",".join(_evaluate(value, self._constant) for value in values)
        elif getter:
            enumeration = re.search(r"(\w+)_Name\(", shown)
            default = next(iter(self._enumeration(enumeration[1]) if enumeration else ()), _ZERO[kind])
        default = _evaluate(shown, self._constant) if default is None else default
        is_list = body.startswith("SetterForRepeated")
        adds_up = kind == "string" and bool(_ADDS.search(body)) and not _CLEARS.search(body)
        splits = is_list or bool(_SPLITS_AT_COMMAS.search(body))
        deprecated = bool(_DEPRECATED.match(help_text))
        return FlagDefinition(name, kind, default, help_text, deprecated, no_op, choices, adds_up, splits)

    @staticmethod
    def _definition(name: str, text: str) -> str | None:
        found = re.search(rf"\b{name}\s*=(?!=)", text) if name in text else None
        return ", ".join(_call_arguments(text, found.end())) if found else None

    def _constant(self, name: str) -> str | None:
        headers = re.findall(r'#include "(xla/[\w/]+\.h)"', self.text)
        return next(filter(None, (self._definition(name, self._read(path)) for path in (FLAGS_FILE, *headers))), None)

    def _choices(self, body: str) -> FlagChoices | None:
        """Return the names that a setter takes, if it hands the value straight to an enumeration's parser."""
        if listed := re.match(r'SetterForRepeatedEnum<DebugOptions::(\w+)>\( ?"\w+", "(\w*)"', body):
            names = self._enumeration(listed[1])
            return FlagChoices(names, any_case=True, is_list=True, prefix=listed[2]) if names else None
        given = re.match(r"\[[^]]*\] ?\([^)]*?(\w+)\)", body)
        parsed = given and re.search(rf"DebugOptions::(\w+)_Parse\( ?(absl::AsciiStrToUpper\()?{given[1]}\b", body)
        names = self._enumeration(parsed[1]) if parsed and body.count("return true") == 1 else ()
        return FlagChoices(names, any_case=bool(parsed and parsed[2])) if names else None

    def _enumeration(self, name: str) -> tuple[str, ...]:
        found = re.search(rf"\benum {name} \{{(.*?)\}}", self._read(PROTO_FILE), re.DOTALL)
        return tuple(re.findall(r"\b([A-Z]\w*)\s*=\s*-?\d", found[1])) if found else ()


def _type_of(hook: str) -> str:
    """Return the type of the hook's parameter. Another lambda, whose own parameter is a setter, may make the hook."""
    found = re.match(r"noop_\w+<(\w+?)(?:_t)?>", hook)
    found = found or re.search(r"\[[^]]*\] ?\( ?(?:const )?(?!void\b)(\w+?)(?:_t)?\b[^()]*\)", hook)
    return _TYPES.get(found[1] if found else "", "string")


def _without_comments(text: str) -> str:
    return _COMMENT.sub(lambda found: found[1] or " ", text)


def _call_arguments(text: str, start: int) -> list[str]:
    """Split C++ at its commas, from `start` to the bracket that closes the call or a semicolon outside any."""
    parts, depth = [], 0
    for token in _TOKEN.finditer(text, start):
        if token[0] in "({[":
            depth += 1
        elif token[0] in ")}]":
            depth -= 1
        if depth < 0 or (depth == 0 and token[0] in ",;"):
            parts.append(" ".join(text[start : token.start()].split()))
            start = token.end()
            if token[0] != ",":
                break
    return parts


def _strings_in(text: str) -> Iterator[str]:
    return (
        re.sub(r"\\(.)", lambda it: " " if it[1] == "n" else it[1], found[1:-1]) for found in re.findall(_STRING, text)
    )


def _evaluate(expression: str, constant: Callable[[str], str | None], depth: int = 0) -> str:
    """Spell a C++ constant as XLA_FLAGS would. What only a compiler could work out is returned as it stands."""
    expression = re.sub(r"^std::string\((.*)\)$", r"\1", expression)
    if re.fullmatch(rf"(?:{_STRING} ?)+", expression):
        return "".join(_strings_in(expression))
    if depth < 5 and re.fullmatch(r"k[A-Z]\w*", expression) and (defined := constant(expression)):
        return _evaluate(defined, constant, depth + 1)
    plain = _LIMIT.sub(lambda found: str(2 ** (int(found[1] or 32) - 1) - 1), expression)
    plain = re.sub(r"(?<=\d)(?:'(?=\d)|(?:[uU]?[lL]{1,2}|[uUf])\b)", "", re.sub(r"\bu?int\d+_t\{(\d+)\}", r"\1", plain))
    try:
        return str(_number(ast.parse(plain, mode="eval").body))
    except (SyntaxError, ValueError, TypeError, LookupError, RecursionError):
        return expression.removeprefix("DebugOptions::")


def _number(node: ast.expr) -> Any:
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_number(node.left), _number(node.right))
    if type(value := ast.literal_eval(node)) not in (int, float):
        raise ValueError(value)
    return value
