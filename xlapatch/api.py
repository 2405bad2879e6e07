"""xlapatch from Python. What this module names is stable, and docs/api.md says what else is."""

from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from xlapatch.carry.verdicts import Verdict
from xlapatch.checkout.apply import open_work_tree, unapply_series
from xlapatch.errors import BadInput, Problem, Refused, Unavailable, XlapatchError
from xlapatch.manifest.load import find_manifest
from xlapatch.manifest.schema import Entry, Manifest
from xlapatch.manifest.selection import Selection
from xlapatch.series import apply as applying
from xlapatch.series.apply import DoesNotCarry, stops
from xlapatch.series.load import Request, Series, load_series, settle
from xlapatch.series.status import PatchStatus, Survey, describe
from xlapatch.series.survey import find_status
from xlapatch.series.upstream import Upstream

__all__ = [
    "Applied",
    "BadInput",
    "Entry",
    "Manifest",
    "PatchStatus",
    "Refused",
    "Series",
    "Survey",
    "Unavailable",
    "Verdict",
    "XlapatchError",
    "apply",
    "load",
    "status",
    "unapply",
]
_Path = str | PathLike[str]


@dataclass(frozen=True)
class Applied:
    patches: tuple[PatchStatus, ...]
    written: tuple[str, ...]
    deleted: tuple[str, ...]


def load(
    manifest: _Path | None = None, *, only: Iterable[str] = (), skip: Iterable[str] = (), enable: Iterable[str] = ()
) -> Series:
    """Read a manifest and its patches: by default, the nearest at or above the current folder."""
    path = find_manifest(Path(manifest) if manifest else None, settle)
    return load_series(path.absolute(), Selection(tuple(only), tuple(skip), tuple(enable)))


def status(series: Series, xla: _Path, *, upstream: str | None = None, fetch: bool = False) -> Survey:
    """What `upstream`, by default the tracked branch, did to each patch."""
    return find_status(series, Request(Path(xla), fetch=fetch), Upstream(upstream), lambda name: None).survey


def apply(series: Series, xla: _Path, *, accept_review: bool = False, dry_run: bool = False) -> Applied:
    """Apply all of the series, or raise Refused and change nothing."""
    request = Request(Path(xla), accept_review=accept_review, dry_run=dry_run)
    try:
        result = applying.apply(series, request)
    except DoesNotCarry as error:
        outcomes = error.application.outcomes
        stopping = (describe(outcome) for outcome in outcomes if stops([outcome], accept_review=accept_review))
        first, *more = (Problem(f"{one.name}: {one.verdict}: {one.summary}", "See status().") for one in stopping)
        raise Refused(first.message, first.hint, more=(*more, *error.application.problems)) from None
    assert result.done
    return Applied(tuple(map(describe, result.outcomes)), result.done.written, result.done.deleted)


def unapply(xla: _Path) -> None:
    """Take off whatever series the checkout holds, and keep the user's edits."""
    with open_work_tree(Path(xla), may_fetch=True) as checkout:
        unapply_series(checkout, dry_run=False)
