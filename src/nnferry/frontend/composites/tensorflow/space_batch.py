"""TensorFlow's SpaceToBatch and BatchToSpace, on [batch, *spatial, *rest].

Around a convolution they mean dilation. `space_to_batch` stays one node so that `batch_to_space` can see that.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnferry.frontend.composites.tensorflow.indexing import pad_pairs
from nnferry.ir import Builder, Node, Value, dims, require
from nnferry.ops.movement import reshape_to
from nnferry.ops.quantization import is_stored
from nnferry.ops.slicing import pad_or_crop
from nnferry.ops.space_batch import check_block, on_every_axis


def space_to_batch(b: Builder, x: Value, block: Sequence[int], paddings: Value) -> Value:
    """`paddings` has a (before, after) row for each spatial axis."""
    return b.space_to_batch(x, pad_pairs(b, paddings, len(block)), block=block)


def batch_to_space(b: Builder, x: Value, block: Sequence[int], crops: Value) -> Value:
    """`crops` has a (before, after) row for each spatial axis."""
    check_block(x, block)
    crops = pad_pairs(b, crops, len(block))
    count = len(block)
    if (dilated := _as_dilated(b, x, tuple(block), crops)) is not None:
        return dilated
    phases = math.prod(block)
    require(not dims.surely_different(x.shape[0] % phases, 0), f"{phases} does not divide the batch of {x.type}")
    batch = x.shape[0] // phases
    sizes = x.shape[1 : 1 + count]
    rest = x.shape[1 + count :]
    x = reshape_to(b, x, [*block, batch, *sizes, dims.product(rest)])
    x = b.transpose(x, perm=[count, *(axis for i in range(count) for axis in (count + 1 + i, i)), 2 * count + 1])
    x = reshape_to(b, x, [batch, *(size * step for size, step in zip(sizes, block, strict=True)), *rest])
    return pad_or_crop(b, x, b.neg(on_every_axis(b, crops, x.rank)))


def _as_dilated(b: Builder, x: Value, block: tuple[int, ...], crops: Value) -> Value | None:
    """Run what lies between the two moves on the original tensor, if that is a convolution of stride 1."""
    chain: list[Node] = []
    while (node := x.producer) is not None and _treats_blocks_alike(node):
        chain.insert(0, node)
        x = node.input(0)
    if node is None or node.op != "space_to_batch" or node.attrs["block"] != block:
        return None
    source = node.input(0)
    pads = node.input(1)
    if (dilations := _dilations(chain, block, source.rank)) is None:
        return None
    # Padding that only fills the last block is cropped off again, so the two cancel.
    margins = b.sub(pads, b.cast(crops, dtype=pads.dtype))
    x = pad_or_crop(b, source, on_every_axis(b, margins, source.rank))
    for link in chain:
        attrs = link.attrs.copy()
        if link.op == "conv":
            attrs["dilations"] = dilations
        x = b.apply(link.op, x, *link.inputs[1:], **attrs)[0]
    return x


def _treats_blocks_alike(node: Node) -> bool:
    if node.op == "conv":
        return bool(set(node.attrs["strides"]) == set(node.attrs["dilations"]) == {1})
    return node.op in ("transpose", "squeeze", "unsqueeze") or (node.op == "add" and is_stored(node.input(1)))


def _dilations(chain: Sequence[Node], block: tuple[int, ...], rank: int) -> list[int] | None:
    """Follow the source's axes along the chain. -1 is an axis that was inserted."""
    axes = list(range(rank))
    dilations = None
    steps = dict(enumerate(block, 1))
    for node in chain:
        if node.op == "transpose":
            axes = [axes[axis] for axis in node.attrs["perm"]]
        elif node.op == "squeeze":
            axes = [label for axis, label in enumerate(axes) if axis not in node.attrs["axes"]]
        elif node.op == "unsqueeze":
            for axis in sorted(node.attrs["axes"]):
                axes.insert(axis, -1)
        elif node.op == "add":
            sizes = zip(reversed(node.input(1).shape), reversed(axes), strict=False)
            if node.output.rank != len(axes) or any(size != 1 and 0 <= label <= len(block) for size, label in sizes):
                return None
        elif dilations or axes[0] != 0 or axes[1] in steps or set(node.attrs["pads"]) != {0}:
            return None
        else:
            dilations = [steps.get(label, 1) for label in axes[2:]]
    return dilations if axes == list(range(rank)) else None
