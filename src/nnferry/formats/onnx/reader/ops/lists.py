"""Sequences and optionals, which dissolve into the tensors that they hold."""

from __future__ import annotations

from nnferry.errors import UnsupportedError
from nnferry.formats.onnx.reader.body import Body
from nnferry.formats.onnx.reader.operands import (
    axis_in,
    constant_int,
    expect_integers,
    scalar,
    size_operands,
    static_size,
)
from nnferry.formats.onnx.reader.ops.movement import join
from nnferry.formats.onnx.reader.ops.slicing import split_into
from nnferry.formats.onnx.reader.table import reads
from nnferry.formats.onnx.reader.values import Absent, AnySequence, Appended, SourceValue, Stacked, TensorList
from nnferry.frontend.composites.tensor_list import concat_rows
from nnferry.ir import Builder, Value, require
from nnferry.ops.indexing import wrap_indices
from nnferry.ops.movement import move_axis, stack

MAX_LENGTH = 1 << 14


@reads("SequenceEmpty")
def empty(b: Builder, *, dtype: int = 1) -> TensorList:
    """The tensors that are put in bring their own type."""
    return TensorList(())


@reads("SequenceConstruct")
def construct(b: Builder, *tensors: Value) -> TensorList:
    return TensorList(tensors)


@reads("SequenceLength")
def length(b: Builder, sequence: AnySequence) -> Value:
    return b.value(len(sequence.tensors) if isinstance(sequence, TensorList) else _stacked(b, sequence).shape[0])


def _stacked(b: Builder, sequence: AnySequence) -> Value:
    if isinstance(sequence, Appended):
        raise UnsupportedError("a loop that appends to a sequence can read it only if its trip count is constant")
    if isinstance(sequence, Stacked):
        return sequence.value
    if len({tensor.shape for tensor in sequence.tensors}) != 1:
        raise UnsupportedError("the position must be constant unless the sequence's tensors have one shape")
    return stack(b, sequence.tensors, 0)


def _position(position: Value | None, sequence: TensorList, last: int) -> int:
    index = last if position is None else constant_int(position, "the position")
    count = len(sequence.tensors)
    require(-count <= index <= last, f"position {index} is outside a sequence of {count}")
    return index + count if index < 0 else index


@reads("SequenceAt")
def element_at(b: Builder, sequence: AnySequence, position: Value) -> Value:
    if position.is_constant and isinstance(sequence, TensorList):
        return sequence.tensors[_position(position, sequence, len(sequence.tensors) - 1)]
    expect_integers(position)
    rows = _stacked(b, sequence)
    return b.gather(rows, wrap_indices(b, scalar(b, position), rows.shape[0]), axis=0)


@reads("SequenceInsert")
def insert(b: Builder, sequence: AnySequence, tensor: Value, position: Value | None) -> AnySequence:
    if isinstance(sequence, TensorList):
        index = _position(position, sequence, len(sequence.tensors))
        return TensorList((*sequence.tensors[:index], tensor, *sequence.tensors[index:]))
    if position is None and isinstance(sequence, Appended):
        return Appended(sequence.origin, (*sequence.tensors, tensor))
    if position is None and isinstance(sequence, Stacked) and sequence.value.shape[1:] == tensor.shape:
        return Stacked(b.concat(sequence.value, b.unsqueeze(tensor, axes=[0]), axis=0))
    raise UnsupportedError("a sequence of dynamic length can grow only at its end, by tensors of one shape")


@reads("SequenceErase")
def erase(b: Builder, sequence: TensorList, position: Value | None) -> TensorList:
    index = _position(position, sequence, len(sequence.tensors) - 1)
    return TensorList((*sequence.tensors[:index], *sequence.tensors[index + 1 :]))


@reads("SplitToSequence")
def split_to_sequence(b: Builder, x: Value, split: Value | None, *, axis: int = 0, keepdims: int = 1) -> AnySequence:
    axis = axis_in(axis, x.rank)
    if split is not None and split.rank == 0 and split.scalar() == 1:
        split = None  # PyTorch's unbind counts on keepdims still applying, as it does in ONNX Runtime
    if split is None and not isinstance(x.shape[axis], int):
        rows = move_axis(b, x, axis, 0)
        return Stacked(b.unsqueeze(rows, axes=[axis + 1]) if keepdims else rows)
    if split is not None and split.rank:
        sizes = size_operands(b, split, "the split")
    else:
        size = static_size(x.shape[axis], "the length of the sequence")
        part = 1 if split is None else constant_int(split, "the split")
        require(part > 0, f"cannot split into parts of {part}")
        if size > part * MAX_LENGTH:
            raise UnsupportedError(f"a sequence can hold at most {MAX_LENGTH} tensors")
        sizes = [min(part, size - start) for start in range(0, size, part)]
    parts = split_into(b, x, axis, sizes) if sizes else []
    return TensorList(tuple(part if keepdims or split else b.squeeze(part, axes=[axis]) for part in parts))


@reads("ConcatFromSequence")
def concat_from_sequence(b: Builder, sequence: AnySequence, *, axis: int, new_axis: int = 0) -> Value:
    if not isinstance(sequence, TensorList):
        rows = _stacked(b, sequence)
        if new_axis:
            return move_axis(b, rows, 0, axis_in(axis, rows.rank))
        return concat_rows(b, rows, axis_in(axis, rows.rank - 1))
    require(sequence.tensors, "the sequence is empty")
    parts = [b.unsqueeze(x, axes=[axis_in(axis, x.rank + 1)]) if new_axis else x for x in sequence.tensors]
    return join(b, parts, axis)


@reads("SequenceMap")
def sequence_map(b: Builder, sequence: TensorList, *others: SourceValue, body: Body) -> list[TensorList]:
    if any(isinstance(x, Stacked | Appended) for x in others):
        raise UnsupportedError("the sequences' lengths must be known when converting; pin the shapes with --input")
    count = len(sequence.tensors)
    inputs = (sequence, *others)
    require(all(len(x.tensors) == count for x in others if isinstance(x, TensorList)), "the lengths differ")
    columns: list[list[Value]] = [[] for _ in range(body.output_count)]
    for index in range(count):
        results = body(b, *(x.tensors[index] if isinstance(x, TensorList) else x for x in inputs))
        for column, result in zip(columns, results, strict=True):
            if not isinstance(result, Value):
                raise UnsupportedError("a sequence can hold only tensors of ordinary types")
            column.append(result)
    return [TensorList(tuple(column)) for column in columns]


@reads("Optional")
def optional(b: Builder, item: SourceValue | None, *, type: object = None) -> SourceValue:
    """The declared type of an empty optional is never needed, as nothing can be taken out of it."""
    return item or Absent()


@reads("OptionalHasElement")
def has_element(b: Builder, item: SourceValue | None) -> Value:
    return b.value(not (item is None or isinstance(item, Absent)))


@reads("OptionalGetElement")
def get_element(b: Builder, item: SourceValue) -> SourceValue:
    require(not isinstance(item, Absent), "the optional is empty")
    return item
