"""Recurrent layers with the usual activations. All others are loops."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.mnn.writer.emitter import Emitter
from nnferry.ir import Builder, Dim, Node, TensorType, Value, op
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
    """LSTM or RNNSequenceGRU, whose states and results have an axis of directions."""
    state = x.type.with_shape([1, x.shape[1], hidden])
    return [x.type.with_shape([x.shape[0], *state.shape]), *[state] * (2 if kind == "LSTM" else 1)]


@RULES.on("lstm")
def convert_lstm_to_native(b: Builder, node: Node) -> list[Value] | None:
    x, weight, recurrence = node.operands[:3]
    bias, hidden, cell, lengths, peepholes = node.inputs[3:]
    if not _is_ordinary(node, (SIGMOID, TANH, TANH), lengths, peepholes) or node.attrs["couple_gates"]:
        return None
    size = recurrence.type.static_shape[1]
    bias = bias or b.value([0] * (4 * size), x.dtype)
    parameters = [b.unsqueeze(value, axes=[0]) for value in (weight, recurrence, bias)]
    states = [_state(b, state, [x.shape[1], size], x) for state in (hidden, cell)] if hidden or cell else []
    operands = _in_order(b, node, x), *parameters, *states
    return _results(b, node, *b.apply(recurrent.name, *operands, kind="LSTM", hidden=size, linear_before_reset=False))


@RULES.on("gru")
def convert_gru_to_native(b: Builder, node: Node) -> list[Value] | None:
    x, weight, recurrence = node.operands[:3]
    bias, recurrent_bias, hidden, lengths = node.inputs[3:]
    if not _is_ordinary(node, (SIGMOID, TANH), lengths):
        return None
    size = recurrence.type.static_shape[1]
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
    parameters = ("LSTM", {"outputCount": size}) if kind == "LSTM" else ("RNNParam", gru)
    results = out.add_many(len(node.outputs), kind, parameters, *map(out.plain, node.operands))
    out.define_all(node.outputs, results)
