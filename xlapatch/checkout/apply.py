"""Brings a checkout from whatever series it holds to another, or to none, and keeps the user's own edits.

`reconcile` plans the writes, and `write_checkout` makes them.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from xlapatch.carry.merge import merge
from xlapatch.carry.verdicts import CarriedPatch
from xlapatch.checkout import branch
from xlapatch.checkout.head_move import HEAD_MOVE_FILE, HeadMove, finish_head_move, record_of
from xlapatch.checkout.open import Checkout, interruption_in, open_checkout
from xlapatch.checkout.state import (
    EARLIER_STATE_FILE,
    NOTHING_APPLIED,
    STATE_FILE,
    CheckoutState,
    Presence,
    Touched,
    are_mergeable,
    as_stored,
    dump_state,
    on_stock,
    presence,
    same_content,
)
from xlapatch.errors import Problem, Refused, Unavailable
from xlapatch.repo import worktree
from xlapatch.system.folder import FolderTree
from xlapatch.system.text import some
from xlapatch.system.transaction import Transaction
from xlapatch.system.trees import SYMLINK, File, Overlay, Writes, obstacle, writes_of


@dataclass(frozen=True)
class Done:
    """What a command changed in the checkout. These are fields of its JSON."""

    written: tuple[str, ...] = ()
    deleted: tuple[str, ...] = ()
    edited: tuple[str, ...] = ()
    """Files that hold edits of the user's, which were kept."""
    branch: str | None = None
    """The branch that was made, moved or deleted."""


@dataclass(frozen=True)
class CheckoutPlan:
    writes: dict[str, File | None] = field(default_factory=dict)
    permissions: dict[str, int | None] = field(default_factory=dict)
    files: dict[str, Touched] = field(default_factory=dict)
    """The state to record."""
    edited: list[str] = field(default_factory=list)
    """Files that will hold edits of the user's as well."""
    problems: list[Problem] = field(default_factory=list)

    def done(self, branch_name: str | None) -> Done:
        written = tuple(path for path, file in self.writes.items() if file)
        deleted = tuple(path for path, file in self.writes.items() if not file)
        return Done(written, deleted, tuple(self.edited), branch_name)


@dataclass(frozen=True)
class Unapplied:
    patches: tuple[str, ...]
    """Empty if the files did not have the series."""
    done: Done
    warnings: Sequence[Problem]


@contextmanager
def open_work_tree(folder: Path, *, may_fetch: bool = False, read_only: bool = False) -> Iterator[Checkout]:
    """Open a checkout, and raise unless its files may be changed. With `read_only`, the caller will only plan."""
    with open_checkout(folder, may_fetch=may_fetch, repair=not read_only) as checkout:
        if checkout.interrupted:
            raise interruption_in(checkout)
        if checkout.own_folder is None:
            hint = "Pass --xla with a checkout; `git worktree add DIR` makes one from this repository."
            raise Unavailable(f"{checkout.root} is a bare repository, with no files to change", hint)
        branch.refuse_user_commits(checkout)
        yield checkout


def series_writes(outcomes: Sequence[CarriedPatch]) -> dict[str, File | None]:
    return writes_of(*(outcome.change for outcome in outcomes))


def unapply_series(checkout: Checkout, *, dry_run: bool) -> Unapplied:
    """Take the series out of the files. If a commit of the user's would keep it there, raise and change nothing."""
    checkout = checkout.with_returned_series()
    branch.refuse_user_commits(checkout)
    files = checkout.patched_files().values()
    if committed := checkout.committed(files):
        message = f"the series is still applied, because HEAD has it as a commit: see {some(committed)}"
        hint = (
            "Nothing was changed, as xlapatch never undoes a commit. Switch to a commit without the series, or take the"
            " commit back with `git reset HEAD~` and run this command again."
        )
        raise Refused(message, hint)
    hint = "Nothing was changed. Move the file back or out of the checkout, and run this command again."
    moved = checkout.find_moved(checkout.gone).items()
    Refused.raise_for([Problem(f"has the series' change of {old}, which is gone", hint, new) for old, new in moved])
    plan = reconcile(checkout, {})
    Refused.raise_for(plan.problems)
    move = branch.leave_branch(checkout)
    if not dry_run:
        write_checkout(checkout, plan, NOTHING_APPLIED, move)

    message = "keeps the series' change, since HEAD has it too"
    warnings = [Problem(message, "", file.path) for file in files if file.is_in_head]
    if checkout.repo and plan.writes and not move and (staged := worktree.staged(checkout.repo) & plan.writes.keys()):
        hint = "xlapatch leaves the index alone. `git restore --staged` unstages a file."
        warnings.append(Problem(f"the series may still be staged in {some(sorted(staged))}", hint))
    done = plan.done(branch.short(move.deletes) if move and move.deletes else None)
    if files and not plan.writes and not move:  # git took the series off.
        return Unapplied((), done, warnings)
    return Unapplied(checkout.state.patches, done, warnings)


