"""How a quantised tensor is described and stored."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nnferry.formats.tflite.writer.emitter import Subgraph
from nnferry.formats.tflite.writer.serialize import Serializer, Table
from nnferry.ir import FLOAT16, FLOAT32, INT8, INT64, UINT8, Value, Weights, constant
from nnferry.wire.bits import pack_nibbles, packed_size


def _is_int4(value: Value) -> bool:
    params = value.type.quant
    return value.is_constant and value.dtype == INT8 and params is not None and (params.bits or 8) <= 4


def store_int4_as_bytes(main: Subgraph) -> bool:
    """Tells whether there were any."""
    found = [operator for operator in main.all_operators() if any(map(_is_int4, operator.tensors))]
    for operator in found:
        operator.inputs = [value and _as_bytes(value) for value in operator.inputs]
    return bool(found)


def _as_bytes(value: Value) -> Value:
    params = value.type.quant
    if params is None or not _is_int4(value):
        return value
    return Value(value.type._replace(quant=params._replace(bits=None)), value.name, value.weights)


class QuantizedSerializer(Serializer):
    def linked_fields(self, value: Value, index: Callable[[Value], int]) -> Table:
        """Blocks keep their scales in a tensor of their own."""
        params = value.type.quant
        table = Table()
        if params is None or (params.block_size and not value.is_constant):
            return {}
        if params.block_size:
            scales = index(constant(params.scale.astype(FLOAT16)))
            details = {"scales": scales, "zero_points": -1, "block_size": params.block_size}
            table = {"details": ("BlockwiseQuantization", details)}
        else:
            scale = np.asarray(params.scale, FLOAT32).ravel()
            zero = np.asarray(params.zero_point, INT64).ravel()
            table = {"scale": scale, "zero_point": zero, "quantized_dimension": params.axis or None}
        return {"quantization": table} | ({"type": "INT4"} if _is_int4(value) else {})

    def stored_data(self, value: Value) -> Weights | None:
        """4-bit integers go two to a byte, the first in the low half."""
        weights = value.weights
        if weights is None or not _is_int4(value):
            return weights
        return Weights((packed_size(weights.size, 4),), UINT8, lambda: pack_nibbles(weights.load()))
