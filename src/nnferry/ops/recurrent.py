"""Recurrent layers: one layer in one direction, time first. Readers join directions and stack layers.

x is [time, batch, features]; states are [batch, hidden]; the first result is [time, batch, hidden]. `weight` is
[gates * hidden, features], `recurrence` is [gates * hidden, hidden], and gates come in ONNX's order. With `lengths`
[batch], later steps give zeros and leave the state alone, and `reverse` starts at each sequence's own end.
`activations` are (name, alpha, beta) triples with ONNX's names in lower case; `clip` bounds their arguments.
"""

from __future__ import annotations

from nnferry.ir import TensorType, Value, op, require
from nnferry.ir.types import same_size
from nnferry.ops.elementwise import FLOATS, check_operands

Activation = tuple[str, float, float]
SIGMOID: Activation = ("sigmoid", 0.0, 0.0)
TANH: Activation = ("tanh", 0.0, 0.0)


def _results(x: Value, weight: Value, recurrence: Value, gates: int, states: int) -> list[TensorType]:
    check_operands(FLOATS, x, weight, recurrence)
    require((x.rank, weight.rank, recurrence.rank) == (3, 2, 2), f"cannot apply weights {weight.type} to {x.type}")
    hidden = recurrence.shape[1]
    same_size(x.shape[2], weight.shape[1], "the features of the data and of the weights")
    for matrix in (weight, recurrence):
        same_size(matrix.shape[0], gates * hidden, f"the weights' rows and {gates} times the hidden size")
    return [TensorType(x.dtype, (*x.shape[:2], hidden)), *[TensorType(x.dtype, (x.shape[1], hidden))] * states]


@op("lstm", index_operands=(6,))
def lstm(
    x: Value,
    weight: Value,
    recurrence: Value,
    bias: Value | None = None,
    hidden: Value | None = None,
    cell: Value | None = None,
    lengths: Value | None = None,
    peepholes: Value | None = None,
    *,
    reverse: bool = False,
    activations: tuple[Activation, ...] = (SIGMOID, TANH, TANH),
    clip: float | None = None,
    couple_gates: bool = False,
) -> list[TensorType]:
    """Gates are input, output, forget, cell. Gives the sequence, the last hidden state and the last cell state."""
    return _results(x, weight, recurrence, gates=4, states=2)


@op("gru", index_operands=(6,))
def gru(
    x: Value,
    weight: Value,
    recurrence: Value,
    bias: Value | None = None,
    recurrent_bias: Value | None = None,
    hidden: Value | None = None,
    lengths: Value | None = None,
    *,
    reverse: bool = False,
    activations: tuple[Activation, ...] = (SIGMOID, TANH),
    clip: float | None = None,
    linear_before_reset: bool = False,
) -> list[TensorType]:
    """Gates are update, reset, candidate. Gives the sequence and the last hidden state."""
    return _results(x, weight, recurrence, gates=3, states=1)


@op("rnn", index_operands=(5,))
def rnn(
    x: Value,
    weight: Value,
    recurrence: Value,
    bias: Value | None = None,
    hidden: Value | None = None,
    lengths: Value | None = None,
    *,
    reverse: bool = False,
    activations: tuple[Activation, ...] = (TANH,),
    clip: float | None = None,
) -> list[TensorType]:
    """Gives the sequence and the last hidden state."""
    return _results(x, weight, recurrence, gates=1, states=1)
