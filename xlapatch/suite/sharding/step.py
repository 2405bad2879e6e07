"""What a case is: a function, its tensors with their shardings, and the collectives that it should need."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import jax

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
        return [replace(term, axis=axis) for term in terms] if self.size(axis) > 1 else []


@dataclass(frozen=True)
class Step:
    function: Callable[[Values, Pin], Values]
    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Spec]
    """The sharding that the compiler must derive for each result."""
    formula: Sequence[Term]
    known: Sequence[Difference] = ()
