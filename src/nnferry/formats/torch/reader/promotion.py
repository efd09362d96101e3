"""PyTorch's type promotion. The IR never promotes, so operands are cast first."""

from __future__ import annotations

import functools

import numpy as np

from nnferry.formats.torch.reader.overloads import Sizes, Term
from nnferry.formats.torch.reader.values import Number
from nnferry.frontend.operands import require_at
from nnferry.ir import BOOL, FLOAT32, INT32, INT64, Builder, DType, Sym, Value, constant
from nnferry.support.record import Record

_CATEGORY = {"b": 0, "u": 1, "i": 1, "f": 2}
_DEFAULTS = (BOOL, INT64, FLOAT32)


class Copy(Record):
    """A result in memory of its own, from an operator that otherwise gives back its argument."""

    value: Value


def _wider(one: DType, other: DType) -> DType:
    if _CATEGORY[one.kind] != _CATEGORY[other.kind]:
        return max(one, other, key=lambda dtype: _CATEGORY[dtype.kind])
    return np.promote_types(one, other)


def _priority_and_type(term: Term) -> tuple[int, DType]:
    if isinstance(term, Value):
        return (0 if term.rank else 1), term.dtype
    if isinstance(term, Number):
        return 2, _DEFAULTS[_CATEGORY[term.value.dtype.kind]]
    if isinstance(term, bool):
        return 2, BOOL
    return 2, FLOAT32 if isinstance(term, float) else INT64


def result_type(*terms: Term) -> DType:
    """Tensors with axes decide. Those of rank 0, and then numbers, count only if they are of a higher kind."""
    ranked = list(map(_priority_and_type, terms))
    result: DType | None = None
    for priority in sorted({priority for priority, _ in ranked}):
        dtype = functools.reduce(_wider, (dtype for each, dtype in ranked if each == priority))
        result = dtype if result is None or _CATEGORY[dtype.kind] > _CATEGORY[result.kind] else result
    assert result is not None
    return result


def as_type(b: Builder, term: Term, dtype: DType | None) -> Value:
    dtype = dtype or result_type(term)
    if isinstance(term, Value | Number | Sym):
        return b.cast(b.value(term.value if isinstance(term, Number) else term), dtype=dtype)
    with np.errstate(all="ignore"):
        return constant(np.asarray(term, np.float64 if dtype.kind == "f" else None).astype(dtype))


def promote(b: Builder, *terms: Term) -> list[Value]:
    dtype = result_type(*terms)
    return [as_type(b, term, dtype) for term in terms]


def floats(b: Builder, *terms: Term) -> list[Value]:
    """For operators that compute on floats, whatever they are given."""
    dtype = result_type(*terms)
    return [as_type(b, term, dtype if dtype.kind == "f" else FLOAT32) for term in terms]


def floating(b: Builder, x: Term) -> Value:
    return floats(b, x)[0]


def countable(b: Builder, x: Value) -> Value:
    """The IR does no arithmetic on bools."""
    return b.cast(x, dtype=INT32) if x.dtype == BOOL else x


def accumulator(b: Builder, x: Value, dtype: DType | None) -> Value:
    """Sums and products of integers are int64."""
    return b.cast(x, dtype=dtype or (x.dtype if x.is_float else INT64))


def scaled(b: Builder, x: Value, factor: Term) -> Value:
    return x if factor == 1 else b.mul(x, as_type(b, factor, x.dtype))


def filled(b: Builder, shape: Sizes, term: Term, dtype: DType | None) -> Value:
    return b.broadcast_to(as_type(b, term, dtype), b.value(list(shape), INT64))


def assignable(b: Builder, new: Value, target: Value) -> Value:
    """What `target[...] = new` stores."""
    extra = range(max(new.rank - target.rank, 0))
    require_at(b, all(new.shape[axis] == 1 for axis in extra), f"cannot store {new.type} in {target.type}")
    new = b.squeeze(b.cast(new, dtype=target.dtype), axes=extra)
    return new if new.shape == target.shape else b.broadcast_to(new, list(target.shape))
