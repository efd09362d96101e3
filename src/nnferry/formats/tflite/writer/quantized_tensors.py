"""How a quantised tensor is described and stored."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

from nnferry.formats.tflite.writer.emitter import Subgraph
from nnferry.formats.tflite.writer.serialize import Serializer, Table
from nnferry.ir import FLOAT16, FLOAT32, INT8, INT64, UINT8, Array, DType, Value, Weights, constant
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
    orders_weights = True

    @cached_property
    def _shared(self) -> dict[tuple[int, DType], tuple[Array, Weights]]:
        return {}

    def _once(self, array: Array, dtype: DType) -> Weights:
        """The same payload for the same array, so that tensors which share their scales have them stored once."""
        return self._shared.setdefault((id(array), dtype), (array, Weights(array.shape, dtype, lambda: array)))[1]

    def linked_fields(self, value: Value, index: Callable[[Value], int]) -> Table:
        """Blocks keep their scales in a tensor of their own."""
        params = value.type.quant
        table = Table()
        if params is None or (params.block_size and not value.is_constant):
            return {}
        if params.block_size:
            scales = index(constant(self._once(params.scale, FLOAT16)))
            details = {"scales": scales, "zero_points": -1, "block_size": params.block_size}
            table = {"details": ("BlockwiseQuantization", details)}
        else:
            scale, zero = self._once(params.scale, FLOAT32), self._once(params.zero_point, INT64)
            table = {"scale": scale, "zero_point": zero, "quantized_dimension": params.axis or None}
        return {"quantization": table} | ({"type": "INT4"} if _is_int4(value) else {})

    def stored_data(self, value: Value) -> Weights | None:
        """4-bit integers go two to a byte, the first in the low half."""
        weights = value.weights
        if weights is None or not _is_int4(value):
            return weights
        if weights.shape[1:] and weights.shape[-1] % 2 == 0:
            shape = (weights.shape[0], weights.size // weights.shape[0] // 2)
            return weights.mapped(lambda rows, _: pack_nibbles(rows).reshape(len(rows), -1), UINT8, shape)
        return Weights((packed_size(weights.size, 4),), UINT8, lambda: pack_nibbles(weights.load()))
