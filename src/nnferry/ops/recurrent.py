"""Recurrent layers: one layer in one direction, time first. Readers join directions and stack layers.

x is [time, batch, features]; states are [batch, hidden]; the first result is [time, batch, hidden]. `weight` is
[gates * hidden, features], `recurrence` is [gates * hidden, hidden], and gates come in ONNX's order. With `lengths`
[batch], later steps give zeros and leave the state alone, and `reverse` starts at each sequence's own end.
`activations` are (name, alpha, beta) triples with ONNX's names in lower case; `clip` bounds the gates' arguments.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nnferry.ir import Builder, Shape, TensorType, Value, op, require
from nnferry.ir.types import format_shape, same_size
from nnferry.ops.elementwise import FLOATS, check_operands
from nnferry.ops.loops import scan
from nnferry.ops.slicing import flip, slice_axis

Activation = tuple[str, float, float]
SIGMOID: Activation = ("sigmoid", 0.0, 0.0)
TANH: Activation = ("tanh", 0.0, 0.0)


_ACTIVATIONS: dict[str, Callable[[Builder, Value, float, float], Value]] = {
    "sigmoid": lambda b, x, alpha, beta: b.sigmoid(x),
    "tanh": lambda b, x, alpha, beta: b.tanh(x),
    "relu": lambda b, x, alpha, beta: b.relu(x),
    "affine": lambda b, x, alpha, beta: b.add(b.mul(x, alpha), beta),
    "leakyrelu": lambda b, x, alpha, beta: b.leaky_relu(x, slope=alpha),
    "thresholdedrelu": lambda b, x, alpha, beta: b.where(b.greater(x, alpha), x, 0),
    "scaledtanh": lambda b, x, alpha, beta: b.mul(b.tanh(b.mul(x, beta)), alpha),
    "hardsigmoid": lambda b, x, alpha, beta: b.hard_sigmoid(x, alpha=alpha, beta=beta),
    "elu": lambda b, x, alpha, beta: b.elu(x, alpha=alpha),
    "softsign": lambda b, x, alpha, beta: b.div(x, b.add(b.abs(x), 1)),
    "softplus": lambda b, x, alpha, beta: b.softplus(x),
}

# (builder, one step of the projected input, states) -> next states, the hidden one first
Cell = Callable[[Builder, Value, list[Value]], list[Value]]


def _check_activations(activations: Sequence[Activation], count: int) -> None:
    require(len(activations) == count, f"needs {count} activations, not {len(activations)}")
    for name, _, _ in activations:
        require(name in _ACTIVATIONS, f"the activation {name!r} is not one of {', '.join(_ACTIVATIONS)}")


def _check_optional(what: str, shape: Shape, *operands: Value | None) -> None:
    for value in filter(None, operands):
        require(value.rank == len(shape), f"{what} must have the shape {format_shape(shape)}, unlike {value.type}")
        for size, wanted in zip(value.shape, shape, strict=True):
            same_size(size, wanted, f"the sizes of {what} and of the layer")


def _results(
    x: Value,
    weight: Value,
    recurrence: Value,
    biases: Sequence[Value | None],
    states: Sequence[Value | None],
    lengths: Value | None,
    gates: int,
) -> list[TensorType]:
    check_operands(FLOATS, x, weight, recurrence, *filter(None, [*biases, *states]))
    require((x.rank, weight.rank, recurrence.rank) == (3, 2, 2), f"cannot apply weights {weight.type} to {x.type}")
    hidden = recurrence.shape[1]
    same_size(x.shape[2], weight.shape[1], "the features of the data and of the weights")
    for matrix in (weight, recurrence):
        same_size(matrix.shape[0], gates * hidden, f"the weights' rows and {gates} times the hidden size")
    _check_optional("the bias", (gates * hidden,), *biases)
    _check_optional("an initial state", (x.shape[1], hidden), *states)
    _check_optional("the sequence lengths", (x.shape[1],), lengths)
    return [TensorType(x.dtype, (*x.shape[:2], hidden)), *[TensorType(x.dtype, (x.shape[1], hidden))] * len(states)]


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
    results = _results(x, weight, recurrence, [bias], [hidden, cell], lengths, gates=4)
    _check_activations(activations, 3)
    _check_optional("the peepholes", (3 * recurrence.shape[1],), peepholes)
    return results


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
    _check_activations(activations, 2)
    return _results(x, weight, recurrence, [bias, recurrent_bias], [hidden], lengths, gates=3)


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
    _check_activations(activations, 1)
    return _results(x, weight, recurrence, [bias], [hidden], lengths, gates=1)


def _activate(b: Builder, x: Value, activation: Activation, clip: float | None) -> Value:
    name, alpha, beta = activation
    return _ACTIVATIONS[name](b, x if clip is None else b.clip(x, low=-clip, high=clip), alpha, beta)


def _gates(b: Builder, x: Value, axis: int, *widths: int) -> list[Value]:
    """Cut an axis in these proportions."""
    unit = x.shape[axis] // sum(widths)
    if isinstance(unit, int):
        return b.emit("split", x, axis=axis, sizes=[unit * width for width in widths])
    return [slice_axis(b, x, axis, unit * sum(widths[:i]), unit * sum(widths[: i + 1])) for i in range(len(widths))]


def _over_time(
    b: Builder,
    projected: Value,
    recurrence: Value,
    states: Sequence[Value | None],
    lengths: Value | None,
    reverse: bool,
    cell: Cell,
) -> list[Value]:
    """The sequence of hidden states, and the last states. The input is projected once, outside the loop."""
    steps, batch, _ = projected.shape
    zero = b.value(0, projected.dtype)
    initial = [state or b.broadcast_to(zero, [batch, recurrence.shape[1]]) for state in states]
    ends = lengths and b.unsqueeze(lengths, axes=[1])

    # Filling a tensor of fixed size is faster than growing one. Every row is overwritten, so any start will do.
    is_fixed = projected.type.is_static and projected.size != 0 and steps != 1
    buffers = [slice_axis(b, projected, 2, None, recurrence.shape[1])] if is_fixed else []

    def body(b: Builder, index: Value, carried: list[Value]) -> tuple[None, list[Value], list[Value]]:
        time = b.sub(steps - 1, index) if reverse else index
        old = carried[: len(initial)]
        new = cell(b, b.squeeze(projected, axes=[0]) if steps == 1 else b.gather(projected, time, axis=0), old)
        output = new[0]
        if ends is not None:  # going backwards too, the state then waits until the sequence's own end
            running = b.greater(ends, b.cast(time, dtype=ends.dtype))
            output = b.where(running, output, 0)
            new = [b.where(running, after, before) for after, before in zip(new, old, strict=True)]
        for value, before in zip([*new, output], [*old, old[0]], strict=True):
            value.type = before.type  # a state's batch size may go by another symbol than the data's
        if is_fixed:
            return None, [*new, b.scatter_nd(carried[-1], b.reshape(time, [1, 1]), b.unsqueeze(output, axes=[0]))], []
        return None, new, [output]

    last, stacked = scan(b, steps, [*initial, *buffers], body)
    if is_fixed:
        return [last[-1], *last[:-1]]
    return [flip(b, stacked[0], [0]) if reverse and steps != 1 else stacked[0], *last]


@lstm.expansion
def _(
    b: Builder,
    x: Value,
    weight: Value,
    recurrence: Value,
    bias: Value | None,
    hidden: Value | None,
    cell: Value | None,
    lengths: Value | None,
    peepholes: Value | None,
    *,
    reverse: bool,
    activations: tuple[Activation, ...],
    clip: float | None,
    couple_gates: bool,
) -> list[Value]:
    for_gates, for_candidate, for_output = activations
    peeps = peepholes and _gates(b, peepholes, 0, 1, 1, 1)

    def step(b: Builder, projected: Value, states: list[Value]) -> list[Value]:
        old_hidden, old_cell = states
        gates, candidate = _gates(b, b.add(projected, b.linear(old_hidden, recurrence)), 1, 3, 1)
        admit, emit, keep = _gates(b, gates if peeps else _activate(b, gates, for_gates, clip), 1, 1, 1, 1)
        if peeps:
            admit = _activate(b, b.add(admit, b.mul(old_cell, peeps[0])), for_gates, clip)
            keep = _activate(b, b.add(keep, b.mul(old_cell, peeps[2])), for_gates, clip)
        kept = b.mul(b.sub(1, admit) if couple_gates else keep, old_cell)
        new_cell = b.add(kept, b.mul(admit, _activate(b, candidate, for_candidate, clip)))
        if peeps:
            emit = _activate(b, b.add(emit, b.mul(new_cell, peeps[1])), for_gates, clip)
        return [b.mul(emit, _activate(b, new_cell, for_output, None)), new_cell]

    return _over_time(b, b.linear(x, weight, bias), recurrence, [hidden, cell], lengths, reverse, step)


@gru.expansion
def _(
    b: Builder,
    x: Value,
    weight: Value,
    recurrence: Value,
    bias: Value | None,
    recurrent_bias: Value | None,
    hidden: Value | None,
    lengths: Value | None,
    *,
    reverse: bool,
    activations: tuple[Activation, ...],
    clip: float | None,
    linear_before_reset: bool,
) -> list[Value]:
    if not linear_before_reset:
        gate_weight, candidate_weight = _gates(b, recurrence, 0, 2, 1)
        bias = b.add(bias, recurrent_bias) if bias and recurrent_bias else bias or recurrent_bias

    def step(b: Builder, projected: Value, states: list[Value]) -> list[Value]:
        (old,) = states
        gates, candidate = _gates(b, projected, 1, 2, 1)
        if linear_before_reset:
            to_gates, to_candidate = _gates(b, b.linear(old, recurrence, recurrent_bias), 1, 2, 1)
        else:
            to_gates = b.linear(old, gate_weight)
        update, reset = _gates(b, _activate(b, b.add(gates, to_gates), activations[0], clip), 1, 1, 1)
        recalled = b.mul(reset, to_candidate) if linear_before_reset else b.linear(b.mul(reset, old), candidate_weight)
        candidate = _activate(b, b.add(candidate, recalled), activations[1], clip)
        return [b.add(candidate, b.mul(update, b.sub(old, candidate)))]

    return _over_time(b, b.linear(x, weight, bias), recurrence, [hidden], lengths, reverse, step)


@rnn.expansion
def _(
    b: Builder,
    x: Value,
    weight: Value,
    recurrence: Value,
    bias: Value | None,
    hidden: Value | None,
    lengths: Value | None,
    *,
    reverse: bool,
    activations: tuple[Activation, ...],
    clip: float | None,
) -> list[Value]:
    def step(b: Builder, projected: Value, states: list[Value]) -> list[Value]:
        return [_activate(b, b.add(projected, b.linear(states[0], recurrence)), activations[0], clip)]

    return _over_time(b, b.linear(x, weight, bias), recurrence, [hidden], lengths, reverse, step)
