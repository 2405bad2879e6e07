"""Finds the user's edits: what git sees in the work tree, beyond the series."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from xlapatch.checkout.contents import PatchedFile, Presence, as_stored, same_content
from xlapatch.checkout.open import Checkout
from xlapatch.checkout.state import STATE_FILE
from xlapatch.errors import BadInput, Problem, Refused, Unavailable
from xlapatch.repo import worktree
from xlapatch.repo.conversion import as_added
from xlapatch.system.folder import FolderTree, is_leftover
from xlapatch.system.trees import Change, File, Overlay, Tree, change_between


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
    repo, disk = checkout.repo, FolderTree(checkout.root)
    stock, patched = checkout.beyond_head()
    wanted = [_inside(checkout.root, path) for path in only]
    paths = set(patched)
    if repo and checkout.head:
        paths |= {path for path in worktree.maybe_changed(repo, checkout.head, hidden=False) if not path.endswith("/")}
        paths.update(path for path in wanted if path != "." and disk.get(path))  # Even one that git ignores.
    elif not only:
        hint = "Use a git checkout. Here only files that the series has changed can be saved, and only by name."
        raise Unavailable(f"{checkout.root} has no history to tell your edits by", hint)
    paths = {path for path in paths if not wanted or any(_covers(it, path) for it in wanted)}
    paths = {path for path in paths if path in wanted or path in patched or not is_foreign(path)}
    found = {path: disk.get(path) for path in sorted(paths)}
    if repo:
        hint = "Resolve it, and run `git add` on it. Nothing was saved."
        unmerged = sorted(worktree.unmerged(repo) & paths)
        Refused.raise_for([Problem("has a conflict that git is waiting on", hint, path) for path in unmerged])
        for path in worktree.outside_sparse_checkout(repo, [path for path, file in found.items() if not file]):
            del found[path]

    unknown = {path: file for path, file in found.items() if file and path not in patched and not stock.get(path)}
    reset = _reset_files(checkout, patched, wanted, {file.oid for file in unknown.values()}, amending=amending)
    before = Overlay(stock, {path: it.expected for path, it in patched.items() if path not in reset})
    leftovers = tuple(path for path in unknown if path not in wanted and is_leftover(path))
    writes = _as_git_sees(checkout, {path: file for path, file in found.items() if path not in leftovers}, before)

    change = change_between(before, writes, _renames(before, writes))
    edited = [path for file in change for path in (file.old_path, file.new_path)]
    hint = "Nothing was saved. `git status` in the checkout lists the files."
    idle = [path for path in wanted if not any(_covers(path, it) for it in edited)]
    BadInput.raise_for([Problem(f"{path} has no edits to save", hint) for path in idle])
    if not change:
        hint = "Edit its files first. Those that git ignores, and editors' leftovers, must be named."
        if reset:
            hint += f" That the series is gone from {reset[0]} is no edit: `xlapatch apply` puts it back."
        raise Refused(f"{checkout.root} has no edits to save", hint)
    return Edits(change, before, reset, leftovers)


def _reset_files(
    checkout: Checkout, patched: Mapping[str, PatchedFile], named: Sequence[str], new_oids: set[str], *, amending: bool
) -> tuple[str, ...]:
    """Find the files whose lack of the series' change is not something that the user means to save.

    Removing a patch's lines by hand is an edit, and `git stash` is not, but both leave the same text. The index tells
    them apart, because git notes there when it writes a file. In doubt, the series keeps its lines: a file
    that lacks them all counts as reset, and one that lacks some is refused.
    """
    doubtful = [it for it in patched.values() if it.presence in (Presence.NONE, Presence.UNCLEAR) or it.lacks_a_hunk]
    if not doubtful or not checkout.repo:
        return ()
    index, record = worktree.read_index(checkout.repo, [it.path for it in doubtful]), checkout.own_path / STATE_FILE
    applied_at = record.stat().st_mtime_ns if record.exists() else 0
    by_git, by_hand = set(), set()
    for it in doubtful:
        entry = index.get(it.path)
        is_stock = bool(entry and it.stock and entry.oid == it.stock.oid)
        if it.recorded.reset or (entry and is_stock and entry.written > applied_at):
            by_git.add(it.path)
        elif entry and ((is_stock and entry.written) or (it.expected and entry.oid == it.expected.oid)):
            by_hand.add(it.path)
    partial = {it.path for it in doubtful if it.lacks_a_hunk}
    unsure = [
        it for it in sorted(partial - by_hand) if it not in named and any(_covers(at, it) for at in named or ["."])
    ]
    message = "lacks a part of the series' change, which git may have taken off"
    hint = "To save that removal, name the file. Otherwise put the lines back. Nothing was saved."
    Refused.raise_for([Problem(message, hint, path) for path in unsure])
    is_all_off = all(it.is_missing for it in patched.values())

    def is_edit(it: PatchedFile) -> bool:
        if not it.is_missing:
            return it.path not in by_git
        is_stock = same_content(it.present, it.stock)
        if it.path in named and is_stock and not is_all_off:
            return True
        if not it.present and it.recorded.patched:  # The series made this file, so the index knows nothing of it.
            return it.recorded.patched.oid in new_oids or (
                amending and not by_git and (bool(by_hand) or not is_all_off)
            )
        return it.path in by_hand and (amending or not (is_stock or is_all_off))

    return tuple(it.path for it in doubtful if it.path not in partial and not is_edit(it))


def _as_git_sees(checkout: Checkout, found: dict[str, File | None], before: Tree) -> dict[str, File | None]:
    earlier = {path: before.get(path) for path in found}
    changed = {path: file for path, file in found.items() if file and file != earlier[path]}
    if checkout.repo:
        return found | as_added(checkout.repo, checkout.prefix, changed, earlier)
    return found | {path: File(as_stored(it.data, earlier[path] or it), it.mode) for path, it in changed.items()}


def _inside(root: Path, given: str) -> str:
    path = Path(os.path.abspath(given))
    path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    is_from_here = path.is_relative_to(root) and (os.path.lexists(path) or Path.cwd().is_relative_to(root))
    inside = os.path.normpath(path.relative_to(root) if is_from_here else given)
    if os.path.isabs(inside) or inside.split("/")[0] == ".." or ".git" in inside.lower().split("/"):
        raise BadInput(f"{given} is not in the checkout at {root}", "Give a path inside it.")
    return inside


def _covers(folder: str, path: str) -> bool:
    return folder in (".", path) or path.startswith(f"{folder}/")


def _renames(before: Tree, writes: dict[str, File | None]) -> dict[str, str]:
    gone = {old.oid: path for path, file in writes.items() if not file and (old := before.get(path)) and old.data}
    return {path: gone[file.oid] for path, file in writes.items() if file and file.oid in gone}
