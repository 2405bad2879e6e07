"""Answers `status`: opens the checkout, finds the revision, and surveys the series unless the cache has."""

import contextlib
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import xlapatch
from xlapatch.carry.revisions import Revisions
from xlapatch.checkout.open import Condition, condition_of, open_checkout
from xlapatch.repo.objects import Repo
from xlapatch.series.load import Series
from xlapatch.series.status import survey
from xlapatch.series.status.report import Survey
from xlapatch.series.upstream import Upstream, revisions_for
from xlapatch.system.cache import CacheFolder, key, stamp
from xlapatch.system.store import Format

_CACHED = Format(Survey)


@dataclass(frozen=True)
class StatusRequest:
    folder: Path
    target: Upstream
    objects: Repo | None = None
    fetch: bool = False
    use_cache: bool = True


@dataclass(frozen=True)
class StatusResult:
    survey: Survey
    condition: Condition | None
    revisions: Revisions


def find_status(
    series: Series, request: StatusRequest, tell: Callable[[str], None], progress: Callable[[str], None]
) -> StatusResult:
    with open_checkout(request.folder, tell, may_fetch=request.fetch) as checkout:
        condition = condition_of(checkout, series.digest_with)
        revisions = revisions_for(request.target, series.manifest, checkout, request.objects)
        path = _cache_path(series, revisions) if request.use_cache else None
        found = _CACHED.recall(path) if path else None
        if not found:
            found = survey.survey(series, revisions, progress)
            if path and not found.missing:  # A fetch would change a survey that lacked history.
                with contextlib.suppress(OSError):
                    _CACHED.write(path, found)
                    CacheFolder.STATUS.evict()
    return StatusResult(found, condition, revisions)


def _cache_path(series: Series, revisions: Revisions) -> Path | None:
    """Name the survey by all that it depends on: the commits, the series and xlapatch's own code."""
    if not revisions.history or not revisions.commit:
        return None
    bases = [revisions.resolve_base(it.base)[0] for it in series.manifest.patches if it.base and it.name in series.on]
    code = [(path, stamp(path)) for path in sorted(Path(xlapatch.__file__).parent.rglob("*.py"))]
    files = [("", series.manifest.raw), *((patch.source, patch.raw) for patch in series.patches.values())]
    texts = [(source, hashlib.sha256(raw).hexdigest()) for source, raw in files]
    name = key(code, revisions.history.base, revisions.commit, bases, sorted(series.on), texts)
    return CacheFolder.STATUS.path / f"{name}.json"
