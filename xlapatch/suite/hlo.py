"""Reads the collectives out of a compiled program's HLO text: their kinds, sizes and devices.

jaxlib's bindings show neither an instruction's shape nor what it calls, so the text is the only stable source.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

ALL_GATHER = "all-gather"
ALL_REDUCE = "all-reduce"
ALL_TO_ALL = "all-to-all"
PERMUTE = "collective-permute"
REDUCE_SCATTER = "reduce-scatter"

# By prefix, so that a kind which XLA adds later is reported rather than missed.
_COLLECTIVE = re.compile(r"(all-|collective-|ragged-all-|reduce-scatter|send$|recv$)")
_COMPUTATION = re.compile(r"(ENTRY )?%?([\w.-]+) .*\{(, execution_thread=.*)?")
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%?([\w.-]+) = (.+?) ([a-z][a-z0-9-]*)\((.*)")
_CALLS = re.compile(r"\b(?:calls|body|condition|to_apply|\w+_computations?)=(\{[^}]*\}|%?[\w.-]+)")
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+)\w*)\[([^\]]*)\]")
_TUPLE_ELEMENT = re.compile(r"\([^()]*\)|\w+\[[^\]]*\]")
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_SOURCE = re.compile(r'op_name="((?:[^"\\]|\\.)*)"')
_Devices = NDArray[Any]
_LISTED = re.compile(r"(?:replica_groups|source_target_pairs)=\{((?:\{[\d,]*\},?)*)\}")
_IOTA = re.compile(r"replica_groups=\[\d+,(\d+)\](<=\S+?)(?:, |$)")
_MESH = re.compile(r"replica_groups=mesh\[([^\]]*)\](?:, device_ids=\((.*?)\))? \{([^}]*)\}")


@dataclass(frozen=True)
class Instruction:
    name: str
    shape: str
    opcode: str
    rest: str
    """Operands and attributes, as printed."""
    in_loop: bool = False


@dataclass(frozen=True)
class Collective:
    kind: str
    bytes: int
    """The size of its result on one device."""
    in_loop: bool
    text: str
    """The instruction in brief, with the JAX operation that it came from."""
    attributes: str = ""
    """Its operands and attributes, without any quoted text."""
    count: int = 1
    """So that it can be added up like a formula's terms."""


def instructions(text: str) -> Iterator[Instruction]:
    """Yield every instruction that the entry computation reaches, once for each place that calls it."""
    computations: dict[str, list[tuple[str, ...]]] = {}
    current: list[tuple[str, ...]] = []
    entry = None
    for line in text.splitlines():
        if header := _COMPUTATION.fullmatch(line):
            current = computations[header[2]] = []
            if header[1]:
                entry = header[2]
        elif instruction := _INSTRUCTION.fullmatch(line):
            current.append(instruction.groups())
    if entry is None:
        raise ValueError("the compiled program's text has no ENTRY computation")

    def walk(computation: str, in_loop: bool) -> Iterator[Instruction]:
        for name, shape, opcode, rest in computations[computation]:
            yield Instruction(name, shape, opcode, rest, in_loop)
            if opcode in ("async-update", "async-done"):  # They may repeat what their start calls.
                continue
            for callee in re.findall(r"[\w.-]+", " ".join(_CALLS.findall(_STRING.sub("", rest)))):
                yield from walk(callee, in_loop or opcode == "while")

    return walk(entry, False)


def collectives(text: str) -> list[Collective]:
    """List the program's collectives. An asynchronous one counts once, at its start."""
    found = []
    for instruction in instructions(text):
        opcode = instruction.opcode
        if not _COLLECTIVE.match(opcode) or opcode.endswith(("-done", "-update")):
            continue
        kind = opcode.removesuffix("-start")
        shape = re.sub(r"\{[^}]*\}|/\*.*?\*/", "", instruction.shape)
        # A start's shape is (operands, result, scratch). Only the older form of all-reduce has just its result.
        if kind != opcode and (kind != ALL_REDUCE or shape.startswith("((")):
            shape = _TUPLE_ELEMENT.findall(shape, 1)[1]
        brief = f"%{instruction.name} = {shape}"
        if source := _SOURCE.search(instruction.rest):
            brief += f" from {source[1]}"
        found.append(Collective(kind, _bytes(shape), instruction.in_loop, brief, _STRING.sub("", instruction.rest)))
    return found


def _bytes(shape: str) -> int:
    return sum(
        math.ceil(int(bits or 8) * math.prod(map(int, re.findall(r"\d+", sizes))) / 8)
        for bits, sizes in _ARRAY.findall(shape)
    )


def groups_of(attributes: str, devices: int) -> list[list[int]] | None:
    """Read the groups in any of HLO's three spellings, or a permute's pairs. Return None for another spelling."""
    if listed := _LISTED.search(attributes):
        groups = [_numbers(group) for group in re.findall(r"\{[\d,]*\}", listed[1])]
    elif iota := _IOTA.search(attributes):
        groups = _device_order(iota[2]).reshape(-1, int(iota[1])).tolist()
    elif mesh := _MESH.search(attributes):
        groups = _along_axes(*mesh.groups()).tolist()
    else:
        return None
    # Without global ids, the one replica stands for all of its partitions.
    if groups in ([], [[0]]):
        return [list(range(devices))]
    return groups


def _numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)]


def _device_order(text: str) -> _Devices:
    """Read a list of devices, or its short form, such as `[2,4]T(1,0)`."""
    if "[" not in text:
        return np.array(_numbers(text))
    shape, _, order = text.rpartition("<=")[2].partition("T")
    sizes = _numbers(shape)
    return np.arange(math.prod(sizes)).reshape(sizes).transpose(_numbers(order) or range(len(sizes))).ravel()


def _along_axes(axes: str, order: str | None, chosen: str) -> _Devices:
    """List the groups of a mesh's `chosen` axes. `'x':(2)4` is the part of size 4 of `x`, below one of size 2."""
    sizes = {name: int(size) for name, size in re.findall(r"'([^']*)'=(\d+)", axes)}
    count = math.prod(sizes.values())
    offsets = np.zeros(1, int)  # Of a group's places in the mesh, from its first.
    firsts = np.arange(count)
    for name, major, size in re.findall(r"'([^']*)'(?::\((\d+)\)(\d+))?", chosen):
        length = int(size or sizes[name])
        before = math.prod(list(sizes.values())[: list(sizes).index(name)]) * int(major or 1)
        stride = count // before // length
        offsets = np.add.outer(offsets, np.arange(length) * stride).ravel()
        firsts = firsts[firsts // stride % length == 0]
    return np.asarray(_device_order(order or f"[{count}]")[np.add.outer(firsts, offsets)])
