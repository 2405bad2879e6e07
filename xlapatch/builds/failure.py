"""Finds the first error in a build's log, and the patch that owns its line."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

from xlapatch.builds.diagnostics import Place, errors_in, plain
from xlapatch.carry.blame import owner_of, touching
from xlapatch.carry.verdicts import CarriedPatch
from xlapatch.errors import NETWORK, Unavailable
from xlapatch.system.trees import Tree

_IN_XLA = re.compile(r"(?:.*/)?external/xla[~+]?/(?:\./)?(.+)")
_BAZEL_ERROR = re.compile(r"ERROR: (?:(?P<path>[^:]+):(?P<line>\d+):\d+: )?")
_FROM_THE_ROOT = ("xla/", "third_party/tsl/")
_TAIL = 12
_BUILD_PY_GIVES_UP = "Traceback (most recent call last):"  # Bazel indents its own.
_NETWORK_FAILED = re.compile(
    r"Error downloading|Unknown host|Could not resolve host|Connection (reset|refused|timed out)|Read timed out"
    r"|unable to access '\w+://"
)
_SERVER_ANSWERED = re.compile(r"Checksum was|Error downloading.*returned 404|couldn't find remote ref|not our ref")
_MACHINE_LACKS = re.compile(
    r"No space left on device|Disk quota exceeded|returned (error: )?40[13]|UNAUTHENTICATED|PERMISSION_DENIED"
    r"|could not read (Username|Password)|Authentication failed"
)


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
    error = next(errors_in(log), None)
    text, places = (error.text, [error.place, *error.related]) if error else _bazel_error(log)
    if _MACHINE_LACKS.search(text) and (not error or "No space left" in text.partition("\n")[0]):
        return Failure(message, text, cause=Unavailable.cause)
    inside = [Place(path, place.line) for place in places if (path := _in_xla(place.path, root, patched))]
    for place in inside:
        file = patched.get(place.path)
        if file and (patch := owner_of(outcomes, place.path, place.line, file.data)):
            return Failure(message, text, place.path, place.line, patch, touching(outcomes, place.path))
    failure = Failure(message, text)
    if not error and _NETWORK_FAILED.search(text) and not _SERVER_ANSWERED.search(text):
        failure = replace(failure, cause=NETWORK)
    if inside:
        return replace(failure, path=inside[0].path, line=inside[0].line, touched_by=touching(outcomes, inside[0].path))
    return failure


def _bazel_error(log: Sequence[str]) -> tuple[str, list[Place]]:
    """Return Bazel's first error and the place that it names, or else the end of the log."""
    lines = [plain(line) for line in log]
    for index, line in enumerate(lines):
        if found := _BAZEL_ERROR.match(line):
            places = [Place(found["path"], int(found["line"]))] if found["path"] else []
            return "\n".join(takewhile(_BUILD_PY_GIVES_UP.__ne__, lines[index : index + _TAIL])), places
    return "\n".join(lines[-_TAIL:]), []


def _in_xla(path: str, root: Path, patched: Tree) -> str | None:
    if path.startswith(f"{root}/"):
        return path.removeprefix(f"{root}/")
    if found := _IN_XLA.fullmatch(path):
        return found[1]
    return path if path.startswith(_FROM_THE_ROOT) and patched.get(path) else None
