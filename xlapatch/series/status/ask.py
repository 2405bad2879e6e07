"""Answers `status`: opens the checkout, finds the revision, and surveys the series unless the cache has."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import xlapatch
from xlapatch.carry.revisions import Revisions, UpstreamHistory
from xlapatch.checkout.open import Condition, condition_of, open_checkout
from xlapatch.repo.history import is_shallow
from xlapatch.series.load import Request, Series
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
    own_bases = [history.repo.resolve(entry.base) for entry in series.manifest.patches if entry.base]
    name = key(_reader(history), series.key(revisions), own_bases, revisions.commit)
    path = CacheFolder.STATUS.path / f"{name}.json"
    if found := _CACHED.recall(path):
        return found
    with stored_memo(history):
        found = _survey(series, revisions, progress)
    if not found.missing and not revisions.asked_of_clone:  # A fetch, or another clone, might give another survey.
        with contextlib.suppress(OSError):
            _CACHED.write(path, found)
            CacheFolder.STATUS.evict()
    return found


@contextlib.contextmanager
def stored_memo(history: UpstreamHistory) -> Iterator[None]:
    """Run a block with all that earlier runs learnt of the commits since the base, and then add to that."""
    repo = history.repo
    folder = CacheFolder.MEMOS.path / key(_reader(history), history.base)
    repo.memo.load(folder)
    with remembering(repo.memo):
        yield
    if not repo.lacked and not is_shallow(repo):  # A fetch would change the answers.
        with contextlib.suppress(OSError):
            repo.memo.save(folder)
            CacheFolder.MEMOS.evict()


def _reader(history: UpstreamHistory) -> str:
    """Name the code, and also the clone if that is incomplete, since it cannot say all that a whole one can."""
    repo = history.repo
    if not repo.may_fetch and (repo.promisor or is_shallow(repo)):
        return key(_code(), repo.folder.resolve())
    return _code()


def _survey(series: Series, revisions: Revisions, progress: Callable[[str], None]) -> Survey:
    from xlapatch.series.status.survey import survey  # Here, since a report from the cache needs none of it.

    return survey(series, revisions, progress)


@cache
def _code() -> str:
    """Return a hash of xlapatch's own code, and of the Python that runs it. Installing it again gives the same."""
    files = sorted(Path(xlapatch.__file__).parent.rglob("*.py"))
    return key(sys.version, hash_of(b"\0".join(path.read_bytes() for path in files)).hex())
