"""Holds a shell's variables, expands its words, and decides its tests, as far as reading tells.

Each character of a value keeps the line that wrote it. What is not certain becomes UNKNOWN, with the reason.
"""

import abc
import contextlib
import copy
import itertools
import operator
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Self

from tree_sitter import Node

from xlapatch.errors import BadInput
from xlapatch.flags import FILE_BYTES, UNKNOWN, VARIABLE
from xlapatch.flags.shell_syntax import ASSIGNMENT, NAME, PLAIN_ARITHMETIC, Cursor, ShellScript, assigned_in, calculate
from xlapatch.flags.written import Origin, WrittenText

_STEPS = 1_000_000
_PLAIN_PARAMETER = rf"\$({NAME}|[-0-9#?@*!$])"
_BRACED_PARAMETER = rf"\$\{{({NAME})(?:(?<=BASH_SOURCE)\[0\])?(:?[-=+?]|##?|%%?|//?|(?=\}}))"
_ESCAPES = {"n": "\n", "t": "\t"}
_WILDCARDS = {"*": ".*", "?": "."}
_FILE_TESTS = {"-e": os.path.exists, "-f": os.path.isfile, "-d": os.path.isdir}
_COMPARISONS = {f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_BASHS_OWN = re.compile(
    r"BASH(_\w+|OPTS|PID)?|COMP_WORDBREAKS|DIRSTACK|EPOCH(REALTIME|SECONDS)|E?UID|FUNCNAME|GROUPS|HISTCMD|IFS|LINENO"
    r"|OLDPWD|OPT(ERR|IND)|PIPESTATUS|PPID|PS[1-4]|S?RANDOM|SECONDS|SHELLOPTS|SHLVL|_|[^A-Za-z_]"
)
_SET_BY_BASH_IF_ABSENT = ("HOSTNAME", "HOSTTYPE", "MACHTYPE", "OSTYPE", "SHELL", "TERM")


class ShellWord(NamedTuple):
    written: str
    where: str
    value: WrittenText


def unknown(written: str, where: str, why: str = "is known only when the profile runs") -> WrittenText:
    """Return the value that stands for a piece of the script which is not worked out."""
    shown = written.strip().partition("\n")[0][:60]
    if shown != written.strip():
        shown += " ..."
    return WrittenText.at(UNKNOWN, where, f"`{shown}` {why}")


class ShellVariables:
    """The variables of a shell. `touched` has the last `file:line` that set, exported or unset each."""

    def __init__(self, start: Mapping[str, str]) -> None:
        self.values: dict[str, WrittenText | None] = {name: WrittenText.at(text, "") for name, text in start.items()}
        self.exported = set(start)
        self.touched: dict[str, str] = {}
        self.options = {"a": False, "u": False}  # Those of `set`, by their letters.
        self.declared: dict[str, WrittenText] = {}  # These may have an attribute that changes what is assigned.
        self.doubt: WrittenText | None = None  # Why the current statement may not run.
        self.lost: WrittenText | None = None  # Why a variable that was never set may have a value.

    @property
    def environment(self) -> dict[str, str]:
        return {name: value.text for name, value in self.values.items() if value and name in self.exported}

    def copy(self) -> Self:
        other = copy.copy(self)
        vars(other).update({name: copy.copy(value) for name, value in vars(self).items()})
        return other

    def get(self, name: str, where: str) -> WrittenText | None:
        if _BASHS_OWN.fullmatch(name) or (name in _SET_BY_BASH_IF_ABSENT and name not in self.values):
            return unknown(f"${name}", where)
        return self.values.get(name, self.lost)

    def assign(self, name: str, value: WrittenText | None, where: str) -> None:
        """Set a variable, or unset it with None. In doubt, only a start that both values share stays known."""
        if value and len(value.text) > FILE_BYTES:
            raise BadInput("a value is too long", "Look for a variable that repeats itself.", where)
        if doubt := self.doubt or self.declared.get(name):
            old = self.get(name, where) or WrittenText()
            if value and value.text.startswith(old.text):
                added = value.text[len(old.text) :].lstrip()
                doubt = value[: len(value.text) - len(added)] + doubt
            value = doubt
        self.values[name], self.touched[name] = value, where
        if value is None:
            self.exported.discard(name)
        elif self.options["a"]:
            self.exported.add(name)

    def forget(self, names: Iterable[str], why: WrittenText) -> None:
        with self.in_doubt(why):
            for name in names:
                self.assign(name, None, why.where())

    def lose_track(self, why: WrittenText) -> None:
        """Make every variable unknown. The flags that were written so far are kept, since they are worth checking."""
        flags = self.values.get(VARIABLE)
        if not flags or not flags.text:
            flags = why
        elif flags[-1:] != self.lost:
            flags += WrittenText.at(" ", why.where()) + why
        self.values = {**dict.fromkeys(self.values, why), VARIABLE: flags}
        self.lost = flags[-1:]

    @contextlib.contextmanager
    def in_doubt(self, why: WrittenText | None) -> Iterator[None]:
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
        self._caveats = WrittenText()  # The unknowns that limit the check of XLA_FLAGS without being part of it.
        self._script = ShellScript("", "", "")
        self._files_may_differ = False
        self._steps = itertools.count()

    def _spend(self, where: str) -> None:
        if next(self._steps) > _STEPS:
            raise BadInput("the profile takes too long to read", "Look for a file that is sourced many times.", where)

    def _subshell(self) -> Self:
        subshell = copy.copy(self)
        subshell.variables = self.variables.copy()
        return subshell

    @abc.abstractmethod
    def _substitute(self, node: Node) -> str | None:
        """Return what a command substitution prints, if that is known."""

    def _words(self, command: Node) -> Iterator[ShellWord]:
        """Expand the words of a simple command or a test, one at a time. Its redirections are left out."""
        skipped = {child.start_byte: child.end_byte for child in command.children if child.type.endswith("redirect")}
        cursor = Cursor(self._script, command.start_byte, command.end_byte)
        while (start := cursor.at) < cursor.limit:
            if start in skipped:
                cursor.at = skipped[start]
            elif not cursor.take("[ \t\n]"):
                value = self._expand(cursor, " \t\n")
                yield ShellWord(self._script.text[start : cursor.at - 1], self._script.where(start), value)

    def _fields(self, word: ShellWord, is_declaration: bool) -> list[WrittenText]:
        """Split a command's word at the blanks that are not quoted."""
        if is_declaration and ASSIGNMENT.match(word.written):
            return [word.value]
        bare = unquoted(word.value)
        has_own_separators = "IFS" in self.variables.touched and "$" in word.written and bare.strip("_")
        if re.search(r"[*?]|\[.*\]|\{.*(,|\.\.).*\}", bare) or has_own_separators:
            return [unknown(word.written, word.where)]
        if not bare and word.written.strip("'\"") != word.written:  # An empty word counts if it has quotes.
            return [word.value]
        return [word.value[field.start() : field.end()] for field in re.finditer("[^ \t\n]+", bare)]

    def _expand(self, cursor: Cursor, ends: str, *, quoted: bool = False) -> WrittenText:
        """Expand the text up to the cursor's limit or one of the characters in `ends`, and move one past that."""
        text, start, parts = self._script.text, cursor.at, []
        assignment = ASSIGNMENT.match(text, start)
        while (at := cursor.at) < cursor.limit and text[at] not in ends:
            where = cursor.where
            self._spend(where)
            starts_path = at == start or (assignment and (at == assignment.end() or text[at - 1] == ":"))
            if quoted or not starts_path or text[at] != "~":
                parts.append(self._part(cursor, ends, quoted))
            elif cursor.take(f"~(?![^/:{ends}])"):
                parts.append(self._read("HOME", where))
            else:  # Another user's home.
                cursor.at += 1
                parts.append(unknown("~", where))
        cursor.at += 1
        return WrittenText.joined(parts)

    def _part(self, cursor: Cursor, ends: str, quoted: bool) -> WrittenText:
        """Expand the next string, escape, expansion or run of text."""
        start, where = cursor.at, cursor.where
        if cursor.take('"'):
            return self._expand(cursor, '"', quoted=True)
        if found := cursor.take(rf'\\([$`"\\{ends}])' if quoted else r"\\(.)"):
            return WrittenText.at(found[1], where)
        if found := cursor.take(_PLAIN_PARAMETER):
            return self._read(found[1], where, quoted)
        if found := cursor.take(_BRACED_PARAMETER):
            return self._braced(found[1], found[2], cursor, quoted)
        if not quoted and (found := cursor.take("'([^']*)'")):
            return WrittenText(found[1], tuple(Origin(self._script.where(at)) for at in range(*found.span(1))))
        if not quoted and (found := cursor.take(r"""\$'((?:[^'\\]|\\[nt\\'"])*)'""")):
            return WrittenText.at(re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), found[1]), where)
        if (text := self._evaluate(cursor, quoted)) is None:
            return unknown(self._script.text[start : cursor.at], where)
        return WrittenText.at(text, where, quoted=quoted)

    def _evaluate(self, cursor: Cursor, quoted: bool) -> str | None:
        """Take `$(( ))`, `$( )` or a run of text, and return its value. Any other expansion gives None."""
        start, where = cursor.at, cursor.where
        if cursor.take(r"\$\(|`") or (not quoted and cursor.take(r"[<>]\(")):
            node = self._script.node_at(start).parent or self._script.root
            plain = PLAIN_ARITHMETIC.match(self._script.text, start)  # The parser saw it masked.
            if plain or node.type == "arithmetic_expansion":
                cursor.at = plain.end() if plain else node.end_byte
                expression = self._expand(Cursor(self._script, start + 3, cursor.at - 2), "", quoted=True)
                number = self._calculate(expression.text, where)
                return None if number is None else str(number)
            cursor.at = node.end_byte if node.type.endswith("substitution") else cursor.limit
            return self._substitute(node)
        if cursor.take(r"\$\{"):
            self._expand(cursor, "}")
            return None
        if cursor.take(r"\$\[.*") or (not quoted and cursor.take(r"""\$'([^'\\]|\\.)*'|(\$"|[(']).*""")):
            return None
        run = cursor.take(r"\w+|.")
        return run and run[0]

    def _calculate(self, expression: str, where: str) -> int | None:
        self._spend(where)
        self.variables.forget(assigned_in(expression), unknown(expression.replace(UNKNOWN, "..."), where))
        if UNKNOWN in expression:
            return None
        return calculate(expression, lambda name: self._calculate(self._read(name, where).text, where))

    def _value_of(self, name: str, where: str) -> WrittenText | None:
        if name == "BASH_SOURCE":
            return WrittenText.at(self._script.path, where)
        if name != "PWD" or name in self.variables.touched:
            return self.variables.get(name, where)
        if self._folder:
            return WrittenText.at(self._folder, where)
        return unknown("$PWD", where)

    def _read(self, name: str, where: str, quoted: bool = True) -> WrittenText:
        """Expand `$name`. What came from the environment is taken to be written here."""
        if value := self._value_of(name, where):
            origins = (Origin(origin.where or where, origin.reason, quoted) for origin in value.origins)
            return WrittenText(value.text, tuple(origins))
        if self.variables.options["u"]:
            return self._missing(name, where)
        return WrittenText()

    def _missing(self, name: str, where: str) -> WrittenText:
        why = unknown(f"${name}", where, "is not set, and bash would stop there")
        if not self.variables.doubt:
            self._caveats += why
        return why

    def _braced(self, name: str, sign: str, cursor: Cursor, quoted: bool) -> WrittenText:
        """Expand `${name}` or one of its kin. The cursor is just past the sign, such as `:-` or `##`."""
        where = cursor.where
        value = self._value_of(name, where)
        is_missing = not value or (":" in sign and not value.text)
        sign = sign.lstrip(":")
        if value and sign.startswith(("#", "%", "/")):
            edited = self._edited(value.text, sign, cursor)
            if edited is None:
                return unknown(f"${{{name}{sign}...}}", where)
            return WrittenText.at(edited, where, quoted=quoted)
        if value and set(value.text) == {UNKNOWN}:  # It may be missing or not.
            with self.variables.in_doubt(unknown(f"${name}", where)):
                self._expand(cursor, "}", quoted=quoted)
        elif sign not in ("-", "=", "+", "?") or is_missing == (sign == "+"):
            self._subshell()._expand(cursor, "}", quoted=quoted)  # The operand is not used, and must change nothing.
            if sign == "+":
                return WrittenText()
        else:
            operand = self._expand(cursor, "}", quoted=quoted)
            if sign == "?":
                return self._missing(name, where)
            if sign != "=":
                return operand
            self.variables.assign(name, operand, where)
        return self._read(name, where, quoted)

    def _edited(self, text: str, sign: str, cursor: Cursor) -> str | None:
        """Work out `${text#pattern}`, `${text%pattern}`, `${text/pattern/replacement}` or their doubled forms."""
        if "/" not in sign:
            return _trimmed(text, sign, self._expand(cursor, "}"))
        operand, replacement = self._expand(cursor, "/}"), WrittenText()
        if self._script.text[cursor.at - 1] == "/":
            replacement = self._expand(cursor, "}")
        return _replaced(text, operand, replacement, everywhere=sign == "//")

    def _test(self, values: Sequence[WrittenText], where: str, *, is_double: bool) -> bool | None:
        """Decide one test of `[ ]`, or of `[[ ]]`, which has patterns and arithmetic."""
        words = [value.text for value in values]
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


