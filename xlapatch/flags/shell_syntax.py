"""Parses a shell file, and works out shell arithmetic. Nothing here depends on the state of a shell.

tree-sitter-bash finds the statements. It goes wrong inside words: it ends `A=$B/$C.$D` after `$C.`, and a word at a
continued line. So it is shown a copy of the text in which such parts are masked, and words are read from the original.
"""

import bisect
import itertools
import operator
import re
from collections import deque
from collections.abc import Callable, Container
from dataclasses import dataclass
from fractions import Fraction

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from xlapatch.errors import BadInput

NAME = r"[A-Za-z_][A-Za-z0-9_]*"
ASSIGNMENT = re.compile(rf"{NAME}\+?=")
SIMPLE_COMMANDS = ("command", "declaration_command", "unset_command", "variable_assignment", "variable_assignments")
_PARSER = Parser(Language(tree_sitter_bash.language()))
_MASKED = re.compile(
    r"""
      \\[^'\n]\#* | [^\t\n -~]                                    # An escape, or a character that is not plain ASCII
    | \$ (?: \{[^{}'"`()\\\n]*\} | \w+ | [-#?@*!$] | (?![({']) )  # A simple parameter, or a lone dollar sign
    | (?<=[^\s;&|()<>]) \#\w*                                     # A hash that starts no comment
    | (?P<kept> <<-?\ *\\ | \$\{\# )                              # These only look like one of the above
    """,
    re.ASCII | re.VERBOSE,
)
# Inside `${ }`, the parser takes `$((` for a subshell. This matches arithmetic with up to four levels of brackets.
PLAIN_ARITHMETIC = re.compile(r"\$\(\(" + r"(?>[^()'\"`\n]|(?<!\$)\(" * 4 + r"[^()'\"`\n]*" + r"\))*+" * 4 + r"\)\)")


class UnparsedScript(BadInput):
    """A shell file has a syntax error, or syntax that the parser lacks."""


class ShellScript:
    """A parsed shell file. `path` is spelt as it was sourced, and `shown` as messages give it."""

    def __init__(self, text: str, path: str, shown: str) -> None:
        self.text, self.path, self._shown = text + "\n\n", path, shown
        self._line_starts = [0, *(found.end() for found in re.finditer("\n", text))]
        self._parse()
        while self._join_continued_lines() or self._separate_statements():
            self._parse()
        if self.root.has_error:
            where = self.where(_first_error(self.root).start_byte)
            hint = "Check it with `bash -n`. If bash takes it, write this statement in a plainer way."
            raise UnparsedScript("the profile cannot be parsed from here on", hint, where)

    def where(self, offset: int) -> str:
        return f"{self._shown}:{bisect.bisect_right(self._line_starts, offset)}"

    def written(self, node: Node) -> str:
        return self.text[node.start_byte : node.end_byte]

    def node_at(self, offset: int) -> Node:
        return self.root.descendant_for_byte_range(offset, offset + 1) or self.root

    def _parse(self) -> None:
        # The parser looks for no expansion in a pattern, and wants an operand after `==` even in `echo ==`.
        masked = re.sub(r"(\$\{\w+(?:\[\w*\])?)[#%/]", r"\1-", self.text).replace(" ==", " !=")
        masked = PLAIN_ARITHMETIC.sub(lambda found: "0" * len(found[0]), masked)
        masked = _MASKED.sub(lambda found: found["kept"] or "0" * len(found[0]), masked)
        self.root = _PARSER.parse(masked.encode("ascii")).root_node

    def _join_continued_lines(self) -> bool:
        """Remove each backslash and line end that bash removes, and tell whether there were any."""
        verbatim = ("comment", "raw_string", "ansi_c_string", "heredoc_body", "heredoc_content")
        found = (escape.start() for escape in re.finditer(r"\\.", self.text, re.DOTALL) if escape[0] == "\\\n")
        cuts = [at for at in found if self.node_at(at).type not in verbatim]
        kept = zip([0, *(at + 2 for at in cuts)], [*cuts, len(self.text)], strict=True)
        self.text = "".join(self.text[start:end] for start, end in kept)
        self._line_starts = [start - 2 * bisect.bisect_left(cuts, start) for start in self._line_starts]
        return bool(cuts)

    def _separate_statements(self) -> bool:
        """Put `;` after each line like `A=1 B=2`, which the parser joins to the next. Tell whether there were any."""
        before = self.text
        for node in _descendants(self.root):
            words = [child for child in node.children if child.type != "comment"]
            for word, following in itertools.pairwise(words):
                gap = self.text[word.end_byte : following.start_byte]
                if node.type in SIMPLE_COMMANDS and "\n" in gap and not gap.startswith(";"):
                    self.text = f"{self.text[: word.end_byte]};{self.text[word.end_byte + 1 :]}"
        return self.text != before


