"""Activation functions, clipping, softmax and dropout."""

from __future__ import annotations

from nnferry.formats.caffe.reader.ops.norms import channel_count
from nnferry.formats.caffe.reader.table import NodeContext, reads
from nnferry.ir import FLOAT32, Builder, ShapeError, Value
from nnferry.ops.movement import along_axis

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
    if min is None or max is None:
        raise ShapeError("it needs both min and max")
    return b.clip(x, low=min, high=max)


@reads("Threshold", param="threshold_param")
def above_threshold(b: Builder, x: Value, *, threshold: float) -> Value:
    return b.cast(b.greater(x, threshold), dtype=FLOAT32)


@reads("Dropout", param="dropout_param")
def dropout(b: Builder, x: Value, *, dropout_ratio: float, scale_train: bool) -> Value:
    return x if scale_train else b.mul(x, 1 - dropout_ratio)


@reads("PReLU", param="prelu_param")
def prelu(b: Builder, x: Value, *, ctx: NodeContext, channel_shared: bool) -> Value:
    (slope,) = ctx.blobs([1 if channel_shared else channel_count(x)])
    return b.prelu(x, along_axis(b, slope, 1, x.rank))
