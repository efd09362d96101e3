"""Operators that make a tensor from little or nothing: constants, ranges and identity matrices."""

from __future__ import annotations

from nnferry.errors import UnsupportedError
from nnferry.formats.onnx.reader.elements import CODES, plain_type
from nnferry.formats.onnx.reader.operands import entries, expect_rank, scalar
from nnferry.formats.onnx.reader.ops.matrices import diagonal_offsets
from nnferry.formats.onnx.reader.table import Floats, Ints, Strings, reads
from nnferry.formats.onnx.reader.values import Tensor, stored_value, type_of, typed_as
from nnferry.ir import FLOAT16, FLOAT32, INT64, Builder, DType, Value, require

_FLOAT = CODES["FLOAT"]


@reads("Constant")
def literal(
    b: Builder,
    *,
    value: Tensor | None = None,
    sparse_value: Tensor | None = None,
    value_float: float | None = None,
    value_floats: Floats | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
    value_string: str | None = None,
    value_strings: Strings | None = None,
) -> Tensor:
    if value_string is not None or value_strings is not None:
        raise UnsupportedError("string tensors are not supported")
    given = [tensor for tensor in (value, sparse_value) if tensor is not None]
    given += [b.value(numbers, FLOAT32) for numbers in (value_float, value_floats) if numbers is not None]
    given += [b.value(numbers, INT64) for numbers in (value_int, value_ints) if numbers is not None]
    require(len(given) == 1, f"it must have one value, not {len(given)}")
    return given[0]


@reads("ConstantOfShape")
def constant_of_shape(b: Builder, shape: Value, *, value: Tensor | None = None) -> Tensor:
    entries(shape, "the shape")
    value = value or b.value(0.0)
    return typed_as(b.broadcast_to(scalar(b, stored_value(value)), b.flatten(shape)), type_of(value))


@reads("Range")
def value_range(b: Builder, start: Value, limit: Value, delta: Value, *, stash_type: int = _FLOAT) -> Value:
    dtype = plain_type(stash_type) if start.dtype == FLOAT16 else None
    return b.cast(b.range(*(scalar(b, value, dtype) for value in (start, limit, delta))), dtype=start.dtype)


@reads("EyeLike")
def eye_like(b: Builder, x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    expect_rank(x, 2)
    return b.cast(b.equal(diagonal_offsets(b, x), k), dtype=type_or(dtype, x))


def type_or(code: int | None, like: Value) -> DType:
    return like.dtype if code is None else plain_type(code)
