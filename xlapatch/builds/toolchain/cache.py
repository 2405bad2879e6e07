"""Where the toolchain keeps what it has worked out, and how it names it."""

import contextlib
import hashlib
import json
import os
import time
from collections.abc import Callable
from pathlib import Path

from xlapatch.disk.cache import cache_root
from xlapatch.disk.folder import replace_file

_DAYS_KEPT = 30


def folder(kind: str) -> Path:
    path = cache_root() / "check" / kind
    path.mkdir(parents=True, exist_ok=True)
    return path


def forget_old_results() -> None:
    """A nightly job would otherwise fill the disk. One that is still of use is worked out again."""
    oldest = time.time() - _DAYS_KEPT * 24 * 3600
    for path in (path for kind in ("scans", "compiled", "objects", "runs") for path in folder(kind).iterdir()):
        with contextlib.suppress(FileNotFoundError):
            if path.stat().st_mtime < oldest:
                path.unlink()


def keep_newest(used: Path, count: int) -> None:
    """Mark `used` as just used, and delete all but the `count` last used of the large files of its kind."""
    used.touch()
    for unused in sorted(used.parent.glob(f"*{used.suffix}"), key=os.path.getmtime)[:-count]:
        unused.unlink(missing_ok=True)


def key(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:32]


def stamp(path: Path) -> str:
    """Stands for the content of a file that is too large, or one of too many, to read each time."""
    try:
        status = path.stat()
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns}"


def remembered(question: str, path: Path, answer: Callable[[Path], str]) -> str:
    """Answer a question that takes reading a large file, or recall the answer while the file is the same."""
    kept = folder("answers") / key(question, path, stamp(path))
    if not kept.is_file():
        replace_file(kept, answer(path).encode())
    return kept.read_text(encoding="utf-8")
