"""Ops that have neither a kernel in onert nor an expansion of their own, and operands that a kernel cannot take."""

from __future__ import annotations

import itertools

from nnferry.errors import UnsupportedError
from nnferry.ir import INT32, INT64, Builder, Node, Value, dims
from nnferry.ir.types import broadcast_shapes
from nnferry.ops.control import apply, branch
from nnferry.ops.movement import reshape_to, stack
from nnferry.ops.sorting import positions_below, sort
from nnferry.passes.adapters import clamp_slice_steps
from nnferry.passes.rewrite import Rules, reapply

RULES = Rules()


@RULES.on("while")
def guard_while_with_if(b: Builder, node: Node) -> list[Value] | None:
    """A WHILE that runs no iteration leaks a tensor, and a later loop then fails to allocate its own."""
    flag, *operands = node.operands
    if flag.is_constant:
        return None
    start = operands[: len(node.outputs)]
    return branch(b, flag, lambda b: apply(b, "while", [True, *operands], node.attrs), lambda b: start)


@RULES.on("linear")
def flatten_linear_to_rows(b: Builder, node: Node) -> Value | None:
    """FULLY_CONNECTED ignores `keep_num_dims`."""
    x, weight = node.operands[:2]
    bias = node.optional_input(2)
    if x.rank == 2:
        return None
    (rows,) = reapply(b, node, reshape_to(b, x, [dims.product(x.shape[:-1]), x.shape[-1]]), weight, bias)
    return reshape_to(b, rows, [*x.shape[:-1], weight.shape[0]])


@RULES.on("add", "sub", "mul")
def broadcast_operand_partly(b: Builder, node: Node) -> list[Value] | None:
    """Where an operand repeats along axes that are not neighbours, a fallback kernel makes infinities finite."""
    if not node.output.is_float:
        return None
    shape = broadcast_shapes(*(x.shape for x in node.operands))
    for position, x in enumerate(node.operands):
        own = (1,) * (len(shape) - x.rank) + x.shape
        repeated = {axis: own[axis] == 1 for axis, size in enumerate(shape) if size != 1}
        runs = [list(run) for repeats, run in itertools.groupby(repeated, repeated.get) if repeats]
        if len(runs) > 1:
            operands = list(node.inputs)
            operands[position] = b.broadcast_to(x, [shape[i] if i in runs[0] else size for i, size in enumerate(own)])
            return reapply(b, node, *operands)
    return None


RULES.on("slice")(clamp_slice_steps)


@RULES.on("range")
def count_range_from_zero(b: Builder, node: Node) -> Value | None:
    """RANGE lacks int64, and lets rounding errors pile up in floats."""
    start, limit, step = node.operands
    if start.dtype == INT32 and step.scalar() == 1:
        return None
    if start.is_float:
        count = b.ceil(b.div(b.sub(limit, start), step))
    else:
        count = b.sub(limit, start) if step.scalar() == 1 else b.neg(b.floor_div(b.sub(start, limit), step))
    positions = b.range(b.value(0, INT32), b.cast(count, dtype=INT32), 1)
    positions = b.cast(positions, dtype=start.dtype)
    positions = positions if step.scalar() == 1 else b.mul(positions, step)
    return positions if start.scalar() == 0 else b.add(positions, start)


@RULES.on("nonzero")
def expand_nonzero(b: Builder, node: Node) -> Value:
    """A stable sort brings the positions of the non-zero elements first."""
    (x,) = node.operands
    is_nonzero = b.cast(b.not_equal(b.flatten(x), b.value(0, x.dtype)), dtype=INT32)
    order = b.cast(sort(b, is_nonzero, 0, descending=True)[1], dtype=INT32)
    strides = [dims.product(x.shape[axis + 1 :]) for axis in range(x.rank)]
    coordinates = [b.mod(b.floor_div(order, stride), size) for stride, size in zip(strides, x.shape, strict=True)]
    found = positions_below(b, b.squeeze(b.reduce_sum(is_nonzero, axes=[0]), axes=[0]))
    return b.cast(b.gather(stack(b, coordinates, 1), found, axis=0), dtype=INT64)


@RULES.on("random_uniform", "random_normal")
def refuse_random(b: Builder, node: Node) -> None:
    raise UnsupportedError("random numbers, which onert cannot draw")


@RULES.on("atan")
def expand_atan(b: Builder, node: Node) -> Value:
    """Halving the angle twice brings its tangent below 0.42, where eight terms reach float32's precision."""
    x = b.clip(node.input(0), low=-1e18, high=1e18)
    for _halving in range(2):
        x = b.div(x, b.add(b.sqrt(b.add(b.square(x), 1)), 1))
    square = b.square(x)
    series = b.value(-4 / 15)
    for power in range(13, 0, -2):
        sign = 1 if power % 4 == 1 else -1
        series = b.add(b.mul(series, square), sign * 4 / power)
    return b.mul(x, series)


@RULES.on("atan2")
def convert_atan2_to_atan(b: Builder, node: Node) -> Value | None:
    y, x = node.operands
    return b.atan(b.mul(y, x)) if x.scalar() == 1 else None
