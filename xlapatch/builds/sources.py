"""Reduces a source folder to a digest that changes whenever a file that Bazel could read does."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import filterfalse
from pathlib import Path

from xlapatch.bazel.jax import CONFIGURATION
from xlapatch.checkout.open import Checkout, identify
from xlapatch.repo import worktree
from xlapatch.repo.objects import Blob, CommitTree
from xlapatch.system.folder import FolderTree
from xlapatch.system.trees import File, Overlay, Tree, Writes

_USER_OPTIONS = ".bazelrc.user"  # git ignores it, and Bazel reads it.


@dataclass(frozen=True)
class Snapshot:
    digest: str
    commit: str | None
    edits: tuple[str, ...]
    changed: frozenset[str]
    """The files that differ from the commit, by the series or by an edit."""


def snapshot(checkout: Checkout, series: Writes, pending: Writes, commit: str | None) -> Snapshot:
    """Compare the checkout with `commit`, as if `pending` were written. `series` tells the patches from the edits."""
    files = Overlay(FolderTree(checkout.root), pending)
    paths = {*series, *pending, _USER_OPTIONS}
    stock: CommitTree | None = None
    if checkout.repo and commit:
        stock = checkout.repo.tree(commit, checkout.prefix)
        paths |= worktree.maybe_changed(checkout.repo, commit)
    else:
        paths.update(_files_in(checkout.root))

    digest = hashlib.sha256(f"{commit} {checkout.prefix}".encode())
    edits, changed = [], set()
    for path in sorted(filterfalse(_is_output, paths)):
        found = _identity(_file_or_folder(files, path))
        original = _identity(stock.blob(path)) if stock else None
        if found != original:
            digest.update(repr((path, found)).encode())
            changed.add(path)
        if path in series:
            if found != _identity(series[path]):
                edits.append(path)
        elif stock and found != original:
            edits.append(path)
    return Snapshot(digest.hexdigest(), commit, tuple(edits), frozenset(changed))


def commit_of(root: Path) -> str | None:
    repo = identify(root).repo
    return repo.resolve("HEAD") if repo else None


def _identity(file: File | Blob | None) -> tuple[int, str] | None:
    return (file.mode, file.oid) if file else None


def _file_or_folder(files: Tree, path: str) -> File | None:
    """Read a file. A repository inside the checkout, which git lists as `name/`, is read as a list of its files."""
    if not path.endswith("/"):
        return files.get(path)
    inside = (name for name in files.files_under(path.rstrip("/")) if ".git" not in name.split("/"))
    return File(repr([(name, file.oid) for name in inside if (file := files.get(name))]).encode())


def _files_in(root: Path) -> Iterator[str]:
    for entry in root.iterdir():
        if entry.name not in (".git", ".xlapatch"):
            yield entry.name
            yield from FolderTree(root).files_under(entry.name)


def _is_output(path: str) -> bool:
    """Return True for what a build itself leaves in a checkout."""
    if "/" not in path and (path == "MODULE.bazel.lock" or path.startswith(("bazel-", CONFIGURATION))):
        return True
    return "__pycache__" in path.split("/")
