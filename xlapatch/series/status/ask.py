"""Answers `status`: opens the checkout, finds the revision, and surveys the series unless the cache has."""

import contextlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import xlapatch
from xlapatch.carry.revisions import Revisions
from xlapatch.checkout.open import Condition, condition_of, open_checkout
from xlapatch.series.load import Series
from xlapatch.series.request import Request
from xlapatch.series.status.report import Survey
from xlapatch.series.upstream import Upstream, revisions_for
from xlapatch.system.cache import CacheFolder, key, stamp
from xlapatch.system.memo import remembering
from xlapatch.system.store import Format

_CACHED = Format(Survey, indent=None)


@dataclass(frozen=True)
class StatusResult:
    survey: Survey
    condition: Condition | None
    revisions: Revisions


def find_status(
    series: Series, request: Request, target: Upstream, progress: Callable[[str], None], *, use_cache: bool = True
) -> StatusResult:
    with open_checkout(request.xla, may_fetch=request.fetch) as checkout:
        condition = condition_of(checkout, series.digest_with)
        revisions = revisions_for(target, series.manifest, checkout, request.objects)
        if not revisions.history:  # The folder itself is read, so it must stay locked.
            return StatusResult(_survey(series, revisions, progress, use_cache=False), condition, revisions)
    path = _cache_path(series, revisions) if use_cache else None
    found = _CACHED.recall(path) if path else None
    if not found:
        found = _survey(series, revisions, progress, use_cache=use_cache)
        if path and not found.missing:  # A fetch would change a survey that lacked history.
            with contextlib.suppress(OSError):
                _CACHED.write(path, found)
                CacheFolder.STATUS.evict()
    return StatusResult(found, condition, revisions)


def _survey(series: Series, revisions: Revisions, progress: Callable[[str], None], *, use_cache: bool) -> Survey:
    """Survey the series with all that earlier runs learnt of the commits since its base, and add to that."""
    from xlapatch.series.status.survey import survey  # Here, since a report from the cache needs none of it.

    if not revisions.history:
        return survey(series, revisions, progress)
    memo, folder = revisions.history.repo.memo, CacheFolder.MEMOS.path / key(_code(), revisions.history.base)
    if use_cache:
        memo.load(folder)
    with remembering(memo):
        found = survey(series, revisions, progress)
    if use_cache and not found.missing:
        with contextlib.suppress(OSError):
            memo.save(folder)
            CacheFolder.MEMOS.evict()
    return found


@cache
def _code() -> str:
    """Stand for xlapatch's own code, and the Python that runs it."""
    return key(sys.version, [(path, stamp(path)) for path in sorted(Path(xlapatch.__file__).parent.rglob("*.py"))])


def _cache_path(series: Series, revisions: Revisions) -> Path | None:
    """Name the survey by all that it depends on: the commits, the series and xlapatch's own code."""
    if not revisions.history or not revisions.commit:
        return None
    return CacheFolder.STATUS.path / f"{key(_code(), series.key(revisions), revisions.commit)}.json"
