"""The parts of a language model: BERT's blocks, a mixture of experts, and an embedding."""

from functools import partial

import jax
import jax.numpy as jnp

from xlapatch.suite.hlo import ALL_REDUCE, ALL_TO_ALL
from xlapatch.suite.models.training import backpropagate, gradient_sum, train, weight
from xlapatch.suite.sharding.formula import Difference, Term
from xlapatch.suite.sharding.step import DATA, MODEL, Pin, Setting, Spec, Step, Tensor, Values

LAYERS = 2
TOKENS = 4
"""A power of two. Without autotuning, jaxlib 0.10.2 finds no Triton tiling for the attention products otherwise."""
WIDTH = 20
HEAD = 8
EXPERT_WIDTH = 12
CAPACITY = 3
LOOKUPS = 6
CLASSES = 5


def _block(weights: Values, x: jax.Array) -> jax.Array:
    """Attention split by heads, then a feed-forward layer split by its hidden dimension."""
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

    # A block has two sums going forward and two going back, but the input needs no gradient.
    apply_block, per_layer = _block, 4
    if remat:  # The forward pass runs twice.
        apply_block, per_layer = jax.checkpoint(_block), 6

    def forward(values: Values, pin: Pin) -> jax.Array:
        x = values["x"]
        for layer in range(LAYERS):
            x = apply_block({name: values[f"{name}.{layer}"] for name in block}, x)
        return x

    count = per_layer * LAYERS - 1
    sums = Term(ALL_REDUCE, count, count * setting.bytes(activation), f"{per_layer}L - 1 partial activations")
    formula = setting.over(MODEL, sums) + gradient_sum(setting, *weights.values())
    known = []
    if remat and setting.model > 1 and not setting.gpu:
        why = "the CPU pipeline drops remat's barriers early, so one recomputed sum a layer joins a forward one"
        known.append(Difference(why, [Term(ALL_REDUCE, -LAYERS, 0, axis=MODEL)]))
    return train(backpropagate(forward), weights, {"x": activation, "y": activation}, formula, known)


remat = partial(transformer, remat=True)


def _route(values: Values, pin: Pin) -> jax.Array:
    """g is the group, t the token, e the expert, c the token's place in the expert's queue."""
    x = jnp.tanh(values["x"] @ values["dense"])
    gates = jax.nn.softmax(x @ values["router"])
    chosen = jax.nn.one_hot(gates.argmax(-1), gates.shape[-1], dtype=jnp.int32)
    dispatch = jax.nn.one_hot(chosen.cumsum(1) * chosen - 1, CAPACITY)
    queues = pin(jnp.einsum("gtec,gtd->egcd", dispatch, x), (None, DATA))
    hidden = jax.nn.gelu(jnp.einsum("egcd,edh->egch", pin(queues, (DATA,)), values["up"]))
    answers = pin(jnp.einsum("egch,ehd->egcd", hidden, values["down"]), (DATA,))
    return x + jnp.einsum("gtec,egcd->gtd", dispatch * gates[..., None], pin(answers, (None, DATA)))


def moe(setting: Setting) -> Step:
    """As in GShard: each token goes to one expert, and the experts live along the data axis."""
    experts, groups, hidden = 2 * setting.devices, setting.devices, 5 * setting.devices
    tokens = Tensor((groups, 2 * experts, EXPERT_WIDTH), (DATA,), annotated=True)
    shared = {
        "dense": weight((EXPERT_WIDTH, EXPERT_WIDTH), (), EXPERT_WIDTH),
        "router": weight((EXPERT_WIDTH, experts), (), EXPERT_WIDTH),
    }
    weights = shared | {
        "up": weight((experts, EXPERT_WIDTH, hidden), (DATA, None, MODEL), EXPERT_WIDTH),
        "down": weight((experts, hidden, EXPERT_WIDTH), (DATA, MODEL), hidden),
    }
    queues = setting.bytes(Tensor((experts, groups, CAPACITY, EXPERT_WIDTH), (DATA,)))
    formula = [
        *setting.over(DATA, Term(ALL_TO_ALL, 4, 4 * queues, "tokens to their experts and back, in each pass")),
        *setting.over(MODEL, Term(ALL_REDUCE, 2, 2 * queues, "the experts' partial answers, in each pass")),
        *gradient_sum(setting, *shared.values()),
    ]
    return train(backpropagate(_route), weights, {"x": tokens, "y": tokens}, formula)


def _look_up(values: Values, pin: Pin) -> jax.Array:
    return jnp.tanh(values["table"][values["ids"]]) @ values["dense"]


def _embedding(setting: Setting, *, by_rows: bool) -> Step:
    """A lookup and a dense layer. The table is never gathered, however it is split."""
    examples, words, width = 2 * setting.devices, 32 * setting.devices, 3 * setting.devices
    batch = {
        "ids": Tensor((examples, LOOKUPS), (DATA,), annotated=True, below=words),
        "y": Tensor((examples, LOOKUPS, CLASSES), (DATA,), annotated=True),
    }
    specs: tuple[Spec, Spec]
    if by_rows:
        specs = (MODEL,), ()
        vectors = Tensor((examples, LOOKUPS, width), (DATA,))
        lookup = Term(ALL_REDUCE, 1, setting.bytes(vectors), "the vectors, each from the device that has its row")
    else:
        specs = (None, MODEL), (MODEL,)
        lookup = Term(ALL_REDUCE, 1, setting.bytes(batch["y"]), "the dense layer's partial results")
    weights = {
        "table": Tensor((words, width), specs[0], annotated=True),
        "dense": weight((width, CLASSES), specs[1], width, annotated=False),
    }
    formula = setting.over(MODEL, lookup) + gradient_sum(setting, *weights.values())
    return train(backpropagate(_look_up), weights, batch, formula)


rows = partial(_embedding, by_rows=True)
columns = partial(_embedding, by_rows=False)
