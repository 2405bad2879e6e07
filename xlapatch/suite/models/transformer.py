"""BERT's blocks: attention split by heads, then a feed-forward layer split by its hidden dimension."""

from functools import partial

import jax
import jax.numpy as jnp

from xlapatch.suite.hlo import ALL_REDUCE
from xlapatch.suite.models.training import backpropagate, gradient_sum, train, weight
from xlapatch.suite.sharding.formula import Difference, Term
from xlapatch.suite.sharding.step import DATA, MODEL, Pin, Setting, Step, Tensor, Values

LAYERS = 2
TOKENS = 4
"""A power of two. Without autotuning, jaxlib 0.10.2 finds no Triton tiling for the attention products otherwise."""
WIDTH = 20
HEAD = 8


def _block(weights: Values, x: jax.Array) -> jax.Array:
    query, key, value = jnp.einsum("btd,dnhk->nbthk", x, weights["qkv"])
    attention = jax.nn.softmax(jnp.einsum("bthk,bshk->bhts", query, key) / HEAD**0.5)
    heads = jnp.einsum("bhts,bshk->bthk", attention, value)
    x = jax.nn.standardize(x + jnp.einsum("bthk,hkd->btd", heads, weights["out"])) * weights["norm1"]
    return jax.nn.standardize(x + jax.nn.gelu(x @ weights["up"]) @ weights["down"]) * weights["norm2"]


def transformer(setting: Setting, *, remat: bool = False) -> Step:
    heads, hidden = setting.devices, 7 * setting.devices
    block = {
        "qkv": weight((WIDTH, 3, heads, HEAD), (None, None, MODEL), WIDTH),
        "out": weight((heads, HEAD, WIDTH), (MODEL,), heads * HEAD),
        "up": weight((WIDTH, hidden), (None, MODEL), WIDTH),
        "down": weight((hidden, WIDTH), (MODEL,), hidden),
        "norm1": Tensor((WIDTH,)),
        "norm2": Tensor((WIDTH,)),
    }
    weights = {f"{name}.{layer}": one for layer in range(LAYERS) for name, one in block.items()}
    activation = Tensor((2 * setting.devices, TOKENS, WIDTH), (DATA,), annotated=True)

    def forward(values: Values, pin: Pin) -> jax.Array:
        x = values["x"]
        for layer in range(LAYERS):
            x = (jax.checkpoint(_block) if remat else _block)({name: values[f"{name}.{layer}"] for name in block}, x)
        return x

    # A block has two sums going forward and two going back, but the input needs no gradient. Rematerialisation
    # runs the forward pass twice.
    per_layer = 6 if remat else 4
    count = per_layer * LAYERS - 1
    sums = Term(ALL_REDUCE, count, count * setting.bytes(activation), f"{per_layer}L - 1 partial activations")
    formula = setting.over(MODEL, sums) + gradient_sum(setting, *weights.values())
    known = []
    if remat and setting.model > 1 and not setting.gpu:
        why = "the CPU pipeline drops remat's barriers early, so one recomputed sum a layer joins a forward one"
        known.append(Difference(why, [Term(ALL_REDUCE, -LAYERS, 0, axis=MODEL)]))
    return train(backpropagate(forward), weights, {"x": activation, "y": activation}, formula, known)


remat = partial(transformer, remat=True)
