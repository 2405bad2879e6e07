"""The cache: where xlapatch keeps what it can make again, how it names that, and when it lets it go."""

import contextlib
import fcntl
import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable, Collection
from enum import Enum
from pathlib import Path

import platformdirs

from xlapatch.system.folder import replace_file

_DAY = 24 * 3600


def cache_root() -> Path:
    return platformdirs.user_cache_path("xlapatch").absolute()


class CacheFolder(Enum):
    """A folder of the cache: its path, and how many entries it keeps or for how many days, if there is a limit."""

    STATUS = "status", 200
    MEMOS = "memos", 20
    INTERDIFFS = "interdiffs", 20
    JAX_CLONES = "jax"
    WORK = "work"
    BUILDS = "builds", 10
    ENVIRONMENTS = "environments", 3
    CURRENT = "current"
    PACKAGES = "packages", 3
    BAZEL = "bazel"
    COMPILATION = "compilation", 10
    WHEELS = "check/wheels", 3
    SOURCES = "check/sources", 3
    SYMBOLS = "check/symbols", 3
    PRECOMPILED = "check/precompiled", 4
    HEADERS = "check/headers"
    BRIDGES = "check/bridges"
    ANSWERS = "check/answers", None, 90
    PASSES = "check/passes"
    SCANS = "check/scans", None, 30
    COMPILED = "check/compiled", None, 30
    OBJECTS = "check/objects", None, 30
    RUNS = "check/runs", None, 30

    def __init__(self, subfolder: str, most: int | None = None, days: int | None = None) -> None:
        self._subfolder = subfolder
        self.most = most
        self._days = days

    @property
    def path(self) -> Path:
        """The folder, which may not exist yet."""
        return cache_root() / self._subfolder

    def made(self) -> Path:
        """The folder, once it exists."""
        self.path.mkdir(parents=True, exist_ok=True)
        return self.path

    def entries(self) -> list[Path]:
        """List what the folder holds, the last written or touched first. Drafts start with a dot, and are left out."""
        times = {}
        for entry in self.path.glob("[!.]*"):
            with contextlib.suppress(FileNotFoundError):  # Another command has just deleted it.
                times[entry] = entry.lstat().st_mtime
        return sorted(times, key=times.__getitem__, reverse=True)

    def evict(self, spared: Collection[Path] = ()) -> None:
        """Delete the entries over the limit, but for those that are `spared` or in use."""
        for index, entry in enumerate(self.entries()):
            with contextlib.suppress(FileNotFoundError):
                is_surplus = self.most and index >= self.most
                is_old = self._days and time.time() - entry.lstat().st_mtime > self._days * _DAY
                if (is_surplus or is_old) and entry not in spared:
                    delete(entry)


def hold(folder: Path) -> None:
    """Count an entry as used now, and keep it while this process, or the program that it becomes, runs."""
    with contextlib.suppress(OSError):  # A cache that is read-only, or on a disk without locks, is still of use.
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        os.set_inheritable(descriptor, True)
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        folder.touch()


def delete(entry: Path) -> bool:
    """Delete an entry, unless a command has locked it or holds it. Return whether it is gone."""
    if entry.is_symlink() or not entry.is_dir():
        entry.unlink(missing_ok=True)
        return True
    descriptor = os.open(entry, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
        shutil.rmtree(entry)
    finally:
        os.close(descriptor)
    return True


def key(*parts: object) -> str:
    """Return a hash of `parts`, to name the entry that was made from just those."""
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:32]


def name_for(thing: Path | str, digits: int) -> str:
    """Name the entry of one manifest or URL. Releases must agree on that name, or they lose what was kept."""
    return hashlib.sha256(os.fsencode(thing)).hexdigest()[:digits]


def stamp(path: Path) -> str:
    """Return a file's size and time, which tell that it has changed without reading it."""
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
