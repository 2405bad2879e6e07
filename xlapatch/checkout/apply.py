"""Brings a checkout from whatever series it holds to another, or to none."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from xlapatch.carry.verdicts import CarriedPatch
from xlapatch.checkout import branch, head, state
from xlapatch.checkout.head import HeadMove
from xlapatch.checkout.open import Checkout
from xlapatch.checkout.reconcile import CheckoutPlan, reconcile
from xlapatch.checkout.state import AppliedSeries, CheckoutState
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


def require_work_tree(checkout: Checkout) -> str:
    if checkout.own_folder is None:
        hint = "Pass --xla with a checkout; `git worktree add DIR` makes one from this repository."
        raise Unavailable(f"{checkout.root} is a bare repository, with no files to change", hint)
    branch.refuse_user_commits(checkout)
    return checkout.own_folder


def plan_series(checkout: Checkout, outcomes: Sequence[CarriedPatch]) -> CheckoutPlan:
    return reconcile(checkout, series_writes(outcomes))


def series_writes(outcomes: Sequence[CarriedPatch]) -> dict[str, File | None]:
    return {path: file for outcome in outcomes for path, file in writes_of(outcome.change).items()}


def apply_series(
    checkout: Checkout,
    outcomes: Sequence[CarriedPatch],
    applied: AppliedSeries,
    *,
    to_branch: str | None,
    dry_run: bool,
) -> Done:
    plan = plan_series(checkout, outcomes)
    Refused.raise_for(plan.problems)
    made, move = checkout.branch, None
    if to_branch and dry_run:
        branch.check_branch(checkout, to_branch, series_writes(outcomes))
    elif to_branch:
        made, move = branch.commit_series(checkout, to_branch, outcomes, series_writes(outcomes))
    if not dry_run:
        _commit(checkout, plan, CheckoutState(replace(applied, branch=made), plan.files), move)
    return _done(plan, to_branch if move or dry_run else None)


def unapply_series(checkout: Checkout, *, dry_run: bool) -> Done:
    plan = reconcile(checkout, {})
    Refused.raise_for(plan.problems)
    move = branch.leave_branch(checkout)
    if not dry_run:
        _commit(checkout, plan, CheckoutState(), move)
    return _done(plan, branch.short(move.deletes) if move and move.deletes else None)


def record_state(checkout: Checkout, new_state: CheckoutState) -> None:
    """Change what xlapatch takes for its own work, and no file of the work tree."""
    _commit(checkout, CheckoutPlan(), new_state, None)


def _commit(checkout: Checkout, plan: CheckoutPlan, new_state: CheckoutState, move: HeadMove | None) -> None:
    own, writes = require_work_tree(checkout), dict(plan.writes)
    if new_state != checkout.state:
        writes[f"{own}/{state.FILE_NAME}"] = Write(state.dump_state(new_state) if new_state.applied else None)
    if move:
        writes[f"{own}/{head.FILE_NAME}"] = Write(move.dump())
    checkout.transaction.commit(writes)
    if move and checkout.repo:
        head.finish(checkout.repo, checkout.root / own)


def _done(plan: CheckoutPlan, branch_name: str | None) -> Done:
    written = tuple(path for path, write in plan.writes.items() if write.file)
    return Done(
        written, tuple(path for path, write in plan.writes.items() if not write.file), tuple(plan.edited), branch_name
    )
