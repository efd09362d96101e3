"""Put the written operators in forms that the accelerator loads, and keep those that it gets wrong on the CPU."""

from __future__ import annotations

import numpy as np

from nnferry.backend.rules.rank import PORTABLE_RANK
from nnferry.formats.tflite.writer.emitter import Emitter, Operator, ints
from nnferry.ir import BOOL, INT32, Dim, Value, constant

_DIVISIONS = ("DIV", "FLOOR_DIV", "FLOOR_MOD")
_ORDERED = ("SUB", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "RIGHT_SHIFT")
_ELEMENTWISE = (*_ORDERED, "ADD", "MUL", "MAXIMUM", "MINIMUM", "EQUAL", "NOT_EQUAL", "SELECT_V2")
_TAKING_A_TENSOR_TWICE = ("ADD", "MUL", "CONCATENATION")
# LiteRT offers no subgraph of this name to a delegate. The accelerator would take it, and lose its variables.
_UNDELEGATED = "VALIDATION:on the CPU"


def fit_operator(out: Emitter, operator: Operator) -> bool:
    result = operator.outputs[0]
    computed = [x for x in operator.inputs if x and not x.is_constant]
    if not all(value.type.is_static for value in operator.tensors):
        return False
    if operator.code in _ELEMENTWISE:
        shape = result.type.static_shape
        operator.inputs = [constant(np.full(shape, x.array())) if x and _is_rounded(x) else x for x in operator.inputs]
    if operator.code == "RESHAPE" and not result.rank:
        _reshape(out, operator.input(0), result)
    elif operator.code in ("IF", "WHILE"):
        _keep_control_flow_on_cpu(out, operator)
    elif _goes_wrong(operator):
        _keep_on_cpu(out, operator)
    elif _has_operands_swapped(operator):
        first, second = operator.input(0), operator.input(1)
        zeros = out.step("MUL", [second, constant(0, second.dtype)], second.type)
        first = out.step("ADD", [zeros, first], first.type.with_shape(result.shape))
        out.op(operator.code, [first, second], operator.outputs, **operator.options)
    elif operator.code.endswith("_POOL_2D") and _is_padded(operator.input(0)):
        out.op(operator.code, [_copy(out, operator.input(0))], operator.outputs, **operator.options)
    elif len(set(computed)) < len(computed) and operator.code not in _TAKING_A_TENSOR_TWICE:
        operands = [_copy(out, x) if x and x in operator.inputs[:at] else x for at, x in enumerate(operator.inputs)]
        out.op(operator.code, operands, operator.outputs, **operator.options)
    else:
        return False
    return True


def _is_rounded(x: Value) -> bool:
    """It reads a constant of one element as a float. So one is spread over the result, if that has several."""
    return x.dtype == INT32 and (number := x.scalar()) is not None and float(np.float32(number)) != number


def _has_operands_swapped(operator: Operator) -> bool:
    """It takes a constant tensor of integers for the second operand, so a first one must be computed."""
    first = operator.input(0)
    is_integer_tensor = first.is_constant and first.rank > 0 and not (first.is_float or first.type.quant)
    return operator.code in _ORDERED and is_integer_tensor


def _is_padded(x: Value) -> bool:
    """It would merge the zeros into the pool that reads them, which leaves them out."""
    node = x.made_by("pad", "concat")
    return node is not None and any(operand.is_constant for operand in node.operands)


def _goes_wrong(operator: Operator) -> bool:
    """A cast that should wrap round saturates, integers are divided as floats, a table of bytes crashes it, and it
    takes TOPK_V2 only sometimes.
    """
    x, result = operator.input(0), operator.outputs[0]
    gives_bytes = result.dtype.kind in "iu" and result.dtype.itemsize < 4
    if operator.code == "CAST":
        return gives_bytes and x.dtype.kind in "iu" and x.dtype != result.dtype
    if operator.code in _ELEMENTWISE:
        return any(map(_is_rounded, operator.tensors))
    if operator.code in _DIVISIONS:
        return not result.is_float and not result.type.quant
    return operator.code == "TOPK_V2" or (operator.code == "GATHER" and gives_bytes and not x.type.quant)


def _keep_on_cpu(out: Emitter, operator: Operator) -> None:
    """It declines whatever has five axes."""

    def five_axes(value: Value) -> list[Dim]:
        return [1] * (PORTABLE_RANK + 1 - value.rank) + list(value.shape)

    added = PORTABLE_RANK + 1 - operator.input(0).rank
    options = {name: item + added if name == "axis" else item for name, item in operator.options.items()}
    results = [Value(y.type.with_shape(five_axes(y))) for y in operator.outputs]
    count = len(operator.inputs) if operator.code in (*_DIVISIONS, *_ELEMENTWISE) else 1
    data = [out.reshaped(each, five_axes(each)) for each in operator.tensors[:count]]
    out.op(operator.code, [*data, *operator.inputs[count:]], results, **options)
    for wide, result in zip(results, operator.outputs, strict=True):
        _reshape(out, wide, result)


def _keep_control_flow_on_cpu(out: Emitter, operator: Operator) -> None:
    """Its results are copied, since it would free the buffers that the app gives for the model's outputs."""
    for subgraph in operator.subgraphs:
        subgraph.name = _UNDELEGATED
    results = [Value(value.type) for value in operator.outputs]
    out.op(operator.code, operator.inputs, results, **operator.options)
    for own, result in zip(results, operator.outputs, strict=True):
        _reshape(out, own, result)


def _reshape(out: Emitter, x: Value, result: Value) -> None:
    """An empty shape would have no buffer, and so pass for one that is computed."""
    out.op("RESHAPE", [x, ints(result.shape)] if result.rank else [x], [result], new_shape=result.shape)


def _copy(out: Emitter, x: Value) -> Value:
    """It would remove a RESHAPE that changes nothing."""
    if x.dtype == BOOL:
        return out.step("LOGICAL_NOT", [out.step("LOGICAL_NOT", [x], x.type)], x.type)
    if x.type.quant:
        return out.step("QUANTIZE", [x], x.type)
    return out.step("MUL", [x, constant(1, x.dtype)], x.type)