def write_checkout(checkout: Checkout, plan: CheckoutPlan, state: CheckoutState, move: HeadMove | None = None) -> None:
    """Write the plan's files and the new state in one transaction, and then move HEAD."""
    own, repo, writes = checkout.own_folder, checkout.repo, dict(plan.writes)
    if state.applied and (writes or state != checkout.state):  # The state's time says when files were last written.
        writes[f"{own}/{STATE_FILE}"] = dump_state(state)
    elif state != checkout.state:
        writes[f"{own}/{STATE_FILE}"] = None
        if repo and checkout.state.files:
            writes[f"{own}/{EARLIER_STATE_FILE}"] = dump_state(checkout.state)
    if move and repo:
        writes[f"{own}/{HEAD_MOVE_FILE}"] = record_of(repo, move)
    checkout.transaction.commit(writes, plan.permissions)
    if move and repo:
        finish_head_move(repo, checkout.prefix, checkout.own_path)


def write_with_state(checkout: Checkout, folder: Path, writes: Writes, state: CheckoutState) -> None:
    """Write files by their paths from `folder`, and the checkout's state, in one transaction. Both must be locked."""
    root = folder.resolve()
    own = os.path.relpath(checkout.own_path.resolve(), root)
    Transaction(root, own).commit({**writes, f"{own}/{STATE_FILE}": dump_state(state)})


class _InTheWay(Exception):
    """An edit of the user's cannot be kept."""


def reconcile(checkout: Checkout, wanted: Writes) -> CheckoutPlan:
    """Plan the writes that put `wanted` on the stock files. If it is empty, the plan takes the series off."""
    plan = CheckoutPlan()
    disk, stock_tree = FolderTree(checkout.root), checkout.stock()
    recorded = _recorded(checkout)
    found = {path: disk.get(path) for path in sorted({*wanted, *recorded})}
    stocks = {path: stock_tree.get(path) for path in found}
    sparse = _outside_sparse_checkout(checkout, found, recorded)
    known = {path: [stock, wanted.get(path)] for path, stock in stocks.items()}
    for path, touched in recorded.items():
        known[path][:0] = touched.patched, touched.stock
    seen = checkout.as_git_sees(found, known)

    for path, stock in stocks.items():
        present = _to_merge_with(found[path], seen[path])
        goal = wanted.get(path, stock)
        last = recorded.get(path) or Touched(stock, stock, disk.permissions(path) if present else None, path in sparse)
        if goal != stock:
            plan.files[path] = replace(last, stock=stock, patched=goal, reset=False)
        result = goal
        try:
            if present or path not in sparse:
                result = _result_on_stock(path, present, last, stock, goal)
        except _InTheWay as error:
            remedy = "Save your edit elsewhere and undo it" if present else "Check it out with git"
            hint = f"{remedy}, then run the command again. Nothing was changed."
            plan.problems.append(Problem(str(error), hint, f"{checkout.root}/{path}"))
            continue
        if not same_content(result, goal):
            plan.edited.append(path)
        elif path in sparse and goal == stock:
            result = None  # git still expects no file here.
        if result != present:
            if present != found[path]:
                result = checkout.as_checked_out(path, result)
            plan.writes[path] = result
            plan.permissions[path] = _permissions(result, present, last, stock)
    _find_obstacles(plan, disk, found)
    return plan


def _recorded(checkout: Checkout) -> dict[str, Touched]:
    """Return the record of each file. One that git has reset to the series' branch is as that branch has it."""
    files = dict(checkout.state.files)
    if checkout.branch:
        stock = checkout.stock()
        _, beyond_branch = checkout.beyond_head()
        for path, file in beyond_branch.items():
            if file.is_missing:
                files[path] = replace(file.recorded, stock=stock.get(path), patched=file.stock)
    return files


