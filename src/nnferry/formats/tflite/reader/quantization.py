"""The boundary of a quantised operator: dequantize its inputs, compute in float, and quantize its results."""

from __future__ import annotations

import numpy as np

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.tflite.reader.tensors import Tensor
from nnferry.ir import FLOAT32, INT8, UINT8, Array, Builder, Quantization, Value, require


def real(b: Builder, value: Value, tensor: Tensor) -> Value:
    """The numbers that a tensor's stored elements stand for."""
    return value if tensor.quant is None else b.dequantize(value, params=tensor.quant)


def stored(b: Builder, value: Value, tensor: Tensor) -> Value:
    """An operator's result, as the tensor holds it."""
    if value.is_float and tensor.quant is not None:
        require(tensor.quant.scale.all(), f"its result {tensor.name} has a scale of 0")
        return b.quantize(b.cast(value, dtype=FLOAT32), params=tensor.quant, dtype=tensor.dtype)
    if value.dtype != tensor.dtype:
        raise UnsupportedError(f"a {value.dtype} result that is declared as {tensor.kind}, with no scale")
    if tensor.bits is not None and tensor.quant is None and not value.is_constant:
        raise UnsupportedError(f"results of type {tensor.kind}")
    return value


def one_scale(tensor: Tensor) -> tuple[float, int]:
    """The scale and the zero point, for a kernel that takes just one of each."""
    quant = tensor.quant
    if quant is None or quant.axis is not None:
        raise InvalidModelError(f"the tensor {tensor.name} needs exactly one scale")
    return float(quant.scale), int(quant.zero_point)


def scaled(b: Builder, integers: Value, scale: Array | float) -> Value:
    """Integers times a scale that the kernel derives, whatever their tensor declares. A vector scales the rows."""
    scale = np.asarray(scale, FLOAT32)
    params = Quantization(scale, np.zeros_like(scale, integers.dtype), 0 if scale.ndim else None)
    return b.dequantize(integers, params=params)


def hybrid_weights(b: Builder, value: Value, tensor: Tensor) -> Value:
    """Integer weights that meet float data. The first converters labelled their signed bytes as uint8."""
    assert tensor.quant is not None
    params = tensor.quant._replace(dynamic=not (tensor.quant.block_size or tensor.quant.bits))
    if not params.dynamic:
        b.note(
            "LiteRT rounds the activations of hybrid layers to 8 bits as it runs; with narrow weights, they stay float"
        )
    if value.dtype == UINT8 and not params.zero_point.any():
        value, params = b.cast(value, dtype=INT8), params._replace(zero_point=params.zero_point.astype(INT8))
    return b.dequantize(value, params=params)


def copies_as_stored(source: Tensor, value: Value, result: Tensor) -> bool:
    """Whether to move the integers themselves, as the runtime does, because floats would not come back the same.

    A constant is moved as integers too, so that a lookup never dequantises a whole table.
    """
    is_per_tensor = source.quant is not None and source.quant.axis is None
    return is_per_tensor and (source.quant != result.quant or value.is_constant)


def real_bias(b: Builder, bias: Value | None, x: Value, weight: Value) -> Value | None:
    """A vector. An integer bias with no scale of its own has the product of the data's and the weights'."""
    if bias is None or bias.size == 0:
        return None
    bias = b.flatten(bias)
    sources = [node.attrs["params"] for value in (x, weight) if (node := value.made_by("dequantize"))]
    if bias.is_float or len(sources) < 2 or None in sources:
        return bias
    require(sources[0].axis is None and not sources[1].block_size, "its bias has no scale")
    return scaled(b, bias, sources[0].scale * sources[1].scale)
