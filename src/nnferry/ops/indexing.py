"""Reading elements by index. Indices are never negative: readers pass theirs through `wrap_indices`."""

from __future__ import annotations

import numpy as np

from nnferry.ir import INT64, OPS, Array, AxisRule, Builder, Node, Operand, TensorType, Value, dims, op, require
from nnferry.ir.types import same_size
from nnferry.ops.elementwise import ANY, INTEGERS, check_operands
from nnferry.ops.movement import along_axis, reshape_to


def _is_natural(x: Value, depth: int = 6) -> bool:
    """Can these integers be shown never to be negative?"""
    if x.is_constant:
        return bool((x.array() >= 0).all())
    if x.dtype.kind in "ub":
        return True
    if x.tracked is not None and all(element is not None and dims.surely_le(0, element) for element in x.tracked.flat):
        return True
    node = x.producer
    if node is None or not depth or x.is_float:
        return False
    if node.op in ("arg_max", "arg_min", "nonzero", "nms", "shape", "relu"):
        return True
    if node.op == "top_k":
        return x is node.outputs[1]
    if node.op == "maximum":
        return any(_is_natural(value, depth - 1) for value in node.operands)
    sources = _sign_sources(node)
    return bool(sources) and all(_is_natural(value, depth - 1) for value in sources)


def _sign_sources(node: Node) -> list[Value]:
    """The operands of which one must be negative for the result to be. None are given if that is not known."""
    dtype = node.output.dtype
    if node.op in ("concat", "minimum", "where") or (node.op in ("add", "mul") and dtype == INT64):
        return node.operands
    if node.op == "range":
        start, _, step = node.operands
        return [start, step]
    is_widening = node.op == "cast" and node.input(0).dtype.itemsize < dtype.itemsize
    return [node.input(0)] if is_widening or OPS[node.op].moves_data else []


def wrap_indices(b: Builder, indices: Value, size: Operand) -> Value:
    """Count negative indices from the end. `size` broadcasts against them."""
    if _is_natural(indices):
        return indices
    return b.where(b.less(indices, 0), b.add(indices, size), indices)


def check_indices(indices: Array, size: int | Array) -> None:
    require(((indices >= 0) & (indices < size)).all(), f"an index is out of range for size {size}")


@op("gather", axis_rule=AxisRule(when=lambda node: node.input(1).rank == 1), index_operands=(1,), moves_data=True)
def gather(x: Value, indices: Value, *, axis: int) -> TensorType:
    """The indices' shape takes the place of `axis`."""
    check_operands(INTEGERS, indices)
    if indices.is_constant and isinstance(size := x.shape[axis], int):
        check_indices(indices.array(), size)
    return x.type.with_shape([*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]])


@gather.reference
def _(x: Array, indices: Array, *, axis: int) -> Array:
    check_indices(indices, x.shape[axis])
    return np.asarray(np.take(x, indices, axis), x.dtype)


@op("gather_elements", axis_rule=AxisRule(operands=(0, 1)), index_operands=(1,))
def gather_elements(x: Value, indices: Value, *, axis: int) -> TensorType:
    """Each index replaces its own position's coordinate on `axis`. Other axes may be shorter than x's."""
    check_operands(INTEGERS, indices)
    require(x.rank == indices.rank, f"data and indices have ranks {x.rank} and {indices.rank}")
    return x.type.with_shape(indices.shape)


@gather_elements.reference
def _(x: Array, indices: Array, *, axis: int) -> Array:
    check_indices(indices, x.shape[axis])
    coordinates: list[Array] = list(np.indices(indices.shape, sparse=True))
    coordinates[axis] = indices
    return np.asarray(x[tuple(coordinates)])


@gather_elements.expansion
def _(b: Builder, x: Value, indices: Value, *, axis: int) -> Value:
    return b.gather(b.flatten(x), flat_element_positions(b, x, indices, axis), axis=0)


def flat_element_positions(b: Builder, x: Value, indices: Value, axis: int) -> Value:
    """Where in flattened x each index of a gather_elements or scatter_elements points."""
    offsets = b.value(0, indices.dtype)
    for other, size in enumerate(indices.shape):
        if other != axis and size != 1:
            steps = b.mul(b.range(0, size, 1), dims.product(x.shape[other + 1 :]))
            offsets = b.add(offsets, along_axis(b, b.cast(steps, dtype=indices.dtype), other, x.rank))
    return b.add(b.mul(indices, dims.product(x.shape[axis + 1 :])), offsets)


def index_depth(x: Value, indices: Value, batch_dims: int = 0) -> int:
    """How many axes each index tuple addresses."""
    check_operands(INTEGERS, indices)
    depth = indices.shape[-1] if 0 <= batch_dims < indices.rank else None
    require(isinstance(depth, int) and batch_dims + depth <= x.rank, f"indices {indices.type} cannot address {x.type}")
    assert isinstance(depth, int)
    return depth


@op("gather_nd", index_operands=(1,))
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> TensorType:
    depth = index_depth(x, indices, batch_dims)
    for axis in range(batch_dims):
        same_size(x.shape[axis], indices.shape[axis], "the batch sizes")
    return x.type.with_shape([*indices.shape[:-1], *x.shape[batch_dims + depth :]])


@gather_nd.expansion
def _(b: Builder, x: Value, indices: Value, *, batch_dims: int) -> Value:
    addressed = batch_dims + index_depth(x, indices, batch_dims)
    rows = reshape_to(b, x, [dims.product(x.shape[:addressed]), *x.shape[addressed:]])
    return b.gather(rows, flat_row_positions(b, x, indices, batch_dims), axis=0)


def flat_row_positions(b: Builder, x: Value, indices: Value, batch_dims: int = 0) -> Value:
    """The row that each index tuple addresses, once x's batch and addressed axes are merged into one."""
    sizes = x.shape[batch_dims : batch_dims + index_depth(x, indices, batch_dims)]
    strides = [dims.product(sizes[axis + 1 :]) for axis in range(len(sizes))]
    rows = b.squeeze(b.reduce_sum(b.mul(indices, strides), axes=[-1]), axes=[-1])
    if not batch_dims:
        return rows
    starts = b.mul(b.range(0, dims.product(x.shape[:batch_dims]), 1), dims.product(sizes))
    starts = reshape_to(b, starts, [*x.shape[:batch_dims], *[1] * (rows.rank - batch_dims)])
    return b.add(rows, b.cast(starts, dtype=rows.dtype))


@op("nonzero", evaluate=np.argwhere)
def nonzero(x: Value) -> TensorType:
    """The coordinates of the non-zero elements, one to a row, in row-major order."""
    check_operands(ANY, x)
    require(x.rank > 0, "needs at least one axis")
    return TensorType(INT64, (dims.fresh(), x.rank))
