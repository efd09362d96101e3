"""What can be known about an op's results without running the model: constants and shape arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from nnferry.ir import dims
from nnferry.ir.graph import TRACKED_ELEMENTS, Attributes, Value
from nnferry.ir.op import Op
from nnferry.ir.op_names import OpName
from nnferry.ir.types import Array, TensorType
from nnferry.ir.weights import Weights

_EAGER_ELEMENTS = 1 << 12  # larger results are computed only when they are written
_GROWTH_ELEMENTS = 1 << 18  # folding may enlarge a tensor up to here; beyond, the file would swell
_DEEPEST_RECIPE = 40


def identity_key(value: Value | None) -> object:
    """Equal for values that are surely equal: small constants by content, all else by identity."""
    if value is not None and value.weights is not None and value.weights.size <= TRACKED_ELEMENTS:
        return value.type, value.array().tobytes()
    return value


def fold_constants(
    op: Op,
    operands: Sequence[Value | None],
    attrs: Attributes,
    types: Sequence[TensorType],
    evaluate: Callable[[OpName, Sequence[Any], Attributes], list[Array]],
    eager: bool,
) -> list[Value] | None:
    """The results as constants, if every operand is one. `eager` computes them now, whatever their size."""
    sources = []
    for value in filter(None, operands):
        if value.weights is None:
            return None
        sources.append(value.weights)
    if not eager and not (op.foldable and (op.evaluate or op.expand)):
        return None

    def compute() -> list[Array]:
        return evaluate(op.name, [None if value is None else value.array() for value in operands], attrs)

    if eager or not all(result.is_static for result in types):
        return _computed(compute, types)
    read = sum(source.size for source in sources)
    written = sum(math.prod(t.static_shape) for t in types)
    if written > max(read, _GROWTH_ELEMENTS):
        return None
    if written <= TRACKED_ELEMENTS:
        return _computed(compute, types)

    # Weights that several nodes share must stay shared when each node transforms them alike.
    first = next(filter(None, operands))
    key = (op.name, *map(identity_key, operands), *attrs.items())
    first.derived = first.derived or {}
    if key not in first.derived:
        depth = 1 + max(source.depth for source in sources)
        is_deferred = max(read, written) > _EAGER_ELEMENTS and depth <= _DEEPEST_RECIPE
        if is_deferred and op.reshapes and sources[0].depth and types[0].shape[:1] == first.shape[:1]:
            first.derived[key] = [_reshaped_rows(sources[0], types[0])]
        else:
            first.derived[key] = _deferred(compute, types, depth) if is_deferred else _computed(compute, types)
        if op.reshapes and (weights := first.derived[key][0].weights):
            weights.reshaped = sources[0].reshaped or sources[0]
    return first.derived[key]


def _computed(compute: Callable[[], list[Array]], types: Sequence[TensorType]) -> list[Value]:
    return list(map(_realized, compute(), types))


def _deferred(compute: Callable[[], list[Array]], types: Sequence[TensorType], depth: int) -> list[Value]:
    def result_at(index: int) -> Array:
        return compute()[index]

    return [
        Value(result, weights=Weights(result.static_shape, result.dtype, partial(result_at, index), depth))
        for index, result in enumerate(types)
    ]


def _reshaped_rows(source: Weights, result: TensorType) -> Value:
    shape = result.static_shape
    return Value(result, weights=source.mapped(lambda rows, _: rows.reshape(-1, *shape[1:]), result.dtype, shape))


def _realized(array: Array, type: TensorType) -> Value:
    with np.errstate(all="ignore"):
        array = np.asarray(array, type.dtype)
    return Value(TensorType(type.dtype, array.shape, type.quant), weights=Weights.of(array))


def is_small(type: TensorType) -> bool:
    return len(type.shape) <= 2 and type.is_static and math.prod(type.static_shape) <= TRACKED_ELEMENTS


def contents_or_unknown(value: Value) -> Array:
    contents = value.contents()
    if contents is not None:
        return contents
    return np.full([size if isinstance(size, int) else 1 for size in value.shape], None, object)  # 1 broadcasts


def track_contents(op: Op, operands: Sequence[Value | None], attrs: Attributes, result: TensorType) -> Array | None:
    """What is known of a small result's elements, if anything."""
    if not is_small(result):
        return None
    if op.track is not None:
        contents = op.track(*operands, **attrs)
    elif op.moves_data and op.evaluate is not None:
        arrays = _movable(op, operands)
        contents = None if arrays is None else op.evaluate(*arrays, **attrs)
    else:
        return None
    if contents is None:
        return None
    flat = contents.flat if isinstance(contents, np.ndarray) else [contents]
    elements = [None if dims.is_unwieldy(element) else element for element in flat]
    if all(element is None for element in elements):
        return None
    return np.array(elements, object).reshape(result.static_shape)


def _movable(op: Op, operands: Sequence[Value | None]) -> list[Array] | None:
    arrays = []
    for position, value in enumerate(operands):
        if value is None:
            return None
        if position in op.index_operands and value.is_constant:
            arrays.append(value.array())
        elif position not in op.index_operands and is_small(value.type):
            arrays.append(contents_or_unknown(value))
        else:
            return None
    return arrays


def constant_from_contents(contents: Array | None, type: TensorType) -> Value | None:
    if contents is None or any(element is None or isinstance(element, dims.Sym) for element in contents.flat):
        return None
    return _realized(np.array(contents.tolist()).reshape(contents.shape), type)
