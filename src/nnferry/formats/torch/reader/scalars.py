"""Arithmetic on Python numbers: done now if they are known, on symbolic sizes if possible, else at run time."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.torch.reader.overloads import no_overload
from nnferry.formats.torch.reader.promotion import as_type, result_type
from nnferry.formats.torch.reader.table import aten
from nnferry.formats.torch.reader.values import Number, number
from nnferry.ir import BOOL, FLOAT32, INT64, Builder, Sym, dims

_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "floordiv": operator.floordiv,
    "remainder": operator.mod,
}
_SYMBOLIC = _ARITHMETIC | {"min": dims.minimum, "max": dims.maximum}
_CASTS = {"Int": INT64, "Float": FLOAT32, "Bool": BOOL}
_TO_INT = ("floor", "ceil", "trunc")
SCALAR_OPS: dict[str, Callable[..., Any]] = {
    **_ARITHMETIC,
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge", "abs")},
    **{f"__{name}__": getattr(operator, f"__{name}__") for name in ("and", "or", "xor", "not", "rshift")},
    **{name: getattr(math, name) for name in ("sqrt", "exp", "log", "log2", "log10", "log1p", "sin", "cos", "tan")},
    **{name: getattr(math, name) for name in (*_TO_INT, "tanh", "erf", "isnan", "isinf", "isfinite", "fmod", "atan2")},
    "__lshift__": lambda x, y: x << min(y, 64),
    "div": operator.truediv,
    "pow": math.pow,
    "int_pow": pow,
    "round": lambda x: float(round(x)),
    "min": min,
    "max": max,
    "Int": int,
    "Float": float,
    "Bool": bool,
}
_TENSOR_NAMES = {"floordiv": "floor_divide", "min": "minimum", "max": "maximum", "__not__": "logical_not"}


def apply_scalar(b: Builder, name: str, args: Sequence[Any]) -> Any:
    if name == "int_pow":  # Python's own **, which keeps integers whole; TorchScript's never does
        base, exponent = args[0], args[-1]
        if result_type(base) != INT64 or type(exponent) is not int or not 0 <= exponent <= 64:
            return apply_scalar(b, "pow", args)
        return functools.reduce(lambda total, _: apply_scalar(b, "mul", [total, base]), range(exponent), 1)
    if not any(isinstance(item, Sym | Number) for item in args):
        return _apply_now(b, name, args)
    arity = 1 if name == "neg" else 2
    if name in _SYMBOLIC and len(args) == arity and all(type(item) in (int, Sym) for item in args):
        if name in ("floordiv", "remainder") and args[1] == 0:
            raise InvalidModelError("division by zero").at(b.source)
        result = _SYMBOLIC[name](*args)
        if not dims.is_unwieldy(result):
            return result
    if name in _CASTS and len(args) == 1:
        return number(as_type(b, args[0], _CASTS[name]))
    dtype = FLOAT32 if name == "pow" else result_type(*args)
    operands = [as_type(b, item, dtype) for item in args]
    found = aten.match(_TENSOR_NAMES.get(name, name), operands, {})
    if found is None:
        raise no_overload(args, {})
    overload, arguments = found
    value = overload.function(b, **arguments)
    return number(b.cast(value, dtype=INT64) if name in _TO_INT else value)


def _apply_now(b: Builder, name: str, args: Sequence[Any]) -> Any:
    try:
        result = SCALAR_OPS[name](*args)
    except (ArithmeticError, ValueError, TypeError) as error:
        raise InvalidModelError(f"cannot compute {name}{tuple(args)}: {error}").at(b.source) from error
    if type(result) is int and not -(2**63) <= result < 2**63:
        raise UnsupportedError("the result does not fit in 64 bits")
    return float(result) if name in ("min", "max") and float in map(type, args) else result
