"""Reading elements by index or by mask, and one-hot encoding."""

from __future__ import annotations

from nnferry.formats.tensorflow.reader.table import reads
from nnferry.frontend.composites.tensorflow import indexing as forms
from nnferry.frontend.operands import axis_of, check_choice
from nnferry.ir import Builder, Value, require
from nnferry.ops.movement import reshape_to


@reads("Gather", "GatherV2", ignores="validate_indices", linear=True)
def gather(b: Builder, x: Value, indices: Value, axis: Value | None = None, *, batch_dims: int = 0) -> Value:
    return forms.batched_gather(b, x, indices, 0 if axis is None else axis_of(axis, x.rank), batch_dims)


def check_policy(policy: str) -> None:
    check_choice("bad_indices_policy", policy or "DEFAULT", ("DEFAULT", "ERROR"))


@reads("GatherNd", linear=True)
def gather_nd(b: Builder, x: Value, indices: Value, *, bad_indices_policy: str = "") -> Value:
    check_policy(bad_indices_policy)
    return b.gather_nd(x, indices)


@reads("UnravelIndex")
def unravel_index(b: Builder, indices: Value, shape: Value) -> Value:
    strides = b.cumprod(shape, axis=0, exclusive=True, reverse=True)
    strides, sizes = (b.unsqueeze(vector, axes=[1] * indices.rank) for vector in (strides, shape))
    return b.mod(b.floor_div(indices, strides), sizes)


@reads("OneHot")
def one_hot(b: Builder, indices: Value, depth: Value, on: Value, off: Value, *, axis: int = -1) -> Value:
    return forms.one_hot(b, indices, depth, on, off, axis)


@reads("ReverseSequence")
def reverse_sequence(b: Builder, x: Value, lengths: Value, *, seq_dim: int, batch_dim: int = 0) -> Value:
    return forms.reverse_sequence(b, x, lengths, seq_dim, batch_dim)


@reads("Where")
def where(b: Builder, x: Value) -> Value:
    return b.nonzero(x)


def true_places(b: Builder, flags: Value) -> Value:
    return b.squeeze(b.nonzero(flags), axes=[1])


@reads("DynamicPartition")
def dynamic_partition(b: Builder, x: Value, partitions: Value, *, num_partitions: int) -> list[Value]:
    require(0 < num_partitions <= 4096, f"cannot make {num_partitions} partitions")
    rows = reshape_to(b, x, [partitions.size, *x.shape[partitions.rank :]])
    labels = b.flatten(partitions)
    return [b.gather(rows, true_places(b, b.equal(labels, label)), axis=0) for label in range(num_partitions)]
