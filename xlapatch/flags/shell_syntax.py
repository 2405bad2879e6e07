"""Parses a shell file, and works out shell arithmetic. Nothing here depends on the state of a shell.

tree-sitter-bash finds the statements. It goes wrong inside words: it ends `A=$B/$C.$D` after `$C.`, and a word at a
continued line. So it is shown a copy of the text in which such parts are masked, and words are read from the original.
"""

import bisect
import itertools
import operator
import re
from collections import deque
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from xlapatch.errors import BadInput

NAME = r"[A-Za-z_][A-Za-z0-9_]*"
ASSIGNMENT = re.compile(rf"({NAME})(\+?)=")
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
_PLAIN_ARITHMETIC = re.compile(r"\$\(\(" + r"(?:[^()'\"`\n]|(?<!\$)\(" * 4 + r"[^()'\"`\n]*" + r"\))*+" * 4 + r"\)\)")
_PARAMETER = re.compile(
    rf"\$(?:({NAME}|[-0-9#?@*!$])|\{{({NAME})(?:(?<=BASH_SOURCE)\[0\])?(:?[-=+?]|##?|%%?|//?|(?=\}})))"
)
_ESCAPES = {"n": "\n", "t": "\t", "\\": "\\", "'": "'", '"': '"'}
_TEXT = re.compile(r"\w+|.", re.DOTALL)


class UnparsedScript(BadInput):
    """A shell file has a syntax error, or syntax that the parser lacks."""


@dataclass(frozen=True)
class WordPart:
    """A run of text or one expansion. `text` is the text itself, a parameter's name, or else the part as written."""

    kind: Literal["text", "parameter", "arithmetic", "substitution", "unknown"]
    text: str
    where: str
    quoted: bool
    operator: str = ""
    operand: tuple["WordPart", ...] = ()
    replacement: tuple["WordPart", ...] = ()
    statements: Node | None = None


@dataclass(frozen=True)
class ShellWord:
    written: str
    where: str
    parts: tuple[WordPart, ...]


