"""Tells, for each value in a folder of Shardy's dumps, where each axis of its sharding came from.

The MLIR that Shardy dumps after propagation is read into a graph of values, linked where a sharding moved from one to
another. It is read as text, so that the report needs no jaxlib, let alone the one that wrote the dump.
"""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from xlapatch.system.text import decode

_DUMPS = "shardy/module_*/*after_propagation.mlir"
_PARAMETER = re.compile(r' parameter\((\d+)\).*?op_name="((?:[^"\\]|\\.)*)"')
_MESH = re.compile(r"sdy\.mesh @\S+ = <\[(\".*?)\]")
_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*"|->|[][(){}<>]')
_NAME = r"%[\w.$-]+(?:#\d+)?"
_OPERATION = re.compile(r'(?:(%[\w.$-]+)(?::(\d+))? = )?"?(?:\w+\.)?(\w+)"?(.*)', re.DOTALL)
_SHARDING = re.compile(r"<(?:@[\w.$-]+|mesh<\[.*?\]>), \[(.*?)\](?:, \w+=\{.*?\})*>")
_EDGE = re.compile(r'\{"([^"]+)"(?::\(\d+\)\d+)? = (\w+-\d+) -> \[([^]]*)\]')
_TENSOR = re.compile(r"tensor<((?:[\d?]+x)*)([^>]+)>|!\w+\.token")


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
    """The report on one compiled function. The fields are those of shardings.json."""

    name: str
    mesh: str
    dump: str
    values: tuple[Sharded, ...]
    """Without the unsharded ones, but for inputs and outputs."""


@dataclass(eq=False)
class Value:
    """An input, an output, or the result of an operation."""

    label: str
    shape: str = ""
    dimensions: tuple[tuple[str, ...], ...] = ()
    """The mesh axes that split each dimension."""
    origins: dict[str, str] = field(default_factory=dict)
    """For each axis, Shardy's name for where it came from, or `self`."""
    source_name: str = ""
    """That name, if this value is such a source."""
    links: list[tuple[str | None, "Value"]] = field(default_factory=list)
    """The values that took an axis from this one. With no axis, they are the same data and share them all."""


def dumps_in(folder: Path) -> dict[Path, int]:
    """Return each dump, and when it was written."""
    return {path: path.stat().st_mtime_ns for path in sorted(folder.glob(_DUMPS))}


def functions_in(folder: Path, earlier: dict[Path, int]) -> list[Function]:
    """Report on the dumps that are new since `dumps_in` gave `earlier`."""
    functions = []
    for path, written in dumps_in(folder).items():
        if earlier.get(path) != written:
            module = path.parent.name
            text = decode(path.read_bytes(), "replace")
            graph = _Graph(text, _input_names(folder / f"{module}.before_optimizations.txt"))
            mesh = _first(_MESH, text).replace('"', "")
            functions.append(Function(module.partition(".")[2], mesh, str(path), tuple(_explain(graph.values))))
    return functions


def _input_names(hlo: Path) -> dict[int, str]:
    """Read the inputs' names from the HLO. JAX drops unused arguments, so a number would not tell which is meant."""
    if not hlo.is_file():
        return {}
    entry = decode(hlo.read_bytes(), "replace").partition("\nENTRY ")[2].partition("\n}")[0]
    return {int(index): re.sub(r"\\(.)", r"\1", name) for index, name in _PARAMETER.findall(entry)}


def _explain(values: Sequence[Value]) -> Iterator[Sharded]:
    sources = {value.source_name: value for value in values}
    ways_from = functools.cache(_ways_from)

    def origin(value: Value, axis: str) -> ShardingOrigin:
        name = value.origins.get(axis, "an origin that Shardy does not record")
        source = sources.get(name)
        if name == "self" or source is value:
            return ShardingOrigin(axis, None, ())
        if not source:
            return ShardingOrigin(axis, re.sub(r"^mc_(\d+)_(\w+):", r"shard_map \1's \2", name), ())
        return ShardingOrigin(axis, source.label, ways_from(source, axis).get(value, ())[:-1])

    for value in sorted(values, key=lambda value: value.label.startswith("output")):
        axes = dict.fromkeys(axis for dimension in value.dimensions for axis in dimension)
        if axes:
            spec = ", ".join(map(_spell, value.dimensions))
            yield Sharded(value.label, value.shape, f"P({spec})", tuple(origin(value, axis) for axis in axes))
        elif value.label.startswith(("input", "output")):
            yield Sharded(value.label, value.shape, "P()", ())


