"""Works out the value of a plain Starlark expression: text, numbers, lists and dicts, joined and formatted."""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from xlapatch.system.limits import MIB

Lookup = Callable[[str], Any]
_SAME_VALUE = ("Label", "str", "list", "tuple")
_TEXT_METHODS = ("lower", "upper", "strip", "lstrip", "rstrip", "removeprefix", "removesuffix", "split")


@dataclass(frozen=True)
class Unknown:
    """A value that only running the file would give."""

    text: str
    ingredients: tuple[Any, ...] = ()
    """The arguments, if it is the result of a call."""


def evaluate(node: ast.expr, lookup: Lookup) -> Any:
    try:
        value = _evaluate(node, lookup)
    except (TypeError, ValueError, LookupError, AttributeError):
        return Unknown(ast.unparse(node))
    return Unknown(ast.unparse(node)) if isinstance(value, str | list) and len(value) > MIB else value


def _evaluate(node: ast.expr, lookup: Lookup) -> Any:
    def of(child: ast.expr) -> Any:
        return evaluate(child, lookup)

    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return lookup(name)
        case ast.List(items) | ast.Tuple(items):
            return [of(item) for item in items]
        case ast.Dict(keys, values):
            return {of(key): of(value) for key, value in zip(keys, values, strict=True) if key}
        case ast.BinOp(left, ast.Add(), right):
            return of(left) + of(right)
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
            return [evaluate(item, _with(lookup, name, value)) for value in of(source)]
        case ast.Call(function, arguments, keywords):
            named = {keyword.arg or "": of(keyword.value) for keyword in keywords}
            return _call(function, [of(argument) for argument in arguments], named, lookup)
    raise ValueError(node)


def _with(lookup: Lookup, name: str, value: Any) -> Lookup:
    return lambda asked: value if asked == name else lookup(asked)


def _call(function: ast.expr, arguments: list[Any], named: dict[str, Any], lookup: Lookup) -> Any:
    match function:
        case ast.Name(name) if name in _SAME_VALUE and len(arguments) == 1:
            return arguments[0]
        case ast.Name("struct" | "dict") if not arguments:
            return named
        case ast.Attribute(owner, method) if isinstance(text := evaluate(owner, lookup), str):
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
