"""Moves HEAD and the index onto or off xlapatch's branch, once the files have been changed.

git cannot make the move part of the file transaction. So the transaction writes it down, and it is then carried out by
steps that can all be repeated. If the process dies, the next command that writes finishes them.

The user may have done anything with git since the move was written down. So it is carried out only while HEAD, the
branches and the index are where it left them or where it takes them. Otherwise it is forgotten, and they stay as they
are. Each branch is changed by a compare-and-swap.
"""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from xlapatch.checkout.state import are_well_formed
from xlapatch.errors import Refused, Unavailable
from xlapatch.repo import worktree
from xlapatch.repo.objects import Repo
from xlapatch.repo.process import GitFailed
from xlapatch.system.folder import FolderTree
from xlapatch.system.store import Format
from xlapatch.system.trees import File

HEAD_MOVE_FILE = "head.json"
DETACHED = "HEAD"
_INDEX_ENTRIES = re.compile(r"([0-7]+ [0-9a-f]{40}\t[^\0\ud800-\udc7f\udd00-\udfff]+\0)*")


@dataclass(frozen=True)
class HeadMove:
    leaves: str
    commit: str
    ref: str | None
    """The branch to be on, which is made or moved to `commit`. None detaches HEAD."""
    index_entries: str
    deletes: str | None = None
    """A branch to delete, if it is still at `leaves`."""
    leaves_ref: str | None = None
    """The branch that HEAD was on, or `HEAD` if it was detached. Release 1 recorded neither this nor `replaces`."""
    replaces: str | None = None
    """Where `ref` was, if it existed."""


_HEAD_MOVE = Format(
    HeadMove,
    key="version",
    damage="the record of an interrupted change of branch is damaged",
    remedy="Delete it, and look at `git status` in the checkout: you may have to switch branches yourself.",
)


def record_of(repo: Repo, move: HeadMove) -> File:
    """Write down `move`, with where the refs are now. Raise if another git would stop the move halfway."""
    hint = "Wait for the other git command to end. If none is running, delete that file. Nothing was changed."
    Unavailable.raise_at(map(str, worktree.locks(repo)), "locks the repository", hint)
    replaces = move.ref and repo.resolve(move.ref)
    return File(_HEAD_MOVE.dump(replace(move, leaves_ref=worktree.current_branch(repo) or DETACHED, replaces=replaces)))


def finish_head_move(repo: Repo, prefix: str, own_folder: Path) -> str | None:
    """Carry out the move that is written down, if there is one, and return a sentence on what became of it."""
    record = own_folder / HEAD_MOVE_FILE
    move = _HEAD_MOVE.read(record)
    if not move:
        return None
    names_fit = are_well_formed((move.leaves, move.commit), (move.ref, move.deletes))
    if not names_fit or not _INDEX_ENTRIES.fullmatch(move.index_entries):
        raise _HEAD_MOVE.damaged(record)
    head, on = repo.resolve("HEAD"), worktree.current_branch(repo)
    arrived = head == move.commit and on == move.ref
    if not arrived and not (_refs_are_as_left(repo, move, head, on) and _files_are_as_left(repo, prefix, move)):
        record.unlink()
        return "Its change of branch was given up, since you have used git there in the meantime."
    try:
        if not arrived:
            _switch(repo, prefix, move)
        kept = _delete_branch(repo, move)
    except GitFailed as error:
        hint = "The files are written, but HEAD has not followed. Fix what git reports, then run the command again."
        raise Unavailable(error.problems[0].message, hint) from None
    record.unlink()
    if kept:
        return f"Its change of branch was finished, but {kept} was kept, since you have used it in the meantime."
    return "Its change of branch was finished."


def _refs_are_as_left(repo: Repo, move: HeadMove, head: str | None, on: str | None) -> bool:
    if head not in (move.leaves, move.commit):
        return False
    if move.leaves_ref and (on or DETACHED) not in (move.leaves_ref, move.ref):
        return False
    if not move.ref or move.ref == on:
        return True
    expected = [move.replaces, move.commit]
    if not move.leaves_ref:  # Release 1 did not record where the branch was.
        expected.append(move.leaves)
    return repo.resolve(move.ref) in expected and not worktree.branches(repo).get(move.ref)


def _files_are_as_left(repo: Repo, prefix: str, move: HeadMove) -> bool:
    """Return False if `git reset --hard` or the like has put back all the files that were written before the move."""
    disk, left = FolderTree(repo.folder), repo.tree(move.leaves, prefix)
    changed = [
        (path, blob.oid)
        for path, oid in _index_goal(move, prefix).items()
        if (blob := left.blob(path)) and blob.oid != oid
    ]
    return not changed or any(not (file := disk.get(path)) or file.oid != oid for path, oid in changed)


def _index_goal(move: HeadMove, prefix: str) -> dict[str, str | None]:
    """Read the blob that the move gives each path in the index, or None where it removes the path."""
    goal = {}
    for entry in move.index_entries.split("\0")[:-1]:
        mode_and_oid, _, path = entry.partition("\t")
        mode, oid = mode_and_oid.split()
        goal[path.removeprefix(f"{prefix}/")] = oid if int(mode) else None
    return goal


def _switch(repo: Repo, prefix: str, move: HeadMove) -> None:
    goal = _index_goal(move, prefix)
    staged = sorted(worktree.staged(repo).intersection(goal))
    index = {path: entry.oid for path, entry in worktree.read_index(repo, staged).items()}
    message = "has staged changes, which finishing an interrupted change of branch would lose"
    hint = "Commit it, or unstage it with `git restore --staged`."
    Refused.raise_at((path for path in staged if index.get(path) != goal[path]), message, hint)

    worktree.set_index(repo, move.index_entries)
    ref = move.ref or "HEAD"
    worktree.swap_ref(repo, ref, repo.resolve(ref), move.commit)
    if move.ref:
        worktree.attach_head(repo, move.ref)


def _delete_branch(repo: Repo, move: HeadMove) -> str | None:
    """Delete the branch that HEAD has left. If it has moved or is in use, keep it and return its name."""
    if not move.deletes or not (tip := repo.resolve(move.deletes)):
        return None
    if tip != move.leaves or worktree.branches(repo).get(move.deletes):
        return move.deletes.removeprefix("refs/heads/")
    worktree.swap_ref(repo, move.deletes, tip, None)
    return None
