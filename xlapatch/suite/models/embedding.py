"""An embedding lookup and a dense layer. The table is never gathered, however it is split."""

from functools import partial

import jax
import jax.numpy as jnp

from xlapatch.suite.hlo import ALL_REDUCE
from xlapatch.suite.models.training import backpropagate, gradient_sum, train, weight
from xlapatch.suite.sharding.formula import Term
from xlapatch.suite.sharding.step import DATA, MODEL, Pin, Setting, Step, Tensor, Values

TOKENS = 6
CLASSES = 5


def _forward(values: Values, pin: Pin) -> jax.Array:
    return jnp.tanh(values["table"][values["ids"]]) @ values["dense"]


def _embedding(setting: Setting, *, by_rows: bool) -> Step:
    examples, words, width = 2 * setting.devices, 32 * setting.devices, 3 * setting.devices
    weights = {
        "table": Tensor((words, width), (MODEL,) if by_rows else (None, MODEL), annotated=True),
        "dense": weight((width, CLASSES), () if by_rows else (MODEL,), width, annotated=False),
    }
    batch = {
        "ids": Tensor((examples, TOKENS), (DATA,), annotated=True, below=words),
        "y": Tensor((examples, TOKENS, CLASSES), (DATA,), annotated=True),
    }
    if by_rows:
        vectors = Tensor((examples, TOKENS, width), (DATA,))
        lookup = Term(ALL_REDUCE, 1, setting.bytes(vectors), "the vectors, each from the device that has its row")
    else:
        lookup = Term(ALL_REDUCE, 1, setting.bytes(batch["y"]), "the dense layer's partial results")
    formula = setting.over(MODEL, lookup) + gradient_sum(setting, *weights.values())
    return train(backpropagate(_forward), weights, batch, formula)


rows = partial(_embedding, by_rows=True)
columns = partial(_embedding, by_rows=False)
