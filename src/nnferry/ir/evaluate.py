"""Run a graph with NumPy. It shares its faults with constant folding, so it is a fallback, never the oracle."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.ir.graph import Graph, Value
from nnferry.ir.op import ACTIVATION, CHANNELS_LAST, OPS
from nnferry.ir.types import Array

Observer = Callable[[Value, Array], None]


def evaluate_op(name: str, operands: Sequence[Any], attrs: dict[str, Any]) -> list[Array]:
    attrs = dict(attrs)
    channels_last, activation = attrs.pop(CHANNELS_LAST, False), attrs.pop(ACTIVATION, None)
    if channels_last:
        operands = [np.moveaxis(operands[0], -1, 1), *operands[1:]]
    reference = OPS[name].evaluate
    with np.errstate(all="ignore"):
        given = reference(*operands, **attrs) if reference else _through_expansion(name, operands, attrs)
    results = [np.asarray(result) for result in (given if isinstance(given, list | tuple) else [given])]
    if channels_last:
        results[0] = np.moveaxis(results[0], 1, -1)
    if activation:
        results[0] = np.clip(results[0], 0, 6 if activation == "relu6" else None)
    return results


def _through_expansion(name: str, operands: Sequence[Array | None], attrs: dict[str, Any]) -> list[Array]:
    from nnferry.ir.builder import Builder, constant  # the builder folds with this module

    expand = OPS[name].expand
    values = [None if operand is None else constant(operand) for operand in operands]
    results = expand(Builder(Graph(), eager=True), *values, **attrs) if expand else None
    if results is None:
        raise UnsupportedError(f"the NumPy evaluator cannot compute {name}")
    return [value.array() for value in ([results] if isinstance(results, Value) else results)]


def evaluate_graph(graph: Graph, inputs: Sequence[Array], observe: Observer | None = None) -> list[Array]:
    """The graph's outputs. `observe` sees each input and result as it is computed."""
    known: dict[Value, Array] = {}
    unread: dict[Value, int] = {}

    def store(values: Sequence[Value], arrays: Sequence[Array]) -> None:
        for value, array in zip(values, arrays, strict=True):
            with np.errstate(all="ignore"):
                known[value], unread[value] = np.asarray(array, value.dtype), len(value.uses)
            if observe:
                observe(value, known[value])

    def take(value: Value) -> Array:
        if value.is_constant:
            return value.array()
        unread[value] -= 1
        return known[value] if unread[value] else known.pop(value)

    store(graph.inputs, inputs)
    for node in graph:
        operands = [None if value is None else take(value) for value in node.inputs]
        store(node.outputs, evaluate_op(node.op, operands, node.attrs))
    return [take(value) for value in graph.outputs]
