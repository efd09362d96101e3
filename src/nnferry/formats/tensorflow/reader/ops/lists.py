"""TensorFlow 2's tensor lists and TensorFlow 1's TensorArrays.

Every operator on a TensorArray takes a handle and a "flow" that orders it after the last write. Here the flow is the
list itself, so the handle has nothing left to say.
"""

from __future__ import annotations

from nnferry.errors import UnsupportedError
from nnferry.formats.tensorflow.reader.table import reads
from nnferry.formats.tensorflow.reader.tensors import PartialShape, TypeName, real_type
from nnferry.formats.tensorflow.reader.values import TensorList
from nnferry.frontend.composites.tensor_list import Rows, counts_up
from nnferry.frontend.operands import check_rank, size_of
from nnferry.ir import INT32, INT64, Builder, Dim, DType, Value, require
from nnferry.ops.movement import reshape_to, size_entries
from nnferry.ops.slicing import slice_axis

_TYPES = "element_dtype shape_type"
_ARRAY_TYPES = "dtype element_shape element_shape_except0"


def _declared(shape: Value | None) -> tuple[Dim | None, ...] | None:
    """A scalar stands for an unknown rank, and -1 for an unknown size."""
    if shape is None or shape.rank == 0:
        return None
    return tuple(None if size == -1 else size for size in size_entries(shape, "the elements' shape"))


def _rows(b: Builder, elements: TensorList, shape: Value | None = None) -> Rows:
    if elements.rows is not None:
        return elements.rows
    for declared in (_declared(shape), elements.element_shape):
        if declared is not None and None not in declared and elements.dtype is not None:
            return elements.rows_for(b, [size for size in declared if size is not None], elements.dtype)
    raise UnsupportedError("reading a tensor list of undeclared shape before anything is stored in it")


def _new_rows(b: Builder, elements: TensorList, stacked: Value) -> Rows:
    """TensorFlow holds what is stored to the declared shape, so the sizes that it fixes cannot differ."""
    require(
        stacked.rank > 0 and (elements.dtype is None or stacked.dtype == elements.dtype),
        f"a list of {elements.dtype} cannot hold {stacked.type}",
    )
    declared = elements.element_shape
    if declared is None or len(declared) != stacked.rank - 1:
        return Rows.even(stacked)
    pairs = zip(declared, stacked.shape[1:], strict=True)
    sizes = [told if isinstance(told, int) and not isinstance(found, int) else found for told, found in pairs]
    return Rows.even(reshape_to(b, stacked, [stacked.shape[0], *sizes]))


@reads("TensorListReserve", ignores="shape_type")
def reserve(b: Builder, shape: Value, length: Value, *, element_dtype: TypeName) -> TensorList:
    if element_dtype == "variant":
        return TensorList(None, size_of(b, length))
    return TensorList(real_type(element_dtype), size_of(b, length), element_shape=_declared(shape))


@reads("EmptyTensorList", ignores="shape_type")
def empty(b: Builder, shape: Value, limit: Value, *, element_dtype: DType) -> TensorList:
    return TensorList(element_dtype, element_shape=_declared(shape))


@reads("TensorListFromTensor", ignores=_TYPES)
def from_tensor(b: Builder, x: Value | TensorList, shape: Value) -> TensorList:
    if isinstance(x, TensorList):
        return x
    require(x.rank > 0, "a scalar makes no list")
    return TensorList(x.dtype, rows=Rows.even(x))


@reads("TensorListStack", ignores=f"{_TYPES} num_elements")
def stack(b: Builder, elements: TensorList, shape: Value | None = None) -> Value | TensorList:
    """A vector of variants stays a list."""
    return elements if elements.dtype is None else _rows(b, elements, shape).stacked(b)


@reads("TensorListLength")
def length(b: Builder, elements: TensorList) -> Value:
    return b.cast(b.value(elements.length), dtype=INT32)


@reads("TensorListElementShape")
def element_shape(b: Builder, elements: TensorList, *, shape_type: DType) -> Value:
    sizes, rows = elements.element_shape, elements.rows
    if rows is not None:
        sizes = tuple(None if axis in rows.sizes else size for axis, size in enumerate(rows.padded.shape))[1:]
    if sizes is None:
        return b.value(-1, shape_type)
    return b.value([-1 if size is None else size for size in sizes], shape_type)


@reads("TensorListGetItem", "TensorListGather", ignores=_TYPES)
def take(b: Builder, elements: TensorList, indices: Value, shape: Value | None = None) -> Value:
    if elements.dtype is None and indices.rank:
        raise UnsupportedError("gathering from a list of variants")
    rows = _rows(b, elements, shape).all_written(b)
    if indices.rank == 1 and counts_up(indices):
        count = indices.shape[0]
        first = rows if count == rows.length else rows.rearranged(lambda x: slice_axis(b, x, 0, None, count))
        return first.stacked(b)
    if not rows.sizes:
        return b.gather(rows.padded, indices, axis=0)
    taken = rows.rearranged(lambda x: b.gather(x, b.flatten(indices), axis=0)).stacked(b)
    return taken if indices.rank else b.squeeze(taken, axes=[0])


