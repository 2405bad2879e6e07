"""Finds the first error in a build's log, and the patch that owns its line."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from xlapatch.builds.diagnostics import Place, errors_in, plain
from xlapatch.carry.blame.owners import owner_of, touching
from xlapatch.carry.verdicts import CarriedPatch
from xlapatch.system.trees import Tree

_IN_XLA = re.compile(r"(?:.*/)?external/xla[~+]?/(?:\./)?(.+)")
_BAZEL_ERROR = re.compile(r"ERROR: (?:(?P<path>[^:]+):(?P<line>\d+):\d+: )?")
_FROM_THE_ROOT = ("xla/", "third_party/tsl/")
_TAIL = 12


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


def explain(message: str, log: Sequence[str], root: Path, patched: Tree, outcomes: Sequence[CarriedPatch]) -> Failure:
    """Find the first error in `log`. `root` is the checkout, and `patched` its files as the compiler saw them."""
    text, places = _first_error(log)
    inside = [Place(path, place.line) for place in places if (path := _in_xla(place.path, root, patched))]
    for place in inside:
        file = patched.get(place.path)
        if file and (patch := owner_of(outcomes, place.path, place.line, file.data)):
            return Failure(message, text, place.path, place.line, patch, touching(outcomes, place.path))
    if inside:
        return Failure(message, text, inside[0].path, inside[0].line, None, touching(outcomes, inside[0].path))
    return Failure(message, text)


def _first_error(log: Sequence[str]) -> tuple[str, Sequence[Place]]:
    """The compiler's, or else Bazel's, or else the end of the log."""
    if error := next(errors_in(log), None):
        return error.text, (error.place, *error.related)
    lines = [plain(line) for line in log]
    for index, line in enumerate(lines):
        if found := _BAZEL_ERROR.match(line):
            places = [Place(found["path"], int(found["line"]))] if found["path"] else []
            return "\n".join(lines[index : index + _TAIL]), places
    return "\n".join(lines[-_TAIL:]), ()


def _in_xla(path: str, root: Path, patched: Tree) -> str | None:
    if path.startswith(f"{root}/"):
        return path.removeprefix(f"{root}/")
    if found := _IN_XLA.fullmatch(path):
        return found[1]
    return path if path.startswith(_FROM_THE_ROOT) and patched.get(path) else None
