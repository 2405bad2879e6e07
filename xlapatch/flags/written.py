"""Finds the flags in a text that is not run here, such as a Dockerfile, or a command inside a string.

Nothing is evaluated. A text is searched for `NAME=VALUE`, and for runs of words that start with `--xla_`.
"""

import bisect
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xlapatch.flags import PASS_LISTS, UNKNOWN, VARIABLE

FLAG_START = "--xla_"
_LIBTPUS = re.compile(r"--xla_(tpu|sc|jf)_")
_EXPANSION = (
    r"\$?\{\{[^\n]{0,200}?\}\}|\$\(\([^()\n]*+\)\)|\$\([^()\n]*+\)|\$\{[^{}\n]*+\}|\$\w+"  # A template or a shell
    r"|(?<==)(?:\{[\w.]*\}|<[\w-]+>|%[sd]\b)"  # A value that is left to be filled in
)
_QUOTED = r""""(?>\\.|[^"\\])*+"|'[^']*+'"""
_WORD = rf"""(?>{_EXPANSION}|(?<==)(?:{_QUOTED})|[^ \t\r\n"'`;&|)\\])*+"""
# A word after a list's comma is taken with it, since it is most likely the rest of the list.
_FLAG = (
    rf"--(?:{'|'.join(PASS_LISTS)})={_WORD}(?>(?<=,) +\w{_WORD})*+|{FLAG_START}(?>{_EXPANSION}|[\w-])++(?:={_WORD})?"
)
_RUN = re.compile(rf"(?<!\w)(?:{_FLAG})(?>[ \t\r\n]++(?:{_FLAG}))*+", re.DOTALL)
_ASSIGNMENT = re.compile(
    rf"(?<![\w$])(?P<name>\w++)(?:(?P<sign>\+?=)|(?<=ENV {VARIABLE}) +)(?P<quoted>(?>{_QUOTED})++)?", re.DOTALL
)
_UNQUOTED_VALUE = re.compile(rf"{_WORD}(?>[ \t]++{FLAG_START}{_WORD}|(?<=,) +\w{_WORD})*+", re.DOTALL)
_QUOTED_STRING = re.compile(_QUOTED, re.DOTALL)
_ESCAPED_QUOTES = re.compile(r'\\"(.*?)\\"', re.DOTALL)
_DEFAULT = re.compile(rf"\$\{{\w+:?[-=+]([^{{}}]*{FLAG_START}[^{{}}]*)\}}")
_OWN_VALUE = re.compile(rf"\$(?:{VARIABLE}\b|\{{{VARIABLE}(?::?-)?\}}|\({VARIABLE}\))")


class Origin(NamedTuple):
    """Where a character of a value was written, as `file:line`."""

    where: str
    reason: str = ""
    """If the character is UNKNOWN, why that is."""
    quoted: bool = True
    """If it is not, a shell may split a word at it, or take it for a wildcard."""


@dataclass(frozen=True)
class WrittenText:
    """A text, with the origin of each of its characters."""

    text: str = ""
    origins: tuple[Origin, ...] = ()

    def __getitem__(self, part: slice) -> "WrittenText":
        return WrittenText(self.text[part], self.origins[part])

    def __add__(self, other: "WrittenText") -> "WrittenText":
        return WrittenText(self.text + other.text, self.origins + other.origins)

    @classmethod
    def at(cls, text: str, where: str, reason: str = "", *, quoted: bool = True) -> "WrittenText":
        return cls(text, (Origin(where, reason, quoted),) * len(text))

    @classmethod
    def of_file(cls, text: str, shown: str) -> "WrittenText":
        return cls.joined([cls.at(f"{line}\n", f"{shown}:{number}") for number, line in enumerate(text.split("\n"), 1)])

    @classmethod
    def joined(cls, parts: Sequence["WrittenText"]) -> "WrittenText":
        return cls("".join(part.text for part in parts), tuple(origin for part in parts for origin in part.origins))

    def where(self, offset: int = 0) -> str:
        return self.origins[offset].where

    def replacing(self, pattern: str | re.Pattern[str], new: str | int) -> "WrittenText":
        """Replace each match by a text, or by the group with that number."""
        parts, done = list[WrittenText](), 0
        for found in re.finditer(pattern, self.text):
            parts.append(self[done : found.start()])
            if isinstance(new, int):
                parts.append(self[found.start(new) : found.end(new)])
            else:
                parts.append(self.at(new, self.where(found.start())))
            done = found.end()
        return self.joined([*parts, self[done:]])


SPACED = WrittenText.at(f"{UNKNOWN} ", "")
"""A value that is not known, but to which a flag can safely be added."""


@dataclass(frozen=True)
class WrittenFlags:
    """Flags as a file has them. What is known only when the file runs is UNKNOWN."""

    value: WrittenText
    assigned_at: str = ""
    """Where they are put into XLA_FLAGS. It is empty if they go elsewhere, and so may be another program's."""
    is_appended: bool = False
    """Whether they are joined, with no space, to a value that XLA_FLAGS may have had before."""