def _spell(axes: Sequence[str]) -> str:
    """Write the axes of one dimension as a PartitionSpec does."""
    text = ", ".join(axes)
    if len(axes) > 1:
        return f"({text})"
    return text or "None"


def _ways_from(source: Value, axis: str) -> dict[Value, tuple[str, ...]]:
    """Map each value that took `axis` from `source` to the labels on the shortest way there, with its own the last."""
    name = source.source_name
    ways: dict[Value, tuple[str, ...]] = {source: ()}
    reached = [source]
    for giver in reached:
        for along, taker in giver.links:
            if along in (None, axis) and taker not in ways and taker.origins.get(axis, name) == name:
                ways[taker] = (*ways[giver], taker.label)
                reached.append(taker)
    return ways


class _Graph:
    """The values of one dump, with their links."""

    def __init__(self, text: str, input_names: dict[int, str]) -> None:
        self.values: list[Value] = []
        self._input_names = input_names
        self._known: dict[str, Value] = {}
        self._results: dict[int, list[Value]] = {}
        """By indent, those of the function or operation whose region is being read."""
        for depth, statement in _statements(text):
            if function := re.match(r"func\.func (?:\w+ )?@([^(]+)", statement):
                self._function(depth, function[1], statement[function.end() :])
            elif operation := _OPERATION.fullmatch(statement):
                self._operation(depth, *operation.groups())

    def _function(self, depth: int, name: str, signature: str) -> None:
        end = _closing(signature, 0)
        inputs = list(self._signature(name, "input", signature[:end], self._input_names))
        outputs = list(self._signature(name, "output", signature[end:], {}))
        self._known = {f"%arg{index}": value for index, value in enumerate(inputs)}
        self._results[depth] = outputs
        self.values += inputs + outputs

    def _signature(self, function: str, side: str, text: str, names: dict[int, str]) -> Iterator[Value]:
        """Read the types on one side of a function's signature, and the attributes after each."""
        for index, (shape, attributes) in enumerate(_typed_items(text)):
            if function == "main":
                value = Value(f"{side} {names.get(index) or index}", shape, source_name=f"{side}: {index}")
            else:
                value = Value(f"{side} {index} of {function}", shape)
            value.dimensions = _dimensions(_first(_SHARDING, _attribute(attributes, "sdy.sharding")))
            value.origins = next(iter(_origins(_attribute(attributes, "sdy.sharding_origins"))), {})
            yield value

    def _operation(self, depth: int, name: str, count: str | None, kind: str, rest: str) -> None:
        used = re.findall(rf"({_NAME})(?![\w.$#-]*(?: =|:))", rest)
        operands = [self._known.get(operand) or Value(operand) for operand in used]
        if kind == "return":
            for returned, result in zip(operands, self._results.get(depth - 2, ()), strict=False):
                if returned.shape in ("", result.shape):  # A loop's condition returns something else.
                    _same_data(returned, result)
            return
        if not name:
            return
        names = [name]
        if count:
            names = [f"{name}#{index}" for index in range(int(count))]
        results = _results(names, kind, rest)
        _link_edges({"operand": operands, "result": results}, _attribute(rest, "sdy.propagation_edges"))
        if "sdy.result_propagation_edges" in rest:  # A loop or a branch, whose edges are numbered another way.
            for operand, result in zip(operands[-len(names) :], results, strict=False):
                _same_data(operand, result)
            self._known.update(zip(re.findall(rf"({_NAME}) = %", rest), results, strict=False))
        self._known.update(zip(names, results, strict=True))
        self._results[depth] = results
        self.values += results


