"""Opens whatever `--xla` names, and tells what it holds.

That may be a clone, a bare repository, XLA inside another repository, or a plain folder.
"""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

from xlapatch.carry.revisions import Revisions, UpstreamHistory
from xlapatch.checkout.head_move import HEAD_MOVE_FILE, finish_head_move
from xlapatch.checkout.state import (
    EARLIER_STATE_FILE,
    NOTHING_APPLIED,
    STATE_FILE,
    Branch,
    CheckoutState,
    PatchedFile,
    Presence,
    Touched,
    as_stored,
    load_state,
    moved_to,
)
from xlapatch.errors import Unavailable
from xlapatch.manifest.schema import Xla
from xlapatch.manifest.selection import Selection
from xlapatch.repo import worktree
from xlapatch.repo.objects import Repo
from xlapatch.system.folder import FolderTree, is_leftover, locked
from xlapatch.system.remarks import tell
from xlapatch.system.transaction import Transaction
from xlapatch.system.trees import File, Overlay, Tree, Writes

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
    state: CheckoutState = NOTHING_APPLIED
    interrupted: bool = False
    """Whether a command stopped halfway, and none that writes has run since. `state` may then be wrong."""

    @property
    def own_path(self) -> Path:
        assert self.own_folder is not None
        return self.root / self.own_folder

    @property
    def transaction(self) -> Transaction:
        return Transaction(self.root, self.own_folder)

    @property
    def branch(self) -> Branch | None:
        """The branch that `apply --commit` made, while HEAD is on it."""
        branch = self.state.branch
        if branch and self.repo and worktree.current_branch(self.repo) == branch.ref:
            return branch
        return None

    @property
    def has_user_commits(self) -> bool:
        """Whether HEAD is on that branch, and the branch has changed since xlapatch last made or synced it."""
        branch = self.branch
        return branch is not None and branch.tip != self.head

    @property
    def stock_commit(self) -> str | None:
        """The commit that the series goes on top of."""
        if branch := self.branch:
            return branch.origin
        return self.head

    def stock(self) -> Tree:
        """The files without the series."""
        if self.repo and (commit := self.stock_commit):
            return self.repo.tree(commit, self.prefix)
        return Overlay(FolderTree(self.root), {path: touched.stock for path, touched in self.state.files.items()})

    def as_git_sees(self, files: Writes, known: Mapping[str, Sequence[File | None]]) -> Writes:
        """Undo what git's settings and attributes, or in a plain folder CRLF line ends, did to these files on the disk.

        `known` gives versions of each, the likeliest first. git is asked only about a file that is none of them.
        """
        unknown = {path: file for path, file in files.items() if file and file not in known[path]}
        before = {path: next(filter(None, known[path]), None) for path in unknown}
        if self.repo:
            return {**files, **worktree.as_added(self.repo, self.prefix, unknown, before)}
        seen = {path: File(as_stored(file.data, before[path] or file), file.mode) for path, file in unknown.items()}
        return {**files, **seen}

    def as_checked_out(self, path: str, file: File | None) -> File | None:
        """Put a file through git's filters."""
        if file and file.mergeable and self.repo:
            return File(worktree.as_checked_out(self.repo, self.prefix, path, file), file.mode)
        return file

    def outside_sparse(self, paths: Collection[str]) -> set[str]:
        """Return those of `paths` that a sparse checkout leaves off the disk."""
        return worktree.outside_sparse_checkout(self.repo, paths) if self.repo else set()

    def with_files(self, files: dict[str, Touched]) -> "Checkout":
        """Return this checkout with another record of its files."""
        return replace(self, state=CheckoutState(self.state.applied, files))

    def patched_files(self) -> dict[str, PatchedFile]:
        """Compare each file of the record with the work tree and with HEAD."""
        disk, stock, files = FolderTree(self.root), self.stock(), self.state.files
        known = {path: (touched.patched, touched.stock, stock.get(path)) for path, touched in files.items()}
        present = self.as_git_sees({path: disk.get(path) for path in files}, known)
        return {path: PatchedFile(path, touched, known[path][-1], present[path]) for path, touched in files.items()}

    def beyond_head(self) -> tuple[Tree, dict[str, PatchedFile]]:
        """Return the files that `git reset --hard` would put back, and those that xlapatch has changed beyond them.

        On the branch that `apply --commit` made, that is only what was saved or applied since.
        """
        stock, branch = self.stock(), self.branch
        if not (self.repo and self.head and branch):
            return stock, self.patched_files()
        head = self.repo.tree(self.head, self.prefix)
        # A later `apply` may have put some of the branch's files back to stock.
        files = {path: Touched(stock.get(path), stock.get(path)) for path in branch.paths} | self.state.files
        patched = self.with_files(files).patched_files()
        return head, {
            path: replace(file, recorded=replace(file.recorded, stock=committed), stock=committed)
            for path, file in patched.items()
            if (committed := head.get(path)) != file.recorded.patched
        }

    def committed(self, files: Iterable[PatchedFile]) -> tuple[str, ...]:
        """Return the files whose change the user has committed. A change that came with a pull does not count."""
        paths = tuple(file.path for file in files if file.is_in_head)
        if self.repo and worktree.has_local_commits(self.repo, paths):
            return paths
        return ()

    def with_returned_series(self) -> "Checkout":
        """Take up again the record that `unapply` ended, if a stash or a branch has brought that series back."""
        if self.state.applied or not self.repo or not (self.own_path / EARLIER_STATE_FILE).exists():
            return self
        with suppress(Unavailable):  # Nothing depends on this record, so a damaged one is as good as none.
            earlier = load_state(self.own_path / EARLIER_STATE_FILE)
            files = {path: replace(touched, reset=True) for path, touched in earlier.files.items()}
            then = replace(self, state=replace(earlier, files=files))
            back = [file for file in then.patched_files().values() if file.presence is Presence.WHOLE]
            if any(not file.is_in_head for file in back) or then.committed(back):
                return then
        return self

    @property
    def gone(self) -> list[str]:
        """The files that the series made or changed, and that are not on the disk."""
        files = self.state.files.items()
        return [path for path, touched in files if touched.patched and not os.path.lexists(f"{self.root}/{path}")]

    def find_moved(self, gone: Collection[str]) -> dict[str, str]:
        """For each of these files that are gone, find the file that has its part of the series now.

        That file has most of its lines, as git asks of a rename. It is changed in the work tree or by a local commit.
        """
        files = self.state.files
        if not gone or not self.repo or not self.head:
            return {}
        local = ("--max-count=50", "--min-parents=1", "HEAD", "--not", "--remotes", "--")
        committed = self.repo.git.entries("log", "--format=", "--name-only", "--no-renames", "--relative", "-z", *local)
        changed = worktree.maybe_changed(self.repo, self.head).union(committed).difference(files)
        disk = FolderTree(self.root)
        candidates = {path: file for path in sorted(changed) if not is_leftover(path) and (file := disk.get(path))}
        return {path: place for path in gone if (place := moved_to(files[path], candidates))}

    def following_moves(self) -> "Checkout":
        """Move the record of each file that HEAD has at another path, where git has taken the series' change along."""
        files = self.state.files
        moves = self.find_moved([path for path in self.gone if files[path].stock and not self.stock().get(path)])
        return self.with_files({moves.get(path, path): touched for path, touched in files.items()})

    def history(self, xla: Xla, objects: Repo | None = None) -> UpstreamHistory | None:
        """XLA's history: from `objects` if given, else from this repository if it is XLA's own."""
        repo = objects or self.repo
        if not repo or (self.prefix and not objects):
            return None
        return UpstreamHistory.open(repo, xla.url, xla.base)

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
            tree = self.repo.tree(base, self.prefix)
            if not any(tree.files_under("")):
                tree = self.repo.tree(base)
            return Revisions(tree, stock, blobs=self.repo)
        return Revisions(stock, stock, blobs=self.repo)


