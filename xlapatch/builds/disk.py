"""Bounds what builds leave in the cache, and lets the user see and clear all of it."""

import contextlib
import json
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import chain
from pathlib import Path

from xlapatch.builds import installed
from xlapatch.builds.quick import guest
from xlapatch.system import cache
from xlapatch.system.cache import CacheFolder

BAZEL_GIGABYTES = 30
DOWNLOADS = "downloads"
"""The folder, inside Bazel's part of the cache, that the nightly job gives Bazel for the archives that it fetches."""
_BAZEL_STORES = ("ac", "cas", f"{DOWNLOADS}/content_addressable")
"""Bazel touches a file of these when it uses it, and does without any that has gone."""
_FINGERPRINT = re.compile("[0-9a-f]{12}")


_NAMED = {
    "builds": [CacheFolder.BUILDS],
    "environments": [CacheFolder.ENVIRONMENTS, CacheFolder.PACKAGES, CacheFolder.CURRENT],
    "wheels": [CacheFolder.WHEELS, CacheFolder.SYMBOLS],
    "bazel": [CacheFolder.BAZEL],
    "compilation": [CacheFolder.COMPILATION],
    "clones": [CacheFolder.WORK, CacheFolder.JAX_CLONES],
}
PARTS = {**_NAMED, "results": [folder for folder in CacheFolder if folder not in chain(*_NAMED.values())]}
"""The folders of each part of the cache, as the user sees it."""


def sizes() -> Counter[str]:
    """Measure each part of the cache in bytes. A file with several hard links counts once."""
    seen = set()
    found = Counter[str]()
    for name, folders in PARTS.items():
        for folder in folders:
            for _, status in _files(folder.path):
                inode = status.st_dev, status.st_ino
                if inode not in seen:
                    seen.add(inode)
                    found[name] += status.st_size
    return found


def _files(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    for parent, _, names in os.walk(folder):
        for name in names:
            path = Path(parent, name)
            with contextlib.suppress(FileNotFoundError):
                yield path, path.lstat()


def clear(names: Collection[str]) -> list[Path]:
    """Empty these parts of the cache, and return the entries that stay because a command or a program is using them."""
    kept: list[Path] = []
    for folder in (folder for name in names for folder in PARTS[name]):
        spared = _foreign(folder) | _needed(folder)
        kept += [entry for entry in folder.entries() if entry not in spared and not cache.delete(entry)]
    return kept


def prune_builds(used: Path) -> None:
    """Count the build in `used` as the latest, and delete the oldest."""
    with contextlib.suppress(OSError):
        if used.parent == CacheFolder.BUILDS.path:
            used.touch()
    CacheFolder.BUILDS.evict(_foreign(CacheFolder.BUILDS))


def prune_environments() -> None:
    """Delete the oldest environments that are no manifest's, and the shared packages that none of the rest needs."""
    current = {CacheFolder.ENVIRONMENTS.path / link.resolve().name for link in CacheFolder.CURRENT.entries()}
    CacheFolder.ENVIRONMENTS.evict(current | _foreign(CacheFolder.ENVIRONMENTS))
    CacheFolder.PACKAGES.evict(_needed(CacheFolder.PACKAGES))


def prune_bazel(gigabytes: float) -> None:
    """Delete the files of Bazel's cache that it has not used for longest, until the rest fit."""
    files = [file for store in _BAZEL_STORES for file in _files(CacheFolder.BAZEL.path / store)]
    excess = sum(status.st_size for _, status in files) - gigabytes * 10**9
    for path, status in sorted(files, key=lambda file: file[1].st_mtime):
        if excess <= 0:
            break
        path.unlink(missing_ok=True)
        excess -= status.st_size


def _foreign(folder: CacheFolder) -> set[Path]:
    """Find what the user has put among the builds or the environments, as with `--out`."""
    if folder not in (CacheFolder.BUILDS, CacheFolder.ENVIRONMENTS):
        return set()
    return {entry for entry in folder.entries() if not _FINGERPRINT.fullmatch(entry.name)}


def _needed(folder: CacheFolder) -> set[Path]:
    """Find the entries of `folder` that an environment which is still there depends on."""
    if folder is CacheFolder.CURRENT:
        return {link for link in folder.entries() if link.exists()}
    needed: set[Path] = set()
    if folder is CacheFolder.PACKAGES:
        for package in filter(None, map(installed.quick_package, CacheFolder.ENVIRONMENTS.entries())):
            with contextlib.suppress(OSError, ValueError, LookupError):
                needed.update(map(Path, json.loads((package / guest.INSTALLATION).read_bytes())["packages"]))
    return needed
