"""LSTM, GRU and plain recurrent layers, their cells, and packed sequences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from nnferry.errors import UnsupportedError
from nnferry.formats.torch.reader.ops.indexing import index
from nnferry.formats.torch.reader.overloads import Scalar, Size, Tensors
from nnferry.formats.torch.reader.promotion import as_type
from nnferry.formats.torch.reader.table import aten, no_training, reshape, static
from nnferry.frontend.operands import require_at
from nnferry.ir import INT64, Builder, OpName, Value, require
from nnferry.ops.loops import scan
from nnferry.ops.movement import move_axis, reshape_to, stack
from nnferry.ops.slicing import flip, slice_axis
from nnferry.support.record import Record

_GATE_ORDER = {"lstm": [0, 3, 1, 2], "gru": [1, 0, 2]}  # PyTorch's gates, in the IR's order
_RNN_ACTIVATIONS: dict[str, OpName] = {"rnn_tanh": "tanh", "rnn_relu": "relu"}


def _reordered(b: Builder, kind: str, x: Value) -> Value:
    if kind not in _GATE_ORDER:
        return x
    order = _GATE_ORDER[kind]
    require(x.rank, "weights need an axis")
    return reshape_to(b, b.gather(reshape(b, x, [len(order), -1]), order, axis=0), x.shape)


def _gates(b: Builder, x: Value, count: int) -> list[Value]:
    return b.emit("split", x, axis=-1, sizes=[static(x.shape[-1], "the hidden size") // count] * count)


def _step(b: Builder, kind: str, given: Value, state: Tensors, weight: Value, bias: Value | None) -> list[Value]:
    """The next state, from the input's share of the gates."""
    own = b.linear(state[0], weight, bias)
    if kind == "lstm":
        take, forget, candidate, output = _gates(b, b.add(given, own), 4)
        cell = b.add(b.mul(b.sigmoid(forget), state[1]), b.mul(b.sigmoid(take), b.tanh(candidate)))
        return [b.mul(b.sigmoid(output), b.tanh(cell)), cell]
    if kind == "gru":
        inputs = _gates(b, given, 3)
        hiddens = _gates(b, own, 3)
        reset, update = (b.sigmoid(b.add(inputs[gate], hiddens[gate])) for gate in (0, 1))
        candidate = b.tanh(b.add(inputs[2], b.mul(reset, hiddens[2])))
        return [b.add(candidate, b.mul(update, b.sub(state[0], candidate)))]
    return b.apply(_RNN_ACTIVATIONS[kind], b.add(given, own))


def _projected(b: Builder, x: Value, state: Tensors, weights: Sequence[Any], reverse: bool) -> list[Value]:
    """An LSTM with proj_size, which no target has a kernel for."""
    w_ih, w_hh, b_ih, b_hh, w_hr = weights
    given = b.linear(flip(b, x, [0]) if reverse else x, w_ih, b_ih)

    def body(b: Builder, step: Value, carried: list[Value]) -> tuple[None, list[Value], list[Value]]:
        hidden, cell = _step(b, "lstm", b.gather(given, step, axis=0), carried, w_hh, b_hh)
        hidden = b.linear(hidden, w_hr)
        return None, [hidden, cell], [hidden]

    last, (sequence,) = scan(b, x.shape[0], state, body)
    return [flip(b, sequence, [0]) if reverse else sequence, *last]


def _direction(
    b: Builder, kind: str, x: Value, state: Tensors, weights: Sequence[Any], lengths: Value | None, reverse: bool
) -> list[Value]:
    if len(weights) == 5:
        if lengths is not None:
            raise UnsupportedError("packed sequences are not supported together with proj_size")
        return _projected(b, x, state, weights, reverse)
    w_ih, w_hh = (_reordered(b, kind, each) for each in weights[:2])
    b_ih, b_hh = (each and _reordered(b, kind, each) for each in weights[2:])
    hidden = _unless_zero(state[0])
    if kind == "gru":
        return b.emit("gru", x, w_ih, w_hh, b_ih, b_hh, hidden, lengths, reverse=reverse, linear_before_reset=True)
    bias = b_ih and b.add(b_ih, b_hh)
    if kind == "lstm":
        return b.emit("lstm", x, w_ih, w_hh, bias, hidden, _unless_zero(state[1]), lengths, reverse=reverse)
    activations = [(_RNN_ACTIVATIONS[kind], 0.0, 0.0)]
    return b.emit("rnn", x, w_ih, w_hh, bias, hidden, lengths, reverse=reverse, activations=activations)


def _unless_zero(state: Value) -> Value | None:
    return None if state.is_constant and not state.array().any() else state


def _states(b: Builder, kind: str, hx: Value | Tensors) -> list[Value]:
    states = [hx] if isinstance(hx, Value) else list(hx)
    require_at(b, len(states) == (2 if kind == "lstm" else 1), f"cannot start from {len(states)} states")
    return states


