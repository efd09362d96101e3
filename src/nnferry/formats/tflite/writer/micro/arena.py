"""The size of the one block of memory that an app gives to TensorFlow Lite Micro.

Tensors are placed as its planner does: the largest first, each at the lowest offset that is free while it lives. The
rest is what the interpreter keeps for each tensor and operator, as measured on a 64-bit host, which needs the most.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from nnferry.formats.tflite.writer.emitter import Operator, Subgraph
from nnferry.ir import Value

_ALIGNMENT = 16
_FIXED = 2048
_PER_TENSOR = 24
_PER_OPERATOR = 192
_PLANNING_PER_TENSOR = 88  # it is given back before the tensors take their places


class _Buffer(NamedTuple):
    size: int
    first: int  # the steps in which it is needed
    last: int


def arena_bytes(main: Subgraph) -> int:
    operators = list(main.all_operators())
    tensors = sum(
        len({x for operator in each.operators for x in operator.tensors} | {*each.inputs}) for each in main.subgraphs()
    )
    planned = sum(_extent(_buffers(subgraph)) for subgraph in main.subgraphs())
    kept = _FIXED + tensors * _PER_TENSOR + sum(map(_kept_by, operators))
    return _aligned(kept + max(planned, tensors * _PLANNING_PER_TENSOR))


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def _bytes(value: Value) -> int:
    return _aligned(math.prod(value.type.static_shape) * value.dtype.itemsize)


def _kept_by(operator: Operator) -> int:
    """A layer keeps a multiplier and a shift for each channel, and a matrix product its transposed operands."""
    result = operator.outputs[0]
    if "CONV" in operator.code or operator.code == "FULLY_CONNECTED":
        return _PER_OPERATOR + 2 * _aligned(4 * result.type.static_shape[-1])
    if operator.code == "BATCH_MATMUL":
        return 2 * _PER_OPERATOR + _bytes(operator.input(0)) + _bytes(operator.input(1))
    return _PER_OPERATOR


def _buffers(subgraph: Subgraph) -> list[_Buffer]:
    first = dict.fromkeys(subgraph.inputs, 0)
    last = dict(first)
    scratch = []
    for step, operator in enumerate(subgraph.operators, 1):
        first |= dict.fromkeys(operator.outputs, step)
        last |= dict.fromkeys(operator.tensors, step)
        result = operator.outputs[0]
        if operator.code in ("TRANSPOSE_CONV", "MEAN", "SUM") and not result.is_float:
            scratch.append(_Buffer(4 * _bytes(result), step, step))  # the int32 totals
    last |= dict.fromkeys(subgraph.outputs, len(subgraph.operators) + 1)
    return [*(_Buffer(_bytes(value), start, last[value]) for value, start in first.items()), *scratch]


def _extent(buffers: list[_Buffer]) -> int:
    placed: list[tuple[int, _Buffer]] = []
    for buffer in sorted(buffers, key=lambda each: (each.size, each.first), reverse=True):
        offset = 0
        for start, other in sorted(
            each for each in placed if each[1].first <= buffer.last and buffer.first <= each[1].last
        ):
            if start - offset >= buffer.size:
                break
            offset = max(offset, start + other.size)
        placed.append((offset, buffer))
    return max((offset + buffer.size for offset, buffer in placed), default=0)
