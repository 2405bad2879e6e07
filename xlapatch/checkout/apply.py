"""Brings a checkout from whatever series it holds to another, or to none."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from xlapatch.carry.verdicts import CarriedPatch
from xlapatch.checkout import branch
from xlapatch.checkout.open import Checkout, finish_head_move, open_checkout
from xlapatch.checkout.reconcile import CheckoutPlan, reconcile
from xlapatch.checkout.state import HEAD_MOVE, HEAD_MOVE_FILE, STATE_FILE, CheckoutState, HeadMove, dump_state
from xlapatch.errors import Refused, Unavailable
from xlapatch.system.transaction import Write
from xlapatch.system.trees import File, writes_of


@dataclass(frozen=True)
class Done:
    written: tuple[str, ...]
    deleted: tuple[str, ...]
    edited: tuple[str, ...]
    """Files that hold edits of the user's, which were kept."""
    branch: str | None = None
    """The branch that was made, moved or deleted."""

    @classmethod
    def of(cls, plan: CheckoutPlan, branch_name: str | None) -> "Done":
        written = tuple(path for path, write in plan.writes.items() if write.file)
        deleted = tuple(path for path, write in plan.writes.items() if not write.file)
        return cls(written, deleted, tuple(plan.edited), branch_name)


@contextmanager
def open_work_tree(folder: Path, tell: Callable[[str], None], *, may_fetch: bool = False) -> Iterator[Checkout]:
    """Open a checkout, and raise unless its files may be changed."""
    with open_checkout(folder, tell, may_fetch=may_fetch) as checkout:
        if checkout.own_folder is None:
            hint = "Pass --xla with a checkout; `git worktree add DIR` makes one from this repository."
            raise Unavailable(f"{checkout.root} is a bare repository, with no files to change", hint)
        branch.refuse_user_commits(checkout)
        yield checkout


def series_writes(outcomes: Sequence[CarriedPatch]) -> dict[str, File | None]:
    return {path: file for outcome in outcomes for path, file in writes_of(outcome.change).items()}


def unapply_series(checkout: Checkout, *, dry_run: bool) -> Done:
    plan = reconcile(checkout, {})
    Refused.raise_for(plan.problems)
    move = branch.leave_branch(checkout)
    if not dry_run:
        write_checkout(checkout, plan, CheckoutState(), move)
    return Done.of(plan, branch.short(move.deletes) if move and move.deletes else None)


def write_checkout(checkout: Checkout, plan: CheckoutPlan, state: CheckoutState, move: HeadMove | None = None) -> None:
    """Write the plan's files and the new state in one transaction, and then move HEAD."""
    own, writes = checkout.own_folder, dict(plan.writes)
    assert own is not None  # The checkout came from `open_work_tree`.
    if state != checkout.state:
        writes[f"{own}/{STATE_FILE}"] = Write(dump_state(state) if state.applied else None)
    if move:
        writes[f"{own}/{HEAD_MOVE_FILE}"] = Write(File(HEAD_MOVE.dump(move)))
    checkout.transaction.commit(writes)
    if move and checkout.repo:
        finish_head_move(checkout.repo, checkout.root / own)
