"""Finds the flags in the strings of a Python file, a notebook or a BUILD file, without running it."""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from xlapatch.errors import BadInput
from xlapatch.flags import FILE_BYTES, UNKNOWN, VARIABLE
from xlapatch.flags.written import (
    SPACED,
    SourceLines,
    WrittenFlags,
    WrittenText,
    appended,
    flags_in_text,
    flags_in_value,
    with_unknowns,
)

_PLACEHOLDERS = {"format": r"\{[^{}]*\}", "%": r"%(?:\(\w+\))?[-+ #0-9.]*[a-z]"}
_SETTERS = ("setdefault", "putenv", "setenv", "__setitem__")
_ENV_MAGIC = re.compile(r"^([ \t]*)%(?:set_)?env +(\w+)[= ] *(.*)", re.MULTILINE)
_OTHER_MAGIC = re.compile(r"^([ \t]*)(?:!(?!=)|%%?(?=[a-z]))((?:.*\\\n)*.*)", re.MULTILINE)
_SHELL_CELL = re.compile(r"\s*%%(bash|sh|script|writefile)")


def flags_in_python(text: str, shown: str) -> list[WrittenFlags]:
    """Raises BadInput if the text is not Python."""
    reader = _PythonReader()
    reader.read(text, shown)
    return reader.found


def flags_in_starlark(text: str, shown: str) -> list[WrittenFlags]:
    """Read a file of Bazel's, which has Python's syntax. Bazel expands `$(location ...)` and the like in a value."""
    return [replace(flags, value=with_unknowns(flags.value)) for flags in flags_in_python(text, shown)]


def flags_in_notebook(text: str, shown: str) -> list[WrittenFlags]:
    """Read a notebook's code cells in order. A cell that is not Python is searched as plain text."""
    try:
        cells = enumerate(json.loads(text)["cells"], start=1)
        sources = {number: "".join(cell["source"]) for number, cell in cells if cell["cell_type"] == "code"}
    except (ValueError, LookupError, TypeError, RecursionError):
        raise BadInput("it cannot be parsed as a notebook", "", shown) from None
    reader = _PythonReader()
    for number, source in sources.items():
        cell = f"{shown}:cell {number}"
        try:
            if not _SHELL_CELL.match(source):
                reader.read(_without_magics(source), cell)
                continue
        except BadInput:
            pass
        reader.found += flags_in_text(source, cell)
    return reader.found


def _without_magics(source: str) -> str:
    """Write IPython's `%env`, `%magic` and `!command` lines as Python. Every line keeps its number."""

    def assignment(magic: re.Match[str]) -> str:
        value = re.sub(r"\$\w+|\{[^{}]*\}", UNKNOWN, magic[3].strip())  # IPython expands these, and keeps quotes.
        return f"{magic[1]}os.environ[{magic[2]!r}] = {value!r}"

    def call(magic: re.Match[str]) -> str:
        lines = "\n".join(map(repr, magic[2].splitlines(keepends=True)))
        return f"{magic[1]}system({lines})"

    return _OTHER_MAGIC.sub(call, _ENV_MAGIC.sub(assignment, source))


@dataclass(frozen=True)
class _Value:
    """What a variable was last given."""

    text: WrittenText
    items: Sequence[ast.expr] = ()
    """Its elements, if it is a list."""
    merged_at: int | None = None
    """The depth of the `if` whose branches left it with different values, of which this is one."""


