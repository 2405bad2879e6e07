"""A multilayer perceptron, split as Megatron does: by columns in even layers, by rows in odd ones."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from xlapatch.suite.hlo import ALL_REDUCE
from xlapatch.suite.models.training import backpropagate, gradient_sum, train, weight
from xlapatch.suite.sharding.formula import Term
from xlapatch.suite.sharding.step import DATA, MODEL, Pin, Setting, Step, Tensor, Values


@dataclass(frozen=True)
class Mlp:
    setting: Setting
    layers: int

    @property
    def activation(self) -> Tensor:
        """What goes into and comes out of each pair of layers."""
        return Tensor((16 * self.setting.devices, 3 * self.setting.devices), (DATA,), annotated=True)

    @property
    def batch(self) -> dict[str, Tensor]:
        return {"x": self.activation, "y": self.activation}

    @property
    def weights(self) -> dict[str, Tensor]:
        width, hidden = self.activation.shape[1], 5 * self.setting.devices
        weights = {}
        for layer in range(0, self.layers, 2):
            weights[f"w{layer}"] = weight((width, hidden), (None, MODEL), width)
            weights[f"b{layer}"] = Tensor((hidden,), (MODEL,), scale=0.1)
            weights[f"w{layer + 1}"] = weight((hidden, width), (MODEL,), hidden)
            weights[f"b{layer + 1}"] = Tensor((width,), scale=0.1)
        return weights

    def forward(
        self, values: Values, pin: Pin, after: Callable[[jax.Array, int], jax.Array] | None = None
    ) -> jax.Array:
        x = values["x"]
        for layer in range(self.layers):
            x = jnp.tanh(x @ values[f"w{layer}"] + values[f"b{layer}"])
            x = after(x, layer) if after else x
        return x

    def activation_sums(self) -> list[Term]:
        """L - 1 for L layers: each pair has one going forward and one going back, but the input needs no gradient."""
        count = self.layers - 1
        why = "L - 1 partial activations"
        return self.setting.over(MODEL, Term(ALL_REDUCE, count, count * self.setting.bytes(self.activation), why))

    @property
    def formula(self) -> list[Term]:
        return self.activation_sums() + gradient_sum(self.setting, *self.weights.values())


def mlp(setting: Setting) -> Step:
    net = Mlp(setting, layers=6)
    return train(backpropagate(net.forward), net.weights, net.batch, net.formula)


def dropout(setting: Setting) -> Step:
    """Random masks cost nothing: each device draws its own part, and gets the bits that one device would."""
    net = Mlp(setting, layers=4)

    def forward(values: Values, pin: Pin) -> jax.Array:
        def drop(x: jax.Array, layer: int) -> jax.Array:
            key = jax.random.fold_in(jax.random.key(values["seed"]), layer)
            return jnp.where(jax.random.bernoulli(key, 0.8, x.shape), x / 0.8, 0)

        return net.forward(values, pin, drop)

    return train(backpropagate(forward), net.weights, net.batch | {"seed": Tensor((), below=2**31 - 1)}, net.formula)
