"""Just enough reading of C++ to take a call apart and work out a constant."""

import ast
import operator
import re
from collections.abc import Callable, Iterator
from typing import Any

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


def without_comments(text: str) -> str:
    return _COMMENT.sub(lambda found: found[1] or " ", text)


def arguments(text: str, start: int) -> list[str]:
    """The parts between commas from `start`, up to the bracket that closes them or a semicolon outside any."""
    parts, depth = [], 0
    for token in _TOKEN.finditer(text, start):
        depth += (token[0] in "({[") - (token[0] in ")}]")
        if depth < 0 or (depth == 0 and token[0] in ",;"):
            parts.append(" ".join(text[start : token.start()].split()))
            start = token.end()
            if token[0] != ",":
                break
    return parts


def strings_in(text: str) -> Iterator[str]:
    return (
        re.sub(r"\\(.)", lambda it: " " if it[1] == "n" else it[1], found[1:-1]) for found in re.findall(_STRING, text)
    )


def evaluate(expression: str, constant: Callable[[str], str | None], depth: int = 0) -> str:
    """As one would write the value in XLA_FLAGS. What only a compiler could work out is given as it stands."""
    expression = re.sub(r"^std::string\((.*)\)$", r"\1", expression)
    if re.fullmatch(rf"(?:{_STRING} ?)+", expression):
        return "".join(strings_in(expression))
    if depth < 5 and re.fullmatch(r"k[A-Z]\w*", expression) and (defined := constant(expression)):
        return evaluate(defined, constant, depth + 1)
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
