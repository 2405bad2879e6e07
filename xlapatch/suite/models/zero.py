"""ZeRO: data parallelism that splits the optimiser's state, and at stage 3 the weights too, among the replicas."""

from dataclasses import replace

import jax

from xlapatch.suite.hlo import ALL_GATHER, ALL_REDUCE, REDUCE_SCATTER
from xlapatch.suite.models.mlp import Mlp
from xlapatch.suite.models.training import backpropagate, train
from xlapatch.suite.sharding.formula import Difference, Term
from xlapatch.suite.sharding.step import DATA, MODEL, WORD, Pin, Setting, Step, Tensor, Values


def _matrices(net: Mlp) -> dict[str, Tensor]:
    """The matrices, with the dimension that the model axis leaves whole split among the replicas."""
    return {
        name: replace(one, spec=(MODEL, DATA) if one.spec[0] else (DATA, MODEL))
        for name, one in net.weights.items()
        if len(one.shape) == 2
    }


def _expectation(net: Mlp) -> tuple[list[Term], list[Difference]]:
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
    step = train(backpropagate(net.forward), net.weights, net.batch, *_expectation(net))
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

    return train(backpropagate(forward), net.weights | _matrices(net), net.batch, *_expectation(net))
