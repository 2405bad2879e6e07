"""Where `check` keeps what it has worked out, and how it names it."""

import contextlib
import hashlib
import json
import time
from pathlib import Path

from xlapatch.disk.cache import cache_root

_DAYS_KEPT = 30


def folder(kind: str) -> Path:
    path = cache_root() / "check" / kind
    path.mkdir(parents=True, exist_ok=True)
    return path


def forget_old_results() -> None:
    """A nightly job would otherwise fill the disk. One that is still of use is worked out again."""
    oldest = time.time() - _DAYS_KEPT * 24 * 3600
    for path in (path for kind in ("compiled", "objects", "runs") for path in folder(kind).iterdir()):
        with contextlib.suppress(FileNotFoundError):
            if path.stat().st_mtime < oldest:
                path.unlink()


def key(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:32]


def stamp(path: Path) -> str:
    """Stands for the content of a file that is too large, or one of too many, to read each time."""
    try:
        status = path.stat()
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns}"
