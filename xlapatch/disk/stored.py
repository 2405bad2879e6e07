"""Keeps a dataclass in a JSON file that says which version of its format it is."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from xlapatch.disk.folder import replace_file
from xlapatch.errors import Unavailable
from xlapatch.records import from_json

T = TypeVar("T")


def store(path: Path, value: Any, schema: int) -> None:
    """The file appears whole or not at all."""
    replace_file(path, json.dumps({"schema": schema, **asdict(value)}, indent=2).encode() + b"\n")


def load(path: Path, kind: type[T], schema: int) -> T | None:
    if not path.is_file():
        return None
    try:
        stored = json.loads(path.read_bytes())
        if stored["schema"] > schema:
            raise Unavailable("was written by a newer xlapatch", "Upgrade xlapatch.", str(path))
        return from_json(kind, stored)
    except (ValueError, LookupError, TypeError):
        raise damaged(path) from None


def damaged(path: Path) -> Unavailable:
    return Unavailable("is damaged, or was not written by xlapatch", "Move it away.", str(path))
