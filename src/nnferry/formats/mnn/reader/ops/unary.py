"""UnaryOp: the elementwise functions of one operand."""

from __future__ import annotations

from collections.abc import Callable

from nnferry.errors import UnsupportedError
from nnferry.formats.mnn.reader.table import reads
from nnferry.ir import Builder, Value, require

_SAME_NAME = """ABS NEG FLOOR CEIL SQUARE SQRT RSQRT EXP LOG SIN COS TAN ASIN ACOS ATAN RECIPROCAL LOG1P ACOSH SINH
    ASINH ATANH SIGN COSH ERF EXPM1 SIGMOID TANH SILU"""
_DIRECT = {name: name.lower() for name in _SAME_NAME.split()}

_DIRECT |= {"BNLL": "softplus", "HARDSWISH": "hard_swish", "GELU_STANDARD": "gelu"}


def round_half_away(b: Builder, x: Value) -> Value:
    size = b.abs(x)
    whole = b.floor(size)
    return b.mul(b.sign(x), b.where(b.greater_equal(b.sub(size, whole), 0.5), b.add(whole, 1), whole))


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
