"""Writing elements by index."""

from __future__ import annotations

import numpy as np

from nnferry.backend.target import Kernels
from nnferry.formats.tflite.writer.emitter import Emitter, ints
from nnferry.ir import BOOL, FLOAT32, INT32, Node, TensorType, Value, constant

KERNELS: Kernels[Emitter] = Kernels()


_SEGMENT_OPERATORS = {
    "add": ("UNSORTED_SEGMENT_SUM", "ADD"),
    "mul": ("UNSORTED_SEGMENT_PROD", "MUL"),
    "max": ("UNSORTED_SEGMENT_MAX", "MAXIMUM"),
    "min": ("UNSORTED_SEGMENT_MIN", "MINIMUM"),
}


def replaces_one_row(node: Node) -> bool:
    indices = node.input(1)
    return bool(node.attrs["reduction"] == "none" and indices.shape == (1, 1))


@KERNELS.emits("scatter_nd", when=replaces_one_row)
def update_row(out: Emitter, node: Node) -> None:
    x, indices, updates = node.operands
    start = out.reshaped(out.int32(indices), [1])
    if x.rank > 1:
        start = out.step("CONCATENATION", [start, ints([0] * (x.rank - 1))], TensorType(INT32, (x.rank,)), axis=0)
    out.op("DYNAMIC_UPDATE_SLICE", [x, updates, start], node.outputs)


def _combines_rows(node: Node) -> bool:
    x, indices = node.operands[:2]
    return node.attrs["reduction"] != "none" and indices.shape[1:] == (1,) and x.dtype in (FLOAT32, INT32)


@KERNELS.emits("scatter_nd", when=_combines_rows)
def combine_rows(out: Emitter, node: Node) -> None:
    x, indices, updates = node.operands
    reduction = node.attrs["reduction"]
    reduce, combine = _SEGMENT_OPERATORS[reduction]
    rows = out.reshaped(out.int32(indices), indices.shape[:1])
    totals = out.step(reduce, [updates, rows, _row_count(out, x)], x.type)
    if x.is_float and reduction in ("max", "min"):
        # A row without updates holds the most extreme finite number, which would beat an infinity.
        limits = np.finfo(np.float32)
        start = constant(limits.min if reduction == "max" else limits.max)
        totals = out.step("SELECT_V2", [out.step("EQUAL", [totals, start], x.type.with_dtype(BOOL)), x, totals], x.type)
    out.op(combine, [x, totals], node.outputs)


def _row_count(out: Emitter, x: Value) -> Value:
    if isinstance(x.shape[0], int):
        return ints(x.shape[0])
    shape = out.step("SHAPE", [x], TensorType(INT32, (x.rank,)), out_type="INT32")
    return out.step("GATHER", [shape, ints(0)], TensorType(INT32, ()), axis=0)
