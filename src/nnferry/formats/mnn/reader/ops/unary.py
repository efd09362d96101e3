"""UnaryOp: the elementwise functions of one operand."""

from __future__ import annotations

from collections.abc import Callable

from nnferry.errors import UnsupportedError
from nnferry.formats.mnn.reader.table import reads
from nnferry.frontend.composites.rounding import round_half_away
from nnferry.ir import Builder, OpName, Value, require

_DIRECT: dict[str, OpName] = {
    "ABS": "abs", "NEG": "neg", "FLOOR": "floor", "CEIL": "ceil", "SQUARE": "square", "SQRT": "sqrt", "RSQRT": "rsqrt",
    "EXP": "exp", "LOG": "log", "SIN": "sin", "COS": "cos", "TAN": "tan", "ASIN": "asin", "ACOS": "acos",
    "ATAN": "atan", "RECIPROCAL": "reciprocal", "LOG1P": "log1p", "ACOSH": "acosh", "SINH": "sinh", "ASINH": "asinh",
    "ATANH": "atanh", "SIGN": "sign", "COSH": "cosh", "ERF": "erf", "EXPM1": "expm1", "SIGMOID": "sigmoid",
    "TANH": "tanh", "SILU": "silu", "BNLL": "softplus", "HARDSWISH": "hard_swish", "GELU_STANDARD": "gelu",
}  # fmt: skip

_COMPOSED: dict[str, Callable[[Builder, Value], Value]] = {
    "ROUND": round_half_away,
    "ERFC": lambda b, x: b.sub(1, b.erf(x)),
    "GELU": lambda b, x: b.gelu(x, approximate=True),
}


def _floats(x: Value) -> Value:
    require(x.is_float, f"it takes floats, not {x.type}")
    return x


@reads("UnaryOp", ignores="tableInt8")
def unary(b: Builder, x: Value, *, op_type: str) -> Value:
    if op_type in _DIRECT:
        return b.apply(_DIRECT[op_type], x)[0]
    if op_type not in _COMPOSED:
        raise UnsupportedError(f"the operation {op_type}")
    return _COMPOSED[op_type](b, _floats(x))
