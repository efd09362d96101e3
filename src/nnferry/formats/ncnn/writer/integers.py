"""ncnn holds integers as floats. Prove from their ranges that this is exact, or refuse the node.

A 32-bit input may hold anything, but masks and indices do not. So it may be moved, compared with a small number, or
used as an index. Sums and products of it get a note. It may not be divided, or reach an output.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nnferry.backend.target import Predicate
from nnferry.errors import UnsupportedError
from nnferry.formats.ncnn.writer.ops.indexing import input_behind, unwrapped
from nnferry.ir import INT32, INT64, OPS, Builder, Dim, DType, Graph, Node, Value, dims
from nnferry.ir.graph import TRACKED_ELEMENTS
from nnferry.passes.adapters import computed_as

_EXACT = 2.0**24
_LARGEST_SIZE = 2.0**20  # of a dynamic size. Up to here a float32 quotient also rounds to the right integer

_DIVISIONS = ("div", "floor_div", "mod", "fmod")
_COMPARISONS = ("equal", "greater", "greater_equal")
_POSITIONS = ("shape", "arg_max", "arg_min", "nonzero", "nms")
_SELECTIONS = (
    "concat", "split", "where", "pad", "identity", "gather_elements", "reduce_max", "reduce_min", "max_pool", "cast",
    "depth_to_space", "space_to_depth", "maximum", "minimum", "relu", "abs", "neg",
)  # fmt: skip


class Range(NamedTuple):
    low: float
    high: float
    is_exact: bool = True  # the floats are the true values
    source: str = ""  # the unbounded input that it follows from

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    def fits(self, dtype: DType) -> bool:
        low, high = _limits(dtype)
        return low <= self.low and self.high <= high


def index_ranges(graph: Graph) -> dict[Value, Range]:
    """Of the inputs that are indices, which would not be valid beyond."""
    ranges = {}
    for node in graph:
        if node.op in ("gather", "gather_elements") and (given := input_behind(unwrapped(node.input(1)))):
            size = _size(node.input(0).shape[node.attrs["axis"]])
            ranges[given] = Range(-size, size)
    return ranges


class IntegerCheck:
    """A rule for one sweep. It also spells out the wrap-around of narrow types."""

    def __init__(self, graph: Graph, inputs: Mapping[Value, Range], has_kernel: Predicate) -> None:
        self._graph = graph
        self._has_kernel = has_kernel
        self._from_data = set(graph.inputs)
        self._ranges = dict(inputs)

    def __call__(self, b: Builder, node: Node) -> Value | Sequence[Value] | None:
        if node.graph is not self._graph:
            return None
        if node.op != "shape" and not self._from_data.isdisjoint(node.operands):
            self._from_data.update(node.outputs)
        result = self._result(node)
        if node.output.dtype.kind in "iu" and node.output not in self._from_data and _is_dynamic(node):
            result = Range(max(result.low, -_LARGEST_SIZE), min(result.high, _LARGEST_SIZE))
        self._ranges.update(dict.fromkeys(node.outputs, result))
        if not self._has_kernel(node) or not any(x.dtype.kind in "iu" for x in (node.output, *node.operands)):
            return None
        self._check(b, node, result)
        return self._wrapped(b, node, result)

    def _check(self, b: Builder, node: Node, result: Range) -> None:
        if node.op in (*_DIVISIONS, *_COMPARISONS) and not node.input(0).is_float:
            x, y = map(self._of, node.operands)
            if node.op in _DIVISIONS and not (x.is_exact and x.magnitude <= _LARGEST_SIZE):
                raise UnsupportedError("a division of integers that may pass 2^20, since it computes in float32")
            if node.op in _COMPARISONS and min(x.magnitude, y.magnitude) >= _EXACT and not (x.is_exact and y.is_exact):
                raise UnsupportedError("a comparison of integers that may pass 2^24, since it holds them as float32")
        if not result.is_exact and any(self._graph.sink in y.users for y in node.outputs):
            raise UnsupportedError("an output of integers that may pass 2^24, since it holds them as float32")
        if not result.is_exact and result.source and not _selects(node):
            b.note(f"ncnn holds integers as float32, so what is computed from {result.source} must stay within 2^24")

    def _wrapped(self, b: Builder, node: Node, result: Range) -> Value | Sequence[Value] | None:
        dtype = node.output.dtype
        is_narrow = dtype.itemsize < INT32.itemsize
        if dtype.kind not in "iu" or result.fits(dtype) or not (is_narrow or (dtype.kind == "u" and result.low < 0)):
            return None
        if not is_narrow or result.magnitude > _LARGEST_SIZE / 2:
            raise UnsupportedError(f"the wrap-around of {dtype.name}, since it holds integers as float32")
        if node.op != "cast":
            return computed_as(b, node, dtype, INT32)
        low, high = map(int, _limits(dtype))
        return b.cast(b.add(b.mod(b.sub(b.cast(node.input(0), dtype=INT64), low), high - low + 1), low), dtype=dtype)

    def _of(self, value: Value) -> Range:
        if value not in self._ranges:
            low, high = _limits(value.dtype)
            if value.weights is not None and (not value.is_float or value.weights.size <= TRACKED_ELEMENTS):
                numbers = value.array()
                low, high = (float(numbers.min()), float(numbers.max())) if numbers.size else (0, 0)
            is_exact = value.is_float or max(-low, high) <= _EXACT
            source = "" if is_exact or value.is_constant else value.name or ""
            self._ranges[value] = Range(low, high, is_exact, source)
        return self._ranges[value]

    def _result(self, node: Node) -> Range:
        y = node.output
        if y.dtype.kind == "b":
            return Range(0, 1)
        if node.op in _POSITIONS:
            return Range(0, _size(node.input(0).shape[node.attrs["axis"]]) if "axis" in node.attrs else _LARGEST_SIZE)
        indices = OPS[node.op].index_operands
        operands = [self._of(x) for position, x in enumerate(node.inputs) if x and position not in indices]
        low, high = _bounds(node, operands)
        if not low <= high:  # NaN
            low, high = -math.inf, math.inf
        if y.is_float:
            return Range(low, high)
        if node.op == "cast" and node.input(0).is_float:  # beyond the type, the result is undefined
            least, most = _limits(y.dtype)
            return Range(max(float(np.trunc(low)), least), min(float(np.trunc(high)), most))
        if max(-low, high) <= _EXACT or not self._has_kernel(node):
            return Range(low, high)
        is_exact = _selects(node) and all(x.is_exact for x in operands)
        return Range(low, high, is_exact, next(filter(None, (x.source for x in operands)), ""))


def _selects(node: Node) -> bool:
    return OPS[node.op].moves_data or node.op in _SELECTIONS


def _is_dynamic(node: Node) -> bool:
    return not all(x.is_constant for x in node.operands)


def _bounds(node: Node, operands: Sequence[Range]) -> tuple[float, float]:
    if not operands:
        return _limits(node.output.dtype)
    x, y = operands[0], operands[-1]
    match node.op:
        case "add":
            return x.low + y.low, x.high + y.high
        case "sub":
            return x.low - y.high, x.high - y.low
        case "mul" | "square":
            corners = [a * b if a and b else 0 for a in x[:2] for b in y[:2]]
            return min(corners), max(corners)
        case "neg":
            return -x.high, -x.low
        case "abs" | "relu":
            return 0, x.magnitude
        case "maximum":
            return max(x.low, y.low), max(x.high, y.high)
        case "minimum":
            return min(x.low, y.low), min(x.high, y.high)
        case "clip":
            low, high = np.clip(x[:2], node.attrs["low"], node.attrs["high"]).tolist()
            return low, high
        case "floor" | "ceil" | "round":
            return float(np.floor(x.low)), float(np.ceil(x.high))
        case "div" | "floor_div" if not node.output.is_float:
            most = x.magnitude // max(y.low, 1) + (x.low < 0 < y.low)
            return 0 if min(x.low, y.low) >= 0 else -most, most
        case "mod" | "fmod" if not node.output.is_float:
            is_natural = (y if node.op == "mod" else x).low >= 0
            return 0 if is_natural else 1 - y.magnitude, y.magnitude - 1
        case "reduce_sum" | "cumsum":
            axes = node.attrs.get("axes") or [node.attrs["axis"]]
            count = _size(dims.product(node.input(0).shape[axis] for axis in axes))
            return min(x.low, x.low * count), max(x.high, x.high * count)
        case "reduce_prod" if x.magnitude <= 1:
            return min(x.low, 0), 1
    if _selects(node) or node.op == "range":
        zero = [Range(0, 0)] if node.op == "pad" else []
        return min(each.low for each in (*operands, *zero)), max(each.high for each in (*operands, *zero))
    return (-math.inf, math.inf) if node.op == "reduce_prod" else _limits(node.output.dtype)


def _limits(dtype: DType) -> tuple[float, float]:
    if dtype.kind in "iu":
        return float(np.iinfo(dtype).min), float(np.iinfo(dtype).max)
    return (0, 1) if dtype.kind == "b" else (-math.inf, math.inf)


def _size(size: Dim) -> float:
    return size if isinstance(size, int) else _LARGEST_SIZE
