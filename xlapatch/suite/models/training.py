"""What the models share: a training step around a forward pass."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp

from xlapatch.suite.hlo import ALL_REDUCE
from xlapatch.suite.sharding.formula import Difference, Term
from xlapatch.suite.sharding.step import DATA, WORD, Pin, Setting, Spec, Step, Tensor, Values

Forward = Callable[[Values, Pin], jax.Array]
Gradients = Callable[[Values, Values, Pin], tuple[tuple[jax.Array, jax.Array], Values]]
"""From the weights and the batch to ((loss, prediction), gradients)."""


def weight(shape: tuple[int, ...], spec: Spec, fan_in: int, *, annotated: bool = True) -> Tensor:
    return Tensor(shape, spec, annotated, scale=fan_in**-0.5)


def backpropagate(forward: Forward) -> Gradients:
    """Differentiates the squared error between `forward` and the batch's "y"."""

    def loss(weights: Values, batch: Values, pin: Pin) -> tuple[jax.Array, jax.Array]:
        prediction = forward(weights | batch, pin)
        return jnp.sum((prediction - batch["y"]) ** 2) / len(prediction), prediction

    return jax.value_and_grad(loss, has_aux=True)


def train(
    gradients: Gradients,
    weights: Mapping[str, Tensor],
    batch: Mapping[str, Tensor],
    formula: Sequence[Term],
    known: Sequence[Difference] = (),
) -> Step:
    """One step of SGD with momentum.

    Neither the momenta nor any result is annotated. The compiler must give each the sharding of its weight, or the
    next step would begin by moving them. The momenta start small, so the new ones show each gradient at full size.
    """
    momenta = {f"{name}.momentum": replace(one, annotated=False, scale=1e-3) for name, one in weights.items()}

    def step(values: Values, pin: Pin) -> Values:
        (loss, prediction), slopes = gradients({n: values[n] for n in weights}, {n: values[n] for n in batch}, pin)
        results = {"loss": loss, "prediction": prediction}
        for name, slope in slopes.items():
            momentum = results[f"{name}.momentum"] = 0.9 * values[f"{name}.momentum"] + slope
            results[name] = values[name] - 0.1 * momentum
        return results

    state = {**weights, **momenta}
    outputs = {"loss": (), "prediction": batch["y"].spec} | {name: one.spec for name, one in state.items()}
    return Step(step, {**state, **batch}, outputs, formula, known)


def gradient_sum(setting: Setting, *weights: Tensor) -> list[Term]:
    """All that data parallelism should cost."""
    why = "every gradient and the loss, summed over the batch in one go"
    return setting.over(DATA, Term(ALL_REDUCE, 1, setting.bytes(*weights) + WORD, why))
