"""A mixture of experts as in GShard: each token goes to one expert, and the experts live along the data axis."""

import jax
import jax.numpy as jnp

from xlapatch.suite.hlo import ALL_REDUCE, ALL_TO_ALL
from xlapatch.suite.models.training import backpropagate, gradient_sum, train, weight
from xlapatch.suite.sharding.formula import Term
from xlapatch.suite.sharding.step import DATA, MODEL, Pin, Setting, Step, Tensor, Values

WIDTH = 12
CAPACITY = 3


def _forward(values: Values, pin: Pin) -> jax.Array:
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
    experts, groups, hidden = 2 * setting.devices, setting.devices, 5 * setting.devices
    tokens = Tensor((groups, 2 * experts, WIDTH), (DATA,), annotated=True)
    shared = {"dense": weight((WIDTH, WIDTH), (), WIDTH), "router": weight((WIDTH, experts), (), WIDTH)}
    weights = shared | {
        "up": weight((experts, WIDTH, hidden), (DATA, None, MODEL), WIDTH),
        "down": weight((experts, hidden, WIDTH), (DATA, MODEL), hidden),
    }
    queues = setting.bytes(Tensor((experts, groups, CAPACITY, WIDTH), (DATA,)))
    formula = [
        *setting.over(DATA, Term(ALL_TO_ALL, 4, 4 * queues, "tokens to their experts and back, in each pass")),
        *setting.over(MODEL, Term(ALL_REDUCE, 2, 2 * queues, "the experts' partial answers, in each pass")),
        *gradient_sum(setting, *shared.values()),
    ]
    return train(backpropagate(_forward), weights, {"x": tokens, "y": tokens}, formula)
