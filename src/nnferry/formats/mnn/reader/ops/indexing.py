"""Reading elements by index or by mask, and one-hot encoding. The two scattering operators are here too."""

from __future__ import annotations

from nnferry.errors import UnsupportedError
from nnferry.formats.mnn.reader.operands import as_flags, as_int32, first, known_int
from nnferry.formats.mnn.reader.table import NodeContext, reads
from nnferry.formats.mnn.reader.values import Tagged
from nnferry.frontend.composites.tensorflow import indexing
from nnferry.ir import INT32, Builder, OpName, Value, dims, require
from nnferry.ir.types import normalize_axis
from nnferry.ops.indexing import index_depth
from nnferry.ops.movement import reshape_to
from nnferry.wire.flat_schema import UnknownEnum

SCATTER_REDUCTIONS = {"ADD": "add", "MUL": "mul", "MAXIMUM": "max", "MINIMUM": "min"}


# A Gather table's axis is not the operator's: MNNConvert always writes 1, and the runtime reads only an Axis table.
@reads("Gather", "GatherV2", table="Axis", ignores="validateIndices axis")
def gather(b: Builder, x: Value, indices: Value, position: Value | None, *, axis: int | None = None) -> Value:
    if axis is None:
        axis = 0 if position is None else known_int(position, "an axis")
    axis = normalize_axis(axis, x.rank)
    if indices.is_constant and indices.dtype.kind == "i" and indices.array().min(initial=0) < 0:
        is_valid = b.unsqueeze(b.greater_equal(indices, 0), axes=range(indices.rank, indices.rank + x.rank - axis - 1))
        return b.where(is_valid, b.gather(x, b.maximum(indices, 0), axis=axis), 0)
    return b.gather(x, indices, axis=axis)


@reads("GatherElements")
def gather_elements(b: Builder, x: Value, indices: Value, axis: Value | None) -> Value:
    return b.gather_elements(x, indices, axis=0 if axis is None else known_int(axis, "an axis"))


@reads("GatherND", table="Axis")
def gather_nd(b: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    """The runtime does not step through batch axes, so MNNConvert adds each batch's offset to the indices."""
    if axis == 0:
        return b.gather_nd(x, indices)
    require(0 < axis < x.rank, f"{x.type} does not have {axis} batch axes")
    depth = index_depth(x, indices, axis)
    strides = [dims.product(x.shape[axis + position + 1 : axis + depth]) for position in range(depth)]
    rows = b.squeeze(b.reduce_sum(b.mul(indices, strides), axes=[-1]), axes=[-1])
    return b.gather(reshape_to(b, x, [dims.product(x.shape[: axis + depth]), *x.shape[axis + depth :]]), rows, axis=0)


def _scatter(
    b: Builder, op: OpName, x: Value, indices: Value, updates: Value, operation: str | None, **attrs: int
) -> Value:
    """The operation numbered -1 overwrites."""
    if operation == "SUB":
        operation = "ADD"
        updates = b.neg(updates)
    overwrites = operation is None or (isinstance(operation, UnknownEnum) and operation.number == -1)
    if not overwrites and operation not in SCATTER_REDUCTIONS:
        raise UnsupportedError(f"the operation {operation}")
    return b.apply(op, x, indices, updates, reduction=SCATTER_REDUCTIONS.get(operation or "", "none"), **attrs)[0]


@reads("ScatterNd", table="BinaryOp")
def scatter_nd(
    b: Builder,
    indices: Value,
    updates: Value,
    shape: Value,
    x: Value | None,
    *,
    op_type: str | UnknownEnum | None = None,
    ctx: NodeContext,
) -> Tagged:
    x = x or b.broadcast_to(b.value(0, updates.dtype), b.flatten(shape))
    fitting = [*indices.shape[:-1], *x.shape[index_depth(x, indices) :]]
    if updates.rank != len(fitting):  # older converters give a single update as a vector
        updates = reshape_to(b, updates, fitting)
    return Tagged(_scatter(b, "scatter_nd", x, indices, updates, op_type), ctx.layout(1))


@reads("ScatterElements", table="BinaryOp")
def scatter_elements(
    b: Builder, x: Value, indices: Value, updates: Value, axis: Value | None, *, op_type: str | UnknownEnum
) -> Value:
    position = 0 if axis is None else known_int(axis, "an axis")
    return _scatter(b, "scatter_elements", x, indices, updates, op_type, axis=position)


@reads("OneHot", table="OneHotParam")
def one_hot(b: Builder, indices: Value, depth: Value, on: Value, off: Value, *, axis: int) -> Value:
    depth = as_int32(b, first(b, depth))
    return indexing.one_hot(b, as_int32(b, indices), depth, first(b, on), first(b, off), axis)


@reads("Where", table="Extra", ignores="type engine")
def where(b: Builder, x: Value) -> Value:
    """It finds the positive elements, not all that are non-zero."""
    return as_int32(b, b.nonzero(as_flags(b, x, "greater")))


@reads("UnravelIndex")
def unravel_index(b: Builder, indices: Value, shape: Value) -> Value:
    sizes = b.reshape(shape, [-1, 1])
    strides = b.div(b.reduce_prod(sizes, axes=[0]), b.cumprod(sizes, axis=0))
    return b.mod(b.div(b.flatten(indices), strides), sizes)


@reads("ReverseSequence", table="ReverseSequenceParam")
def reverse_sequence(b: Builder, x: Value, lengths: Value, *, batch_dim: int, seq_dim: int) -> Value:
    return indexing.reverse_sequence(b, x, b.cast(lengths, dtype=INT32), seq_dim, batch_dim)
