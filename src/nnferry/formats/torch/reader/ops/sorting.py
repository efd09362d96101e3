"""Sorting, selection by order, searching and distinct elements."""

from __future__ import annotations

from typing import Any

from nnferry.formats.torch.reader.overloads import Size, Term
from nnferry.formats.torch.reader.promotion import as_type, countable, promote
from nnferry.formats.torch.reader.table import at_least_1d, aten, axis_of
from nnferry.ir import INT32, INT64, Builder, Value
from nnferry.ir.types import normalize_axis
from nnferry.ops.movement import move_axis, reshape_to
from nnferry.ops.slicing import slice_axis
from nnferry.ops.sorting import unique


@aten("topk")
def topk(
    b: Builder, x: Value, k: Size, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Value, Value]:
    if not x.rank:
        return x, as_type(b, 0, INT64)
    values, positions = b.emit("top_k", countable(b, x), b.value(k, INT64), axis=dim, largest=largest)
    return b.cast(values, dtype=x.dtype), positions


@aten("sort")
def sort(
    b: Builder, x: Value, dim: int = -1, descending: bool = False, *, stable: bool | None = None
) -> tuple[Value, Value]:
    return topk(b, x, x.shape[axis_of(x, dim)] if x.rank else 1, dim, descending)


@aten("argsort")
def argsort(b: Builder, x: Value, dim: int = -1, descending: bool = False, *, stable: bool | None = None) -> Value:
    return sort(b, x, dim, descending)[1]


@aten("kthvalue")
def kthvalue(b: Builder, x: Value, k: Size, dim: int = -1, keepdim: bool = False) -> tuple[Value, ...]:
    found = [slice_axis(b, each, dim, -1) for each in topk(b, at_least_1d(b, x), k, dim, largest=False)]
    return tuple(each if keepdim and x.rank else b.squeeze(each, axes=[dim]) for each in found)


@aten("median")
def median(b: Builder, x: Value, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None:
        return kthvalue(b, b.flatten(x), (x.size + 1) // 2)[0]
    return kthvalue(b, x, (at_least_1d(b, x).shape[axis_of(x, dim)] + 1) // 2, dim, keepdim)


@aten("searchsorted")
def searchsorted(
    b: Builder,
    sequence: Value,
    x: Term,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Value | None = None,
) -> Value:
    """The count of smaller elements, which does not depend on their order: so `sorter` changes nothing."""
    sequence, x = promote(b, sequence, x)
    if sequence.rank > 1:
        sequence = b.unsqueeze(sequence, axes=[-2])
    passed = b.apply("less_equal" if right or side == "right" else "less", sequence, b.unsqueeze(x, axes=[-1]))[0]
    return b.squeeze(b.reduce_sum(b.cast(passed, dtype=INT32 if out_int32 else INT64), axes=[-1]), axes=[-1])


@aten("bucketize")
def bucketize(b: Builder, x: Term, boundaries: Value, *, out_int32: bool = False, right: bool = False) -> Value:
    return searchsorted(b, boundaries, x, out_int32=out_int32, right=right)


@aten("_unique2")
def unique_elements(
    b: Builder, x: Value, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> tuple[Value, Value, Value]:
    values, _, inverse, counts = unique(b, x)
    return values, reshape_to(b, inverse, x.shape), counts


@aten("unique_dim")
def unique_slices(
    b: Builder, x: Value, dim: int, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> tuple[Value, Value, Value]:
    values, _, inverse, counts = unique(b, x, normalize_axis(dim, x.rank))
    return values, inverse, counts


@aten("unique_consecutive")
def unique_consecutive(
    b: Builder, x: Value, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> tuple[Value, Value, Value]:
    rows = b.flatten(x) if dim is None else move_axis(b, x, normalize_axis(dim, x.rank), 0)
    places = b.range(0, rows.shape[0], 1)
    differs = b.not_equal(rows, b.gather(rows, b.maximum(b.sub(places, 1), 0), axis=0))
    opens = b.logical_or(b.flatten(b.reduce_any(differs, axes=range(1, rows.rank))), b.equal(places, 0))
    starts = b.flatten(b.nonzero(opens))
    inverse = b.sub(b.cumsum(b.cast(opens, dtype=INT64), axis=0), 1)
    counts = b.sub(slice_axis(b, b.value([starts, rows.shape[0]]), 0, 1), starts)
    values = move_axis(b, b.gather(rows, starts, axis=0), 0, dim or 0)
    return values, reshape_to(b, inverse, x.shape) if dim is None else inverse, counts
