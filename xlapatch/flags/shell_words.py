"""Expands a shell's words, and decides its tests. What is not certain becomes an unknown piece that says why."""

import abc
import itertools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from xlapatch.errors import BadInput
from xlapatch.flags.arguments import FILE_BYTES, UNKNOWN
from xlapatch.flags.shell_syntax import ASSIGNMENT, ShellScript, ShellWord, WordPart, assigned_in, calculate
from xlapatch.flags.shell_variables import ShellValue, ShellVariables, ValuePiece, text_of, unknown_piece

_STEPS = 1_000_000
_PIECES = 100_000
_FILE_TESTS = {"-e": os.path.exists, "-f": os.path.isfile, "-d": os.path.isdir}
_COMPARISONS = {"-eq": "==", "-ne": "!=", "-lt": "<", "-le": "<=", "-gt": ">", "-ge": ">="}


class WordExpander(abc.ABC):
    """The part of a shell that words depend on. A subclass follows the statements, also those inside `$( )`."""

    def __init__(self, start: Mapping[str, str]) -> None:
        self.variables = ShellVariables(start)
        inherited = start.get("PWD", "")
        is_current = os.path.isabs(inherited) and os.path.realpath(inherited) == os.getcwd()
        self._folder: str | None = os.path.normpath(inherited) if is_current else os.getcwd()
        self._caveats: list[ValuePiece] = []  # What limits the check of XLA_FLAGS without being a piece of it.
        self._script = ShellScript("", "", "")
        self._files_may_differ = False
        self._steps = itertools.count()

    def _spend(self, where: str) -> None:
        if next(self._steps) > _STEPS:
            raise BadInput("the profile takes too long to read", "Look for a file that is sourced many times.", where)

    def _fields(self, word: ShellWord, where: str, is_declaration: bool) -> list[ShellValue]:
        """Expand a command's word, and split it at the blanks that are not quoted."""
        value = self._expand(word.parts)
        if is_declaration and ASSIGNMENT.match(word.written):
            return [value]
        bare = "".join("_" if piece.quoted else piece.text for piece in value)
        has_own_separators = "IFS" in self.variables.touched and "$" in word.written and bare.strip("_")
        if re.search(r"[*?]|\[.*\]|\{.*(,|\.\.).*\}", bare) or has_own_separators:
            return [(unknown_piece(word.written, word.where),)]
        fields: list[list[ValuePiece]] = [[]]
        for piece in value:
            for index, text in enumerate([piece.text] if piece.quoted else re.split("[ \t\n]", piece.text)):
                if index:
                    fields.append([])
                if text or piece.quoted:
                    fields[-1].append(replace(piece, text=text, where=piece.where if piece.reason else where))
        return [tuple(field) for field in fields if field]

    def _expand(self, parts: Iterable[WordPart]) -> ShellValue:
        pieces: list[ValuePiece] = []
        for part in parts:
            self._spend(part.where)
            if part.kind == "text":
                pieces.append(ValuePiece(part.text, part.where, part.quoted))
            elif part.kind == "parameter":
                pieces += [ValuePiece("", part.where, part.quoted), *self._parameter(part)]
            elif (text := self._evaluate(part)) is not None:
                pieces.append(ValuePiece(text, part.where, part.quoted))
            else:
                pieces.append(unknown_piece(part.text, part.where))
        return tuple(pieces)

    def _evaluate(self, part: WordPart) -> str | None:
        """Return the text of `$(( ))` or `$( )`, if it is known."""
        if part.kind == "arithmetic":
            number = self._calculate(text_of(self._expand(part.operand)), part.where)
            return None if number is None else str(number)
        return self._substitute(part)

    @abc.abstractmethod
    def _substitute(self, part: WordPart) -> str | None:
        """Return what `$( )` prints, if that is known."""

    def _calculate(self, expression: str, where: str) -> int | None:
        def variable(name: str) -> str:
            self._spend(where)
            return text_of(self._parameter(WordPart("parameter", name, where, True)))

        self.variables.forget(assigned_in(expression), unknown_piece(expression.replace(UNKNOWN, "..."), where))
        return None if UNKNOWN in expression else calculate(expression, variable)

    def _parameter(self, part: WordPart) -> ShellValue:
        name, where, sign = part.text, part.where, part.operator.lstrip(":")
        value = self.variables.get(name, where)
        if name == "BASH_SOURCE" or (name == "PWD" and name not in self.variables.touched):
            path = self._folder if name == "PWD" else self._script.path
            value = (ValuePiece(path, where) if path else unknown_piece("$PWD", where),)
        text = text_of(value or ())
        is_missing = value is None or (":" in part.operator and not text)
        if sign in ("-", "=", "+", "?") and text and not text.strip(UNKNOWN):  # It may be missing or not.
            with self.variables.in_doubt(unknown_piece(f"${name}", where)):
                self._expand(part.operand)
        elif (sign == "-" and is_missing) or (sign == "+" and not is_missing):
            return self._expand(part.operand)
        elif sign == "=" and is_missing:
            self.variables.assign(name, self._expand(part.operand), where)
            value = self.variables.get(name, where)
        elif is_missing and (sign == "?" or (sign != "+" and "nounset" in self.variables.options)):
            value = (unknown_piece(f"${name}", where, "is not set, and bash would stop there"),)
            if not self.variables.doubt:
                self._caveats += value
        elif sign.startswith(("#", "%", "/")) and value is not None:
            edited = _edit(text, sign, self._expand(part.operand), self._expand(part.replacement))
            value = (unknown_piece(f"${{{name}{sign}...}}", where) if edited is None else ValuePiece(edited, where),)
        return bounded(tuple(replace(it, quoted=part.quoted or bool(it.reason)) for it in value or ()), where)

    def _test(self, values: Sequence[ShellValue], where: str, *, is_double: bool) -> bool | None:
        """Decide one test of `[ ]`, or of `[[ ]]`, which has patterns and arithmetic."""
        words = [text_of(value) for value in values]
        if UNKNOWN in "".join(words):
            return None
        if len(words) < 2:
            return any(words)
        if len(words) == 3 and words[1] in ("=", "==", "!="):
            pattern = _pattern(values[2]) if is_double else re.compile(re.escape(words[2]))
            return bool(pattern.fullmatch(words[0])) != (words[1] == "!=") if pattern else None
        if len(words) == 3 and words[1] in _COMPARISONS:
            left, right = (self._calculate(word, where) if is_double else _integer(word) for word in words[::2])
            is_known = left is not None and right is not None
            return bool(self._calculate(f"{left} {_COMPARISONS[words[1]]} {right}", where)) if is_known else None
        if words[0] == "!":
            result = self._test(values[1:], where, is_double=is_double)
            return None if result is None else not result
        if len(words) == 2 and words[0] in ("-n", "-z"):
            return bool(words[1]) == (words[0] == "-n")
        if len(words) == 2 and words[0] in _FILE_TESTS and self._folder and not self._files_may_differ:
            return bool(words[1]) and _FILE_TESTS[words[0]](os.path.join(self._folder, words[1]))
        return None


