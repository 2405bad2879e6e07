"""Expands words as bash does: parameters, arithmetic and `$( )`, then field splitting."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from xlapatch.errors import BadInput
from xlapatch.profiles.arithmetic import evaluate
from xlapatch.profiles.patterns import Pattern
from xlapatch.profiles.state import Piece, State, Value, check_length, text_of
from xlapatch.profiles.syntax import Arithmetic, Home, Literal, Parameter, Part, Script, Word, not_understood
from xlapatch.profiles.words import DEFAULTING


@dataclass(frozen=True)
class Expander:
    """`unseen` is for words whose text goes nowhere, as `echo`'s do: only their side effects have to be right."""

    state: State
    substitute: Callable[[Script], str]
    spend: Callable[[int, str], None]
    unseen: bool = False

    def value(self, word: Word) -> Value:
        pieces: list[Piece] = []
        length = 0
        for part in word:
            added = self._part(part)
            pieces += added
            length += sum(len(piece.text) for piece in added)
            check_length(length, part.where)
            self.spend(len(added), part.where)
        return tuple(pieces)

    def fields(self, word: Word, where: str) -> list[str]:
        value = self.value(word)
        bare = "".join(piece.text if not piece.quoted else "_" for piece in value)
        if not self.unseen and re.search(r"[*?]|\[.*\]", bare):
            raise not_understood("a file name pattern", where, "Put quotes around it.")
        fields: list[str] = []
        is_open = False
        for piece in value:
            for index, text in enumerate([piece.text] if piece.quoted else re.split("[ \t\n]", piece.text)):
                is_open &= not index
                if text or piece.quoted:
                    fields.append((fields.pop() if is_open else "") + text)
                    is_open = True
        return fields

    def number(self, expression: str, where: str) -> int:
        def variable(name: str) -> str:
            text = text_of(self.state.require(name, where))
            self.spend(1 + len(text), where)
            return text

        return evaluate(expression, variable, where)

    def _exactly(self, word: Word) -> Value:
        return replace(self, unseen=False).value(word)

    def _part(self, part: Part) -> Value:
        if isinstance(part, Literal):
            return (Piece(part.text, part.where, part.quoted),)
        if isinstance(part, Home):
            if (home := self.state.get("HOME", part.where)) is None:
                raise BadInput("`~` needs HOME, which is not set", "Set HOME, or write the path out.", part.where)
            return (Piece(text_of(home), part.where),)
        if isinstance(part, Parameter):
            return (Piece("", part.where, part.quoted), *self._parameter(part))
        if isinstance(part, Arithmetic):
            text = str(self.number(text_of(self._exactly(part.expression)), part.where))
        else:
            text = self.substitute(part.script)
        return (Piece(text, part.where, part.quoted),)

    def _parameter(self, part: Parameter) -> Value:
        if self.unseen and not part.operator and self.state.is_unknowable(part.name):
            return ()
        if part.operator in DEFAULTING:
            found = self.state.get(part.name, part.where)
            missing = found is None or (":" in part.operator and not text_of(found))
            if part.operator[-1] == ("-" if missing else "+"):
                return self.value(part.operand)
            value = self._supply(part) if missing else found or ()
        else:
            value = self.state.require(part.name, part.where)
            if part.operator and self.state.get(part.name, part.where) is not None:
                value = self._edit(part, value)
        return tuple(Piece(piece.text, piece.where, part.quoted) for piece in value)

    def _supply(self, part: Parameter) -> Value:
        if part.operator[-1] == "+":
            return ()
        operand = self._exactly(part.operand)
        if part.operator[-1] == "?":
            message = f"{part.name}: {text_of(operand) or 'the profile needs this variable'}"
            raise BadInput(message, f"Set {part.name} in the environment.", part.where)
        self.state.assign(part.name, operand, part.where)
        return operand

    def _edit(self, part: Parameter, value: Value) -> Value:
        text = text_of(value)
        if not text and "/" not in part.operator:  # bash does not even expand the pattern.
            return ()
        pattern = Pattern(self._exactly(part.operand), part.where)
        if "/" not in part.operator:
            return (Piece(pattern.trim(text, part.operator), part.where),)
        replacement = self._exactly(part.replacement)
        if any(not piece.quoted and re.search(r"[&\\]", piece.text) for piece in replacement):
            hint = "Its meaning changed in bash 5.2. Put quotes around it."
            raise not_understood("`&` or a backslash in a replacement", part.where, hint)
        return (Piece(pattern.replace(text, text_of(replacement), everywhere=part.operator == "//"), part.where),)
