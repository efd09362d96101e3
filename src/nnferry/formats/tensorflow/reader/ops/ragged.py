"""Ragged and sparse tensors. Inside a graph they are plain tensors: the values, and where each of them belongs."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.errors import UnsupportedError
from nnferry.formats.tensorflow.reader.attributes import Strings
from nnferry.formats.tensorflow.reader.operands import shape_of
from nnferry.formats.tensorflow.reader.table import reads
from nnferry.formats.tensorflow.reader.values import TensorList
from nnferry.frontend.composites.tensor_list import Rows, longest, within_lengths
from nnferry.frontend.composites.tensorflow.indexing import entries, positions
from nnferry.frontend.composites.tensorflow.reductions import reduce_segments
from nnferry.frontend.operands import check_choice, check_rank, size_of
from nnferry.ir import INT32, INT64, Builder, Dim, DType, Value, require
from nnferry.ir.types import same_size
from nnferry.ops.elementwise import INTEGERS, NUMBERS, check_operands
from nnferry.ops.movement import stack
from nnferry.ops.slicing import slice_axis
from nnferry.ops.sorting import sort

_RAGGED_VARIANTS = "mapping over or to rows that are themselves ragged"


def _index_vector(b: Builder, x: Value) -> Value:
    check_operands(INTEGERS, x)
    check_rank(x, 1, "a partition into rows")
    return b.cast(x, dtype=INT32)


def _starts_and_lengths(b: Builder, splits: Value) -> tuple[Value, Value]:
    splits = _index_vector(b, splits)
    starts = slice_axis(b, splits, 0, None, -1)
    return starts, b.sub(slice_axis(b, splits, 0, 1), starts)


def _splits(b: Builder, lengths: Value) -> Value:
    return b.cumsum(b.pad(lengths, [1, 0]), axis=0)


def _row_lengths(b: Builder, rows: Value, count: Dim | Value) -> Value:
    """How often each of `count` rows is named."""
    ones = b.broadcast_to(b.value(1, INT32), list(rows.shape))
    return reduce_segments(b, ones, rows, b.value(count), "add")


def _rows_and_columns(b: Builder, lengths: Value) -> tuple[Value, Value]:
    """The place of each value in rows of these lengths."""
    places = b.cast(b.nonzero(within_lengths(b, lengths, b.maximum(longest(b, lengths), 1))), dtype=INT32)
    return b.gather(places, 0, axis=1), b.gather(places, 1, axis=1)


@reads("RaggedTensorToTensor", ignores="Tindex num_row_partition_tensors")
def to_tensor(
    b: Builder, shape: Value, values: Value, default: Value, *partitions: Value, row_partition_types: Strings
) -> Value:
    """Each axis in turn finds the row that belongs at each place. One row past the end stands for none."""
    require(values.rank > 0, "the values cannot be a scalar")
    levels = _levels(b, partitions, row_partition_types)
    rank = len(levels) + values.rank
    wanted = [-1] * rank if shape.rank == 0 else entries(b, shape, "the shape", rank)
    counts = [*(lengths.shape[0] for lengths in levels), values.shape[0]]
    places = b.minimum(positions(b, _size_or(b, wanted[0], counts[0])), counts[0])
    for lengths, size, count in zip(levels, wanted[1:], counts[1:], strict=False):
        width = _size_or(b, size, longest(b, lengths))
        starts = b.unsqueeze(b.gather(_splits(b, lengths), places, axis=0), axes=[-1])
        is_filled = within_lengths(b, b.gather(b.pad(lengths, [0, 1]), places, axis=0), width)
        places = b.where(is_filled, b.add(starts, positions(b, width)), b.value(count, INT32))
    filler = b.broadcast_to(default, [1, *values.shape[1:]])
    return b.gather(b.concat(values, filler, axis=0), places, axis=0)


def _levels(b: Builder, partitions: Sequence[Value], kinds: Strings) -> list[Value]:
    """The lengths of the rows on each ragged axis."""
    require(len(partitions) == len(kinds), f"it has {len(partitions)} partitions of {len(kinds)} kinds")
    levels: list[Value] = []
    count: Dim | Value | None = None
    for position, (partition, kind) in enumerate(zip(partitions, kinds, strict=True)):
        check_choice("the partition", kind, ("ROW_SPLITS", "VALUE_ROWIDS" if position else "FIRST_DIM_SIZE"))
        if kind == "FIRST_DIM_SIZE":
            count = size_of(b, partition)
        elif kind == "ROW_SPLITS":
            levels.append(_starts_and_lengths(b, partition)[1])
            count = size_of(b, slice_axis(b, partition, 0, -1))
        else:
            assert count is not None
            levels.append(_row_lengths(b, _index_vector(b, partition), count))
            count = partition.shape[0]
    require(levels, "it has no ragged axis")
    return levels


def _size_or(b: Builder, size: Dim | Value, default: Dim | Value) -> Dim | Value:
    """-1 asks for the default."""
    if not isinstance(size, Value):
        return default if size == -1 else size
    size = b.cast(size, dtype=INT32)
    return b.where(b.less(size, 0), b.value(default, INT32), size)


@reads("RaggedRange", results="rt_nested_splits rt_dense_values")
def ragged_range(b: Builder, starts: Value, limits: Value, steps: Value, *, Tsplits: DType = INT64) -> list[Value]:
    check_operands(NUMBERS, starts, limits, steps)
    require(max(starts.rank, limits.rank, steps.rank) <= 1, "its bounds must be scalars or vectors")
    span, stride = b.mul(b.sub(limits, starts), b.sign(steps)), b.abs(steps)
    counts = b.ceil(b.div(span, stride)) if starts.is_float else b.floor_div(b.sub(b.add(span, stride), 1), stride)
    lengths = b.flatten(b.maximum(b.cast(counts, dtype=INT32), 0))
    rows, columns = _rows_and_columns(b, lengths)
    start, step = (b.gather(x, rows, axis=0) if x.rank else x for x in (starts, steps))
    return [b.cast(_splits(b, lengths), dtype=Tsplits), b.add(start, b.mul(b.cast(columns, dtype=step.dtype), step))]


@reads("RaggedGather", results="output_nested_splits*OUTPUT_RAGGED_RANK output_dense_values", ignores="Tvalues")
def ragged_gather(
    b: Builder, *operands: Value, PARAMS_RAGGED_RANK: int, OUTPUT_RAGGED_RANK: int, Tsplits: DType = INT64
) -> list[Value]:
    require(len(operands) - 2 == PARAMS_RAGGED_RANK > 0, f"it cannot take {len(operands)} input(s)")
    *partitions, values, indices = operands
    require(len(partitions) + indices.rank - 1 == OUTPUT_RAGGED_RANK, f"its results do not fit indices {indices.type}")
    results: list[Value] = []
    count: Dim = 1
    for outer, inner in zip(indices.shape, indices.shape[1:], strict=False):
        count *= outer
        results.append(b.mul(positions(b, count + 1), inner))
    chosen = b.flatten(indices)
    for partition in partitions:
        starts, lengths = (b.gather(x, chosen, axis=0) for x in _starts_and_lengths(b, partition))
        rows, columns = _rows_and_columns(b, lengths)
        chosen = b.add(b.gather(starts, rows, axis=0), columns)
        results.append(_splits(b, lengths))
    results = results if indices.rank else results[1:]
    return [*(b.cast(splits, dtype=Tsplits) for splits in results), b.gather(values, chosen, axis=0)]


@reads("RaggedTensorToSparse", results="sparse_indices sparse_values sparse_dense_shape", ignores="RAGGED_RANK Tsplits")
def to_sparse(b: Builder, *operands: Value) -> list[Value]:
    require(len(operands) > 1, f"it cannot take {len(operands)} input(s)")
    *partitions, values = operands
    require(values.rank > 0, "the values cannot be a scalar")
    levels = [_starts_and_lengths(b, partition)[1] for partition in partitions]
    shape = [levels[0].shape[0], *(longest(b, lengths) for lengths in levels), *values.shape[1:]]
    count = values.shape[0]
    for size in values.shape[1:]:
        levels.append(b.broadcast_to(b.value(size, INT32), [count]))
        count *= size
    coordinates = [positions(b, levels[0].shape[0])]
    for lengths in levels:
        rows, columns = _rows_and_columns(b, lengths)
        coordinates = [*(b.gather(outer, rows, axis=0) for outer in coordinates), columns]
    return [b.cast(stack(b, coordinates, 1), dtype=INT64), b.flatten(values), b.value(shape, INT64)]


@reads("RaggedTensorToVariant", ignores="RAGGED_RANK Tvalues Tsplits")
def to_variant(b: Builder, first: Value, *others: Value, batched_input: bool) -> TensorList | Value:
    """tf.map_fn passes rows as variants. One of them is read as its plain tensor, and a vector of them as a list."""
    if len(others) != batched_input:
        raise UnsupportedError(_RAGGED_VARIANTS)
    if not batched_input:
        return first
    return TensorList(None, rows=Rows.split(b, others[0], _starts_and_lengths(b, first)[1]))


@reads("RaggedTensorFromVariant", results="output_nested_splits*output_ragged_rank output_dense_values")
def from_variant(
    b: Builder,
    encoded: TensorList | Value,
    *,
    input_ragged_rank: int,
    output_ragged_rank: int,
    Tvalues: DType,
    Tsplits: DType = INT64,
) -> list[Value]:
    if input_ragged_rank > 0 or output_ragged_rank != isinstance(encoded, TensorList):
        raise UnsupportedError(_RAGGED_VARIANTS)
    if isinstance(encoded, Value):
        return [encoded]
    if encoded.rows is None:
        raise UnsupportedError("a ragged tensor that is made of no rows")
    values, lengths = encoded.rows.joined(b)
    require(values.dtype == Tvalues, f"its variants hold {values.dtype}, not {Tvalues}")
    return [b.cast(_splits(b, lengths), dtype=Tsplits), values]


def _count_by_row(
    b: Builder, rows: Value, count: Dim | Value, values: Value, size: Value, weights: Value, is_binary: bool
) -> Value:
    """Empty weights stand for ones, and values from `size` on are left out."""
    values, bins = _index_vector(b, values), b.cast(b.reshape(size, []), dtype=INT32)
    ids = b.where(b.less(values, bins), b.add(b.mul(rows, bins), values), -1)
    if is_binary or weights.size == 0:
        weights = b.broadcast_to(b.value(1, weights.dtype), list(ids.shape))
    counts = reduce_segments(b, weights, ids, b.mul(bins, b.cast(b.value(count), dtype=INT32)), "add")
    return b.reshape(b.minimum(counts, 1) if is_binary else counts, [count, bins])


@reads("RaggedBincount")
def ragged_bincount(
    b: Builder, splits: Value, values: Value, size: Value, weights: Value, *, binary_output: bool = False
) -> Value:
    lengths = _starts_and_lengths(b, splits)[1]
    return _count_by_row(b, _rows_and_columns(b, lengths)[0], lengths.shape[0], values, size, weights, binary_output)


@reads("SparseBincount")
def sparse_bincount(
    b: Builder, indices: Value, values: Value, shape: Value, size: Value, weights: Value, *, binary_output: bool = False
) -> Value:
    sizes = _dense_sizes(b, indices, shape)
    if len(sizes) == 1:
        return b.squeeze(_count_by_row(b, b.value(0, INT32), 1, values, size, weights, binary_output), axes=[0])
    rows = _index_vector(b, b.gather(indices, 0, axis=1))
    return _count_by_row(b, rows, sizes[0], values, size, weights, binary_output)


def _dense_sizes(b: Builder, indices: Value, shape: Value) -> list[Dim | Value]:
    check_operands(INTEGERS, indices)
    check_rank(indices, 2, "the indices")
    sizes = entries(b, shape_of(b, shape), "the dense shape")
    require(sizes, "a scalar cannot be sparse")
    same_size(indices.shape[1], len(sizes), "the ranks of the indices and of the dense shape")
    return sizes


def _offsets(b: Builder, indices: Value, shape: Value) -> Value:
    """Where each entry would be among the elements of the dense tensor."""
    _dense_sizes(b, indices, shape)
    strides = b.cumprod(shape, axis=0, exclusive=True, reverse=True)
    return b.squeeze(b.reduce_sum(b.mul(indices, strides), axes=[1]), axes=[1])


@reads("SparseReshape", results="output_indices output_shape")
def sparse_reshape(b: Builder, indices: Value, shape: Value, wanted: Value) -> list[Value]:
    offsets = b.unsqueeze(_offsets(b, indices, shape), axes=[1])
    given = b.reduce_prod(b.abs(shape_of(b, wanted)), axes=[0])
    rest = b.floor_div(b.reduce_prod(shape, axes=[0]), b.maximum(given, 1))
    sizes = b.where(b.less(wanted, 0), rest, wanted)
    divisors = b.maximum(sizes, 1)  # LiteRT refuses a divisor of 0 even where there is nothing to divide
    strides = b.cumprod(divisors, axis=0, exclusive=True, reverse=True)
    return [b.mod(b.floor_div(offsets, strides), divisors), sizes]


@reads("SparseReorder", results="output_indices output_values")
def sparse_reorder(b: Builder, indices: Value, values: Value, shape: Value) -> list[Value]:
    order = sort(b, _offsets(b, indices, shape), 0)[1]
    return [b.gather(x, order, axis=0) for x in (indices, values)]


def _fill_empty_rows(
    b: Builder, rows: Value, count: Dim | Value, values: Value, default: Value
) -> tuple[Value, Value, list[Value]]:
    """Gives the empty rows, the order that sorts them in, and the results that follow the indices."""
    is_empty = b.equal(_row_lengths(b, rows, count), 0)
    added = b.cast(b.squeeze(b.nonzero(is_empty), axes=[1]), dtype=INT32)
    order = sort(b, b.concat(rows, added, axis=0), 0)[1]
    filled = b.concat(values, b.broadcast_to(default, list(added.shape)), axis=0)
    new_places = slice_axis(b, sort(b, order, 0)[1], 0, None, rows.shape[0])
    return added, order, [b.gather(filled, order, axis=0), is_empty, b.cast(new_places, dtype=INT64)]


@reads("SparseFillEmptyRows", results="output_indices output_values empty_row_indicator reverse_index_map")
def sparse_fill_empty_rows(b: Builder, indices: Value, values: Value, shape: Value, default: Value) -> list[Value]:
    sizes = _dense_sizes(b, indices, shape)
    added, order, others = _fill_empty_rows(
        b, _index_vector(b, b.gather(indices, 0, axis=1)), sizes[0], values, default
    )
    firsts = b.pad(b.unsqueeze(b.cast(added, dtype=indices.dtype), axes=[1]), [0, 0, 0, len(sizes) - 1])
    return [b.gather(b.concat(indices, firsts, axis=0), order, axis=0), *others]


@reads("RaggedFillEmptyRows", results="output_value_rowids output_values empty_row_indicator reverse_index_map")
def ragged_fill_empty_rows(b: Builder, rows: Value, values: Value, count: Value, default: Value) -> list[Value]:
    added, order, others = _fill_empty_rows(b, _index_vector(b, rows), size_of(b, count), values, default)
    return [b.gather(b.concat(rows, b.cast(added, dtype=rows.dtype), axis=0), order, axis=0), *others]
