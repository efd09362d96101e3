"""Casts."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnferry.backend.target import Kernels
from nnferry.formats.circle.writer.ops.movement import COMPUTED, copy, sizes_of
from nnferry.formats.tflite.writer.emitter import Emitter
from nnferry.formats.tflite.writer.ops import casts as lite
from nnferry.ir import FLOAT32, INT8, INT64, UINT8, Node, Quantization, TensorType, Value, constant

KERNELS: Kernels[Emitter] = Kernels()


BYTES = (INT8, UINT8)


def whole_steps(zero_point: int) -> Quantization:
    return Quantization(np.array(1, FLOAT32), np.array(zero_point))


def _casts(sources: Sequence[object], results: Sequence[object], node: Node) -> bool:
    return node.input(0).dtype in sources and node.output.dtype in results


KERNELS.emits("cast", when=lambda node: _casts(COMPUTED, COMPUTED, node))(lite.cast)


@KERNELS.emits("cast", when=lambda node: _casts(BYTES, COMPUTED, node))
def from_bytes(out: Emitter, node: Node) -> None:
    """CAST lacks int8, which only DEQUANTIZE can read."""
    (x,) = node.operands
    steps = copy(out, x, Value(x.type._replace(quant=whole_steps(0))))
    if node.output.is_float:
        out.op("DEQUANTIZE", [steps], node.outputs)
    else:
        out.op("CAST", [out.step("DEQUANTIZE", [steps], x.type.with_dtype(FLOAT32))], node.outputs)


@KERNELS.emits("cast", when=lambda node: _casts(COMPUTED, BYTES, node))
def to_bytes(out: Emitter, node: Node) -> None:
    """Only QUANTIZE writes bytes that other kernels can read. It saturates, and from floats it gives only uint8."""
    x = out.cast(node.input(0), INT64)
    shift = 128 if node.output.dtype == INT8 else 0
    raised = out.step("ADD", [x, _filled(out, x, shift)], x.type) if shift else x
    wrapped = out.cast(out.step("FLOOR_MOD", [raised, _filled(out, x, 256)], x.type), FLOAT32)
    steps = out.step("QUANTIZE", [wrapped], TensorType(UINT8, x.shape, whole_steps(0)))
    if shift:
        steps = out.step("QUANTIZE", [steps], TensorType(INT8, x.shape, whole_steps(-shift)))
    copy(out, steps, node.output)


def _filled(out: Emitter, x: Value, number: int) -> Value:
    """The number, in x's shape if that is dynamic: broadcasting goes wrong should x be empty."""
    return constant(number) if x.type.is_static else out.step("FILL", [sizes_of(out, x), constant(number)], x.type)
