"""Compiles a step for a mesh, and checks its collectives, its shardings and its numbers."""

import contextlib
import statistics
import time
import timeit
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, Sharding
from numpy.typing import NDArray

from xlapatch.suite import hlo
from xlapatch.suite.job import Measures
from xlapatch.suite.sharding import formula
from xlapatch.suite.sharding.step import BOTH, DATA, MODEL, Setting, Spec, Step, Target, Tensor, Values, sharding

TIMED_STEPS = 9
TOLERANCE = 1e-4
"""Of a result's largest magnitude. Summing float32 in another order stays well below it."""
PRECISION = "highest"
"""By default a GPU multiplies in TF32, whose rounding would drown small faults."""
_GSPMD_INPUTS = "the GPU pipeline does not let GSPMD shard an input that has no annotation"
_SHARDY = "jax_use_shardy_partitioner"

Arrays = dict[str, NDArray[Any]]


@dataclass
class Findings:
    """What a case finds out about the programs that it compiles."""

    text: str = ""
    """The optimised HLO."""
    collectives: list[hlo.Collective] = field(default_factory=list)
    compile_seconds: float = 0
    step_seconds: float | None = None
    peak_bytes: int | None = None
    """What XLA's buffer assignment reserves on one device."""
    differences: list[str] = field(default_factory=list)
    """The known differences from the formula, or from NumPy, that the programs have."""
    faults: list[str] = field(default_factory=list)
    """The lines of the diagnosis. A good program has none."""

    @property
    def measures(self) -> Measures:
        return Measures(formula.traffic(self.collectives), self.peak_bytes, self.compile_seconds, self.step_seconds)

    def compile(self, target: Target, function: Any, *inputs: Any, gspmd: bool, **options: Any) -> jax.stages.Compiled:
        """Compile with GSPMD or Shardy, in full precision, and note the program's text, collectives and time."""
        with _partitioner(gspmd=gspmd), jax.default_matmul_precision(PRECISION):
            lowered = jax.jit(function).lower(*inputs)
            if gspmd and "sdy." in lowered.as_text():  # Such a JAX may accept the setting, and ignore it.
                pytest.skip("this JAX has no GSPMD: it always partitions with Shardy")
            start = time.perf_counter()
            compiled = target.compile(lowered, options)
            self.compile_seconds += time.perf_counter() - start
        text = compiled.as_text() or ""
        self.text += text
        self.collectives += hlo.collectives(text)
        return compiled


@dataclass(frozen=True)
class WrongValue:
    text: str
    """Its index and device, what was expected, and what was found."""
    expected: float
    access: str
    """The Python that, after the array's name, reads it from that device."""


@contextlib.contextmanager
def _partitioner(*, gspmd: bool) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if hasattr(jax.config, _SHARDY):
            stack.callback(jax.config.update, _SHARDY, getattr(jax.config, _SHARDY))
            jax.config.update(_SHARDY, not gspmd)
        yield


def xla_failure(error: jax.errors.JaxRuntimeError) -> str:
    """Word an error of XLA's. The way from a shipped case into XLA tells nothing, so that is left out."""
    return "XLA failed: " + str(error).partition("Suspected Python Code Location")[0].strip()


def check(step: Step, setting: Setting, target: Target, reference: Arrays | None = None) -> Findings:
    """Hold a step to its formula. `reference` is what `on_one_device(step)` gives, for a caller that has it."""
    mesh = target.mesh(setting.data, setting.model)
    inputs = _random_inputs(step.inputs)

    def train(values: Values) -> Values:  # New each time, so that none of JAX's caches has it.
        return step.function(values, lambda x, spec: jax.lax.with_sharding_constraint(x, sharding(mesh, spec)))

    given = {name: sharding(mesh, tensor.spec) for name, tensor in step.inputs.items() if tensor.annotated}
    shapes = {
        name: jax.ShapeDtypeStruct(one.shape, one.dtype, sharding=given.get(name)) for name, one in inputs.items()
    }
    findings = Findings()
    compiled = findings.compile(target, train, shapes, gspmd=setting.gspmd)
    if memory := compiled.memory_analysis():
        held = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
        findings.peak_bytes = held - memory.alias_size_in_bytes
    _check_collectives(step, setting, findings)
    chosen = compiled.input_shardings[0][0]
    if not all(isinstance(one, Sharding) for one in (*chosen.values(), *compiled.output_shardings.values())):
        findings.faults.append("the compiler reports no shardings: it did not partition the program")
        return findings
    _check_shardings(step, setting, mesh, compiled, findings)
    if target.runs:
        placed = {name: place(array, chosen[name]) for name, array in inputs.items()}
        results = jax.block_until_ready(compiled(placed))
        times = timeit.repeat(lambda: jax.block_until_ready(compiled(placed)), number=1, repeat=TIMED_STEPS)
        findings.step_seconds = statistics.median(times)
        findings.faults += compare(results, reference or on_one_device(step))
    return findings