@dataclass
class Cursor:
    """Reads a script's text from the offset `at` up to `limit`."""

    script: ShellScript
    at: int
    limit: int

    @property
    def where(self) -> str:
        return self.script.where(self.at)

    def take(self, pattern: str) -> re.Match[str] | None:
        """Move past `pattern`, if it comes next."""
        if found := re.compile(pattern, re.DOTALL).match(self.script.text, self.at, self.limit):
            self.at = found.end()
        return found


def _first_error(node: Node) -> Node:
    """Find where an error starts. Its node may begin with statements that are whole."""
    for child in node.children:
        if child.has_error:
            return _first_error(child)
        if node.is_error and not child.is_named and child.type != ";":
            return child
    return node


def _descendants(root: Node) -> list[Node]:
    nodes = [root]
    for node in nodes:
        nodes += node.children
    return nodes


def _quotient(a: int, b: int) -> int:
    """Divide as C does, towards zero."""
    return int(Fraction(a, b))


_ARITHMETIC_TOKEN = re.compile(rf"[0-9][\w#@]*|{NAME}|\*\*|<<|>>|[<>=!]=|&&|\|\||[^ \t\n]", re.ASCII)
_UNARY: dict[str, Callable[[int], int]] = {"-": operator.neg, "+": operator.pos, "!": operator.not_, "~": operator.inv}
# From the loosest to the tightest.
_BINARY: tuple[dict[str, Callable[[int, int], int]], ...] = (
    {"||": lambda a, b: bool(a or b)},
    {"&&": lambda a, b: bool(a and b)},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    {"<<": lambda a, b: a << (b % 64), ">>": lambda a, b: a >> (b % 64)},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": _quotient, "%": lambda a, b: a - b * _quotient(a, b)},
    {"**": lambda a, b: pow(a, b, 2**64)},
)


def calculate(expression: str, variable: Callable[[str], int | None]) -> int | None:
    """Work out `$((expression))` on 64-bit integers. Return None if it has an assignment, an unknown or an error.

    The text is read here because it is only complete after expansion, and tree-sitter-bash ranks `^` below `|`.
    """
    arithmetic = _Arithmetic(expression, variable)
    if not arithmetic.tokens:
        return 0
    result = arithmetic.conditional()
    if arithmetic.tokens or assigned_in(expression):
        return None
    return result


class _Arithmetic:
    """A recursive descent over one expression. Each method takes its tokens, and gives None for an unknown value."""

    def __init__(self, expression: str, variable: Callable[[str], int | None]) -> None:
        self.tokens = deque(_ARITHMETIC_TOKEN.findall(expression))
        self._variable = variable

    def _take(self, wanted: Container[str]) -> str | None:
        if self.tokens and self.tokens[0] in wanted:
            return str(self.tokens.popleft())
        return None

    def conditional(self) -> int | None:
        condition = self._binary(0)
        if not self._take(["?"]):
            return condition
        yes, colon, no = self.conditional(), self._take([":"]), self.conditional()
        if condition is None or not colon:
            return None
        return yes if condition else no

    def _binary(self, level: int) -> int | None:
        if level == len(_BINARY):
            return self._operand()
        left = self._binary(level + 1)
        while sign := self._take(_BINARY[level]):
            right = self._binary(level + (sign != "**"))  # Only `**` groups from the right.
            if left is not None and (sign, bool(left)) in (("||", True), ("&&", False)):
                left = int(bool(left))
            elif left is None or right is None or (sign in ("/", "%") and right == 0) or (sign == "**" and right < 0):
                left = None
            else:
                left = _wrap(_BINARY[level][sign](left, right))
        return left

    def _operand(self) -> int | None:
        if not self.tokens:
            return None
        token = self.tokens.popleft()
        if token in _UNARY and (value := self._operand()) is not None:
            return _wrap(_UNARY[token](value))
        if token == "(":
            value = self.conditional()
            return value if self._take([")"]) else None
        if re.fullmatch(NAME, token):
            return self._variable(token)
        for pattern, base in (("0[0-7]*", 8), ("0[xX][0-9a-fA-F]+", 16), ("[1-9][0-9]{0,99}", 10)):
            if re.fullmatch(pattern, token):
                return _wrap(int(token, base))
        return None


def assigned_in(expression: str) -> list[str]:
    """Return the variables that an arithmetic expression may assign."""
    steps = rf"\b({NAME})\s*(?:\+\+|--|(?:[-+*/%&|^]|<<|>>)?=(?!=))|(?:\+\+|--)\s*({NAME})"
    return [before or after for before, after in re.findall(steps, expression)]


def _wrap(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63
