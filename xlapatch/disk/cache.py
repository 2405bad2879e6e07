"""Where xlapatch keeps what it can make again."""

from pathlib import Path

import platformdirs


def cache_root() -> Path:
    return platformdirs.user_cache_path("xlapatch").absolute()
