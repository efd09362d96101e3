"""The fused recurrent layers. Operands have ONNX's layouts, with an axis of directions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from nnferry.errors import UnsupportedError
from nnferry.formats.mnn.reader.operands import static_size
from nnferry.formats.mnn.reader.table import NodeContext, reads
from nnferry.ir import Builder, OpName, Value, require
from nnferry.ops.movement import stack
from nnferry.ops.slicing import slice_axis

if TYPE_CHECKING:
    from nnferry.ir.op_methods import GruAttributes

_GRU_PARAMETERS = 5  # for each direction


def _joined(b: Builder, directions: Sequence[Sequence[Value]]) -> list[Value]:
    sequences, *states = zip(*directions, strict=True)
    return [stack(b, sequences, 1), *(stack(b, state, 0) for state in states)]


@reads("LSTM", "RNN", table="LSTM", ignores="outputCount weightSize")
def lstm(
    b: Builder, x: Value, weight: Value, recurrence: Value, bias: Value, *states: Value, ctx: NodeContext
) -> list[Value]:
    op: OpName = "lstm" if ctx.node.kind == "LSTM" else "rnn"
    require(weight.rank == 3 and len(states) <= (2 if op == "lstm" else 1), "its operands do not fit")
    count = static_size(weight.shape[0], "number of directions")
    require(count in (1, 2), f"it has {count} directions")
    operands = weight, recurrence, b.reshape(bias, [count, -1]), *states
    directions = []
    for direction in range(count):
        own = [b.gather(operand, direction, axis=0) for operand in operands]
        directions.append(b.apply(op, x, *own, reverse=direction == 1))
    return _joined(b, directions)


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
