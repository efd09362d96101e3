"""QuantizeLinear and DequantizeLinear, with the scales and integers that the graph has."""

from __future__ import annotations

from typing import Any, BinaryIO

import numpy as np

from nnferry.backend.target import Kernels
from nnferry.formats.onnx.writer.emitter import Emitter, Input
from nnferry.formats.onnx.writer.operands import dtypes
from nnferry.formats.onnx.writer.serialize import DATA_TYPES
from nnferry.ir import FLOAT16, FLOAT32, INT32, Node, Quantization, Value, Weights
from nnferry.ops import RESHAPES, WEIGHTED
from nnferry.ops.quantization import spread
from nnferry.support.record import Record
from nnferry.wire.bits import pack_nibbles, packed_size

KERNELS: Kernels[Emitter] = Kernels()


_STORAGE = dtypes("i1 u1 i2 u2")


class _Nibbles(Record):
    """4-bit integers, two to a byte, the first in the low half."""

    weights: Weights

    @property
    def nbytes(self) -> int:
        return packed_size(self.weights.size, 4)

    def write_to(self, file: BinaryIO) -> None:
        file.write(pack_nibbles(self.weights.load()).data)


def _nibbles(out: Emitter, weights: Weights) -> str:
    data_type = DATA_TYPES["INT4" if weights.dtype.kind == "i" else "UINT4"]
    return out.file.stored(_Nibbles(weights), data_type, weights.shape, _Nibbles(weights))


def _layout(params: Quantization) -> dict[str, Any]:
    return {"axis": params.axis, "block_size": params.block_size}


def quantizes_natively(node: Node) -> bool:
    dtype = node.output.dtype
    fills_type = node.attrs["params"].bits in (None, 8 * dtype.itemsize)
    return node.input(0).dtype == FLOAT32 and dtype in _STORAGE and fills_type


@KERNELS.emits("quantize", when=quantizes_natively)
def quantize(out: Emitter, node: Node) -> None:
    params = node.attrs["params"]
    scale = np.asarray(params.scale, FLOAT32)
    zero = np.asarray(params.zero_point, node.output.dtype)
    out.result(node, "QuantizeLinear", *node.inputs, scale, zero, **_layout(params))


@KERNELS.emits("dequantize", when=lambda node: node.input(0).dtype == FLOAT16)
def widen(out: Emitter, node: Node) -> None:
    out.result(node, "Cast", *node.inputs, to=DATA_TYPES["FLOAT"])


def _dequantizes_natively(node: Node) -> bool:
    dtype = node.input(0).dtype
    return dtype in _STORAGE or (dtype == INT32 and not node.attrs["params"].zero_point.any())


def _feeds_float_kernels(node: Node) -> bool:
    """The runtime fuses DequantizeLinear into a MatMul, or into a layer between quantised tensors."""
    (x,), params = node.operands, node.attrs["params"]
    if not (x.is_constant and x.dtype.itemsize == 1):
        return False
    if params.block_size and x.type.static_shape[params.axis] % params.block_size:
        return False
    return all(user.op in WEIGHTED and not is_quantized(user.input(0)) for user in node.output.users)


@KERNELS.emits("dequantize", when=lambda node: node.attrs["params"] is not None and _feeds_float_kernels(node))
def widen_on_loading(out: Emitter, node: Node) -> None:
    """The runtime folds this arithmetic, where it would repeat DequantizeLinear on every run."""
    (x,), params = node.operands, node.attrs["params"]
    assert x.weights is not None
    shape, axis, block = list(x.type.static_shape), params.axis, params.block_size
    real = out.step("Cast", _nibbles(out, x.weights) if (params.bits or 8) <= 4 else x, to=DATA_TYPES["FLOAT"])
    if block:
        real = out.step("Reshape", real, [*shape[:axis], -1, block, *shape[axis + 1 :]])
    scale, zero = (
        np.expand_dims(values, axis + 1) if block else spread(params, values, x.shape)
        for values in (params.scale, params.zero_point.astype(x.dtype))
    )
    if zero.any():
        real = out.step("Sub", real, out.step("Cast", zero, to=DATA_TYPES["FLOAT"]))
    if block:
        out.result(node, "Reshape", out.step("Mul", real, scale.astype(FLOAT32)), shape)
    else:
        out.result(node, "Mul", real, scale.astype(FLOAT32))


def is_quantized(x: Value) -> bool:
    while node := x.made_by(*RESHAPES, "transpose", "slice", "max_pool"):
        x = node.input(0)
    stored = x.made_by("dequantize")
    return stored is not None and stored.attrs["params"] is not None


@KERNELS.emits("dequantize", when=_dequantizes_natively)
def dequantize(out: Emitter, node: Node) -> None:
    (x,) = node.operands
    params = node.attrs["params"]
    scale = np.asarray(params.scale, FLOAT32)
    zero = np.asarray(params.zero_point, x.dtype)
    # A zero point of 0 may be left out, but the runtime's integer kernels are only chosen when it is there.
    needs_zero = zero.any() or not (params.block_size or x.dtype == INT32)
    operands: list[Input]
    if x.weights is not None and x.dtype.itemsize == 1 and (params.bits or 8) <= 4:
        operands = [_nibbles(out, x.weights), scale, _nibbles(out, Weights.of(zero)) if zero.any() else None]
    else:
        operands = [x, scale, zero if needs_zero else None]
    out.result(node, "DequantizeLinear", *operands, **_layout(params))
