"""bash's `$(( ))`: C's operators on 64-bit integers that wrap. Assignments are left out."""

import operator
import re
from collections.abc import Callable

from xlapatch.errors import BadInput
from xlapatch.profiles.syntax import NAME, not_understood

_TOKEN = re.compile(rf"[0-9][\w#@]*|{NAME}|\*\*|<<|>>|[<>=!]=|&&|\|\||[^ \t\n]", re.ASCII)
_STEP = re.compile(rf"\b{NAME}\s*(\+\+|--)|(\+\+|--)\s*{NAME}")
_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %", "**")
_PRECEDENCE = {name: level for level, names in enumerate(_LEVELS) for name in names.split()}
_UNARY: dict[str, Callable[[int], int]] = {"-": operator.neg, "+": operator.pos, "!": operator.not_, "~": operator.inv}


def _quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_BINARY: dict[str, Callable[[int, int], int]] = {
    "||": lambda a, b: bool(a or b),
    "&&": lambda a, b: bool(a and b),
    "|": operator.or_,
    "^": operator.xor,
    "&": operator.and_,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "<<": lambda a, b: a << (b % 64),
    ">>": lambda a, b: a >> (b % 64),
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _quotient,
    "%": lambda a, b: a - b * _quotient(a, b),
    "**": lambda a, b: pow(a, b, 2**64),
}


def evaluate(expression: str, variable: Callable[[str], str], where: str) -> int:
    """A variable's value is itself an expression, and an empty one is 0."""
    reader = _Reader(expression, variable, where)
    if _STEP.search(expression):
        raise reader.refusal()
    value = reader.conditional(live=True) if reader.tokens else 0
    if reader.tokens:
        raise reader.refusal()
    return value


def _wrap(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


class _Reader:
    """`live` is false on the side of `&&`, `||` or `?:` that bash skips."""

    def __init__(self, expression: str, variable: Callable[[str], str], where: str) -> None:
        self.tokens: list[str] = _TOKEN.findall(expression)[::-1]
        self._expression, self._variable, self._where = expression, variable, where

    def refusal(self) -> BadInput:
        hint = "Use whole numbers, variables and C's operators, without assignment."
        return not_understood(f"the arithmetic `{self._expression.strip()[:60]}`", self._where, hint)

    def conditional(self, *, live: bool) -> int:
        condition = self._binary(0, live)
        if self.tokens[-1:] != ["?"]:
            return condition
        self.tokens.pop()
        yes = self.conditional(live=live and bool(condition))
        self._expect(":")
        no = self.conditional(live=live and not condition)
        return yes if condition else no

    def _expect(self, token: str) -> None:
        if not self.tokens or self.tokens.pop() != token:
            raise self.refusal()

    def _binary(self, lowest: int, live: bool) -> int:
        left = self._operand(live)
        while self.tokens and _PRECEDENCE.get(self.tokens[-1], -1) >= lowest:
            name = self.tokens.pop()
            skipped = name == ("||" if left else "&&")
            right = self._binary(_PRECEDENCE[name] + (name != "**"), live and not skipped)
            if name == "**" and right < 0:  # An error in bash even where it is skipped.
                raise BadInput("the exponent is below 0", "Shell arithmetic has only whole numbers.", self._where)
            if name in ("/", "%") and not right:
                if live:
                    raise BadInput("division by 0", "A variable that is not set counts as 0.", self._where)
                right = 1
            left = _wrap(_BINARY[name](left, right))
        return left

    def _operand(self, live: bool) -> int:
        token = self.tokens.pop() if self.tokens else ""
        if token in _UNARY:
            return _wrap(_UNARY[token](self._operand(live)))
        if token == "(":
            value = self.conditional(live=live)
            self._expect(")")
            return value
        if re.fullmatch(NAME, token):
            return evaluate(self._variable(token), self._variable, self._where) if live else 0
        for pattern, base in (("0[0-7]*", 8), ("0[xX][0-9a-fA-F]+", 16), ("[1-9][0-9]{0,99}", 10)):
            if re.fullmatch(pattern, token):
                return _wrap(int(token, base))
        raise self.refusal()
