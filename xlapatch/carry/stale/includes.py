"""Finds the includes that a patch adds and that name no file of the target, and where each header went."""

import os
import posixpath
from collections.abc import Iterator

from xlapatch.carry.history.files import FileHistories
from xlapatch.carry.stale.model import CheckedFile, Comparison, Loss
from xlapatch.carry.stale.source import INCLUDE
from xlapatch.carry.verdicts import NameKind
from xlapatch.repo.history import CommitStep
from xlapatch.repo.objects import MissingObject


def stale_includes(file: CheckedFile, comparison: Comparison) -> Iterator[Loss]:
    """Find the includes that name a file of the base and none of the target. Any other is external or generated."""
    target, histories = comparison.target, comparison.histories
    for name in dict.fromkeys(INCLUDE.findall(file.added_text)):
        include = os.fsdecode(name)
        if target.resolve(include, file.path) or not (origin := comparison.origin(file, name)):
            continue
        header = comparison.base.stock.resolve(include, origin.path)
        if not header or target.is_patched(header) or include in target.stock.source(file.path).includes:
            continue
        root = "/".join(header.split("/")[: -len(include.split("/"))])
        if root.startswith("third_party/") and not target.has_folder(root):
            continue  # The library is no longer copied into XLA, so the include is now an external one.
        step, moved = follow_file(histories, header) if histories else (None, None)
        yield Loss(name, NameKind.INCLUDE, step, _as_included(moved, include) if moved else None)


def follow_file(histories: FileHistories, path: str) -> tuple[CommitStep | None, str | None]:
    """Return the step at which `path` was last deleted, and the file's path in the target if that is certain."""
    commit_range = histories.commit_range
    changes = commit_range.positions.get(path)
    step = commit_range.step_to(changes[-1]) if changes else None
    try:
        last = histories.at(path, len(commit_range.steps))
    except MissingObject:
        return step, None
    return step, last.path if last.blob and last.sure else None


def _as_included(path: str, old_include: str) -> bytes:
    """Spell the include of the file at `path`."""
    if path.endswith(".proto"):
        path = path.removesuffix(".proto") + (".grpc.pb.h" if old_include.endswith(".grpc.pb.h") else ".pb.h")
    library = path.split("/")[1:3]
    if path.startswith("third_party/") and len(library) == 2 and library[0] == library[1]:
        path = posixpath.relpath(path, f"third_party/{library[0]}")
    return os.fsencode(path)
