"""Applies a series to a checkout, cloning one first if need be."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from xlapatch.carry.revisions import UpstreamHistory
from xlapatch.carry.verdicts import CarriedPatch, Verdict
from xlapatch.checkout import branch
from xlapatch.checkout.apply import Done, open_work_tree, series_writes, write_checkout
from xlapatch.checkout.open import Checkout, is_absent
from xlapatch.checkout.state import AppliedSeries, CheckoutState, Touched
from xlapatch.errors import Unavailable, XlapatchError
from xlapatch.repo import remote
from xlapatch.repo.objects import Repo
from xlapatch.series.jax_patches import JaxPatches
from xlapatch.series.load import Series
from xlapatch.series.prepare import Application, prepare
from xlapatch.series.request import Request
from xlapatch.system.remarks import tell


def apply(
    series: Series, request: Request, *, onto_branch: str | None = None, under: JaxPatches | None = None
) -> Application:
    """Apply all of the series, or raise and change nothing."""
    dry_run = request.dry_run
    ensure_xla(series, request.xla, dry_run=dry_run)
    with open_work_tree(request.xla, may_fetch=not dry_run, read_only=dry_run) as checkout:
        revisions, outcomes, plan = prepare(
            series, checkout, request.objects, under, accept_review=request.accept_review, dry_run=dry_run
        )
        made, move = checkout.branch, None
        if onto_branch and dry_run:
            branch.check_branch(checkout, onto_branch, series_writes(outcomes))
        elif onto_branch:
            made, move = branch.commit_series(checkout, onto_branch, outcomes, series_writes(outcomes))
        if not dry_run:
            held, files = _committed(checkout, outcomes)
            names = tuple(it.entry.name for it in outcomes if it.verdict.carries or it.entry.name in held)
            applied = AppliedSeries(series.digest, names, series.selection, made)
            write_checkout(checkout, plan, CheckoutState(applied, files | plan.files), move)
    done = Done.of(plan, onto_branch if move or dry_run else None)
    return Application(checkout.root, revisions.base_commit, revisions.commit, outcomes, done)


def _committed(checkout: Checkout, outcomes: Sequence[CarriedPatch]) -> tuple[set[str], dict[str, Touched]]:
    """Find the patches that need no applying because the user committed them, and the record of their files.

    They stay in the record, since the checkout still has them, and `git reset` may turn them into edits again.
    """
    there = {it.entry.name for it in outcomes if it.verdict is Verdict.UPSTREAMED}
    state = (checkout := checkout.with_returned_series()).state if there else CheckoutState()
    names = there.intersection(state.applied.patches if state.applied else ())
    paths = checkout.committed(checkout.patched_files().values()) if names else ()
    return (names if paths else set()), {path: state.files[path] for path in paths}


def ensure_xla(series: Series, folder: Path, *, dry_run: bool) -> None:
    """Clone XLA at the series' base if `folder` is absent."""
    if not is_absent(folder):
        return
    xla = series.manifest.xla
    if dry_run:
        hint = f"Run it without --dry-run to clone {remote.public(xla.url)} there, or pass --xla DIR."
        raise Unavailable(f"there is no XLA checkout at {folder}", hint)
    tell(f"Cloning {remote.public(xla.url)} into {folder}, at {xla.base[:12]}.")
    remote.clone(xla.url, folder, xla.base)
    # Imported late, since only a first `apply` needs it, and it would slow every other.
    from xlapatch.series.status.survey import survey

    tell("Downloading the history of the files that the series touches.")  # `status` stays off the network.
    repo = Repo(folder, may_fetch=True)
    with contextlib.suppress(XlapatchError):  # Whatever is wrong, `status` will say.
        if tip := remote.tracked(repo, xla.url, xla.track):
            survey(series, UpstreamHistory.open(repo, xla.url, xla.base).onto(tip))
