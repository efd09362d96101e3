"""Rewrites that keep tensors packed from one convolution to the next.

Linear layers and 1-D windows run on four axes, between two reshapes. Moving the second reshape past the elementwise
ops that follow lets it meet the next layer's first, and both vanish along with their unpacking and packing.
"""

from __future__ import annotations

from nnferry.ir import OPS, Builder, Node, Value
from nnferry.ops.elementwise import ELEMENTWISE
from nnferry.ops.movement import with_rank
from nnferry.passes.rewrite import Rules, reapply

RULES = Rules()

_NOT_PER_ELEMENT = ("layer_norm", "rms_norm", "concat", "where", "cast")


def _as_image(value: Value) -> tuple[Value, int] | None:
    """The four-axis tensor that the value was reshaped from, and the value's axis that holds its channels."""
    node = value.made_by("reshape", "squeeze")
    if node is None or not value.is_float or (image := node.input(0)).rank != 4 or image.producer is None:
        return None
    batch, channels, height, width = image.shape
    if height == 1 and value.shape == (batch, channels, width):
        return image, 1
    return (image, value.rank - 1) if height == width == 1 and value.shape[-1:] == (channels,) else None


def _lifted(b: Builder, constant: Value, rank: int, axis: int) -> Value | None:
    """A constant that varies at most by channel, shaped to broadcast against the image."""
    sizes = with_rank(b, constant, rank).shape
    if constant.size != sizes[axis]:
        return None
    return b.reshape(constant, [] if constant.size == 1 else [constant.size, 1, 1])


@RULES.on()
def compute_before_reshape(b: Builder, node: Node) -> Value | None:
    if OPS[node.op].axis_rule != ELEMENTWISE or node.op in _NOT_PER_ELEMENT or not node.output.is_float:
        return None
    variables = [value for value in node.operands if not value.is_constant]
    views = {value: view for value in variables if value.shape == node.output.shape and (view := _as_image(value))}
    layouts = {(image.shape, axis) for image, axis in views.values()}
    if len(views) < len(set(variables)) or len(layouts) != 1:
        return None
    _, channel_axis = layouts.pop()
    operands = [
        _lifted(b, value, node.output.rank, channel_axis) if value.is_constant else views[value][0]
        for value in node.operands
    ]
    reshape = variables[0].producer
    if not all(operands) or reshape is None:
        return None
    (result,) = reapply(b, node, *operands)
    result.name = node.output.name and f"{node.output.name}@"
    return reapply(b, reshape, result, *reshape.inputs[1:])[0]


@RULES.on("slice", "split")
def cut_before_reshape(b: Builder, node: Node) -> list[Value] | None:
    x, *bounds = node.operands
    view = _as_image(x)
    if view is None or view[1] != 1 or x.rank != 3:
        return None
    new_axis = (0, 1, 3)
    if node.op == "split":
        parts = reapply(b, node, view[0], axis=new_axis[node.attrs["axis"]])
    else:
        parts = reapply(b, node, view[0], *bounds, axes=[new_axis[axis] for axis in node.attrs["axes"]])
    return [b.squeeze(part, axes=[2]) for part in parts]
