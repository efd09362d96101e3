"""Packing small codes into the bits of words, and unpacking them."""

from __future__ import annotations

import numpy as np

from nnferry.formats.onnx.reader.elements import CODES, plain_type
from nnferry.formats.onnx.reader.operands import axis_in, constant_int
from nnferry.formats.onnx.reader.table import reads
from nnferry.ir import INT32, INT64, UINT8, Builder, Dim, DType, Value, constant, dims, require
from nnferry.ops.movement import move_axis, reshape_to
from nnferry.ops.slicing import slice_axis


def _grouping(bits: int | None, radix: int | None, group_size: int | None) -> tuple[int, int, int]:
    """The radix, the number of codes in a group, and the number of bits that a group takes."""
    if bits is not None:
        require(1 <= bits <= 8 and radix is None and group_size is None, "bits must be from 1 to 8, and stand alone")
        return 1 << bits, 1, bits
    valid = radix and group_size and 2 <= radix <= 256 and 0 < group_size < 64 and radix**group_size < 2**63
    require(valid, "it needs bits, or a radix and a group size whose power fits in int64")
    assert radix and group_size
    return radix, group_size, (radix**group_size - 1).bit_length()


def _places(radix: int, count: int) -> Value:
    return constant(radix ** np.arange(count, dtype=INT64), INT32 if radix**count < 2**31 else INT64)


def _to_digits(b: Builder, numbers: Value, radix: int, count: int) -> Value:
    """Each number on the last axis becomes `count` digits, lowest first."""
    places = _places(radix, count)
    digits = b.mod(b.floor_div(b.unsqueeze(b.cast(numbers, dtype=places.dtype), axes=[-1]), places), radix)
    return reshape_to(b, digits, [*numbers.shape[:-1], numbers.shape[-1] * count])


def _from_digits(b: Builder, digits: Value, radix: int, count: int, numbers: Dim) -> Value:
    """The inverse, after cutting the digits or filling them up with zeros to make so many numbers."""
    places = _places(radix, count)
    missing = dims.maximum(numbers * count - digits.shape[-1], 0)
    digits = b.pad(b.cast(digits, dtype=places.dtype), [0] * (2 * digits.rank - 1) + [missing])
    rows = reshape_to(b, slice_axis(b, digits, -1, 0, numbers * count), [*digits.shape[:-1], numbers, count])
    return b.squeeze(b.reduce_sum(b.mul(rows, places), axes=[-1]), axes=[-1])


def _word_bits(dtype: DType) -> int:
    require(dtype.name in ("uint8", "uint32"), f"words are uint8 or uint32, not {dtype.name}")
    return 8 * int(dtype.itemsize)


@reads("Pack")
def pack(
    b: Builder,
    x: Value,
    *,
    axis: int = -1,
    bits: int | None = None,
    group_size: int | None = None,
    output_type: int = CODES["UINT8"],
    radix: int | None = None,
) -> Value:
    radix, group, width = _grouping(bits, radix, group_size)
    dtype = plain_type(output_type)
    axis = axis_in(axis, x.rank)
    groups = _from_digits(b, move_axis(b, x, axis, -1), radix, group, dims.ceil_div(x.shape[axis], group))
    stream = _to_digits(b, groups, 2, width)
    word = _word_bits(dtype)
    words = _from_digits(b, stream, 2, word, dims.ceil_div(stream.shape[-1], word))
    return move_axis(b, b.cast(words, dtype=dtype), -1, axis)


@reads("Unpack")
def unpack(
    b: Builder,
    x: Value,
    count: Value,
    *,
    axis: int = -1,
    bits: int | None = None,
    group_size: int | None = None,
    radix: int | None = None,
) -> Value:
    radix, group, width = _grouping(bits, radix, group_size)
    axis = axis_in(axis, x.rank)
    length = constant_int(count, "the count")
    require(length >= 0, f"the count cannot be {length}")
    stream = _to_digits(b, move_axis(b, x, axis, -1), 2, _word_bits(x.dtype))
    codes = _to_digits(b, _from_digits(b, stream, 2, width, dims.ceil_div(length, group)), radix, group)
    return move_axis(b, b.cast(slice_axis(b, codes, -1, 0, length), dtype=UINT8), -1, axis)
