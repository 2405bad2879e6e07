"""A multilayer perceptron, split as Megatron does: by columns in even layers, by rows in odd ones.

It is trained plainly, with dropout, in loops, and with ZeRO, which splits the optimiser's state among the replicas.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp

from xlapatch.suite.hlo import ALL_GATHER, ALL_REDUCE, REDUCE_SCATTER
from xlapatch.suite.models.training import backpropagate, gradient_sum, train, weight
from xlapatch.suite.sharding.formula import Difference, Term
from xlapatch.suite.sharding.step import DATA, MODEL, WORD, Pin, Setting, Step, Tensor, Values

TRIPS = 3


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
            if after:
                x = after(x, layer)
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


def _matrices(net: Mlp) -> dict[str, Tensor]:
    """The matrices, with the dimension that the model axis leaves whole split among the replicas."""
    return {
        name: replace(one, spec=(MODEL, DATA) if one.spec[0] else (DATA, MODEL))
        for name, one in net.weights.items()
        if len(one.shape) == 2
    }


def _zero_formula(net: Mlp) -> tuple[list[Term], list[Difference]]:
    setting, matrices = net.setting, _matrices(net)
    split = setting.bytes(*matrices.values())
    whole = split * setting.data
    biases = setting.bytes(*net.weights.values()) - whole
    scatter = Term(REDUCE_SCATTER, 1, split, "each replica's share of the matrices' gradients")
    formula = net.activation_sums() + setting.over(
        DATA,
        scatter,
        Term(ALL_GATHER, 1, whole, "the matrices"),
        Term(ALL_REDUCE, 1, biases + WORD, "the biases' gradients and the loss"),
    )
    known = []
    if setting.data > 1 and not setting.gpu:
        known = [
            Difference(
                "the CPU pipeline forms no reduce-scatter: it all-reduces and slices",
                setting.over(DATA, -scatter, Term(ALL_REDUCE, 0, whole)),
            ),
            Difference(
                "the CPU pipeline does not combine all-gathers", [Term(ALL_GATHER, len(matrices) - 1, 0, axis=DATA)]
            ),
        ]
    return formula, known


def zero2(setting: Setting) -> Step:
    """Each replica updates its share of a matrix, and the shares are gathered at the end."""
    net = Mlp(setting, layers=4)
    shares = _matrices(net)
    step = train(backpropagate(net.forward), net.weights, net.batch, *_zero_formula(net))
    momenta = {f"{name}.momentum": replace(one, scale=1e-3) for name, one in shares.items()}

    def function(values: Values, pin: Pin) -> Values:
        results = step.function(values, pin)
        return results | {name: pin(results[name], net.weights[name].spec) for name in shares}

    outputs = {**step.outputs, **{name: one.spec for name, one in momenta.items()}}
    return replace(step, function=function, inputs={**step.inputs, **momenta}, outputs=outputs)


def zero3(setting: Setting) -> Step:
    """The matrices stay split, and are gathered for use. Without rematerialisation once is enough."""
    net = Mlp(setting, layers=4)

    def forward(values: Values, pin: Pin) -> jax.Array:
        return net.forward(values, pin, lambda x, layer: pin(x, (DATA,) if layer % 2 else (DATA, MODEL)))

    return train(backpropagate(forward), net.weights | _matrices(net), net.batch, *_zero_formula(net))