class Holds(StrEnum):
    """How much of the series a checkout has. docs/checkout.md gives the meanings."""

    NOT_APPLIED = "not-applied"
    APPLIED = "applied"
    OUT_OF_DATE = "out-of-date"
    EDITED = "edited"
    INTERRUPTED = "interrupted"


@dataclass(frozen=True)
class Condition:
    """What `status` says of the checkout. These are the fields of its JSON."""

    path: str
    head: str | None
    state: Holds
    patches: tuple[str, ...] = ()
    edited: tuple[str, ...] = ()
    out_of_date: bool = False
    """A checkout can be both edited and out of date. `state` then says edited."""
    missing: tuple[str, ...] = ()
    """Those of `edited` that lack the series' change altogether, so that the series is only partly applied."""
    committed: tuple[str, ...] = ()
    """Files whose change is in a commit of the user's."""


def is_absent(folder: Path) -> bool:
    return not os.path.lexists(folder) or (folder.is_dir() and not any(folder.iterdir()))


@contextmanager
def open_checkout(folder: Path, *, may_fetch: bool = False, repair: bool = False) -> Iterator[Checkout]:
    """Lock the checkout, and read its state. With `repair`, first finish or undo what an interrupted command left."""
    checkout = identify(folder, may_fetch=may_fetch)
    if checkout.own_folder is None:
        yield checkout
        return
    with locked(checkout.root):
        repo, own = checkout.repo, checkout.own_path
        if repair and checkout.transaction.recover():
            tell("An earlier command was interrupted. Its changes were rolled back.")
        if repair and repo and (remark := finish_head_move(repo, checkout.prefix, own)):
            tell(f"An earlier command was interrupted. {remark}")
        interrupted = checkout.transaction.interrupted or (own / HEAD_MOVE_FILE).is_file()
        if interrupted and not repo:  # Without git, even the stock files are known only from the record.
            raise interruption_in(checkout)
        head = repo.resolve("HEAD") if repo else None
        checkout = replace(checkout, head=head, state=load_state(own / STATE_FILE), interrupted=interrupted)
        yield checkout.following_moves()


