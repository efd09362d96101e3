"""Selection by order. MNN's kernels leave equal values in no particular order, so ties are settled around them."""

from __future__ import annotations

import numpy as np

from nnferry.formats.mnn.emitter import TARGET, Emitter
from nnferry.ir import Builder, Node, Value, dims, op
from nnferry.ops.detection import nms
from nnferry.ops.sorting import top_k_with_ties_restored

_MOST_RANKED_SCORES = 2**14  # beyond this, sorting them all would cost more than the suppression


@TARGET.rewrites("top_k")
def stable_top_k(b: Builder, node: Node) -> list[Value]:
    if node.outputs[1].uses:
        return top_k_with_ties_restored(b, *node.inputs, **node.attrs)
    return b.emit("top_k_any_ties", *node.inputs, **node.attrs)


@TARGET.emits("top_k_any_ties")
def top_k(out: Emitter, node: Node) -> None:
    parameters = ("TopKV2", {"sorted": True, "largest": node.attrs["largest"]})
    operands = *map(out.plain, node.inputs), out.ints(node.attrs["axis"])
    out.define_all(node.outputs, out.add_many(2, "TopKV2", parameters, *operands))


op("mnn.nms", index_operands=(2,), foldable=False)(nms.type_rule)


@TARGET.rewrites("nms")
def stable_nms(b: Builder, node: Node) -> list[Value]:
    """Each score is replaced by its rank, negated, and those under the threshold by less than any rank."""
    boxes, scores, limit, overlap, threshold = node.inputs
    size = scores.shape[2]
    if dims.surely_le(scores.size, _MOST_RANKED_SCORES) and scores.size != 0:
        order = b.emit("top_k", scores, size, axis=2)[1]
        ranks = b.emit("top_k_any_ties", order, size, axis=2, largest=False)[1]
        ranked = b.neg(b.cast(ranks, dtype=scores.dtype))
        if threshold is not None:
            ranked = b.where(b.greater(scores, threshold), ranked, -np.inf)
        scores, threshold = ranked, None
    else:
        b.note("MNN's non-maximum suppression visits boxes of exactly equal score in no particular order")
    return b.emit("mnn.nms", boxes, scores, b.maximum(limit, 0), overlap, threshold)


@TARGET.emits("mnn.nms")
def emit_nms(out: Emitter, node: Node) -> None:
    operands = [out.plain(value) for value in node.inputs if value is not None]
    out.define(node.output, out.add("NonMaxSuppressionV2", None, *operands))