class SourceLines:
    """Finds the lines of the flags in a string whose value a parser has given."""

    def __init__(self, text: str, shown: str) -> None:
        self._text, self._shown = text, shown
        self._starts = [0, *(found.end() for found in re.finditer("\n", text))]

    def place(self, line: int) -> str:
        return f"{self._shown}:{line}"

    def offset(self, line: int) -> int:
        if line > len(self._starts):
            return len(self._text)
        return self._starts[line - 1]

    def locate(self, value: str, start: int, end: int) -> WrittenText:
        """Place `value`, which the file spells between two offsets. Text belongs to the line of the name before it."""
        parts, done, place = [], 0, self.place(bisect.bisect_right(self._starts, start))
        for name in re.finditer(rf"{FLAG_START}\w*|{VARIABLE}", value):
            if (found := self._text.find(name[0], start, end)) >= 0:
                parts.append(WrittenText.at(value[done : name.start()], place))
                done, start = name.start(), found + len(name[0])
                place = self.place(bisect.bisect_right(self._starts, found))
        return WrittenText.joined([*parts, WrittenText.at(value[done:], place)])


def is_for_libtpu(name: str) -> bool:
    return "LIBTPU" in name.upper()


def is_libtpus(flags: str) -> bool:
    """Tell whether a text holds a flag that only libtpu defines. Its other flags are then for libtpu as well."""
    return bool(_LIBTPUS.search(flags))


def flags_in_value(name: str, value: WrittenText, place: str) -> Iterator[WrittenFlags]:
    """Find the flags in a value that is assigned to `name`."""
    if name == VARIABLE:
        yield WrittenFlags(value, place)
    elif not is_for_libtpu(name):
        yield from flags_in_commands(value)


def appended(earlier: WrittenText | None, more: WrittenText, place: str) -> WrittenFlags:
    """Make the flags that are added to XLA_FLAGS. `earlier` is its last value in this file, if it has had one."""
    if not more.text.startswith("-"):
        return WrittenFlags(more, place)
    if earlier is None or earlier.text.endswith(UNKNOWN):
        return WrittenFlags(more, place, is_appended=True)
    start = max(map(earlier.text.rfind, " \t\r\n")) + 1
    return WrittenFlags(earlier[start:] + more, place)


def with_unknowns(value: WrittenText) -> WrittenText:
    """Put UNKNOWN for what a shell, Docker or a template would expand. A default that holds flags is kept."""
    return value.replacing(_DEFAULT, 1).replacing(_EXPANSION, UNKNOWN)


def flags_in_text(text: str, shown: str) -> list[WrittenFlags]:
    return list(flags_in_commands(WrittenText.of_file(text, shown)))


def flags_in_commands(written: WrittenText) -> Iterator[WrittenFlags]:
    """Find the flags in shell commands, in a Dockerfile, or in any other text."""
    if FLAG_START not in written.text:
        return
    written = written.replacing(r"(?m)^[ \t]*#[^\n]*\n?|[ \t]# [^\n\"']{0,300}+$", "").replacing(r"\\\r?\n", "")
    text, done, at = written.text, 0, 0
    earlier: WrittenText | None = None  # The last value of XLA_FLAGS.
    leaves_a_space = False
    while found := _ASSIGNMENT.search(text, at):
        name, at = found["name"], found.end()
        if name != VARIABLE and not is_for_libtpu(name):
            at = found.end("name")  # Its value may be a command that sets XLA_FLAGS.
            continue
        value, at = _value_of(written, found)
        between = written[done : found.start()]
        yield from _runs(between)
        if _starts_another_branch(between.text):
            earlier = SPACED if leaves_a_space else None
        done = at
        if name == VARIABLE:
            place, own = written.where(found.start()), _OWN_VALUE.match(value.text)
            if own:
                value = value[own.end() :]
            flags = WrittenFlags(with_unknowns(value), place)
            if own or found["sign"] == "+=":
                flags = appended(earlier, flags.value, place)
            earlier = flags.value
            leaves_a_space |= earlier.text.endswith(" ")
            yield flags
    yield from _runs(written[done:])


def _starts_another_branch(commands: str) -> bool:
    """Tell whether the commands before and after these may never both run. A Dockerfile's stage is a branch too."""
    words = set(re.findall(r"(?m)\b(?:else|elif|fi|then)\b|;;|^\}|^FROM\b", commands))
    return words not in (set(), {"fi"}, {"then"})


def _value_of(written: WrittenText, assignment: re.Match[str]) -> tuple[WrittenText, int]:
    """Return the value of an assignment without its quotes, and the offset after it."""
    text, start = written.text, assignment.end()
    if assignment["quoted"]:
        strings = _QUOTED_STRING.finditer(text, *assignment.span("quoted"))
        value = WrittenText.joined([written[string.start() + 1 : string.end() - 1] for string in strings])
        return value.replacing(r'\\(["$])', 1), start
    if escaped := _ESCAPED_QUOTES.match(text, start):  # It is inside another string.
        return written[slice(*escaped.span(1))], escaped.end()
    # With no quotes, as in a Compose file, the value lasts as long as XLA's flags follow each other.
    run = _UNQUOTED_VALUE.match(text, start)
    assert run  # It may be empty.
    return written[start : run.end()], run.end()


def _runs(written: WrittenText) -> Iterator[WrittenFlags]:
    for run in _RUN.finditer(written.text):
        if not is_libtpus(run[0]):
            value = with_unknowns(written[slice(*run.span())])
            # The punctuation of a sentence, or the end of `${NAME:-default}`, is no part of the last flag.
            yield WrittenFlags(value[: len(value.text.rstrip(".,:}]"))])
