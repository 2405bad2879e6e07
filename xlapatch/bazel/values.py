"""Works out the value of a plain Starlark expression: text, numbers, lists and dicts, joined and formatted.

Texts and lists remember where they were written, so that the rule that uses them can be edited there.
"""

import ast
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from xlapatch.system.limits import MIB

_SAME_VALUE = ("Label", "str", "list", "tuple")
_TEXT_METHODS = ("lower", "upper", "strip", "lstrip", "rstrip", "removeprefix", "removesuffix", "split")


@dataclass(frozen=True)
class Unknown:
    """A value that only running the file would give."""

    text: str
    ingredients: tuple[Any, ...] = ()
    """The arguments, if it is the result of a call."""


class Namespace(NamedTuple):
    path: str
    """The file that the expression is in."""
    look_up: Callable[[str], Any]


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

    literals: tuple[Literal, ...] = ()
    item_of: tuple[Brackets, int] | None = None


class ListValue(list[Any]):
    """A list, with the brackets that it was joined from."""

    brackets: tuple[Brackets, ...] = ()


def evaluate(node: ast.expr, scope: Namespace) -> Any:
    parts: list[Any] = []

    def of(child: ast.expr) -> Any:
        parts.append(evaluate(child, scope))
        return parts[-1]

    try:
        value = _evaluate(node, scope, of)
    except (TypeError, ValueError, LookupError, AttributeError):
        return Unknown(ast.unparse(node))
    if isinstance(value, str | list) and len(value) > MIB:
        return Unknown(ast.unparse(node))
    return _text_from(value, literals_in(parts)) if type(value) is str else value


def _evaluate(node: ast.expr, scope: Namespace, of: Callable[[ast.expr], Any]) -> Any:
    match node:
        case ast.Constant(value):
            return _text_from(value, [Literal(scope.path, node)]) if isinstance(value, str) else value
        case ast.Name(name):
            return scope.look_up(name)
        case ast.List(items) | ast.Tuple(items):
            values = [of(item) for item in items]
            if not hasattr(node, "lineno"):  # It stands for a call of `append`.
                return values
            brackets = Brackets(scope.path, node)
            return _items_from((_placed(value, (brackets, index)) for index, value in enumerate(values)), [brackets])
        case ast.Dict(keys, values):
            return {of(key): of(value) for key, value in zip(keys, values, strict=True) if key}
        case ast.BinOp(left, ast.Add(), right):
            return _sum(of(left), of(right))
        case ast.BinOp(left, ast.Mod(), right):
            return _percent(of(left), of(right))
        case ast.Subscript(value, ast.Slice(lower, upper, None)):
            return of(value)[of(lower) if lower else None : of(upper) if upper else None]
        case ast.Subscript(value, index):
            return of(value)[of(index)]
        case ast.Attribute(value, name):
            return of(value)[name]
        case ast.IfExp(test, yes, no) if isinstance(choice := of(test), int | str | list):
            return of(yes if choice else no)
        case ast.ListComp(item, [ast.comprehension(ast.Name(name), source, [])]):
            made = ((evaluate(item, _with(scope, name, value)), value) for value in of(source))
            return [_placed(result, getattr(value, "item_of", None)) for result, value in made]
        case ast.Call(function, arguments, keywords):
            named = {keyword.arg or "": of(keyword.value) for keyword in keywords}
            return _call(function, [of(argument) for argument in arguments], named, of)
    raise ValueError(node)


def _text_from(value: str, literals: Iterable[Literal]) -> Text:
    text = Text(value)
    text.literals = tuple(dict.fromkeys(literals))
    return text


def _items_from(values: Iterable[Any], brackets: Iterable[Brackets]) -> ListValue:
    items = ListValue(values)
    items.brackets = tuple(dict.fromkeys(brackets))
    return items


def _placed(value: Any, place: tuple[Brackets, int] | None) -> Any:
    if not isinstance(value, Text):
        return value
    text = _text_from(value, value.literals)
    text.item_of = place
    return text


def _sum(left: Any, right: Any) -> Any:
    """Add two values. Joined to a list, an unknown value becomes one unknown item, so the known ones are kept."""
    if not isinstance(left, list) and not isinstance(right, list):
        return left + right
    one, other = ([side] if isinstance(side, Unknown) else side for side in (left, right))
    return _items_from(one + other, (*getattr(left, "brackets", ()), *getattr(right, "brackets", ())))


def _with(scope: Namespace, name: str, value: Any) -> Namespace:
    return Namespace(scope.path, lambda asked: value if asked == name else scope.look_up(asked))


def _call(function: ast.expr, arguments: list[Any], named: dict[str, Any], of: Callable[[ast.expr], Any]) -> Any:
    match function:
        case ast.Name(name) if name in _SAME_VALUE and len(arguments) == 1:
            return arguments[0]
        case ast.Name("struct" | "dict") if not arguments:
            return named
        case ast.Attribute(owner, method) if isinstance(text := of(owner), str):
            if method == "format":
                return _format(text, arguments, named)
            if method in _TEXT_METHODS:
                return getattr(text, method)(*arguments)
    return Unknown(f"{ast.unparse(function)}(...)", (*arguments, *named.values()))


def _format(text: str, arguments: list[Any], named: dict[str, Any]) -> str:
    """Format as Starlark does. Python's own `format` would also take widths and attributes."""
    unnumbered = iter(range(len(text)))

    def field(match: re.Match[str]) -> str:
        if (key := match[1]) is None:
            return match[0][0]
        return _text(arguments[int(key or next(unnumbered))] if not key or key.isdigit() else named[key])

    return re.sub(r"\{\{|\}\}|\{([^{}]*)\}", field, text)


def _percent(text: str, values: Any) -> str:
    rest = list(values) if isinstance(values, list) else [values]
    return re.sub("%[sd%]", lambda match: "%" if match[0] == "%%" else _text(rest.pop(0)), text)


def _text(value: Any) -> str:
    if not isinstance(value, str | int):
        raise TypeError(value)
    return str(value)


def texts_in(value: Any) -> list[str]:
    """Every text in `value`, and in the arguments of a call that made it, such as one that adds mirrors to a URL."""
    if isinstance(value, Unknown):
        value = list(value.ingredients)
    if isinstance(value, list):
        return [text for item in value for text in texts_in(item)]
    return [value] if isinstance(value, str) else []


def literals_in(value: Any) -> list[Literal]:
    """List the literals that the texts in `value` were made from."""
    return list(dict.fromkeys(literal for text in texts_in(value) for literal in getattr(text, "literals", ())))
