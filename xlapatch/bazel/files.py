"""Reads a workspace's Starlark files: their variables, their calls and their labels, as far as reading alone tells."""

import ast
import posixpath
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from xlapatch.bazel.values import Namespace, Unknown, evaluate
from xlapatch.errors import BadInput
from xlapatch.system import limits
from xlapatch.system.text import decode

Read = Callable[[str], bytes | None]
"""Gives the content of a file, from its path in the workspace."""
Names = dict[str, Any]

BUILD_FILES = ("BUILD", "BUILD.bazel")
ROOT_MARKS = ("WORKSPACE", "WORKSPACE.bazel", "MODULE.bazel", "REPO.bazel")
"""The files by which Bazel knows a workspace's root."""
_NAMING_FILES = ("WORKSPACE", "WORKSPACE.bazel", "MODULE.bazel", "WORKSPACE.bzlmod")
_LABEL = re.compile(r"(?:(?:@@?(?P<repo>[^/:]*))?//(?P<package>[^:]*))?(?::?(?P<name>[^@:][^:]*))?")
_STRING = r""""[^"\n]*"|'[^'\n]*'"""
_LOAD = re.compile(rf"""^load\((?:{_STRING}|#[^\n]*\n|[^"'#)])*\)""", re.MULTILINE)
_ALIAS = re.compile(rf"(\w+) *= *({_STRING})")
_OWN_NAME = re.compile(r"""^(?:workspace|module)\([^)]*?\bname *= *["']([^"']+)""", re.MULTILINE)
_MUTATORS = ("append", "extend", "insert", "remove", "pop", "clear", "update", "setdefault")


@dataclass(frozen=True)
class Call:
    function: str
    named: dict[str, Any]
    """The named arguments. A `**arguments` that could not be read is under the empty key."""
    path: str
    line: int
    node: ast.Call | None = field(default=None, compare=False)

    @property
    def where(self) -> str:
        return f"{self.path}:{self.line}"


@dataclass
class StarlarkFile:
    path: str
    names: Names = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)
    uses: list[str] = field(default_factory=list)
    """The files of this workspace that it loads, includes or takes an extension from."""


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
        """Every string in these arguments, whatever select() or macro surrounds it."""
        nodes = (node for key in keys for node in self.arguments.get(key, ()))
        return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]

    def syntax(self, key: str) -> list[str]:
        """An argument in a form to compare, which ignores layout and comments."""
        return [ast.dump(node) for node in self.arguments.get(key, ())]


