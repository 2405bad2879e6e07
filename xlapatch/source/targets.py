"""Reads BUILD files: their labels, loads and targets. Starlark is parsed as the Python that it nearly is."""

import ast
import os
import posixpath
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from xlapatch.errors import BadInput
from xlapatch.source.languages import BUILD_FILES, Language
from xlapatch.source.tokens import without_comments
from xlapatch.system import limits
from xlapatch.system.text import decode
from xlapatch.system.trees import parents

_LABEL = re.compile(r"(?:(?:@@?(?P<repository>[^/:]*))?//(?P<package>[^:]*))?(?::?(?P<name>[^@:][^:]*))?")
_QUOTED_LABEL = re.compile(rb'"((?:@\w+)?//[\w/.+-]*(?::[\w/.+-]+)?|@\w+|:[\w/.+-]+|[\w/+-][\w/.+-]*\.\w+)"')
_STRING = r""""[^"\n]*"|'[^'\n]*'"""
_LOAD = re.compile(rf"""^load\((?:{_STRING}|#[^\n]*\n|[^"'#)])*\)""", re.MULTILINE)
_ALIAS = re.compile(rf"(\w+) *= *({_STRING})")
_SYMBOL = re.compile(rf"#[^\n]*|(?:(\w+) *= *)?({_STRING})")
_NAME = re.compile(rb'name = "([^"\n]+)"')


class Label(NamedTuple):
    package: str
    name: str
    repository: str = ""

    @classmethod
    def parse(cls, text: str, package: str) -> "Label | None":
        """Read a label as it is written in `package`. Return None if `text` is none."""
        if re.fullmatch(r"@\w+", text):
            return cls("", text[1:], text[1:])
        parts = _LABEL.fullmatch(text)
        if not parts or not text:
            return None
        if parts["package"] is not None:
            package = parts["package"]
        return cls(package, parts["name"] or posixpath.basename(package), parts["repository"] or "")

    @property
    def path(self) -> str:
        """The file that the label would name, from the root of its repository."""
        return posixpath.join(self.package, self.name)

    def __str__(self) -> str:
        """Write the label in full, as buildifier does."""
        text = f"{self.repository and '@'}{self.repository}//{self.package}"
        if self.name == posixpath.basename(self.package):
            return text
        return f"{text}:{self.name}"


class Load(NamedTuple):
    """One symbol of a `load`."""

    label: str
    symbol: str
    alias: str
    """The name that the symbol has in the loading file."""
    line: int
    """From 0."""


@dataclass(frozen=True)
class BuildTarget:
    """A call with a `name` in a BUILD file. Its arguments are kept as written, since select() has no one value."""

    rule: str
    name: str
    """The expression that names it, with any quotes."""
    is_top_level: bool
    arguments: dict[str, list[ast.AST]]
    """The syntax nodes of each argument, and of the variables that it uses."""

    def texts(self, *keys: str) -> list[str]:
        """List every string in these arguments, whatever select() or macro surrounds it."""
        nodes = (node for key in keys for node in self.arguments.get(key, ()))
        return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]

    def syntax(self, key: str) -> list[str]:
        """Return an argument in a form to compare, which ignores layout and comments."""
        return [ast.dump(node) for node in self.arguments.get(key, ())]


def build_file_of(package: str, exists: Callable[[str], object]) -> str | None:
    return next(filter(exists, (posixpath.join(package, name) for name in BUILD_FILES)), None)


def label_of_file(path: str, exists: Callable[[str], object]) -> Label | None:
    """Name a file by the package that it belongs to, which is the nearest folder with a BUILD file."""
    for folder in (*parents(path), ""):
        if build_file_of(folder, exists):
            return Label(folder, path.removeprefix(folder).lstrip("/"))
    return None


def labels_in(text: bytes) -> list[bytes]:
    """List once each string in some lines of Starlark that looks like a label or a file's name."""
    return list(dict.fromkeys(_QUOTED_LABEL.findall(without_comments(text, Language.STARLARK))))


def loads_in(data: bytes) -> Iterator[Load]:
    text = starlark_text(data)
    for load in _LOAD.finditer(text):
        line = text.count("\n", 0, load.start())
        strings = [(alias, string[1:-1]) for alias, string in _SYMBOL.findall(load[0]) if string]
        for alias, symbol in strings[1:]:
            yield Load(strings[0][1], symbol, alias or symbol, line)


@lru_cache(maxsize=64)
def target_names(build: bytes) -> frozenset[str]:
    """List the names of a BUILD file's targets, without parsing it."""
    return frozenset(map(os.fsdecode, _NAME.findall(build)))


def targets_mentioning(build: bytes, string: str) -> Iterator[BuildTarget]:
    """Read only the targets that have `string` in quotes. Parsing all of a large file takes a hundred times longer."""
    for call in build.split(b"\n)"):
        if b'"%b"' % os.fsencode(string) in call:
            try:
                yield from read_targets(call.removesuffix(b")\n") + b"\n)")
            except BadInput:
                continue


def read_targets(data: bytes) -> Iterator[BuildTarget]:
    """Read the targets of a BUILD file. Raises BadInput if it is not Starlark."""
    body = parse_starlark(data, "BUILD")
    variables = {ast.unparse(node.targets[0]): node.value for node in body if isinstance(node, ast.Assign)}
    top_level = {node.value for node in body if isinstance(node, ast.Expr)}
    for call in (node for statement in body for node in ast.walk(statement) if isinstance(node, ast.Call)):
        given = {keyword.arg or "": keyword.value for keyword in call.keywords}
        if "name" in given:
            arguments = {key: _with_variables(value, dict(variables)) for key, value in given.items()}
            yield BuildTarget(ast.unparse(call.func), ast.unparse(given["name"]), call in top_level, arguments)


def _with_variables(expression: ast.expr, unread: dict[str, ast.expr]) -> list[ast.AST]:
    nodes = list(ast.walk(expression))
    for node in nodes:
        if isinstance(node, ast.Name) and node.id in unread:
            nodes.extend(ast.walk(unread.pop(node.id)))
    return nodes


def starlark_text(data: bytes) -> str:
    """Decode a file for the parser. Each byte that does not fit becomes one character, so positions stay true."""
    return re.sub("[\ud800-\udfff]", "\ufffd", decode(data))


def parse_starlark(data: bytes, path: str) -> list[ast.stmt]:
    """Parse a file, or raise BadInput. An alias in a `load` becomes a pair of strings."""
    hint = "Give a WORKSPACE, MODULE.bazel or .bzl file that Bazel accepts."
    if len(data) > limits.MANIFEST_BYTES:
        raise BadInput(f"is larger than the limit of {limits.MANIFEST_BYTES // limits.MIB} MiB", hint, path)
    # Only in a `load` may a plain argument follow a named one, which Python's grammar refuses.
    try:
        text = _LOAD.sub(lambda load: _ALIAS.sub(r'("\1", \2)', load[0]), starlark_text(data))
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text).body
    except (SyntaxError, ValueError, MemoryError, RecursionError) as error:
        cause, line = getattr(error, "msg", "it cannot be parsed"), getattr(error, "lineno", None) or 1
        raise BadInput(f"not valid Starlark: {cause}", hint, f"{path}:{line}") from None
