"""A replicated rng must give every device the same numbers, or replicas drift apart in silence."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import multihost_utils

from xlapatch.suite.probes import rng
from xlapatch.suite.sharding.target import Target


def _draw_in_loop() -> jax.Array:
    """Without the constraint, XLA would give this rng to one device, and never treat it as replicated."""

    def add(_: object, total: jax.Array) -> jax.Array:
        return jnp.add(total, jax.lax.with_sharding_constraint(rng.draw(), jax.sharding.PartitionSpec()))

    return jnp.asarray(jax.lax.fori_loop(0, 3, add, jnp.zeros(rng.DRAWS)))


@pytest.mark.parametrize("draw", [rng.draw, _draw_in_loop], ids=["rng-replicas-agree", "rng-replicas-agree-in-loop"])
def test_agreement(draw: Callable[[], jax.Array], target: Target) -> None:
    if not target.runs or len(target.devices) == 1:
        pytest.skip("comparing replicas takes two devices that can run")
    with target.mesh(len(target.devices)):
        compiled = rng.compile_replicated(draw, target)
    for run in (1, 2):  # The generator's state moves on, and must do so alike everywhere.
        own = np.stack([shard.data for shard in compiled().addressable_shards])
        copies = np.asarray(multihost_utils.process_allgather(own, tiled=True))
        if len(np.unique(copies[0])) < rng.DRAWS // 2:
            pytest.fail(f"run {run}: expected random numbers, found {copies[0, :4]} and so on", pytrace=False)
        for replica, copy in enumerate(copies):
            if not np.array_equal(copy, copies[0]):
                message = f"run {run}: expected {copies[0, :4]} as on replica 0, found {copy[:4]} on replica {replica}"
                pytest.fail(message, pytrace=False)
