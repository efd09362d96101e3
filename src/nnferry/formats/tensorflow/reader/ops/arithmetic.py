"""Arithmetic, comparison, logic, activations and casts."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from nnferry.errors import UnsupportedError
from nnferry.formats.tensorflow.reader.attributes import Floats, Strings
from nnferry.formats.tensorflow.reader.operands import truth
from nnferry.formats.tensorflow.reader.table import reads
from nnferry.formats.tensorflow.reader.tensors import TypeName, real_type
from nnferry.formats.tensorflow.reader.values import SourceValue
from nnferry.frontend.composites.complex_numbers import Complex, as_complex, real_part
from nnferry.frontend.composites.tensorflow import indexing
from nnferry.ir import BOOL, FLOAT32, FLOAT64, INT32, Builder, DType, Value, dims

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805

# fmt: off
_UNARY = {
    "Abs": "abs", "Acos": "acos", "Acosh": "acosh", "Asin": "asin", "Asinh": "asinh", "Atan": "atan", "Atanh": "atanh",
    "Ceil": "ceil", "Cos": "cos", "Cosh": "cosh", "Elu": "elu", "Erf": "erf", "Expm1": "expm1",
    "Floor": "floor", "Inv": "reciprocal", "Invert": "bit_not", "IsInf": "is_inf", "IsNan": "is_nan", "Log": "log",
    "Log1p": "log1p", "LogicalNot": "logical_not", "Reciprocal": "reciprocal", "Relu": "relu", "Rint": "round",
    "Rsqrt": "rsqrt", "Sigmoid": "sigmoid", "Sign": "sign", "Sin": "sin", "Sinh": "sinh", "Softplus": "softplus",
    "Sqrt": "sqrt", "Tan": "tan", "Tanh": "tanh",
}
_BINARY = {
    "Atan2": "atan2", "BitwiseAnd": "bit_and", "BitwiseOr": "bit_or", "BitwiseXor": "bit_xor",
    "FloorDiv": "floor_div", "FloorMod": "mod", "Greater": "greater", "GreaterEqual": "greater_equal", "Less": "less",
    "LessEqual": "less_equal", "LogicalAnd": "logical_and", "LogicalOr": "logical_or", "Maximum": "maximum",
    "Minimum": "minimum", "Mod": "fmod", "Pow": "pow", "TruncateMod": "fmod",
}
# fmt: on


def _unary(op: str) -> Callable[[Builder, Value], Value]:
    def read(b: Builder, x: Value) -> Value:
        return b.apply(op, x)[0]

    return read


def _binary(op: str) -> Callable[[Builder, Value, Value], Value]:
    def read(b: Builder, x: Value, y: Value) -> Value:
        return b.apply(op, x, y)[0]

    return read


def _comparison(op: str) -> Callable[..., Value]:
    def read(b: Builder, x: Value, y: Value, *, incompatible_shape_error: bool = True) -> Value:
        sizes = zip(reversed(x.shape), reversed(y.shape), strict=False)
        if not incompatible_shape_error and any(dims.broadcast(*pair) is None for pair in sizes):
            return b.value(op == "not_equal", BOOL)
        return b.apply(op, x, y)[0]

    return read


def _shift(op: str) -> Callable[[Builder, Value, Value], Value]:
    def read(b: Builder, x: Value, y: Value) -> Value:
        return b.apply(op, x, b.minimum(b.maximum(y, 0), 8 * x.dtype.itemsize - 1))[0]

    return read


def _zero_where(op: Callable[[Builder, Value, Value], Value], operand: int) -> Callable[[Builder, Value, Value], Value]:
    def read(b: Builder, x: Value, y: Value) -> Value:
        return b.where(b.equal((x, y)[operand], 0), 0, op(b, x, y))

    return read


for _name, _op in _UNARY.items():
    reads(_name)(_unary(_op))
for _name, _op in _BINARY.items():
    reads(_name)(_binary(_op))
reads("Neg", linear=True)(_unary("neg"))
reads("Add", "AddV2", linear=True)(_binary("add"))
reads("Sub", linear=True)(_binary("sub"))
reads("Equal")(_comparison("equal"))
reads("NotEqual")(_comparison("not_equal"))
reads("LeftShift")(_shift("shift_left"))
reads("RightShift")(_shift("shift_right"))
reads("DivNoNan")(_zero_where(_binary("div"), 1))
reads("MulNoNan")(_zero_where(_binary("mul"), 1))
reads("Xdivy")(_zero_where(_binary("div"), 0))
reads("Xlogy")(_zero_where(lambda b, x, y: b.mul(x, b.log(y)), 0))
reads("Xlog1py")(_zero_where(lambda b, x, y: b.mul(x, b.log1p(y)), 0))


@reads("Identity", "RefIdentity", "Snapshot", "StopGradient", "DeepCopy", "GuaranteeConst", "DebugGradientIdentity")
@reads("PreventGradient", "CheckNumerics", "CheckNumericsV2", ignores="message")
def identity(b: Builder, x: SourceValue) -> SourceValue:
    return x


@reads("Print", ignores="message first_n summarize")
def printed(b: Builder, x: SourceValue, *shown: SourceValue) -> SourceValue:
    return x


@reads("PlaceholderWithDefault", ignores="dtype shape")
def default(b: Builder, x: Value) -> Value:
    if x.is_constant:
        b.note(f"{b.source} keeps its default value; name it with --input to feed it")
    return x


@reads("ToBool")
def to_bool(b: Builder, x: Value) -> Value:
    return truth(b, x)


@reads("DeviceIndex")
def device_index(b: Builder, *, device_names: Strings) -> Value:
    """Keras chooses between a recurrent layer's kernels with this."""
    return b.value(device_names.index("CPU") if "CPU" in device_names else len(device_names), INT32)


