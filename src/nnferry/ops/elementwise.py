"""What all elementwise ops share, and the three that have no family: identity, cast and where."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nnferry.ir import BOOL, Array, AxisRule, Builder, DType, Op, ShapeError, Sym, TensorType, Value, op
from nnferry.ir.folding import contents_or_unknown
from nnferry.ir.types import broadcast_shapes

ELEMENTWISE = AxisRule(operands=None)

# Sets of NumPy kind codes.
FLOATS = "f"
INTEGERS = "iu"
NUMBERS = "fiu"
BOOLS = "b"
ANY = "fiub"

SymbolicRule = Callable[..., Any]


def check_operands(kinds: str, *operands: Value) -> None:
    """The IR never promotes: readers cast first."""
    dtype = operands[0].dtype
    for value in operands:
        if value.dtype != dtype or dtype.kind not in kinds:
            raise ShapeError(f"cannot take operands of type {' and '.join(each.dtype.name for each in operands)}")


def track_elementwise(target: Op, symbolic: SymbolicRule | None = None) -> None:
    """Follow small tensors element by element; `symbolic` handles integer elements that are symbolic sizes."""

    def contents(*operands: Value, **attrs: Any) -> Array | None:
        if all(value.tracked is None for value in operands):
            return None

        def element(*items: Any) -> Any:
            if any(item is None for item in items):
                return None
            if any(isinstance(item, Sym) for item in items):
                return symbolic(*items) if symbolic and not operands[0].is_float else None
            assert target.evaluate is not None
            arrays = [np.asarray(item, value.dtype) for item, value in zip(items, operands, strict=True)]
            with np.errstate(all="ignore"):
                return np.asarray(target.evaluate(*arrays, **attrs)).item()

        return np.asarray(np.frompyfunc(element, len(operands), 1)(*map(contents_or_unknown, operands)), object)

    target.propagate_values(contents)


def unary(
    name: str,
    kinds: str,
    reference: Callable[..., Any],
    result: DType | None = None,
    symbolic: SymbolicRule | None = None,
) -> Op:
    @op(name, axis_rule=ELEMENTWISE, evaluate=reference)
    def declared(x: Value) -> TensorType:
        check_operands(kinds, x)
        return x.type.with_dtype(result or x.dtype)

    track_elementwise(declared, symbolic)
    return declared


def binary(
    name: str,
    kinds: str,
    reference: Callable[..., Any],
    result: DType | None = None,
    symbolic: SymbolicRule | None = None,
) -> Op:
    @op(name, axis_rule=ELEMENTWISE, evaluate=reference)
    def declared(x: Value, y: Value) -> TensorType:
        check_operands(kinds, x, y)
        return TensorType(result or x.dtype, broadcast_shapes(x.shape, y.shape))

    track_elementwise(declared, symbolic)
    return declared


@op("identity", foldable=False, evaluate=lambda x: x)
def identity(x: Value) -> TensorType:
    """A real copy. Only outputs need one: an output that is also an input, a constant or another output."""
    return x.type


@op("cast", axis_rule=ELEMENTWISE)
def cast(x: Value, *, dtype: DType) -> TensorType:
    """Floats truncate towards zero, integers wrap, and anything but zero is true."""
    return x.type.with_dtype(np.dtype(dtype))


cast.reference(lambda x, *, dtype: x.astype(dtype))
cast.identity_when(lambda x, *, dtype: x.dtype == dtype)


@cast.propagate_values
def _(x: Value, *, dtype: DType) -> Array | None:
    def element(item: Any) -> Any:
        if isinstance(item, Sym):
            return item if np.dtype(dtype).itemsize >= 4 else None
        with np.errstate(all="ignore"):
            return None if item is None else np.asarray(item, x.dtype).astype(dtype).item()

    return None if x.tracked is None else np.asarray(np.frompyfunc(element, 1, 1)(x.tracked), object)


@op("where", axis_rule=ELEMENTWISE, index_operands=(0,), evaluate=np.where)
def where(condition: Value, x: Value, y: Value) -> TensorType:
    check_operands(BOOLS, condition)
    check_operands(ANY, x, y)
    return TensorType(x.dtype, broadcast_shapes(condition.shape, x.shape, y.shape))


@where.propagate_values
def _(condition: Value, x: Value, y: Value) -> Array:
    def element(flag: Any, one: Any, other: Any) -> Any:
        if flag is None:
            return one if one == other else None
        return one if flag else other

    return np.asarray(np.frompyfunc(element, 3, 1)(*map(contents_or_unknown, (condition, x, y))), object)


@where.expansion
def _(b: Builder, condition: Value, x: Value, y: Value) -> Value | None:
    if x.dtype != BOOL:
        return None
    return b.logical_or(b.logical_and(condition, x), b.logical_and(b.logical_not(condition), y))
