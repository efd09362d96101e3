"""Fold explicit zero padding into the convolution or pool after it, and spare a pool needless padding."""

from __future__ import annotations

import math

from nnferry.ir import Builder, Node, Value
from nnferry.ops.windows import is_padded
from nnferry.passes.rewrite import Rules, reapply

RULES = Rules()


def _spatial_padding(node: Node, fill: float) -> tuple[Value, list[int]] | None:
    """The data before the padding and the node's pads with it added, if it fills the spatial axes with `fill`."""
    pad = node.input(0).only_made_by("pad")
    if pad is None or pad.attrs["mode"] != "constant" or isinstance(node.attrs["pads"], str):
        return None
    x, amounts = pad.operands[:2]
    value = pad.optional_input(2)
    if not amounts.is_constant or (0 if value is None else value.scalar()) != fill:
        return None
    starts, ends = amounts.array().reshape(2, -1).tolist()
    if any(starts[:2] + ends[:2]):
        return None
    return x, [own + added for own, added in zip(node.attrs["pads"], starts[2:] + ends[2:], strict=True)]


@RULES.on("conv")
def fold_pad_into_conv(b: Builder, node: Node) -> Value | None:
    found = _spatial_padding(node, 0)
    return found and reapply(b, node, found[0], *node.inputs[1:], pads=found[1])[0]


@RULES.on("max_pool")
def fold_pad_into_max_pool(b: Builder, node: Node) -> Value | None:
    """Zeros never win over the result of a ReLU, provided that every window holds some real data."""
    pad = node.input(0).made_by("pad")
    if pad is None or node.attrs["ceil_mode"] or max(node.attrs["dilations"]) > 1:
        return None
    found = _spatial_padding(node, -math.inf) or (pad.input(0).made_by("relu") and _spatial_padding(node, 0))
    if not found or any(amount >= size for amount, size in zip(found[1], node.attrs["kernel"] * 2, strict=True)):
        return None
    return reapply(b, node, found[0], pads=found[1])[0]


@RULES.on("max_pool", "average_pool")
def trim_oversized_window(b: Builder, node: Node) -> Value | None:
    """With `ceil_mode` a window may be larger than the image, which some targets would pad to its size."""
    sizes, kernel = node.input(0).shape[2:], node.attrs["kernel"]
    if not node.attrs["ceil_mode"] or is_padded(node.attrs["pads"]) or max(node.attrs["dilations"]) > 1:
        return None
    trimmed = tuple(
        min(span, size) if isinstance(size, int) else span for span, size in zip(kernel, sizes, strict=True)
    )
    if trimmed == kernel or 0 in (*trimmed, *node.output.shape):
        return None
    return reapply(b, node, node.input(0), kernel=trimmed)[0]
