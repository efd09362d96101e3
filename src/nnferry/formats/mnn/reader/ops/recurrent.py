"""The fused recurrent layers. Operands have ONNX's layouts, with an axis of directions, except in Caffe's LSTM."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.mnn.reader.operands import static_size
from nnferry.formats.mnn.reader.table import NodeContext, reads
from nnferry.formats.mnn.reader.tensors import shaped
from nnferry.ir import Array, Builder, OpName, Value, constant, require
from nnferry.ops.movement import reshape_to, stack
from nnferry.ops.slicing import slice_axis
from nnferry.wire.flat_reader import Table

if TYPE_CHECKING:
    from nnferry.ir.op_methods import GruAttributes

_GRU_PARAMETERS = 5  # for each direction
# Where the input, output, forget and cell gates are stored.
_CAFFE_GATES = [0, 2, 1, 3]
_CUDNN_GATES = [0, 3, 1, 2]


def _joined(b: Builder, directions: Sequence[Sequence[Value]]) -> list[Value]:
    sequences, *states = zip(*directions, strict=True)
    return [stack(b, sequences, 1), *(stack(b, state, 0) for state in states)]


# The threshold clips gradients in training, and the runtime reads only the float weights.
@reads("LSTM", "RNN", table="LSTM", ignores="weightSize clippingThreshold weightIQ weightIA quantScale")
def lstm(
    b: Builder,
    x: Value,
    *operands: Value,
    output_count: int = 0,
    weight_i: Table | None = None,
    weight_h: Table | None = None,
    bias: Table | None = None,
    ctx: NodeContext,
) -> list[Value]:
    op: OpName = "lstm" if ctx.node.kind == "LSTM" else "rnn"
    if op == "rnn" or len(operands) > 1:
        require(len(operands) >= 3, "it needs weights, recurrent weights and a bias")
        return _from_operands(b, op, x, *operands)
    if operands:
        b.note("MNN ignores the sequence markers that Caffe's LSTM takes, so each row is read as one sequence")
    require(x.rank == 4 and output_count > 0, f"it cannot make {output_count} features of {x.type}")
    batch, steps, _, features = x.shape
    stored = [None if blob is None else blob.float32s for blob in (weight_i, weight_h, bias)]
    parameters = _stored_parameters(output_count, static_size(features, "number of features"), *stored)
    sequence = b.transpose(reshape_to(b, x, [batch, steps, features]), perm=(1, 0, 2))
    result = b.emit("lstm", sequence, *parameters)[0]
    return [b.unsqueeze(b.transpose(result, perm=(1, 0, 2)), axes=[2])]


def _stored_parameters(
    units: int, features: int, weight: Array | None, recurrence: Array | None, bias: Array | None
) -> list[Value]:
    """The weights, the recurrent weights and the bias, with the IR's order of gates."""
    gates = _CAFFE_GATES
    if recurrence is None and weight is not None:  # cuDNN keeps all in one blob, with two biases
        gates = _CUDNN_GATES
        require(weight.size == 4 * units * (features + units + 2), f"its {weight.size} weights do not fit")
        weight, recurrence, biases = np.split(weight, [4 * units * features, 4 * units * (features + units)])
        bias = biases[: 4 * units] if bias is None else bias  # the runtime leaves the second out
    if bias is not None and bias.size == 8 * units:
        bias = bias.reshape(2, -1).sum(0)
    parts = (
        shaped(weight, [4, units, features], "its weights"),
        shaped(recurrence, [4, units, units], "its recurrent weights"),
        shaped(bias, [4, units], "its bias"),
    )
    return [constant(part.array()[gates].reshape(4 * units, *part.type.static_shape[2:])) for part in parts]


def _from_operands(
    b: Builder, op: OpName, x: Value, weight: Value, recurrence: Value, bias: Value, *states: Value
) -> list[Value]:
    require(weight.rank == 3 and len(states) <= (2 if op == "lstm" else 1), "its operands do not fit")
    count = static_size(weight.shape[0], "number of directions")
    require(count in (1, 2), f"it has {count} directions")
    operands = weight, recurrence, b.reshape(bias, [count, -1]), *states
    directions = []
    for direction in range(count):
        own = [b.gather(operand, direction, axis=0) for operand in operands]
        directions.append(b.apply(op, x, *own, reverse=direction == 1))
    return _joined(b, directions)


@reads("LSTMBlockCell")
def lstm_step(
    b: Builder,
    x: Value,
    cell: Value,
    hidden: Value,
    weight: Value,
    input_peephole: Value,
    forget_peephole: Value,
    output_peephole: Value,
    bias: Value,
    *,
    cell_clip: float,
    forget_bias: float,
    use_peephole: bool,
) -> list[Value]:
    """TensorFlow's single step, with all its inner values."""
    require(x.rank == hidden.rank == weight.rank == 2, "its data, state and weights must be matrices")
    sums = b.add(b.matmul(b.concat(x, hidden, axis=1), weight), bias)
    units = static_size(weight.shape[1], "number of units") // 4
    to_input, to_candidate, to_forget, to_output = b.emit("split", sums, axis=1, sizes=[units] * 4)

    def gate(total: Value, state: Value, peephole: Value) -> Value:
        return b.sigmoid(b.add(total, b.mul(state, peephole)) if use_peephole else total)

    input_gate, candidate = gate(to_input, cell, input_peephole), b.tanh(to_candidate)
    forget_gate = gate(b.add(to_forget, forget_bias), cell, forget_peephole)
    cell = b.add(b.mul(candidate, input_gate), b.mul(cell, forget_gate))
    if cell_clip > 0:
        cell = b.clip(cell, low=-cell_clip, high=cell_clip)
    output_gate, squashed = gate(to_output, cell, output_peephole), b.tanh(cell)
    return [input_gate, cell, forget_gate, output_gate, candidate, squashed, b.mul(squashed, output_gate)]


@reads("RNNSequenceGRU", table="RNNParam")
def gru(
    b: Builder,
    x: Value,
    *operands: Value,
    num_units: int,
    is_bidirectional_rnn: bool,
    linear_before_reset: bool,
    keep_all_outputs: bool,
) -> list[Value]:
    """Each direction has weights and a bias for the gates and for the candidate, then the recurrent bias."""
    count = 2 if is_bidirectional_rnn else 1
    if len(operands) - count * _GRU_PARAMETERS not in (0, 1):
        raise UnsupportedError(f"{len(operands) + 1} inputs")
    initial = operands[count * _GRU_PARAMETERS :]
    directions = []
    for direction in range(count):
        own = operands[direction * _GRU_PARAMETERS : (direction + 1) * _GRU_PARAMETERS]
        gates, gate_bias, candidate, candidate_bias, recurrent_bias = own
        rows = b.transpose(b.concat(gates, candidate, axis=1), perm=(1, 0))
        weights = slice_axis(b, rows, 1, 0, -num_units), slice_axis(b, rows, 1, -num_units)
        biases = b.concat(b.flatten(gate_bias), b.flatten(candidate_bias), axis=0), b.flatten(recurrent_bias)
        hidden = b.gather(b.reshape(initial[0], [count, -1, num_units]), direction, axis=0) if initial else None
        attrs: GruAttributes = {"reverse": direction == 1, "linear_before_reset": linear_before_reset}
        directions.append(b.emit("gru", x, *weights, *biases, hidden, **attrs))
    results = _joined(b, directions)
    return results if keep_all_outputs else results[1:]
