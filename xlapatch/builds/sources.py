"""Reduces a source folder to a digest that changes whenever a file that Bazel could read does."""

import hashlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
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


def of_xla(checkout: Checkout, series: Writes, pending: Writes, commit: str | None) -> Snapshot:
    """The checkout against `commit`, once `pending` is written. `series` tells the patches from the user's edits."""
    return _snapshot(checkout, commit, series, pending)


def of_jax(root: Path) -> Snapshot:
    return _snapshot(identify(root), commit_of(root), {}, {})


def commit_of(root: Path) -> str | None:
    repo = identify(root).repo
    return repo.resolve("HEAD") if repo else None


def _snapshot(checkout: Checkout, commit: str | None, series: Writes, pending: Writes) -> Snapshot:
    files = Overlay(FolderTree(checkout.root), pending)
    paths = {*series, *pending, _USER_OPTIONS}
    stock: CommitTree | None = None
    if checkout.repo and commit:
        stock = checkout.repo.tree(commit, checkout.prefix)
        paths |= worktree.maybe_changed(checkout.repo, commit)
    else:
        paths.update(_files_in(checkout.root))

    digest, edits, changed = hashlib.sha256(f"{commit} {checkout.prefix}".encode()), [], set()
    for path in sorted(_sources(paths)):
        found = _identity(_file_or_folder(files, path))
        original = _identity(stock.blob(path)) if stock else None
        if found != original:
            digest.update(repr((path, found)).encode())
            changed.add(path)
        expected = original
        if path in series:
            expected = _identity(series[path])
        if found != expected and (stock or path in series):
            edits.append(path)
    return Snapshot(digest.hexdigest(), commit, tuple(edits), frozenset(changed))


def _identity(file: File | Blob | None) -> tuple[int, str] | None:
    return (file.mode, file.oid) if file else None


def _file_or_folder(files: Tree, path: str) -> File | None:
    """git lists a repository inside the checkout as one entry."""
    if not path.endswith("/"):
        return files.get(path)
    inside = (name for name in files.files_under(path.rstrip("/")) if ".git" not in name.split("/"))
    return File(repr([(name, file.oid) for name in inside if (file := files.get(name))]).encode())


def _files_in(root: Path) -> Iterator[str]:
    for entry in root.iterdir():
        if entry.name not in (".git", ".xlapatch"):
            yield entry.name
            yield from FolderTree(root).files_under(entry.name)


def _sources(paths: Collection[str]) -> Iterator[str]:
    """Without what a build itself leaves in a checkout."""
    for path in paths:
        is_output = path == "MODULE.bazel.lock" or (path.startswith(("bazel-", CONFIGURATION)) and "/" not in path)
        if not is_output and "__pycache__" not in path.split("/"):
            yield path
