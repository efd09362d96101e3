"""Activations, arithmetic and normalisation without weights."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from nnferry.errors import UnsupportedError
from nnferry.formats.caffe.reader.table import reads
from nnferry.frontend.composites.pooling import local_response_norm
from nnferry.ir import FLOAT32, Builder, Value, dims, require
from nnferry.ir.types import normalize_axis, same_size
from nnferry.ops.movement import reshape_to, stack

reads("AbsVal")(lambda b, x: b.abs(x))
reads("BNLL")(lambda b, x: b.softplus(x))
reads("Sigmoid", param="sigmoid_param")(lambda b, x: b.sigmoid(x))
reads("TanH", param="tanh_param")(lambda b, x: b.tanh(x))
reads("ELU", param="elu_param")(lambda b, x, *, alpha: b.elu(x, alpha=alpha))
reads("Softmax", param="softmax_param")(lambda b, x, *, axis: b.softmax(x, axis=axis))
reads("Swish", param="swish_param")(lambda b, x, *, beta: b.mul(x, b.sigmoid(b.mul(x, beta))))


@reads("ReLU", param="relu_param")
def relu(b: Builder, x: Value, *, negative_slope: float) -> Value:
    return b.leaky_relu(x, slope=negative_slope) if negative_slope else b.relu(x)


@reads("ReLU6", param="relu6_param")
def relu6(b: Builder, x: Value, *, negative_slope: float) -> Value:
    return b.clip(relu(b, x, negative_slope=negative_slope), high=6.0)


@reads("Clip", param="clip_param")
def clip(b: Builder, x: Value, *, min: float | None = None, max: float | None = None) -> Value:
    require(min is not None and max is not None, "it needs both min and max")
    return b.clip(x, low=min, high=max)


@reads("Threshold", param="threshold_param")
def step(b: Builder, x: Value, *, threshold: float) -> Value:
    return b.cast(b.greater(x, threshold), dtype=FLOAT32)


@reads("Dropout", param="dropout_param")
def dropout(b: Builder, x: Value, *, dropout_ratio: float, scale_train: bool) -> Value:
    return x if scale_train else b.mul(x, 1 - dropout_ratio)


def _log_of_base(base: float) -> float:
    require(base == -1 or (base > 0 and base != 1), f"{base} cannot be a base")
    return 1.0 if base == -1 else math.log(base)


@reads("Power", param="power_param")
def raised(b: Builder, x: Value, *, power: float, scale: float, shift: float) -> Value:
    return b.pow(b.add(b.mul(x, scale), shift), power)


@reads("Exp", param="exp_param")
def exp(b: Builder, x: Value, *, base: float, scale: float, shift: float) -> Value:
    return b.exp(b.mul(b.add(b.mul(x, scale), shift), _log_of_base(base)))


@reads("Log", param="log_param")
def log(b: Builder, x: Value, *, base: float, scale: float, shift: float) -> Value:
    return b.div(b.log(b.add(b.mul(x, scale), shift)), _log_of_base(base))


@reads("Eltwise", param="eltwise_param")
def eltwise(b: Builder, first: Value, *others: Value, operation: str, coeff: Sequence[float]) -> Value:
    operands = [first, *others]
    for other in others:
        require(other.rank == first.rank, f"it cannot combine {first.type} and {other.type}")
        for size, other_size in zip(first.shape, other.shape, strict=True):
            same_size(size, other_size, "the sizes of its bottoms")
    if coeff:
        require(
            operation == "SUM" and len(coeff) == len(operands), "only a sum takes coefficients, one for each bottom"
        )
        operands = [b.mul(operand, factor) for operand, factor in zip(operands, coeff, strict=True)]
    return functools.reduce({"PROD": b.mul, "SUM": b.add, "MAX": b.maximum}[operation], operands)


@reads("Reduction", param="reduction_param")
def reduction(b: Builder, x: Value, *, operation: str, axis: int, coeff: float) -> Value:
    axes = range(normalize_axis(axis, x.rank), x.rank)
    terms = b.abs(x) if operation == "ASUM" else b.square(x) if operation == "SUMSQ" else x
    total = b.reduce_mean(terms, axes=axes) if operation == "MEAN" else b.reduce_sum(terms, axes=axes)
    return b.mul(b.squeeze(total, axes=axes), coeff)


@reads("ArgMax", param="argmax_param")
def arg_max(b: Builder, x: Value, *, out_max_val: bool, top_k: int, axis: int | None = None) -> Value:
    require(top_k > 0 and x.rank > 0, "top_k must be at least 1")
    if axis is not None:
        values, positions = (
            b.emit("top_k", x, top_k, axis=axis) if out_max_val or top_k > 1 else (x, b.arg_max(x, axis=axis))
        )
        return values if out_max_val else b.cast(positions, dtype=FLOAT32)
    values, positions = b.emit("top_k", reshape_to(b, x, [x.shape[0], dims.product(x.shape[1:])]), top_k, axis=1)
    rows = stack(b, [b.cast(positions, dtype=FLOAT32), *[values] * out_max_val], 1)
    return b.unsqueeze(rows, axes=range(3, x.rank))


@reads("LRN", param="lrn_param")
def lrn(b: Builder, x: Value, *, local_size: int, alpha: float, beta: float, k: float, norm_region: str) -> Value:
    require(
        local_size % 2 == 1 and x.rank == 4, f"it needs an odd local_size and rank 4, not {local_size} and {x.rank}"
    )
    half = local_size // 2
    if norm_region == "ACROSS_CHANNELS":
        return local_response_norm(b, x, half, half, alpha / local_size, beta, k)
    if k != 1:
        raise UnsupportedError("within a channel, Caffe's own engines disagree on k unless it is 1")
    window = {"kernel": (local_size,) * 2, "strides": (1, 1), "dilations": (1, 1), "pads": (half,) * 4}
    return b.mul(x, b.pow(b.add(b.mul(b.average_pool(b.square(x), count_pads=True, **window), alpha), 1), -beta))


@reads("MVN", param="mvn_param")
def mvn(b: Builder, x: Value, *, normalize_variance: bool, across_channels: bool, eps: float) -> Value:
    axes = range(1 if across_channels else 2, x.rank)
    centered = b.sub(x, b.reduce_mean(x, axes=axes))
    if not normalize_variance:
        return centered
    return b.div(centered, b.add(b.sqrt(b.reduce_mean(b.square(centered), axes=axes)), eps))
