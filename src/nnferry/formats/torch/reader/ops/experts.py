"""Mixtures of experts: counting the tokens of each, and multiplying each run of rows by its own matrix."""

from __future__ import annotations

from nnferry.errors import UnsupportedError
from nnferry.formats.torch.reader.overloads import Scalar
from nnferry.formats.torch.reader.promotion import as_type
from nnferry.formats.torch.reader.table import aten, static
from nnferry.ir import INT32, Builder, DType, Value, require
from nnferry.ops.slicing import slice_axis
from nnferry.ops.sorting import positions_below


@aten("histc", memory="dense")
def histc(b: Builder, x: Value, bins: int = 100, min: Scalar = 0, max: Scalar = 0) -> Value:
    """Equal limits stand for the data's own. What lies outside them is not counted."""
    require(x.is_float and bins > 0, f"cannot count {x.type} in {bins} bins")
    x = b.flatten(x)
    low, high = as_type(b, min, x.dtype), as_type(b, max, x.dtype)
    if min == max:
        low, high = b.reduce_min(x, axes=[0]), b.reduce_max(x, axes=[0])
        margin = b.cast(b.equal(low, high), dtype=x.dtype)
        low, high = b.sub(low, margin), b.add(high, margin)
    is_inside = b.logical_and(b.greater_equal(x, low), b.less_equal(x, high))
    places = b.div(b.mul(b.sub(b.where(is_inside, x, low), low), bins), b.sub(high, low))
    numbers = b.unsqueeze(b.minimum(b.cast(places, dtype=INT32), bins - 1), axes=[1])
    zeros = b.broadcast_to(b.value(0, x.dtype), [bins])
    return b.scatter_nd(zeros, numbers, b.cast(is_inside, dtype=x.dtype), reduction="add")


@aten("_grouped_mm", "transformers::grouped_mm_fallback", memory="dense")
def grouped_mm(
    b: Builder,
    input: Value,
    weight: Value,
    offs: Value | None = None,
    bias: Value | None = None,
    out_dtype: DType | None = None,
) -> Value:
    """`offs` holds where each expert's rows end. Rows after the last give zeros."""
    if bias is not None or weight.rank != 3 or input.rank != (3 if offs is None else 2):
        raise UnsupportedError("only rows may be grouped, and without a bias")
    product = b.matmul(input, weight) if offs is None else _by_runs(b, input, weight, b.cast(offs, dtype=INT32))
    return b.cast(product, dtype=out_dtype or input.dtype)


def _by_runs(b: Builder, x: Value, weight: Value, ends: Value) -> Value:
    """Each expert takes one row more than its own, since runtimes mishandle empty tensors. Those are then skipped."""
    experts = static(weight.shape[0], "the number of experts")
    require(ends.shape == (experts,) and experts > 0, f"{ends.type} does not give an end for each of {experts} experts")
    padded, start, products = b.pad(x, [0, 0, 1, 0]), b.value(0, INT32), []
    for expert in range(experts):
        end = b.gather(ends, expert, axis=0)
        products.append(b.matmul(slice_axis(b, padded, 0, start, b.add(end, 1)), b.gather(weight, expert, axis=0)))
        start = end
    rows = positions_below(b, x.shape[0])
    skipped = b.reduce_sum(b.cast(b.less_equal(ends, b.unsqueeze(rows, axes=[1])), dtype=INT32), axes=[1])
    positions = b.minimum(b.add(rows, b.flatten(skipped)), b.add(start, experts))
    return b.gather(b.pad(b.concat(*products, axis=0), [0, 0, 1, 0]), positions, axis=0)
