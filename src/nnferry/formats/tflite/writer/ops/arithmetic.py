"""Arithmetic, comparisons, activations and casts."""

from __future__ import annotations

import numpy as np

from nnferry.formats.tflite.writer.emitter import Emitter
from nnferry.formats.tflite.writer.operands import UINT64, Kernels, fused_activation, is_float, of_type
from nnferry.ir import BOOL, FLOAT32, INT32, INT64, DType, Node, TensorType, Value, constant
from nnferry.ir.op import ACTIVATION

KERNELS: Kernels = Kernels("elementwise")

_LARGEST = float(np.finfo(np.float32).max)

# The ops that are one operator with the same operands and no options, and the types on which it is right.
_ALL_NUMBERS = (FLOAT32, INT32, INT64)
DIRECT: dict[str, tuple[str, tuple[DType, ...]]] = {
    **{name: (name.upper(), (FLOAT32,)) for name in ("sqrt", "sin", "cos", "tanh", "floor", "ceil", "round")},
    **{name: (name.upper(), (FLOAT32,)) for name in ("exp", "log", "rsqrt", "square", "pow", "atan2")},
    **{name: (name.upper(), (FLOAT32,)) for name in ("relu", "hard_swish", "prelu")},
    **{name: (name.upper(), _ALL_NUMBERS) for name in ("neg", "maximum", "minimum")},
    **{name: (name.upper(), _ALL_NUMBERS) for name in ("less", "less_equal", "greater", "greater_equal")},
    **{name: (name.upper(), (*_ALL_NUMBERS, BOOL)) for name in ("equal", "not_equal")},
    **{name: (name.upper(), (BOOL,)) for name in ("logical_not", "logical_and", "logical_or")},
    **{name: (name.upper(), (FLOAT32, INT32)) for name in ("abs", "sign", "floor_div")},
    "sigmoid": ("LOGISTIC", (FLOAT32,)),
    "mod": ("FLOOR_MOD", _ALL_NUMBERS),
    "logical_xor": ("NOT_EQUAL", (BOOL,)),
    "bit_xor": ("BITWISE_XOR", (INT32,)),
    "shift_right": ("RIGHT_SHIFT", (INT32,)),
}


def direct(out: Emitter, node: Node) -> None:
    out.op(DIRECT[node.op][0], node.inputs, node.outputs)


@KERNELS.emits("add", "sub", "mul", when=of_type(*_ALL_NUMBERS))
@KERNELS.emits("div", when=of_type(FLOAT32, INT32))
def arithmetic(out: Emitter, node: Node) -> None:
    out.op(node.op.upper(), node.inputs, node.outputs, **fused_activation(node))


def _squares_a_difference(node: Node) -> bool:
    difference = node.input(0).only_made_by("sub")
    return node.output.dtype == FLOAT32 and difference is not None and ACTIVATION not in difference.attrs


@KERNELS.emits("square", when=_squares_a_difference)
def squared_difference(out: Emitter, node: Node) -> None:
    out.op("SQUARED_DIFFERENCE", node.input(0).producer.inputs, node.outputs)


@KERNELS.emits("exp", when=is_float)
def exp_keeping_nan(out: Emitter, node: Node) -> None:
    """XNNPACK's exp of NaN is 0. No number exceeds its own exponential, and MAXIMUM passes on a second NaN."""
    (x,) = node.inputs
    out.op("MAXIMUM", [out.step("EXP", [x], x.type), x], node.outputs)


@KERNELS.emits("log", when=is_float)
def log_keeping_infinity(out: Emitter, node: Node) -> None:
    """XNNPACK's log of infinity or NaN is about 88. The excess over the largest float is 0 for all else."""
    (x,) = node.inputs
    excess = out.step("RELU", [out.step("SUB", [x, constant(_LARGEST)], x.type)], x.type)
    out.op("ADD", [out.step("LOG", [x], x.type), excess], node.outputs)


@KERNELS.emits("pow", when=is_float)
def pow_reaching_infinity(out: Emitter, node: Node) -> None:
    """POW stops at the largest float."""
    result = node.output.type
    power = out.step("POW", node.inputs, result)
    stopped = out.step("EQUAL", [out.step("ABS", [power], result), constant(_LARGEST)], result.with_dtype(BOOL))
    out.op("SELECT_V2", [stopped, out.step("MUL", [power, constant(2.0)], result), power], node.outputs)


