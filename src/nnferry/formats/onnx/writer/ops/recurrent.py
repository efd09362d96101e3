"""Recurrent layers. ONNX gives their weights, states and results an axis of directions."""

from __future__ import annotations

from typing import Any

import numpy as np

from nnferry.backend.target import Kernels
from nnferry.formats.onnx.writer.emitter import Emitter, Input
from nnferry.formats.onnx.writer.operands import SINGLE
from nnferry.ir import INT32, Node, Value, dims

KERNELS: Kernels[Emitter] = Kernels()


# The others take parameters, whose order the runtime's three kernels read differently.
_ACTIVATIONS = ("sigmoid", "tanh", "relu")


def _may_find_nothing(node: Node) -> bool:
    """The runtime's kernels abort on empty data, which is an everyday result of a search."""
    sizes = node.input(0).shape[:2]
    graph = node.graph
    symbols = set().union(*map(dims.symbols_in, sizes))
    while graph is not None and symbols:
        if any(other.op in ("nonzero", "nms") and other.output.shape[0] in symbols for other in graph):
            return True
        graph = graph.owner.graph if graph.owner else None
    return 0 in sizes


def _is_native(node: Node) -> bool:
    recurrence = node.input(2)
    known = all(name in _ACTIVATIONS for name, _, _ in node.attrs["activations"])
    return known and recurrence.type.is_static and not _may_find_nothing(node) and node.attrs["clip"] != 0


@KERNELS.emits("lstm", types=SINGLE, when=_is_native)
def lstm(out: Emitter, node: Node) -> None:
    bias, hidden, cell, lengths, peepholes = node.inputs[3:]
    _layer(out, node, [bias, None], [hidden, cell], lengths, peepholes, input_forget=node.attrs["couple_gates"] or None)


@KERNELS.emits("gru", types=SINGLE, when=_is_native)
def gru(out: Emitter, node: Node) -> None:
    bias, recurrent_bias, hidden, lengths = node.inputs[3:]
    _layer(out, node, [bias, recurrent_bias], [hidden], lengths, linear_before_reset=node.attrs["linear_before_reset"])


@KERNELS.emits("rnn", types=SINGLE, when=_is_native)
def rnn(out: Emitter, node: Node) -> None:
    bias, hidden, lengths = node.inputs[3:]
    _layer(out, node, [bias, None], [hidden], lengths)


def _layer(
    out: Emitter,
    node: Node,
    biases: list[Value | None],
    states: list[Value | None],
    lengths: Value | None,
    peepholes: Value | None = None,
    **attributes: Any,
) -> None:
    x, weight, recurrence = node.operands[:3]
    clip = node.attrs["clip"]
    operands = [
        x,
        *map(out.with_leading_axis, (weight, recurrence)),
        _joined_biases(out, biases, recurrence),
        lengths and out.cast(lengths, INT32),
        *map(out.with_leading_axis, (*states, peepholes)),
    ]
    sequence, *finals = (out.file.fresh_name() for _ in node.outputs)
    out.node(
        node.op.upper(),
        operands,
        [sequence if node.output.uses else None, *finals],
        hidden_size=recurrence.shape[1],
        direction="reverse" if node.attrs["reverse"] else "forward",
        activations=[name.capitalize() for name, _, _ in node.attrs["activations"]],
        clip=None if clip is None else float(clip),
        **attributes,
    )
    if node.output.uses:
        out.node("Squeeze", [sequence, [1]], [node.output])
    for final, initial, result in zip(finals, states, node.outputs[1:], strict=True):
        if result.uses and initial is not None and lengths is not None:
            # The runtime zeroes the state of an empty sequence.
            has_run = out.step("Unsqueeze", out.step("Greater", lengths, np.zeros((), lengths.dtype)), [1])
            out.node("Where", [has_run, out.step("Squeeze", final, [0]), initial], [result])
        elif result.uses:
            out.node("Squeeze", [final, [0]], [result])


def _joined_biases(out: Emitter, biases: list[Value | None], recurrence: Value) -> Input:
    if not any(biases):
        return None
    zeros = np.zeros(recurrence.type.static_shape[0], recurrence.dtype)
    if all(bias is None or bias.is_constant for bias in biases):
        return np.concatenate([zeros if bias is None else bias.array() for bias in biases])[None]
    return out.step("Unsqueeze", out.step("Concat", *(bias or zeros for bias in biases), axis=0), [0])
