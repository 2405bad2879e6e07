"""Compiles a step for a mesh, and checks its collectives, its shardings and its numbers."""

import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
from jax.sharding import Mesh, Sharding

from xlapatch.suite import hlo
from xlapatch.suite.sharding import formula, groups, numbers
from xlapatch.suite.sharding.step import Setting, Spec, Step, Values
from xlapatch.suite.sharding.target import Target, sharding

TIMED_STEPS = 9
_GSPMD_INPUTS = "the GPU pipeline does not let GSPMD shard an input that has no annotation"


class NoGspmd(Exception):
    """This JAX accepts the setting that picks GSPMD, and ignores it."""


@dataclass
class Findings:
    text: str
    collectives: list[hlo.Collective]
    compile_seconds: float
    peak_bytes: int | None
    step_seconds: float | None = None
    differences: list[str] = field(default_factory=list)
    """The known differences from the formula that the program has."""
    faults: list[str] = field(default_factory=list)
    """The lines of the diagnosis. A good program has none."""


def check(step: Step, setting: Setting, target: Target, reference: numbers.Arrays | None = None) -> Findings:
    """`reference` is what `numbers.on_one_device(step)` gives, for a caller that has it already."""
    mesh = target.mesh(setting.data, setting.model)
    inputs = numbers.random_inputs(step.inputs)
    with jax.default_matmul_precision(numbers.PRECISION):
        compiled, seconds = _compile(step, inputs, mesh, setting, target)
        text = compiled.as_text() or ""
        findings = Findings(text, hlo.collectives(text), seconds, _peak_bytes(compiled))

        differences = formula.match(findings.collectives, step.formula, step.known)
        if differences is None:
            findings.faults += formula.explain(findings.collectives, step.formula, step.known)
        else:
            axes = [groups.axis_of(one, setting.data, setting.model) for one in findings.collectives]
            terms = formula.adjusted(step.formula, differences)
            findings.faults += formula.misplaced(findings.collectives, axes, terms)
        findings.differences += dict.fromkeys(difference.why for difference in differences or ())
        chosen = compiled.input_shardings[0][0]
        if not all(isinstance(one, Sharding) for one in (*chosen.values(), *compiled.output_shardings.values())):
            findings.faults.append("the compiler reports no shardings: it did not partition the program")
            return findings
        _check_shardings(step, setting, mesh, compiled, findings)

        if target.runs:
            placed = numbers.place(inputs, chosen)
            results = jax.block_until_ready(compiled(placed))
            findings.step_seconds = statistics.median(_time_steps(compiled, placed))
            findings.faults += numbers.compare(results, reference or numbers.on_one_device(step))
    return findings


def _compile(
    step: Step, inputs: numbers.Arrays, mesh: Mesh, setting: Setting, target: Target
) -> tuple[jax.stages.Compiled, float]:
    def train(values: Values) -> Values:  # New each time, so that none of JAX's caches has it.
        return step.function(values, lambda x, spec: jax.lax.with_sharding_constraint(x, sharding(mesh, spec)))

    shapes = {
        name: jax.ShapeDtypeStruct(
            one.shape, inputs[name].dtype, sharding=sharding(mesh, one.spec) if one.annotated else None
        )
        for name, one in step.inputs.items()
    }
    before = getattr(jax.config, "jax_use_shardy_partitioner", None)
    if before is not None:
        jax.config.update("jax_use_shardy_partitioner", not setting.gspmd)
    try:
        lowered = jax.jit(train).lower(shapes)
        if setting.gspmd and "sdy." in lowered.as_text():
            raise NoGspmd
        start = time.perf_counter()
        return target.compile(lowered), time.perf_counter() - start
    finally:
        if before is not None:
            jax.config.update("jax_use_shardy_partitioner", before)


def _check_shardings(step: Step, setting: Setting, mesh: Mesh, compiled: Any, findings: Findings) -> None:
    def compare(what: str, found: Any, spec: Spec, rank: int) -> None:
        expected = sharding(mesh, spec)
        if not found.is_equivalent_to(expected, rank):
            shown = getattr(found, "spec", found)
            findings.faults.append(f"sharding of {what}: expected {expected.spec}, found {shown}")

    for name, found in compiled.input_shardings[0][0].items():
        tensor = step.inputs[name]
        left_whole = found.is_fully_replicated and not sharding(mesh, tensor.spec).is_fully_replicated
        if setting.gpu and setting.gspmd and left_whole and not tensor.annotated:
            if _GSPMD_INPUTS not in findings.differences:
                findings.differences.append(_GSPMD_INPUTS)
        else:
            compare(f"input {name}", found, tensor.spec, len(tensor.shape))
    for name, found in compiled.output_shardings.items():
        compare(f"result {name}", found, step.outputs[name], len(compiled.out_info[name].shape))


def _peak_bytes(compiled: jax.stages.Compiled) -> int | None:
    """What XLA's buffer assignment reserves on one device."""
    memory = compiled.memory_analysis()
    if memory is None:
        return None
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
    return int(held - memory.alias_size_in_bytes)


def _time_steps(compiled: jax.stages.Compiled, inputs: Values) -> Iterator[float]:
    for _ in range(TIMED_STEPS):
        start = time.perf_counter()
        jax.block_until_ready(compiled(inputs))
        yield time.perf_counter() - start
