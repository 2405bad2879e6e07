"""Turns JSON back into the frozen dataclasses that `dataclasses.asdict` made it from."""

import dataclasses
import types
import typing
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")
_hints = cache(typing.get_type_hints)


def from_json(kind: type[T], value: Any) -> T:
    """Raises TypeError or ValueError when `value` has another shape. Unknown keys are ignored."""
    return typing.cast(T, _decode(kind, value))


def _decode(kind: Any, value: Any) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType:  # Always `X | None`.
        return None if value is None else _decode(arguments[0], value)
    if origin is tuple:
        return tuple(_decode(arguments[0], item) for item in value)
    if origin is dict:
        return {key: _decode(arguments[1], item) for key, item in dict(value).items()}
    if dataclasses.is_dataclass(kind) and isinstance(kind, type):
        fields = _hints(kind)
        return kind(**{key: _decode(fields[key], item) for key, item in dict(value).items() if key in fields})
    return kind(value)
