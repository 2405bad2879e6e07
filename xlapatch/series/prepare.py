"""Carries a series onto a checkout and plans the result. `apply`, `check`, `build` and `export` all start here."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from xlapatch.carry.revisions import Revisions
from xlapatch.carry.verdicts import CarriedPatch
from xlapatch.checkout.apply import Done, series_writes
from xlapatch.checkout.open import Checkout
from xlapatch.checkout.reconcile import CheckoutPlan, reconcile
from xlapatch.errors import Problem, Refused
from xlapatch.repo.objects import Repo
from xlapatch.series.jax_patches import JaxPatches
from xlapatch.series.load import Series


@dataclass(frozen=True)
class Application:
    """What applying a series did, or why it did nothing."""

    root: Path
    base: str | None
    """None where the checkout has no history, and stood in for the base."""
    onto: str | None
    outcomes: Sequence[CarriedPatch]
    done: Done | None
    """None when the series does not carry. Any edits that are in its way as well are then in `problems`."""
    problems: Sequence[Problem] = ()


class DoesNotCarry(Refused):
    """A patch conflicts, is blocked, or has to be read first. `cli.main` prints the verdicts."""

    def __init__(self, application: Application, *, dry_run: bool) -> None:
        super().__init__("the series cannot be carried", "See `xlapatch status`.")
        self.application = application
        self.dry_run = dry_run


def prepare(
    series: Series,
    checkout: Checkout,
    objects: Repo | None,
    under: JaxPatches | None = None,
    *,
    accept_review: bool,
    dry_run: bool = True,
    purpose: Literal["apply", "check", "export"] = "apply",
) -> tuple[Revisions, list[CarriedPatch], CheckoutPlan]:
    """Carry the series onto the checkout, and plan the writes. An export is carried onto the base, and plans none.

    Raises DoesNotCarry, or Refused if only the user's edits are in the way. Nothing is written. `dry_run` says
    only how the refusal is to be reported.
    """
    xla, exporting = series.manifest.xla, purpose == "export"
    revisions = checkout.at_base(xla, objects) if exporting else checkout.revisions(xla, objects)
    outcomes = series.carry(revisions, under)
    plan = CheckoutPlan() if exporting else reconcile(checkout, series_writes(outcomes))
    if stops(outcomes, accept_review=accept_review):
        problems = plan.problems if purpose == "apply" else ()
        refusal = Application(checkout.root, revisions.base_commit, revisions.commit, outcomes, None, problems)
        raise DoesNotCarry(refusal, dry_run=dry_run)
    Refused.raise_for(plan.problems)
    return revisions, outcomes, plan


def stops(outcomes: Sequence[CarriedPatch], *, accept_review: bool) -> bool:
    return any(it.verdict.fails or (it.verdict.wants_reading and not accept_review) for it in outcomes)
