"""Opens whatever `--xla` names, and tells what it holds.

That may be a clone, a bare repository, XLA inside another repository, or a plain folder.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

from xlapatch.carry.revisions import Revisions, UpstreamHistory
from xlapatch.checkout.state import HEAD_MOVE, HEAD_MOVE_FILE, STATE_FILE, Branch, CheckoutState, load_state
from xlapatch.diffs.paths import refusal
from xlapatch.errors import Unavailable
from xlapatch.manifest.schema import Xla
from xlapatch.manifest.selection import Selection
from xlapatch.repo import worktree
from xlapatch.repo.objects import Repo
from xlapatch.system.folder import FolderTree
from xlapatch.system.lock import locked
from xlapatch.system.transaction import Transaction
from xlapatch.system.trees import File, Overlay, Tree

_INSIDE_TENSORFLOW = "third_party/xla"


@dataclass(frozen=True)
class Checkout:
    root: Path
    repo: Repo | None
    """None for a plain folder."""
    prefix: str
    """Where `root` is inside `repo`, when XLA is a folder of another project."""
    own_folder: str | None
    """Where xlapatch keeps its state, from `root`. None when there is no work tree."""
    head: str | None = None
    state: CheckoutState = CheckoutState()  # noqa: RUF009  (frozen)

    @property
    def transaction(self) -> Transaction:
        return Transaction(self.root, self.own_folder)

    @property
    def branch(self) -> Branch | None:
        """The branch that `apply --commit` made, while HEAD is on it."""
        branch = self.state.applied.branch if self.state.applied else None
        return branch if branch and self.repo and worktree.current_branch(self.repo) == branch.ref else None

    @property
    def stock_commit(self) -> str | None:
        """The commit that the series goes on top of."""
        return branch.origin if (branch := self.branch) else self.head

    def stock(self) -> Tree:
        """The files without the series."""
        if self.repo and (commit := self.stock_commit):
            return self.repo.tree(commit, self.prefix)
        return Overlay(FolderTree(self.root), {path: touched.stock for path, touched in self.state.files.items()})

    def history(self, xla: Xla, objects: Repo | None = None) -> UpstreamHistory | None:
        """XLA's history: from `objects` if given, else from this repository if it is XLA's own."""
        repo = objects or (self.repo if not self.prefix else None)
        return UpstreamHistory.open(repo, xla.url, xla.base) if repo else None

    def at_base(self, xla: Xla, objects: Repo | None = None) -> Revisions:
        """The revisions that carry a series from its base onto that same base."""
        if history := self.history(xla, objects):
            return history.onto(history.base)
        revisions = self.revisions(xla)
        return replace(revisions, target=revisions.base)

    def revisions(self, xla: Xla, objects: Repo | None = None) -> Revisions:
        """The revisions that carry a series from its base onto this checkout."""
        stock, history, commit = self.stock(), self.history(xla, objects), self.stock_commit
        if history and commit and not self.prefix and history.repo.resolve(commit):
            return history.onto(commit)
        if history:
            return Revisions(history.repo.tree(history.base), stock, history, None, history.repo)
        if self.repo and (base := self.repo.resolve(xla.base)):  # A commit of the outer project, or one merged into it.
            inside = self.repo.tree(base, self.prefix)
            return Revisions(inside if any(inside.files_under("")) else self.repo.tree(base), stock, blobs=self.repo)
        return Revisions(stock, stock, blobs=self.repo)


class Holds(StrEnum):
    NOT_APPLIED = "not-applied"
    APPLIED = "applied"
    OUT_OF_DATE = "out-of-date"
    EDITED = "edited"


@dataclass(frozen=True)
class Condition:
    path: str
    head: str | None
    state: Holds
    patches: tuple[str, ...] = ()
    edited: tuple[str, ...] = ()
    out_of_date: bool = False
    """A checkout can be both edited and out of date. `state` then says edited."""


def is_absent(folder: Path) -> bool:
    return not os.path.lexists(folder) or (folder.is_dir() and not any(folder.iterdir()))


@contextmanager
def open_checkout(folder: Path, tell: Callable[[str], None], *, may_fetch: bool = False) -> Iterator[Checkout]:
    """Lock the checkout, and finish or undo whatever an interrupted command left."""
    checkout = identify(folder, may_fetch=may_fetch)
    if checkout.own_folder is None:
        yield checkout
        return
    with locked(checkout.root, tell):
        if checkout.transaction.recover():
            tell("An earlier command was interrupted. Its changes were rolled back.")
        own = checkout.root / checkout.own_folder
        if checkout.repo and finish_head_move(checkout.repo, own):
            tell("An earlier command was interrupted. Its change of branch was finished.")
        recorded = load_state(own / STATE_FILE)
        if any(map(refusal, recorded.files)):
            raise Unavailable("names a path outside the checkout", "Delete it.", str(own / STATE_FILE))
        yield replace(checkout, head=checkout.repo.resolve("HEAD") if checkout.repo else None, state=recorded)


def finish_head_move(repo: Repo, own_folder: Path) -> bool:
    """Carry out the move of HEAD that is written down, and return whether there was one."""
    move = HEAD_MOVE.read(own_folder / HEAD_MOVE_FILE)
    if not move:
        return False
    if repo.resolve("HEAD") in (move.leaves, move.commit):  # Otherwise the user has gone elsewhere since.
        worktree.set_index(repo, move.index_entries)
        worktree.set_ref(repo, move.ref or "HEAD", move.commit)
        if move.ref:
            worktree.attach_head(repo, move.ref)
        if move.deletes:
            worktree.set_ref(repo, move.deletes, None)
    (own_folder / HEAD_MOVE_FILE).unlink()
    return True


def identify(folder: Path, *, may_fetch: bool = False) -> Checkout:
    """Find out what kind of checkout `folder` is. This takes no lock and reads no state, so it serves for history."""
    if is_absent(folder) or not folder.is_dir():
        hint = "Pass --xla DIR or set XLAPATCH_XLA; or run `xlapatch apply`, which clones XLA there."
        raise Unavailable(f"there is no XLA checkout at {folder}", hint)
    root = folder.resolve()
    if (root / "tensorflow").is_dir() and (root / _INSIDE_TENSORFLOW / "xla").is_dir():
        root = (root / _INSIDE_TENSORFLOW).resolve()
    plain = Checkout(root, None, "", ".xlapatch")
    location = worktree.locate(root)
    if not location:
        return plain
    repo = Repo(root, may_fetch=may_fetch)
    if not location.has_work_tree:
        return Checkout(root, repo, "", None)
    if location.prefix:
        commit = repo.resolve("HEAD")
        if not commit or not any(repo.tree(commit, location.prefix).files_under("")):
            return plain  # An archive that was unpacked somewhere inside an unrelated repository.
    own = location.git_dir.resolve() / "xlapatch" / location.prefix.replace("/", "%")
    return Checkout(root, repo, location.prefix, os.path.relpath(own, root))


def condition_of(checkout: Checkout, digest_of: Callable[[Selection], str | None]) -> Condition | None:
    """Tell whether the work tree, if there is one, holds the series. `digest_of` gives the series' digest today."""
    if checkout.own_folder is None:
        return None
    applied, files = checkout.state.applied, checkout.state.files
    disk, stock = FolderTree(checkout.root), checkout.stock()
    present = {path: disk.get(path) for path in files}
    edited = tuple(path for path, touched in files.items() if not same_content(present[path], touched.patched))
    reset = len(edited) == len(files) > 0 and all(same_content(present[path], stock.get(path)) for path in files)
    if not applied or reset:
        return Condition(str(checkout.root), checkout.head, Holds.NOT_APPLIED)
    moved = any(stock.get(path) not in (touched.stock, touched.patched) for path, touched in files.items())
    stale = moved or digest_of(applied.selection) != applied.digest
    holds = Holds.EDITED if edited else Holds.OUT_OF_DATE if stale else Holds.APPLIED
    return Condition(str(checkout.root), checkout.head, holds, applied.patches, edited, stale)


def same_content(present: File | None, expected: File | None) -> bool:
    """Whether a file on disk is `expected`, but for what git or the file system does to modes and line ends."""
    if not present or not expected:
        return present == expected
    return expected.data in (present.data, as_stored(present.data, expected))


def as_stored(data: bytes, like: File) -> bytes:
    """Return `data` without the CRLF line ends that `core.autocrlf` gives a checked-out file."""
    converted = like.mergeable and b"\r\n" not in like.data and 0 < data.count(b"\r\n") == data.count(b"\n")
    return data.replace(b"\r\n", b"\n") if converted else data
