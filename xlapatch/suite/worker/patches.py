"""A case for each patch's probe, and the probes of Alpa's patches. `worker.session` has the fixtures."""

import importlib
import re
import runpy
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import Primitive
from jax.interpreters import mlir

from xlapatch.suite import hlo
from xlapatch.suite.job import Probe
from xlapatch.suite.probes import SHIPPED, Observation, cannot_tell, patched, stock
from xlapatch.suite.sharding.step import DATA, WORD, Target, sharding
from xlapatch.suite.worker.session import Recorder

_LONGEST_RING = 32
DRAWS = 256

_ALONE = "one device needs no collective"
_TRANSFORMATION = "xlapatch-shared-fusions"
_FUSIONS = """
HloModule probe
first {{
  a = f32[4] parameter(0)
  {extra}
  ROOT b = f32[4] negate(a)
}}
second {{
  c = f32[4] parameter(0)
  ROOT d = f32[4] negate(c)
}}
both {{
  e = f32[4] parameter(0)
  f = f32[4] fusion(e), kind=kLoop, calls=first
  ROOT g = f32[4] fusion(f), kind=kLoop, calls={callee}
}}
ENTRY main {{
  h = f32[4] parameter(0)
  i = f32[4] call(h), to_apply=both
  later_fault = f32[5] negate(i)
  ROOT j = f32[4] slice(later_fault), slice={{[0:4]}}
}}
"""


def test_probe(probe: Probe, target: Target, recorder: Recorder) -> None:
    if probe.source is None:
        pytest.skip("the patch has no probe")
    seen = _load(probe.source)(target)
    if not isinstance(seen, Observation):
        message = f"{probe.source} returned {seen!r}\nReturn stock(...), patched(...) or cannot_tell(...)."
        pytest.fail(message, pytrace=False)
    recorder.judge(probe, seen)


def _load(source: str) -> Any:
    if source in SHIPPED:
        return globals()[SHIPPED[source]]
    place, _, function = source.rpartition(":")
    names = runpy.run_path(place)
    if function not in names:
        pytest.fail(f"{place} defines no '{function}'\nCorrect `probe` in the manifest.", pytrace=False)
    return names[function]


def _split(target: Target, *spec: str | None) -> jax.sharding.Sharding:
    """Return a sharding over all the devices, which lie along DATA. With no `spec`, each has the whole array."""
    return sharding(target.mesh(len(target.devices)), spec)


def _floats(split: jax.sharding.Sharding, *shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.float32, sharding=split)


def _compile(target: Target, jitted: Any, *inputs: jax.ShapeDtypeStruct, **options: Any) -> str:
    """Return the optimised HLO."""
    return target.compile(jitted.lower(*inputs), options).as_text() or ""


def dot_merger(target: Target) -> Observation:
    """DotMerger turns `x @ a` and `x @ b` into one product with `a` and `b` side by side."""
    if not target.gpu:
        return cannot_tell("only the GPU pipeline runs DotMerger")
    inputs = [_floats(_split(target), 128, width) for width in (128, 64, 256)]
    # Without Triton, each product that is left is one call into the BLAS library.
    text = _compile(target, jax.jit(lambda x, a, b: (x @ a, x @ b)), *inputs, xla_gpu_enable_triton_gemm=False)
    products = sum(one.opcode == "dot" or 'custom_call_target="__cublas' in one.rest for one in hlo.instructions(text))
    if products == 1:
        return stock("two products that share an operand became one")
    if products == 2:
        return patched("two products that share an operand stayed two")
    return cannot_tell(f"two products were compiled to {products}")


