"""The LSTM layer."""

from __future__ import annotations

from nnferry.errors import UnsupportedError
from nnferry.formats.caffe.reader.table import NodeContext, reads
from nnferry.ir import Builder, Value, dims, require
from nnferry.ops.loops import scan
from nnferry.ops.movement import reshape_to


@reads("LSTM", param="recurrent_param")
def lstm(
    b: Builder, x: Value, continues: Value, *states: Value, ctx: NodeContext, num_output: int, expose_hidden: bool
) -> list[Value]:
    """A 0 in `continues` [time, batch] starts a new sequence."""
    if len(states) != (2 if expose_hidden else 0):
        raise UnsupportedError("a static input is not supported")
    require(x.rank >= 2 and continues.rank == 2, f"it cannot take {x.type} with the markers {continues.type}")
    steps, batch = x.shape[:2]
    features = dims.product(x.shape[2:])
    gates = 4 * num_output
    weight, bias, recurrence = ctx.blobs([gates, features], [gates], [gates, num_output])
    projected = b.linear(reshape_to(b, x, [steps, batch, features]), weight, bias)
    if not expose_hidden:
        b.note(f"{b.source} starts from a zero state on every run; set expose_hidden to carry the state over")

    def step(b: Builder, time: Value, carried: list[Value]) -> tuple[bool, list[Value], list[Value]]:
        keep = b.unsqueeze(b.gather(continues, time, axis=0), axes=[1])
        total = b.add(b.gather(projected, time, axis=0), b.linear(b.mul(carried[0], keep), recurrence))
        admit, forget, reveal, candidate = b.emit("split", total, axis=1, sizes=[num_output] * 4)
        cell = b.add(b.mul(b.mul(b.sigmoid(forget), keep), carried[1]), b.mul(b.sigmoid(admit), b.tanh(candidate)))
        hidden = b.mul(b.sigmoid(reveal), b.tanh(cell))
        return True, [hidden, cell], [hidden]

    initial = [reshape_to(b, state, [batch, num_output]) for state in states]
    final, (sequence,) = scan(b, steps, initial or [b.broadcast_to(0.0, [batch, num_output])] * 2, step)
    return [sequence, *(b.unsqueeze(state, axes=[0]) for state in final if expose_hidden)]
