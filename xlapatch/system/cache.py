"""The cache: where xlapatch keeps what it can make again, how it names that, and when it lets it go."""

import contextlib
import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable
from enum import Enum
from pathlib import Path

import platformdirs

from xlapatch.system.folder import replace_file

_DAY = 24 * 3600


def cache_root() -> Path:
    return platformdirs.user_cache_path("xlapatch").absolute()


class CacheFolder(Enum):
    """A folder of the cache: its path, and how many entries it keeps or for how many days. None means no limit."""

    STATUS = "status", 200, None
    MEMOS = "memos", 20, None
    JAX_CLONES = "jax", None, None
    WORK = "work", None, None
    BUILDS = "builds", None, None
    ENVIRONMENTS = "environments", None, None
    CURRENT = "current", None, None
    PACKAGES = "packages", None, None
    BAZEL = "bazel", None, None
    COMPILATION = "compilation", None, None
    WHEELS = "check/wheels", 3, None
    SYMBOLS = "check/symbols", 3, None
    PRECOMPILED = "check/precompiled", 4, None
    HEADERS = "check/headers", None, None
    BRIDGES = "check/bridges", None, None
    ANSWERS = "check/answers", None, None
    PASSES = "check/passes", None, None
    SCANS = "check/scans", None, 30
    COMPILED = "check/compiled", None, 30
    OBJECTS = "check/objects", None, 30
    RUNS = "check/runs", None, 30

    @property
    def path(self) -> Path:
        """The folder, which may not exist yet."""
        return cache_root() / str(self.value[0])

    def made(self) -> Path:
        """The folder, once it exists."""
        self.path.mkdir(parents=True, exist_ok=True)
        return self.path

    def evict(self) -> None:
        """Delete the entries over the limit, by when each was last written or touched. Drafts start with a dot."""
        _, count, days = self.value
        oldest = time.time() - days * _DAY if days else 0
        with contextlib.suppress(FileNotFoundError):  # Another command is doing the same.
            entries = sorted(self.path.glob("[!.]*"), key=os.path.getmtime, reverse=True)
            for index, entry in enumerate(entries):
                if (count and index >= count) or entry.stat().st_mtime < oldest:
                    if entry.is_dir():
                        shutil.rmtree(entry)
                    else:
                        entry.unlink()


def key(*parts: object) -> str:
    """A name for whatever depends on just `parts`."""
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:32]


def name_for(thing: Path | str, digits: int) -> str:
    """A name for what belongs to one manifest or one URL. Releases must agree on it, or they lose what was kept."""
    return hashlib.sha256(os.fsencode(thing)).hexdigest()[:digits]


def stamp(path: Path) -> str:
    """Stand for the content of a file that is too large, or one of too many, to read each time."""
    try:
        status = path.stat()
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns}"


def remembered(question: str, path: Path, answer: Callable[[Path], str]) -> str:
    """Answer a question that takes reading a large file, or recall the answer while the file is the same."""
    kept = CacheFolder.ANSWERS.path / key(question, path, stamp(path))
    if not kept.is_file():
        replace_file(kept, answer(path).encode())
    return kept.read_text(encoding="utf-8")
