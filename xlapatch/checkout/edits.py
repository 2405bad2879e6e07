"""Finds the user's edits: what git sees in the work tree, beyond the series."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from xlapatch.checkout.open import Checkout
from xlapatch.checkout.state import STATE_FILE, PatchedFile, same_content
from xlapatch.errors import BadInput, Problem, Refused, Unavailable
from xlapatch.repo import worktree
from xlapatch.system.folder import FolderTree, is_leftover
from xlapatch.system.trees import Change, File, Overlay, Tree, Writes, change_between, writes_of


@dataclass(frozen=True)
class Edits:
    change: Change
    before: Overlay
    """The files that the edits were made to."""
    reset: tuple[str, ...] = ()
    """Files that the series has been taken out of, as `git stash` does. Its absence is no part of `change`."""
    leftovers: tuple[str, ...] = ()
    """New files that were left out, since an editor or `patch` made them."""


def find_edits(checkout: Checkout, only: Sequence[str], is_foreign: Callable[[str], bool], *, amending: bool) -> Edits:
    """Find the edits, in the files and folders `only` if any are given.

    Those start at the current folder if that leads into the checkout, or else at its root. A file that `is_foreign` is
    no part of XLA, and counts only if it is named. `amending` says that the edits are meant for an existing patch.
    """
    stock, patched = checkout.beyond_head()
    named = [_inside(checkout.root, path) for path in only]
    found = _read_candidates(checkout, patched, named, is_foreign)
    new = {path: file for path, file in found.items() if file and path not in patched and not stock.get(path)}
    leftovers = tuple(path for path in new if path not in named and is_leftover(path))
    _refuse_partly_reset(checkout, patched.values(), named)
    reset = _reset_files(checkout, patched, named, {file.oid for file in new.values()}, amending=amending)
    before = Overlay(stock, {path: file.expected for path, file in patched.items() if path not in reset})
    meant = {path: file for path, file in found.items() if path not in leftovers}
    writes = checkout.as_git_sees(meant, {path: [before.get(path)] for path in meant})
    change = change_between(before, writes, _renames(before, writes))
    _refuse_no_edits(checkout, change, named, reset)
    return Edits(change, before, reset, leftovers)


def _read_candidates(
    checkout: Checkout, patched: Collection[str], named: Sequence[str], is_foreign: Callable[[str], bool]
) -> dict[str, File | None]:
    """Read the files that may have edits to save."""
    repo, disk = checkout.repo, FolderTree(checkout.root)
    paths = set(patched)
    if repo and checkout.head:
        changed = worktree.maybe_changed(repo, checkout.head, hidden=False)
        paths.update(path for path in changed if not path.endswith("/") and (path in named or not is_foreign(path)))
        paths.update(filter(disk.get, named))  # Even one that git ignores.
    elif not named:
        hint = "Use a git checkout. Here only files that the series has changed can be saved, and only by name."
        raise Unavailable(f"{checkout.root} has no history to tell your edits by", hint)
    found = {path: disk.get(path) for path in sorted(paths) if _is_chosen(path, named)}
    if repo:
        hint = "Resolve it, and run `git add` on it. Nothing was saved."
        unmerged = sorted(worktree.unmerged(repo).intersection(found))
        Refused.raise_at(unmerged, "has a conflict that git is waiting on", hint)
        for path in checkout.outside_sparse([path for path, file in found.items() if not file]):
            del found[path]
    return found


def _refuse_no_edits(checkout: Checkout, change: Change, named: Sequence[str], reset: Sequence[str]) -> None:
    edited = writes_of(change)
    idle = [given for given in named if not any(_is_chosen(path, [given]) for path in edited)]
    hint = "Nothing was saved. `git status` in the checkout lists the files."
    BadInput.raise_for([Problem(f"{path} has no edits to save", hint) for path in idle])
    if not change:
        hint = "Edit its files first. Those that git ignores, and editors' leftovers, must be named."
        if reset:
            hint += f" That the series is gone from {reset[0]} is no edit: `xlapatch apply` puts it back."
        raise Refused(f"{checkout.root} has no edits to save", hint)


def _refuse_partly_reset(checkout: Checkout, patched: Iterable[PatchedFile], named: Sequence[str]) -> None:
    """Refuse a file that lacks some hunks of the series, unless it is named or an editor surely removed them."""
    unnamed = (file for file in patched if file.path not in named and _is_chosen(file.path, named))
    partial = [file for file in unnamed if file.lacks_a_hunk]
    _, by_hand = _who_wrote(checkout, partial)
    message = "lacks a part of the series' change, which git may have taken off"
    hint = "To save that removal, name the file. Otherwise put the lines back. Nothing was saved."
    Refused.raise_at((file.path for file in partial if file.path not in by_hand), message, hint)


def _reset_files(
    checkout: Checkout, patched: Mapping[str, PatchedFile], named: Sequence[str], new_oids: set[str], *, amending: bool
) -> tuple[str, ...]:
    """Find the files whose lack of the series' change is not something that the user means to save.

    Removing a patch's lines by hand is an edit, and `git stash` is not, but both leave the same text. In doubt, the
    series keeps its lines: a file that lacks them all counts as reset.
    """
    if not checkout.repo:
        return ()
    without = [file for file in patched.values() if not file.presence.is_some]
    by_git, by_hand = _who_wrote(checkout, without)
    is_all_off = all(file.is_missing for file in patched.values())

    def is_edit(file: PatchedFile) -> bool:
        if not file.is_missing:  # The series' lines were replaced by others.
            return file.path not in by_git
        is_stock = same_content(file.present, file.stock)
        if file.path in named and is_stock:
            return True
        if not file.present and file.recorded.patched:  # The series made this file, so the index knows nothing of it.
            was_renamed = file.recorded.patched.oid in new_oids
            return was_renamed or (amending and not by_git and (bool(by_hand) or not is_all_off))
        return file.path in by_hand and (amending or not (is_stock or is_all_off))

    return tuple(file.path for file in without if not is_edit(file))


def _who_wrote(checkout: Checkout, files: Sequence[PatchedFile]) -> tuple[set[str], set[str]]:
    """Return those of `files` that git has written since xlapatch did, and those that it has surely left alone.

    git notes in its index when it writes a file. So a stock entry that is newer than the state means a reset, and one
    that is older means an editor. So does an entry that has the series, since a reset would have replaced it.
    """
    if not checkout.repo:
        return set(), {file.path for file in files}
    index = worktree.read_index(checkout.repo, [file.path for file in files])
    record = checkout.own_path / STATE_FILE
    applied_at = record.stat().st_mtime_ns if record.exists() else 0
    by_git, by_hand = set(), set()
    for file in files:
        entry = index.get(file.path, worktree.IndexEntry("", 0))
        is_stock = file.stock and entry.oid == file.stock.oid
        if file.recorded.reset or (is_stock and entry.written > applied_at):
            by_git.add(file.path)
        elif (is_stock and entry.written) or (file.expected and entry.oid == file.expected.oid):
            by_hand.add(file.path)
    return by_git, by_hand


def _inside(root: Path, given: str) -> str:
    """Spell a path from the command line as a path from `root`."""
    path = Path(os.path.abspath(given))
    path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    is_from_here = path.is_relative_to(root) and (os.path.lexists(path) or Path.cwd().is_relative_to(root))
    inside = os.path.normpath(path.relative_to(root) if is_from_here else given)
    if os.path.isabs(inside) or inside.split("/")[0] == ".." or ".git" in inside.lower().split("/"):
        raise BadInput(f"{given} is not in the checkout at {root}", "Give a path inside it.")
    return inside


def _is_chosen(path: str, named: Sequence[str]) -> bool:
    """Return True if `path` is one of the `named` files, or is in one of those folders, or if nothing was named."""
    return not named or any(given in (".", path) or path.startswith(f"{given}/") for given in named)


def _renames(before: Tree, writes: Writes) -> dict[str, str]:
    gone = {old.oid: path for path, file in writes.items() if not file and (old := before.get(path)) and old.data}
    return {path: gone[file.oid] for path, file in writes.items() if file and file.oid in gone}
