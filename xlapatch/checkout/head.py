"""Moves HEAD and the index onto or off xlapatch's branch, after the files have changed.

git cannot make that part of the file transaction. So the move is written down in the transaction, and then carried out
by steps that can all be repeated. If the process dies, the next command finishes them.
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from xlapatch.repo import worktree
from xlapatch.repo.objects import Repo
from xlapatch.system.store import from_json
from xlapatch.system.trees import File

FILE_NAME = "head.json"


@dataclass(frozen=True)
class HeadMove:
    leaves: str
    commit: str
    ref: str | None
    """The branch to be on, which is made or moved to `commit`. None detaches HEAD."""
    index_entries: str
    deletes: str | None = None

    def dump(self) -> File:
        return File(json.dumps(asdict(self)).encode())


def finish(repo: Repo, own_folder: Path) -> bool:
    """Carry out the move that is written down, if there is one."""
    path = own_folder / FILE_NAME
    if not path.exists():
        return False
    move = from_json(HeadMove, json.loads(path.read_bytes()))
    if repo.resolve("HEAD") in (move.leaves, move.commit):  # Otherwise the user has gone elsewhere since.
        worktree.set_index(repo, move.index_entries)
        worktree.set_ref(repo, move.ref or "HEAD", move.commit)
        if move.ref:
            worktree.attach_head(repo, move.ref)
        if move.deletes:
            worktree.set_ref(repo, move.deletes, None)
    path.unlink()
    return True
