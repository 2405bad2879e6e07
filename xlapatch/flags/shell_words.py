"""Holds a shell's variables, expands its words, and decides its tests, as far as reading tells.

Each piece of a value keeps the line that wrote it. What is not certain becomes an unknown piece that says why.
"""

import abc
import contextlib
import copy
import itertools
import operator
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from xlapatch.errors import BadInput
from xlapatch.flags.arguments import FILE_BYTES, UNKNOWN, VARIABLE
from xlapatch.flags.shell_syntax import ASSIGNMENT, ShellScript, ShellWord, WordPart, assigned_in, calculate

_STEPS = 1_000_000
_PIECES = 100_000
_FILE_TESTS = {"-e": os.path.exists, "-f": os.path.isfile, "-d": os.path.isdir}
_COMPARISONS = {f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_BASHS_OWN = re.compile(
    r"BASH(_\w+|OPTS|PID)?|COMP_WORDBREAKS|DIRSTACK|EPOCH(REALTIME|SECONDS)|E?UID|FUNCNAME|GROUPS|HISTCMD|IFS|LINENO"
    r"|OLDPWD|OPT(ERR|IND)|PIPESTATUS|PPID|PS[1-4]|S?RANDOM|SECONDS|SHELLOPTS|SHLVL|_|[^A-Za-z_]"
)
_SET_BY_BASH_IF_ABSENT = ("HOSTNAME", "HOSTTYPE", "MACHTYPE", "OSTYPE", "SHELL", "TERM")


@dataclass(frozen=True)
class ValuePiece:
    """A piece of a value, with the line that wrote it. If its text is UNKNOWN, `reason` says why."""

    text: str
    where: str = ""
    quoted: bool = True
    reason: str = ""


ShellValue = tuple[ValuePiece, ...]


def text_of(value: Iterable[ValuePiece]) -> str:
    return "".join(piece.text for piece in value)


def unknown_piece(written: str, where: str, why: str = "is known only when the profile runs") -> ValuePiece:
    shown = written.strip().partition("\n")[0][:60]
    if shown != written.strip():
        shown += " ..."
    return ValuePiece(UNKNOWN, where, reason=f"`{shown}` {why}")


class ShellVariables:
    """The variables of a shell. `touched` has the last `file:line` that set, exported or unset each."""

    def __init__(self, start: Mapping[str, str]) -> None:
        self.values: dict[str, ShellValue | None] = {name: (ValuePiece(text),) for name, text in start.items()}
        self.exported = set(start)
        self.touched: dict[str, str] = {}
        self.options: set[str] = set()
        self.declared: dict[str, ValuePiece] = {}  # These may have an attribute that changes what is assigned.
        self.doubt: ValuePiece | None = None  # Why the current statement may not run.
        self.lost: ValuePiece | None = None  # Why a variable that was never set may have a value.

    @property
    def environment(self) -> dict[str, str]:
        values = {name: value for name, value in self.values.items() if name in self.exported}
        return {name: text_of(value) for name, value in values.items() if value is not None}

    def copy(self) -> "ShellVariables":
        other = copy.copy(self)
        vars(other).update({name: copy.copy(value) for name, value in vars(self).items()})
        return other

    def get(self, name: str, where: str) -> ShellValue | None:
        if _BASHS_OWN.fullmatch(name) or (name in _SET_BY_BASH_IF_ABSENT and name not in self.values):
            return (unknown_piece(f"${name}", where),)
        if self.lost and name not in self.values:
            return (self.lost,)
        return self.values.get(name)

    def assign(self, name: str, value: ShellValue | None, where: str) -> None:
        """Set a variable, or unset it with None. In doubt, only a start that both values share stays known."""
        old = self.get(name, where) or ()
        if doubt := self.doubt or self.declared.get(name):
            if value and value[: len(old)] == old:
                blanks = itertools.takewhile(lambda piece: piece.text.isspace(), value[len(old) :])
                value = (*old, *blanks, doubt)
            else:
                value = (doubt,)
        self.values[name], self.touched[name] = value, where
        if value is None:
            self.exported.discard(name)
        elif "allexport" in self.options:
            self.exported.add(name)

    def forget(self, names: Iterable[str], why: ValuePiece) -> None:
        with self.in_doubt(why):
            for name in names:
                self.assign(name, None, why.where)

    def lose_track(self, why: ValuePiece) -> None:
        """Make every variable unknown. The flags that were written so far are kept, since they are worth checking."""
        flags = self.values.get(VARIABLE) or ()
        if not flags:
            flags = (why,)
        elif flags[-1] is not self.lost:
            flags = (*flags, ValuePiece(" "), why)
        self.values = {**dict.fromkeys(self.values, (why,)), VARIABLE: flags}
        self.lost = flags[-1]

    @contextlib.contextmanager
    def in_doubt(self, why: ValuePiece | None) -> Iterator[None]:
        outer, self.doubt = self.doubt, self.doubt or why
        try:
            yield
        finally:
            self.doubt = outer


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
        value = self._value_of(name, where)
        text = text_of(value or ())
        is_missing = value is None or (":" in part.operator and not text)
        if sign in ("-", "=", "+", "?") and set(text) == {UNKNOWN}:  # It may be missing or not.
            with self.variables.in_doubt(unknown_piece(f"${name}", where)):
                self._expand(part.operand)
        elif (sign, is_missing) in (("-", True), ("+", False)):
            return self._expand(part.operand)
        elif sign == "=" and is_missing:
            self.variables.assign(name, self._expand(part.operand), where)
            value = self.variables.get(name, where)
        elif is_missing and (sign == "?" or (sign != "+" and "nounset" in self.variables.options)):
            value = (unknown_piece(f"${name}", where, "is not set, and bash would stop there"),)
            if not self.variables.doubt:
                self._caveats += value
        elif sign.startswith(("#", "%", "/")) and value is not None:
            value = (self._edited(text, part),)
        return bounded(tuple(replace(piece, quoted=part.quoted or bool(piece.reason)) for piece in value or ()), where)

    def _value_of(self, name: str, where: str) -> ShellValue | None:
        if name == "BASH_SOURCE":
            return (ValuePiece(self._script.path, where),)
        if name != "PWD" or name in self.variables.touched:
            return self.variables.get(name, where)
        if self._folder:
            return (ValuePiece(self._folder, where),)
        return (unknown_piece("$PWD", where),)

    def _edited(self, text: str, part: WordPart) -> ValuePiece:
        """Work out `${text#operand}`, `${text%operand}`, `${text/operand/replacement}` or their doubled forms."""
        operand, replacement = self._expand(part.operand), self._expand(part.replacement)
        if "/" in part.operator:
            edited = _replaced(text, operand, replacement, everywhere=part.operator == "//")
        else:
            edited = _trimmed(text, part.operator, operand)
        if edited is None:
            return unknown_piece(f"${{{part.text}{part.operator}...}}", part.where)
        return ValuePiece(edited, part.where)

    def _test(self, values: Sequence[ShellValue], where: str, *, is_double: bool) -> bool | None:
        """Decide one test of `[ ]`, or of `[[ ]]`, which has patterns and arithmetic."""
        words = [text_of(value) for value in values]
        if UNKNOWN in "".join(words):
            return None
        match words:
            case [] | [_]:
                return any(words)
            case [left, "=" | "==" | "!=" as sign, right]:
                pattern = _pattern(values[2]) if is_double else re.compile(re.escape(right))
                return pattern and bool(pattern.fullmatch(left)) != (sign == "!=")
            case [left, sign, right] if sign in _COMPARISONS:
                one, other = (self._calculate(word, where) if is_double else _integer(word) for word in (left, right))
                if one is not None and other is not None:
                    return bool(_COMPARISONS[sign](one, other))
            case ["!", *_]:
                return negated(self._test(values[1:], where, is_double=is_double))
            case ["-n" | "-z" as sign, word]:
                return bool(word) == (sign == "-n")
            case [sign, path] if sign in _FILE_TESTS and self._folder and not self._files_may_differ:
                return bool(path) and _FILE_TESTS[sign](os.path.join(self._folder, path))
        return None


def negated(status: bool | None) -> bool | None:
    return None if status is None else not status


def bounded(value: ShellValue, where: str) -> ShellValue:
    if len(value) > _PIECES or len(text_of(value)) > FILE_BYTES:
        raise BadInput("a value is too long", "Look for a variable that repeats itself.", where)
    return value


def _integer(word: str) -> int | None:
    if re.fullmatch(r" *[-+]?[0-9]{1,18} *", word):
        return int(word)
    return None


def _pattern(value: ShellValue) -> re.Pattern[str] | None:
    """Translate a shell pattern, if it has no wildcards but `*` and `?`."""
    translated = []
    for piece in value:
        if piece.reason or (not piece.quoted and re.search(r"[\[(\\]", piece.text)):
            return None
        escaped = re.escape(piece.text)
        if not piece.quoted:
            escaped = escaped.replace(r"\*", ".*").replace(r"\?", ".")
        translated.append(escaped)
    return re.compile("".join(translated), re.DOTALL)


def _replaced(text: str, operand: ShellValue, replacement: ShellValue, *, everywhere: bool) -> str | None:
    pattern, new = _pattern(operand), text_of(replacement)
    if not pattern or UNKNOWN in text + new:
        return None
    # An anchored pattern is not followed, and the meaning of `&` in a replacement changed in bash 5.2.
    if text_of(operand).startswith(("#", "%")) and not next(piece for piece in operand if piece.text).quoted:
        return None
    if any(not piece.quoted and re.search(r"[&\\]", piece.text) for piece in replacement):
        return None
    if not pattern.pattern:
        return text
    # Unlike bash, `re` also finds an empty match after the last one.
    return pattern.sub(lambda found: new if found[0] or not text else "", text, count=int(not everywhere))


def _trimmed(text: str, sign: str, operand: ShellValue) -> str | None:
    if not text:
        return text
    pattern = _pattern(operand)
    if not pattern or UNKNOWN in text:
        return None
    cuts = list(range(len(text) + 1))
    if sign in ("##", "%"):  # The longest start and the shortest end are found from the right.
        cuts.reverse()
    if "#" in sign:
        return next((text[cut:] for cut in cuts if pattern.fullmatch(text, 0, cut)), text)
    return next((text[:cut] for cut in cuts if pattern.fullmatch(text, cut)), text)
