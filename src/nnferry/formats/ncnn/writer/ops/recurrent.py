"""Recurrent layers."""

from __future__ import annotations

import numpy as np

from nnferry.backend.target import Kernels
from nnferry.formats.ncnn.writer import weights
from nnferry.formats.ncnn.writer.emitter import Emitter
from nnferry.formats.ncnn.writer.net import Settings
from nnferry.ir import FLOAT32, Array, Node
from nnferry.ops.quantization import is_stored, real_weights
from nnferry.ops.recurrent import SIGMOID, TANH

KERNELS: Kernels[Emitter] = Kernels()

# The layer, the usual activations, and where ncnn's gates are in our order.
_KINDS = {
    "lstm": ("LSTM", (SIGMOID, TANH, TANH), [0, 2, 1, 3]),
    "gru": ("GRU", (SIGMOID, TANH), [1, 0, 2]),
    "rnn": ("RNN", (TANH,), [0]),
}


def _states(node: Node) -> range:
    """Their positions among the operands. Weights and biases come before, and what ncnn lacks after."""
    first = 5 if node.op == "gru" else 4
    return range(first, first + len(node.outputs) - 1)


def _is_usual(node: Node) -> bool:
    attrs, states = node.attributes(), _states(node)
    has_usual_gates = attrs["activations"] == _KINDS[node.op][1] and attrs["clip"] is None
    is_plain = not attrs.get("couple_gates") and attrs.get("linear_before_reset", True)
    has_weights = all(x is None or is_stored(x) for x in node.inputs[1 : states.start])
    return has_usual_gates and is_plain and has_weights and not any(node.inputs[states.stop :])


@KERNELS.emits("lstm", "gru", "rnn", when=_is_usual)
def recurrent(out: Emitter, node: Node) -> None:
    type, _, order = _KINDS[node.op]
    rows, features = node.input(1).type.static_shape
    hidden = rows // len(order)

    def by_gate(array: Array) -> Array:
        return np.asarray(array.reshape(len(order), hidden, -1)[order])

    biases = [
        by_gate(real_weights(x).load() if x else np.zeros(rows, FLOAT32)) for x in node.inputs[3 : _states(node).start]
    ]
    if node.op == "gru":  # the candidate keeps its two biases apart
        biases = [biases[0][:2] + biases[1][:2], biases[0][2:], biases[1][2:]]
    stored = [
        weights.tagged(node.input(1), by_gate),
        weights.tagged(np.concatenate(biases)),
        weights.tagged(node.input(2), by_gate),
    ]
    bottoms = [out.operand(node, 0)]
    gives_states = any(state.uses for state in node.outputs[1:])
    if gives_states or any(node.inputs[position] for position in _states(node)):
        zeros = np.zeros((1, hidden), FLOAT32)
        bottoms += [
            out.operand(node, at, (1, hidden)) if node.inputs[at] else out.constant(zeros) for at in _states(node)
        ]
    settings: Settings = {0: hidden, 1: rows * features, 2: node.attrs["reverse"]}
    sequence = out.add(type, bottoms, settings, out.layout(node).mat, weights=stored)
    out.result(node, sequence)
    for index in range(1, len(bottoms)):
        out.result(node, out.net.add_top(sequence.producer, (1, hidden), sequence.batch), index)
