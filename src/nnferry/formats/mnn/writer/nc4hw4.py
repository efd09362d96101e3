"""Whether an elementwise op runs on packed tensors."""

from __future__ import annotations

from collections.abc import Callable

from nnferry.formats.mnn.writer.emitter import Emitter, Tensor
from nnferry.ir import Node, Value


def is_scalar(value: Value) -> bool:
    return value.size == 1


def is_per_channel(constant: Value, x: Value) -> bool:
    """Is it a float constant with one number for each of x's channels?"""
    if not (constant.is_constant and x.is_float and x.rank in (3, 4) and constant.rank <= x.rank):
        return False
    return (1,) * (x.rank - constant.rank) + constant.shape == (1, x.shape[1], *[1] * (x.rank - 2))


def runs_packed(out: Emitter, node: Node) -> bool:
    """It follows its full-sized operands, so that a chain of convolutions never unpacks."""
    result = node.output
    operands = [value for value in node.operands if not (is_scalar(value) and not out.is_packed(value))]
    if not result.is_float or any(value.rank != result.rank for value in operands):
        return False
    full = [value for value in operands if value.shape == result.shape and not value.is_constant] or operands
    return any(out.is_packed(value) for value in full) and all(value.rank <= result.rank for value in node.operands)


def emit_elementwise(out: Emitter, node: Node, compute: Callable[..., Tensor]) -> None:
    packed = runs_packed(out, node)
    tensors = [_operand(out, value, packed) for value in node.operands]
    out.define(node.output, compute(*tensors), packed)


def _operand(out: Emitter, value: Value, packed: bool) -> Tensor:
    if not packed or out.is_packed(value) or not is_scalar(value):
        return out.tensor(value, packed)
    # The result takes the layout of the first operand of the highest rank, which must not be this plain one.
    if value.is_constant:
        return out.real(value.scalar())
    return out.reshape(out.plain(value), []) if value.rank else out.plain(value)
