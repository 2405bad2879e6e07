"""Finds what the user has edited in a checkout, over and above the series that is applied."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from xlapatch.checkout.place import Checkout
from xlapatch.checkout.reconcile import as_stored
from xlapatch.disk.folder import FolderTree
from xlapatch.errors import BadInput, Problem, Unavailable
from xlapatch.repo import worktree
from xlapatch.trees import Change, File, Overlay, Tree, change_between


def as_applied(checkout: Checkout) -> Overlay:
    """The checkout as xlapatch left it. A file that the user has put back to stock then counts as edited."""
    return Overlay(checkout.stock(), {path: touched.patched for path, touched in checkout.state.files.items()})


def find_edits(checkout: Checkout, only: Sequence[str]) -> Change:
    """`only` are files or folders: from the current folder if that leads into the checkout, or else from its root."""
    applied, disk, paths = as_applied(checkout), FolderTree(checkout.root), set(checkout.state.files)
    if checkout.repo and (commit := checkout.stock_commit):
        paths |= {path for path in worktree.maybe_changed(checkout.repo, commit) if not path.endswith("/")}
    elif not only:
        hint = "Use a git checkout. Here only files that the series has changed can be saved, and only by name."
        raise Unavailable(f"{checkout.root} has no history to tell your edits by", hint)
    wanted = [_inside(checkout.root, path) for path in only]
    if checkout.repo:  # A file that git ignores is taken if it is named.
        paths.update(path for path in wanted if path != "." and not applied.get(path) and disk.get(path))
    writes = {
        path: _stored(disk.get(path), applied.get(path))
        for path in paths
        if not wanted or any(_covers(it, path) for it in wanted)
    }
    change = change_between(applied, writes, _renames(applied, writes))
    edited = [path for file in change for path in (file.old_path, file.new_path)]
    hint = "Nothing was saved. `git status` in the checkout lists the files."
    idle = [path for path in wanted if not any(_covers(path, it) for it in edited)]
    BadInput.raise_for([Problem(f"{path} has no edits to save", hint) for path in idle])
    return change


def _inside(root: Path, given: str) -> str:
    path = Path(os.path.abspath(given))
    path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    is_from_here = path.is_relative_to(root) and (os.path.lexists(path) or Path.cwd().is_relative_to(root))
    inside = os.path.normpath(path.relative_to(root) if is_from_here else given)
    if os.path.isabs(inside) or inside.split("/")[0] == "..":
        raise BadInput(f"{given} is not in the checkout at {root}", "Give a path inside it.")
    return inside


def _covers(folder: str, path: str) -> bool:
    return folder in (".", path) or path.startswith(f"{folder}/")


def _stored(present: File | None, before: File | None) -> File | None:
    return replace(present, data=as_stored(present.data, before)) if present and before else present


def _renames(applied: Tree, writes: dict[str, File | None]) -> dict[str, str]:
    gone = {old.oid: path for path, file in writes.items() if not file and (old := applied.get(path)) and old.data}
    return {path: gone[file.oid] for path, file in writes.items() if file and file.oid in gone}
