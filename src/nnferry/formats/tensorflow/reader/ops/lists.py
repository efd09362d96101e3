"""TensorFlow 2's tensor lists and TensorFlow 1's TensorArrays.

Every operator on a TensorArray takes a handle and a "flow" that orders it after the last write. Here the flow is the
list itself, so the handle has nothing left to say.
"""

from __future__ import annotations

from nnferry.errors import UnsupportedError
from nnferry.formats.tensorflow.reader.table import reads
from nnferry.formats.tensorflow.reader.tensors import PartialShape
from nnferry.formats.tensorflow.reader.values import TensorList
from nnferry.frontend.composites.tensor_list import counts_up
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


def _items(b: Builder, elements: TensorList, shape: Value | None = None) -> Value:
    if elements.items is not None:
        return elements.items
    for declared in (_declared(shape), elements.element_shape):
        if declared is not None and None not in declared:
            return elements.items_for(b, [size for size in declared if size is not None])
    raise UnsupportedError("reading a tensor list of undeclared shape before anything is stored in it")


def _with_length(b: Builder, items: Value, length: Dim | Value) -> Value:
    missing = b.maximum(b.sub(b.cast(b.value(length), dtype=INT64), items.shape[0]), 0)
    return b.pad(items, [*[0] * items.rank, missing, *[0] * (items.rank - 1)])


@reads("TensorListReserve", ignores="shape_type")
def reserve(b: Builder, shape: Value, length: Value, *, element_dtype: DType) -> TensorList:
    return TensorList(element_dtype, size_of(b, length), element_shape=_declared(shape))


@reads("EmptyTensorList", ignores="shape_type")
def empty(b: Builder, shape: Value, limit: Value, *, element_dtype: DType) -> TensorList:
    return TensorList(element_dtype, element_shape=_declared(shape))


@reads("TensorListFromTensor", ignores=_TYPES)
def from_tensor(b: Builder, x: Value, shape: Value) -> TensorList:
    require(x.rank > 0, "a scalar makes no list")
    return TensorList(x.dtype, items=x)


@reads("TensorListStack", ignores=f"{_TYPES} num_elements")
def stack(b: Builder, elements: TensorList, shape: Value | None = None) -> Value:
    return _items(b, elements, shape)


@reads("TensorListLength")
def length(b: Builder, elements: TensorList) -> Value:
    return b.cast(b.value(elements.length), dtype=INT32)


@reads("TensorListElementShape")
def element_shape(b: Builder, elements: TensorList, *, shape_type: DType) -> Value:
    sizes = elements.element_shape if elements.items is None else elements.items.shape[1:]
    if sizes is None:
        return b.value(-1, shape_type)
    return b.value([-1 if size is None else size for size in sizes], shape_type)


@reads("TensorListGetItem", "TensorListGather", ignores=_TYPES)
def take(b: Builder, elements: TensorList, indices: Value, shape: Value | None = None) -> Value:
    items = _items(b, elements, shape)
    if indices.rank == 1 and counts_up(indices):
        return items if indices.shape[0] == items.shape[0] else slice_axis(b, items, 0, None, indices.shape[0])
    return b.gather(items, indices, axis=0)


@reads("TensorListSetItem", ignores=_TYPES)
def set_item(
    b: Builder, elements: TensorList, index: Value, item: Value, *, resize_if_index_out_of_bounds: bool = False
) -> TensorList:
    elements = elements._replace(grows=elements.grows or resize_if_index_out_of_bounds)
    return scatter_into(b, elements, b.unsqueeze(item, axes=[0]), b.reshape(index, [1]), may_grow=False)