def unquoted(value: WrittenText) -> str:
    """Return the text with `_` for each quoted character, which leaves those that may mean something to a shell."""
    return "".join("_" if origin.quoted else char for char, origin in zip(value.text, value.origins, strict=True))


def _integer(word: str) -> int | None:
    if re.fullmatch(r" *[-+]?[0-9]{1,18} *", word):
        return int(word)
    return None


def _pattern(value: WrittenText) -> re.Pattern[str] | None:
    """Translate a shell pattern, if it is known and has no wildcards but `*` and `?`."""
    bare = unquoted(value)
    if UNKNOWN in value.text or re.search(r"[\[(\\]", bare):
        return None
    translated = (_WILDCARDS.get(sign, re.escape(char)) for char, sign in zip(value.text, bare, strict=True))
    return re.compile("".join(translated), re.DOTALL)


def _replaced(text: str, operand: WrittenText, replacement: WrittenText, *, everywhere: bool) -> str | None:
    pattern, new = _pattern(operand), replacement.text
    if not pattern or UNKNOWN in text + new:
        return None
    # An anchored pattern is not followed, and the meaning of `&` in a replacement changed in bash 5.2.
    if unquoted(operand).startswith(("#", "%")) or re.search(r"[&\\]", unquoted(replacement)):
        return None
    if not pattern.pattern:
        return text
    # Unlike bash, `re` also finds an empty match after the last one.
    return pattern.sub(lambda found: new if found[0] or not text else "", text, count=int(not everywhere))


def _trimmed(text: str, sign: str, operand: WrittenText) -> str | None:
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
