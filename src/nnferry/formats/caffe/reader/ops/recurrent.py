"""The LSTM and RNN layers.

Their bottoms are the data [time, batch, ...]; markers [time, batch], in which a 0 starts a new sequence; optionally
a static input [batch, ...], which joins every step; and with `expose_hidden`, the states [1, batch, size].
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nnferry.formats.caffe.reader.table import NodeContext, reads
from nnferry.ir import Builder, Value, dims, require
from nnferry.ops.loops import scan
from nnferry.ops.movement import reshape_to

# (builder, the step's projected input, the states with new sequences cleared) -> the next states, the hidden one first
Cell = Callable[[Builder, Value, list[Value]], list[Value]]


@reads("LSTM", param="recurrent_param")
def lstm(
    b: Builder, x: Value, continues: Value, *others: Value, ctx: NodeContext, num_output: int, expose_hidden: bool
) -> list[Value]:
    def cell(b: Builder, now: Value, states: list[Value]) -> list[Value]:
        total = b.add(now, b.linear(states[0], recurrence))
        admit, forget, reveal, candidate = b.emit("split", total, axis=1, sizes=[num_output] * 4)
        memory = b.add(b.mul(b.sigmoid(forget), states[1]), b.mul(b.sigmoid(admit), b.tanh(candidate)))
        return [b.mul(b.sigmoid(reveal), b.tanh(memory)), memory]

    static, states = _static_and_states(others, 2, expose_hidden)
    projected, (recurrence,) = _projected(b, ctx, x, static, 4 * num_output, [4 * num_output, num_output])
    return _over_time(b, projected, continues, states, num_output, cell)


@reads("RNN", param="recurrent_param")
def rnn(
    b: Builder, x: Value, continues: Value, *others: Value, ctx: NodeContext, num_output: int, expose_hidden: bool
) -> list[Value]:
    """Its output is not the hidden state, but a second tanh layer on that."""

    def cell(b: Builder, now: Value, states: list[Value]) -> list[Value]:
        return [b.tanh(b.add(now, b.linear(states[0], recurrence)))]

    static, states = _static_and_states(others, 1, expose_hidden)
    square = [num_output, num_output]
    projected, (recurrence, weight, bias) = _projected(b, ctx, x, static, num_output, square, square, [num_output])
    hidden, *last = _over_time(b, projected, continues, states, num_output, cell)
    return [b.tanh(b.linear(hidden, weight, bias)), *last]


def _static_and_states(
    bottoms: Sequence[Value], count: int, is_exposed: bool
) -> tuple[Value | None, Sequence[Value | None]]:
    extra = len(bottoms) - count * is_exposed
    require(extra in (0, 1), f"it cannot take {len(bottoms) + 2} bottoms")
    return bottoms[0] if extra else None, bottoms[extra:] if is_exposed else [None] * count


def _projected(
    b: Builder, ctx: NodeContext, x: Value, static: Value | None, width: int, *shapes: Sequence[int]
) -> tuple[Value, list[Value]]:
    """What the inputs add to each step, and the layer's remaining blobs, which have these shapes."""
    require(x.rank >= 2 and (static is None or static.rank >= 1), "its inputs lack the axes for time and the batch")
    x = reshape_to(b, x, [*x.shape[:2], dims.product(x.shape[2:])])
    static = static and reshape_to(b, static, [x.shape[1], dims.product(static.shape[1:])])
    static_shape = None if static is None else [width, static.shape[1]]
    weight, bias, static_weight, *rest = ctx.blobs([width, x.shape[2]], [width], static_shape, *shapes)
    projected = b.linear(x, weight, bias)
    return projected if static is None else b.add(projected, b.linear(static, static_weight)), rest


def _over_time(
    b: Builder, projected: Value, continues: Value, states: Sequence[Value | None], size: int, cell: Cell
) -> list[Value]:
    """The hidden state of every step, and then the last states if the first were given."""

    def step(b: Builder, time: Value, carried: list[Value]) -> tuple[bool, list[Value], list[Value]]:
        keep = b.unsqueeze(b.gather(continues, time, axis=0), axes=[1])
        updated = cell(b, b.gather(projected, time, axis=0), [b.mul(state, keep) for state in carried])
        return True, updated, updated[:1]

    steps, batch = projected.shape[:2]
    require(continues.rank == 2, f"its markers cannot be {continues.type}")
    continues = reshape_to(b, continues, [steps, batch])
    is_exposed = states[0] is not None
    if not is_exposed:
        b.note(f"{b.source} starts from a zero state on every run; set expose_hidden to carry the state over")
    shape = [batch, size]
    initial = [b.broadcast_to(0.0, shape) if state is None else reshape_to(b, state, shape) for state in states]
    final, (sequence,) = scan(b, steps, initial, step)
    return [sequence, *(b.unsqueeze(state, axes=[0]) for state in final if is_exposed)]
