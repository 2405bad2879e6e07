"""Reads a workspace's Starlark files: their variables, their calls and their labels, as far as reading alone tells.

Texts and lists remember where they were written, so that the rule that uses them can be edited there.
"""

import ast
import contextlib
import functools
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from xlapatch.errors import BadInput
from xlapatch.source.targets import Label, parse_starlark
from xlapatch.system.limits import MIB
from xlapatch.system.text import decode

Names = dict[str, Any]
_TEXT_METHODS = ("lower", "upper", "strip", "lstrip", "rstrip", "removeprefix", "removesuffix", "split")
Read = Callable[[str], bytes | None]
"""Gives the content of a file, from its path in the workspace."""

ROOT_MARKS = ("WORKSPACE", "WORKSPACE.bazel", "MODULE.bazel", "REPO.bazel")
"""The files by which Bazel knows a workspace's root."""
ROOT_FILES = ("WORKSPACE", "WORKSPACE.bazel", "MODULE.bazel", "WORKSPACE.bzlmod")
"""The files that name a workspace, and from which Bazel reaches its repository rules."""
_OWN_NAME = re.compile(r"""^(?:workspace|module)\([^)]*?\bname *= *["']([^"']+)""", re.MULTILINE)
_MUTATORS = ("append", "extend", "insert", "remove", "pop", "clear", "update", "setdefault")
_parse = functools.lru_cache(maxsize=64)(parse_starlark)  # A rule is read again after each edit.


@dataclass(frozen=True)
class Unknown:
    """A value that only running the file would give."""

    text: str
    ingredients: tuple[Any, ...] = ()
    """The arguments, if it is the result of a call."""


class Literal(NamedTuple):
    """A quoted text in a file."""

    path: str
    node: ast.Constant


class Brackets(NamedTuple):
    """A list or a tuple that is written out in a file."""

    path: str
    node: ast.List | ast.Tuple


class Text(str):
    """A text, with the literals that it was made from and, for an item of a list, its place there."""

    literals: tuple[Literal, ...]
    item_of: tuple[Brackets, int] | None


class ListValue(list[Any]):
    """A list, with the brackets that it was joined from."""

    def __init__(self, items: Iterable[Any], *brackets: Brackets) -> None:
        super().__init__(items)
        self.brackets = brackets


class Scope(NamedTuple):
    """The names that an expression of the file at `path` can use."""

    path: str
    names: Names
    """A loaded name holds a function that gives its value, so that its file is read only if it is needed."""

    def value(self, node: ast.expr) -> Any:
        parts: list[Any] = []

        def part(child: ast.expr | None) -> Any:
            parts.append(child and self.value(child))
            return parts[-1]

        try:
            value = self._written_out(node, part)
        except (TypeError, ValueError, LookupError, AttributeError):
            return Unknown(ast.unparse(node))
        if isinstance(value, str | list) and len(value) > MIB:
            return Unknown(ast.unparse(node))
        return _text(value, literals_in(parts)) if type(value) is str else value

    def _written_out(self, node: ast.expr, part: Callable[[ast.expr | None], Any]) -> Any:
        match node:
            case ast.Constant(str(value)):
                return _text(value, [Literal(self.path, node)])
            case ast.Constant(value):
                return value
            case ast.Name(name):
                found = self.names[name]
                return found() if callable(found) else found
            case ast.List(items) if not hasattr(node, "lineno"):  # It stands for a call of `append`.
                return list(map(part, items))
            case ast.List(items) | ast.Tuple(items):
                brackets = Brackets(self.path, node)
                return ListValue((_placed(part(item), (brackets, index)) for index, item in enumerate(items)), brackets)
            case ast.Dict(keys, values):
                return {part(key): part(value) for key, value in zip(keys, values, strict=True) if key}
            case ast.ListComp(item, [ast.comprehension(ast.Name(name), source, [])]):
                made = ((Scope(self.path, self.names | {name: each}).value(item), each) for each in part(source))
                return [_placed(result, getattr(each, "item_of", None)) for result, each in made]
        return _operation(node, part)


def _operation(node: ast.expr, part: Callable[[ast.expr | None], Any]) -> Any:
    match node:
        case ast.BinOp(left, ast.Add(), right):
            return _sum(part(left), part(right))
        case ast.BinOp(left, ast.Mod(), right):
            return _percent(part(left), part(right))
        case ast.Subscript(value, ast.Slice(lower, upper, None)):
            return part(value)[part(lower) : part(upper)]
        case ast.Subscript(value, index):
            return part(value)[part(index)]
        case ast.Attribute(value, name):
            return part(value)[name]
        case ast.IfExp(test, yes, no) if isinstance(choice := part(test), int | str | list):
            return part(yes if choice else no)
        case ast.Call(function, arguments, keywords):
            named = {keyword.arg or "": part(keyword.value) for keyword in keywords}
            return _call(function, list(map(part, arguments)), named, part)
    raise ValueError(node)


