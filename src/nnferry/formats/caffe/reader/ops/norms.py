"""Layers with weights, other than convolutions."""

from __future__ import annotations

from nnferry.errors import UnsupportedError
from nnferry.formats.caffe.reader.table import NodeContext, reads
from nnferry.ir import INT32, Builder, Shape, Value, dims, require
from nnferry.ir.types import normalize_axis, same_size
from nnferry.ops import norms
from nnferry.ops.loops import scan
from nnferry.ops.movement import along_axis, reshape_to
from nnferry.wire.proto_schema import Message


def _channels(x: Value) -> dims.Dim:
    require(x.rank >= 2, f"{x.type} has no channels")
    return x.shape[1]


@reads("InnerProduct", param="inner_product_param")
def inner_product(
    b: Builder, x: Value, *, ctx: NodeContext, num_output: int, bias_term: bool, axis: int, transpose: bool
) -> Value:
    axis = normalize_axis(axis, x.rank)
    features = dims.product(x.shape[axis:])
    shape = (features, num_output) if transpose else (num_output, features)
    weight, bias = ctx.blobs(shape, [num_output] if bias_term else None)
    weight = b.transpose(weight, perm=(1, 0)) if transpose else weight
    return b.linear(reshape_to(b, x, [*x.shape[:axis], features]), weight, bias)


@reads("Embed", param="embed_param")
def embed(b: Builder, ids: Value, *, ctx: NodeContext, num_output: int, input_dim: int, bias_term: bool) -> Value:
    table, bias = ctx.blobs([input_dim, num_output], [num_output] if bias_term else None)
    return norms.scale_and_shift(b, b.gather(table, b.cast(ids, dtype=INT32), axis=0), None, bias)


@reads("Parameter", param="parameter_param")
def parameter(b: Builder, *, ctx: NodeContext, shape: Message) -> list[Value]:
    return ctx.blobs(list(shape.dim))


@reads("PReLU", param="prelu_param")
def prelu(b: Builder, x: Value, *, ctx: NodeContext, channel_shared: bool) -> Value:
    (slope,) = ctx.blobs([1 if channel_shared else _channels(x)])
    return b.prelu(x, along_axis(b, slope, 1, x.rank))


@reads("BatchNorm", param="batch_norm_param")
def batch_norm(b: Builder, x: Value, *, ctx: NodeContext, eps: float, use_global_stats: bool | None = None) -> Value:
    if use_global_stats is False:
        return b.layer_norm(x, axes=[0, *range(2, x.rank)], epsilon=eps)
    mean, variance, count = ctx.blobs([_channels(x)], [_channels(x)], [1])
    factor = 1 / count.scalar() if count.scalar() else 0.0  # the statistics are stored as running sums
    return norms.batch_norm(b, x, None, None, b.mul(mean, factor), b.mul(variance, factor), eps)


def _covered_shape(x: Value, operand: Value | None, axis: int, num_axes: int) -> Shape:
    """The sizes of x, from `axis` on, that a scale or bias has."""
    axis = normalize_axis(axis, x.rank)
    count = operand.rank if operand is not None else x.rank - axis if num_axes == -1 else num_axes
    require(0 <= count <= x.rank - axis, f"{count} axes from axis {axis} do not fit in {x.type}")
    for size, own in zip(x.shape[axis:], operand.shape if operand is not None else (), strict=False):
        same_size(size, own, "the sizes of its bottoms")
    return x.shape[axis : axis + count]


def _from_axis(b: Builder, operand: Value, x: Value, axis: int) -> Value:
    return b.unsqueeze(operand, axes=range(operand.rank, x.rank - axis % x.rank))


@reads("Scale", param="scale_param")
def scale(
    b: Builder, x: Value, factor: Value | None = None, *, ctx: NodeContext, axis: int, num_axes: int, bias_term: bool
) -> Value:
    shape = _covered_shape(x, factor, axis, num_axes)
    learned, bias = ctx.blobs(shape if factor is None else None, shape if bias_term else None)
    return norms.scale_and_shift(b, x, _from_axis(b, factor or learned, x, axis), bias and _from_axis(b, bias, x, axis))


@reads("Bias", param="bias_param")
def add_bias(b: Builder, x: Value, bias: Value | None = None, *, ctx: NodeContext, axis: int, num_axes: int) -> Value:
    shape = _covered_shape(x, bias, axis, num_axes)
    return b.add(x, _from_axis(b, bias or ctx.blobs(shape)[0], x, axis))


@reads("Normalize", param="norm_param")
def normalize(
    b: Builder, x: Value, *, ctx: NodeContext, across_spatial: bool, channel_shared: bool, eps: float
) -> Value:
    (factor,) = ctx.blobs([1 if channel_shared else _channels(x)])
    energy = b.reduce_sum(b.square(x), axes=range(1, x.rank if across_spatial else 2))
    return b.mul(b.mul(x, b.rsqrt(b.add(energy, eps))), along_axis(b, factor, 1, x.rank))


@reads("LSTM", param="recurrent_param")
def lstm(
    b: Builder, x: Value, continues: Value, *states: Value, ctx: NodeContext, num_output: int, expose_hidden: bool
) -> list[Value]:
    """A 0 in `continues` [time, batch] starts a new sequence."""
    if len(states) != 2 * expose_hidden:
        raise UnsupportedError("a static input is not supported")
    require(x.rank >= 2 and continues.rank == 2, f"it cannot take {x.type} with the markers {continues.type}")
    (steps, batch), features, gates = x.shape[:2], dims.product(x.shape[2:]), 4 * num_output
    weight, bias, recurrence = ctx.blobs([gates, features], [gates], [gates, num_output])
    projected = b.linear(reshape_to(b, x, [steps, batch, features]), weight, bias)
    if not expose_hidden:
        b.note(f"{b.source} starts from a zero state on every run; set expose_hidden to carry the state over")

    def step(b: Builder, time: Value, carried: list[Value]) -> tuple[bool, list[Value], list[Value]]:
        keep = b.unsqueeze(b.gather(continues, time, axis=0), axes=[1])
        total = b.add(b.gather(projected, time, axis=0), b.linear(b.mul(carried[0], keep), recurrence))
        admit, forget, reveal, candidate = b.emit("split", total, axis=1, sizes=[num_output] * 4)
        cell = b.add(b.mul(b.mul(b.sigmoid(forget), keep), carried[1]), b.mul(b.sigmoid(admit), b.tanh(candidate)))
        hidden = b.mul(b.sigmoid(reveal), b.tanh(cell))
        return True, [hidden, cell], [hidden]

    initial = [reshape_to(b, state, [batch, num_output]) for state in states]
    final, (sequence,) = scan(b, steps, initial or [b.broadcast_to(0.0, [batch, num_output])] * 2, step)
    return [sequence, *(b.unsqueeze(state, axes=[0]) for state in final if expose_hidden)]
