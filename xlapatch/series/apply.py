"""Applies a series to a checkout, cloning one first if need be."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from xlapatch.carry.verdicts import CarriedPatch
from xlapatch.checkout.apply import Done, apply_series, plan_series, require_work_tree
from xlapatch.checkout.open import is_absent, open_checkout
from xlapatch.checkout.state import AppliedSeries
from xlapatch.errors import Problem, Unavailable, XlapatchError
from xlapatch.repo import remote
from xlapatch.repo.objects import Repo
from xlapatch.series.load import Series

if TYPE_CHECKING:
    from xlapatch.series.jax_patches import JaxPatches


@dataclass(frozen=True)
class ApplyRequest:
    folder: Path
    objects: Repo | None = None
    branch: str | None = None
    accept_review: bool = False
    dry_run: bool = False
    under: "JaxPatches | None" = None


@dataclass(frozen=True)
class Application:
    root: Path
    base: str | None
    """None where the checkout has no history, and stood in for the base."""
    onto: str | None
    outcomes: Sequence[CarriedPatch]
    done: Done | None
    """None when nothing was changed, because of the outcomes or of `problems`."""
    problems: Sequence[Problem] = ()


def ensure_xla(series: Series, folder: Path, tell: Callable[[str], None], *, dry_run: bool) -> None:
    """Clone XLA at the series' base if `folder` is absent."""
    xla = series.manifest.xla
    if is_absent(folder):
        if dry_run:
            hint = f"Run it without --dry-run to clone {remote.public(xla.url)} there, or pass --xla DIR."
            raise Unavailable(f"there is no XLA checkout at {folder}", hint)
        tell(f"Cloning {remote.public(xla.url)} into {folder}, at {xla.base[:12]}.")
        remote.clone(xla.url, folder, xla.base)
        tell("Downloading the history of the files that the series touches.")
        _prepare_for_status(series, folder)


def apply(series: Series, request: ApplyRequest, tell: Callable[[str], None]) -> Application:
    ensure_xla(series, request.folder, tell, dry_run=request.dry_run)
    with open_checkout(request.folder, tell, may_fetch=not request.dry_run) as checkout:
        require_work_tree(checkout)
        revisions = checkout.revisions(series.manifest.xla, request.objects)
        outcomes = series.carry(revisions, request.under)
        done, problems = None, []
        if stops(outcomes, accept_review=request.accept_review):
            problems = plan_series(checkout, outcomes).problems
        else:
            names = tuple(outcome.entry.name for outcome in outcomes if outcome.verdict.carries)
            applied = AppliedSeries(series.digest, names, series.selection)
            done = apply_series(checkout, outcomes, applied, to_branch=request.branch, dry_run=request.dry_run)
        return Application(checkout.root, revisions.base_commit, revisions.commit, outcomes, done, problems)


def stops(outcomes: Sequence[CarriedPatch], *, accept_review: bool) -> bool:
    return any(it.verdict.fails or (it.verdict.wants_reading and not accept_review) for it in outcomes)


def _prepare_for_status(series: Series, folder: Path) -> None:
    """Download the history of the series' files now, since `status` stays off the network."""
    from xlapatch.carry.revisions import UpstreamHistory
    from xlapatch.series.status.survey import survey

    xla, repo = series.manifest.xla, Repo(folder, may_fetch=True)
    with contextlib.suppress(XlapatchError):  # Whatever is wrong, `status` will say.
        if tip := remote.tracked(repo, xla.url, xla.track):
            survey(series, UpstreamHistory.open(repo, xla.url, xla.base).onto(tip))