def interruption_in(checkout: Checkout) -> Unavailable:
    hint = "This command only reads. Run `xlapatch apply` or `xlapatch unapply`, which first clear that up."
    return Unavailable(f"an earlier command was interrupted while it changed {checkout.root}", hint)


def identify(folder: Path, *, may_fetch: bool = False) -> Checkout:
    """Find out what kind of checkout `folder` is. This takes no lock and reads no state, so it serves for history."""
    if is_absent(folder) or not folder.is_dir():
        hint = "Pass --xla DIR or set XLAPATCH_XLA; or run `xlapatch apply`, which clones XLA there."
        raise Unavailable(f"there is no XLA checkout at {folder}", hint)
    root = folder.resolve()
    if (root / "tensorflow").is_dir() and (root / _INSIDE_TENSORFLOW / "xla").is_dir():
        root = (root / _INSIDE_TENSORFLOW).resolve()
    plain = Checkout(root, None, "", ".xlapatch")
    location = worktree.locate_upstream(root)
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
    path, head = str(checkout.root), checkout.head
    if checkout.interrupted:
        return Condition(path, head, Holds.INTERRUPTED)
    checkout = checkout.with_returned_series()
    applied = checkout.state.applied
    if not applied:
        return Condition(path, head, Holds.NOT_APPLIED)
    if checkout.has_user_commits:  # They have made the branch their own.
        checkout = replace(checkout, state=CheckoutState(replace(applied, branch=None), checkout.state.files))
    files = checkout.patched_files().values()
    missing = tuple(file.path for file in files if file.is_missing)
    committed = checkout.committed(files)
    if missing and not committed and all(file.is_missing or file.is_in_head for file in files):
        return Condition(path, head, Holds.NOT_APPLIED)

    edited = tuple(file.path for file in files if file.is_edited or file.path in missing)
    head_moved = any(file.stock not in (file.recorded.stock, file.recorded.patched) for file in files)
    out_of_date = head_moved or digest_of(applied.selection) != applied.digest
    holds = Holds.APPLIED
    if edited:
        holds = Holds.EDITED
    elif out_of_date:
        holds = Holds.OUT_OF_DATE
    return Condition(path, head, holds, applied.patches, edited, out_of_date, missing, committed)
