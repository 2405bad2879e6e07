"""Finds the flags in a Python file's strings, without running it."""

import ast
import re
import warnings
from collections.abc import Iterator

from xlapatch.errors import BadInput
from xlapatch.flags.arguments import FILE_BYTES, UNKNOWN, VARIABLE
from xlapatch.flags.written import SourceLines, WrittenFlags, WrittenText, appended, flags_in_value

_PLACEHOLDERS = {"format": r"\{[^{}]*\}", "%": r"%(?:\(\w+\))?[-+ #0-9.]*[a-z]"}
_SETTERS = ("setdefault", "putenv", "setenv", "__setitem__")


def flags_in_python(text: str, shown: str) -> list[WrittenFlags]:
    """Raises BadInput if the text is not Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return list(_PythonReader(SourceLines(text, shown)).visit(ast.parse(text)))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise BadInput("it cannot be parsed as Python", "", f"{shown}:{getattr(error, 'lineno', 0) or 1}") from None


class _PythonReader:
    """Goes through a file from top to bottom, and takes a variable to hold what it was last given."""

    def __init__(self, source: SourceLines) -> None:
        self._source = source
        self._texts: dict[str, WrittenText] = {}
        self._lists: dict[str, list[ast.expr]] = {}

    def visit(self, node: ast.AST, name: str = "") -> Iterator[WrittenFlags]:
        """Find the flags below `node`, whose value goes to the variable, key or argument called `name`."""
        match node:
            case ast.Expr(ast.Constant()) | ast.Call(ast.Attribute(_, "add_argument")):
                pass  # A docstring, or an option of the program's own.
            case ast.Assign([target, *_], value) | ast.AnnAssign(target, _, ast.expr() as value):
                yield from self.visit(value, _name_of(target))
                self._remember(_name_of(target), value)
            case ast.AugAssign(target, ast.Add(), value):
                yield from self._append(_name_of(target), value)
            case ast.Call(ast.Attribute(_, method), [ast.Constant(str(key)), value]) if method in _SETTERS:
                yield from self.visit(value, key)
            case ast.keyword(argument, value):
                yield from self.visit(value, argument or name)
            case ast.Dict(keys, values):
                for given, value in zip(keys, values, strict=True):
                    yield from self.visit(value, str(given.value) if isinstance(given, ast.Constant) else name)
            case ast.BinOp(left, ast.Add(), right) if name == VARIABLE and _reads_own_value(left):
                yield from self._append(name, right)
            case ast.IfExp(_, one, other):
                yield from (*self.visit(one, name), *self.visit(other, name))
            case _:
                yield from self._visit_value(node, name)

    def _visit_value(self, node: ast.AST, name: str) -> Iterator[WrittenFlags]:
        value = self._text(node) if isinstance(node, ast.expr) else WrittenText()
        # A variable's flags are found where it is set, and again only where it turns out to go to XLA.
        is_variable = isinstance(node, ast.Name)
        if isinstance(node, ast.expr) and value.text.strip(UNKNOWN) and (name == VARIABLE or not is_variable):
            yield from flags_in_value(name, value, self._source.place(node.lineno))
        if not isinstance(node, ast.Constant | ast.JoinedStr):
            for child in ast.iter_child_nodes(node):
                yield from self.visit(child, "" if name == VARIABLE else name)

    def _append(self, name: str, node: ast.expr) -> Iterator[WrittenFlags]:
        more, earlier = self._text(node), self._texts.get(name)
        if name == VARIABLE:
            yield appended(earlier, more, self._source.place(node.lineno))
        elif earlier and earlier.text and more.text.startswith("-") and not earlier.text.endswith(UNKNOWN):
            yield from flags_in_value(name, appended(earlier, more, "").value, "")
        yield from self.visit(node, "" if name == VARIABLE else name)
        # What was added may be in a branch, so only the end of it is kept for the next addition.
        self._texts[name] = WrittenText.at(UNKNOWN + " ", self._source.place(node.lineno)) + more
        self._lists.pop(name, None)

    def _remember(self, name: str, node: ast.expr) -> None:
        self._texts[name] = self._text(node)
        self._lists.pop(name, None)
        if isinstance(node, ast.List | ast.Tuple):
            self._lists[name] = node.elts

    def _text(self, node: ast.expr) -> WrittenText:
        """Work out a string as far as the file tells. Anything else is UNKNOWN."""
        unknown = WrittenText.at(UNKNOWN, self._source.place(node.lineno))
        match node:
            case ast.Constant(str(text)):
                return self._located(text, node)
            case ast.JoinedStr(parts):
                found = (str(it.value) if isinstance(it, ast.Constant) else UNKNOWN for it in parts)
                return self._located("".join(found), node)
            case ast.Name(name):
                return self._texts.get(name, unknown)
            case ast.BinOp(left, ast.Add(), right):
                whole = self._text(left) + self._text(right)
                return whole if len(whole.text) <= FILE_BYTES else unknown
            case ast.BinOp(left, ast.Mod()):
                return self._text(left).replacing(_PLACEHOLDERS["%"], UNKNOWN)
            case ast.Call(ast.Attribute(template, "format")):
                return self._text(template).replacing(_PLACEHOLDERS["format"], UNKNOWN)
            case ast.Call(ast.Attribute(inner, "strip"), []):
                return self._text(inner)
            case ast.Call(ast.Attribute(ast.Constant(str(separator)), "join"), [items]):
                listed = items.elts if isinstance(items, ast.List | ast.Tuple) else self._lists.get(_name_of(items))
                between = WrittenText.at(separator, unknown.places[0])
                parts_ = [part for item in listed or () for part in (between, self._text(item))]
                return WrittenText.joined(parts_[1:]) if parts_ else unknown
        return unknown

    def _located(self, text: str, node: ast.expr) -> WrittenText:
        end = self._source.offset((node.end_lineno or node.lineno) + 1)
        return self._source.locate(text, self._source.offset(node.lineno), end)


def _name_of(target: ast.expr) -> str:
    match target:
        case ast.Name(name) | ast.Attribute(_, name) | ast.Subscript(_, ast.Constant(str(name))):
            return name
    return ""


def _reads_own_value(node: ast.expr) -> bool:
    """Tell whether an expression is `os.environ["XLA_FLAGS"]`, `os.getenv("XLA_FLAGS", "")` or the like."""
    return isinstance(node, ast.Call | ast.Subscript) and bool(re.search(f"[([]'{VARIABLE}'", ast.unparse(node)))
