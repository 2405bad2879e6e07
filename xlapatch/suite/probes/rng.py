"""XLA's stateful `rng` operation. `jax.random` does not use it; `lax.rng_uniform` does."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from xlapatch.suite import hlo
from xlapatch.suite.probes import Observation, cannot_tell, patched, stock
from xlapatch.suite.sharding.target import Target, sharding

DRAWS = 256


def draw() -> jax.Array:
    return jnp.asarray(jax.lax.rng_uniform(jnp.float32(0), jnp.float32(1), (DRAWS,)))


def compile_replicated(function: Callable[[], jax.Array], target: Target) -> jax.stages.Compiled:
    whole = sharding(target.mesh(len(target.devices)), ())
    return target.compile(jax.jit(function, out_shardings=whole).lower())


def replicated(target: Target) -> Observation:
    if not target.gpu:
        return cannot_tell("the patch changes only the GPU pipeline")
    if len(target.devices) == 1:
        return cannot_tell("one device has no replicas")
    if jax.process_count() > 1:
        return cannot_tell("the patch leaves programs of several processes alone")
    if found := hlo.collectives(compile_replicated(draw, target).as_text() or ""):
        return stock(f"a replicated rng is drawn on one device and shared by {found[0].kind}")
    return patched("a replicated rng is drawn on every device, with no collective")


def seeded(target: Target) -> Observation:
    found = hlo.instructions(compile_replicated(draw, target).as_text() or "")
    if any('custom_call_target="GetRngSeed"' in one.rest for one in found):
        return patched("an rng reads the seed of the run")
    return stock("an rng's key is fixed as it is compiled")
