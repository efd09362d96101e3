"""One recurrent layer over [time, batch, features]: the IR's own op where that is exact, and otherwise a loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nnferry.errors import InvalidModelError
from nnferry.formats.tflite.reader.operands import static_shape
from nnferry.formats.tflite.reader.ops.activations import activate
from nnferry.ir import Builder, Dim, Value, dims, require
from nnferry.ops.loops import scan
from nnferry.ops.movement import reshape_to
from nnferry.ops.recurrent import SIGMOID, TANH, Activation
from nnferry.ops.slicing import flip

# Four input weights and four recurrent ones (for the input, forget, cell and output gates), three peepholes
# (the cell gate has none), four biases, and the projection's weights and bias.
LAYER_TENSORS = 17
INPUT, FORGET, CELL, OUTPUT = range(4)
_IR_GATES = (INPUT, OUTPUT, FORGET, CELL)
_IR_ACTIVATIONS: dict[str, Activation] = {"TANH": TANH, "RELU": ("relu", 0.0, 0.0), "NONE": ("affine", 1.0, 0.0)}
_NORM_EPSILON = 1e-8

Cell = Callable[[Builder, Value, list[Value]], list[Value]]


def start_state(b: Builder, state: Value | None, x: Value, size: Dim) -> Value:
    shape = [x.shape[1], size]
    return b.broadcast_to(b.value(0, x.dtype), shape) if state is None else reshape_to(b, state, shape)


def over_time(b: Builder, projected: Value, states: list[Value], cell: Cell, reverse: bool) -> list[Value]:
    def step(b: Builder, time: Value, carried: list[Value]) -> tuple[None, list[Value], list[Value]]:
        updated = cell(b, b.gather(ordered, time, axis=0), carried)
        return None, updated, updated[:1]

    if projected.shape[0] == 1:
        last = cell(b, b.squeeze(projected, axes=[0]), states)
        return [b.unsqueeze(last[0], axes=[0]), *last]
    ordered = flip(b, projected, [0]) if reverse else projected
    last, (sequence,) = scan(b, projected.shape[0], states, step)
    return [flip(b, sequence, [0]) if reverse else sequence, *last]


def run_rnn(
    b: Builder,
    x: Value,
    weight: Value,
    recurrence: Value,
    bias: Value | None,
    hidden: Value | None,
    activation: str,
    reverse: bool = False,
) -> list[Value]:
    """The sequence and the last state."""
    size = static_shape(recurrence, 2)[0]
    if activation in _IR_ACTIVATIONS:
        hidden = hidden and start_state(b, hidden, x, size)
        activations = [_IR_ACTIVATIONS[activation]]
        return b.emit("rnn", x, weight, recurrence, bias, hidden, reverse=reverse, activations=activations)

    def cell(b: Builder, now: Value, states: list[Value]) -> list[Value]:
        return [activate(b, b.add(now, b.linear(states[0], recurrence)), activation)]

    return over_time(b, b.linear(x, weight, bias), [start_state(b, hidden, x, size)], cell, reverse)


@dataclass(eq=False, repr=False)
class Lstm:
    """Without the input gate's tensors, that gate is 1 minus the forget gate. A clip of 0 is none."""

    tensors: Sequence[Value | None]
    activation: str
    cell_clip: float
    projection_clip: float
    norms: Sequence[Value | None] = ()
    diagonal: bool = False  # each recurrent weight is a vector

    def __post_init__(self) -> None:
        given = [None if value is None or value.size == 0 else value for value in (*self.tensors, *self.norms)]
        self._gates = range(FORGET if given[INPUT] is None else INPUT, 4)
        self._weights = self._by_gate(given[0:4])
        self._recurrences = self._by_gate(given[4:8])
        self._biases = self._by_gate(given[11:15])
        self._peepholes = self._by_gate([*given[8:10], None, given[10]], CELL) if any(given[8:11]) else {}
        self._norms = self._by_gate(given[17:]) if any(given[17:]) else {}
        self._projection, self._projection_bias = given[15:17]
        self._size = static_shape(self._weights[FORGET], 2)[0]
        require(self.cell_clip >= 0 and self.projection_clip >= 0, "its clips cannot be negative")

    def _by_gate(self, values: Sequence[Value | None], without: int | None = None) -> dict[int, Value]:
        found = {gate: value for gate in self._gates if (value := values[gate]) is not None}
        if len(found) < len(set(self._gates) - {without}):
            raise InvalidModelError("one of its gates lacks a tensor that the others have")
        return found

    def run(self, b: Builder, x: Value, hidden: Value | None, cell: Value | None, reverse: bool = False) -> list[Value]:
        """The sequence, the last hidden state and the last cell state."""
        is_plain = not (self._norms or self._projection or self.diagonal) and self.activation in _IR_ACTIVATIONS
        if is_plain and not self._may_clip(x, cell):
            return self._as_one_op(b, x, hidden, cell, reverse)
        width = self._size if self._projection is None else static_shape(self._projection, 2)[0]
        bias = None if self._norms else b.concat(*self._biases.values(), axis=0)
        projected = b.linear(x, b.concat(*self._weights.values(), axis=0), bias)
        recurrence = b.concat(*self._recurrences.values(), axis=0)
        states = [start_state(b, hidden, x, width), start_state(b, cell, x, self._size)]
        return over_time(b, projected, states, lambda b, now, last: self._step(b, now, recurrence, *last), reverse)

    def _may_clip(self, x: Value, cell: Value | None) -> bool:
        """From zero, and through tanh, the cell state grows by at most 1 in each step."""
        if self.cell_clip == 0:
            return False
        steps = dims.bounds(x.shape[0])[1]
        return cell is not None or self.activation != "TANH" or steps > self.cell_clip

    def _as_one_op(self, b: Builder, x: Value, hidden: Value | None, cell: Value | None, reverse: bool) -> list[Value]:
        def joined(parts: dict[int, Value], gates: Sequence[int] = _IR_GATES) -> Value:
            # 1 - sigmoid(z) is sigmoid(-z).
            return b.concat(*(parts[gate] if gate in parts else b.neg(parts[FORGET]) for gate in gates), axis=0)

        peepholes = joined(self._peepholes, _IR_GATES[:3]) if self._peepholes else None
        weight, recurrence, bias = map(joined, (self._weights, self._recurrences, self._biases))
        hidden, cell = (state and start_state(b, state, x, self._size) for state in (hidden, cell))
        activations = (SIGMOID, *[_IR_ACTIVATIONS[self.activation]] * 2)
        return b.emit(
            "lstm", x, weight, recurrence, bias, hidden, cell, None, peepholes, reverse=reverse, activations=activations
        )

    def _step(self, b: Builder, now: Value, recurrence: Value, hidden: Value, cell: Value) -> list[Value]:
        count = len(self._gates)
        if self.diagonal:
            remembered = b.mul(b.concat(*[hidden] * count, axis=1), b.flatten(recurrence))
        else:
            remembered = b.linear(hidden, recurrence)
        parts = b.emit("split", b.add(now, remembered), axis=1, sizes=[self._size] * count)

        def argument(gate: int, cell: Value) -> Value:
            total = parts[self._gates.index(gate)]
            if gate in self._peepholes:
                total = b.add(total, b.mul(cell, self._peepholes[gate]))
            if self._norms:
                total = b.layer_norm(total, self._norms[gate], self._biases[gate], axes=[1], epsilon=_NORM_EPSILON)
            return total

        kept = b.sigmoid(argument(FORGET, cell))
        admitted = b.sigmoid(argument(INPUT, cell)) if INPUT in self._gates else b.sub(1, kept)
        cell = b.add(b.mul(kept, cell), b.mul(admitted, activate(b, argument(CELL, cell), self.activation)))
        cell = _clipped(b, cell, self.cell_clip)
        hidden = b.mul(b.sigmoid(argument(OUTPUT, cell)), activate(b, cell, self.activation))
        if self._projection is not None:
            hidden = _clipped(b, b.linear(hidden, self._projection, self._projection_bias), self.projection_clip)
        return [hidden, cell]


def _clipped(b: Builder, x: Value, limit: float) -> Value:
    return b.clip(x, low=-limit, high=limit) if limit else x
