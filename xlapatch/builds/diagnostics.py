"""Finds the errors in the output of clang, gcc and nvcc."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_PLACE = r"(?P<path>[^\s:][^:]*?)(?::(?P<line>\d+)(?::\d+)?|\((?P<nvcc_line>\d+)\))"
_MESSAGE = re.compile(
    rf"{_PLACE}: +(?P<kind>(?:fatal |catastrophic )?error|warning|note|required|in )[^:]*:? ?(?P<text>.*)"
)
_INCLUDED = re.compile(rf"(?:In file included| +) from {_PLACE}[:,]$")
_MOST_LINES = 30


@dataclass(frozen=True)
class Place:
    path: str
    """As the compiler printed it."""
    line: int


@dataclass(frozen=True)
class Diagnostic:
    place: Place
    message: str
    text: str
    """The error with its excerpt and notes."""
    related: tuple[Place, ...] = ()
    """What led there, nearest first: instantiations, macro uses and notes, then includes."""


def errors_in(output: Iterable[str]) -> Iterator[Diagnostic]:
    """The errors in the lines of `output`, in order."""
    leading: list[Place] = []  # gcc tells what led to an error before it, and clang after.
    error: re.Match[str] | None = None
    shown: list[str] = []
    notes: list[Place] = []
    led: list[Place] = []
    for line in (*map(plain, output), ""):
        found = _MESSAGE.fullmatch(line)
        kind = found["kind"] if found else ""
        included = _INCLUDED.match(line)
        if error and (kind == "note" or (not found and not included and line.startswith(" "))):
            shown.append(line)
            notes += [_place(found)] if found else []
            continue
        if error and not included:
            yield Diagnostic(_place(error), error["text"], "\n".join(shown[:_MOST_LINES]), (*notes, *led))
            error = None
        if found and kind.endswith("error"):
            error, shown, notes, led, leading = found, [line], [], leading[::-1], []
        elif kind == "warning":
            leading = []
        elif step := included or (found if kind != "note" else None):
            leading.append(_place(step))


def plain(line: str) -> str:
    return _COLOUR.sub("", line).rstrip()


def _place(match: re.Match[str]) -> Place:
    return Place(match["path"], int(match["line"] or match["nvcc_line"]))
