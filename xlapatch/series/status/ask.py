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
            return StatusResult(_survey(series, revisions, progress), condition, revisions)
    # A survey is named by all that it depends on: xlapatch's own code, the series and the commits.
    path = CacheFolder.STATUS.path / f"{key(_code(), series.key(revisions), revisions.commit)}.json"
    if use_cache and (found := _CACHED.recall(path)):
        return StatusResult(found, condition, revisions)

    memo, memo_folder = revisions.history.repo.memo, CacheFolder.MEMOS.path / key(_code(), revisions.history.base)
    if use_cache:
        memo.load(memo_folder)
    with remembering(memo):
        found = _survey(series, revisions, progress)
    if use_cache and not found.missing:  # A fetch would change a survey that lacked history.
        with contextlib.suppress(OSError):
            memo.save(memo_folder)
            _CACHED.write(path, found)
            CacheFolder.MEMOS.evict()
            CacheFolder.STATUS.evict()
    return StatusResult(found, condition, revisions)


def _survey(series: Series, revisions: Revisions, progress: Callable[[str], None]) -> Survey:
    from xlapatch.series.status.survey import survey  # Here, since a report from the cache needs none of it.

    return survey(series, revisions, progress)


@cache
def _code() -> str:
    """Stand for xlapatch's own code, and the Python that runs it."""
    return key(sys.version, [(path, stamp(path)) for path in sorted(Path(xlapatch.__file__).parent.rglob("*.py"))])
