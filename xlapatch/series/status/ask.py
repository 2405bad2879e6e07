"""Answers `status`: opens the checkout, finds the revision, and surveys the series unless the cache has."""

import contextlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import xlapatch
from xlapatch.carry.revisions import Revisions, UpstreamHistory
from xlapatch.checkout.open import Condition, condition_of, open_checkout
from xlapatch.repo.history import is_shallow
from xlapatch.series.load import Series
from xlapatch.series.request import Request
from xlapatch.series.status.report import Survey
from xlapatch.series.upstream import Upstream, revisions_for
from xlapatch.system.cache import CacheFolder, key
from xlapatch.system.memo import hash_of, remembering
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
    if not use_cache:
        with remembering(revisions.history.repo.memo):
            return StatusResult(_survey(series, revisions, progress), condition, revisions)
    return StatusResult(_cached_survey(series, revisions, revisions.history, progress), condition, revisions)


def _cached_survey(
    series: Series, revisions: Revisions, history: UpstreamHistory, progress: Callable[[str], None]
) -> Survey:
    """Return the survey that an earlier run kept, or else make one with all that earlier runs learnt, and keep it."""
    repo = history.repo
    clone = None
    if not repo.may_fetch and (repo.promisor or is_shallow(repo)):
        clone = repo.folder.resolve()  # It cannot say all that a whole clone can, so it shares nothing with others.
    own_bases = [repo.resolve(entry.base) for entry in series.manifest.patches if entry.base]
    path = CacheFolder.STATUS.path / f"{key(_code(), clone, series.key(revisions), own_bases, revisions.commit)}.json"
    if found := _CACHED.recall(path):
        return found

    memo_folder = CacheFolder.MEMOS.path / key(_code(), clone, history.base)
    repo.memo.load(memo_folder)
    with remembering(repo.memo):
        found = _survey(series, revisions, progress)
    if not found.missing:  # A fetch would change a survey that lacked history.
        with contextlib.suppress(OSError):
            repo.memo.save(memo_folder)
            if not revisions.asked_of_clone:
                _CACHED.write(path, found)
            CacheFolder.MEMOS.evict()
            CacheFolder.STATUS.evict()
    return found


def _survey(series: Series, revisions: Revisions, progress: Callable[[str], None]) -> Survey:
    from xlapatch.series.status.survey import survey  # Here, since a report from the cache needs none of it.

    return survey(series, revisions, progress)


@cache
def _code() -> str:
    """Return a hash of xlapatch's own code, and of the Python that runs it. Installing it again gives the same."""
    files = sorted(Path(xlapatch.__file__).parent.rglob("*.py"))
    return key(sys.version, hash_of(b"\0".join(path.read_bytes() for path in files)).hex())
