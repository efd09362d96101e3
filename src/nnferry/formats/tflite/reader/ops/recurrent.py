"""Fused recurrent layers. Each reader gives its outputs, and then the new values of its state tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeGuard

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.tflite.reader.cells import LAYER_TENSORS, Lstm, run_rnn
from nnferry.formats.tflite.reader.integer_lstm import IntegerLstm
from nnferry.formats.tflite.reader.operands import static_shape
from nnferry.formats.tflite.reader.ops.activations import activate
from nnferry.formats.tflite.reader.quantization import one_scale, real, scaled, stored
from nnferry.formats.tflite.reader.table import NodeContext, reads
from nnferry.frontend.operands import check_choice, check_rank
from nnferry.ir import Builder, Value, require
from nnferry.ops.movement import reshape_to
from nnferry.ops.slicing import slice_axis


def _time_first(b: Builder, x: Value, time_major: bool) -> Value:
    """Also the way back."""
    check_rank(x, 3)
    return x if time_major else b.transpose(x, perm=(1, 0, 2))


@reads("UNIDIRECTIONAL_SEQUENCE_LSTM", numbers="weights", state=(18, 19), whole_sequence=True)
def sequence_lstm(
    b: Builder,
    x: Value,
    *tensors: Value | None,
    fused_activation_function: str,
    cell_clip: float,
    proj_clip: float,
    time_major: bool,
    diagonal_recurrent_tensors: bool,
    ctx: NodeContext,
) -> list[Value]:
    layer = _layer(
        b, ctx, tensors, fused_activation_function, cell_clip, proj_clip, diagonal_recurrent_tensors, time_major
    )
    y, *states = layer.run(b, _time_first(b, x, time_major), tensors[LAYER_TENSORS], tensors[LAYER_TENSORS + 1])
    return [_time_first(b, y, time_major), *states]


def _layer(
    b: Builder,
    ctx: NodeContext,
    tensors: Sequence[Value | None],
    activation: str,
    cell_clip: float,
    proj_clip: float,
    diagonal: bool = False,
    time_major: bool = True,
) -> Lstm:
    require(len(tensors) in (LAYER_TENSORS + 2, LAYER_TENSORS + 6), f"it cannot have {len(tensors) + 1} inputs")
    if ctx.output().kind == "INT8":
        if diagonal:
            raise UnsupportedError("diagonal weights in an integer LSTM")
        return IntegerLstm(ctx, cell_clip, proj_clip, time_major)
    if ctx.output().quant is not None:
        b.note("an LSTM with 16-bit activations runs in float, without the rounding of its gates and states")
    return Lstm(tensors[:LAYER_TENSORS], activation, cell_clip, proj_clip, tensors[LAYER_TENSORS + 2 :], diagonal)


@reads("LSTM", numbers="weights", state=(18, 19))
def lstm_step(
    b: Builder,
    x: Value,
    *tensors: Value | None,
    fused_activation_function: str,
    cell_clip: float,
    proj_clip: float,
    kernel_type: str,
    ctx: NodeContext,
) -> list[Value]:
    check_choice("the kernel type", kernel_type, ["FULL"])
    check_rank(x, 2)
    layer = _layer(b, ctx, tensors, fused_activation_function, cell_clip, proj_clip)
    y, *states = layer.run(b, b.unsqueeze(x, axes=[0]), tensors[LAYER_TENSORS], tensors[LAYER_TENSORS + 1])
    return [b.squeeze(y, axes=[0]), *states]


def _inputs_of_both(b: Builder, x: Value, extra: Value | None, has_weights: bool, time_major: bool) -> list[Value]:
    """A second input is joined to the first if it has weights. If not, it is the backward layer's only one."""
    x = _time_first(b, x, time_major)
    if extra is None or extra.size == 0:
        return [x, x]
    extra = _time_first(b, extra, time_major)
    return [b.concat(x, extra, axis=2)] * 2 if has_weights else [x, extra]


def _is_given(value: Value | None) -> TypeGuard[Value]:
    return value is not None and value.size != 0


def _joined(b: Builder, weight: Value | None, extra: Value | None) -> Value | None:
    return b.concat(weight, extra, axis=1) if _is_given(weight) and _is_given(extra) else weight


def _both_results(b: Builder, runs: Sequence[list[Value]], merge: bool, time_major: bool) -> list[Value]:
    outputs = [b.concat(runs[0][0], runs[1][0], axis=2)] if merge else [run[0] for run in runs]
    return [*(_time_first(b, y, time_major) for y in outputs), *runs[0][1:], *runs[1][1:]]


