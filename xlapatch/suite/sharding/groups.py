"""Reads which devices a collective joins, and tells along which of the mesh's axes they lie.

Wrong groups move the right number of bytes. Where nothing runs, as on `gpu-compile`, only this shows them.
"""

import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xlapatch.suite.hlo import ALL_REDUCE, PERMUTE, Collective
from xlapatch.suite.sharding.step import BOTH, DATA, MODEL

_Devices = NDArray[Any]
_LISTED = re.compile(r"(?:replica_groups|source_target_pairs)=\{((?:\{[\d,]*\},?)*)\}")
_IOTA = re.compile(r"replica_groups=\[\d+,(\d+)\](<=\S+?)(?:, |$)")
_MESH = re.compile(r"replica_groups=mesh\[([^\]]*)\](?:, device_ids=\((.*?)\))? \{([^}]*)\}")


def axis_of(collective: Collective, data: int, model: int) -> str:
    """DATA, MODEL or BOTH; or for groups that follow no axis of a `data` by `model` mesh, the groups as text."""
    devices = np.arange(data * model).reshape(data, model)
    found = groups_of(collective.attributes, devices.size)
    if found is None:
        return "groups that cannot be read"
    for axis, lines in ((DATA, devices.T), (MODEL, devices), (BOTH, devices.reshape(1, -1))):
        expected = lines.tolist()
        if collective.kind == PERMUTE:
            fits = all(any(set(pair) <= set(line) for line in expected) for pair in found)
        elif collective.kind == ALL_REDUCE:
            fits = sorted(map(sorted, found)) == expected
        else:  # The order within a group is that of the pieces.
            fits = sorted(found) == expected
        if fits and len(expected[0]) > 1:
            return axis
    return "".join("{" + ",".join(map(str, group)) + "}" for group in found)


def groups_of(attributes: str, devices: int) -> list[list[int]] | None:
    """The groups in any of HLO's three spellings, or the pairs of a permute. None for a spelling that is not known."""
    if listed := _LISTED.search(attributes):
        groups = [_numbers(group) for group in re.findall(r"\{[\d,]*\}", listed[1])]
    elif iota := _IOTA.search(attributes):
        groups = _device_order(iota[2]).reshape(-1, int(iota[1])).tolist()
    elif mesh := _MESH.search(attributes):
        groups = _along_axes(*mesh.groups()).tolist()
    else:
        return None
    # Without global ids, the one replica stands for all of its partitions.
    return [list(range(devices))] if groups in ([], [[0]]) else groups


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
    """The groups of a mesh's `chosen` axes. `'x':(2)4` is the part of size 4 of `x`, below a major part of size 2."""
    sizes = {name: int(size) for name, size in re.findall(r"'([^']*)'=(\d+)", axes)}
    count = math.prod(sizes.values())
    offsets = np.zeros(1, int)
    for name, major, size in re.findall(r"'([^']*)'(?::\((\d+)\)(\d+))?", chosen):
        length = int(size or sizes[name])
        before = math.prod(list(sizes.values())[: list(sizes).index(name)]) * int(major or 1)
        offsets = np.add.outer(offsets, np.arange(length) * (count // before // length)).ravel()
    starts, taken = [], set[int]()
    for place in range(count):
        if place not in taken:
            starts.append(place)
            taken.update((place + offsets).tolist())
    devices = _device_order(order) if order else np.arange(count)
    return np.asarray(devices[np.add.outer(starts, offsets)])
