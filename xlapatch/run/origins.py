"""Tells, for each value in a folder of dumps, where each axis of its sharding came from."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from xlapatch.run.shardy_dump import Module, Value, read_module
from xlapatch.system.text import decode

_DUMPS = "shardy/module_*/*after_propagation.mlir"
_PARAMETER = re.compile(r' parameter\((\d+)\).*?op_name="((?:[^"\\]|\\.)*)"')


@dataclass(frozen=True)
class ShardingOrigin:
    axis: str
    source: str | None
    """None where the value itself was given it."""
    through: tuple[str, ...]
    """The values between the source and this one."""


@dataclass(frozen=True)
class Sharded:
    value: str
    shape: str
    sharding: str
    origins: tuple[ShardingOrigin, ...]


@dataclass(frozen=True)
class Function:
    name: str
    mesh: str
    dump: str
    values: tuple[Sharded, ...]
    """Without the unsharded ones, but for inputs and outputs."""


def dumps_in(folder: Path) -> dict[Path, int]:
    """Each dump, and when it was written."""
    return {path: path.stat().st_mtime_ns for path in sorted(folder.glob(_DUMPS))}


def functions_in(folder: Path, earlier: dict[Path, int]) -> Iterator[Function]:
    """Of the dumps that are new since `earlier`."""
    for path, written in dumps_in(folder).items():
        if earlier.get(path) != written:
            module = read_module(decode(path.read_bytes(), "replace"), _input_names(folder, path.parent.name))
            yield Function(path.parent.name.partition(".")[2], module.mesh, str(path), tuple(_explained(module)))


def _input_names(folder: Path, module: str) -> dict[int, str]:
    """JAX drops unused arguments, so a number would not tell the user which one is meant. The HLO has the names."""
    path = folder / f"{module}.before_optimizations.txt"
    entry = decode(path.read_bytes(), "replace").partition("\nENTRY ")[2] if path.is_file() else ""
    return {int(index): re.sub(r"\\(.)", r"\1", name) for index, name in _PARAMETER.findall(entry.partition("\n}")[0])}


def _explained(module: Module) -> Iterator[Sharded]:
    sources = {value.source_name: value for value in module.values if value.source_name}
    trees: dict[tuple[str, str], dict[Value, Value]] = {}
    for value in sorted(module.values, key=lambda value: value.label.startswith("output")):
        origins = []
        for axis in dict.fromkeys(axis for axes in value.dimensions for axis in axes):
            name = value.origins.get(axis, "an origin that Shardy does not record")
            source = sources.get(name)
            if name == "self" or source is value:
                origins.append(ShardingOrigin(axis, None, ()))
            elif source:
                tree = trees.get((name, axis)) or trees.setdefault((name, axis), _reached(source, name, axis))
                origins.append(ShardingOrigin(axis, source.label, _between(tree, source, value)))
            else:
                origins.append(ShardingOrigin(axis, re.sub(r"^mc_(\d+)_(\w+):", r"shard_map \1's \2", name), ()))
        if origins or value.label.startswith(("input", "output")):
            spec = ", ".join(f"({', '.join(it)})" if len(it) > 1 else "".join(it) or "None" for it in value.dimensions)
            yield Sharded(value.label, value.shape, f"P({spec if origins else ''})", tuple(origins))


def _reached(source: Value, name: str, axis: str) -> dict[Value, Value]:
    """Each value that took `axis` from `source`, and the one that handed it on."""
    givers, queue = {source: source}, deque([source])
    while queue:
        giver = queue.popleft()
        for along, taker in giver.links:
            if along in (None, axis) and taker not in givers and taker.origins.get(axis, name) == name:
                givers[taker] = giver
                queue.append(taker)
    return givers


def _between(givers: dict[Value, Value], source: Value, value: Value) -> tuple[str, ...]:
    steps = []
    while (value := givers.get(value, source)) is not source:
        steps.append(value.label)
    return tuple(reversed(steps))
