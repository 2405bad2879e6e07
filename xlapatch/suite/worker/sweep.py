"""The sweep: single operations, and short chains of them, under many shardings, with NumPy's results as the truth.

Each program is written out as a short script, and that script is what runs. So a failure can print the very lines
that reproduce it. The operations are in operations.toml. The shardings are drawn from fixed seeds.
"""

import contextlib
import functools
import itertools
import math
import random
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.typing import NDArray

from xlapatch.suite.job import VIRTUAL_DEVICES
from xlapatch.suite.sharding import check
from xlapatch.suite.sharding.step import Target
from xlapatch.suite.worker.session import Recorder

_Array = NDArray[Any]
_Axes = str | tuple[str, ...] | None
_BOTH = ("a", "b")
_PREAMBLE = """\
import jax, jax.numpy as jnp, numpy as np
from jax import lax, P
jax.config.update("jax_use_shardy_partitioner", {shardy})
jax.config.update("jax_default_matmul_precision", "highest")
jax.config.update("jax_num_cpu_devices", {devices})
devices = jax.devices("{platform}")[:{devices}]
"""
"""What the worker has done already, and a script must do for itself."""
_IMPORTS = {"jax": jax, "jnp": jnp, "np": np, "lax": jax.lax, "P": jax.P}
_MESH = """\
mesh = jax.sharding.Mesh(np.reshape(devices, ({a}, {b})), ('a', 'b'))
pin = lambda x, *spec: lax.with_sharding_constraint(x, jax.NamedSharding(mesh, P(*spec)))"""
_EACH = "each = lambda f, *x: jax.shard_map(f, mesh=mesh, in_specs=P(('a', 'b')), out_specs=P(('a', 'b')))(*x)"
_PRINT_ALL = "print(jax.jit(f)(*inputs))"
_WHOLE = "rng.integers(-9, 10, {shape}).astype('f')"
_DISTINCT = "rng.permutation(np.prod({shape})).reshape({shape}).astype('f')"
_REAL = "rng.uniform(0.5, 2, {shape}).astype('f')"
_VALUES = {
    **dict.fromkeys("xyz", _WHOLE),
    **dict.fromkeys("rs", _REAL),
    "p": _DISTINCT,
    "j": "rng.integers(-999, 1000, {shape}, 'int32')",
    "ids": "rng.integers(0, n, {shape}, 'int32')",
    "once": "rng.permutation(n).astype('int32')",
    "i": "np.int32(0)",
}
"""How each input is made, by its name."""
_LINKS = (
    "x.T",
    "x[1:-1]",
    "x[:, 2:]",
    "x[::-1]",
    "x[::2]",
    "x.reshape(x.shape[::-1])",
    "x - x.max(0)",
    "x + x.sum(1, keepdims=True)",
    "jnp.pad(x, ((1, 2), (3, 0)), constant_values=7)",
    "jnp.concatenate([x, x[:3]])",
    "jnp.roll(x, 5, 0)",
    "jnp.cumsum(x, 0)",
    "jnp.sort(x, 1)",
    "jnp.maximum(3 * x - 1, -4)",
    "jnp.sign(x) @ jnp.sign(x).T",
)
"""What chains are made of. Each takes any matrix to a matrix, exactly."""
_CHAINS = 24
_QUICK_CODE: dict[str, Any] = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}
"""These change only how the CPU compiler turns optimised HLO into machine code, which is most of its time."""


@dataclass(frozen=True)
class Operation:
    """An entry of operations.toml, which explains the fields."""

    inputs: str
    jax: str
    numpy: str = ""
    ulps: int = 0
    rounds: int = 1
    simple: bool = False
    known: str = ""
    seen: Sequence[str] = ()

    @property
    def dimensions(self) -> dict[str, str]:
        """The letters of each input, by its name."""
        return dict(word.split(":") for word in self.inputs.split())


@dataclass(frozen=True)
class Program:
    """An operation at certain sizes and shardings."""

    name: str
    operation: Operation
    script: str
    """Given `devices`, it defines the function `f` and its `inputs`."""
    reference: str
    """The same for NumPy."""

    def is_known_wrong(self, devices: int) -> bool:
        """Tell whether stock XLA is known to get it wrong. Which programs it does was looked at only on 8 devices."""
        is_unexplored = devices != VIRTUAL_DEVICES and not self.name.endswith("-1")
        return self.name in self.operation.seen or (is_unexplored and bool(self.operation.known))


_TABLE = tomllib.loads(Path(__file__).with_name("operations.toml").read_text())
FAMILIES = {family: [Operation(**entry) for entry in entries] for family, entries in _TABLE.items()}
CASES = [("sweep", family, partitioner) for family in (*FAMILIES, "chain") for partitioner in ("shardy", "gspmd")]