def _stack_of_layers(
    b: Builder,
    kind: str,
    x: Value,
    hx: Value | Tensors,
    params: Tensors,
    layout: tuple[bool, int, bool],
    lengths: Value | None = None,
) -> list[Value]:
    has_biases, layers, bidirectional = layout
    directions = 2 if bidirectional else 1
    states = _states(b, kind, hx)
    each, rest = divmod(len(params), max(layers * directions, 1))
    matrices = each - 2 if has_biases else each
    has_projection = kind == "lstm" and matrices == 3
    require_at(b, layers > 0 and not rest and (matrices == 2 or has_projection), "bad weights")
    finals = []
    for layer in range(layers):
        sequences = []
        for number in range(layer * directions, (layer + 1) * directions):
            weights: list[Value | None] = list(params[number * each : (number + 1) * each])
            if not has_biases:
                weights[2:2] = [None, None]
            state = [b.gather(whole, number, axis=0) for whole in states]
            sequence, *last = _direction(b, kind, x, state, weights, lengths, reverse=number % directions == 1)
            sequences.append(sequence)
            finals.append(last)
        x = b.concat(*sequences, axis=2)
    return [x, *(stack(b, parts, 0) for parts in zip(*finals, strict=True))]


class Family(Record):
    layers: Callable[..., tuple[Value, ...]]
    packed_layers: Callable[..., tuple[Value, ...]]
    cell: Callable[..., Any]


def _family(kind: str) -> Family:
    @aten(kind)
    def layers(
        b: Builder,
        x: Value,
        hx: Value | Tensors,
        params: Tensors,
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> tuple[Value, ...]:
        no_training(train and dropout > 0 and num_layers > 1, "dropout")
        order = (1, 0, 2) if batch_first else (0, 1, 2)
        x = b.transpose(x, perm=order)
        y, *last = _stack_of_layers(b, kind, x, hx, params, (has_biases, num_layers, bidirectional))
        return b.transpose(y, perm=order), *last

    @aten(kind)
    def packed_layers(
        b: Builder,
        data: Value,
        batch_sizes: Value,
        hx: Value | Tensors,
        params: Tensors,
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
    ) -> tuple[Value, ...]:
        no_training(train and dropout > 0 and num_layers > 1, "dropout")
        x, lengths, present = _unpack(b, data, batch_sizes)
        y, *last = _stack_of_layers(b, kind, x, hx, params, (has_biases, num_layers, bidirectional), lengths)
        return index(b, y, [present]), *last

    @aten(f"{kind}_cell")
    def cell(
        b: Builder,
        x: Value,
        hx: Value | Tensors,
        w_ih: Value,
        w_hh: Value,
        b_ih: Value | None = None,
        b_hh: Value | None = None,
    ) -> Any:
        state = _step(b, kind, b.linear(x, w_ih, b_ih), _states(b, kind, hx), w_hh, b_hh)
        return tuple(state) if kind == "lstm" else state[0]

    return Family(layers, packed_layers, cell)


KINDS = {kind: _family(kind) for kind in ("lstm", "gru", "rnn_tanh", "rnn_relu")}


def _count(b: Builder, flags: Value, axis: int) -> Value:
    return b.squeeze(b.reduce_sum(b.cast(flags, dtype=INT64), axes=[axis]), axes=[axis])


@aten("_pack_padded_sequence")
def pack(b: Builder, x: Value, lengths: Value, batch_first: bool) -> tuple[Value, Value]:
    require_at(b, x.rank >= 2 and lengths.rank == 1, f"cannot pack {x.type} by {lengths.type}")
    x = move_axis(b, x, 1 if batch_first else 0, 0)
    lengths = b.cast(lengths, dtype=INT64)
    present = b.less(b.unsqueeze(b.range(0, x.shape[0], 1), axes=[1]), lengths)
    return index(b, x, [present]), slice_axis(b, _count(b, present, 1), 0, 0, b.gather(lengths, 0, axis=0))


def _unpack(b: Builder, data: Value, batch_sizes: Value) -> tuple[Value, Value, Value]:
    """[time, batch, ...] with any row as padding, each sequence's length, and which steps are real."""
    batch = b.range(0, b.gather(batch_sizes, 0, axis=0), 1)
    present = b.less(batch, b.unsqueeze(batch_sizes, axes=[1]))
    rows = b.add(b.unsqueeze(b.cumsum(batch_sizes, axis=0, exclusive=True), axes=[1]), batch)
    return b.gather(data, b.where(present, rows, 0), axis=0), _count(b, present, 0), present


@aten("_pad_packed_sequence")
def pad_packed(
    b: Builder, data: Value, batch_sizes: Value, batch_first: bool, padding_value: Scalar, total_length: Size
) -> tuple[Value, Value]:
    extra = b.maximum(b.sub(b.value(total_length, INT64), batch_sizes.size), 0)
    x, lengths, present = _unpack(b, data, b.pad(batch_sizes, [0, extra]))
    x = b.where(b.unsqueeze(present, axes=range(2, x.rank)), x, as_type(b, padding_value, x.dtype))
    return move_axis(b, x, 0, 1 if batch_first else 0), lengths