@reads("BIDIRECTIONAL_SEQUENCE_LSTM", numbers="weights", state=(35, 36, 37, 38), whole_sequence=True)
def bidirectional_lstm(
    b: Builder,
    x: Value,
    *tensors: Value | None,
    fused_activation_function: str,
    cell_clip: float,
    proj_clip: float,
    merge_outputs: bool,
    time_major: bool,
) -> list[Value]:
    """The tensors are both layers, both pairs of states, a second input, and each layer's four weights for it."""
    require(len(tensors) == 2 * LAYER_TENSORS + 13, f"it cannot have {len(tensors) + 1} inputs")
    states = tensors[-13:-9]
    extra = tensors[-9]
    extra_weights = tensors[-8:]
    runs = []
    for side, data in enumerate(_inputs_of_both(b, x, extra, _is_given(extra_weights[1]), time_major)):
        own = list(tensors[side * LAYER_TENSORS : (side + 1) * LAYER_TENSORS])
        own[:4] = (_joined(b, own[gate], extra_weights[4 * side + gate]) for gate in range(4))
        layer = Lstm(own, fused_activation_function, cell_clip, proj_clip)
        runs.append(layer.run(b, data, states[2 * side], states[2 * side + 1], reverse=bool(side)))
    return _both_results(b, runs, merge_outputs, time_major)


@reads("RNN", numbers="weights", state=(4,))
def rnn_step(
    b: Builder,
    x: Value,
    weight: Value,
    recurrence: Value,
    bias: Value,
    hidden: Value,
    *,
    fused_activation_function: str,
) -> list[Value]:
    y = activate(b, b.add(b.linear(x, weight, bias), b.linear(hidden, recurrence)), fused_activation_function)
    return [y, y]


@reads("UNIDIRECTIONAL_SEQUENCE_RNN", options="SequenceRNN", numbers="weights", state=(4,), whole_sequence=True)
def sequence_rnn(
    b: Builder,
    x: Value,
    weight: Value,
    recurrence: Value,
    bias: Value,
    hidden: Value | None,
    *,
    fused_activation_function: str,
    time_major: bool,
) -> list[Value]:
    y, last = run_rnn(b, _time_first(b, x, time_major), weight, recurrence, bias, hidden, fused_activation_function)
    return [_time_first(b, y, time_major), last]


@reads("BIDIRECTIONAL_SEQUENCE_RNN", numbers="weights", state=(4, 8), whole_sequence=True)
def bidirectional_rnn(
    b: Builder, x: Value, *tensors: Value | None, fused_activation_function: str, merge_outputs: bool, time_major: bool
) -> list[Value]:
    """The tensors are each layer's weights, recurrence, bias and state, a second input, and their weights for it."""
    require(len(tensors) == 11, f"it cannot have {len(tensors) + 1} inputs")
    runs = []
    for side, data in enumerate(_inputs_of_both(b, x, tensors[8], _is_given(tensors[9]), time_major)):
        weight, recurrence, bias, hidden = tensors[4 * side : 4 * side + 4]
        if (weight := _joined(b, weight, tensors[9 + side])) is None or recurrence is None:
            raise InvalidModelError("its weights are missing")
        runs.append(run_rnn(b, data, weight, recurrence, bias, hidden, fused_activation_function, bool(side)))
    return _both_results(b, runs, merge_outputs, time_major)


@reads("SVDF", numbers="weights", state=(4,))
def svdf(
    b: Builder,
    x: Value,
    feature_weights: Value,
    time_weights: Value,
    bias: Value | None,
    state: Value,
    *,
    rank: int,
    fused_activation_function: str,
    ctx: NodeContext,
) -> list[Value]:
    """The state holds each filter's latest responses, oldest first. Each unit sums `rank` filters."""
    check_rank(x, 2)
    batch = x.shape[0]
    filters, memory = static_shape(time_weights, 2)
    require(rank > 0 and filters % rank == 0, f"{filters} filters do not make units of rank {rank}")
    kept = slice_axis(b, reshape_to(b, state, [batch, filters, memory]), 2, 1)
    newest = b.linear(x, feature_weights)
    if ctx.output().quant is not None:
        # The integer kernel sums what it has stored, derives the bias's scale, and skips the activation.
        newest = real(b, stored(b, newest, ctx.input(4)), ctx.input(4))
        bias_scale = one_scale(ctx.input(2))[0] * one_scale(ctx.input(4))[0]
        bias = (integers := ctx.stored(3)) and scaled(b, integers, bias_scale)
        fused_activation_function = "NONE"
    history = b.concat(kept, b.unsqueeze(newest, axes=[2]), axis=2)
    terms = reshape_to(b, b.mul(history, time_weights), [batch, filters // rank, rank * memory])
    y = b.squeeze(b.reduce_sum(terms, axes=[2]), axes=[2])
    y = activate(b, y if bias is None else b.add(y, bias), fused_activation_function)
    return [y, reshape_to(b, history, state.shape)]