def windowed_dot(target: Target) -> Observation:
    """Rather than gather a huge operand, the partitioner passes its pieces round a ring. Nothing is run."""
    if target.gpu:
        # A stock GPU pipeline may gather too, depending on the interconnect. So it can only prove "stock".
        options = {"xla_gpu_threshold_for_windowed_einsum_mib": 0, "xla_gpu_multi_streamed_windowed_einsum": False}
        if hlo.PERMUTE in _product_collectives(target, 128, options):
            return stock("the GPU compiler passes a large product's operand round a ring")
    cpus = _cpus()
    if not 1 < len(cpus.devices) <= _LONGEST_RING:
        return cannot_tell(f"XLA windows a product only over 2 to {_LONGEST_RING} devices")
    # The CPU's threshold is fixed at 100,000 MiB, which 170,000 squared floats exceed.
    kinds = _product_collectives(cpus, 170_000 // len(cpus.devices), {})
    if hlo.PERMUTE in kinds:
        return stock("the CPU compiler passes a huge product's operand round a ring")
    if hlo.ALL_GATHER in kinds:
        return patched("the CPU compiler gathers a huge product's operand")
    return cannot_tell("a huge product's operand is neither passed round nor gathered")


def _product_collectives(target: Target, columns_per_device: int, options: dict[str, int]) -> set[str]:
    side = columns_per_device * len(target.devices)
    x = _floats(_split(target, DATA), 8 * len(target.devices), side)
    w = _floats(_split(target, None, DATA), side, side)
    text = _compile(target, jax.jit(jnp.matmul, out_shardings=x.sharding), x, w, **options)
    return {one.kind for one in hlo.collectives(text)}


def draw() -> jax.Array:
    """Use XLA's stateful `rng` operation, which `jax.random` does not."""
    return jnp.asarray(jax.lax.rng_uniform(jnp.float32(0), jnp.float32(1), (DRAWS,)))


def compile_replicated(function: Callable[[], jax.Array], target: Target) -> jax.stages.Compiled:
    return target.compile(jax.jit(function, out_shardings=_split(target)).lower())


def replicated_rng(target: Target) -> Observation:
    if not target.gpu:
        return cannot_tell("the patch changes only the GPU pipeline")
    if len(target.devices) == 1:
        return cannot_tell("one device has no replicas")
    if jax.process_count() > 1:
        return cannot_tell("the patch leaves programs of several processes alone")
    if found := hlo.collectives(compile_replicated(draw, target).as_text() or ""):
        return stock(f"a replicated rng is drawn on one device and shared by {found[0].kind}")
    return patched("a replicated rng is drawn on every device, with no collective")


def seeded_rng(target: Target) -> Observation:
    found = hlo.instructions(compile_replicated(draw, target).as_text() or "")
    if any('custom_call_target="GetRngSeed"' in one.rest for one in found):
        return patched("an rng reads the seed of the run")
    return stock("an rng's key is fixed as it is compiled")


def barrier_bitcast(target: Target) -> Observation:
    """See what is left where an optimization barrier was."""
    if not target.gpu:
        return cannot_tell("only the GPU pipeline removes barriers from a scheduled module")
    x = _floats(_split(target), 128)
    text = _compile(target, jax.jit(lambda x: jnp.cos(jax.lax.optimization_barrier(jnp.sin(x)))), x)
    if any(one.opcode == "bitcast" for one in hlo.instructions(text)):
        return patched("a bitcast stands where the barrier was")
    return stock("nothing stands where the barrier was")


def _cpus() -> Target:
    return Target(tuple(jax.devices("cpu")))


def leading_gather(target: Target) -> Observation:
    """Gather an array that is split by columns, and see along which dimension that is done."""
    cpus = _cpus()
    if len(cpus.devices) == 1:
        return cannot_tell(_ALONE)
    columns = _floats(_split(cpus, None, DATA), 3, 2 * len(cpus.devices))
    text = _compile(cpus, jax.jit(lambda x: x, out_shardings=_split(cpus)), columns)
    gathers = [one for one in hlo.collectives(text) if one.kind == hlo.ALL_GATHER]
    along = [dimension for one in gathers for dimension in re.findall(r"\bdimensions=\{(\d+)\}", one.attributes)]
    if along == ["1"]:
        return stock("columns are gathered along their own dimension")
    if along == ["0"]:
        return patched("columns are gathered along a new leading dimension")
    return cannot_tell(f"columns were gathered by {len(gathers)} all-gathers")


def tiled_all_reduce(target: Target) -> Observation:
    """Compile an all-reduce of a sharded array, outside `shard_map`. JAX has no operation that gives one."""
    cpus = _cpus()
    if len(cpus.devices) == 1:
        return cannot_tell(_ALONE)
    tiles = _split(cpus, DATA)
    all_reduce = Primitive("xlapatch_all_reduce")
    all_reduce.def_abstract_eval(lambda x: x)
    mlir.register_lowering(all_reduce, lambda context, x: _lower_all_reduce(x, len(cpus.devices)))
    try:
        text = _compile(cpus, jax.jit(all_reduce.bind, out_shardings=tiles), _floats(tiles, 2 * len(cpus.devices)))
    except jax.errors.JaxRuntimeError as error:
        if "manual partitioning" in str(error):
            return stock("the partitioner refuses an all-reduce of a sharded array")
        raise
    if [(one.kind, one.bytes) for one in hlo.collectives(text)] == [(hlo.ALL_REDUCE, 2 * WORD)]:
        return patched("each device reduces its own tile of a sharded array")
    return cannot_tell("the array was not left sharded for the all-reduce")


def _lower_all_reduce(x: Any, devices: int) -> Any:
    ir, stablehlo = (importlib.import_module(f"jaxlib.mlir.{name}") for name in ("ir", "dialects.stablehlo"))
    groups = ir.DenseIntElementsAttr.get(np.arange(devices, dtype=np.int64).reshape(1, devices))
    channel = stablehlo.ChannelHandle.get(1, 1)
    operation = stablehlo.AllReduceOp([x.type], [x], groups, channel_handle=channel, use_global_device_ids=True)
    scalar = ir.RankedTensorType.get([], x.type.element_type)
    block = operation.regions[0].blocks.append(scalar, scalar)
    with ir.InsertionPoint(block):
        stablehlo.return_([stablehlo.add(*block.arguments)])
    return operation.results


def shared_fusions(target: Target) -> Observation:
    """See whether the verifier lets two fusions call one computation.

    JAX never emits such a module, so one is swapped in during a compilation for the CPU. It has a second, unrelated
    fault that the verifier reaches later. So the compiler always stops at the verifier, and the error tells how far
    it got.
    """
    try:
        control = verifier_error(callee="second", extra="earlier_fault = f32[4] abs(a)")
    except (ImportError, AttributeError):
        return cannot_tell("this JAX cannot swap a module in; that came with 0.10.2")
    if "earlier_fault" not in control:
        return cannot_tell("this verifier does not check fusions where the probe expects")
    return read_verifier(verifier_error(callee="first"))


def read_verifier(error: str) -> Observation:
    if "Instruction of fused computation does not match" in error:
        return stock("the verifier refuses two fusions that call one computation")
    if "later_fault" in error:
        return patched("the verifier admits two fusions that call one computation")
    return cannot_tell(f"the compiler answered: {error.strip() or 'nothing'}")


def verifier_error(callee: str, extra: str = "") -> str:
    hooks = importlib.import_module("jax.extend.xla")
    module = importlib.import_module("jaxlib._hlo").hlo_module_from_text(_FUSIONS.format(callee=callee, extra=extra))
    cpu = jax.sharding.SingleDeviceSharding(jax.local_devices(backend="cpu")[0])
    lowered = jax.jit(lambda x: -x).lower(_floats(cpu, 4))
    proto = module.as_serialized_hlo_module_proto()
    hooks.register_hlo_module_transformation(lambda _: proto, name=_TRANSFORMATION, platforms="cpu")
    try:
        lowered.compile()
    except jax.errors.JaxRuntimeError as error:
        return str(error)
    finally:
        hooks.clear_hlo_module_transformation(_TRANSFORMATION, platforms="cpu")
    return ""
