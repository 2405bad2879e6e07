"""Applies a series to a checkout, cloning one first if need be. `check` and `build` share its `prepare`."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from xlapatch.carry.revisions import Revisions, UpstreamHistory
from xlapatch.carry.verdicts import CarriedPatch, Verdict
from xlapatch.checkout import branch
from xlapatch.checkout.apply import CheckoutPlan, Done, open_work_tree, reconcile, series_writes, write_checkout
from xlapatch.checkout.open import Checkout, is_absent
from xlapatch.checkout.state import AppliedSeries, CheckoutState, Touched
from xlapatch.errors import Problem, Refused, Unavailable, XlapatchError
from xlapatch.repo import remote
from xlapatch.repo.objects import Repo
from xlapatch.series.jax_patches import JaxPatches
from xlapatch.series.load import Request, Series
from xlapatch.system.remarks import tell
from xlapatch.system.secrets import public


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
    series: Series, checkout: Checkout, request: Request, under: JaxPatches | None = None
) -> tuple[Revisions, list[CarriedPatch], CheckoutPlan]:
    """Carry the series onto the checkout, and plan the writes. Nothing is written.

    Raises DoesNotCarry, or Refused if only the user's edits are in the way.
    """
    revisions = checkout.revisions(series.manifest.xla, request.objects)
    outcomes = series.carry(revisions, under)
    plan = reconcile(checkout, series_writes(outcomes))
    if stops(outcomes, accept_review=request.accept_review):
        refusal = Application(checkout.root, revisions.base_commit, revisions.commit, outcomes, None, plan.problems)
        raise DoesNotCarry(refusal, dry_run=request.dry_run)
    Refused.raise_for(plan.problems)
    return revisions, outcomes, plan


def stops(outcomes: Sequence[CarriedPatch], *, accept_review: bool) -> bool:
    verdicts = {verdict for outcome in outcomes for verdict in (outcome.verdict, outcome.accepted.verdict)}
    return any(verdict.fails or (verdict.wants_reading and not accept_review) for verdict in verdicts)


def apply(
    series: Series, request: Request, *, onto_branch: str | None = None, under: JaxPatches | None = None
) -> Application:
    """Apply all of the series, or raise and change nothing."""
    dry_run = request.dry_run
    ensure_xla(series, request.xla, dry_run=dry_run)
    with open_work_tree(request.xla, may_fetch=not dry_run, read_only=dry_run) as checkout:
        revisions, outcomes, plan = prepare(series, checkout, request, under)
        made, move = checkout.branch, None
        if onto_branch and dry_run:
            branch.check_branch(checkout, onto_branch, series_writes(outcomes))
        elif onto_branch:
            made, move = branch.commit_series(checkout, onto_branch, outcomes, series_writes(outcomes))
        if not dry_run:
            held, files = _committed(checkout, outcomes)
            names = tuple(each.entry.name for each in outcomes if each.verdict.carries or each.entry.name in held)
            applied = AppliedSeries(series.digest, names, series.selection, made)
            write_checkout(checkout, plan, CheckoutState(applied, files | plan.files), move)
    done = plan.done(onto_branch if move or dry_run else None)
    return Application(checkout.root, revisions.base_commit, revisions.commit, outcomes, done)


def _committed(checkout: Checkout, outcomes: Sequence[CarriedPatch]) -> tuple[set[str], dict[str, Touched]]:
    """Find the patches that need no applying because the user committed them, and the record of their files.

    They stay in the record, since the checkout still has them, and `git reset` may turn them into edits again.
    """
    names = {outcome.entry.name for outcome in outcomes if outcome.verdict is Verdict.UPSTREAMED}
    if names:
        checkout = checkout.with_returned_series()
        names.intersection_update(checkout.state.patches)
    if names and (paths := checkout.committed(checkout.patched_files().values())):
        return names, {path: checkout.state.files[path] for path in paths}
    return set(), {}


def ensure_xla(series: Series, folder: Path, *, dry_run: bool) -> None:
    """Clone XLA at the series' base if `folder` is absent."""
    if not is_absent(folder):
        return
    xla = series.manifest.xla
    if dry_run:
        hint = f"Run it without --dry-run to clone {public(xla.url)} there, or pass --xla DIR."
        raise Unavailable(f"there is no XLA checkout at {folder}", hint)
    tell(f"Cloning {public(xla.url)} into {folder}, at {xla.base[:12]}.")
    remote.clone(xla.url, folder, xla.base)
    # Imported late, since only a first `apply` needs it, and it would slow every other.
    from xlapatch.series.survey import survey

    tell("Downloading the history of the files that the series touches.")  # `status` stays off the network.
    repo = Repo(folder, may_fetch=True)
    with contextlib.suppress(XlapatchError):  # Whatever is wrong, `status` will say.
        if tip := remote.tracked(repo, xla.url, xla.track):
            survey(series, UpstreamHistory.open(repo, xla.url, xla.base).onto(tip))
