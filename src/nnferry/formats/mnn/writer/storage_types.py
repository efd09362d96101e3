"""MNN computes in float32 and int32 alone. Values keep their IR types, and are stored as one of those two."""

from __future__ import annotations

import numpy as np

from nnferry.backend.wide_integers import is_wide, note_overflow
from nnferry.ir import FLOAT32, INT32, UINT8, Array, DType, Graph, Node, Value, Weights
from nnferry.ops import RESHAPES
from nnferry.support.refusals import Refusals

INT32_MIN = -(2**31)
INT32_MAX = 2**31 - 1
EXACT_IN_FLOAT = 2**24

TYPE_NAMES = {FLOAT32: "DT_FLOAT", INT32: "DT_INT32", UINT8: "DT_UINT8"}

_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "arg_max", "arg_min")
_SELECTIONS = (
    *RESHAPES, "transpose", "concat", "split", "slice", "gather", "broadcast_to", "tile",
    "pad", "where", "maximum", "minimum", "reduce_max", "reduce_min",
)  # fmt: skip
_LIMITS = {("slice", 1), ("slice", 2), ("nms", 2)}  # the operands that only bound a size


def storage(dtype: DType) -> DType:
    return FLOAT32 if dtype.kind == "f" else INT32


def is_narrow(dtype: DType) -> bool:
    return dtype.kind in "iu" and dtype.itemsize < 4


def to_storage(array: Array) -> Array:
    """The data in its storage type. Integers saturate, which `check_wide_constants` has found harmless."""
    if is_wide(array.dtype):
        array = array.clip(INT32_MIN if array.dtype.kind == "i" else 0, INT32_MAX)
    with np.errstate(over="ignore"):
        return np.asarray(array, storage(array.dtype))


def storage_weights(value: Value) -> Weights:
    weights = value.weights
    assert weights is not None, f"{value} is not constant"
    if weights.dtype == storage(weights.dtype):
        return weights
    return Weights(weights.shape, storage(weights.dtype), lambda: to_storage(weights.load()))


def note_narrowing(graph: Graph) -> None:
    for dtype in dict.fromkeys(value.dtype for value in (*graph.inputs, *graph.outputs)):
        if is_wide(dtype):
            graph.note(f"{dtype.name} inputs and outputs are int32 in MNN, so their values must fit that")
    note_overflow(graph, "MNN")


def check_wide_constants(graph: Graph) -> None:
    """Refuse an integer constant beyond int32, unless it only stands for "larger than anything"."""
    refusals = Refusals()
    for value in _wide_constants(graph):
        array = value.array()
        for extreme in (int(array.min(initial=0)), int(array.max(initial=0))):
            if not INT32_MIN <= extreme <= INT32_MAX and (user := _first_exact_use(value, extreme > 0)):
                refusals.add(f"the constant {extreme}", user.source or "an output")
    refusals.raise_if_any("MNN computes integers in 32 bits, which cannot hold", "write .tflite or .onnx instead")


def _wide_constants(graph: Graph) -> list[Value]:
    nodes = (node for nested in graph.graphs() for node in (*nested, nested.sink))
    operands = dict.fromkeys(value for node in nodes for value in node.operands)
    return [value for value in operands if value.is_constant and is_wide(value.dtype)]


def _first_exact_use(constant: Value, positive: bool) -> Node | None:
    """A node that the saturated constant can reach and that needs its true value."""
    absorbing = ("minimum", "reduce_min") if positive else ("maximum", "reduce_max")
    pending = [constant]
    seen = {constant}
    while pending:
        for node, position in pending.pop().uses:
            if node.op in _COMPARISONS or node.op in absorbing or (node.op, position) in _LIMITS:
                continue
            if node.op not in _SELECTIONS and not (node.op == "cast" and is_wide(node.output.dtype)):
                return node
            pending += [value for value in node.outputs if value not in seen]
            seen.update(node.outputs)
    return None


def gives_floats(node: Node) -> bool:
    return node.output.is_float


def gives_integers(node: Node) -> bool:
    """Booleans too, which are stored as 0 and 1."""
    return not node.output.is_float