def scatter_into(b: Builder, elements: TensorList, rows: Value, indices: Value, may_grow: bool) -> TensorList:
    check_rank(indices, 1, "the indices")
    require(rows.rank > 0 and rows.dtype == elements.dtype, f"a list of {elements.dtype} cannot hold {rows.type}")
    grows = may_grow or elements.grows
    is_whole = elements.length == rows.shape[0] or (grows and elements.length == 0)
    if is_whole and (counts_up(indices) or (elements.length == 1 and not grows)):
        return elements.holding(rows)
    items = elements.items_for(b, rows.shape[1:])
    if grows:
        items = _with_length(b, items, b.add(b.reduce_max(indices, axes=[0]), 1))
    return elements.holding(b.scatter_nd(items, b.unsqueeze(indices, axes=[1]), rows))


@reads("TensorListScatterIntoExistingList", ignores=_TYPES)
def scatter_into_list(b: Builder, elements: TensorList, rows: Value, indices: Value) -> TensorList:
    return scatter_into(b, elements, rows, indices, may_grow=True)


@reads("TensorListScatter", "TensorListScatterV2", ignores=_TYPES)
def scatter(b: Builder, rows: Value, indices: Value, shape: Value, length: Value | None = None) -> TensorList:
    elements = TensorList(rows.dtype, 0 if length is None else size_of(b, b.maximum(length, 0)))
    return scatter_into_list(b, elements, rows, indices)


@reads("TensorListPushBack", ignores=_TYPES)
def push_back(b: Builder, elements: TensorList, item: Value) -> TensorList:
    row = b.unsqueeze(item, axes=[0])
    return elements.holding(row if elements.length == 0 else b.concat(elements.items_for(b, item.shape), row, axis=0))


@reads("TensorListPopBack", results="output_handle tensor", ignores=_TYPES)
def pop_back(b: Builder, elements: TensorList, shape: Value) -> tuple[TensorList, Value]:
    items = _items(b, elements, shape)
    return elements.holding(slice_axis(b, items, 0, None, -1)), b.squeeze(slice_axis(b, items, 0, -1), axes=[0])


@reads("TensorListResize")
def resize(b: Builder, elements: TensorList, length: Value) -> TensorList:
    size = size_of(b, length)
    if elements.items is None:
        return elements._replace(blank_length=size)
    return elements.holding(slice_axis(b, _with_length(b, elements.items, size), 0, None, size))


@reads("TensorListConcat", "TensorListConcatV2", results="tensor lengths", ignores=f"{_TYPES} element_shape")
def concat(b: Builder, elements: TensorList, shape: Value | None = None, leading: Value | None = None) -> list[Value]:
    items = _items(b, elements, shape)
    require(items.rank > 1, "cannot join scalars")
    count, rows, *rest = items.shape
    return [reshape_to(b, items, [count * rows, *rest]), b.broadcast_to(b.value(rows, INT64), [count])]


@reads("TensorArrayV3", results="handle flow", ignores="clear_after_read identical_element_shapes tensor_array_name")
def new_array(
    b: Builder, length: Value, *, dtype: DType, element_shape: PartialShape = None, dynamic_size: bool = False
) -> list[TensorList]:
    return [TensorList(dtype, size_of(b, length), element_shape=element_shape, grows=dynamic_size)] * 2


@reads("TensorArrayWriteV3")
def write(b: Builder, handle: TensorList, index: Value, item: Value, flow: TensorList) -> TensorList:
    return set_item(b, flow, index, item)


@reads("TensorArrayScatterV3")
def scatter_into_array(b: Builder, handle: TensorList, indices: Value, rows: Value, flow: TensorList) -> TensorList:
    return scatter_into(b, flow, rows, indices, may_grow=False)


@reads("TensorArrayReadV3", "TensorArrayGatherV3", ignores=_ARRAY_TYPES)
def read(b: Builder, handle: TensorList, indices: Value, flow: TensorList) -> Value:
    return take(b, flow, indices)


@reads("TensorArraySizeV3")
def array_size(b: Builder, handle: TensorList, flow: TensorList) -> Value:
    return length(b, flow)


@reads("TensorArrayConcatV3", results="value lengths", ignores=_ARRAY_TYPES)
def concat_array(b: Builder, handle: TensorList, flow: TensorList) -> list[Value]:
    return concat(b, flow)
