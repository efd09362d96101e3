"""Reading and writing elements by index."""

from __future__ import annotations

import numpy as np

from nnferry.formats.tflite.writer.emitter import Emitter, ints
from nnferry.formats.tflite.writer.operands import Kernels
from nnferry.ir import BOOL, FLOAT32, INT32, INT64, Node, TensorType, Value, constant

KERNELS: Kernels = Kernels("indexing")

_SEGMENT_OPERATORS = {
    "add": ("UNSORTED_SEGMENT_SUM", "ADD"),
    "mul": ("UNSORTED_SEGMENT_PROD", "MUL"),
    "max": ("UNSORTED_SEGMENT_MAX", "MAXIMUM"),
    "min": ("UNSORTED_SEGMENT_MIN", "MINIMUM"),
}


def _indices(out: Emitter, indices: Value) -> Value:
    """Gathers take int64 too, so one that the graph computes needs no cast."""
    is_plain = indices.dtype == INT64 and not indices.is_constant and not indices.made_by("cast")
    return indices if is_plain else out.int32(indices)


@KERNELS.emits("gather")
def gather(out: Emitter, node: Node) -> None:
    out.op("GATHER", [node.input(0), _indices(out, node.inputs[1])], node.outputs, axis=node.attrs["axis"])


@KERNELS.emits("nonzero", when=lambda node: node.input(0).dtype == BOOL)
def nonzero(out: Emitter, node: Node) -> None:
    out.op("WHERE", node.inputs, node.outputs)


def replaces_one_row(node: Node) -> bool:
    indices = node.inputs[1]
    return bool(node.attrs["reduction"] == "none" and indices.shape == (1, 1))


@KERNELS.emits("scatter_nd", when=replaces_one_row)
def update_row(out: Emitter, node: Node) -> None:
    x, indices, updates = node.inputs
    start = out.reshaped(out.int32(indices), [1])
    if x.rank > 1:
        start = out.step("CONCATENATION", [start, ints([0] * (x.rank - 1))], TensorType(INT32, (x.rank,)), axis=0)
    out.op("DYNAMIC_UPDATE_SLICE", [x, updates, start], node.outputs)


def _combines_rows(node: Node) -> bool:
    x, indices, _ = node.inputs
    return node.attrs["reduction"] != "none" and indices.shape[1:] == (1,) and x.dtype in (FLOAT32, INT32)


@KERNELS.emits("scatter_nd", when=_combines_rows)
def combine_rows(out: Emitter, node: Node) -> None:
    x, indices, updates = node.inputs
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
