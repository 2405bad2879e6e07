"""Probes for the patches that change how matrix products are compiled."""

import jax
import jax.numpy as jnp

from xlapatch.suite import hlo
from xlapatch.suite.probes import Observation, cannot_tell, patched, stock
from xlapatch.suite.sharding.step import DATA
from xlapatch.suite.sharding.target import Target, sharding

_LONGEST_RING = 32


def merger(target: Target) -> Observation:
    """DotMerger turns `x @ a` and `x @ b` into one product with `a` and `b` side by side."""
    if not target.gpu:
        return cannot_tell("only the GPU pipeline runs DotMerger")
    whole = sharding(target.mesh(len(target.devices)), ())
    shapes = [jax.ShapeDtypeStruct((128, width), jnp.float32, sharding=whole) for width in (128, 64, 256)]
    # Without Triton, each product that is left is one call into the BLAS library.
    options = {"xla_gpu_enable_triton_gemm": False}
    text = target.compile(jax.jit(lambda x, a, b: (x @ a, x @ b)).lower(*shapes), options).as_text() or ""
    products = sum(one.opcode == "dot" or 'custom_call_target="__cublas' in one.rest for one in hlo.instructions(text))
    if products == 1:
        return stock("two products that share an operand became one")
    if products == 2:
        return patched("two products that share an operand stayed two")
    return cannot_tell(f"two products were compiled to {products}")


def windowed(target: Target) -> Observation:
    """Rather than gather a huge operand, the partitioner passes its pieces round a ring. Nothing is run."""
    if target.gpu:
        # A stock GPU pipeline may gather too, depending on the interconnect. So it can only prove "stock".
        options = {"xla_gpu_threshold_for_windowed_einsum_mib": 0, "xla_gpu_multi_streamed_windowed_einsum": False}
        if hlo.PERMUTE in _product_collectives(target, 128, options):
            return stock("the GPU compiler passes a large product's operand round a ring")
    cpus = Target(tuple(jax.devices("cpu")))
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
    mesh = target.mesh(len(target.devices))
    side = columns_per_device * mesh.size
    x = jax.ShapeDtypeStruct((8 * mesh.size, side), jnp.float32, sharding=sharding(mesh, (DATA,)))
    w = jax.ShapeDtypeStruct((side, side), jnp.float32, sharding=sharding(mesh, (None, DATA)))
    compiled = target.compile(jax.jit(jnp.matmul, out_shardings=x.sharding).lower(x, w), options)
    return {one.kind for one in hlo.collectives(compiled.as_text() or "")}
