"""Selection by order. MNN's kernels leave equal values in no particular order, so ties are settled around them."""

from __future__ import annotations

import numpy as np

from nnferry.formats.mnn.writer.emitter import TARGET, Emitter
from nnferry.ir import Builder, Node, Value, op
from nnferry.ops.detection import nms
from nnferry.ops.movement import reshape_to
from nnferry.ops.sorting import sort, top_k_with_ties_restored
from nnferry.passes.adapters import permuted


@TARGET.rewrites("top_k")
def stable_top_k(b: Builder, node: Node) -> list[Value]:
    if node.outputs[1].uses:
        return top_k_with_ties_restored(b, *node.inputs, **node.attrs)
    return b.emit("top_k_any_ties", *node.inputs, **node.attrs)


@TARGET.rewrites("top_k_any_ties")
def along_last_axis(b: Builder, node: Node) -> list[Value] | None:
    axis, last = node.attrs["axis"], node.output.rank - 1
    return None if axis == last else permuted(b, node, [*range(axis), *range(axis + 1, last + 1), axis])


@TARGET.emits("top_k_any_ties")
def top_k(out: Emitter, node: Node) -> None:
    parameters = ("TopKV2", {"sorted": True, "largest": node.attrs["largest"]})
    out.define_all(node.outputs, out.add_many(2, "TopKV2", parameters, *map(out.plain, node.inputs)))


op("mnn.nms", index_operands=(2,), foldable=False)(nms.type_rule)


@TARGET.rewrites("nms")
def stable_nms(b: Builder, node: Node) -> list[Value]:
    """Scores over the threshold are replaced by distinct ones in the same order, and all others by -inf."""
    boxes, scores, limit, overlap, threshold = node.inputs
    flat = b.flatten(scores)
    places = b.flatten(b.nonzero(b.greater(flat, threshold or -np.inf)))
    _, order = sort(b, b.gather(flat, places, axis=0), 0, descending=True)
    descending = b.cast(b.range(0, -order.shape[0], -1), dtype=scores.dtype)
    rows = b.unsqueeze(b.gather(places, order, axis=0), axes=[1])
    ranked = b.scatter_nd(b.broadcast_to(b.value(-np.inf, scores.dtype), flat.shape), rows, descending)
    return b.apply("mnn.nms", boxes, reshape_to(b, ranked, scores.shape), b.maximum(limit, 0), overlap)


@TARGET.emits("mnn.nms")
def emit_nms(out: Emitter, node: Node) -> None:
    operands = [out.plain(value) for value in node.inputs if value is not None]
    out.define(node.output, out.add("NonMaxSuppressionV2", None, *operands))
