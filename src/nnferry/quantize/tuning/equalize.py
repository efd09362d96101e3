"""Activation-aware scaling: enlarge the weights of the input channels that matter most, and shrink those inputs.

A block's rounding step follows its largest weights, so an enlarged weight is rounded more finely. The inputs are shrunk
in the norm or the layer that makes them, so the model stays the same and no slower. Their outliers shrink too, which
helps the runtimes that round activations.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from nnferry.ir import FLOAT32, Array, Builder, Graph, Node, Value, constant
from nnferry.ops.quantization import real_weights
from nnferry.quantize.tuning.sensitivity import Sensitivity

_FURTHEST = 16.0  # times the median factor, either way. Half precision must still hold both sides
_FLOOR = 0.02  # of the median, for a channel that happened to be quiet

Sensitivities = Mapping[Node, Sensitivity]


def equalize(graph: Graph, sensitivities: Sensitivities) -> None:
    """The sensitivities are kept true of the scaled weights."""
    for x in dict.fromkeys(layer.input(0) for layer in sensitivities if layer.op != "gather"):
        layers = x.users
        are_free = all(layer in sensitivities and layer.inputs[0] is x and _owns_weights(layer) for layer in layers)
        if not are_free or len({layer.op for layer in layers}) > 1:
            continue
        shrink = _shrinker(x, 1 if layers[0].op == "conv" else x.rank - 1, sensitivities)
        if shrink is None or (factors := _factors(layers, sensitivities)) is None:
            continue
        shrink(1 / factors)
        for layer in layers:
            _enlarge_columns(graph, layer, factors, sensitivities)


def _owns_weights(layer: Node) -> bool:
    """A head may share them with a table of embeddings."""
    return layer.op != "gather" and all(user is layer or _looks_up(user, at) for user, at in layer.input(1).uses)


def _looks_up(node: Node, position: int) -> bool:
    return node.op == "gather" and position == node.attrs["axis"] == 0


@np.errstate(all="ignore")
def _factors(layers: list[Node], sensitivities: Sensitivities) -> Array | None:
    """The loss goes by sum(importance / f^2) times mean(weights^2 f^2), which is least at these."""
    channels = layers[0].input(1).type.static_shape[1]
    importance, power = np.zeros(channels), np.zeros(channels)
    for layer in layers:
        own = sensitivities[layer]
        squares = np.square(own.typical_rows(real_weights(layer.input(1))), dtype=np.float64).reshape(
            -1, channels, len(own.columns) // channels
        )
        importance += own.columns.reshape(channels, -1).sum(1) * squares.mean()
        power += squares.mean((0, 2)) * own.columns.sum()
    if not (
        0 < np.median(importance) < np.inf and 0 < np.median(power) < np.inf and np.isfinite(importance + power).all()
    ):
        return None
    factors = ((importance + _FLOOR * np.median(importance)) / (power + _FLOOR * np.median(power))) ** 0.25
    return np.asarray((factors / np.median(factors)).clip(1 / _FURTHEST, _FURTHEST), FLOAT32)


def _shrinker(x: Value, axis: int, sensitivities: Sensitivities) -> Callable[[Array], None] | None:
    """What multiplies x's channels by some factors at no cost, if anything does."""
    node = x.producer
    if node is None:
        return None
    inner: Callable[[Array], None] | None = None
    if node.op in ("rms_norm", "layer_norm") and axis == x.rank - 1 and node.optional_input(1) is not None:
        if all(value.is_constant and value.shape == x.shape[-1:] for value in node.operands[1:]):
            inner = partial(_scale_rows, node, sensitivities)
    elif node.op in ("linear", "conv") and axis == (1 if node.op == "conv" else x.rank - 1):
        if all(value.is_constant and len(value.uses) == 1 for value in node.operands[1:]):
            inner = partial(_scale_rows, node, sensitivities)
    elif node.op in ("mul", "relu", "leaky_relu"):
        private = (value for value in node.operands if len(value.uses) == 1 and value.shape == x.shape)
        inner = next(filter(None, (_shrinker(value, axis, sensitivities) for value in private)), None)
    if inner is None:
        return None

    def shrink(factors: Array) -> None:
        x.name = None  # it is no longer the source's tensor of that name
        inner(factors)

    return shrink


def _scale_rows(node: Node, sensitivities: Sensitivities, factors: Array) -> None:
    """Its weights or its scale, and its bias."""
    for position, value in enumerate(node.operands[1:], 1):
        scaled = real_weights(value).mapped(lambda rows, index: (rows.T * factors[index]).T, FLOAT32)
        node.set_input(position, constant(scaled, name=value.name))
    if own := sensitivities.get(node):
        rows = own.rows / np.square(factors)
        own.rows, own.columns = rows / rows.sum(), own.columns * rows.sum()


def _enlarge_columns(graph: Graph, layer: Node, factors: Array, sensitivities: Sensitivities) -> None:
    old = layer.input(1)
    row = factors.reshape(-1, *[1] * (old.rank - 2))
    for user in old.users:
        if own := sensitivities.get(user):
            own.columns = own.columns / np.square(factors).repeat(len(own.columns) // len(factors))
        if user is not layer:
            uses = list(user.output.uses)
            restored = Builder(graph, user.next, source=user.source).mul(user.output, 1 / factors)
            restored.name, user.output.name = user.output.name, None
            for reader, position in uses:
                reader.set_input(position, restored)
    old.replace_uses_with(constant(real_weights(old).mapped(lambda rows, _: rows * row, FLOAT32), name=old.name))
