"""The boundary between real and quantised values.

A quantised model is an ordinary float graph with these two ops around what runs on integers. A writer fuses
dequantize -> op -> quantize into an integer kernel where it has one; anywhere else the expansions are exact.
Compressed weights are dequantize(constant), which is never folded.
"""

from __future__ import annotations

import numpy as np

from nnferry.ir import (
    FLOAT16,
    FLOAT32,
    INT32,
    UINT8,
    Array,
    AxisRule,
    Builder,
    DType,
    Graph,
    Quantization,
    TensorType,
    Value,
    Weights,
    dims,
    op,
    require,
)
from nnferry.ir.weights import Rows
from nnferry.ops.elementwise import ELEMENTWISE, FLOATS, INTEGERS, check_operands

_PER_TENSOR = AxisRule(when=lambda node: node.attrs["params"] is None or node.attrs["params"].axis is None)


def integer_range(dtype: DType, bits: int | None = None) -> tuple[int, int]:
    bits = bits or 8 * dtype.itemsize
    return (0, 2**bits - 1) if dtype.kind == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def _check(x: Value, params: Quantization) -> None:
    expected: list[object] = []
    if params.axis is not None:
        require(0 <= params.axis < x.rank, f"cannot quantise along axis {params.axis} of {x.type}")
        size = x.shape[params.axis]
        expected = [size]
        if params.block_size:
            expected = [*x.shape[: params.axis], dims.ceil_div(size, params.block_size), *x.shape[params.axis + 1 :]]
    found = params.scale.shape
    fits = len(found) == len(expected) and all(
        a == b or not isinstance(b, int) for a, b in zip(found, expected, strict=True)
    )
    require(fits and params.zero_point.shape == found, f"scales of shape {list(found)} do not fit {x.type}")