def bounded(value: ShellValue, where: str) -> ShellValue:
    if len(value) > _PIECES or len(text_of(value)) > FILE_BYTES:
        raise BadInput("a value is too long", "Look for a variable that repeats itself.", where)
    return value


def _integer(word: str) -> int | None:
    return int(word) if re.fullmatch(r" *[-+]?[0-9]{1,18} *", word) else None


def _pattern(value: ShellValue) -> re.Pattern[str] | None:
    """Translate a shell pattern, if it has no wildcards but `*` and `?`."""
    translated = []
    for piece in value:
        if piece.reason or (not piece.quoted and re.search(r"[\[(\\]", piece.text)):
            return None
        escaped = re.escape(piece.text)
        translated.append(escaped if piece.quoted else escaped.replace(r"\*", ".*").replace(r"\?", "."))
    return re.compile("".join(translated), re.DOTALL)


def _edit(text: str, sign: str, operand: ShellValue, replacement: ShellValue) -> str | None:
    """Work out `${text#operand}`, `${text%operand}`, `${text/operand/replacement}` or their doubled forms."""
    pattern, new = _pattern(operand), text_of(replacement)
    if not text and "/" not in sign:
        return text
    if not pattern or UNKNOWN in text + new:
        return None
    if "/" in sign:
        # An anchored pattern is not followed, and the meaning of `&` in a replacement changed in bash 5.2.
        if text_of(operand).startswith(("#", "%")) and not next(it for it in operand if it.text).quoted:
            return None
        if any(not piece.quoted and re.search(r"[&\\]", piece.text) for piece in replacement):
            return None
        if not pattern.pattern:
            return text
        return pattern.sub(lambda found: new if found[0] or not text else "", text, count=1 if sign == "/" else 0)
    cuts = range(len(text) + 1) if sign in ("#", "%%") else range(len(text), -1, -1)
    if "#" in sign:
        return next((text[cut:] for cut in cuts if pattern.fullmatch(text, 0, cut)), text)
    return next((text[:cut] for cut in cuts if pattern.fullmatch(text, cut)), text)
