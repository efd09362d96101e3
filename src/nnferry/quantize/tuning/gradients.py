"""Carry a gradient from a node's results back to its operands, in NumPy."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from nnferry.ir import FLOAT32, OPS, Array, Builder, Graph, Node, TensorType, Value, constant
from nnferry.ir.builder import evaluate_op
from nnferry.ir.evaluate import evaluate_graph, evaluate_node
from nnferry.ops.elementwise import ELEMENTWISE
from nnferry.ops.windows import explicit_pads, window_span

Gradients = dict[Value, Array]

_STEP = 1e-2  # of the differences that stand in for derivatives
_ACROSS_ELEMENTS = ("layer_norm", "rms_norm")


def add_to(gradients: Gradients, value: Value, gradient: Array) -> None:
    gradients[value] = gradients[value] + gradient if value in gradients else gradient


def carry_back(node: Node, arrays: Mapping[Value, Array], gradients: Gradients, varying: Container[Value]) -> None:
    """Move the gradients of the node's results to its `varying` operands. Where no rule is known, they end."""
    given = [gradients.pop(value, None) for value in node.outputs]
    positions = [at for at, value in enumerate(node.inputs) if value in varying and value and value.is_float]
    if not positions or all(gradient is None for gradient in given):
        return
    operands = [x and (arrays[x] if x in arrays else x.array()) for x in node.inputs]
    with np.errstate(all="ignore"):
        found = [_by_rule(node, operands, given, at) for at in positions]
        if any(gradient is None for gradient in found):
            found = _by_expansion(node, operands, given, positions)
    for at, gradient in zip(positions, found, strict=True):
        if gradient is not None:
            add_to(gradients, node.input(at), np.asarray(gradient, FLOAT32))


def _by_rule(node: Node, operands: list[Any], given: list[Any], at: int) -> Array | None:
    op, x, gradient = OPS[node.op], operands[at], given[0]
    if op.reshapes or node.op == "identity":
        return np.reshape(gradient, x.shape)
    if node.op == "transpose":
        return np.transpose(gradient, np.argsort(node.attrs["perm"]))
    if op.moves_data or node.op in ("pad", "split", "where"):
        return _of_move(node, operands, given, at)
    if op.axis_rule == ELEMENTWISE and node.op not in _ACROSS_ELEMENTS:
        return _summed_to(gradient if node.op == "add" else gradient * _slope(node, operands, at), x.shape)
    if node.op in ("reduce_sum", "reduce_mean"):
        return np.broadcast_to(gradient if node.op == "reduce_sum" else gradient * (gradient.size / x.size), x.shape)
    if node.op == "softmax":
        (y,) = evaluate_node(node, operands)
        return np.asarray(y * (gradient - (gradient * y).sum(node.attrs["axis"], keepdims=True)))
    if node.op == "matmul":
        return _summed_to(_of_product(node, operands, gradient, at), x.shape)
    return _of_convolution(node, operands, gradient) if (node.op, at) == ("conv", 0) else None


def _slope(node: Node, operands: list[Any], at: int) -> Array:
    if node.op == "mul":
        return np.asarray(operands[1 - at])
    step = _STEP * (np.abs(x := operands[at]) + _STEP * np.abs(x).mean() + np.finfo(FLOAT32).tiny)
    above, below = (evaluate_node(node, [*operands[:at], x + each, *operands[at + 1 :]])[0] for each in (step, -step))
    return np.asarray(np.nan_to_num((above - below) / (2 * step), posinf=0, neginf=0))


def _summed_to(gradient: Array, shape: tuple[int, ...]) -> Array:
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size != gradient.shape[axis])
    return np.reshape(gradient.sum(axes) if axes else gradient, shape)


def _of_move(node: Node, operands: list[Any], given: list[Any], at: int) -> Array:
    """The op is run on the operand's own places, counted from 1."""
    x = operands[at]
    blank = [np.zeros(y.shape) if y is not None and y.dtype.kind == "f" else y for y in operands]
    places = evaluate_node(node, [*blank[:at], np.arange(1.0, x.size + 1).reshape(x.shape), *blank[at + 1 :]])
    total = np.zeros(x.size + 1)
    for taken, gradient in zip(places, given, strict=True):
        if gradient is not None:
            total += np.bincount(taken.astype(np.intp).ravel(), gradient.ravel(), x.size + 1)
    return total[1:].reshape(x.shape)


def _of_product(node: Node, operands: list[Any], gradient: Array, at: int) -> Array:
    flipped = node.attrs["transpose_x"], node.attrs["transpose_y"]
    x, y = (array.mT if flip else array for array, flip in zip(operands, flipped, strict=True))
    result = x.mT @ gradient if at else gradient @ y.mT
    return np.asarray(result.mT if flipped[at] else result)


def _of_convolution(node: Node, operands: list[Any], gradient: Array) -> Array:
    x, weight, attrs = *operands[:2], node.attrs
    sizes, kernel = x.shape[2:], weight.shape[2:]
    starts = explicit_pads(sizes, kernel, attrs["strides"], attrs["dilations"], attrs["pads"])[: len(sizes)]
    reaches = zip(gradient.shape[2:], attrs["strides"], map(window_span, kernel, attrs["dilations"]), strict=True)
    ends = [
        (count - 1) * stride + span - start - size
        for (count, stride, span), start, size in zip(reaches, starts, sizes, strict=True)
    ]
    return evaluate_op("conv_transpose", [gradient, weight, None], attrs | {"pads": (*starts, *ends)})[0]


def _by_expansion(node: Node, operands: list[Any], given: list[Any], positions: Sequence[int]) -> list[Array | None]:
    graph, expand = Graph(), OPS[node.op].expand
    inputs = {at: graph.add_input(TensorType(operands[at].dtype, operands[at].shape)) for at in positions}
    values = [
        inputs.get(at) or (None if array is None else constant(np.asarray(array))) for at, array in enumerate(operands)
    ]
    results = expand(Builder(graph), *values, **node.attrs) if expand else None
    gradients: Gradients = {}
    for value, gradient in zip([results] if isinstance(results, Value) else results or (), given, strict=False):
        if gradient is not None:
            add_to(gradients, value, gradient)
    arrays: dict[Value, Array] = {}
    evaluate_graph(graph, [operands[at] for at in positions], arrays.__setitem__)
    for inner in reversed(graph):
        carry_back(inner, arrays, gradients, arrays)
    return [gradients.get(value) for value in inputs.values()]
