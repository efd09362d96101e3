"""Keep tensors that are known to be empty from kernels: many refuse them, and some leave their result unwritten.

`EMPTY_TENSORS` holds every rule. A target whose kernels take some empty tensors may register single ones instead.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnferry.backend.legalize import expand
from nnferry.ir import Builder, Node, Value, constant, dims
from nnferry.ir.builder import evaluate_op
from nnferry.ops import REDUCTIONS
from nnferry.passes.movement import drop_empty_parts
from nnferry.passes.rewrite import Rules, reapply

EMPTY_TENSORS = Rules()


def is_empty(value: Value) -> bool:
    return 0 in value.shape


def neutral_element(reduction: Node) -> Value:
    """What the reduction gives for no elements."""
    dtype = reduction.output.dtype
    if reduction.op == "reduce_mean":
        return constant(np.nan if dtype.kind == "f" else 0, dtype)
    (neutral,) = evaluate_op(reduction.op, [np.zeros(0, dtype)], {"axes": (0,)})
    return constant(neutral.reshape(()), dtype)


def fold_empty_results(b: Builder, node: Node) -> list[Value] | None:
    if all(is_empty(value) and value.type.is_static for value in node.outputs):
        return [constant(np.zeros(value.type.static_shape, value.dtype)) for value in node.outputs]
    return None


@EMPTY_TENSORS.on()
def replace_empty_results(b: Builder, node: Node) -> list[Value] | None:
    """A constant, or else a fill of the dynamic shape. An identity stays, since it gives an output its own tensor."""
    if node.op == "identity" or not is_empty(node.output):
        return None
    if (constants := fold_empty_results(b, node)) is not None:
        return constants
    if len(node.outputs) > 1 or node.op in ("broadcast_to", "if", "while"):
        return None
    readable = {size for value in node.operands for size in value.shape}
    if all(isinstance(size, int) or size in readable for size in node.output.shape):
        return [b.broadcast_to(b.value(0, node.output.dtype), list(node.output.shape))]
    return None


EMPTY_TENSORS.on("concat")(drop_empty_parts)


@EMPTY_TENSORS.on(*REDUCTIONS)
def fill_empty_reduction(b: Builder, node: Node) -> Value | None:
    return b.broadcast_to(neutral_element(node), list(node.output.shape)) if reduces_nothing(node) else None


def reduces_nothing(reduction: Node) -> bool:
    return any(reduction.input(0).shape[axis] == 0 for axis in reduction.attrs["axes"])


def may_reduce_nothing(node: Node) -> bool:
    """Where the data decide a size, none is a usual outcome."""
    sizes = [node.input(0).shape[axis] for axis in node.attrs["axes"]] if node.op in REDUCTIONS else []
    return any(
        not dims.surely_le(1, size) and not all(symbol.name for symbol in dims.symbols_in(size)) for size in sizes
    )


def pad_with_neutral(b: Builder, node: Node) -> list[Value] | None:
    x = node.input(0)
    may_be_empty = [axis for axis in node.attrs["axes"] if not dims.surely_le(1, x.shape[axis])]
    if not may_be_empty:
        return None
    ends = [1 if axis in may_be_empty else 0 for axis in range(x.rank)]
    return reapply(b, node, b.pad(x, [0] * x.rank + ends, neutral_element(node)))


def reduce_something(b: Builder, node: Node) -> Value | Sequence[Value] | None:
    if not may_reduce_nothing(node):
        return None
    return expand(b, node) if node.op == "reduce_mean" else pad_with_neutral(b, node)


@EMPTY_TENSORS.on("matmul", "linear")
def fill_empty_product(b: Builder, node: Node) -> Value | None:
    if not any(map(is_empty, node.operands[:2])) or is_empty(node.output):
        return None
    bias = node.optional_input(2) if node.op == "linear" else None
    return b.broadcast_to(bias or b.value(0, node.output.dtype), list(node.output.shape))


@EMPTY_TENSORS.on("scatter_nd", "scatter_elements")
def drop_empty_scatter(b: Builder, node: Node) -> Value | None:
    x, _, updates = node.operands
    return x if is_empty(updates) else None


@EMPTY_TENSORS.on("pad")
def fill_empty_pad(b: Builder, node: Node) -> Value | None:
    x, pads = node.operands[:2]
    if not is_empty(x) or None in pads.elements():
        return None
    return b.broadcast_to(node.optional_input(2) or b.value(0, x.dtype), list(node.output.shape))
