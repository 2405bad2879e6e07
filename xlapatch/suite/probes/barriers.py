"""What is left where an optimization barrier was."""

import jax
import jax.numpy as jnp

from xlapatch.suite import hlo
from xlapatch.suite.probes import Observation, cannot_tell, patched, stock
from xlapatch.suite.sharding.target import Target, sharding


def bitcast(target: Target) -> Observation:
    if not target.gpu:
        return cannot_tell("only the GPU pipeline removes barriers from a scheduled module")
    x = jax.ShapeDtypeStruct((128,), jnp.float32, sharding=sharding(target.mesh(len(target.devices)), ()))
    compiled = target.compile(jax.jit(lambda x: jnp.cos(jax.lax.optimization_barrier(jnp.sin(x)))).lower(x))
    if any(one.opcode == "bitcast" for one in hlo.instructions(compiled.as_text() or "")):
        return patched("a bitcast stands where the barrier was")
    return stock("nothing stands where the barrier was")
