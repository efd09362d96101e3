"""Writing elements by index."""

from __future__ import annotations

import numpy as np

from nnferry.backend.target import Kernels
from nnferry.formats.onnx.writer.emitter import Emitter
from nnferry.formats.onnx.writer.operands import ANY, NUMBERS, dtypes
from nnferry.formats.onnx.writer.ops.indexing import index_operand
from nnferry.ir import Builder, Node, Value, dims
from nnferry.ops.movement import reshape_to
from nnferry.ops.scattering import as_rows
from nnferry.passes.rewrite import Rules

KERNELS: Kernels[Emitter] = Kernels()
RULES = Rules()


_REDUCIBLE = NUMBERS - dtypes("f2")


def _is_reducible(node: Node) -> bool:
    return node.attrs["reduction"] == "none" or node.output.dtype in _REDUCIBLE


@KERNELS.emits("scatter_elements", types=ANY, when=_is_reducible)
def scatter_elements(out: Emitter, node: Node) -> None:
    x, indices, updates = node.operands
    out.result(node, "ScatterElements", x, index_operand(out, indices), updates, **node.attrs)


def _has_distinct_rows(node: Node) -> bool:
    """ScatterND shares its updates among threads, so two for the same row would race."""
    indices = node.input(1)
    if indices.shape[-1] == 0:
        return False
    if not indices.is_constant:
        return dims.product(indices.shape[:-1]) == 1
    rows = np.ravel_multi_index(tuple(np.moveaxis(indices.array(), -1, 0)), _extents(indices))
    return bool(np.diff(np.sort(rows, axis=None)).all())


def _extents(indices: Value) -> list[int]:
    return [int(top) + 1 for top in indices.array().reshape(-1, indices.type.static_shape[-1]).max(axis=0)]


@KERNELS.emits("scatter_nd", types=ANY, when=lambda node: _is_reducible(node) and _has_distinct_rows(node))
def scatter_nd(out: Emitter, node: Node) -> None:
    x, indices, updates = node.operands
    out.result(node, "ScatterND", x, out.cast(indices), updates, **node.attrs)


@RULES.on("scatter_nd")
def convert_scatter_nd_to_elements(b: Builder, node: Node) -> Value | None:
    if not _is_reducible(node) or _has_distinct_rows(node):
        return None
    rows, positions, updates = as_rows(b, *node.operands)
    indices = b.broadcast_to(b.unsqueeze(positions, axes=[1]), list(updates.shape))
    return reshape_to(b, b.scatter_elements(rows, indices, updates, axis=0, **node.attrs), node.output.shape)
