"""Where builds, environments and Bazel's disk cache are kept. Nothing is created here."""

import hashlib
import os
from pathlib import Path

import platformdirs


def _cache() -> Path:
    return platformdirs.user_cache_path("xlapatch").absolute()


def build_folder(fingerprint: str) -> Path:
    return _cache() / "builds" / fingerprint


def environment_folder(fingerprint: str) -> Path:
    return _cache() / "environments" / fingerprint


def current_link(manifest: Path) -> Path:
    """A symbolic link to the environment that was last installed for this manifest."""
    return _cache() / "current" / hashlib.sha256(os.fsencode(manifest.resolve())).hexdigest()[:16]


def disk_cache() -> Path:
    return _cache() / "bazel"
