"""The experimental operators that early exporters wrote, and that ONNX dropped in 2019."""

from __future__ import annotations

import math

import numpy as np

from nnferry.formats.onnx.reader.elements import CODES, element_type
from nnferry.formats.onnx.reader.operands import expect_floats, expect_rank, size_operands
from nnferry.formats.onnx.reader.ops.slicing import strided_slice
from nnferry.formats.onnx.reader.table import Floats, Ints, reads
from nnferry.ir import FLOAT32, Builder, Value, dims, require
from nnferry.ir.types import same_size


@reads("ImageScaler")
def image_scaler(b: Builder, x: Value, *, scale: float = 1.0, bias: Floats = ()) -> Value:
    expect_floats(x)
    expect_rank(x, 4)
    if not bias:
        return b.mul(x, scale)
    same_size(x.shape[1], len(bias), "the numbers of channels and of biases")
    return b.add(b.mul(x, scale), np.array(bias, x.dtype).reshape(-1, 1, 1))


@reads("Scale")
def scaled(b: Builder, x: Value, *, scale: float = 1.0) -> Value:
    expect_floats(x)
    return b.mul(x, scale)


@reads("Affine")
def affine(b: Builder, x: Value, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return b.add(scaled(b, x, scale=alpha), beta)


@reads("ScaledTanh")
def scaled_tanh(b: Builder, x: Value, *, alpha: float, beta: float) -> Value:
    return b.mul(b.tanh(scaled(b, x, scale=beta)), alpha)


@reads("ParametricSoftplus")
def parametric_softplus(b: Builder, x: Value, *, alpha: float, beta: float) -> Value:
    return b.mul(b.softplus(scaled(b, x, scale=beta)), alpha)


@reads("Crop")
def crop(b: Builder, x: Value, *, border: Ints, scale: Ints = ()) -> Value:
    """The border is left, top, right and bottom. `scale` is a height and a width, and overrides the last two."""
    expect_rank(x, 4)
    require(len(border) == 4 and len(scale) in (0, 2), "it needs a border of 4 numbers, and a scale of 2 or none")
    left, top, right, bottom = border
    ends = [top + scale[0], left + scale[1]] if scale else [x.shape[2] - bottom, x.shape[3] - right]
    is_outside = any(dims.surely_le(size + 1, end) for size, end in zip(x.shape[2:], ends, strict=True))
    require(min(*border, *scale) >= 0 and not is_outside, f"the crop lies outside {x.type}")
    return b.slice(x, [top, left], ends, axes=[2, 3], steps=[1, 1])


@reads("DynamicSlice")
def dynamic_slice(b: Builder, x: Value, starts: Value, ends: Value, axes: Value | None) -> Value:
    return strided_slice(b, x, starts, ends, axes, None)


def _filled_shape(b: Builder, x: Value | None, shape: Ints, extra_shape: Ints, input_as_shape: int) -> list[object]:
    if x is None:
        return [*shape]
    return [*(size_operands(b, x, "the shape") if input_as_shape else x.shape), *extra_shape]


@reads("ConstantFill")
def constant_fill(
    b: Builder,
    x: Value | None,
    *,
    dtype: int = CODES["FLOAT"],
    value: float = 0.0,
    shape: Ints = (),
    extra_shape: Ints = (),
    input_as_shape: int = 0,
) -> Value:
    kind = element_type(dtype)
    require(isinstance(kind, np.dtype), "it fills only with plain numbers")
    assert isinstance(kind, np.dtype)
    return b.broadcast_to(
        b.cast(b.value(float(value)), dtype=kind), _filled_shape(b, x, shape, extra_shape, input_as_shape)
    )


@reads("GivenTensorFill")
def given_tensor_fill(
    b: Builder, x: Value | None, *, values: Floats, shape: Ints = (), extra_shape: Ints = (), input_as_shape: int = 0
) -> Value:
    require(x is not None or math.prod(shape) == len(values), f"{len(values)} values do not fill {list(shape)}")
    return b.reshape(np.array(values, FLOAT32), _filled_shape(b, x, shape, extra_shape, input_as_shape))
