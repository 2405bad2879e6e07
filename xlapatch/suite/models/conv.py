"""Convolutions with batch normalisation, split by examples, by channels or by rows of the image."""

import jax
import jax.numpy as jnp

from xlapatch.suite.hlo import ALL_REDUCE, PERMUTE
from xlapatch.suite.models.training import backpropagate, gradient_sum, train, weight
from xlapatch.suite.sharding.formula import Difference, Term
from xlapatch.suite.sharding.step import BOTH, DATA, MODEL, WORD, Pin, Setting, Step, Tensor, Values

LAYERS = 4
SIDE = 5


def _convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    groups = x.shape[-1] // kernel.shape[2]
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layout, feature_group_count=groups)


def conv(setting: Setting) -> Step:
    """Even layers are split by output channels and odd ones by input channels, as in the MLP."""
    narrow, wide = 3, 2 * setting.devices
    image = Tensor((2 * setting.devices, SIDE, SIDE, narrow), (DATA,), annotated=True)
    weights = {}
    for layer in range(0, LAYERS, 2):
        weights[f"kernel{layer}"] = weight((3, 3, narrow, wide), (None, None, None, MODEL), 9 * narrow)
        weights[f"scale{layer}"] = Tensor((wide,), (MODEL,))
        weights[f"kernel{layer + 1}"] = weight((3, 3, wide, narrow), (None, None, MODEL), 9 * wide)
        weights[f"scale{layer + 1}"] = Tensor((narrow,))

    def forward(values: Values, pin: Pin) -> jax.Array:
        x = values["x"]
        for layer in range(LAYERS):
            x = _convolve(x, values[f"kernel{layer}"])
            x = jnp.tanh(jax.nn.standardize(x, axis=(0, 1, 2)) * values[f"scale{layer}"])
        return x

    channels = setting.bytes(*(weights[f"scale{layer}"] for layer in range(LAYERS)))
    why = "two for each batch norm: its mean and variance, and their gradients"
    formula = [
        *setting.over(MODEL, Term(ALL_REDUCE, LAYERS - 1, (LAYERS - 1) * setting.bytes(image), "L - 1 partial images")),
        *setting.over(DATA, Term(ALL_REDUCE, 2 * LAYERS, 4 * channels, why)),
        *gradient_sum(setting, *weights.values()),
    ]
    known = []
    if setting.gpu and setting.data > 1:
        why = "the GPU combiner works greedily in program order, and can part a batch norm's two backward sums"
        known = [Difference(why, [Term(ALL_REDUCE, 1, 0, axis=DATA)])] * LAYERS
    return train(backpropagate(forward), weights, {"x": image, "y": image}, formula, known)


def _plain(values: Values, pin: Pin) -> jax.Array:
    x = values["x"]
    for layer in range(LAYERS):
        x = jnp.tanh(_convolve(x, values[f"kernel{layer}"]))
    return x


def depthwise(setting: Setting) -> Step:
    """Channels never mix, so splitting them costs nothing until the loss."""
    channels = 2 * setting.devices
    image = Tensor((3 * setting.devices, SIDE, SIDE, channels), (DATA, None, None, MODEL), annotated=True)
    kernel = weight((3, 3, 1, channels), (None, None, None, MODEL), 9)
    weights = {f"kernel{layer}": kernel for layer in range(LAYERS)}
    formula = setting.over(MODEL, Term(ALL_REDUCE, 1, WORD, "the loss")) + gradient_sum(setting, *weights.values())
    known = []
    if setting.gpu and setting.data > 1 and setting.model > 1:
        why = "the GPU pipeline folds the loss's two sums into one over all devices"
        sums = [Term(ALL_REDUCE, -1, -WORD, axis=MODEL), Term(ALL_REDUCE, 0, -WORD, axis=DATA)]
        known.append(Difference(why, [*sums, Term(ALL_REDUCE, 1, WORD, axis=BOTH)]))
    return train(backpropagate(_plain), weights, {"x": image, "y": image}, formula, known)


def spatial(setting: Setting) -> Step:
    """Each device has a band of the image, and borrows a row from the band above and the band below."""
    examples, channels = 2, 3
    image = Tensor((examples, 4 * setting.devices, SIDE, channels), (None, MODEL), annotated=True)
    weights = {f"kernel{layer}": weight((3, 3, channels, channels), (), 9 * channels) for layer in range(LAYERS)}
    # A layer has three convolutions: its result, and two gradients. The input needs no gradient.
    count = 2 * (3 * LAYERS - 1)
    formula = setting.over(
        MODEL,
        Term(PERMUTE, count, count * WORD * examples * SIDE * channels, "two rows for each of 3L - 1 convolutions"),
        Term(ALL_REDUCE, 1, setting.bytes(*weights.values()) + WORD, "every gradient and the loss"),
    )
    known = []
    if setting.gpu and setting.model > 1:
        why = "the GPU pipeline combines the rows for the kernels' gradients with other exchanges"
        known.append(Difference(why, [Term(PERMUTE, -2 * LAYERS, 0, axis=MODEL)]))
    return train(backpropagate(_plain), weights, {"x": image, "y": image}, formula, known)
