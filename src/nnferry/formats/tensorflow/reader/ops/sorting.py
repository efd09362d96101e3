"""Selection by order, searching and distinct elements."""

from __future__ import annotations

import math
from collections.abc import Callable

from nnferry.formats.tensorflow.reader.attributes import Floats
from nnferry.formats.tensorflow.reader.ops.indexing import true_places
from nnferry.formats.tensorflow.reader.table import reads
from nnferry.frontend.composites.tensorflow.indexing import batched_gather
from nnferry.frontend.operands import axis_of, check_rank
from nnferry.ir import FLOAT32, INT32, Builder, DType, OpName, Value
from nnferry.ops import sorting


@reads("TopKV2", results="values indices", ignores="sorted")
def top_k_v2(b: Builder, x: Value, k: Value, *, index_type: DType = INT32) -> list[Value]:
    values, indices = b.emit("top_k", x, b.reshape(k, []), axis=-1)
    return [values, b.cast(indices, dtype=index_type)]


@reads("TopK", results="values indices", ignores="sorted")
def top_k(b: Builder, x: Value, *, k: int) -> list[Value]:
    return top_k_v2(b, x, b.value(k))


@reads("NthElement")
def nth_element(b: Builder, x: Value, n: Value, *, reverse: bool = False) -> Value:
    values, _ = b.emit("top_k", x, b.add(n, 1), axis=-1, largest=reverse)
    return b.gather(values, n, axis=-1)


@reads("InTopKV2")
def in_top_k_v2(b: Builder, scores: Value, targets: Value, k: Value) -> Value:
    check_rank(scores, 2, "the predictions")
    own = batched_gather(b, scores, b.unsqueeze(targets, axes=[1]), 1, 1)
    ahead = b.reduce_sum(b.cast(b.greater(scores, own), dtype=INT32), axes=[1])
    return b.less(b.squeeze(ahead, axes=[1]), b.cast(k, dtype=INT32))


@reads("InTopK")
def in_top_k(b: Builder, scores: Value, targets: Value, *, k: int) -> Value:
    return in_top_k_v2(b, scores, targets, b.value(k))


@reads("ListDiff", results="out idx")
def list_diff(b: Builder, x: Value, y: Value, *, out_idx: DType = INT32) -> list[Value]:
    is_shared = b.reduce_any(b.equal(b.unsqueeze(x, axes=[1]), y), axes=[1])
    kept = true_places(b, b.logical_not(b.squeeze(is_shared, axes=[1])))
    return [b.gather(x, kept, axis=0), b.cast(kept, dtype=out_idx)]


@reads("Unique", "UniqueV2", "UniqueWithCounts", "UniqueWithCountsV2", results="y idx count")
def unique(b: Builder, x: Value, axis: Value | None = None, *, out_idx: DType = INT32) -> list[Value]:
    along = axis_of(axis, x.rank) if axis is not None and axis.size != 0 else None
    values, _, inverse, counts = sorting.unique(b, x, along, ascending=False)
    return [values, b.cast(inverse, dtype=out_idx), b.cast(counts, dtype=out_idx)]


def _search(comparison: OpName) -> Callable[..., Value]:
    def read(b: Builder, table: Value, values: Value, *, out_type: DType = INT32) -> Value:
        check_rank(table, 2, "the sorted values")
        before = b.apply(comparison, b.unsqueeze(table, axes=[1]), b.unsqueeze(values, axes=[2]))[0]
        return b.cast(b.squeeze(b.reduce_sum(b.cast(before, dtype=INT32), axes=[2]), axes=[2]), dtype=out_type)

    return read


reads("LowerBound")(_search("less"))
reads("UpperBound")(_search("less_equal"))


@reads("Bucketize")
def bucketize(b: Builder, x: Value, *, boundaries: Floats) -> Value:
    limits = b.value([*boundaries, math.inf], FLOAT32)
    passed = b.greater_equal(b.unsqueeze(b.cast(x, dtype=FLOAT32), axes=[-1]), limits)
    return b.minimum(b.squeeze(b.reduce_sum(b.cast(passed, dtype=INT32), axes=[-1]), axes=[-1]), len(boundaries))
