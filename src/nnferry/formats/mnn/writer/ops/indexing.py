"""Reading and writing by index. GatherND and GatherElements round offsets to float32, so expansions replace them."""

from __future__ import annotations

from nnferry.formats.mnn.writer.emitter import TARGET, Emitter
from nnferry.formats.mnn.writer.ops.casts import EXACT_IN_FLOAT
from nnferry.formats.mnn.writer.ops.quantization import looks_up_bytes
from nnferry.ir import BOOL, Builder, Node, Value, dims
from nnferry.ops.indexing import flat_row_positions, index_depth
from nnferry.ops.movement import reshape_to


@TARGET.emits("gather", when=lambda node: not looks_up_bytes(node))
def gather(out: Emitter, node: Node) -> None:
    out.define(node.output, out.add("GatherV2", None, *map(out.plain, node.inputs), out.ints(node.attrs["axis"])))


def _scatters_natively(node: Node) -> bool:
    """Only sums and products of floats are combined correctly, and offsets are rounded to float32."""
    x, reduction = node.input(0), node.attrs["reduction"]
    is_addressable = not dims.surely_le(EXACT_IN_FLOAT + 1, x.size)
    return is_addressable and (reduction == "none" or (x.is_float and reduction in ("add", "mul")))


def _is_list_of_rows(node: Node) -> bool:
    return bool(node.input(1).shape[1:] == (1,))


@TARGET.rewrites("scatter_nd")
def scatter_rows(b: Builder, node: Node) -> Value | None:
    """ScatterNd finds the size of an update correctly only for a list of row numbers."""
    x, indices, updates = node.inputs
    if not _scatters_natively(node):
        return None
    if not dims.surely_le(x.size, EXACT_IN_FLOAT):
        b.note(f"MNN scatters correctly only into tensors of up to {EXACT_IN_FLOAT:,} elements")
    if _is_list_of_rows(node):
        return None
    depth, count = index_depth(x, indices), dims.product(indices.shape[:-1])
    rows = reshape_to(b, x, [dims.product(x.shape[:depth]), *x.shape[depth:]])
    positions = reshape_to(b, flat_row_positions(b, x, indices), [count, 1])
    result = b.scatter_nd(rows, positions, reshape_to(b, updates, [count, *x.shape[depth:]]), **node.attrs)
    return reshape_to(b, result, x.shape)


@TARGET.emits("scatter_nd", when=_scatters_natively)
def scatter_nd(out: Emitter, node: Node) -> None:
    (x, indices, updates), reduction = node.inputs, node.attrs["reduction"]
    parameters = None if reduction == "none" else ("BinaryOp", {"opType": reduction.upper()})
    operands = out.plain(indices), out.plain(updates), out.shape(x), out.plain(x)
    out.define(node.output, out.add("ScatterNd", parameters, *operands))


@TARGET.rewrites("nonzero")
def nonzero_flags(b: Builder, node: Node) -> Value | None:
    """Where finds only positive elements."""
    return None if node.input(0).dtype == BOOL else b.nonzero(b.cast(node.input(0), dtype=BOOL))


@TARGET.emits("nonzero")
def nonzero(out: Emitter, node: Node) -> None:
    # Without this empty table, the result has a row for every element.
    out.define(node.output, out.add("Where", ("Extra", {}), out.plain(node.input(0))))
