"""Activation functions, alone and fused, and softmax. The two norms are here too."""

from __future__ import annotations

from collections.abc import Callable

from nnferry.formats.tflite.reader.table import reads
from nnferry.frontend.composites.pooling import local_response_norm
from nnferry.frontend.operands import check_rank
from nnferry.ir import Builder, OpName, Value, require
from nnferry.ops.movement import move_axis

_PLAIN: dict[str, OpName] = {
    "RELU": "relu", "TANH": "tanh", "ELU": "elu", "HARD_SWISH": "hard_swish", "SIGMOID": "sigmoid",
}  # fmt: skip
_BOUNDS = {"RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
_ONLY_CLAMP = (
    *("ADD", "SUB", "MUL", "DIV", "AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"),
    *("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "CONV_3D", "CONV_3D_TRANSPOSE"),
)
_SMALLEST_NORM = 1e-6


def activate(b: Builder, x: Value, name: str) -> Value:
    if name in _BOUNDS:
        low, high = _BOUNDS[name]
        if x.is_float:
            return b.clip(x, low=float(low), high=float(high))
        require(x.dtype.kind == "i" or (x.dtype.kind == "u" and low == 0), f"{name} cannot take {x.type}")
        return b.minimum(b.maximum(x, low), high)
    if name == "SIGN_BIT":
        return b.cast(b.less(x, 0), dtype=x.dtype)
    return x if name == "NONE" else b.apply(_PLAIN[name], x)[0]


def fused(b: Builder, x: Value, name: str, code: str) -> Value:
    """Most of LiteRT's kernels know an activation only as bounds to clamp to, and skip one that has none."""
    if name in ("TANH", "SIGN_BIT") and code in _ONLY_CLAMP:
        b.note(f"LiteRT skips a {name} that is fused into {code}, so the converted model does too")
        return x
    return activate(b, x, name)


def _alone(name: str) -> Callable[..., Value]:
    def read(b: Builder, x: Value) -> Value:
        return activate(b, x, name)

    return read


for _name in ("RELU", "TANH", "ELU", "HARD_SWISH", *_BOUNDS):
    reads(_name)(_alone(_name))
reads("LOGISTIC")(_alone("SIGMOID"))


@reads("LEAKY_RELU")
def leaky_relu(b: Builder, x: Value, *, alpha: float) -> Value:
    return b.leaky_relu(x, slope=alpha)


@reads("PRELU")
def prelu(b: Builder, x: Value, slope: Value) -> Value:
    return b.prelu(x, slope)


@reads("GELU")
def gelu(b: Builder, x: Value, *, approximate: bool) -> Value:
    return b.gelu(x, approximate=approximate)


@reads("SOFTMAX")
def softmax(b: Builder, x: Value, *, beta: float) -> Value:
    require(x.is_float, f"it cannot take {x.type}")
    return b.softmax(x if beta == 1 else b.mul(x, beta), axis=-1)


@reads("LOG_SOFTMAX")
def log_softmax(b: Builder, x: Value) -> Value:
    return b.log_softmax(x, axis=-1)


@reads("L2_NORMALIZATION", options="L2Norm")
def l2_normalization(b: Builder, x: Value) -> Value:
    norm = b.sqrt(b.reduce_sum(b.square(x), axes=[-1]))
    return b.div(x, b.maximum(norm, _SMALLEST_NORM))


@reads("LOCAL_RESPONSE_NORMALIZATION")
def response_norm(b: Builder, x: Value, *, radius: int, bias: float, alpha: float, beta: float) -> Value:
    check_rank(x, 4)
    require(x.is_float and radius >= 0, f"it cannot take {x.type} with a radius of {radius}")
    reach = min(radius, x.shape[3]) if isinstance(x.shape[3], int) else radius
    return move_axis(b, local_response_norm(b, move_axis(b, x, 3, 1), reach, reach, alpha, beta, bias), 1, 3)