@pytest.mark.parametrize("case", CASES, ids="-".join)
def test_sweep(case: tuple[str, str, str], target: Target, recorder: Recorder) -> None:
    _, family, partitioner = case
    if not target.runs:
        pytest.skip("the sweep checks numbers, which takes devices that can run")
    if family == "chain":
        writer = Writer(target, partitioner, family)
        programs = [writer.chain() for _ in range(_CHAINS)]
    else:
        programs = []
        for operation in FAMILIES[family]:
            programs += Writer(target, partitioner, operation.inputs + operation.jax).programs(operation)
    sweep(programs, target, recorder, gspmd=partitioner == "gspmd")


class Writer:
    """Draws sizes and shardings, and writes the programs."""

    def __init__(self, target: Target, partitioner: str, seed: str) -> None:
        # The partitioners get different shardings, since most of the compiler is the same under both.
        self._draw = random.Random(partitioner + seed)
        self._names = map(f"{partitioner}-{{}}".format, itertools.count(1))
        count = len(target.devices)
        self._mesh = {"a": target.rows, "b": count // target.rows, "d": count}
        unit = count * -(-8 // count)  # The least multiple of the devices that is 8 or more.
        self._even = {"n": 3 * unit, "m": 2 * unit, "k": unit}
        # Over 8 devices, the last shard of the first is short, and the last shards of the others are empty.
        self._uneven = {"n": 3 * unit - 1, "m": 2 * unit - 3, "k": unit + 3}

    def programs(self, operation: Operation) -> Iterator[Program]:
        others = sorted(set("".join(operation.dimensions.values())) - {"n"}) or ["m"]
        for _ in range(operation.rounds):
            yield self._write(operation, self._even, {"n": _BOTH, "d": _BOTH})
            yield self._write(operation, self._uneven, {"n": _BOTH})
            if not operation.simple:
                one, other = self._draw.sample(_BOTH, 2)
                yield self._write(operation, self._uneven, {"n": one, self._draw.choice(others): other})
                yield self._write(operation, self._mixed(), {self._draw.choice(["n", *others]): other})
                yield self._write(operation, self._mixed(), None)

    def chain(self) -> Program:
        links = [f"x = {_pinned(link, self._any_spec(2))}" for link in self._draw.sample(_LINKS, 4)]
        return self._write(Operation("x:nm", "x"), self._mixed(), None, links)

    def _mixed(self) -> dict[str, int]:
        return {letter: self._draw.choice((self._even, self._uneven))[letter] for letter in self._even}

    def _any_spec(self, rank: int) -> list[_Axes]:
        """Give each of the mesh's axes to any dimension, or to none."""
        owners = {axis: self._draw.randint(0, rank) for axis in self._draw.sample(_BOTH, 2)}
        return [tuple(axis for axis, owner in owners.items() if owner == index) or None for index in range(rank)]

    def _write(
        self, operation: Operation, sizes: dict[str, int], axes: dict[str, Any] | None, links: Sequence[str] = ()
    ) -> Program:
        """Write one program. `axes` has those of each dimension's letter. Without it, every array is split anyhow."""
        values, body, specs = [], [], []
        for name, letters in operation.dimensions.items():
            spec = self._any_spec(len(letters))
            if axes:
                left = dict(axes)  # An axis can split only one dimension of an array.
                spec = [left.pop(letter, None) for letter in letters]
            value = _VALUES[name].format(shape=f"[{', '.join(letters)}]")
            pinned = _pinned(name, spec)
            if name in "xyzp":
                # XLA pads an uneven shard with zeros, which hide in a sum. Adding on the devices makes them stand out.
                there, back = self._draw.sample("+-", 2)
                value += f" {there} 5000"
                pinned = _pinned(f"{pinned} {back} 5000", spec)
            values.append(f"    {value},")
            body.append(f"{name} = {pinned}")
            specs.append(spec)
        sizes = sizes | self._mesh
        head = [
            f"{', '.join(sizes)} = {', '.join(map(str, sizes.values()))}",
            f"rng = np.random.default_rng({self._draw.randrange(1000)})",
            "inputs = [",
            *values,
            "]",
            f"def f({', '.join(operation.dimensions)}):",
            *(f"    {line}" for line in (*body, *links)),
        ]
        reference = "\n".join([*head, f"    return [{operation.numpy or operation.jax}]"])
        results = []
        for index, result in enumerate(_truth(reference, 0)):
            spec = specs[0]
            if not operation.simple and (not axes or len(spec) != np.ndim(result) or self._draw.random() < 0.2):
                spec = self._any_spec(np.ndim(result))
            results.append(self._returned(f"results[{index}]", np.shape(result), spec))
        lines = [
            _MESH.format_map(sizes),
            *head,
            f"    results = [{operation.jax}]",
            f"    return [{', '.join(results)}]",
        ]
        if "each(" in operation.jax:
            lines.insert(1, _EACH)
        return Program(next(self._names), operation, "\n".join(lines), reference)

    def _returned(self, value: str, shape: Sequence[int], spec: Sequence[_Axes]) -> str:
        """Pin a result. Shardy might leave an uneven one on part of an axis, which JAX refuses, so that is gathered."""
        for size, axes in zip(shape, spec, strict=True):
            if size % math.prod(self._mesh[axis] for axis in axes or ()):
                return f"pin({_pinned(value, spec)})"
        return _pinned(value, spec)


def _pinned(value: str, spec: Sequence[_Axes]) -> str:
    return f"pin({', '.join([value, *map(repr, spec)])})"


def sweep(programs: Sequence[Program], target: Target, recorder: Recorder, *, gspmd: bool) -> None:
    """Run every program, and fail the case with the first that is wrong."""
    preamble = _PREAMBLE.format(shardy=not gspmd, devices=len(target.devices), platform=target.devices[0].platform)
    findings = check.Findings()
    failures = []
    for program in programs:
        names: dict[str, Any] = {**_IMPORTS, "devices": target.devices}
        exec(program.script, names)
        script = f"{preamble}{program.script}\n"
        recorder.script.write_text(script + _PRINT_ALL)
        try:
            compiled = findings.compile(target, names["f"], *names["inputs"], gspmd=gspmd, **_options(target))
            fault, ending = _first_wrong(program, compiled, names)
        except jax.errors.JaxRuntimeError as error:
            fault, ending = check.xla_failure(error), _PRINT_ALL
        if fault and program.is_known_wrong(len(target.devices)):
            findings.differences.append(program.operation.known)
        elif fault:
            failures.append((f"program {program.name}: {fault}", script + ending))
    if failures:
        fault, script = failures[0]
        recorder.script.write_text(script)
        findings.faults += [fault, f"{len(failures)} of {len(programs)} programs are wrong"]
    recorder.record(findings)


def _first_wrong(program: Program, compiled: Any, names: dict[str, Any]) -> tuple[str, str]:
    """Describe the first result that is not NumPy's, if any, and return the script's last lines, which print it."""
    inputs = names["inputs"]
    takes_offset = "i" in program.operation.dimensions
    for offset in range(names["n"] if takes_offset else 1):
        ending = ""
        if takes_offset:
            inputs[-1] = np.int32(offset)
            ending = f"inputs[-1] = np.int32({offset})\n"
        results = compiled(*map(check.place, map(np.asarray, inputs), compiled.input_shardings[0]))
        for index, (result, truth) in enumerate(zip(results, _truth(program.reference, offset), strict=True)):
            truth = np.asarray(truth, np.float64)
            allowed = 0.0
            if program.operation.ulps:
                allowed = program.operation.ulps * float(np.spacing(result.dtype.type(1))) * np.abs(truth).max()
            if wrong := check.wrong_value(result, truth, allowed, "as in NumPy"):
                ending += f"print(jax.jit(f)(*inputs)[{index}]{wrong.access})  # It should be {wrong.expected:.8g}."
                return f"value of results[{index}]{wrong.text}", ending
    return "", ""


@functools.cache
def _options(target: Target) -> dict[str, Any]:
    """Return those of `_QUICK_CODE` that this JAX has."""
    if target.gpu:
        return {}
    options = {}
    for name, value in _QUICK_CODE.items():
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            jax.jit(jnp.negative).lower(1.0).compile({name: value})
            options[name] = value
    return options


def _truth(reference: str, offset: int) -> list[Any]:
    """Run a program's reference in NumPy. Nothing of the compiler under test takes part."""
    names: dict[str, Any] = {"np": np, "pin": lambda x, *spec: x, "put": put, "spread": spread, "windows": windows}
    names["bfloat16"] = jnp.bfloat16.dtype
    exec(reference.replace("jnp.bfloat16", "bfloat16").replace("jnp.", "np."), names)
    inputs = [offset if np.ndim(value) == 0 else value for value in names["inputs"]]
    return list(names["f"](*inputs))


def put(x: _Array, index: Any, values: Any, combine: np.ufunc | None = None) -> _Array:
    """Return a copy of `x` with `values` stored at `index`, or combined with what is there."""
    x = x.copy()
    if combine:
        combine.at(x, index, values)
    else:
        x[index] = values
    return x


def spread(x: _Array, fill: float = 0) -> _Array:
    """Put a row of `fill` between each two rows."""
    return np.insert(x, range(1, len(x)), fill, 0)


def windows(x: _Array, sizes: Sequence[int], padding: Sequence[tuple[int, int]] = (), fill: float = 0) -> _Array:
    """Pad the leading dimensions, and return every window over them. A window's own dimensions come last."""
    padded = np.pad(x, [*padding, *[(0, 0)] * (x.ndim - len(padding))], constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(padded, tuple(sizes), tuple(range(len(sizes))))