def spread(params: Quantization, values: Array, shape: tuple[object, ...]) -> Array:
    """The scales or zero points, shaped to broadcast against the tensor."""
    if params.axis is None:
        return values
    if params.block_size is None:
        return values.reshape(-1, *[1] * (len(shape) - params.axis - 1))
    size = shape[params.axis]
    count = size if isinstance(size, int) else values.shape[params.axis] * params.block_size
    return np.take(values, np.arange(count) // params.block_size, params.axis)


@op("quantize", axis_rule=_PER_TENSOR)
def quantize(x: Value, *, params: Quantization, dtype: DType) -> TensorType:
    """round(x / scale) + zero_point, halves to even, saturated."""
    check_operands(FLOATS, x)
    _check(x, params)
    return TensorType(np.dtype(dtype), x.shape, params)


def _steps(x: Array, params: Quantization, dtype: DType) -> Array:
    scale, zero = (spread(params, values, x.shape).astype(x.dtype) for values in (params.scale, params.zero_point))
    low, high = integer_range(np.dtype(dtype), params.bits)
    steps: Array = np.clip(np.rint(x / scale) + zero, float(low), float(high))
    return steps


quantize.reference(lambda x, *, params, dtype: _steps(x, params, dtype).astype(dtype))


@quantize.expansion
def _(b: Builder, x: Value, *, params: Quantization, dtype: DType) -> Value:
    scale, zero = (spread(params, values, x.shape).astype(x.dtype) for values in (params.scale, params.zero_point))
    low, high = integer_range(np.dtype(dtype), params.bits)
    return b.cast(b.clip(b.add(b.round(b.div(x, scale)), zero), low=float(low), high=float(high)), dtype=dtype)


@op("dequantize", axis_rule=_PER_TENSOR, foldable=False)
def dequantize(x: Value, *, params: Quantization | None = None) -> TensorType:
    """(x - zero_point) * scale, in float32. Without parameters, it widens float16 weights."""
    if params is None:
        require(x.dtype == FLOAT16, f"{x.type} needs quantisation parameters")
    else:
        check_operands(INTEGERS, x)
        _check(x, params)
    return TensorType(FLOAT32, x.shape)


@dequantize.reference
def real_numbers(x: Array, *, params: Quantization | None) -> Array:
    if params is None:
        return x.astype(FLOAT32)
    shape = x.shape
    scale = params.scale
    zero = params.zero_point
    if params.axis is not None and params.block_size and shape[params.axis] % params.block_size == 0:
        x = x.reshape(*shape[: params.axis], -1, params.block_size, *shape[params.axis + 1 :])
        scale = np.expand_dims(scale, params.axis + 1)
        zero = np.expand_dims(zero, params.axis + 1)
    else:
        scale = spread(params, scale, shape)
        zero = spread(params, zero, shape)
    real = np.array(x if x.itemsize < 4 else x.astype(np.int64) - zero, FLOAT32, order="C")
    if x.itemsize < 4 and zero.any():
        real -= zero
    real *= scale.astype(FLOAT32, copy=False)
    return real.reshape(shape)


@dequantize.expansion
def _(b: Builder, x: Value, *, params: Quantization | None) -> Value:
    if params is None:
        return b.cast(x, dtype=FLOAT32)
    if params.zero_point.dtype.kind == "f":
        x = b.sub(b.cast(x, dtype=FLOAT32), spread(params, params.zero_point, x.shape).astype(FLOAT32))
    elif params.zero_point.any():
        x = b.sub(b.cast(x, dtype=INT32), spread(params, params.zero_point, x.shape).astype(INT32))
    return b.mul(b.cast(x, dtype=FLOAT32), spread(params, params.scale, x.shape).astype(FLOAT32))


@op("fake_quantize", axis_rule=ELEMENTWISE)
def fake_quantize(x: Value, *, qparams: Quantization) -> TensorType:
    """`quantize` and `dequantize` in one, for one scale and the 8-bit type of the zero point. Writers introduce it."""
    require(x.dtype == FLOAT32, f"cannot quantise {x.type}")
    return TensorType(FLOAT32, x.shape)


@fake_quantize.expansion
def _(b: Builder, x: Value, *, qparams: Quantization) -> Value:
    low, high = (float(limit - int(qparams.zero_point)) for limit in integer_range(qparams.zero_point.dtype))
    return b.mul(b.clip(b.round(b.div(x, qparams.scale)), low=low, high=high), qparams.scale)


@op("requantize", foldable=False)
def requantize(x: Value, *, qparams: Quantization | None) -> TensorType:
    """The edge of an integer region (backend/int8/regions.py). The result is kept with these qparams, or as floats."""
    return TensorType(FLOAT32, x.shape, qparams)


@requantize.expansion
def _(b: Builder, x: Value, *, qparams: Quantization | None) -> Value:
    return x if qparams is None else b.fake_quantize(x, qparams=qparams)


def is_stored(value: Value) -> bool:
    """Is this a constant, plain or compressed?"""
    node = value.made_by("dequantize")
    return value.is_constant or (node is not None and node.input(0).is_constant)


def stored_form(value: Value | None) -> tuple[Value, Quantization | None] | None:
    """A compressed constant's data, and its scales unless it is float16."""
    node = value and value.made_by("dequantize")
    return (node.input(0), node.attrs["params"]) if node and node.input(0).is_constant else None


def is_centered(data: Value, params: Quantization) -> bool:
    """Whether the zero points are all 0 once the integers are made signed."""
    middle = 2 ** ((params.bits or 8) - 1) if data.dtype == UINT8 else 0
    return bool((params.zero_point == middle).all())


def is_dynamic(weight: Value) -> bool:
    params = (stored_form(weight) or (None, None))[1]
    return params is not None and params.dynamic


def make_dynamic(graph: Graph) -> None:
    """The stored weights of every convolution without groups."""
    for node in graph.all_nodes():
        weights = node.input(1).made_by("dequantize") if node.op == "conv" and node.attrs["groups"] == 1 else None
        if weights and weights.attrs["params"] and is_stored(weights.output):
            weights.attrs = {"params": weights.attrs["params"]._replace(dynamic=True)}


def real_weights(value: Value) -> Weights:
    """A recipe for the numbers that a plain or compressed constant stands for."""
    if (stored := stored_form(value)) is None:
        assert value.weights is not None, f"{value} is not constant"
        return value.weights
    data, params = stored
    assert data.weights is not None
    return dequantized(data.weights, params)


def dequantized(integers: Weights, params: Quantization | None) -> Weights:
    if not integers.shape or (params is not None and params.block_size and params.axis == 0):
        return Weights(integers.shape, FLOAT32, lambda: real_numbers(integers.load(), params=params), depth=1)

    def real_rows(rows: Array, index: Rows) -> Array:
        if params is None or not (params.block_size or params.axis == 0):
            return real_numbers(rows, params=params)
        return real_numbers(
            rows, params=params._replace(scale=params.scale[index], zero_point=params.zero_point[index])
        )

    return integers.mapped(real_rows, FLOAT32)


def integer_bias(bias: Array, scale: Array) -> Array | None:
    """The bias in steps of a layer's sums, if those fit int32."""
    with np.errstate(all="ignore"):
        steps = np.rint(bias.astype(np.float64) / scale)
    return steps.astype(INT32) if (np.abs(steps) < 2**31).all() else None
