"""Einstein summation, as sums, products and matrix products."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from nnferry.frontend.operands import same_size_at
from nnferry.ir import Builder, Dim, ShapeError, Value, dims, require
from nnferry.ops.movement import reshape_to
from nnferry.ops.slicing import slice_axis

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Term(NamedTuple):
    value: Value
    labels: list[str]  # one for each axis

    def sizes(self, labels: Sequence[str]) -> list[Dim]:
        return [self.value.shape[self.labels.index(label)] for label in labels]


def einsum(b: Builder, equation: str, operands: Sequence[Value]) -> Value:
    """NumPy's einsum. Operands are contracted from left to right."""
    try:
        inputs, output = _parse(equation, operands)
    except ShapeError as error:
        raise error.at(b.source or "einsum") from None
    terms = [_diagonals(b, _Term(*pair)) for pair in zip(operands, inputs, strict=True)]
    result, *rest = _without_broadcast_axes(b, terms)
    while rest:
        other, *rest = rest
        result = _product(b, result, other, [*output, *(label for term in rest for label in term.labels)])
    return _arranged(b, _summed(b, result, output), output)


def _parse(equation: str, operands: Sequence[Value]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand and of the result. An ellipsis's axes are numbered from the right."""
    what = f"the equation {equation!r}"
    left, arrow, right = "".join(equation.split()).partition("->")
    texts = left.split(",")
    require(len(texts) == len(operands), f"{what} takes {len(texts)} operands, not {len(operands)}")

    def labels(text: str, hidden: int) -> list[str]:
        match = _TERM.fullmatch(text)
        require(match, f"{what} is malformed at {text!r}")
        assert match
        before, ellipsis, after = match.groups()
        numbered = map(str, reversed(range(hidden))) if ellipsis else ()
        return [*before, *numbered, *after]

    hidden = [x.rank - len(labels(text, 0)) for text, x in zip(texts, operands, strict=True)]
    inputs = list(map(labels, texts, hidden))
    for text, given, x in zip(texts, inputs, operands, strict=True):
        require(len(given) == x.rank, f"{what} gives {text!r} to an operand of rank {x.rank}")
    counts = Counter(label for given in inputs for label in given)
    implicit = "..." + "".join(sorted(label for label, count in counts.items() if count == 1 and label.isalpha()))
    output = labels(right if arrow else implicit, max(hidden))
    require(len(set(output) & set(counts)) == len(output), f"{what} repeats or invents a label in its result")
    return inputs, output


def _arranged(b: Builder, term: _Term, labels: Sequence[str]) -> Value:
    """The term with its axes in this order, and an axis of size 1 for each label that it lacks."""
    x = b.transpose(term.value, perm=[term.labels.index(label) for label in labels if label in term.labels])
    return b.unsqueeze(x, axes=[axis for axis, label in enumerate(labels) if label not in term.labels])


def _diagonals(b: Builder, term: _Term) -> _Term:
    while repeated := [label for label in term.labels if term.labels.count(label) > 1]:
        first, second, *_ = (axis for axis, label in enumerate(term.labels) if label == repeated[0])
        x, labels = term
        size = same_size_at(b, x.shape[first], x.shape[second], f"the sizes of the axes labelled {repeated[0]}")
        perm = [axis for axis in range(x.rank) if axis != second]
        labels = [labels[axis] for axis in perm]
        shape = [x.shape[axis] for axis in perm]
        perm.insert(first + 1, second)
        merged = reshape_to(b, b.transpose(x, perm=perm), [*shape[:first], size * size, *shape[first + 1 :]])
        if isinstance(size, int):
            term = _Term(slice_axis(b, merged, first, step=size + 1), labels)
        else:
            term = _Term(b.gather(merged, b.mul(b.range(0, size, 1), size + 1), axis=first), labels)
    return term


def _without_broadcast_axes(b: Builder, terms: Sequence[_Term]) -> list[_Term]:
    """An axis of size 1 that meets a longer one might as well be absent."""
    long = {label for x, labels in terms for label, size in zip(labels, x.shape, strict=True) if size != 1}
    results = []
    for x, labels in terms:
        axes = [axis for axis, label in enumerate(labels) if x.shape[axis] == 1 and label in long]
        results.append(_Term(b.squeeze(x, axes=axes), [label for axis, label in enumerate(labels) if axis not in axes]))
    return results


def _summed(b: Builder, term: _Term, kept: Collection[str]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    total = b.squeeze(b.reduce_sum(term.value, axes=axes), axes=axes)
    return _Term(total, [label for label in term.labels if label in kept])


def _product(b: Builder, x: _Term, y: _Term, wanted: Sequence[str]) -> _Term:
    """Multiply two terms and sum over the labels that are not wanted. `wanted` also hints at a good order."""
    needed_by_x = {*wanted, *x.labels}
    x = _summed(b, x, {*wanted, *y.labels})
    y = _summed(b, y, needed_by_x)
    if all(label in wanted for label in x.labels):
        labels = [label for label in dict.fromkeys(wanted) if label in x.labels or label in y.labels]
        return _Term(b.mul(_arranged(b, x, labels), _arranged(b, y, labels)), labels)
    first_free = next((label for label in wanted if (label in x.labels) != (label in y.labels)), None)
    if not y.value.is_constant and (x.value.is_constant or first_free in y.labels):
        x, y = y, x  # weights go on the right; otherwise, whichever order saves transposing the result
    return _matrix_product(b, x, y, wanted)


def _matrix_product(b: Builder, x: _Term, y: _Term, wanted: Sequence[str]) -> _Term:
    """One matmul, over the shared labels that are not wanted. Those that are wanted are its batch."""
    batch = [label for label in x.labels if label in y.labels and label in wanted]
    inner = [label for label in x.labels if label not in wanted]
    rows = [label for label in x.labels if label not in y.labels]
    columns = [label for label in y.labels if label not in x.labels]
    for label, one, other in zip(inner, x.sizes(inner), y.sizes(inner), strict=True):
        same_size_at(b, one, other, f"the sizes of the axes labelled {label}")

    transpose_x = bool(rows) and x.labels == batch + inner + rows
    transpose_y = bool(columns) and y.labels == batch + columns + inner
    row_groups = [rows] if batch or transpose_x or not rows else [[label] for label in rows]
    left = _grouped(b, x, batch, [inner, *row_groups] if transpose_x else [*row_groups, inner])
    right = _grouped(b, y, batch, [columns, inner] if transpose_y else [inner, columns])
    product = b.matmul(left, right, transpose_x=transpose_x, transpose_y=transpose_y)
    shape = [*product.shape[: len(batch)], *x.sizes(rows), *y.sizes(columns)]
    return _Term(reshape_to(b, product, shape), batch + rows + columns)


def _grouped(b: Builder, term: _Term, batch: list[str], groups: Sequence[list[str]]) -> Value:
    """The batch axes, and then one axis for each group of labels."""
    x = _arranged(b, term, [*batch, *(label for group in groups for label in group)])
    return reshape_to(b, x, [*term.sizes(batch), *(dims.product(term.sizes(group)) for group in groups)])
