"""Brings a checkout from whatever series it holds to another, or to none."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from xlapatch.carry.verdicts import CarriedPatch
from xlapatch.checkout import branch
from xlapatch.checkout.head_move import finish_head_move, starting_here
from xlapatch.checkout.open import Checkout, interruption_in, open_checkout
from xlapatch.checkout.reconcile import CheckoutPlan, reconcile
from xlapatch.checkout.state import (
    EARLIER_STATE_FILE,
    HEAD_MOVE,
    HEAD_MOVE_FILE,
    STATE_FILE,
    CheckoutState,
    HeadMove,
    dump_state,
)
from xlapatch.errors import Problem, Refused, Unavailable
from xlapatch.repo import worktree
from xlapatch.system.text import some
from xlapatch.system.transaction import Transaction
from xlapatch.system.trees import File, Writes, writes_of


@dataclass(frozen=True)
class Done:
    """What a command changed in the checkout. These are fields of its JSON."""

    written: tuple[str, ...]
    deleted: tuple[str, ...]
    edited: tuple[str, ...]
    """Files that hold edits of the user's, which were kept."""
    branch: str | None = None
    """The branch that was made, moved or deleted."""

    @classmethod
    def of(cls, plan: CheckoutPlan, branch_name: str | None) -> "Done":
        written = tuple(path for path, file in plan.writes.items() if file)
        deleted = tuple(path for path, file in plan.writes.items() if not file)
        return cls(written, deleted, tuple(plan.edited), branch_name)


@dataclass(frozen=True)
class Unapplied:
    patches: tuple[str, ...]
    """Empty if the files did not have the series."""
    done: Done
    warnings: Sequence[Problem]


@contextmanager
def open_work_tree(
    folder: Path,
    *,
    may_fetch: bool = False,
    read_only: bool = False,
    own_commits: bool = False,
) -> Iterator[Checkout]:
    """Open a checkout, and raise unless its files may be changed. With `read_only`, the caller will only plan that.

    With `own_commits`, the user may have committed on the branch that `apply --commit` made.
    """
    with open_checkout(folder, may_fetch=may_fetch, repair=not read_only) as checkout:
        if checkout.interrupted:
            raise interruption_in(checkout)
        if checkout.own_folder is None:
            hint = "Pass --xla with a checkout; `git worktree add DIR` makes one from this repository."
            raise Unavailable(f"{checkout.root} is a bare repository, with no files to change", hint)
        if not own_commits:
            branch.refuse_user_commits(checkout)
        yield checkout


def series_writes(outcomes: Sequence[CarriedPatch]) -> dict[str, File | None]:
    return {path: file for outcome in outcomes for path, file in writes_of(outcome.change).items()}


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
    moved = checkout.find_moved(checkout.state.files).items()
    Refused.raise_for([Problem(f"has the series' change of {old}, which is gone", hint, new) for old, new in moved])
    plan = reconcile(checkout, {})
    Refused.raise_for(plan.problems)
    move = branch.leave_branch(checkout)
    if not dry_run:
        write_checkout(checkout, plan, CheckoutState(), move)

    in_head = [file.path for file in files if file.is_in_head]
    warnings = [Problem("keeps the series' change, since HEAD has it too", "", path) for path in in_head]
    if checkout.repo and plan.writes and not move and (staged := worktree.staged(checkout.repo) & plan.writes.keys()):
        hint = "xlapatch leaves the index alone. `git restore --staged` unstages a file."
        warnings.append(Problem(f"the series may still be staged in {some(sorted(staged))}", hint))
    done = Done.of(plan, branch.short(move.deletes) if move and move.deletes else None)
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
        writes[f"{own}/{HEAD_MOVE_FILE}"] = File(HEAD_MOVE.dump(starting_here(repo, move)))
    checkout.transaction.commit(writes, plan.permissions)
    if move and repo:
        finish_head_move(repo, checkout.prefix, checkout.own_path)


def write_with_state(checkout: Checkout, folder: Path, writes: Writes, state: CheckoutState) -> None:
    """Write files by their paths from `folder`, and the checkout's state, in one transaction. Both must be locked."""
    root = folder.resolve()
    own = os.path.relpath(checkout.own_path.resolve(), root)
    Transaction(root, own).commit({**writes, f"{own}/{STATE_FILE}": dump_state(state)})
