"""Reads the MLIR that Shardy dumps after propagation into values and the links along which shardings moved.

It is read as text, so that the report needs no jaxlib, let alone the one that wrote the dump.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_NAME = r"%[\w.$-]+(?:#\d+)?"
_OPERATION = re.compile(r'(?:(%[\w.$-]+)(?::(\d+))? = )?"?(?:\w+\.)?(\w+)"?(.*)', re.DOTALL)
_SHARDING = re.compile(r"<(?:@[\w.$-]+|mesh<\[.*?\]>), \[(.*?)\](?:, \w+=\{.*?\})*>")
_EDGE = re.compile(r'\{("[^"]+")(?::\(\d+\)\d+)? = (\w+)-(\d+) -> \[([^]]*)\]')
_TENSOR = re.compile(r"tensor<((?:[\d?]+x)*)([^>]+)>|!\w+\.token")


@dataclass(eq=False)
class Value:
    label: str
    shape: str = ""
    dimensions: tuple[tuple[str, ...], ...] = ()
    """The mesh axes that split each dimension."""
    origins: dict[str, str] = field(default_factory=dict)
    """For each axis, Shardy's name for where it came from, or `self`."""
    source_name: str | None = None
    """That name, if this value is such a source."""
    links: list[tuple[str | None, "Value"]] = field(default_factory=list)
    """The values that took an axis from this one. With no axis, they are the same data and share them all."""


@dataclass
class Module:
    mesh: str
    values: list[Value]


def read_module(text: str, input_names: dict[int, str]) -> Module:
    mesh = re.search(r"sdy\.mesh @\S+ = <\[(\".*?)\]", text)
    reader = _DumpReader(input_names)
    for depth, statement in _statements(text):
        reader.read(depth, statement)
    return Module(mesh[1].replace('"', "") if mesh else "", reader.values)


def _statements(text: str) -> Iterator[tuple[int, str]]:
    """Each line and its indent. An operation whose attributes follow its regions gets them back."""
    lines: list[tuple[int, str]] = []
    opened: dict[int, int] = {}
    for line in text.split("\n"):
        depth, body = len(line) - len(line.lstrip()), line.strip()
        if body.startswith("}") and depth in opened:
            lines[opened[depth]] = (depth, f"{lines[opened[depth]][1]} {body}")
        elif body and not re.fullmatch(r"\w+ ?(\(.*\) *)?\{", body):
            opened[depth] = len(lines)
            lines.append((depth, body))
    return iter(lines)


def _closing(text: str, start: int) -> int:
    """Just past the bracket that closes the one at `start`."""
    depth = 0
    for token in re.compile(r'"(?:[^"\\]|\\.)*"|->|[][(){}<>]').finditer(text, start):
        depth += (token[0] in ("(", "[", "{", "<")) - (token[0] in (")", "]", "}", ">"))
        if depth == 0:
            return token.end()
    return len(text)


def _attribute(text: str, name: str) -> str:
    found = re.search(rf"\b{re.escape(name)} ?= ?(?:#[\w.]+)?", text)
    return text[found.end() : _closing(text, found.end())] if found else ""


def _typed_items(text: str) -> Iterator[tuple[str, str]]:
    """Each type in a signature, with the attributes after it."""
    position = 0
    while found := _TENSOR.search(text, position):
        position = _closing(text, found.end() + 1) if text.startswith(" {", found.end()) else found.end()
        yield _shape(found), text[found.end() : position]


def _shape(found: re.Match[str]) -> str:
    return f"{found[2]}[{found[1].rstrip('x').replace('x', ',')}]" if found[2] else "token"


def _dimensions(sharding: str) -> tuple[tuple[str, ...], ...]:
    return tuple(tuple(re.findall(r'"([^"]+)"', axes)) for axes in re.findall(r"\{(.*?)\}", sharding))


def _origins(text: str) -> list[dict[str, str]]:
    pairs = (re.findall(r'"?([^",{\s]+?)(?::[^"\s]*)?"? = "([^"]*)"', it) for it in re.findall(r"\{(.*?)\}", text))
    return [dict(found) for found in pairs]


