"""Inputs that every process makes alike, and the comparison of results with a single-device run."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from xlapatch.suite.sharding.step import Step, Tensor, Values

TOLERANCE = 1e-4
"""Of a result's largest magnitude. Summing float32 in another order stays well below it."""
PRECISION = "highest"
"""By default a GPU multiplies in TF32, whose rounding would drown small faults."""

Arrays = dict[str, NDArray[Any]]


def random_inputs(tensors: Mapping[str, Tensor]) -> Arrays:
    random = np.random.default_rng(0)
    return {
        name: np.asarray(random.normal(0, one.scale, one.shape), np.float32)
        if one.below is None
        else np.asarray(random.integers(one.below, size=one.shape), np.int32)
        for name, one in tensors.items()
    }


def on_one_device(step: Step) -> Arrays:
    with jax.default_matmul_precision(PRECISION):
        results = jax.jit(lambda values: step.function(values, lambda x, spec: x))(random_inputs(step.inputs))
    return {name: np.asarray(result) for name, result in results.items()}


def place(arrays: Arrays, shardings: Mapping[str, jax.sharding.Sharding]) -> Values:
    return {
        name: jax.make_array_from_callback(one.shape, shardings[name], one.__getitem__) for name, one in arrays.items()
    }


def compare(results: Values, reference: Arrays) -> list[str]:
    """A line for each wrong result. Every device's copy is read, so replicas that disagree are caught too."""
    faults = []
    for name, result in results.items():
        whole = reference[name]
        allowed = TOLERANCE * np.abs(whole).max()
        for shard in result.addressable_shards:
            expected, found = whole[shard.index], np.asarray(shard.data)
            error = np.abs(found - expected)
            if not (error <= allowed).all():  # Written so that NaN fails.
                worst = np.unravel_index(error.argmax(), error.shape)
                index = [int(at) + (part.start or 0) for at, part in zip(worst, shard.index, strict=True)]
                faults.append(
                    f"value of {name}{index or ''} on device {shard.device.id}: expected {expected[worst]:.6g} "
                    f"as on a single device, give or take {allowed:.1g}, found {found[worst]:.6g}"
                )
                break
    return faults
