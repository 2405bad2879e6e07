"""The cases of every model, on each of its meshes and under both partitioners, and those of the replicated rng."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import multihost_utils

from xlapatch.suite.models import MODELS
from xlapatch.suite.sharding import check
from xlapatch.suite.sharding.step import Setting, Target
from xlapatch.suite.worker.patches import DRAWS, compile_replicated, draw
from xlapatch.suite.worker.session import Recorder

CASES = [
    (model, mesh, partitioner)
    for model, (_, meshes) in MODELS.items()
    for mesh in meshes
    for partitioner in ("shardy", "gspmd")
]


@functools.cache
def _reference(model: str, devices: int) -> check.Arrays:
    """A model's sizes depend only on the number of devices, so one run serves all its meshes."""
    return check.on_one_device(MODELS[model][0](Setting(devices, 1)))


@pytest.mark.parametrize(("model", "mesh", "partitioner"), CASES, ids=["-".join(case) for case in CASES])
def test_step(model: str, mesh: str, partitioner: str, target: Target, recorder: Recorder) -> None:
    devices = len(target.devices)
    if devices == 1 and mesh != MODELS[model][1][0]:
        pytest.skip("on one device, every mesh is the same")
    if mesh == "2d" and target.rows == 1:
        pytest.skip(f"{devices} devices make no 2D mesh")
    data = {"data": devices, "model": 1, "2d": target.rows}[mesh]
    setting = Setting(data, devices // data, target.gpu, partitioner == "gspmd")
    reference = None
    if target.runs:
        reference = _reference(model, devices)
    recorder.check(MODELS[model][0](setting), setting, reference)


def _draw_in_loop() -> jax.Array:
    """Without the constraint, XLA would give this rng to one device, and never treat it as replicated."""

    def add(_: object, total: jax.Array) -> jax.Array:
        return jnp.add(total, jax.lax.with_sharding_constraint(draw(), jax.sharding.PartitionSpec()))

    return jnp.asarray(jax.lax.fori_loop(0, 3, add, jnp.zeros(DRAWS)))


@pytest.mark.parametrize("function", [draw, _draw_in_loop], ids=["rng-replicas-agree", "rng-replicas-agree-in-loop"])
def test_agreement(function: Callable[[], jax.Array], target: Target) -> None:
    """A replicated rng must give every device the same numbers, or replicas drift apart in silence."""
    if not target.runs or len(target.devices) == 1:
        pytest.skip("comparing replicas takes two devices that can run")
    with target.mesh(len(target.devices)):
        compiled = compile_replicated(function, target)
    for run in (1, 2):  # The generator's state moves on, and must do so alike everywhere.
        own = np.stack([shard.data for shard in compiled().addressable_shards])
        copies = np.asarray(multihost_utils.process_allgather(own, tiled=True))
        if len(np.unique(copies[0])) < DRAWS // 2:
            pytest.fail(f"run {run}: expected random numbers, found {copies[0, :4]} and so on", pytrace=False)
        for replica, copy in enumerate(copies):
            if not np.array_equal(copy, copies[0]):
                message = f"run {run}: expected {copies[0, :4]} as on replica 0, found {copy[:4]} on replica {replica}"
                pytest.fail(message, pytrace=False)
