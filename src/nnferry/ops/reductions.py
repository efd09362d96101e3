"""Reductions and running totals. A reduced axis stays, with size 1: squeeze it to drop it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from nnferry.ir import INT32, INT64, Array, AxisRule, Builder, Op, OpName, Shape, TensorType, Value, dims, op, require
from nnferry.ops.elementwise import BOOLS, NUMBERS, check_operands
from nnferry.ops.loops import doubling
from nnferry.ops.slicing import flip, prepend, slice_axis


def _reduced(x: Value, axes: tuple[int, ...]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))


def _reduction(name: str, kinds: str, function: Callable[..., Any], symbolic: Callable[..., Any] | None = None) -> Op:
    @op(name, axis_rule=AxisRule(), reduces=True)
    def declared(x: Value, *, axes: tuple[int, ...]) -> TensorType:
        check_operands(kinds, x)
        return TensorType(x.dtype, _reduced(x, axes))

    @declared.propagate_values
    def _(x: Value, *, axes: tuple[int, ...]) -> Any:
        if symbolic is None or x.tracked is None or x.is_float or len(axes) < x.rank:
            return None
        elements = x.elements()
        return None if any(element is None for element in elements) else functools.reduce(symbolic, elements)

    declared.reference(lambda x, *, axes: function(x, axis=axes, keepdims=True))
    declared.identity_when(lambda x, *, axes: all(x.shape[axis] == 1 for axis in axes))
    return declared


def extreme_value(dtype: Any, highest: bool) -> Any:
    if dtype.kind == "f":
        return np.inf if highest else -np.inf
    return np.iinfo(dtype).max if highest else np.iinfo(dtype).min


reduce_sum = _reduction("reduce_sum", NUMBERS, np.sum, lambda x, y: x + y)
reduce_prod = _reduction("reduce_prod", NUMBERS, np.prod, lambda x, y: x * y)
reduce_mean = _reduction("reduce_mean", NUMBERS, np.mean)  # integers truncate
reduce_max = _reduction(
    "reduce_max", NUMBERS, lambda x, **k: x.max(initial=extreme_value(x.dtype, False), **k), dims.maximum
)
reduce_min = _reduction(
    "reduce_min", NUMBERS, lambda x, **k: x.min(initial=extreme_value(x.dtype, True), **k), dims.minimum
)
reduce_any = _reduction("reduce_any", BOOLS, np.any)
reduce_all = _reduction("reduce_all", BOOLS, np.all)

reduce_any.expansion(lambda b, x, *, axes: b.greater(b.reduce_sum(b.cast(x, dtype=INT32), axes=axes), 0))
reduce_all.expansion(lambda b, x, *, axes: b.logical_not(b.reduce_any(b.logical_not(x), axes=axes)))


@reduce_mean.expansion
def _(b: Builder, x: Value, *, axes: tuple[int, ...]) -> Value:
    return b.div(b.reduce_sum(x, axes=axes), dims.product(x.shape[axis] for axis in axes))


def reverse_order(b: Builder, x: Value) -> Value:
    """A one-to-one map that turns the order around and undoes itself. Negation overflows on integers."""
    return b.neg(x) if x.is_float else b.bit_not(x)


reduce_min.expansion(lambda b, x, *, axes: reverse_order(b, b.reduce_max(reverse_order(b, x), axes=axes)))


def _position(name: str, function: Callable[..., Any]) -> Op:
    @op(name, axis_rule=AxisRule())
    def declared(x: Value, *, axis: int) -> TensorType:
        """The first of equal extremes wins."""
        check_operands(NUMBERS, x)
        return TensorType(INT64, _reduced(x, (axis,)))

    @declared.reference
    def reference(x: Array, *, axis: int) -> Any:
        require(x.shape[axis], "an empty axis has no largest or smallest element")
        return function(x, axis=axis, keepdims=True)

    return declared


arg_max = _position("arg_max", np.argmax)
arg_min = _position("arg_min", np.argmin)

arg_min.expansion(lambda b, x, *, axis: b.arg_max(reverse_order(b, x), axis=axis))


@arg_max.expansion
def _(b: Builder, x: Value, *, axis: int) -> Value:
    positions = b.cast(b.range(0, x.shape[axis], 1), dtype=INT32)
    positions = b.unsqueeze(positions, axes=range(1, x.rank - axis))
    candidates = b.where(b.equal(x, b.reduce_max(x, axes=[axis])), positions, x.shape[axis] - 1)
    return b.cast(b.reduce_min(candidates, axes=[axis]), dtype=INT64)


def shifted_pairs(b: Builder, x: Value, axis: int, distance: Value) -> tuple[Value, Value, Value]:
    """x[:distance], x[:-distance] and x[distance:] along an axis."""
    bounds = (None, distance), (None, b.neg(distance)), (distance, None)
    head, earlier, later = (slice_axis(b, x, axis, *pair) for pair in bounds)
    return head, earlier, later


def _running(name: OpName, function: Callable[..., Any], combine: OpName, neutral: int) -> Op:
    @op(name, axis_rule=AxisRule())
    def declared(x: Value, *, axis: int, exclusive: bool = False, reverse: bool = False) -> TensorType:
        check_operands(NUMBERS, x)
        return x.type.with_dtype(x.dtype)

    @declared.reference
    def _(x: Array, *, axis: int, exclusive: bool, reverse: bool) -> Array:
        x = np.flip(x, axis) if reverse else x
        if exclusive:
            x = np.delete(np.insert(x, 0, neutral, axis), -1, axis)
        totals: Array = function(x, axis=axis, dtype=x.dtype)
        return np.flip(totals, axis) if reverse else totals

    @declared.expansion
    def _(b: Builder, x: Value, *, axis: int, exclusive: bool, reverse: bool) -> Value:
        """Hillis and Steele's scan. A triangular matrix would be quadratic, and spread infinities backwards."""
        if reverse:
            return flip(b, b.apply(name, flip(b, x, [axis]), axis=axis, exclusive=exclusive)[0], [axis])
        if exclusive:
            return b.apply(name, slice_axis(b, prepend(b, x, axis, neutral), axis, None, -1), axis=axis)[0]

        def step(b: Builder, distance: Value, carried: list[Value]) -> list[Value]:
            head, earlier, later = shifted_pairs(b, carried[0], axis, distance)
            return [b.concat(head, b.apply(combine, earlier, later)[0], axis=axis)]

        return doubling(b, x.shape[axis], [x], step)[0]

    return declared


cumsum = _running("cumsum", np.cumsum, "add", 0)
cumprod = _running("cumprod", np.cumprod, "mul", 1)
