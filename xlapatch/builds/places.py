"""Where builds, environments and Bazel's disk cache are kept. Nothing is created here."""

import hashlib
import os
from pathlib import Path

from xlapatch.disk.cache import cache_root


def build_folder(fingerprint: str) -> Path:
    return cache_root() / "builds" / fingerprint


def environment_folder(fingerprint: str) -> Path:
    return cache_root() / "environments" / fingerprint


def packages_folder(key: str) -> Path:
    """Packages that quick builds borrow, where the user's Python lacks them."""
    return cache_root() / "packages" / key


def current_link(manifest: Path) -> Path:
    """A symbolic link to the environment that was last installed for this manifest."""
    return cache_root() / "current" / hashlib.sha256(os.fsencode(manifest.resolve())).hexdigest()[:16]


def disk_cache() -> Path:
    return cache_root() / "bazel"
