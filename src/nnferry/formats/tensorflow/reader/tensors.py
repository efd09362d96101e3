"""TensorFlow's element types, shapes and constant tensors."""

from __future__ import annotations

import math
from typing import TypeAlias

import numpy as np

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.tensorflow.schema import SCHEMA
from nnferry.frontend.composites.complex_numbers import Complex
from nnferry.ir import FLOAT32, Array, DType, Shape, TensorType, Value, Weights, constant, dims
from nnferry.ir.types import format_shape
from nnferry.wire.proto_read import Document
from nnferry.wire.proto_schema import Message

PartialShape: TypeAlias = "tuple[int | None, ...] | None"  # None is an unknown size, or an unknown rank
TypeName: TypeAlias = str  # such as "float", "quint8" or "string"

_TYPE_NAMES = {
    value.number: value.name.removeprefix("DT_").removesuffix("_REF").lower()
    for value in SCHEMA["TensorProto"].DESCRIPTOR.fields_by_name["dtype"].enum_type.values
    if value.number
}
# How each type's elements are stored, and the field that lists them when `tensor_content` is empty.
_STORAGE = {
    "float": ("<f4", "float_val"),
    "double": ("<f8", "double_val"),
    "half": ("<f2", "half_val"),
    "bfloat16": ("<u2", "half_val"),
    "complex64": ("<c8", "scomplex_val"),
    "complex128": ("<c16", "dcomplex_val"),
    "bool": ("?", "bool_val"),
    "int64": ("<i8", "int64_val"),
    "uint32": ("<u4", "uint32_val"),
    "uint64": ("<u8", "uint64_val"),
    **{
        prefix + name: (name, "int_val")
        for name in ("int8", "uint8", "int16", "uint16", "int32")
        for prefix in ("", "q")
    },
}
_LARGEST_REPEATED_BYTES = 1 << 30


def type_name(code: int) -> TypeName:
    if code not in _TYPE_NAMES:
        raise InvalidModelError(f"{code} is not the number of an element type")
    return str(_TYPE_NAMES[code])


def stored_type(name: TypeName) -> DType:
    if name not in _STORAGE:
        raise UnsupportedError(f"tensors of type {name}")
    return np.dtype(_STORAGE[name][0])


def real_type(name: TypeName) -> DType:
    """The IR's type for it. No target computes in bfloat16, so float32 stands in."""
    if name.startswith("complex"):
        raise UnsupportedError(f"tensors of type {name} here")
    return FLOAT32 if name == "bfloat16" else stored_type(name)


def partial_shape(proto: Message) -> PartialShape:
    if proto.unknown_rank:
        return None
    sizes = [dim.size for dim in proto.dim]
    if min(sizes, default=0) < -1:
        raise InvalidModelError(f"no tensor can have the shape {format_shape(sizes)}")
    return tuple(None if size == -1 else size for size in sizes)


def symbolic_shape(shape: PartialShape) -> Shape | None:
    return None if shape is None else tuple(dims.fresh() if size is None else size for size in shape)


def full_shape(proto: Message) -> tuple[int, ...]:
    sizes = tuple(dim.size for dim in proto.dim)
    if proto.unknown_rank:
        raise InvalidModelError("a stored tensor has no shape")
    TensorType(FLOAT32, sizes).check_limits()
    return sizes


def read_tensor(document: Document, proto: Message) -> Value | Complex:
    name, shape = type_name(proto.dtype), full_shape(proto.tensor_shape)
    dtype = stored_type(name)
    if len(content := document.bulk(proto, "tensor_content")):
        return as_constant(view_bytes(content, name, shape), name)
    listed, count = _listed_values(document, proto, name), math.prod(shape)
    if len(listed) > count:
        raise InvalidModelError(f"a tensor of shape {format_shape(shape)} lists {len(listed)} values")
    if len(listed) == count:
        return as_constant(listed.reshape(shape), name)
    if count * dtype.itemsize > _LARGEST_REPEATED_BYTES:
        raise InvalidModelError(f"a tensor of shape {format_shape(shape)} lists only {len(listed)} values")
    if len(listed) <= 1:
        return as_constant(np.broadcast_to(listed[0] if len(listed) else np.zeros((), dtype), shape), name)
    return as_constant(np.pad(listed, (0, count - len(listed)), "edge").reshape(shape), name)


def _listed_values(document: Document, proto: Message, name: TypeName) -> Array:
    dtype, field = stored_type(name), _STORAGE[name][1]
    if name in ("float", "double"):
        return document.bulk(proto, field)
    values = getattr(proto, field)
    if field == "half_val":  # bit patterns
        return np.array(values, np.int32).astype("<u2").view(dtype)
    if dtype.kind == "c":
        if len(values) % 2:
            raise InvalidModelError("a complex tensor lists half a number")
        return np.array(values, np.finfo(dtype).dtype).view(dtype)
    return np.array(values, np.int32 if field == "int_val" else dtype).astype(dtype)


def view_bytes(content: Array, name: TypeName, shape: tuple[int, ...]) -> Array:
    dtype = stored_type(name)
    if (needed := math.prod(shape) * dtype.itemsize) != len(content):
        raise InvalidModelError(f"a {name} tensor {format_shape(shape)} needs {needed} bytes, but has {len(content)}")
    return (content != 0 if name == "bool" else content.view(dtype)).reshape(shape)


def as_constant(array: Array, name: TypeName) -> Value | Complex:
    if name == "bfloat16":
        return constant(Weights(array.shape, FLOAT32, lambda: np.asarray(array.astype("<u4") << 16).view("<f4")))
    return Complex(constant(array.real), constant(array.imag)) if array.dtype.kind == "c" else constant(array)
