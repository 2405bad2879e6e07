"""Works out the value of a plain Starlark expression: texts, numbers, lists and dicts, joined and formatted.

Texts and lists remember where they were written, so that the rule that uses them can be edited there.
"""

import ast
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from xlapatch.system.limits import MIB

Names = dict[str, Any]
_TEXT_METHODS = ("lower", "upper", "strip", "lstrip", "rstrip", "removeprefix", "removesuffix", "split")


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
