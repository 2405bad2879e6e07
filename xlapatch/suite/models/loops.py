"""Steps with a loop in them, where it matters on which side of it a collective stands."""

from dataclasses import replace

import jax
import jax.numpy as jnp

from xlapatch.suite.hlo import ALL_REDUCE
from xlapatch.suite.models.mlp import Mlp
from xlapatch.suite.models.training import backpropagate, gradient_sum, train
from xlapatch.suite.sharding.formula import Difference, Term
from xlapatch.suite.sharding.step import DATA, MODEL, WORD, Pin, Setting, Step, Tensor, Values

TRIPS = 3


def _stacked(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: replace(one, shape=(TRIPS, *one.shape), spec=(None, *one.spec)) for name, one in tensors.items()}


def accumulation(setting: Setting) -> Step:
    """Gradients summed over microbatches. Devices need to exchange them only once, after the loop."""
    net = Mlp(setting, layers=4)

    def gradients(weights: Values, batch: Values, pin: Pin) -> tuple[tuple[jax.Array, jax.Array], Values]:
        def add(total: tuple[jax.Array, Values], microbatch: Values) -> tuple[tuple[jax.Array, Values], jax.Array]:
            (loss, prediction), slopes = backpropagate(net.forward)(weights, microbatch, pin)
            return jax.tree.map(jnp.add, total, (loss, slopes)), prediction

        zero = (jnp.zeros(()), jax.tree.map(jnp.zeros_like, weights))
        (loss, slopes), predictions = jax.lax.scan(add, zero, batch)
        return (loss, predictions), slopes

    once = gradient_sum(setting, *net.weights.values())
    formula = once + [replace(term, in_loop=True) for term in net.activation_sums()]
    known = []
    if once and setting.gpu:
        why = "the GPU pipeline moves the gradients' all-reduce out of the loop, but not the loss's"
        moved = setting.over(DATA, Term(ALL_REDUCE, 0, -WORD), Term(ALL_REDUCE, 1, WORD, in_loop=True))
        known.append(Difference(why, moved))
    elif once:
        why = "the CPU pipeline does not move an all-reduce out of a loop"
        known.append(Difference(why, [-once[0], replace(once[0], in_loop=True)]))
    return train(gradients, net.weights, _stacked(net.batch), formula, known)


def scanned(setting: Setting) -> Step:
    """Pairs of layers under `scan`, as large models are written: one loop forward, and one back."""
    pair = Mlp(setting, layers=2)
    weights = _stacked(pair.weights)

    def forward(values: Values, pin: Pin) -> jax.Array:
        def body(x: jax.Array, layer: Values) -> tuple[jax.Array, None]:
            return pair.forward(layer | {"x": x}, pin), None

        return jax.lax.scan(body, values["x"], {name: values[name] for name in weights})[0]

    activation, gradients = setting.bytes(pair.activation), setting.bytes(*pair.weights.values())
    formula = [
        *setting.over(MODEL, Term(ALL_REDUCE, 2, 2 * activation, "a partial activation in each loop", in_loop=True)),
        *setting.over(
            DATA,
            Term(ALL_REDUCE, 1, gradients, "the gradients of one pair of layers", in_loop=True),
            Term(ALL_REDUCE, 1, WORD, "the loss"),
        ),
    ]

    def moved(what: str, count: int, size: int) -> Difference:
        why = f"the GPU pipeline sums {what} once, after the loop, together with the loss"
        terms = Term(ALL_REDUCE, -count, -size, in_loop=True), Term(ALL_REDUCE, 0, TRIPS * size)
        return Difference(why, setting.over(DATA, *terms))

    known = []
    if setting.gpu and setting.data > 1:
        biases = setting.bytes(pair.weights["b0"], pair.weights["b1"])
        known = [moved("the biases' gradients", 0, biases), moved("the matrices' gradients", 1, gradients - biases)]
    return train(backpropagate(forward), weights, pair.batch, formula, known)