def _results(names: Sequence[str], kind: str, rest: str) -> list[Value]:
    """Make the values that an operation gives. `rest` is its text after its kind."""
    source = _first(r'sdy\.sharding_origin_name = "([^"]*)"', rest)
    if source.startswith("constraint"):
        kind = source.replace("_", " ")
    results = [Value(f"{name} {kind}", source_name=source) for name in names]
    for value, tensor in zip(results, list(_TENSOR.finditer(rest))[-len(names) :], strict=False):
        value.shape = _shape(tensor)
    shardings = _attribute(rest, "sdy.sharding") or _attribute(rest, "out_shardings") or rest
    for value, sharding in zip(results, _SHARDING.findall(shardings), strict=False):
        value.dimensions = _dimensions(sharding)
    origins = _origins(_attribute(rest, "sdy.sharding_origins") or _attribute(rest, "sdy.result_sharding_origins"))
    # A list that is too short leaves out the results that are not sharded.
    listed = [value for value in results if len(origins) == len(names) or any(value.dimensions)]
    for value, found in zip(listed, origins, strict=False):
        value.origins = found
    return results


def _link_edges(ends: dict[str, list[Value]], edges: str) -> None:
    """Link an operation's operands and results as Shardy's edges say. They name each like `operand-0`."""
    named = {f"{side}-{index}": value for side, values in ends.items() for index, value in enumerate(values)}
    for axis, giver, takers in _EDGE.findall(edges):
        for taker in takers.split(", "):
            if giver in named and taker in named:
                named[giver].links.append((axis, named[taker]))


def _same_data(one: Value, other: Value) -> None:
    one.links.append((None, other))
    other.links.append((None, one))


def _statements(text: str) -> list[tuple[int, str]]:
    """List each line with its indent. An operation whose attributes follow its regions gets them back."""
    lines: list[tuple[int, str]] = []
    opened: dict[int, int] = {}
    for line in text.split("\n"):
        depth = len(line) - len(line.lstrip())
        body = line.strip()
        if body.startswith("}") and depth in opened:
            lines[opened[depth]] = (depth, f"{lines[opened[depth]][1]} {body}")
        elif body and not re.fullmatch(r"\w+ ?(\(.*\) *)?\{", body):
            opened[depth] = len(lines)
            lines.append((depth, body))
    return lines


def _first(pattern: str | re.Pattern[str], text: str) -> str:
    """Return the group of the pattern's first match, or nothing."""
    if found := re.search(pattern, text):
        return found[1]
    return ""


def _closing(text: str, start: int) -> int:
    """Return the position just past the bracket that closes the one at `start`."""
    depth = 0
    for token in _BRACKET.finditer(text, start):
        depth += (token[0] in "([{<") - (token[0] in ")]}>")
        if depth == 0:
            return token.end()
    return len(text)


def _attribute(text: str, name: str) -> str:
    if found := re.search(rf"\b{re.escape(name)} ?= ?(?:#[\w.]+)?", text):
        return text[found.end() : _closing(text, found.end())]
    return ""


def _typed_items(text: str) -> Iterator[tuple[str, str]]:
    """Yield each type in a signature, with the attributes after it."""
    position = 0
    while found := _TENSOR.search(text, position):
        position = found.end()
        if text.startswith(" {", position):
            position = _closing(text, position + 1)
        yield _shape(found), text[found.end() : position]


def _shape(tensor: re.Match[str]) -> str:
    sizes, element = tensor.groups()
    if not element:
        return "token"
    return f"{element}[{sizes.rstrip('x').replace('x', ',')}]"


def _dimensions(sharding: str) -> tuple[tuple[str, ...], ...]:
    return tuple(tuple(re.findall(r'"([^"]+)"', axes)) for axes in re.findall(r"\{(.*?)\}", sharding))


def _origins(text: str) -> list[dict[str, str]]:
    """Read Shardy's origins: for each value, a mapping from an axis to the name of its source."""
    pair = r'"?([^",{\s]+?)(?::[^"\s]*)?"? = "([^"]*)"'
    return [dict(re.findall(pair, pairs)) for pairs in re.findall(r"\{(.*?)\}", text)]
