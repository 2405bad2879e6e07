"""Finds the first error in the output of clang, gcc, nvcc or Bazel, and the patch that owns its line."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from xlapatch.carry.blame import owner_of, touching
from xlapatch.carry.verdicts import CarriedPatch
from xlapatch.errors import NETWORK, Unavailable
from xlapatch.system.processes import TAIL_LINES
from xlapatch.system.trees import Tree

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_PLACE = r"(?P<path>[^\s:][^:]*?)(?::(?P<line>\d+)(?::\d+)?|\((?P<nvcc_line>\d+)\))"
_MESSAGE = re.compile(
    rf"{_PLACE}: +(?P<kind>(?:fatal |catastrophic )?error|warning|note|required|in )[^:]*:? ?(?P<text>.*)"
)
_INCLUDED = re.compile(rf"^(?:In file included| +) from {_PLACE}[:,]$")
_MOST_LINES = 30
_IN_XLA = re.compile(r"(?:.*/)?external/xla[~+]?/(?:\./)?(.+)")
_BAZEL_ERROR = re.compile(r"ERROR: (?:(?P<path>[^:]+):(?P<line>\d+):\d+: )?")
_FROM_THE_ROOT = ("xla/", "third_party/tsl/")
_BUILD_PY_GIVES_UP = "\nTraceback (most recent call last):"  # Bazel indents its own.
_NETWORK_FAILED = re.compile(
    r"Error downloading|Unknown host|Could not resolve host|Connection (reset|refused|timed out)|Read timed out"
    r"|unable to access '\w+://"
)
_SERVER_ANSWERED = re.compile(r"Checksum was|Error downloading.*returned 404|couldn't find remote ref|not our ref")
_MACHINE_LACKS = re.compile(
    r"No space left on device|Disk quota exceeded|returned (error: )?40[13]|UNAUTHENTICATED|PERMISSION_DENIED"
    r"|could not read (Username|Password)|Authentication failed"
)


class Place(NamedTuple):
    path: str
    line: int


class Diagnostic(NamedTuple):
    places: list[Place]
    """Where the error is, and then what led there, nearest first: instantiations, macro uses and notes, includes."""
    message: str
    text: str
    """The error with its excerpt and notes."""


@dataclass(frozen=True)
class Failure:
    message: str
    text: str = ""
    """The error as it was printed."""
    path: str | None = None
    """In the XLA checkout."""
    line: int | None = None
    patch: str | None = None
    touched_by: tuple[str, ...] = ()
    cause: str = "build"
    """`network` if Bazel could not reach something, and `unavailable` if it lacked disk space or credentials."""


def explain(message: str, log: Sequence[str], root: Path, patched: Tree, outcomes: Sequence[CarriedPatch]) -> Failure:
    """Find the first error in `log`. `root` is the checkout, and `patched` its files as the compiler saw them."""
    if error := first_error(log):
        text, places = error.text, error.places
        machine_lacks = "No space left on device" in error.message
    else:
        text, places = _bazel_error(log)
        machine_lacks = bool(_MACHINE_LACKS.search(text))
    if machine_lacks:
        return Failure(message, text, cause=Unavailable.cause)
    inside = [Place(path, line) for printed, line in places if (path := _in_xla(printed, root, patched))]
    for path, line in inside:
        file = patched.get(path)
        if file and (patch := owner_of(outcomes, path, line, file.data)):
            return Failure(message, text, path, line, patch, touching(outcomes, path))
    failure = Failure(message, text)
    if inside:
        path, line = inside[0]
        failure = Failure(message, text, path, line, touched_by=touching(outcomes, path))
    if not error and _NETWORK_FAILED.search(text) and not _SERVER_ANSWERED.search(text):
        return replace(failure, cause=NETWORK)
    return failure


def first_error(output: Sequence[str]) -> Diagnostic | None:
    """Find a compiler's first error. gcc tells what led to it before the error, and clang after."""
    leading: list[Place] = []
    lines = map(plain, output)
    for line in lines:
        message = _MESSAGE.fullmatch(line)
        if not message:
            leading += map(_place, _INCLUDED.finditer(line))
        elif message["kind"].endswith("error"):
            shown = [line, *takewhile(_goes_on, lines)]
            notes = map(_place, filter(None, map(_MESSAGE.fullmatch, shown[1:])))
            text = "\n".join(line for line in shown[:_MOST_LINES] if not _INCLUDED.match(line))
            return Diagnostic([_place(message), *notes, *reversed(leading)], message["text"], text)
        elif message["kind"] == "warning":
            leading = []
        elif message["kind"] != "note":
            leading.append(_place(message))
    return None


def _goes_on(line: str) -> bool:
    """Return True if a line still belongs to the error above it: an excerpt, a note, or the way to a note."""
    if message := _MESSAGE.fullmatch(line):
        return message["kind"] == "note"
    return line.startswith(" ") or bool(_INCLUDED.match(line))


def plain(line: str) -> str:
    """Return a line without its colours."""
    return _COLOUR.sub("", line).rstrip()


def _place(match: re.Match[str]) -> Place:
    return Place(match["path"], int(match["line"] or match["nvcc_line"]))


def _bazel_error(log: Sequence[str]) -> tuple[str, list[Place]]:
    """Return Bazel's first error and the place that it names, or else the end of the log."""
    lines = [plain(line) for line in log]
    for index, line in enumerate(lines):
        if found := _BAZEL_ERROR.match(line):
            text = "\n".join(lines[index : index + TAIL_LINES]).partition(_BUILD_PY_GIVES_UP)[0]
            if found["path"]:
                return text, [Place(found["path"], int(found["line"]))]
            return text, []
    return "\n".join(lines[-TAIL_LINES:]), []


def _in_xla(path: str, root: Path, patched: Tree) -> str | None:
    if path.startswith(f"{root}/"):
        return path.removeprefix(f"{root}/")
    if found := _IN_XLA.fullmatch(path):
        return found[1]
    if path.startswith(_FROM_THE_ROOT) and patched.get(path):
        return path
    return None
