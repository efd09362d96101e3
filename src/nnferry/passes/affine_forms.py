"""See a [batch, n] value as a sum of other values times constant matrices, however the source arranged the products."""

from __future__ import annotations

import itertools

from nnferry.ir import Builder, Node, Value
from nnferry.ops.slicing import slice_axis, slice_extent
from nnferry.support.record import Record

_MAX_DEPTH = 8


class AffineForm(Record):
    """The sum of `source @ weight.T` over `weights`, plus `bias`."""

    weights: dict[Value, Value]
    bias: Value

    def columns(self, b: Builder, start: int, end: int) -> AffineForm:
        weights = {source: slice_axis(b, weight, 0, start, end) for source, weight in self.weights.items()}
        return AffineForm(weights, slice_axis(b, self.bias, 0, start, end))


def column_range(value: Value) -> tuple[Value, int, int] | None:
    """The matrix that this one is some adjacent columns of, and their bounds."""
    node = value.made_by("split", "slice")
    if node is None or value.rank != 2 or not isinstance(width := node.input(0).shape[1], int):
        return None
    if node.op == "split":
        if node.attrs["axis"] != 1:
            return None
        index = node.outputs.index(value)
        sizes = node.attrs["sizes"]
        return node.input(0), sum(sizes[:index]), sum(sizes[: index + 1])
    if (node.attrs["axes"], node.attrs["steps"]) != ((1,), (1,)):
        return None
    first, count = slice_extent(width, node.input(1).scalar(), node.input(2).scalar(), 1) or (None, None)
    return (node.input(0), first, first + count) if isinstance(first, int) and isinstance(count, int) else None


def affine_form(b: Builder, value: Value, depth: int = 0) -> AffineForm | None:
    node = value.producer
    if node is None or value.rank != 2 or not isinstance(width := value.shape[1], int) or depth > _MAX_DEPTH:
        return None
    if (part := column_range(value)) is not None:
        whole = affine_form(b, part[0], depth + 1)
        return whole and whole.columns(b, *part[1:])
    if node.op == "linear" and all(operand.is_constant for operand in node.operands[1:]):
        return _product(b, node.input(0), node.input(1), node.optional_input(2))
    if node.op == "matmul" and node.input(1).is_constant and not node.attrs["transpose_x"]:
        weight = node.input(1) if node.attrs["transpose_y"] else b.transpose(node.input(1), perm=(1, 0))
        return _product(b, node.input(0), weight, None)
    return _sum(b, node, width, depth + 1) if node.op == "add" else None


def _sum(b: Builder, node: Node, width: int, depth: int) -> AffineForm | None:
    one, other = (_addend(b, operand, width, depth) for operand in node.operands)
    if one is None or other is None or one.weights.keys() & other.weights.keys():
        return None
    return AffineForm(one.weights | other.weights, b.add(one.bias, other.bias))


def _addend(b: Builder, value: Value, width: int, depth: int) -> AffineForm | None:
    if value.is_constant:
        is_row = value.size == 1 or value.size == value.shape[-1]
        return AffineForm({}, b.broadcast_to(b.flatten(value), [width])) if is_row else None
    return affine_form(b, value, depth) if value.shape[-1:] == (width,) else None


def _product(b: Builder, x: Value, weight: Value, bias: Value | None) -> AffineForm | None:
    joined = x.made_by("concat")
    sources = joined.operands if joined is not None and joined.attrs["axis"] == 1 else [x]
    widths = [width for source in sources if isinstance(width := source.shape[1], int)]
    if len(set(sources)) < len(sources) or len(widths) < len(sources):
        return None
    bounds = itertools.pairwise(itertools.accumulate(widths, initial=0))
    weights = {source: slice_axis(b, weight, 1, *pair) for source, pair in zip(sources, bounds, strict=True)}
    return AffineForm(weights, bias or b.broadcast_to(b.value(0, weight.dtype), [weight.shape[0]]))
