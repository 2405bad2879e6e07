"""The devices that the suite compiles for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from xlapatch.suite.sharding.step import DATA, MODEL, Spec

# Autotuning times kernels on the GPU. Without it, jaxlib 0.10.2 finds no Triton tiling for some attention products.
_WITHOUT_A_GPU: dict[str, Any] = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}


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
        return lowered.compile({**({} if self.runs else _WITHOUT_A_GPU), **(options or {})})


def sharding(mesh: Mesh, spec: Spec) -> NamedSharding:
    """`spec` on `mesh`, without the axes that are one device long: a user would not have written them."""
    axes = (axis if axis and mesh.shape[axis] > 1 else None for axis in spec)
    return NamedSharding(mesh, PartitionSpec(*axes))