@KERNELS.emits("bit_xor", when=of_type(INT64))
def xor_by_halves(out: Emitter, node: Node) -> None:
    halves = [out.step("BITCAST", [x], TensorType(INT32, (*x.shape, 2))) for x in node.inputs]
    out.op("BITCAST", [out.step("BITWISE_XOR", halves, TensorType(INT32, (*node.output.shape, 2)))], node.outputs)


def _is_of_a_norm(node: Node) -> bool:
    """XNNPACK's RSQRT of 0 is NaN, so it serves only a sum of squares and an epsilon."""
    total = node.input(0).made_by("add")
    if total is None or not (total.input(1).scalar() or 0) > 0:
        return False
    x = total.input(0)
    while (step := x.made_by("reduce_mean", "reduce_sum", "average_pool", "reshape", "transpose")) is not None:
        x = step.input(0)
    product = x.made_by("square", "mul")
    return product is not None and len(set(product.inputs)) == 1


def _has_channel_slopes(node: Node) -> bool:
    x, slope = node.inputs
    fits = slope.is_constant and 0 < slope.rank <= x.rank <= 4 and slope.size == slope.shape[-1] == x.shape[-1]
    return bool(fits and is_float(node))


def _has_equal_shapes(node: Node) -> bool:
    return bool(is_float(node) and node.input(0).shape == node.input(1).shape)


def _shifts_by_known_amounts(node: Node) -> bool:
    """RIGHT_SHIFT takes a negative amount as 0."""
    amounts = node.inputs[1]
    return bool(amounts.dtype == INT32 and amounts.is_constant and (amounts.array() >= 0).all())


_CONDITIONS = {
    "shift_right": _shifts_by_known_amounts,
    "rsqrt": _is_of_a_norm,
    "prelu": _has_channel_slopes,
    "atan2": _has_equal_shapes,
}
for _name, (_, _dtypes) in DIRECT.items():
    KERNELS.emits(_name, when=_CONDITIONS.get(_name) or of_type(*_dtypes))(direct)

_CLIPS = {(0.0, 6.0): "RELU6", (-1.0, 1.0): "RELU_N1_TO_1", (0.0, float("inf")): "RELU"}


@KERNELS.emits("clip", when=lambda node: (node.attrs["low"], node.attrs["high"]) in _CLIPS)
def clip(out: Emitter, node: Node) -> None:
    out.op(_CLIPS[node.attrs["low"], node.attrs["high"]], node.inputs, node.outputs)


@KERNELS.emits("leaky_relu")
def leaky_relu(out: Emitter, node: Node) -> None:
    out.op("LEAKY_RELU", node.inputs, node.outputs, alpha=node.attrs["slope"])


@KERNELS.emits("elu", when=lambda node: node.attrs["alpha"] == 1)
def elu(out: Emitter, node: Node) -> None:
    out.op("ELU", node.inputs, node.outputs)


@KERNELS.emits("gelu")
def gelu(out: Emitter, node: Node) -> None:
    out.op("GELU", node.inputs, node.outputs, approximate=node.attrs["approximate"])


@KERNELS.emits("where")
def where(out: Emitter, node: Node) -> None:
    out.op("SELECT_V2", node.inputs, node.outputs)


@KERNELS.emits("cast", when=lambda node: {node.input(0).dtype, node.output.dtype} == {INT64, UINT64})
def reinterpret(out: Emitter, node: Node) -> None:
    out.op("BITCAST", node.inputs, node.outputs)


@KERNELS.emits("cast", when=lambda node: UINT64 not in (node.input(0).dtype, node.output.dtype))
def cast(out: Emitter, node: Node) -> None:
    x: Value = node.input(0)
    if node.output.dtype == INT32 and (shape := x.made_by("shape")) is not None:
        # The runtime settles arithmetic on SHAPE while it allocates, but not through a CAST.
        out.op("SHAPE", shape.inputs, node.outputs, out_type="INT32")
    elif node.output.dtype == INT32 and (twin := out.narrow_twin(x)) is not None:
        out.alias(node.output, twin)
    else:
        out.op("CAST", [x], node.outputs)