def _outside_sparse_checkout(checkout: Checkout, found: Writes, recorded: Mapping[str, Touched]) -> set[str]:
    absent = [path for path, file in found.items() if not file and path not in recorded]
    written_anyway = [path for path, touched in recorded.items() if touched.sparse]
    return checkout.outside_sparse(absent + written_anyway)


def _permissions(result: File | None, present: File | None, last: Touched, stock: File | None) -> int | None:
    """Return the permissions that a file first had, if it comes back or gets its stock mode back."""
    if result and stock and result.mode == stock.mode and not (present and present.mode == result.mode):
        return last.permissions
    return None


def _find_obstacles(plan: CheckoutPlan, disk: FolderTree, found: Writes) -> None:
    after = Overlay(disk, plan.writes)
    for path, file in plan.writes.items():
        if file and not found[path] and (why := obstacle(after, path)):
            hint = "Move that out of the way."
            plan.problems.append(Problem(f"cannot be written: {why}", hint, str(disk.root / path)))


def _to_merge_with(found: File | None, seen: File | None) -> File | None:
    """Choose git's view of a file only if more than CRLF line ends sets it apart, since those are kept exactly."""
    if found and seen and not same_content(found, seen):
        return replace(found, data=seen.data)
    return found


def _result_on_stock(
    path: str, present: File | None, last: Touched, stock: File | None, goal: File | None
) -> File | None:
    """What `path` should become, when HEAD may have another version of it than the series was applied to.

    What the earlier version had beyond today's may be the user's work, as it is after `git reset HEAD~`.
    """
    if moved := on_stock(path, last, stock):
        return _result(path, present, moved, goal)
    has_series = presence(last, present).is_some
    is_committed = presence(last, stock) is Presence.PART
    if has_series and not is_committed and not same_content(present, stock) and not same_content(present, goal):
        present = _result(path, present, last, last.stock) or stock
    return _result(path, present, Touched(stock, stock), goal)


def _result(path: str, present: File | None, last: Touched, goal: File | None) -> File | None:
    """What `path` should become, given that xlapatch last made it `last.patched`, from `last.stock`."""
    if not present:
        if not (last.patched and last.stock and goal):
            return goal
        if goal in (last.patched, last.stock):
            return None
        raise _InTheWay("is missing, and the series changes it")

    known = list(filter(None, (last.patched, last.stock, goal)))
    if goal and present.data == goal.data:
        return File(goal.data, _mode(present, goal, known))
    data = present.data
    if like := last.patched or last.stock:
        data = as_stored(data, like)
    if not any(file.data in (data, present.data) for file in known):
        goal = _keep_edits(path, File(data, present.mode), last, goal)
    if not goal:
        return None
    mode = _mode(present, goal, known)
    if data != present.data and goal.mergeable and b"\r\n" not in goal.data:  # The file keeps its CRLF line ends.
        return File(goal.data.replace(b"\n", b"\r\n"), mode)
    return File(goal.data, mode)


def _mode(present: File, goal: File, known: Sequence[File]) -> int:
    """Choose the file's mode. It keeps its own executable bit unless the series sets one, or used to."""
    if all(file.mode == goal.mode for file in known) and SYMLINK not in (present.mode, goal.mode):
        return present.mode
    return goal.mode


def _keep_edits(path: str, present: File, last: Touched, goal: File | None) -> File:
    """Return `goal` with the edits that the user made in `present`."""
    ancestor = last.patched
    if ancestor and last.stock and presence(last, File(present.data, ancestor.mode)) is Presence.NONE:
        ancestor = last.stock  # They had put the stock file back before they edited it.
    if not ancestor and not goal:
        return present
    if not ancestor:
        raise _InTheWay("exists, and the series would overwrite it")
    if not goal:
        raise _InTheWay("has edits of yours, and would be deleted")
    if ancestor.data == goal.data:
        return File(present.data, goal.mode)
    if are_mergeable(present, ancestor, goal) and (merged := merge(path, ancestor.data, goal.data, present.data)).safe:
        # A patch goes on top of the user's edits only if taking it off again gives them back exactly.
        adds_nothing = merged.data == present.data or goal == last.stock
        if adds_nothing or merge(path, goal.data, ancestor.data, merged.data).data == present.data:
            return File(merged.data, goal.mode)
    raise _InTheWay("has edits of yours in lines that xlapatch must change")