class ShellScript:
    """A parsed shell file. `path` is spelt as it was sourced, and `shown` as messages give it."""

    def __init__(self, text: str, path: str, shown: str) -> None:
        self.text, self.path, self._shown = text + "\n\n", path, shown
        self._line_starts = [0, *(found.end() for found in re.finditer("\n", text))]
        self._parse()
        while self._join_continued_lines() or self._separate_statements():
            self._parse()
        if self.root.has_error:
            raise self._syntax_error(_first_error(self.root).start_byte)

    def where(self, offset: int) -> str:
        return f"{self._shown}:{bisect.bisect_right(self._line_starts, offset)}"

    def written(self, node: Node) -> str:
        return self.text[node.start_byte : node.end_byte]

    def words(self, command: Node) -> list[ShellWord]:
        """Return the words of a simple command or a test, without its redirections."""
        skipped = {child.start_byte: child.end_byte for child in command.children if child.type.endswith("redirect")}
        words, at = [], command.start_byte
        while at < command.end_byte:
            if at in skipped or self.text[at] in " \t\n":
                at = skipped.get(at, at + 1)
                continue
            parts, end = self._parts(at, command.end_byte, " \t\n")
            words.append(ShellWord(self.text[at:end], self.where(at), parts))
            at = end
        return words

    def _parse(self) -> None:
        # The parser looks for no expansion in a pattern, and wants an operand after `==` even in `echo ==`.
        masked = re.sub(r"(\$\{\w+(?:\[\w*\])?)[#%/]", r"\1-", self.text).replace(" ==", " !=")
        masked = _PLAIN_ARITHMETIC.sub(lambda found: "0" * len(found[0]), masked)
        masked = _MASKED.sub(lambda found: found["kept"] or "0" * len(found[0]), masked)
        self.root = _PARSER.parse(masked.encode("ascii")).root_node

    def _syntax_error(self, offset: int) -> BadInput:
        hint = "Check it with `bash -n`. If bash takes it, write this statement in a plainer way."
        return UnparsedScript("the profile cannot be parsed from here on", hint, self.where(offset))

    def _node_at(self, offset: int) -> Node:
        return self.root.descendant_for_byte_range(offset, offset + 1) or self.root

    def _join_continued_lines(self) -> bool:
        """Remove each backslash and line end that bash removes, and tell whether there were any."""
        verbatim = ("comment", "raw_string", "ansi_c_string", "heredoc_body", "heredoc_content")
        found = (escape.start() for escape in re.finditer(r"\\.", self.text, re.DOTALL) if escape[0] == "\\\n")
        cuts = [at for at in found if self._node_at(at).type not in verbatim]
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

    def _parts(self, start: int, limit: int, ends: str, *, quoted: bool = False) -> tuple[tuple[WordPart, ...], int]:
        """Read up to `limit` or one of the characters in `ends`. Return the parts and the offset after them."""
        text, at = self.text, start
        parts: list[WordPart] = []
        assignment = ASSIGNMENT.match(text, start)
        while at < limit and text[at] not in ends:
            where, character = self.where(at), text[at]
            starts_path = at == start or (assignment and (at == assignment.end() or text[at - 1] == ":"))
            if character == '"':
                inner, end = self._parts(at + 1, limit, '"', quoted=True)
                parts += [WordPart("text", "", where, True), *inner]
                at = end + 1
            elif character == "'" and not quoted:
                if (end := text.find("'", at + 1, limit)) < 0:
                    raise self._syntax_error(at)
                parts.append(WordPart("text", "", where, True))
                runs = _TEXT.finditer(text, at + 1, end)
                parts += [WordPart("text", run[0], self.where(run.start()), True) for run in runs]
                at = end + 1
            elif character == "\\" and (not quoted or text[at + 1] in '$`"\\' + ends):
                parts.append(WordPart("text", text[at + 1], where, True))
                at += 2
            elif character == "~" and starts_path and not quoted:
                if at + 1 == limit or text[at + 1] in "/:" + ends:
                    parts.append(WordPart("parameter", "HOME", where, True))
                else:
                    parts.append(WordPart("unknown", "~", where, True))
                at += 1
            else:
                part, at = self._part(at, limit, quoted)
                parts.append(part)
        return tuple(parts), at

    def _part(self, at: int, limit: int, quoted: bool) -> tuple[WordPart, int]:
        """Read one expansion or run of text. Return it and the offset after it."""
        text, where = self.text, self.where(at)
        if found := _PARAMETER.match(text, at):
            return self._parameter(found, limit, quoted)
        if text.startswith("${", at):
            end = self._parts(at + 2, limit, "}")[1] + 1
            return WordPart("unknown", text[at:end], where, quoted), end
        if text.startswith(("$(", "`"), at) or (not quoted and text.startswith(("<(", ">("), at)):
            return self._substitution(at, limit, quoted)
        if not quoted and (found := re.match(r"\$'((?:[^'\\]|\\.)*)'", text[at:limit], re.DOTALL)):
            if set(re.findall(r"\\(.)", found[1], re.DOTALL)) <= _ESCAPES.keys():
                value = re.sub(r"\\(.)", lambda escape: _ESCAPES[escape[1]], found[1])
                return WordPart("text", value, where, True), at + found.end()
            return WordPart("unknown", found[0], where, True), at + found.end()
        if text.startswith("$[", at) or (not quoted and text.startswith(('$"', "("), at)):
            return WordPart("unknown", text[at:limit], where, quoted), limit
        run = next(_TEXT.finditer(text, at, limit))
        return WordPart("text", run[0], where, quoted), run.end()

    def _parameter(self, start: re.Match[str], limit: int, quoted: bool) -> tuple[WordPart, int]:
        """Read `$NAME`, or the rest of `${NAME...}`."""
        bare_name, name, sign = start.groups()
        where = self.where(start.start())
        if bare_name:
            return WordPart("parameter", bare_name, where, quoted), start.end()
        is_pattern = sign.startswith(("#", "%", "/"))
        ends = "/}" if "/" in sign else "}"
        operand, end = self._parts(start.end(), limit, ends, quoted=quoted and not is_pattern)
        replacement: tuple[WordPart, ...] = ()
        if self.text[end] == "/":
            replacement, end = self._parts(end + 1, limit, "}")
        return WordPart("parameter", name, where, quoted, sign, operand, replacement), end + 1

    def _substitution(self, at: int, limit: int, quoted: bool) -> tuple[WordPart, int]:
        """Read `$(( ))`, `$( )`, backquotes or `<( )`."""
        text, where = self.text, self.where(at)
        node = self._node_at(at).parent or self.root
        end = node.end_byte
        if plain := _PLAIN_ARITHMETIC.match(text, at):  # The parser saw it masked.
            end = plain.end()
        if plain or node.type == "arithmetic_expansion":
            expression = self._parts(at + 3, end - 2, "", quoted=True)[0]
            return WordPart("arithmetic", text[at:end], where, quoted, operand=expression), end
        if node.type == "command_substitution" and text[at] == "$":
            return WordPart("substitution", text[at:end], where, quoted, statements=node), end
        if not node.type.endswith("substitution"):
            end = limit
        return WordPart("unknown", text[at:end], where, quoted), end


def _first_error(node: Node) -> Node:
    """Find where an error starts. Its node may begin with statements that are whole."""
    for child in node.children:
        if child.has_error:
            return _first_error(child)
        if node.is_error and not child.is_named and child.type != ";":
            return child
    return node


def _descendants(root: Node) -> Iterator[Node]:
    pending = [root]
    while pending:
        node = pending.pop()
        yield node
        pending += reversed(node.children)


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


def calculate(expression: str, variable: Callable[[str], str]) -> int | None:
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

    def __init__(self, expression: str, variable: Callable[[str], str]) -> None:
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
            return calculate(self._variable(token), self._variable)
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
