"""Finds the first error in a build's log, and the patch that owns its line."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from xlapatch.carry.owners import owner_of, touching
from xlapatch.carry.verdicts import Outcome
from xlapatch.diagnostics import Place, errors_in, plain
from xlapatch.disk.folder import FolderTree

_IN_XLA = re.compile(r"(?:.*/)?external/xla[~+]?/(?:\./)?(.+)")
_BAZEL_ERROR = re.compile(r"ERROR: (?:(?P<path>[^:]+):(?P<line>\d+):\d+: )?")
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


def explain(message: str, log: Sequence[str], root: Path, outcomes: Sequence[Outcome]) -> Failure:
    if error := next(errors_in(log), None):
        return _blamed(message, error.text, (error.place, *error.related), root, outcomes)
    lines = [plain(line) for line in log]
    for index, line in enumerate(lines):
        if found := _BAZEL_ERROR.match(line):
            places = [Place(found["path"], int(found["line"]))] if found["path"] else []
            return _blamed(message, "\n".join(lines[index : index + _TAIL]), places, root, outcomes)
    return Failure(message, "\n".join(lines[-_TAIL:]))


def _blamed(message: str, text: str, places: Sequence[Place], root: Path, outcomes: Sequence[Outcome]) -> Failure:
    inside = [Place(path, place.line) for place in places if (path := _in_xla(place.path, root))]
    for place in inside:
        file = FolderTree(root).get(place.path)
        if file and (patch := owner_of(outcomes, place.path, place.line, file.data)):
            return Failure(message, text, place.path, place.line, patch, touching(outcomes, place.path))
    if inside:
        return Failure(message, text, inside[0].path, inside[0].line, None, touching(outcomes, inside[0].path))
    return Failure(message, text)


def _in_xla(path: str, root: Path) -> str | None:
    if path.startswith(f"{root}/"):
        return path.removeprefix(f"{root}/")
    return found[1] if (found := _IN_XLA.fullmatch(path)) else None
