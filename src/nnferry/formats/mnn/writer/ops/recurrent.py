"""Recurrent layers with the usual activations. All others are loops."""

from __future__ import annotations

from typing import cast

import numpy as np

from nnferry.backend.target import Kernels
from nnferry.formats.mnn.writer.emitter import Emitter
from nnferry.ir import OPS, Array, Attributes, Builder, Dim, Node, TensorType, Value, op
from nnferry.ir.builder import evaluate_op
from nnferry.ops.recurrent import SIGMOID, TANH
from nnferry.ops.slicing import flip
from nnferry.passes.rewrite import Rules

KERNELS: Kernels[Emitter] = Kernels()
RULES = Rules()


def _is_ordinary(node: Node, activations: tuple[object, ...], *absent: Value | None) -> bool:
    x, weight, recurrence = node.operands[:3]
    plain = node.attrs["activations"] == activations and node.attrs["clip"] is None and not any(absent)
    # A single step is faster as a few convolutions.
    return bool(plain and weight.type.is_static and recurrence.type.is_static and x.shape[0] not in (0, 1))


def _state(b: Builder, state: Value | None, shape: list[Dim], like: Value) -> Value:
    return b.unsqueeze(state or b.broadcast_to(b.value(0, like.dtype), shape), axes=[0])


def _in_order(b: Builder, node: Node, sequence: Value) -> Value:
    return flip(b, sequence, [0]) if node.attrs["reverse"] else sequence


def _results(b: Builder, node: Node, sequence: Value, *states: Value) -> list[Value]:
    return [_in_order(b, node, b.squeeze(sequence, axes=[1])), *(b.squeeze(state, axes=[0]) for state in states)]


@op("mnn.recurrent")
def recurrent(x: Value, *operands: Value, kind: str, hidden: int, linear_before_reset: bool) -> list[TensorType]:
    """LSTM, RNN or RNNSequenceGRU, whose states and results have an axis of directions."""
    state = x.type.with_shape([1, x.shape[1], hidden])
    return [x.type.with_shape([x.shape[0], *state.shape]), *[state] * (2 if kind == "LSTM" else 1)]


@recurrent.reference
def _(x: Array, *operands: Array, kind: str, hidden: int, linear_before_reset: bool) -> list[Array]:
    if kind == "RNNSequenceGRU":
        joined = np.concatenate([operands[0], operands[2]], axis=1).T
        bias = np.concatenate([operands[1], operands[3]], axis=1)[0]
        given = [joined[:, :-hidden], joined[:, -hidden:], bias, *(array[0] for array in operands[4:])]
        layer, changes = OPS["gru"], {"linear_before_reset": linear_before_reset}
    else:
        given = [array[0] for array in operands]
        layer, changes = OPS["lstm" if kind == "LSTM" else "rnn"], {}
    absent = [None] * (layer.arity - 1 - len(given))
    sequence, *states = evaluate_op(layer.name, [x, *given, *absent], cast("Attributes", layer.defaults | changes))
    return [sequence[:, None], *(state[None] for state in states)]


@RULES.on("lstm")
def convert_lstm_to_native(b: Builder, node: Node) -> list[Value] | None:
    hidden, cell, lengths, peepholes = node.inputs[4:]
    is_ordinary = _is_ordinary(node, (SIGMOID, TANH, TANH), lengths, peepholes) and not node.attrs["couple_gates"]
    return _native(b, node, [hidden, cell]) if is_ordinary else None


@RULES.on("rnn")
def convert_rnn_to_native(b: Builder, node: Node) -> list[Value] | None:
    hidden, lengths = node.inputs[4:]
    return _native(b, node, [hidden]) if _is_ordinary(node, (TANH,), lengths) else None


def _native(b: Builder, node: Node, given: list[Value | None]) -> list[Value]:
    x, weight, recurrence = node.operands[:3]
    rows, size = recurrence.type.static_shape
    bias = node.optional_input(3) or b.value([0] * rows, x.dtype)
    parameters = [b.unsqueeze(value, axes=[0]) for value in (weight, recurrence, bias)]
    states = [_state(b, state, [x.shape[1], size], x) for state in given] if any(given) else []
    attrs = {"kind": node.op.upper(), "hidden": size, "linear_before_reset": False}
    return _results(b, node, *b.apply(recurrent.name, _in_order(b, node, x), *parameters, *states, **attrs))


@RULES.on("gru")
def convert_gru_to_native(b: Builder, node: Node) -> list[Value] | None:
    x, weight, recurrence = node.operands[:3]
    bias, recurrent_bias, hidden, lengths = node.inputs[3:]
    size = recurrence.type.static_shape[1]
    if size == 1 or not _is_ordinary(node, (SIGMOID, TANH), lengths):  # in half precision, one unit goes wrong
        return None
    zeros = b.value([0] * (3 * size), x.dtype)
    joined = b.transpose(b.concat(weight, recurrence, axis=1), perm=(1, 0))
    weights, biases = (
        b.emit("split", value, axis=1, sizes=[2 * size, size])
        for value in (joined, b.unsqueeze(bias or zeros, axes=[0]))
    )
    operands = [weights[0], biases[0], weights[1], biases[1], b.unsqueeze(recurrent_bias or zeros, axes=[0])]
    if hidden is not None:
        operands.append(b.unsqueeze(hidden, axes=[0]))
    attrs = {"kind": "RNNSequenceGRU", "hidden": size, "linear_before_reset": node.attrs["linear_before_reset"]}
    return _results(b, node, *b.apply(recurrent.name, _in_order(b, node, x), *operands, **attrs))


@KERNELS.emits(recurrent.name)
def emit_recurrent(out: Emitter, node: Node) -> None:
    attrs = node.attributes()
    kind = attrs["kind"]
    size = attrs["hidden"]
    gru = {"numUnits": size, "keepAllOutputs": True, "linearBeforeReset": attrs["linear_before_reset"]}
    parameters = ("LSTM", {"outputCount": size}) if kind != "RNNSequenceGRU" else ("RNNParam", gru)
    results = out.add_many(len(node.outputs), kind, parameters, *map(out.plain, node.operands))
    out.define_all(node.outputs, results)
