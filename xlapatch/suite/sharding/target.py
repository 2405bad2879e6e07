"""The devices that the suite compiles for."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from xlapatch.flags.arguments import VARIABLE, split_flags
from xlapatch.suite.sharding.step import DATA, MODEL, Spec

_TRITON = "xla_gpu_enable_triton_gemm"


@dataclass(frozen=True)
class Target:
    """What the `target` fixture and every probe are given."""

    devices: tuple[Any, ...]
    runs: bool = True
    """False when the devices are only described, so that programs compile but cannot run."""

    @property
    def gpu(self) -> bool:
        return bool(self.devices[0].platform != "cpu")

    def mesh(self, data: int, model: int = 1) -> Mesh:
        """All the devices, along the axes "data" and "model"."""
        return Mesh(np.array(self.devices).reshape(data, model), (DATA, MODEL))

    def compile(self, lowered: jax.stages.Lowered, options: Mapping[str, Any] | None = None) -> jax.stages.Compiled:
        return lowered.compile({**({} if self.runs else _without_a_gpu()), **(options or {})})


def _without_a_gpu() -> dict[str, Any]:
    """Turn off autotuning, which times kernels on the GPU. Triton's matmuls compile slowly, so they are off too."""
    is_chosen = _TRITON in split_flags(os.environ.get(VARIABLE, "")).values
    return {"xla_gpu_autotune_level": 0, **({} if is_chosen else {_TRITON: False})}


def sharding(mesh: Mesh, spec: Spec) -> NamedSharding:
    """`spec` on `mesh`, without the axes that are one device long: a user would not have written them."""
    axes = (axis if axis and mesh.shape[axis] > 1 else None for axis in spec)
    return NamedSharding(mesh, PartitionSpec(*axes))
