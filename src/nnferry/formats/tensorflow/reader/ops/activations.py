"""Activation functions, alone and fused, clipping and softmax."""

from __future__ import annotations

from nnferry.errors import UnsupportedError
from nnferry.formats.tensorflow.reader.attributes import Strings
from nnferry.formats.tensorflow.reader.ops.arithmetic import bias_add
from nnferry.formats.tensorflow.reader.ops.unary import unary
from nnferry.formats.tensorflow.reader.table import reads
from nnferry.ir import Builder, OpName, Value, require

_PLAIN: dict[str, OpName] = {
    "Elu": "elu", "Relu": "relu", "Sigmoid": "sigmoid", "Softplus": "softplus", "Tanh": "tanh",
}  # fmt: skip
_SELU_ALPHA = 1.6732632423543772
_SELU_SCALE = 1.0507009873554805


for _name, _op in _PLAIN.items():
    reads(_name)(unary(_op))


@reads("ClipByValue")
def clip_by_value(b: Builder, x: Value, low: Value, high: Value) -> Value:
    return b.maximum(b.minimum(x, high), low)


@reads("Relu6")
def relu6(b: Builder, x: Value) -> Value:
    return b.clip(x, low=0.0, high=6.0) if x.is_float else b.minimum(b.relu(x), 6)


@reads("LeakyRelu")
def leaky_relu(b: Builder, x: Value, *, alpha: float = 0.2) -> Value:
    return b.leaky_relu(x, slope=alpha)


@reads("Selu")
def selu(b: Builder, x: Value) -> Value:
    return b.mul(b.elu(x, alpha=_SELU_ALPHA), _SELU_SCALE)


@reads("Softsign")
def softsign(b: Builder, x: Value) -> Value:
    return b.div(x, b.add(b.abs(x), 1))


@reads("Softmax")
def softmax(b: Builder, x: Value) -> Value:
    return b.softmax(x, axis=-1)


@reads("LogSoftmax")
def log_softmax(b: Builder, x: Value) -> Value:
    return b.log_softmax(x, axis=-1)


def after_fusion(b: Builder, x: Value, names: Strings, extras: tuple[Value, ...], slope: float, layout: str) -> Value:
    """The operators that TensorFlow's optimiser fuses into a convolution or a product."""
    remaining = list(extras)
    for name in names:
        if name in ("BiasAdd", "Add"):
            require(remaining, f"the fused {name} has no operand")
            operand = remaining.pop(0)
            x = bias_add(b, x, operand, data_format=layout) if name == "BiasAdd" else b.add(x, operand)
        elif name in ("Relu", "Elu", "Tanh", "Sigmoid"):
            x = b.apply(_PLAIN[name], x)[0]
        elif name in ("Relu6", "LeakyRelu"):
            x = b.clip(x, low=0.0, high=6.0) if name == "Relu6" else b.leaky_relu(x, slope=slope)
        elif name in ("GeluExact", "GeluApproximate"):
            x = b.gelu(x, approximate=name == "GeluApproximate")
        else:
            raise UnsupportedError(f"a fused {name}")
    require(not remaining, "it has more operands than its fused operators take")
    return x
