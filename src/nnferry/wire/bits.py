"""Integers that are packed more tightly than one to a byte."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnferry.wire.payload import Array


def packed_size(count: int, bits: int) -> int:
    """In bytes."""
    return (count * bits + 7) // 8


def pack_nibbles(values: Array) -> Array:
    """From 4-bit integers in a byte each to two in a byte, the first in the low half."""
    halves = values.reshape(-1).view(np.uint8)
    pairs = halves[::2] & 15
    pairs[: len(halves) // 2] |= halves[1::2] << 4
    return pairs


def pack_high_first(values: Array, bits: int) -> Array:
    """From unsigned fields in a byte each to a stream of bits, most significant first."""
    if bits == 8:
        return values
    words = np.pad(values, (0, -len(values) % 8)).view(">u8").astype(np.uint64)
    for run, lower in ((1, 0x00FF00FF00FF00FF), (2, 0x0000FFFF0000FFFF), (4, 0x00000000FFFFFFFF)):
        low = words & np.uint64(lower)  # each run of fields closes up with the run that follows it
        words ^= low
        words >>= np.uint64(run * (8 - bits))
        words |= low
    return words.astype(">u8").view(np.uint8).reshape(-1, 8)[:, 8 - bits :].ravel()[: packed_size(len(values), bits)]


def unpack_low_first(data: Array, bits: int, count: int) -> Array:
    """Unsigned fields, packed from the low end of each byte."""
    if bits % 8 == 0:
        return data.view(f"<u{bits // 8}")
    if 8 % bits == 0:
        fields: Array = (data[:, None] >> np.arange(0, 8, bits, dtype=np.uint8)) & ((1 << bits) - 1)
        return fields.ravel()[:count]
    stream = np.unpackbits(data, count=count * bits, bitorder="little")
    return np.packbits(stream.reshape(count, bits), axis=1, bitorder="little").ravel()


def unpack_low_first_as(dtype: np.dtype[Any], data: Array, bits: int, count: int) -> Array:
    """The same for fields of 1, 2 or 4 bits, as int8 or uint8. Shifting one to the top and back extends its sign."""
    at_the_top = data[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
    return np.asarray(at_the_top.view(dtype) >> (8 - bits)).reshape(-1)[:count]


def unpack_high_first(data: Array, bits: int, count: int) -> Array:
    """Unsigned fields, packed from the high end of each byte. Eight of them fill a whole number of bytes."""
    if bits == 8:
        return data
    groups = np.zeros(((count + 7) // 8, bits + 1), np.uint8)
    groups[:, :bits] = np.pad(data, (0, len(groups) * bits - data.size)).reshape(-1, bits)
    fields = np.empty((len(groups), 8), np.uint8)
    for field in range(8):
        byte, skipped = divmod(field * bits, 8)
        pair = groups[:, byte].astype(np.uint16) << 8 | groups[:, byte + 1]
        fields[:, field] = pair >> (16 - skipped - bits) & (2**bits - 1)
    return fields.reshape(-1)[:count]
