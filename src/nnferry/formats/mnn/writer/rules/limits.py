"""Tensors that the runtime cannot hold, and empty ones, which its kernels mishandle."""

from __future__ import annotations

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.mnn.writer.emitter import TARGET
from nnferry.formats.mnn.writer.storage_types import is_wide
from nnferry.ir import Builder, Node, Value, constant, dims
from nnferry.ir.builder import evaluate_op
from nnferry.passes.rewrite import reapply

MAX_RANK = 9
MAX_ELEMENTS = 2**29  # sizes in bytes are int32

REDUCTIONS = ("reduce_sum", "reduce_prod", "reduce_mean", "reduce_max", "reduce_min", "reduce_any", "reduce_all")


@TARGET.rewrites()
def refuse_oversized(b: Builder, node: Node) -> None:
    for value in node.outputs:
        if value.rank > MAX_RANK:
            raise UnsupportedError(f"a tensor with more than {MAX_RANK} axes")
        if value.type.is_static and isinstance(size := value.size, int) and size >= MAX_ELEMENTS:
            raise UnsupportedError("a tensor of 2 GiB or more")


@TARGET.rewrites()
def empty_results(b: Builder, node: Node) -> list[Value] | None:
    if all(0 in value.shape and value.type.is_static for value in node.outputs):
        return [constant(np.zeros(value.type.static_shape, value.dtype)) for value in node.outputs]
    return None


@TARGET.rewrites("concat")
def drop_empty_parts(b: Builder, node: Node) -> Value | None:
    parts = [part for part in node.inputs if part.shape[node.attrs["axis"]] != 0]
    return b.concat(*parts, **node.attrs) if 0 < len(parts) < len(node.inputs) else None


def neutral_element(node: Node) -> Value:
    """What the reduction gives for no elements."""
    dtype = node.output.dtype
    with np.errstate(all="ignore"):
        if node.op == "reduce_mean":
            return constant(np.array(np.nan if dtype.kind == "f" else 0, dtype))
        return constant(evaluate_op(node.op, [np.zeros(0, dtype)], {"axes": (0,)})[0].reshape(()).astype(dtype))


@TARGET.rewrites(*REDUCTIONS)
def reduce_nothing(b: Builder, node: Node) -> Value | None:
    if any(node.input(0).shape[axis] == 0 for axis in node.attrs["axes"]):
        if node.op in ("reduce_max", "reduce_min") and is_wide(node.output.dtype):
            raise UnsupportedError(
                f"{node.op} of no {node.output.dtype.name} elements, whose result does not fit int32"
            )
        return b.broadcast_to(neutral_element(node), node.output.shape)
    return None


@TARGET.rewrites("reduce_max", "reduce_min")
def reduce_at_least_one(b: Builder, node: Node) -> list[Value] | None:
    """These kernels read a first element even when there is none."""
    x = node.input(0)
    ends = [int(axis in node.attrs["axes"] and not dims.surely_le(1, size)) for axis, size in enumerate(x.shape)]
    return reapply(b, node, b.pad(x, [0] * x.rank + ends, neutral_element(node))) if any(ends) else None


@TARGET.rewrites("pad")
def pad_nothing(b: Builder, node: Node) -> Value | None:
    x, _, fill = node.inputs
    if 0 in x.shape and node.output.type.is_static:
        return b.broadcast_to(fill or b.value(0, x.dtype), node.output.shape)
    return None
