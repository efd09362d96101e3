"""Gathers and scatters."""

from __future__ import annotations

import numpy as np

from nnferry.formats.onnx.writer.emitter import Emitter, Input
from nnferry.formats.onnx.writer.target import BOOLS, NUMBERS, TARGET, is_natural, kernel, types
from nnferry.ir import INT32, INT64, Builder, Node, Value, dims
from nnferry.ops.movement import reshape_to
from nnferry.ops.scattering import as_rows


def _indices(out: Emitter, indices: Value) -> Input:
    counter = indices.made_by("range")
    if counter and not all(map(is_natural, counter.inputs[:2])):
        # The runtime's optimiser takes a gather by a range for a slice, where negative bounds count from the end.
        return out.cast(indices, INT64 if indices.dtype == INT32 else INT32)
    return indices if indices.dtype == INT32 else out.cast(indices)


@kernel("gather")
@kernel("gather_elements")
def gather(out: Emitter, node: Node) -> None:
    x, indices = node.inputs
    op_type = "Gather" if node.op == "gather" else "GatherElements"
    out.result(node, op_type, x, _indices(out, indices), axis=node.attrs["axis"])


@kernel("gather_nd", when=lambda node: node.input(1).shape[-1] != 0)
def gather_nd(out: Emitter, node: Node) -> None:
    x, indices = node.inputs
    out.result(node, "GatherND", x, out.cast(indices), batch_dims=node.attrs["batch_dims"] or None)


@kernel("nonzero", BOOLS | types("f4 i4 i8 u1"))
def nonzero(out: Emitter, node: Node) -> None:
    out.result(node, "Transpose", out.step("NonZero", *node.inputs), perm=[1, 0])


@TARGET.rewrites("nonzero")
def nonzero_of_doubles(b: Builder, node: Node) -> Value | None:
    (x,) = node.inputs
    return b.nonzero(b.not_equal(x, 0)) if x.dtype == np.float64 else None


_REDUCIBLE = NUMBERS - types("f2")


def _is_reducible(node: Node) -> bool:
    return node.attrs["reduction"] == "none" or node.output.dtype in _REDUCIBLE


@kernel("scatter_elements", when=_is_reducible)
def scatter_elements(out: Emitter, node: Node) -> None:
    x, indices, updates = node.inputs
    out.result(node, "ScatterElements", x, _indices(out, indices), updates, **node.attrs)


def _has_distinct_rows(node: Node) -> bool:
    """ScatterND shares its updates among threads, so two for the same row would race."""
    indices = node.inputs[1]
    if indices.shape[-1] == 0:
        return False
    if not indices.is_constant:
        return dims.product(indices.shape[:-1]) == 1
    rows = np.ravel_multi_index(tuple(np.moveaxis(indices.array(), -1, 0)), _extents(indices))
    return bool(np.diff(np.sort(rows, axis=None)).all())


def _extents(indices: Value) -> list[int]:
    return [int(top) + 1 for top in indices.array().reshape(-1, indices.type.static_shape[-1]).max(axis=0)]


@kernel("scatter_nd", when=lambda node: _is_reducible(node) and _has_distinct_rows(node))
def scatter_nd(out: Emitter, node: Node) -> None:
    x, indices, updates = node.inputs
    out.result(node, "ScatterND", x, out.cast(indices), updates, **node.attrs)


@TARGET.rewrites("scatter_nd")
def scatter_in_order(b: Builder, node: Node) -> Value | None:
    if not _is_reducible(node) or _has_distinct_rows(node):
        return None
    rows, positions, updates = as_rows(b, *node.inputs)
    indices = b.broadcast_to(b.unsqueeze(positions, axes=[1]), list(updates.shape))
    return reshape_to(b, b.scatter_elements(rows, indices, updates, axis=0, **node.attrs), node.output.shape)