def _call(function: ast.expr, arguments: list[Any], named: Names, part: Callable[[ast.expr], Any]) -> Any:
    match function:
        case ast.Name("Label" | "str" | "list" | "tuple") if len(arguments) == 1:
            return arguments[0]
        case ast.Name("struct" | "dict") if not arguments:
            return named
        case ast.Attribute(owner, method) if isinstance(text := part(owner), str):
            if method == "format":
                return _format(text, arguments, named)
            if method in _TEXT_METHODS:
                return getattr(text, method)(*arguments)
    return Unknown(f"{ast.unparse(function)}(...)", (*arguments, *named.values()))


def _text(value: str, literals: Iterable[Literal], item_of: tuple[Brackets, int] | None = None) -> Text:
    text = Text(value)
    text.literals, text.item_of = tuple(literals), item_of
    return text


def _placed(value: Any, place: tuple[Brackets, int] | None) -> Any:
    return _text(value, value.literals, place) if isinstance(value, Text) else value


def _sum(left: Any, right: Any) -> Any:
    """Add two values. Joined to a list, an unknown value becomes one unknown item, so the known ones are kept."""
    if not isinstance(left, list) and not isinstance(right, list):
        return left + right
    one, other = ([side] if isinstance(side, Unknown) else side for side in (left, right))
    return ListValue(one + other, *getattr(left, "brackets", ()), *getattr(right, "brackets", ()))


def _format(text: str, arguments: list[Any], named: Names) -> str:
    """Format as Starlark does. Python's own `format` would also take widths and attributes."""
    values = named | {str(index): value for index, value in enumerate(arguments)}
    unnumbered = list(arguments)

    def replaced(match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0][0]
        return _spelt(values[match[1]] if match[1] else unnumbered.pop(0))

    return re.sub(r"\{\{|\}\}|\{([^{}]*)\}", replaced, text)


def _percent(text: str, values: Any) -> str:
    rest = list(values) if isinstance(values, list) else [values]
    return re.sub("%[sd%]", lambda match: "%" if match[0] == "%%" else _spelt(rest.pop(0)), text)


def _spelt(value: Any) -> str:
    if not isinstance(value, str | int):
        raise TypeError(value)
    return str(value)


def texts_in(value: Any) -> list[str]:
    """List the texts in `value`, and in the arguments of a call that made it, such as one that adds mirrors."""
    if isinstance(value, Unknown):
        value = value.ingredients
    if isinstance(value, list | tuple):
        return [text for item in value for text in texts_in(item)]
    return [value] if isinstance(value, str) else []


def literals_in(value: Any) -> list[Literal]:
    """List the literals that the texts in `value` were made from."""
    return list(dict.fromkeys(literal for text in texts_in(value) for literal in getattr(text, "literals", ())))


@dataclass(frozen=True)
class Call:
    function: str
    named: dict[str, Any]
    """The named arguments. A `**arguments` that could not be read is under the empty key."""
    path: str
    line: int
    node: ast.Call | None = None
    """A registry's description of a module is JSON, and has none."""

    @property
    def where(self) -> str:
        return f"{self.path}:{self.line}"

    @property
    def name(self) -> Any:
        """The repository or the module that the call is about."""
        return self.named.get("module_name", self.named.get("name"))

    def texts(self, *keys: str) -> list[str]:
        return texts_in(list(map(self.named.get, keys)))


@dataclass
class StarlarkFile:
    path: str
    names: Names = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)
    """Those with named arguments, and each `load` from another repository, whose argument is named `label`."""
    uses: list[str] = field(default_factory=list)
    """The files of this workspace that it loads, includes or takes an extension from."""


