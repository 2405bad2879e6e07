"""Keeps JAX's persistent compilation cache from giving a program another build's executables, or hiding a dump."""

import hashlib
import json
from collections.abc import Mapping, Sequence

from xlapatch.disk.cache import cache_root
from xlapatch.flags.arguments import VARIABLE, split_flags

_FOLDER = "JAX_COMPILATION_CACHE_DIR"
_TORCH_FOLDER = "XLA_PERSISTENT_CACHE_PATH"
_TORCH_DEBUG = ("XLA_HLO_DEBUG", "XLA_IR_DEBUG")
_OFF = ("", "0", "false")
Changes = dict[str, str | None]


def debug_settings(environment: Mapping[str, str]) -> list[str]:
    """Those that are on, and whose effect a hit in the cache would skip."""
    flags = split_flags(environment.get(VARIABLE, "")).values
    dumps = [f"--{name}" for name, value in flags.items() if name.startswith("xla_dump_") and value not in _OFF]
    return dumps + [name for name in _TORCH_DEBUG if environment.get(name, "").lower() not in _OFF]


def turned_off() -> Changes:
    return {"JAX_ENABLE_COMPILATION_CACHE": "false", _TORCH_FOLDER: None}


def kept_apart(environment: Mapping[str, str], build: str, variables: Sequence[str]) -> Changes:
    """A folder for this build and these variables' values, under the user's own if they set one."""
    values = [(name, environment[name]) for name in sorted(variables) if name in environment]
    name = build + ("-" + hashlib.sha256(json.dumps(values).encode()).hexdigest()[:12] if values else "")
    own = str(cache_root() / "compilation")
    folders = {_FOLDER: environment.get(_FOLDER) or own, _TORCH_FOLDER: environment.get(_TORCH_FOLDER)}
    return {variable: f"{folder.rstrip('/')}/{name}" for variable, folder in folders.items() if folder}  # May be a URL.
