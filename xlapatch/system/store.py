"""Keeps dataclasses as JSON: in a file that says which version of its format it is, or in the cache.

A released format keeps the key that it gave its version under, so `Format` names that key.
"""

import contextlib
import dataclasses
import json
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeVar

from xlapatch.errors import Unavailable
from xlapatch.system.folder import replace_file
from xlapatch.system.trees import File

T = TypeVar("T")
_hints = cache(typing.get_type_hints)


@dataclass(frozen=True)
class Format(Generic[T]):
    """How one kind of record is stored. A file without the key is of version 1."""

    kind: type[T]
    version: int = 1
    key: str = "schema"
    damage: str = "is damaged, or was not written by xlapatch"
    remedy: str = "Move it away."
    indent: int | None = 2
    """None is far quicker to write, for a large record that nobody reads."""

    def dump(self, value: Any, store: Callable[[File], object] | None = None) -> bytes:
        """Write a record. `store` keeps each `File` in it elsewhere, and returns the JSON that stands for it."""

        def as_json(item: Any) -> object:
            if store and isinstance(item, File):
                return store(item)
            return sorted(item) if isinstance(item, set) else plain(item)

        return (
            json.dumps({self.key: self.version, **plain(value)}, indent=self.indent, default=as_json).encode() + b"\n"
        )

    def parse(self, data: bytes, path: Path, fetch: Callable[[Any], File] | None = None) -> T:
        """Read a record from `path`, or raise Unavailable if it is damaged or too new. `fetch` undoes `store`."""
        try:
            stored = dict(json.loads(data))
            if stored.get(self.key, 1) > self.version:
                raise Unavailable("was written by a newer xlapatch", "Upgrade xlapatch.", str(path))
            return from_json(self.kind, stored, fetch)
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
            raise self.damaged(path) from None

    def write(self, path: Path, value: T) -> None:
        """Write the file so that it appears whole or not at all."""
        replace_file(path, self.dump(value))

    def read(self, path: Path) -> T | None:
        """Read the file, if there is one."""
        if not path.is_file():
            return None
        return self.parse(path.read_bytes(), path)

    def recall(self, path: Path) -> T | None:
        """Read a file of the cache. One that is damaged counts as absent, since it can be made again."""
        with contextlib.suppress(OSError, Unavailable):
            return self.read(path)
        return None

    def damaged(self, path: Path) -> Unavailable:
        return Unavailable(self.damage, self.remedy, str(path))


def plain(value: Any) -> dict[str, Any]:
    """Give a dataclass's fields, for the `default` of `json.dumps`. That is far quicker than `asdict`."""
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def from_json(kind: type[T], value: Any, fetch: Callable[[Any], File] | None = None) -> T:
    """Turn JSON back into the dataclass that it was made from. Unknown keys are ignored.

    Raises TypeError or ValueError when `value` has another shape.
    """

    def decode(kind: Any, value: Any) -> Any:
        origin, arguments = typing.get_origin(kind), typing.get_args(kind)
        if origin is types.UnionType:  # Always `X | None`.
            return None if value is None else decode(arguments[0], value)
        if origin in (tuple, set):
            return origin(decode(arguments[0], item) for item in value)
        if origin is dict:
            return {key: decode(arguments[1], item) for key, item in dict(value).items()}
        if fetch and kind is File:
            return fetch(value)
        if dataclasses.is_dataclass(kind) and isinstance(kind, type):
            fields = _hints(kind)
            return kind(**{key: decode(fields[key], item) for key, item in dict(value).items() if key in fields})
        return kind(value)

    return typing.cast(T, decode(kind, value))