@reads("TensorListSetItem", ignores=_TYPES)
def set_item(
    b: Builder, elements: TensorList, index: Value, item: Value, *, resize_if_index_out_of_bounds: bool = False
) -> TensorList:
    elements = elements._replace(grows=elements.grows or resize_if_index_out_of_bounds)
    return scatter_into(b, elements, b.unsqueeze(item, axes=[0]), b.reshape(index, [1]), may_grow=False)


def scatter_into(b: Builder, elements: TensorList, stacked: Value, indices: Value, may_grow: bool) -> TensorList:
    check_rank(indices, 1, "the indices")
    new = _new_rows(b, elements, stacked)
    grows = may_grow or elements.grows
    is_whole = elements.length == new.length or (grows and elements.length == 0)
    if is_whole and (counts_up(indices) or (elements.length == 1 and not grows)):
        return elements.holding(new)
    rows = elements.rows_for(b, new.padded.shape[1:], stacked.dtype)
    if grows:
        rows = rows.with_length(b, b.add(b.reduce_max(indices, axes=[0]), 1))
    return elements.holding(rows.scattered(b, indices, new, are_alike=elements.is_even))


@reads("TensorListScatterIntoExistingList", ignores=_TYPES)
def scatter_into_list(b: Builder, elements: TensorList, rows: Value, indices: Value) -> TensorList:
    return scatter_into(b, elements, rows, indices, may_grow=True)


@reads("TensorListScatter", "TensorListScatterV2", ignores=_TYPES)
def scatter(b: Builder, rows: Value, indices: Value, shape: Value, length: Value | None = None) -> TensorList:
    elements = TensorList(rows.dtype, 0 if length is None else size_of(b, b.maximum(length, 0)))
    return scatter_into_list(b, elements, rows, indices)


@reads("TensorListSplit", ignores=_TYPES)
def split(b: Builder, x: Value, shape: Value, lengths: Value) -> TensorList:
    return TensorList(x.dtype, rows=Rows.split(b, x, lengths))


@reads("TensorListPushBack", ignores=_TYPES)
def push_back(b: Builder, elements: TensorList, item: Value) -> TensorList:
    new = _new_rows(b, elements, b.unsqueeze(item, axes=[0]))
    if elements.length == 0:
        return elements.holding(new)
    return elements.holding(elements.rows_for(b, new.padded.shape[1:], item.dtype).followed_by(b, new))


@reads("TensorListPopBack", results="output_handle tensor", ignores=_TYPES)
def pop_back(b: Builder, elements: TensorList, shape: Value) -> tuple[TensorList, Value]:
    rows = _rows(b, elements, shape)
    last = rows.all_written(b).rearranged(lambda x: slice_axis(b, x, 0, -1)).stacked(b)
    return elements.holding(rows.rearranged(lambda x: slice_axis(b, x, 0, None, -1))), b.squeeze(last, axes=[0])


@reads("TensorListResize")
def resize(b: Builder, elements: TensorList, length: Value) -> TensorList:
    size = size_of(b, length)
    if elements.rows is None:
        return elements._replace(blank_length=size)
    return elements.holding(elements.rows.with_length(b, size).rearranged(lambda x: slice_axis(b, x, 0, None, size)))


@reads("TensorListConcat", "TensorListConcatV2", results="tensor lengths", ignores=f"{_TYPES} element_shape")
def concat(b: Builder, elements: TensorList, shape: Value | None = None, leading: Value | None = None) -> list[Value]:
    if leading is not None and leading.size != 0:
        raise UnsupportedError("joining a list with given lengths for its unwritten elements, as gradients do")
    joined, lengths = _rows(b, elements, shape).joined(b)
    return [joined, b.cast(lengths, dtype=INT64)]


@reads("TensorArrayV3", results="handle flow", ignores="clear_after_read tensor_array_name")
def new_array(
    b: Builder,
    length: Value,
    *,
    dtype: DType,
    element_shape: PartialShape = None,
    dynamic_size: bool = False,
    identical_element_shapes: bool = False,
) -> list[TensorList]:
    size = size_of(b, length)
    return [TensorList(dtype, size, None, element_shape, dynamic_size, identical_element_shapes)] * 2


@reads("TensorArrayWriteV3")
def write(b: Builder, handle: TensorList, index: Value, item: Value, flow: TensorList) -> TensorList:
    return set_item(b, flow, index, item)


@reads("TensorArrayScatterV3")
def scatter_into_array(b: Builder, handle: TensorList, indices: Value, rows: Value, flow: TensorList) -> TensorList:
    return scatter_into(b, flow, rows, indices, may_grow=False)


@reads("TensorArraySplitV3")
def split_into_array(b: Builder, handle: TensorList, x: Value, lengths: Value, flow: TensorList) -> TensorList:
    require(x.dtype == flow.dtype, f"a list of {flow.dtype} cannot hold {x.type}")
    return flow.holding(Rows.split(b, x, lengths))


@reads("TensorArrayReadV3", "TensorArrayGatherV3", ignores=_ARRAY_TYPES)
def read(b: Builder, handle: TensorList, indices: Value, flow: TensorList) -> Value:
    return take(b, flow, indices)


@reads("TensorArraySizeV3")
def array_size(b: Builder, handle: TensorList, flow: TensorList) -> Value:
    return length(b, flow)


@reads("TensorArrayConcatV3", results="value lengths", ignores=_ARRAY_TYPES)
def concat_array(b: Builder, handle: TensorList, flow: TensorList) -> list[Value]:
    return concat(b, flow)