class _PythonReader:
    """Goes through a file from top to bottom, and keeps the value of each variable.

    Two strings are only added together if a run can come to both. So a function or a class keeps what it assigns to
    itself, each branch starts from the values before it, and what one `if` may have done is not assumed in the next.
    """

    def __init__(self) -> None:
        self.found: list[WrittenFlags] = []
        self._source = SourceLines("", "")
        self._values: dict[str, _Value] = {}
        self._depth = 0  # How many branches enclose the current statement.
        self._leaves_a_space = False  # Whether the file has ended a value of XLA_FLAGS with a space, to add to it.

    def read(self, text: str, shown: str) -> None:
        self._source = SourceLines(text, shown)
        try:
            with warnings.catch_warnings(action="ignore"):
                self._visit(ast.parse(text))
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise BadInput("it cannot be parsed as Python", "", f"{shown}:{getattr(error, 'lineno', 0) or 1}") from None

    def _visit_all(self, nodes: Iterable[ast.AST], name: str = "") -> None:
        for node in nodes:
            self._visit(node, name)

    def _visit(self, node: ast.AST, name: str = "") -> None:
        """Find the flags below `node`, whose value goes to the variable, key or argument called `name`."""
        match node:
            case ast.Expr(ast.Constant()) | ast.Call(ast.Attribute(_, "add_argument")):
                pass  # A docstring, or an option of the program's own.
            case ast.stmt():
                self._statement(node)
            case ast.Call(ast.Attribute(_, method), [ast.Constant(str(key)), value]) if method in _SETTERS:
                self._visit(value, key)
            case ast.keyword(argument, value):
                self._visit(value, argument or name)
            case ast.Dict(keys, values):
                for given, value in zip(keys, values, strict=True):
                    self._visit(value, str(given.value) if isinstance(given, ast.Constant) else name)
            case ast.BinOp(left, ast.Add(), right) if name == VARIABLE and _reads_own_value(left):
                self._append(name, left, right)
            case ast.IfExp(_, one, other):
                self._visit_all((one, other), name)
            case _:
                self._visit_value(node, name)

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign([target, *_], value) | ast.AnnAssign(target, _, ast.expr() as value):
                assigned = _Value(self._text(value), getattr(value, "elts", ()))
                self._visit(value, _name_of(target))
                self._forget(_key_of(target))
                self._values[_key_of(target)] = assigned
            case ast.AugAssign(target, ast.Add(), value):
                self._append(_name_of(target), target, value)
                # Only the end is kept, for the next addition: the flags before it have been found already.
                self._values[_key_of(target)] = _Value(SPACED + self._text(value))
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                outer, self._values = self._values, dict(self._values)
                self._visit_all(ast.iter_child_nodes(node))
                self._values = outer
            case ast.If(test=head) | ast.While(test=head) | ast.For(iter=head):
                self._visit(head)
                self._branches(node.body, node.orelse)
            case ast.Match(_, cases):
                self._branches(*(case.body for case in cases), [])
            case ast.Try(body, handlers, orelse, finalbody):
                self._branches(body + orelse, *(handler.body for handler in handlers))
                self._visit_all(finalbody)
            case _:
                self._visit_all(ast.iter_child_nodes(node))

    def _branches(self, *branches: list[ast.stmt]) -> None:
        """Follow blocks of which one runs, and merge what those that carry on below have assigned."""
        before, outcomes = self._values, []
        self._depth += 1
        for branch in branches:
            self._values = dict(before)
            self._visit_all(branch)
            if not any(isinstance(statement, ast.Return | ast.Raise | ast.Continue) for statement in branch):
                outcomes.append(self._values)
        self._depth -= 1
        self._values = dict(before)
        for outcome in outcomes:
            for key, value in outcome.items():
                if value is not before.get(key):
                    self._values[key] = replace(value, merged_at=self._depth)

    def _forget(self, key: str) -> None:
        """Drop a variable, and the items of the dictionary that it held."""
        for known in (key, f"{key}['{VARIABLE}']"):
            self._values.pop(known, None)

    def _visit_value(self, node: ast.AST, name: str) -> None:
        if isinstance(node, ast.arg):
            self._forget(node.arg)
        # A variable's flags are found where it is set, and again only where it turns out to go to XLA.
        if isinstance(node, ast.expr) and (name == VARIABLE or not isinstance(node, ast.Name)):
            value = self._text(node)
            self._leaves_a_space |= name == VARIABLE and value.text[-1:] in ("", " ")
            if value.text.strip(UNKNOWN):
                self.found += flags_in_value(name, value, self._source.place(node.lineno))
        if not isinstance(node, ast.Constant | ast.JoinedStr):
            self._visit_all(ast.iter_child_nodes(node), "" if name == VARIABLE else name)

    def _append(self, name: str, target: ast.expr, node: ast.expr) -> None:
        more, earlier = self._text(node), self._earlier(target)
        if name == VARIABLE:
            self.found.append(appended(earlier, more, self._source.place(node.lineno)))
            self._leaves_a_space |= more.text.endswith(" ")
            name = ""
        elif earlier and earlier.text and more.text.startswith("-") and not earlier.text.endswith(UNKNOWN):
            self.found += flags_in_value(name, appended(earlier, more, "").value, "")
        self._visit(node, name)

    def _earlier(self, target: ast.expr) -> WrittenText | None:
        """Return the text that an addition to `target` follows, if the file tells."""
        value = self._values.get(_key_of(target))
        if value and (value.merged_at is None or value.merged_at >= self._depth):
            return value.text
        return SPACED if self._leaves_a_space else None

    def _may_differ(self, node: ast.expr) -> bool:
        """Tell whether an expression uses a variable whose value depends on a branch."""
        values = (self._values.get(part.id) for part in ast.walk(node) if isinstance(part, ast.Name))
        return any(value and value.merged_at is not None for value in values)

    def _text(self, node: ast.expr) -> WrittenText:
        """Work out a string as far as the file tells. Anything else is UNKNOWN."""
        unknown = WrittenText.at(UNKNOWN, self._source.place(node.lineno))
        match node:
            case ast.Constant(str(text)):
                return self._located(text, node)
            case ast.JoinedStr(parts):
                found = (str(part.value) if isinstance(part, ast.Constant) else UNKNOWN for part in parts)
                return self._located("".join(found), node)
            case ast.Name(name) if name in self._values:
                return self._values[name].text
            case ast.BinOp(left, ast.Add(), right):
                start, end = self._text(left), self._text(right)
                if end.text.startswith("-") and self._may_differ(right) and self._may_differ(left):
                    start += WrittenText.at(" ", unknown.where())  # No run need have both.
                if len(start.text) + len(end.text) <= FILE_BYTES:
                    return start + end
            case ast.BinOp(left, ast.Mod()):
                return self._text(left).replacing(_PLACEHOLDERS["%"], UNKNOWN)
            case ast.Call(ast.Attribute(template, "format")):
                return self._text(template).replacing(_PLACEHOLDERS["format"], UNKNOWN)
            case ast.Call(ast.Attribute(inner, "strip"), []):
                return self._text(inner)
            case ast.Call(ast.Attribute(ast.Constant(str(separator)), "join"), [items]):
                between = WrittenText.at(separator, unknown.where())
                if pieces := [piece for item in self._items(items) for piece in (between, self._text(item))]:
                    return WrittenText.joined(pieces[1:])
        return unknown

    def _items(self, node: ast.expr) -> Sequence[ast.expr]:
        if value := self._values.get(_key_of(node)):
            return value.items
        return getattr(node, "elts", ())

    def _located(self, text: str, node: ast.expr) -> WrittenText:
        end = self._source.offset((node.end_lineno or node.lineno) + 1)
        return self._source.locate(text, self._source.offset(node.lineno), end)


def _name_of(target: ast.expr) -> str:
    match target:
        case ast.Name(name) | ast.Attribute(_, name) | ast.Subscript(_, ast.Constant(str(name))):
            return name
    return ""


def _key_of(node: ast.expr) -> str:
    """Spell a variable in one way, so that `env.get("NAME", "")` and `env["NAME"]` are the same."""
    written = ast.unparse(node).replace("getenv(", "environ.get(")
    return re.sub(r"\.get\(('\w+').*", r"[\1]", written)


def _reads_own_value(node: ast.expr) -> bool:
    """Tell whether an expression is `os.environ["XLA_FLAGS"]`, `os.getenv("XLA_FLAGS", "")` or the like."""
    return isinstance(node, ast.Call | ast.Subscript) and bool(re.search(f"[([]'{VARIABLE}'", ast.unparse(node)))
