"""Integer types that kernels lack, and exact 64-bit division.

LiteRT reads 8- and 16-bit arithmetic as quantised and gives wrong values, so it is done in a wider type.
"""

from __future__ import annotations

from typing import Final

import numpy as np

from nnferry.backend.rules.dtype import WIDER_INTEGERS, widen
from nnferry.backend.target import data_type
from nnferry.formats.tflite.writer.operands import UINT64
from nnferry.ir import BOOL, FLOAT32, INT64, OPS, Builder, Node, Value
from nnferry.ops import RESHAPES
from nnferry.passes.rewrite import Rules, reapply

_ANY_TYPE = {
    "shape", *RESHAPES, "transpose", "slice", "split", "tile", "broadcast_to", "where", "quantize", "dequantize",
}  # fmt: skip
_MOVES_SMALL_TYPES = {"concat", "gather", "gather_elements", "gather_nd", "pad", "depth_to_space", "space_to_depth"}
_SMALL_TYPES = ("int8", "uint8", "int16")

_WRAPPING = ("add", "sub", "mul", "neg", "square", "reduce_sum", "reduce_prod", "cumsum", "cumprod", "matmul")
_BITWISE = ("equal", "not_equal", "bit_not", "bit_and", "bit_or", "bit_xor", "nonzero")
_ORDERING: Final = (
    "less", "less_equal", "greater", "greater_equal", "maximum", "minimum", "reduce_max", "reduce_min", "arg_max",
    "arg_min", "top_k",
)  # fmt: skip
_SIGN_BIT = -(2**63)


def _needs_no_wider_type(node: Node) -> bool:
    """Either the kernel takes the type, or it is uint64 and the op would tell it from int64."""
    dtype = data_type(node)
    if node.op in _ANY_TYPE or (node.op in _MOVES_SMALL_TYPES and dtype.name in _SMALL_TYPES):
        return True
    return dtype == UINT64 and node.op not in (*_MOVES_SMALL_TYPES, *_WRAPPING, *_BITWISE, "range")


RULES = Rules(widen(WIDER_INTEGERS | {UINT64: INT64}, unless=_needs_no_wider_type))


def _signed(b: Builder, x: Value) -> Value:
    return b.cast(x, dtype=INT64)


@RULES.on(*_ORDERING)
def order_uint64_as_int64(b: Builder, node: Node) -> list[Value] | None:
    """With the top bit flipped, uint64 values are ordered as int64 ones."""
    if data_type(node) != UINT64:
        return None
    indices = OPS[node.op].index_operands
    operands = [
        x if position in indices else b.add(_signed(b, x), _SIGN_BIT) for position, x in enumerate(node.operands)
    ]
    return [
        b.cast(b.add(result, _SIGN_BIT), dtype=UINT64) if wanted.dtype == UINT64 else result
        for result, wanted in zip(reapply(b, node, *operands), node.outputs, strict=True)
    ]


@RULES.on("cast")
def cast_uint64_through_int64(b: Builder, node: Node) -> Value | None:
    """CAST lacks uint64; only its bits can be had, as int64."""
    x = node.input(0)
    dtype = node.output.dtype
    if UINT64 not in (x.dtype, dtype) or INT64 in (x.dtype, dtype):
        return None
    if x.is_float:
        x = b.where(b.less(x, 2.0**63), x, b.sub(x, 2.0**64))
    result = b.cast(_signed(b, x), dtype=dtype)
    return b.where(b.less(result, 0), b.add(result, 2.0**64), result) if dtype.kind == "f" else result


@RULES.on("div", "floor_div")
def expand_uint64_div(b: Builder, node: Node) -> Value | None:
    """Half the dividend fits int64, and twice its quotient falls short by at most 1."""
    if node.output.dtype != UINT64:
        return None
    x, y = node.operands
    bits = _signed(b, x)
    divisor = _signed(b, y)
    half = b.add(b.floor_div(bits, 2), b.where(b.less(bits, 0), b.value(_SIGN_BIT), 0))
    quotient = b.cast(b.where(b.less(divisor, 0), 0, b.mul(b.div(half, divisor), 2)), dtype=UINT64)
    return b.add(quotient, b.cast(b.greater_equal(b.sub(x, b.mul(quotient, y)), y), dtype=UINT64))


@RULES.on("fmod")
def expand_int64_fmod(b: Builder, node: Node) -> Value | None:
    """FLOOR_MOD has int64, though no division has."""
    if node.output.dtype != INT64:
        return None
    x, y = node.operands
    floored = b.mod(x, y)
    overshot = b.logical_and(b.not_equal(floored, 0), b.logical_xor(b.less(x, 0), b.less(y, 0)))
    return b.where(overshot, b.sub(floored, y), floored)


@RULES.on("div")
def expand_int64_div(b: Builder, node: Node) -> Value | None:
    """Without its remainder the dividend is a multiple, and each float32 estimate gives 20 more bits of the factor."""
    if node.output.dtype != INT64:
        return None
    x, y = node.operands
    rest = b.sub(x, b.fmod(x, y))
    divisor = b.cast(y, dtype=FLOAT32)
    quotient: Value | None = None
    for _round in range(3):
        estimate = b.mul(b.div(b.cast(rest, dtype=FLOAT32), divisor), 1 - 2.0**-21)  # too small, so it cannot overflow
        part = b.cast(estimate, dtype=INT64)
        rest = b.sub(rest, b.mul(part, y))
        quotient = part if quotient is None else b.add(quotient, part)
    assert quotient is not None
    return b.add(quotient, b.cast(b.round(b.div(b.cast(rest, dtype=FLOAT32), divisor)), dtype=INT64))


@RULES.on("nonzero")
def cast_nonzero_to_bool(b: Builder, node: Node) -> Value | None:
    (x,) = node.operands
    return None if x.dtype == BOOL else b.nonzero(b.not_equal(x, np.zeros((), x.dtype)))
