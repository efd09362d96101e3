"""Outputs that list what a model selected, such as boxes after suppression. Rounding changes their count and order."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from nnferry.backend.int8.fake_quantize import LAYERS
from nnferry.ir import Array, Graph, Node, Value, dims
from nnferry.samples.metrics import SMALLEST_SCALE, STANDS_FOR_INFINITY, Expected, is_quantized

_NEAR = 0.05  # of a column's largest magnitude
_MOST_COMPARED = 1 << 27  # differences between elements


def selections(graph: Graph) -> set[str]:
    """The outputs whose rows are chosen by suppression or by rank. A rank that feeds more layers only routes."""
    suppressing = (node for node in graph if _holds(node, "nms"))
    ranking = (node for node in graph if _holds(node, "top_k"))
    reached = _downstream(suppressing, ()) | _downstream(ranking, LAYERS)
    return {name for name, value in zip(graph.output_names, graph.outputs, strict=True) if value in reached}


def _holds(node: Node, op: str) -> bool:
    return node.op == op or any(inner.op == op for graph in node.subgraphs for inner in graph.all_nodes())


def _downstream(starts: Iterable[Node], barriers: tuple[str, ...]) -> set[Value]:
    pending = [value for node in starts for value in node.outputs]
    found = set(pending)
    while pending:
        users = (node for node in pending.pop().users if node.op not in barriers)
        fresh = [value for node in users for value in node.outputs if value not in found]
        found.update(fresh)
        pending += fresh
    return found


def found_axes(value: Value) -> list[int]:
    """Those whose size depends on the data, as the number of detections does."""
    inputs = value.graph.inputs if value.graph else ()
    given = {symbol for source in inputs for size in source.shape for symbol in dims.symbols_in(size)}
    return [axis for axis, size in enumerate(value.shape) if dims.symbols_in(size) - given]


def rows(array: Array, value: Value) -> Array:
    """One for each thing selected. A fixed number of them comes after the batch axis, if there is one."""
    is_batched = value.rank > 1 and (value.shape[0] == 1 or not isinstance(value.shape[0], int))
    axis = next(iter(found_axes(value)), int(is_batched))
    return array.reshape(math.prod(array.shape[: axis + 1]), math.prod(array.shape[axis + 1 :]))


def matched_share(got: Array, want: Array, value: Value) -> float:
    """Of the longer list, the share of rows that have a partner of their own in the other, near in every column."""
    ours, theirs = (np.nan_to_num(rows(array, value).astype(np.float64)) for array in (got, want))
    if not ours.size or not theirs.size or ours.shape[1] != theirs.shape[1]:
        return float(ours.size == theirs.size == 0)
    stride = math.ceil(len(ours) * theirs.size / _MOST_COMPARED)
    ours, theirs = (side[:, ::stride].clip(-STANDS_FOR_INFINITY, STANDS_FOR_INFINITY) for side in (ours, theirs))
    is_exact = not value.is_float and not is_quantized(value)
    allowed = 0.5 if is_exact else _NEAR * np.maximum(np.abs(theirs).max(0), SMALLEST_SCALE)
    is_free = np.ones(len(ours), bool)
    for row in theirs:
        distances = np.where(is_free, (np.abs(ours - row) / allowed).max(1), np.inf)
        if distances[nearest := distances.argmin()] <= 1:
            is_free[nearest] = False
    return np.count_nonzero(~is_free) / max(len(ours), len(theirs))


def output_loss(got: Array, want: Array, value: Value, *, is_selection: bool) -> float | None:
    """What rounding costs one output. None if it has changed its size, and its rows cannot be matched."""
    losses = [Expected(want, quantized=is_quantized(value)).loss(got)] if got.shape == want.shape else []
    if is_selection:
        losses.append(1 - matched_share(got, want, value))
    return min(losses, default=None)