def _check_collectives(step: Step, setting: Setting, findings: Findings) -> None:
    collectives = findings.collectives
    differences = formula.match(collectives, step.formula, step.known)
    if differences is None:
        findings.faults += formula.explain(collectives, step.formula, step.known)
        return
    axes = [axis_of(one, setting.data, setting.model) for one in collectives]
    findings.faults += formula.misplaced(collectives, axes, formula.adjusted(step.formula, differences))
    findings.differences += [difference.why for difference in differences]


def axis_of(collective: hlo.Collective, data: int, model: int) -> str:
    """Return DATA, MODEL or BOTH; or else the groups as text, if they follow no axis of a `data` by `model` mesh.

    Wrong groups move the right number of bytes. Where nothing runs, as on `gpu-compile`, only this shows them.
    """
    devices = np.arange(data * model).reshape(data, model)
    found = hlo.groups_of(collective.attributes, devices.size)
    if found is None:
        return "groups that cannot be read"
    for axis, lines in ((DATA, devices.T), (MODEL, devices), (BOTH, devices.reshape(1, -1))):
        expected = lines.tolist()
        if collective.kind == hlo.PERMUTE:
            fits = all(any(set(pair) <= set(line) for line in expected) for pair in found)
        elif collective.kind == hlo.ALL_REDUCE:
            fits = sorted(map(sorted, found)) == expected
        else:  # The order within a group is that of the pieces.
            fits = sorted(found) == expected
        if fits and len(expected[0]) > 1:
            return axis
    return "".join("{" + ",".join(map(str, group)) + "}" for group in found)


def _check_shardings(step: Step, setting: Setting, mesh: Mesh, compiled: Any, findings: Findings) -> None:
    def expect(what: str, found: Any, spec: Spec, rank: int) -> None:
        expected = sharding(mesh, spec)
        if not found.is_equivalent_to(expected, rank):
            shown = getattr(found, "spec", found)
            findings.faults.append(f"sharding of {what}: expected {expected.spec}, found {shown}")

    for name, found in compiled.input_shardings[0][0].items():
        tensor = step.inputs[name]
        left_whole = found.is_fully_replicated and not sharding(mesh, tensor.spec).is_fully_replicated
        if setting.gpu and setting.gspmd and left_whole and not tensor.annotated:
            findings.differences.append(_GSPMD_INPUTS)
        else:
            expect(f"input {name}", found, tensor.spec, len(tensor.shape))
    for name, found in compiled.output_shardings.items():
        expect(f"result {name}", found, step.outputs[name], len(compiled.out_info[name].shape))


def _random_inputs(tensors: Mapping[str, Tensor]) -> Arrays:
    """Make the same inputs in every process."""
    random = np.random.default_rng(0)
    inputs: Arrays = {}
    for name, tensor in tensors.items():
        if tensor.below is None:
            inputs[name] = np.asarray(random.normal(0, tensor.scale, tensor.shape), np.float32)
        else:
            inputs[name] = np.asarray(random.integers(tensor.below, size=tensor.shape), np.int32)
    return inputs


def on_one_device(step: Step) -> Arrays:
    with jax.default_matmul_precision(PRECISION):
        results = jax.jit(lambda values: step.function(values, lambda x, spec: x))(_random_inputs(step.inputs))
    return {name: np.asarray(result) for name, result in results.items()}


def place(array: NDArray[Any], where: Sharding) -> jax.Array:
    """Give each of this process's devices its part of an array."""
    return jax.make_array_from_callback(array.shape, where, array.__getitem__)


def compare(results: Values, reference: Arrays) -> list[str]:
    """Return a line for each result that differs from a single device's."""
    faults = []
    for name, result in results.items():
        allowed = TOLERANCE * np.abs(reference[name]).max()
        if wrong := wrong_value(result, reference[name], allowed, "as on a single device"):
            faults.append(f"value of {name}{wrong.text}")
    return faults


def wrong_value(result: jax.Array, whole: NDArray[Any], allowed: float, origin: str) -> WrongValue | None:
    """Find the worst error beyond `allowed`, if any. Every device's copy is read, so replicas must agree too."""
    for position, shard in enumerate(result.addressable_shards):
        expected = whole[shard.index]
        found = np.asarray(shard.data, np.float64)
        error = np.abs(found - expected)
        if not (error <= allowed).all():  # Written so that NaN fails.
            worst = np.unravel_index(error.argmax(), error.shape)
            index = [int(at) + (part.start or 0) for at, part in zip(worst, shard.index, strict=True)]
            text = (
                f"{index or ''} on device {shard.device.id}: expected {expected[worst]:.8g} {origin}, "
                f"give or take {allowed:.1g}, found {found[worst]:.8g}"
            )
            return WrongValue(text, expected[worst], f".addressable_data({position})[{tuple(map(int, worst))}]")
    return None
