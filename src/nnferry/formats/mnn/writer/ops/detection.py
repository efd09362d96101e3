"""Box suppression. MNN's kernel leaves equal scores in no particular order, so ties are settled before it."""

from __future__ import annotations

import numpy as np

from nnferry.backend.target import Kernels
from nnferry.formats.mnn.writer.emitter import Emitter
from nnferry.ir import INT32, Builder, Node, Value, op
from nnferry.ops.detection import nms
from nnferry.ops.movement import reshape_to
from nnferry.ops.sorting import sort
from nnferry.passes.rewrite import Rules

KERNELS: Kernels[Emitter] = Kernels()
RULES = Rules()


_NATIVE_NMS = op("mnn.nms", index_operands=(2,), foldable=False, evaluate=nms.evaluate)(nms.type_rule)


@RULES.on("nms")
def stabilize_nms(b: Builder, node: Node) -> list[Value]:
    """Scores over the threshold are replaced by distinct ones in the same order, and all others by -1.

    They are integers until the last step, which is never done in half precision.
    """
    boxes, scores, limit, overlap = node.operands[:4]
    threshold = node.optional_input(4)
    flat = b.flatten(scores)
    places = b.flatten(b.nonzero(b.greater(flat, threshold or -np.inf)))
    _, order = sort(b, b.gather(flat, places, axis=0), 0, descending=True)
    descending = b.cast(b.range(order.shape[0], 0, -1), dtype=INT32)
    rows = b.unsqueeze(b.gather(places, order, axis=0), axes=[1])
    ranked = b.scatter_nd(b.broadcast_to(b.value(-1, INT32), flat.shape), rows, descending)
    ranks = b.cast(reshape_to(b, ranked, scores.shape), dtype=scores.dtype)
    return b.apply(_NATIVE_NMS.name, boxes, ranks, b.maximum(limit, 0), overlap, 0.0)


@KERNELS.emits(_NATIVE_NMS.name)
def emit_nms(out: Emitter, node: Node) -> None:
    operands = map(out.plain, node.operands)
    out.define(node.output, out.add("NonMaxSuppressionV2", None, *operands))
