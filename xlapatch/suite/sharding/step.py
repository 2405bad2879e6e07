"""What a case is: a function, its sharded tensors, the collectives that it should need, and the devices."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from xlapatch.flags import VARIABLE, split_flags
from xlapatch.suite.sharding.formula import Difference, Term

DATA = "data"
MODEL = "model"
BOTH = "both"
"""As the axis of a term: all the devices of a 2D mesh at once."""

WORD = 4
"""Every tensor holds float32 or int32."""

Spec = tuple[str | None, ...]
"""The mesh axis that splits each dimension. Dimensions past its end are whole."""
Values = dict[str, jax.Array]
Pin = Callable[[jax.Array, Spec], jax.Array]
"""Annotates a value inside a step. It does nothing in the single-device run."""


@dataclass(frozen=True)
class Tensor:
    """An input. The compiler is told its `spec` if it is `annotated`, and must derive it otherwise."""

    shape: tuple[int, ...]
    spec: Spec = ()
    annotated: bool = False
    scale: float = 1.0
    """The standard deviation of its random values."""
    below: int | None = None
    """Makes it hold integers from 0 up to this."""


@dataclass(frozen=True)
class Setting:
    """The sizes of the mesh's two axes, and which compiler is at work."""

    data: int
    model: int
    gpu: bool = False
    gspmd: bool = False

    @property
    def devices(self) -> int:
        return self.data * self.model

    def size(self, axis: str | None) -> int:
        return {DATA: self.data, MODEL: self.model, None: 1}[axis]

    def bytes(self, *tensors: Tensor) -> int:
        """How much of `tensors` one device holds."""
        return sum(WORD * math.prod(one.shape) // math.prod(map(self.size, one.spec)) for one in tensors)

    def over(self, axis: str, *terms: Term) -> list[Term]:
        """`terms`, between the devices along `axis`; or nothing, if it is one device long."""
        return [replace(term, axis=axis) for term in terms if self.size(axis) > 1]


@dataclass(frozen=True)
class Step:
    function: Callable[[Values, Pin], Values]
    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Spec]
    """The sharding that the compiler must derive for each result."""
    formula: Sequence[Term]
    known: Sequence[Difference] = ()


@dataclass(frozen=True)
class Target:
    """What the `target` fixture and every probe are given."""

    devices: tuple[Any, ...]
    runs: bool = True
    """False when the devices are only described, so that programs compile but cannot run."""

    @property
    def gpu(self) -> bool:
        return bool(self.devices[0].platform != "cpu")

    @property
    def rows(self) -> int:
        """The length of the shorter axis of the squarest 2D mesh."""
        count = len(self.devices)
        return max(rows for rows in range(1, math.isqrt(count) + 1) if count % rows == 0)

    def mesh(self, data: int, model: int = 1) -> Mesh:
        """All the devices, along the axes "data" and "model"."""
        return Mesh(np.array(self.devices).reshape(data, model), (DATA, MODEL))

    def compile(self, lowered: jax.stages.Lowered, options: Mapping[str, Any] | None = None) -> jax.stages.Compiled:
        defaults: dict[str, Any] = {}
        if not self.runs:
            defaults["xla_gpu_autotune_level"] = 0  # Autotuning times kernels on the GPU.
            if "xla_gpu_enable_triton_gemm" not in split_flags(os.environ.get(VARIABLE, "")).values:
                defaults["xla_gpu_enable_triton_gemm"] = False  # Triton's matmuls compile slowly.
        return lowered.compile({**defaults, **(options or {})})


def sharding(mesh: Mesh, spec: Spec) -> NamedSharding:
    """`spec` on `mesh`, without the axes that are one device long: a user would not have written them."""
    axes = (axis if axis and mesh.shape[axis] > 1 else None for axis in spec)
    return NamedSharding(mesh, PartitionSpec(*axes))
