"""The fused cells of tf.contrib.rnn. Each has one matrix for the input and the previous output together."""

from __future__ import annotations

from collections.abc import Callable

from nnferry.formats.tensorflow.reader.table import reads
from nnferry.frontend.operands import check_rank, size_of
from nnferry.ir import Builder, Value, dims, require
from nnferry.ops.elementwise import FLOATS, check_operands
from nnferry.ops.loops import scan

_LSTM_RESULTS = "i cs f o ci co h"


def _gates(b: Builder, x: Value, state: Value, weight: Value, bias: Value, count: int) -> list[Value]:
    for matrix in (x, state, weight):
        check_rank(matrix, 2, "each matrix")
    check_operands(FLOATS, x)
    sums = b.add(b.matmul(b.concat(x, state, axis=1), weight), bias)
    size = weight.shape[1] // count
    return b.apply("split", sums, axis=1, sizes=[size] * count)


def _lstm_step(
    b: Builder, operands: tuple[Value, ...], order: str, forget_bias: float, clip: float, peepholes: bool
) -> list[Value]:
    x, cell, hidden, weight, peep_input, peep_forget, peep_output, bias = operands
    gate = dict(zip(order, _gates(b, x, hidden, weight, bias, 4), strict=True))

    def opened(total: Value, peephole: Value, seen: Value) -> Value:
        return b.sigmoid(b.add(total, b.mul(seen, peephole)) if peepholes else total)

    keep = opened(gate["i"], peep_input, cell)
    forget = opened(b.add(gate["f"], forget_bias), peep_forget, cell)
    candidate = b.tanh(gate["c"])
    cell = b.add(b.mul(candidate, keep), b.mul(cell, forget))
    cell = b.clip(cell, low=-clip, high=clip) if clip > 0 else cell
    output = opened(gate["o"], peep_output, cell)
    squashed = b.tanh(cell)
    return [keep, cell, forget, output, candidate, squashed, b.mul(squashed, output)]


@reads("LSTMBlockCell", results=_LSTM_RESULTS)
def lstm_cell(
    b: Builder, *operands: Value, forget_bias: float = 1.0, cell_clip: float = 3.0, use_peephole: bool = False
) -> list[Value]:
    require(len(operands) == 8, f"it cannot take {len(operands)} input(s)")
    return _lstm_step(b, operands, "icfo", forget_bias, cell_clip, use_peephole)


def _block_lstm(order: str, default_bias: float, default_clip: float) -> Callable[..., list[Value]]:
    def read(
        b: Builder,
        limit: Value,
        x: Value,
        cell: Value,
        hidden: Value,
        *weights: Value,
        forget_bias: float = default_bias,
        cell_clip: float = default_clip,
        use_peephole: bool = False,
    ) -> list[Value]:
        require(len(weights) == 5, f"it cannot take {4 + len(weights)} input(s)")
        check_rank(x, 3)

        def step(b: Builder, time: Value, state: list[Value]) -> tuple[None, list[Value], list[Value]]:
            operands = (b.gather(x, time, axis=0), *state, *weights)
            results = _lstm_step(b, operands, order, forget_bias, cell_clip, use_peephole)
            return None, [results[1], results[6]], results

        sequences = scan(b, size_of(b, limit), [cell, hidden], step)[1]
        # Steps past the limit give zeros.
        return [b.pad(y, [0, 0, 0, dims.maximum(x.shape[0] - y.shape[0], 0), 0, 0]) for y in sequences]

    return read


reads("BlockLSTM", results=_LSTM_RESULTS)(_block_lstm("icfo", 1.0, 3.0))
reads("BlockLSTMV2", results=_LSTM_RESULTS)(_block_lstm("ifco", 0.0, 0.0))


@reads("GRUBlockCell", results="r u c h")
def gru_cell(
    b: Builder, x: Value, hidden: Value, gate_weight: Value, weight: Value, gate_bias: Value, bias: Value
) -> list[Value]:
    reset, update = map(b.sigmoid, _gates(b, x, hidden, gate_weight, gate_bias, 2))
    candidate = b.tanh(_gates(b, x, b.mul(hidden, reset), weight, bias, 1)[0])
    return [reset, update, candidate, b.add(b.mul(update, b.sub(hidden, candidate)), candidate)]
