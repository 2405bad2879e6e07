"""Reads one shell word: its quotes, and the expansions in it."""

import string
from collections.abc import Callable

from xlapatch.errors import BadInput
from xlapatch.profiles.scanner import Scanner, unclosed
from xlapatch.profiles.syntax import (
    Arithmetic,
    Assignment,
    Home,
    Literal,
    Parameter,
    Part,
    Script,
    Substitution,
    Word,
    not_understood,
)

WORD_ENDS = " \t\n;&|<>()"
DEFAULTING = (":-", ":=", ":+", ":?", "-", "=", "+", "?")
_TRIMMING = ("##", "#", "%%", "%", "//", "/")
_NAME_START = string.ascii_letters + "_"
_SPECIAL = string.digits + "@*#?-$!"
_ESCAPES = {"n": "\n", "t": "\t", "\\": "\\", "'": "'", '"': '"'}


class Words:
    def __init__(self, scanner: Scanner, read_script: Callable[[], Script]) -> None:
        self._scanner, self._read_script = scanner, read_script

    def assignment(self) -> Assignment | None:
        scanner = self._scanner
        start, where = scanner.at, scanner.where
        if (name := self._name()) and (operator := scanner.take("=", "+=")):
            return Assignment(name, operator == "+=", self.word(tilde_after=":"), where)
        scanner.at = start
        return None

    def word(self, ends: str = WORD_ENDS, tilde_after: str = "") -> Word:
        scanner = self._scanner
        parts: list[Part] = []
        may_be_home = True
        while scanner.peek() and not scanner.sees(ends):
            where, character = scanner.where, scanner.next()
            if character == "'":
                parts += self._single_quoted(where)
            elif character == '"':
                parts += self._double_quoted(where)
            elif character == "\\":
                parts.append(Literal(scanner.raw() or "\\", where, True))
            elif character in "$`":
                parts.append(self._expansion(character, where, quoted=False))
            elif character == "\r":
                hint = "bash would keep the carriage returns. Save the file with Unix line ends."
                raise BadInput("the profile has Windows line ends", hint, where)
            elif character == "~" and may_be_home:
                if scanner.peek() and not scanner.sees("/" + ends + tilde_after):
                    raise not_understood("`~` before a name", where, "Use $HOME, or quote the `~`.")
                parts.append(Home(where))
            elif character == ":" and ends != WORD_ENDS and scanner.sees("~"):
                raise not_understood("`:~` inside ${ }", where, "Use $HOME.")
            else:
                parts.append(
                    Literal(character + scanner.run_of(string.ascii_letters * (character != ":")), where, False)
                )
            may_be_home = character in tilde_after
        return tuple(parts)

    def _name(self) -> str:
        return self._scanner.run_of(_NAME_START + string.digits) if self._scanner.sees(_NAME_START) else ""

    def _single_quoted(self, where: str) -> list[Part]:
        scanner = self._scanner
        end = scanner.text.find("'", scanner.at)
        if end < 0:
            raise unclosed("quote", "'", where)
        parts: list[Part] = [Literal("", where, True)]
        for line in scanner.text[scanner.at : end].splitlines(keepends=True):
            parts.append(Literal(line, scanner.where, True))
            scanner.at += len(line)
        scanner.at += 1
        return parts

    def _double_quoted(self, where: str, *, nested: bool = False) -> list[Part]:
        parts: list[Part] = [Literal("", where, True)]
        while not self._scanner.take('"'):
            if not self._scanner.peek():
                raise unclosed("quote", '"', where)
            part = self._quoted_part('$`"\\')
            if nested and isinstance(part, Literal) and len(part.text) == 2 and part.text[0] == "\\":
                raise not_understood("a backslash inside nested quotes", part.where, "Put the text in a variable.")
            parts.append(part)
        return parts

    def _quoted_part(self, escapable: str) -> Part:
        scanner = self._scanner
        where, character = scanner.where, scanner.next()
        if character in "$`":
            return self._expansion(character, where, quoted=True)
        if character == "\\":
            escaped = scanner.raw()
            return Literal(escaped if escaped in escapable else "\\" + escaped, where, True)
        return Literal(character + scanner.run_of(string.ascii_letters + "_"), where, True)

    def _expansion(self, opening: str, where: str, *, quoted: bool) -> Part:
        scanner = self._scanner
        if opening == "`":
            raise not_understood("a backquote", where, "Write $( ) instead.")
        if scanner.take("(("):
            return Arithmetic(self._arithmetic(where), where, quoted)
        if scanner.take("("):
            script = self._read_script()
            if not scanner.take(")"):
                raise unclosed("$(", ")", where)
            return Substitution(script, where, quoted)
        if scanner.take("{"):
            return self._braced(where, quoted=quoted)
        if not quoted and scanner.take("'"):
            return self._ansi_quoted(where)
        if scanner.sees("[" if quoted else '["'):
            raise not_understood(f"`${scanner.peek()}`", where, "Write `\\$` for a dollar sign.")
        name = self._name() or scanner.take(*_SPECIAL)
        return Parameter(name, where, quoted) if name else Literal("$", where, quoted)

    def _ansi_quoted(self, where: str) -> Literal:
        text = []
        while (character := self._scanner.raw()) != "'":
            if not character:
                raise unclosed("quote", "'", where)
            if character == "\\" and (character := _ESCAPES.get(self._scanner.raw(), "")) == "":
                raise not_understood("this escape in $' '", where, "Only \\n, \\t, \\\\ and quotes are.")
            text.append(character)
        return Literal("".join(text), where, True)

    def _arithmetic(self, where: str) -> Word:
        scanner, parts, depth = self._scanner, [], 0
        while depth or not scanner.take("))"):
            depth += {"(": 1, ")": -1}.get(scanner.peek(), 0)
            if depth < 0 or not scanner.peek():
                raise unclosed("$((", "))", where)
            parts.append(self._quoted_part(""))
        return tuple(parts)

    def _braced(self, where: str, *, quoted: bool) -> Parameter:
        scanner = self._scanner
        name = self._name() or scanner.run_of(string.digits)
        if name == "BASH_SOURCE":
            scanner.take("[0]")
        operator = scanner.take(*DEFAULTING, *_TRIMMING)
        if not name or (scanner.peek() not in ("}", "") and not operator) or ("/" in operator and scanner.sees("#%/")):
            hint = "After the name can come :- := :+ :? (each also without the colon), # ## % %% / or //."
            raise not_understood("this form of ${ }", where, hint)
        if quoted and operator in DEFAULTING:
            operand = self._quoted_operand()
        else:
            operand = self.word("/}" if "/" in operator else "}")
        replacement = self.word("}") if scanner.take("/") else ()
        if not scanner.take("}"):
            raise unclosed("${", "}", where)
        return Parameter(name, where, quoted, operator, operand, replacement)

    def _quoted_operand(self) -> Word:
        """In "${a:-'b'}" the single quotes are kept, yet they hide a brace or a quote from bash's parser."""
        scanner, hidden = self._scanner, False
        parts: list[Part] = []
        while scanner.peek() and (hidden or scanner.peek() != "}"):
            where = scanner.where
            if (hidden and scanner.sees('}"\\')) or scanner.take("$'", '$"'):
                raise not_understood("this quoting inside ${ }", where, "Put the text in a variable.")
            hidden ^= scanner.peek() == "'"
            parts += self._double_quoted(where, nested=True) if scanner.take('"') else [self._quoted_part('$`"\\}')]
        return tuple(parts)
