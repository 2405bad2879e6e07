"""Where `check` keeps what it has worked out, and how it names it."""

import hashlib
import json
from pathlib import Path

import platformdirs


def folder(kind: str) -> Path:
    path = platformdirs.user_cache_path("xlapatch").absolute() / "check" / kind
    path.mkdir(parents=True, exist_ok=True)
    return path


def key(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:32]


def stamp(path: Path) -> str:
    """Stands for the content of a file that is too large, or one of too many, to read each time."""
    try:
        status = path.stat()
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns}"
