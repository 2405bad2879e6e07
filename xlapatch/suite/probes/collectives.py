"""Probes for the patches that change which collectives the partitioner writes. Both use the CPU compiler."""

import importlib
import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir

from xlapatch.suite import hlo
from xlapatch.suite.probes import Observation, cannot_tell, patched, stock
from xlapatch.suite.sharding.step import DATA, WORD
from xlapatch.suite.sharding.target import Target, sharding

_ALONE = "one device needs no collective"


def leading_gather(target: Target) -> Observation:
    """Gather an array that is split by columns, and see along which dimension that is done."""
    cpus = Target(tuple(jax.devices("cpu")))
    if len(cpus.devices) == 1:
        return cannot_tell(_ALONE)
    mesh = cpus.mesh(len(cpus.devices))
    columns = jax.ShapeDtypeStruct((3, 2 * mesh.size), jnp.float32, sharding=sharding(mesh, (None, DATA)))
    compiled = cpus.compile(jax.jit(lambda x: x, out_shardings=sharding(mesh, ())).lower(columns))
    gathers = [one for one in hlo.collectives(compiled.as_text() or "") if one.kind == hlo.ALL_GATHER]
    along = [dimension for one in gathers for dimension in re.findall(r"\bdimensions=\{(\d+)\}", one.attributes)]
    if along == ["1"]:
        return stock("columns are gathered along their own dimension")
    if along == ["0"]:
        return patched("columns are gathered along a new leading dimension")
    return cannot_tell(f"columns were gathered by {len(gathers)} all-gathers")


def tiled_all_reduce(target: Target) -> Observation:
    """Compile an all-reduce of a sharded array, outside `shard_map`. JAX has no operation that gives one."""
    cpus = Target(tuple(jax.devices("cpu")))
    if len(cpus.devices) == 1:
        return cannot_tell(_ALONE)
    tiles = sharding(cpus.mesh(len(cpus.devices)), (DATA,))
    all_reduce = Primitive("xlapatch_all_reduce")
    all_reduce.def_abstract_eval(lambda x: x)
    mlir.register_lowering(all_reduce, lambda context, x: _lower_all_reduce(x, len(cpus.devices)))
    x = jax.ShapeDtypeStruct((2 * len(cpus.devices),), jnp.float32, sharding=tiles)
    try:
        compiled = cpus.compile(jax.jit(all_reduce.bind, out_shardings=tiles).lower(x))
    except jax.errors.JaxRuntimeError as error:
        if "manual partitioning" in str(error):
            return stock("the partitioner refuses an all-reduce of a sharded array")
        raise
    if [(one.kind, one.bytes) for one in hlo.collectives(compiled.as_text() or "")] == [(hlo.ALL_REDUCE, 2 * WORD)]:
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
