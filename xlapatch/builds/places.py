"""Where builds, environments and Bazel's disk cache are kept. Nothing is created here."""

import hashlib
import os
from pathlib import Path

from xlapatch.system.cache import CacheFolder


def build_folder(fingerprint: str) -> Path:
    return CacheFolder.BUILDS.path / fingerprint


def environment_folder(fingerprint: str) -> Path:
    return CacheFolder.ENVIRONMENTS.path / fingerprint


def packages_folder(key: str) -> Path:
    """Packages that quick builds borrow, where the user's Python lacks them."""
    return CacheFolder.PACKAGES.path / key


def current_link(manifest: Path) -> Path:
    """A symbolic link to the environment that was last installed for this manifest."""
    return CacheFolder.CURRENT.path / hashlib.sha256(os.fsencode(manifest.resolve())).hexdigest()[:16]


def disk_cache() -> Path:
    return CacheFolder.BAZEL.path
