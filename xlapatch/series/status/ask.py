"""Answers `status`: opens the checkout, finds the revision, and surveys the series unless the cache has."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import xlapatch
from xlapatch.carry.revisions import Revisions
from xlapatch.checkout.open import Condition, condition_of, open_checkout
from xlapatch.repo.objects import Repo
from xlapatch.series.load import Series
from xlapatch.series.status.report import Survey
from xlapatch.series.upstream import Upstream, revisions_for
from xlapatch.system.cache import CacheFolder
from xlapatch.system.folder import replace_file
from xlapatch.system.store import from_json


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
    series: Series, question: StatusRequest, tell: Callable[[str], None], progress: Callable[[str], None]
) -> StatusResult:
    with open_checkout(question.folder, tell, may_fetch=question.fetch) as checkout:
        condition = condition_of(checkout, series.digest_with)
        revisions = revisions_for(question.target, series.manifest, checkout, question.objects)
        cache = SurveyCache(series, revisions) if question.use_cache else None
        found = cache.load() if cache else None
        if not found:
            from xlapatch.series.status.survey import survey

            found = survey(series, revisions, progress)
            if cache:
                cache.store(found)
    return StatusResult(found, condition, revisions)


_KEPT = 200


class SurveyCache:
    def __init__(self, series: Series, revisions: Revisions) -> None:
        self._path: Path | None = None
        if revisions.history and revisions.commit:
            bases = [
                revisions.resolve_base(it.base)[0] for it in series.manifest.patches if it.base and it.name in series.on
            ]
            sources = sorted(Path(xlapatch.__file__).parent.rglob("*.py"))
            code = [(str(path), path.stat().st_mtime_ns, path.stat().st_size) for path in sources]
            key = hashlib.sha256(
                repr((code, revisions.history.base, revisions.commit, bases, sorted(series.on))).encode()
            )
            for part in (series.manifest.raw, *(os.fsencode(it.source) + it.raw for it in series.patches.values())):
                key.update(hashlib.sha256(part).digest())
            self._path = CacheFolder.STATUS.path / f"{key.hexdigest()}.json"

    def load(self) -> Survey | None:
        with contextlib.suppress(OSError, ValueError, TypeError):
            return from_json(Survey, json.loads(self._path.read_bytes())) if self._path else None
        return None

    def store(self, survey: Survey) -> None:
        """A survey that lacked history is not kept, since a fetch would change it. Failing to keep one is fine."""
        if not self._path or survey.missing:
            return
        with contextlib.suppress(OSError):
            replace_file(self._path, json.dumps(asdict(survey)).encode())
            for old in sorted(self._path.parent.iterdir(), key=os.path.getmtime)[:-_KEPT]:
                old.unlink()