@reads("AddN", "AccumulateNV2", ignores="shape", linear=True)
def add_n(b: Builder, first: Value, *others: Value) -> Value:
    return functools.reduce(b.add, others, first)


@reads("SquaredDifference")
def squared_difference(b: Builder, x: Value, y: Value) -> Value:
    return b.square(b.sub(x, y))


@reads("TruncateDiv")
def truncate_div(b: Builder, x: Value, y: Value) -> Value:
    quotient = b.div(x, y)
    return b.mul(b.sign(quotient), b.floor(b.abs(quotient))) if x.is_float else quotient


@reads("Round")
def round_half_even(b: Builder, x: Value) -> Value:
    return b.round(x) if x.is_float else x


@reads("Erfc")
def erfc(b: Builder, x: Value) -> Value:
    """1 + erf(-x), with the sign taken into any product, is the form in which GELU is recognised."""
    if (negation := x.made_by("neg")) is not None:
        return b.add(b.erf(negation.inputs[0]), 1)
    if (product := x.made_by("mul")) is not None and (negation := product.inputs[0].made_by("neg")) is not None:
        return b.add(b.erf(b.mul(negation.inputs[0], product.inputs[1])), 1)
    return b.sub(1, b.erf(x))


@reads("IsFinite")
def is_finite(b: Builder, x: Value) -> Value:
    return b.logical_not(b.logical_or(b.is_nan(x), b.is_inf(x)))


@reads("ApproximateEqual")
def approximate_equal(b: Builder, x: Value, y: Value, *, tolerance: float = 1e-5) -> Value:
    return b.less(b.abs(b.sub(x, y)), tolerance if x.is_float else int(tolerance))


@reads("ClipByValue")
def clip_by_value(b: Builder, x: Value, low: Value, high: Value) -> Value:
    return b.maximum(b.minimum(x, high), low)


@reads("Select", linear=True)
def select(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    return indexing.select(b, condition, x, y)


@reads("SelectV2", linear=True)
def select_v2(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    return b.where(condition, x, y)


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


@reads("Bucketize")
def bucketize(b: Builder, x: Value, *, boundaries: Floats) -> Value:
    limits = b.value([*boundaries, math.inf], FLOAT32)
    passed = b.greater_equal(b.unsqueeze(b.cast(x, dtype=FLOAT32), axes=[-1]), limits)
    return b.minimum(b.squeeze(b.reduce_sum(b.cast(passed, dtype=INT32), axes=[-1]), axes=[-1]), len(boundaries))


@reads("Bitcast")
def bitcast(b: Builder, x: Value, *, type: DType) -> Value:
    if x.dtype != type and not (x.dtype.kind in "iu" and type.kind in "iu" and x.dtype.itemsize == type.itemsize):
        raise UnsupportedError(f"a Bitcast from {x.dtype} to {type}")
    return b.cast(x, dtype=type)


@reads("Cast")
def cast(b: Builder, x: Value | Complex, *, DstT: TypeName, Truncate: bool = False) -> Value | Complex:
    if DstT.startswith("complex"):
        return as_complex(b, x).map(lambda part: b.cast(part, dtype=FLOAT32 if DstT == "complex64" else FLOAT64))
    x, dtype = real_part(x), real_type(DstT)
    if Truncate and x.is_float and dtype.kind == "f" and dtype.itemsize < x.dtype.itemsize:
        raise UnsupportedError("a Cast that truncates floats instead of rounding them")
    if DstT == "bfloat16":
        b.note("bfloat16 tensors are computed in float32")
    return b.cast(x, dtype=dtype)
