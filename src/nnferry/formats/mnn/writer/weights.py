"""A convolution's compressed weights, as the IDSTQuan table that holds them."""

from __future__ import annotations

import math
import struct
from typing import BinaryIO

import numpy as np

from nnferry.formats.mnn.writer.serialize import Storage, Table
from nnferry.ir import FLOAT16, FLOAT32, UINT8, Array, Node, Quantization, Value, Weights
from nnferry.ops.quantization import integer_range, stored_form
from nnferry.wire.bits import pack_high_first
from nnferry.wire.mapped import release_pages

_PACKED_INTEGERS = 1
_HALVES = 3
_SMALLEST_BLOCK = 16  # the low-memory kernels give garbage for tiny blocks
_CHUNK_ELEMENTS = 1 << 18
_NOTHING = Weights.of(np.empty(0, UINT8))


def fits_table(node: Node) -> bool:
    """Whether the node's weights are compressed in a way that its table can hold."""
    stored = stored_form(node.input(1))
    if stored is None or stored[1] is None:
        return stored is not None
    return stored[0].dtype.itemsize == 1 and _by_run(stored[1].scale, stored[1], node) is not None


def _by_run(values: Array, params: Quantization, node: Node) -> Array | None:
    """The scales or zero points of equal, consecutive runs of the weights, if they can be put so."""
    first, second = node.input(1).type.static_shape[:2]
    if params.block_size is None:
        if params.axis is None or params.axis == 0:
            return np.broadcast_to(values, (first,))
        return np.tile(values, first) if params.axis == 1 and node.op == "conv_transpose" else None
    if params.axis != 1 or second % params.block_size or params.block_size < _SMALLEST_BLOCK:
        return None
    by_tap = (array.reshape(*array.shape[:2], -1) for array in (params.scale, params.zero_point))
    is_shared = all(array.shape[-1] == 1 or (array == array[..., :1]).all() for array in by_tap)
    return values.reshape(*values.shape[:2], -1)[..., 0].ravel() if is_shared else None


def store_compressed(storage: Storage, table: Table, node: Node) -> None:
    """The table must already have its bias."""
    stored = stored_form(node.input(1))
    assert stored is not None
    data, params = stored
    if (key := (node.input(1), node.op)) not in storage.compressed:
        halves = {"type": _HALVES, "buffer": data.weights and (data.weights.reshaped or data.weights)}
        storage.compressed[key] = halves if params is None else _table_for(node, data, params, storage.has_half_scales)
    quan = dict(storage.compressed[key])
    table["quanParameter"] = quan
    absent = {"alpha": _NOTHING, "index": _NOTHING}  # a side file lists their sizes all the same
    scales = (absent if params is None else quan, "alphaFp16" if "alphaFp16" in quan else "alpha")
    storage.allow_external(table, (quan, "buffer"), scales, (table, "bias"), (absent, "index"))


def _table_for(node: Node, data: Value, params: Quantization, in_half: bool) -> Table:
    scale, zero = (_by_run(values, params, node) for values in (params.scale, params.zero_point))
    assert scale is not None and zero is not None
    return integer_table(data, params._replace(scale=scale, zero_point=zero), in_half)


def integer_table(data: Value, runs: Quantization, in_half: bool) -> Table:
    """`runs` has a scale and a zero point for each of the equal, consecutive runs of the integers."""
    assert data.weights is not None
    bits, scale, zero = max(runs.bits or 8, 2), runs.scale, runs.zero_point
    lowest = integer_range(data.dtype, bits)[0]
    signed_lowest = -(2 ** (bits - 1))
    is_symmetric = (zero == lowest - signed_lowest).all()
    origin = lowest - signed_lowest if in_half else lowest  # the integer whose real number is stored

    def alpha() -> Array:
        return scale if is_symmetric else np.stack([(origin - zero.astype(FLOAT32)) * scale, scale], axis=1)

    shape = scale.shape if is_symmetric else (len(scale), 2)
    payload = _Packed(data.weights, (len(scale), data.weights.size // len(scale)), bits, lowest)
    release_pages()
    return {
        "type": _PACKED_INTEGERS,
        "buffer": payload,
        "alphaFp16" if in_half else "alpha": Weights(shape, FLOAT16 if in_half else FLOAT32, alpha),
        "scaleStorage": "FP16" if in_half else None,
        "quantScale": 1.0,  # it multiplies every scale, and defaults to 0
        "aMaxOrBits": bits,
        "aMin": 1 if in_half else signed_lowest,  # above 0, an offset is that of the middle integer
        "readType": 0 if is_symmetric else len(scale),
        "shapeInt32": payload.has_wide_sizes,
    }


class _Packed:
    """Two sizes, a table of all the integers, and each weight's place in it, most significant bit first."""

    def __init__(self, weights: Weights, sizes: tuple[int, int], bits: int, lowest: int) -> None:
        self.weights = weights
        self.sizes = sizes
        self.bits = bits
        self.lowest = lowest

    @property
    def has_wide_sizes(self) -> bool:
        return max(self.sizes) > 0xFFFF

    @property
    def _header(self) -> bytes:
        count = 2**self.bits
        sizes = struct.pack("<B2IB" if self.has_wide_sizes else "<B2HB", 2, *self.sizes, count % 256)
        return sizes + np.arange(-count // 2, count // 2).astype(np.int8).tobytes()

    @property
    def nbytes(self) -> int:
        return len(self._header) + math.ceil(self.weights.size * self.bits / 8)

    def write_to(self, file: BinaryIO) -> None:
        file.write(self._header)
        integers = self.weights.load().reshape(-1).view(UINT8)
        for start in range(0, len(integers), _CHUNK_ELEMENTS):
            places = integers[start : start + _CHUNK_ELEMENTS] + np.uint8(-self.lowest)
            file.write(pack_high_first(places, self.bits).data)
            release_pages()
