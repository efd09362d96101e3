"""Casts, and 8-bit weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnferry.formats.circle.writer.ops.movement import COMPUTED, copy, sizes_of
from nnferry.formats.tflite.writer.emitter import Emitter
from nnferry.formats.tflite.writer.operands import Kernels
from nnferry.formats.tflite.writer.ops import arithmetic as lite
from nnferry.ir import (
    FLOAT32,
    INT8,
    INT64,
    UINT8,
    Node,
    Quantization,
    TensorType,
    Value,
    constant,
)
from nnferry.ops.quantization import spread

KERNELS: Kernels = Kernels("conversions")

BYTES = (INT8, UINT8)


def _whole_steps(zero_point: int) -> Quantization:
    return Quantization(np.array(1, FLOAT32), np.array(zero_point))


def _casts(sources: Sequence[object], results: Sequence[object], node: Node) -> bool:
    return node.input(0).dtype in sources and node.output.dtype in results


KERNELS.emits("cast", when=lambda node: _casts(COMPUTED, COMPUTED, node))(lite.cast)


@KERNELS.emits("cast", when=lambda node: _casts(BYTES, COMPUTED, node))
def from_bytes(out: Emitter, node: Node) -> None:
    """CAST lacks int8, which only DEQUANTIZE can read."""
    (x,) = node.inputs
    steps = copy(out, x, Value(replace(x.type, quant=_whole_steps(0))))
    if node.output.is_float:
        out.op("DEQUANTIZE", [steps], node.outputs)
    else:
        out.op("CAST", [out.step("DEQUANTIZE", [steps], x.type.with_dtype(FLOAT32))], node.outputs)


@KERNELS.emits("cast", when=lambda node: _casts(COMPUTED, BYTES, node))
def to_bytes(out: Emitter, node: Node) -> None:
    """Only QUANTIZE writes bytes that other kernels can read. It saturates, and from floats it gives only uint8."""
    x, shift = out.cast(node.input(0), INT64), 128 * (node.output.dtype == INT8)
    raised = out.step("ADD", [x, _filled(out, x, shift)], x.type) if shift else x
    wrapped = out.cast(out.step("FLOOR_MOD", [raised, _filled(out, x, 256)], x.type), FLOAT32)
    steps = out.step("QUANTIZE", [wrapped], TensorType(UINT8, x.shape, _whole_steps(0)))
    if shift:
        steps = out.step("QUANTIZE", [steps], TensorType(INT8, x.shape, _whole_steps(-shift)))
    copy(out, steps, node.output)


def _filled(out: Emitter, x: Value, number: int) -> Value:
    """The number, in x's shape if that is dynamic: broadcasting goes wrong should x be empty."""
    return constant(number) if x.type.is_static else out.step("FILL", [sizes_of(out, x), constant(number)], x.type)


def is_kept_compressed(node: Node) -> bool:
    stored, params = node.input(0), node.attrs["params"]
    return bool(stored.is_constant and stored.dtype in BYTES and params.block_size is None and stored.size)


@KERNELS.emits("dequantize", when=is_kept_compressed)
def dequantize(out: Emitter, node: Node) -> None:
    widen(out, node.input(0), node.attrs["params"], node.output)


def widen(out: Emitter, stored: Value, params: Quantization, result: Value) -> Value:
    """DEQUANTIZE applies the first scale to every channel, so scales for each channel are a MUL of their own."""
    if params.axis is None:
        return out.op("DEQUANTIZE", [Value(replace(stored.type, quant=params), stored.name, stored.weights)], [result])
    y = widen(out, stored, _whole_steps(0), Value(result.type))
    zero_point, scale = (
        constant(spread(params, values, stored.shape), FLOAT32) for values in (params.zero_point, params.scale)
    )
    if params.zero_point.any():
        y = out.step("SUB", [y, zero_point], y.type)
    return out.op("MUL", [y, scale], [result])
