"""Writing elements by index."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.mnn.writer.emitter import Emitter
from nnferry.formats.mnn.writer.storage_types import EXACT_IN_FLOAT
from nnferry.ir import Builder, Node, Value, dims
from nnferry.ops.indexing import flat_row_positions, index_depth
from nnferry.ops.movement import reshape_to
from nnferry.passes.rewrite import Rules

KERNELS: Kernels[Emitter] = Kernels()
RULES = Rules()


def _scatters_natively(node: Node) -> bool:
    """Only sums and products of floats are combined correctly, and offsets are rounded to float32."""
    x = node.input(0)
    reduction = node.attrs["reduction"]
    is_addressable = not dims.surely_le(EXACT_IN_FLOAT + 1, x.size)
    return is_addressable and (reduction == "none" or (x.is_float and reduction in ("add", "mul")))


def _is_list_of_rows(node: Node) -> bool:
    return bool(node.input(1).shape[1:] == (1,))


@RULES.on("scatter_nd")
def flatten_scatter_to_rows(b: Builder, node: Node) -> Value | None:
    """ScatterNd finds the size of an update correctly only for a list of row numbers."""
    x, indices, updates = node.operands
    if not _scatters_natively(node):
        return None
    if not dims.surely_le(x.size, EXACT_IN_FLOAT):
        b.note(f"MNN scatters correctly only into tensors of up to {EXACT_IN_FLOAT:,} elements")
    if _is_list_of_rows(node):
        return None
    depth = index_depth(x, indices)
    count = dims.product(indices.shape[:-1])
    rows = reshape_to(b, x, [dims.product(x.shape[:depth]), *x.shape[depth:]])
    positions = reshape_to(b, flat_row_positions(b, x, indices), [count, 1])
    result = b.scatter_nd(rows, positions, reshape_to(b, updates, [count, *x.shape[depth:]]), **node.attrs)
    return reshape_to(b, result, x.shape)


@KERNELS.emits("scatter_nd", when=_scatters_natively)
def scatter_nd(out: Emitter, node: Node) -> None:
    x, indices, updates = node.operands
    reduction = node.attrs["reduction"]
    parameters = None if reduction == "none" else ("BinaryOp", {"opType": reduction.upper()})
    operands = out.plain(indices), out.plain(updates), out.shape(x), out.plain(x)
    out.define(node.output, out.add("ScatterNd", parameters, *operands))