def _same_data(one: Value, other: Value) -> None:
    one.links.append((None, other))
    other.links.append((None, one))


class _DumpReader:
    def __init__(self, input_names: dict[int, str]) -> None:
        self.values: list[Value] = []
        self._input_names = input_names
        self._known: dict[str, Value] = {}
        self._results: dict[int, list[Value]] = {}
        """By indent, those of the function or operation whose region is being read."""

    def read(self, depth: int, statement: str) -> None:
        if function := re.match(r"func\.func (?:\w+ )?@([^(]+)", statement):
            self._function(depth, function[1], statement[function.end() :])
        elif found := _OPERATION.fullmatch(statement):
            name, count, kind, rest = found.groups()
            used = re.findall(rf"({_NAME})(?![\w.$#-]*(?: =|:))", rest)
            operands = [self._known.get(it) or Value(it) for it in used]
            if kind == "return":
                for returned, result in zip(operands, self._results.get(depth - 2, ()), strict=False):
                    if returned.shape in ("", result.shape):  # A loop's condition returns something else.
                        _same_data(returned, result)
            elif name:
                self._operation(depth, name, int(count or 1), kind, rest, operands)

    def _function(self, depth: int, name: str, signature: str) -> None:
        end, is_main = _closing(signature, 0), name == "main"
        self._known = {}
        for side, text in (("input", signature[:end]), ("output", signature[end:])):
            values = []
            for index, (shape, attributes) in enumerate(_typed_items(text)):
                given = self._input_names.get(index) if side == "input" and is_main else None
                value = Value(f"{side} {given or index}" + ("" if is_main else f" of {name}"), shape)
                value.source_name = f"{side}: {index}" if is_main else None
                value.dimensions = _dimensions("".join(_SHARDING.findall(_attribute(attributes, "sdy.sharding"))))
                value.origins = next(iter(_origins(_attribute(attributes, "sdy.sharding_origins"))), {})
                values.append(value)
            self._known |= {f"%arg{index}": it for index, it in enumerate(values) if side == "input"}
            self._results[depth] = values
            self.values += values

    def _operation(self, depth: int, name: str, count: int, kind: str, rest: str, operands: list[Value]) -> None:
        source = re.search(r'sdy\.sharding_origin_name = "([^"]*)"', rest)
        if source and source[1].startswith("constraint"):
            kind = source[1].replace("_", " ")
        names = [name] if count == 1 else [f"{name}#{index}" for index in range(count)]
        results = [Value(f"{it} {kind}", source_name=source[1] if source else None) for it in names]
        shardings = _attribute(rest, "sdy.sharding") or _attribute(rest, "out_shardings") or rest
        shapes = [_shape(found) for found in _TENSOR.finditer(rest)][-count:]
        for value, shape in zip(results, shapes, strict=False):
            value.shape = shape
        for value, sharding in zip(results, _SHARDING.findall(shardings), strict=False):
            value.dimensions = _dimensions(sharding)
        origins = _origins(_attribute(rest, "sdy.sharding_origins") or _attribute(rest, "sdy.result_sharding_origins"))
        # A list that is too short leaves out the results that are not sharded.
        sharded = results if len(origins) == count else [value for value in results if any(value.dimensions)]
        for value, found in zip(sharded, origins, strict=False):
            value.origins = found

        ends = {"operand": operands, "result": results}
        for axis, side, index, targets in _EDGE.findall(_attribute(rest, "sdy.propagation_edges")):
            for giver in ends.get(side, [])[int(index) :][:1]:
                takers = (ends[to][int(n) :][:1] for to, n in re.findall(r"(operand|result)-(\d+)", targets))
                giver.links += [(axis.strip('"'), taker) for found in takers for taker in found]
        if "sdy.result_propagation_edges" in rest:  # A loop or a branch, whose edges are numbered another way.
            for operand, result in zip(operands[-count:], results, strict=False):
                _same_data(operand, result)
            for inner, result in zip(re.findall(rf"({_NAME}) = %", rest), results, strict=False):
                self._known[inner] = result
        self._known |= dict(zip(names, results, strict=True))
        self._results[depth] = results
        self.values += results
