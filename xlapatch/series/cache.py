"""Remembers surveys. One depends only on its commits, its series and xlapatch's code, so it never goes stale."""

import contextlib
import hashlib
import json
import os
from dataclasses import asdict
from pathlib import Path

import xlapatch
from xlapatch.carry.ground import Ground
from xlapatch.disk.cache import cache_root
from xlapatch.disk.folder import replace_file
from xlapatch.records import from_json
from xlapatch.series.findings import Survey
from xlapatch.series.load import Series

_KEPT = 200


class SurveyCache:
    def __init__(self, series: Series, ground: Ground) -> None:
        self._path: Path | None = None
        if ground.history and ground.commit:
            bases = [
                ground.resolve_base(it.base)[0] for it in series.manifest.patches if it.base and it.name in series.on
            ]
            sources = sorted(Path(xlapatch.__file__).parent.rglob("*.py"))
            code = [(str(path), path.stat().st_mtime_ns, path.stat().st_size) for path in sources]
            key = hashlib.sha256(repr((code, ground.history.base, ground.commit, bases, sorted(series.on))).encode())
            for part in (series.manifest.raw, *(os.fsencode(it.source) + it.raw for it in series.patches.values())):
                key.update(hashlib.sha256(part).digest())
            self._path = cache_root() / "status" / f"{key.hexdigest()}.json"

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
