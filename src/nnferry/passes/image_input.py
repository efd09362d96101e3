"""Give a graph a camera's pixels as its input: uint8, with the channels last.

The steps are ordered so that the passes fold them into the first layer, wherever that is exact.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from nnferry.errors import UnsupportedError, UsageError
from nnferry.ir import FLOAT32, UINT8, Array, Builder, Graph, Node, TensorType, Value
from nnferry.ir.builder import evaluate_op
from nnferry.ir.evaluate import evaluate_node
from nnferry.ir.types import Tensors
from nnferry.options import ImageInput
from nnferry.passes.io_layout import TO_FIRST, TO_LAST, channel_axis
from nnferry.passes.rewrite import Rules, reapply
from nnferry.support.record import Record

RULES = Rules()

_BRIGHTNESS = {"r": 0.299, "g": 0.587, "b": 0.114, "a": 0.0}  # ITU-R 601, as Pillow and OpenCV have it
_MOST_CHANNELS = 4


class _Image(Record):
    type: TensorType  # as the source takes it
    axis: int  # of its channels


class CameraInput(Record):
    """It changes the graph as that is read, and is then the `Adapter` for the source's own runtime."""

    options: ImageInput
    images: Mapping[str, _Image]

    @classmethod
    def of(cls, graph: Graph, options: ImageInput, usually_channels_last: bool) -> CameraInput:
        """Beside a colour picture, an input of one channel is a mask or a depth."""
        axes = {x: channel_axis(x, True, 3 if usually_channels_last else 1) for x in graph.inputs if x.rank == 4}
        found = [x for x in axes if x.shape[axes[x]] == 3] or [x for x in axes if x.shape[axes[x]] == 1]
        if not found:
            listed = ", ".join(f"{x.name} {x.type}" for x in graph.inputs)
            raise UsageError(f"--image-input needs an input of 4 axes and 1 or 3 channels, but it takes {listed}")
        for x in found:
            _check(x, x.shape[axes[x]], options)
        return cls(options, {x.name or "": _Image(x.type, axes[x]) for x in found})

    def apply(self, graph: Graph) -> None:
        order, own = self.options.order, self.options.pixels.order
        for position, old in enumerate(graph.inputs):
            if image := self.images.get(old.name or ""):
                sizes = [old.shape[axis] for axis in (TO_LAST if image.axis == 1 else range(4))]
                graph.inputs[position] = new = Value(TensorType(UINT8, (*sizes[:3], len(_letters(order)))), old.name)
                new.graph = graph
                old.replace_uses_with(
                    self._prepared(Builder(graph, graph.sink.next, source=old.name or ""), new, image)
                )
                given = own.upper() if old.shape[image.axis] == 3 else "their brightness"
                graph.note(f"{old.name} takes {order.upper()} pixels, and the model is given {given}")

    def _prepared(self, b: Builder, pixels: Value, image: _Image) -> Value:
        mix, mean, scale = self._steps(image)
        x = b.transpose(b.cast(pixels, dtype=FLOAT32), perm=TO_FIRST)
        if (mix == mix.round()).all() and mix.sum(0).max() == 1:  # each channel is used at most once
            x = b.gather(b.add(x, -(mean @ mix)[:, None, None]), mix.argmax(1), axis=1)
        elif len(mix) == 1:
            x = b.add(b.reduce_sum(b.mul(x, mix[0, :, None, None]), axes=[1]), -mean)
        else:
            x = b.add(b.gather(x, mix.argmax(1), axis=1), -mean[:, None, None])
        x = b.mul(x, scale[:, None, None])
        x = x if image.axis == 1 else b.transpose(x, perm=TO_LAST)
        if image.type.quant is not None:
            return b.quantize(x, params=image.type.quant, dtype=image.type.dtype)
        return b.cast(x, dtype=image.type.dtype)

    def _steps(self, image: _Image) -> tuple[Array, Array, Array]:
        """The share of each of the camera's channels in each of the model's, and the model's mean and scale."""
        pixels, given = self.options.pixels, _letters(self.options.order)
        if image.type.shape[image.axis] == 1:
            mix = [[_BRIGHTNESS.get(letter, 1.0) for letter in given]]
        else:
            mix = [[float(letter in (wanted, "y")) for letter in given] for wanted in pixels.order]
        mean, scale = (np.broadcast_to(np.array(each, FLOAT32), len(mix)) for each in (pixels.mean, pixels.scale))
        return np.array(mix, FLOAT32), mean, scale

    def to_file(self, feeds: Tensors) -> Tensors:
        prepared = {}
        for name, image in self.images.items():
            mix, mean, scale = self._steps(image)
            x = (feeds[name] @ mix.T - mean) * scale
            if image.type.quant is not None:
                (x,) = evaluate_op("quantize", [x], {"params": image.type.quant, "dtype": image.type.dtype})
            prepared[name] = np.ascontiguousarray(x.transpose(TO_FIRST) if image.axis == 1 else x, image.type.dtype)
        return feeds | prepared

    def from_file(self, results: Tensors) -> Tensors:
        return results


def _letters(order: str) -> str:
    return "y" if order == "gray" else order


def _check(x: Value, channels: object, options: ImageInput) -> None:
    pixels = options.pixels
    if not {len(pixels.mean), len(pixels.scale)} <= {1, channels}:
        raise UsageError(f"input {x.name} has {channels} channels, so the image mean and scale need 1 or {channels}")
    if x.is_float or x.type.quant is not None:
        return
    is_whole = (pixels.mean, pixels.scale) == ((0,), (1,)) and (channels == 3 or options.order == "gray")
    if not (is_whole and np.can_cast(UINT8, x.dtype)):
        raise UnsupportedError(f"input {x.name} is {x.dtype.name} with no scale, so it cannot hold such pixels")


@RULES.on("conv")
def fold_channel_order_into_conv(b: Builder, node: Node) -> Value | None:
    x, weight = node.operands[:2]
    choice = x.only_made_by("gather", "slice")
    if choice is None or node.attrs["groups"] != 1 or not weight.is_constant:
        return None
    source, *bounds = choice.operands
    axes = choice.attrs["axes"] if choice.op == "slice" else (choice.attrs["axis"],)
    if axes != (1,) or not all(bound.is_constant and bound.rank == 1 for bound in bounds):
        return None
    channels = source.shape[1]
    if not (isinstance(channels, int) and channels <= _MOST_CHANNELS and _are_pixels(source)):
        return None  # any other channel that is left out might hold infinities
    (chosen,) = evaluate_node(choice, [np.eye(channels, dtype=weight.dtype), *(bound.array() for bound in bounds)])
    return reapply(b, node, source, b.value(np.einsum("oi...,ci->oc...", weight.array(), chosen)), node.inputs[2])[0]


def _are_pixels(x: Value) -> bool:
    while node := x.made_by("transpose", "add", "sub", "cast"):
        x = node.input(0)
    return x.dtype == UINT8
