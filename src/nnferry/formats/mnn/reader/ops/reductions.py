"""Reductions and running sums."""

from __future__ import annotations

from nnferry.errors import UnsupportedError
from nnferry.formats.mnn.reader.model import PACKED
from nnferry.formats.mnn.reader.operands import Ints, as_flags, as_int32, known_int, known_ints
from nnferry.formats.mnn.reader.table import NodeContext, reads
from nnferry.ir import FLOAT32, Builder, OpName, Value, dims, require
from nnferry.ir.types import normalize_axis
from nnferry.ops.movement import reshape_to
from nnferry.ops.slicing import flip, slice_axis
from nnferry.ops.windows import pad_axis

_OPS: dict[str, OpName] = {
    "SUM": "reduce_sum", "ASUM": "reduce_sum", "SUMSQ": "reduce_sum", "MEAN": "reduce_mean", "MAXIMUM": "reduce_max",
    "MINIMUM": "reduce_min", "PROD": "reduce_prod", "ANY": "reduce_any", "ALL": "reduce_all",
}  # fmt: skip
_BEFORE_REDUCING: dict[str, OpName] = {"ASUM": "abs", "SUMSQ": "square"}
_NO_AXIS = 10000  # Caffe's ArgMax over all but the batch


@reads("Reduction", table="ReductionParam", ignores="coeff")  # the runtime never reads the coefficient
def reduction(b: Builder, x: Value, given: Value | None, *, operation: str, dim: Ints, keep_dims: bool) -> Value:
    chosen = dim or (range(x.rank) if given is None else known_ints(given, "axes"))
    axes = sorted({normalize_axis(axis, x.rank) for axis in chosen}) if x.rank else []
    if operation in _BEFORE_REDUCING:
        (x,) = b.apply(_BEFORE_REDUCING[operation], x)
    (result,) = b.apply(_OPS[operation], as_flags(b, x) if operation in ("ANY", "ALL") else x, axes=axes)
    result = b.cast(result, dtype=x.dtype)
    return result if keep_dims else b.squeeze(result, axes=axes)


@reads("Moments", table="MomentsParam")
def moments(b: Builder, x: Value, *, dim: Ints, keep_dims: bool) -> list[Value]:
    axes = dim or range(x.rank)
    mean = b.reduce_mean(x, axes=axes)
    variance = b.reduce_mean(b.square(b.sub(x, mean)), axes=axes)
    return [result if keep_dims and dim else b.squeeze(result, axes=axes) for result in (mean, variance)]


@reads("ArgMax", "ArgMin", table="ArgMax")
def position_of_extreme(
    b: Builder, x: Value, *, out_max_val: int, top_k: int, axis: int, softmax_threshold: int, ctx: NodeContext
) -> Value:
    if ctx.layout() != PACKED:  # then the runtime reads only the axis
        op: OpName = "arg_max" if ctx.node.kind == "ArgMax" else "arg_min"
        return as_int32(b, b.squeeze(b.apply(op, x, axis=axis)[0], axes=[axis]))
    if softmax_threshold or out_max_val or ctx.node.kind == "ArgMin":
        raise UnsupportedError("a packed operand and a threshold, values or the minimum")
    require(x.rank > 1, f"{x.type} has no channels")
    if axis == _NO_AXIS:
        x = reshape_to(b, x, [x.shape[0], 1, dims.product(x.shape[1:]), *[1] * (x.rank - 3)])
        axis = 2
    elif axis == 0:  # the oldest form takes the last axis that is longer than 1
        axis = max([1, *(position for position, size in enumerate(x.shape) if size != 1)])
    return b.cast(b.emit("top_k", x, top_k, axis=axis)[1], dtype=FLOAT32)


@reads("CumSum")
def cumulative_sum(b: Builder, x: Value, position: Value, *, exclusive: bool, reverse: bool) -> Value:
    axis = normalize_axis(known_int(position, "an axis"), x.rank)
    x = flip(b, x, [axis]) if reverse else x
    if exclusive:
        x = slice_axis(b, pad_axis(b, x, axis, 1, 0), axis, 0, x.shape[axis])
    sums = b.cumsum(x, axis=axis)
    return flip(b, sums, [axis]) if reverse else sums


@reads("CosineSimilarity")
def cosine_similarity(b: Builder, x: Value, y: Value, position: Value) -> Value:
    require(x.is_float, f"it takes floats, not {x.type}")
    axes = [known_int(position, "an axis")]
    both, left, right = (b.reduce_sum(b.mul(*pair), axes=axes) for pair in ((x, y), (x, x), (y, y)))
    return b.squeeze(b.mul(both, b.rsqrt(b.add(b.mul(left, right), 1e-8))), axes=axes)