class BazelWorkspace:
    def __init__(self, read: Read) -> None:
        self.read = read
        self._sources: dict[str, StarlarkFile] = {}

    @functools.cached_property
    def _own_names(self) -> set[str]:
        return {name for file in ROOT_FILES for name in _OWN_NAME.findall(decode(self.read(file) or b"", "replace"))}

    def path_of(self, label: str, written_in: str) -> str | None:
        return path_of(label, posixpath.dirname(written_in), self._own_names if label.startswith("@") else ())

    def source(self, path: str) -> StarlarkFile:
        """Read the file at `path`, once. A file that does not exist is empty."""
        if path not in self._sources:
            body = _parse(self.read(path) or b"", path)
            source = self._sources[path] = StarlarkFile(path)  # Entered first, so that a cycle of loads ends.
            self._read_block(body, source.names, source)
        return self._sources[path]

    def sources_from(self, *starts: str) -> Iterator[StarlarkFile]:
        """Read these files and all that they use, the nearest first. One that is not Starlark is passed over."""
        queue = list(dict.fromkeys(starts))
        for path in queue:
            with contextlib.suppress(BadInput):
                source = self.source(path)
                new = (used for used in dict.fromkeys(source.uses) if used not in queue)
                queue += sorted(new, key=lambda used: "xla" not in used)
                yield source

    def _read_block(self, body: Sequence[ast.stmt], names: Names, source: StarlarkFile) -> None:
        for statement in body:
            if not isinstance(statement, ast.FunctionDef):
                self._read_statement(statement, names, source)
        for function in body:
            if isinstance(function, ast.FunctionDef):
                parameters = {node.arg: Unknown(node.arg) for node in ast.walk(function.args) if type(node) is ast.arg}
                self._read_block(function.body, names | parameters, source)

    def _read_statement(self, statement: ast.stmt, names: Names, source: StarlarkFile) -> None:
        value = Scope(source.path, names).value
        if isinstance(statement, ast.If | ast.For):
            for block in (statement.body, statement.orelse):
                self._read_block(block, names | _unsettled(statement), source)
        else:
            for node in ast.walk(statement):
                if isinstance(node, ast.Call):
                    self._read_call(node, names, source)
        match statement:
            case ast.Assign([ast.Name(name)], node):
                names[name] = value(node)
            case ast.AugAssign(ast.Name(name), operator, node):
                names[name] = value(ast.BinOp(ast.Name(name), operator, node))
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "extend"), [node])):
                names[name] = value(ast.BinOp(ast.Name(name), ast.Add(), node))
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append"), [node])):
                names[name] = value(ast.BinOp(ast.Name(name), ast.Add(), ast.List([node])))
            case _:
                names.update(_unsettled(statement))

    def _read_call(self, node: ast.Call, names: Names, source: StarlarkFile) -> None:
        function, value = ast.unparse(node.func).removeprefix("native."), Scope(source.path, names).value
        if function in ("load", "use_extension", "include") and node.args:
            label, *symbols = map(value, node.args)
            path = self.path_of(label, source.path) if isinstance(label, str) else None
            if path:
                source.uses.append(path)
            else:
                source.calls.append(Call(function, {"label": label}, source.path, node.lineno))
            if function == "load":
                for symbol in filter(None, map(texts_in, symbols)):  # An alias is a pair of names.
                    names[symbol[0]] = functools.partial(self._loaded, path, symbol[-1])
        elif node.keywords:
            if function == "maybe" and node.args:
                function = ast.unparse(node.args[0])
            named = {keyword.arg or "": value(keyword.value) for keyword in node.keywords}
            if isinstance(named.get(""), dict):
                named |= named.pop("")
            source.calls.append(Call(function, named, source.path, node.lineno, node))

    def _loaded(self, path: str | None, name: str) -> Any:
        value = path and self.source(path).names.get(name)
        return Unknown(name) if value is None or callable(value) else value


def _unsettled(statement: ast.stmt) -> Names:
    """Make unknown each name that `statement` may change."""
    names = {}
    for node in ast.walk(statement):
        match node:
            case ast.Name(name, ast.Store()) | ast.Subscript(ast.Name(name), _, ast.Store()):
                names[name] = Unknown(name)
            case ast.Attribute(ast.Name(name), method) if method in _MUTATORS:
                names[name] = Unknown(name)
    return names


def path_of(label: str, package: str, own_names: Collection[str] = ()) -> str | None:
    """Find the file that `label` names when it is written in `package`, if that is in this workspace."""
    parsed = Label.parse(label, package)
    if not parsed or parsed.repository not in ("", *own_names):
        return None
    path = posixpath.normpath(parsed.path)
    return None if path.partition("/")[0] in ("", ".", "..") else path


def workspace_root(file: Path) -> Path | None:
    """Find the folder from which the labels in `file`, an absolute path, start."""
    for marks in (ROOT_MARKS, (".git",)):
        for folder in file.parents:
            if any((folder / name).exists() for name in marks):
                return folder
    return None