class BazelWorkspace:
    def __init__(self, read: Read) -> None:
        self.read = read
        self._sources: dict[str, StarlarkFile] = {}

    @cached_property
    def _own_names(self) -> set[str]:
        return {name for file in _NAMING_FILES for name in _OWN_NAME.findall(decode(self.read(file) or b"", "replace"))}

    def path_of(self, label: str, written_in: str) -> str | None:
        return path_of(label, posixpath.dirname(written_in), self._own_names if label.startswith("@") else ())

    def path_of_argument(self, label: str, written_in: str) -> str | None:
        """Find the file that a repository rule's argument names.

        Bazel reads a relative label there from the root, unless `Label()` has tied it to the package of its file.
        """
        from_root = self.path_of(label, "")
        in_package = self.path_of(label, written_in)
        return from_root if from_root != in_package and from_root and self.read(from_root) is not None else in_package

    def source(self, path: str) -> StarlarkFile:
        """Read the file at `path`, once. A file that does not exist is empty."""
        if path not in self._sources:
            body = _parse(self.read(path) or b"", path)
            source = self._sources[path] = StarlarkFile(path)  # Entered first, so that a cycle of loads ends.
            self._read_block(body, source.names, source)
        return self._sources[path]

    def _read_block(self, body: Sequence[ast.stmt], names: Names, source: StarlarkFile) -> None:
        for statement in body:
            if not isinstance(statement, ast.FunctionDef):
                self._read_statement(statement, names, source)
        for function in body:
            if isinstance(function, ast.FunctionDef):
                parameters = [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]
                self._read_block(function.body, names | {name: Unknown(name) for name in parameters}, source)

    def _read_statement(self, statement: ast.stmt, names: Names, source: StarlarkFile) -> None:
        def value(node: ast.expr) -> Any:
            return evaluate(node, Namespace(source.path, partial(_look_up, names)))

        if isinstance(statement, ast.If | ast.For):
            for block in (statement.body, statement.orelse):
                self._read_block(block, names | _unsettled(statement), source)
        else:
            for node in ast.walk(statement):
                if isinstance(node, ast.Call):
                    self._read_call(node, value, names, source)
        match statement:
            case ast.Assign([ast.Name(name)], node):
                names[name] = value(node)
            case ast.AugAssign(ast.Name(name), operator, node):
                names[name] = value(ast.BinOp(ast.Name(name), operator, node))
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append" | "extend" as method), [node])):
                more = ast.List([node]) if method == "append" else node
                names[name] = value(ast.BinOp(ast.Name(name), ast.Add(), more))
            case _:
                names.update(_unsettled(statement))

    def _read_call(self, node: ast.Call, value: Callable[[ast.expr], Any], names: Names, source: StarlarkFile) -> None:
        function = ast.unparse(node.func).removeprefix("native.")
        if function in ("load", "use_extension", "include") and node.args:
            label, *symbols = map(value, node.args)
            path = self.path_of(label, source.path) if isinstance(label, str) else None
            if path:
                source.uses.append(path)
            if function != "load":
                return
            for symbol in symbols:
                alias, name = symbol[:2] if isinstance(symbol, list) and len(symbol) == 2 else (symbol, symbol)
                names[str(alias)] = partial(self._loaded, path, str(name))
        elif node.keywords:
            if function == "maybe" and node.args:
                function = ast.unparse(node.args[0])
            named = {keyword.arg or "": value(keyword.value) for keyword in node.keywords}
            if isinstance(named.get(""), dict):
                named |= named.pop("")
            source.calls.append(Call(function, named, source.path, node.lineno, node))

    def _loaded(self, path: str | None, name: str) -> Any:
        value = self.source(path).names.get(name) if path else None
        return Unknown(name) if value is None or callable(value) else value


def read_targets(data: bytes) -> Iterator[BuildTarget]:
    """Read the targets of a BUILD file. Raises BadInput if it is not Starlark."""
    body = _parse(data, "BUILD")
    variables = {ast.unparse(it.targets[0]): it.value for it in body if isinstance(it, ast.Assign)}
    top_level = {it.value for it in body if isinstance(it, ast.Expr)}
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


def _look_up(names: Names, name: str) -> Any:
    value = names.get(name, Unknown(name))
    return value() if callable(value) else value


def _unsettled(statement: ast.stmt) -> Names:
    """The names that `statement` may change."""
    return {name: Unknown(name) for name in _changed_names(statement)}


def _changed_names(statement: ast.stmt) -> Iterator[str]:
    for node in ast.walk(statement):
        match node:
            case ast.Name(name, ast.Store()) | ast.Subscript(ast.Name(name), _, ast.Store()):
                yield name
            case ast.Attribute(ast.Name(name), method) if method in _MUTATORS:
                yield name


def starlark_text(data: bytes) -> str:
    """Decode a file for the parser. Each byte that does not fit becomes one character, so positions stay true."""
    return re.sub("[\ud800-\udfff]", "\ufffd", decode(data))


def _parse(data: bytes, path: str) -> list[ast.stmt]:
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


def path_of(label: str, package: str, own_names: Collection[str] = ()) -> str | None:
    """The file that `label` names when it is written in `package`; None if that is not in this workspace."""
    parts = _LABEL.fullmatch(label)
    if not parts or not label or (parts["repo"] and parts["repo"] not in own_names):
        return None
    package = package if parts["package"] is None else parts["package"]
    path = posixpath.normpath(posixpath.join(package, parts["name"] or posixpath.basename(package)))
    return None if path.partition("/")[0] in ("", ".", "..") else path


def workspace_root(file: Path) -> Path | None:
    """The folder from which the labels in `file`, an absolute path, start."""
    for marks in (ROOT_MARKS, (".git",)):
        for folder in file.parents:
            if any((folder / name).exists() for name in marks):
                return folder
    return None
