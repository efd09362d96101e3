"""Constants and ranges. The two random operators are here too."""

from __future__ import annotations

from nnferry.errors import UnsupportedError
from nnferry.formats.mnn.reader.model import checked_layout
from nnferry.formats.mnn.reader.operands import first
from nnferry.formats.mnn.reader.table import NodeContext, reads
from nnferry.formats.mnn.reader.tensors import read_blob
from nnferry.formats.mnn.reader.values import Tagged, storage_type
from nnferry.frontend.composites.diagonals import diagonal_numbers
from nnferry.ir import FLOAT32, Builder, OpName, Value, require


@reads("Const", "TrainableParam", table="Blob", ignores="dims uint8s int8s int32s int64s float32s strings external")
def const(b: Builder, *, data_format: str, ctx: NodeContext) -> Tagged:
    return Tagged(read_blob(b, ctx.model, ctx.node.table.main), checked_layout(data_format))


@reads("Fill")
def fill(b: Builder, shape: Value, filler: Value, *, ctx: NodeContext) -> Tagged:
    return Tagged(b.broadcast_to(first(b, filler), b.flatten(shape)), ctx.layout(1))


@reads("ZerosLike")
def zeros_like(b: Builder, x: Value) -> Value:
    return b.broadcast_to(b.value(0, x.dtype), x.shape)


@reads("EyeLike")
def eye_like(b: Builder, x: Value, offset: Value | None) -> Value:
    require(x.rank in (2, 3), f"{x.type} is not a matrix, or a batch of them")
    is_one = b.equal(diagonal_numbers(b, x.shape[-2], x.shape[-1]), 0 if offset is None else first(b, offset))
    return b.broadcast_to(b.cast(is_one, dtype=x.dtype), x.shape)


@reads("Range")
def value_range(b: Builder, start: Value, limit: Value, step: Value) -> Value:
    return b.range(first(b, start), first(b, limit), first(b, step))


@reads("LinSpace")
def linspace(b: Builder, start: Value, stop: Value, count: Value) -> Value:
    start, stop, count = (first(b, value) for value in (start, stop, count))
    step = b.div(b.sub(stop, start), b.cast(b.maximum(b.sub(count, 1), 1), dtype=FLOAT32))
    return b.add(start, b.mul(b.cast(b.range(0, count, 1), dtype=FLOAT32), step))


@reads("RandomUniform", "RandomNormal", table="RandomUniform")
def draw(
    b: Builder, shape: Value, *, seed: int, seed2: int, type: str, low: float, high: float, ctx: NodeContext
) -> Value:
    """For the normal distribution, `low` is the mean and `high` the deviation."""
    if storage_type(type) != FLOAT32:
        raise UnsupportedError(f"random numbers of type {type}")
    is_uniform = ctx.node.kind == "RandomUniform"
    op: OpName = "random_uniform" if is_uniform else "random_normal"
    (drawn,) = b.apply(op, b.flatten(shape), seed=seed or seed2 or None)
    return b.add(b.mul(drawn, high - low if is_uniform else high), low)
