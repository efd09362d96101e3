"""LiteRT's LSTM on 8-bit data, with 16-bit gates and cells.

Floats stand in for its integers, and are rounded and saturated wherever it does so. A value "in levels" is a whole
number of its scale. Only sigmoid and tanh differ: LiteRT's fixed-point ones are a few parts in 2^15 off.
"""

from __future__ import annotations

import math

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.tflite.reader.cells import (
    CELL,
    FORGET,
    INPUT,
    LAYER_TENSORS,
    OUTPUT,
    Lstm,
    over_time,
    start_state,
)
from nnferry.formats.tflite.reader.operands import static_shape
from nnferry.formats.tflite.reader.quantization import one_scale, scaled
from nnferry.formats.tflite.reader.table import NodeContext
from nnferry.ir import INT32, Array, Builder, Dim, Value, require
from nnferry.ops.movement import reshape_to

# Positions among the operator's inputs. The first two and the last are those of the input gate's tensor.
_WEIGHTS, _RECURRENCES, _PROJECTION, _HIDDEN_STATE, _CELL_STATE, _NORMS = 1, 5, 16, 18, 19, 20
_PEEPHOLES = {INPUT: 9, FORGET: 10, OUTPUT: 11}

_GATE_SCALE = 2.0**-12  # of what sigmoid and tanh are given
_NORM_UNIT = 2**10  # the levels in one standard deviation
_TANH_EXPONENTS = range(-15, -8)  # of the cell scales for which LiteRT has a tanh
_INT8 = (-128, 127)
_INT16 = (-32768, 32767)


class IntegerLstm(Lstm):
    """The activation is always tanh, and each bias has the scale of the sum that it joins."""

    def __init__(self, ctx: NodeContext, cell_clip: float, projection_clip: float, time_major: bool) -> None:
        layer = [ctx.stored(position) for position in range(1, LAYER_TENSORS + 1)]
        norms = [ctx.stored(position) for position in range(_NORMS, len(ctx.node.inputs))]
        super().__init__(layer, "TANH", cell_clip, projection_clip, norms)
        intermediates = ctx.intermediates()
        if len(intermediates) == 12:
            raise UnsupportedError("an integer LSTM with 8-bit gates")
        require(len(intermediates) == 5, f"it needs 5 intermediate tensors, not {len(intermediates)}")
        self._ctx = ctx
        self._time_major = time_major
        self._width = self._size if self._projection is None else static_shape(self._projection, 2)[0]
        self._sum_scales = {
            gate: one_scale(intermediates[gate])[0] if self._norms else _GATE_SCALE for gate in self._gates
        }
        self._product_scale, self._product_zero = one_scale(intermediates[4])
        self._hidden_scale, self._hidden_zero = one_scale(ctx.input(_HIDDEN_STATE))
        self._output_scale, self._output_zero = one_scale(ctx.output())
        self._cell_exponent = round(math.log2(self._scale(_CELL_STATE)))
        self._cell_scale = 2.0**self._cell_exponent
        if self._peepholes and self._width > self._size:
            raise UnsupportedError("peepholes with more outputs than cells, where LiteRT reads past their end")

    def run(self, b: Builder, x: Value, hidden: Value | None, cell: Value | None, reverse: bool = False) -> list[Value]:
        """The sequence, and the last states, as the real numbers that their tensors' scales make of the integers."""
        if self._cell_exponent not in _TANH_EXPONENTS:
            b.note(f"LiteRT has no tanh for a cell scale of 2^{self._cell_exponent}; the result has one, and differs")
        weight, row_scales = self._joined(b, self._weights, _WEIGHTS)
        bias = None if self._norms else scaled(b, b.concat(*self._biases.values(), axis=0), row_scales * self._scale(0))
        projected = _levels(b, b.linear(x, scaled(b, weight, row_scales), bias), *_INT16)
        weight, row_scales = self._joined(b, self._recurrences, _RECURRENCES)
        recurrence = scaled(b, weight, row_scales * self._hidden_scale)
        peepholes = {gate: self._peephole(b, gate, x.shape[1]) for gate in self._peepholes}

        def step(b: Builder, now: Value, states: list[Value]) -> list[Value]:
            sums = _levels(b, b.add(now, b.linear(states[0], recurrence)), *_INT16)
            return self._advance(b, sums, peepholes, states[1])

        hidden = start_state(b, hidden and b.round(b.div(hidden, self._hidden_scale)), x, self._width)
        cell = start_state(b, cell and b.round(b.div(cell, self._scale(_CELL_STATE))), x, self._size)
        sequence, hidden, cell = over_time(b, projected, [hidden, cell], step, reverse)
        sequence = b.mul(b.add(sequence, self._hidden_zero - self._output_zero), self._output_scale)
        return [sequence, b.mul(hidden, self._hidden_scale), b.mul(cell, self._scale(_CELL_STATE))]

    def _scale(self, position: int) -> float:
        return one_scale(self._ctx.input(position))[0]

    def _joined(self, b: Builder, weights: dict[int, Value], position: int) -> tuple[Value, Array]:
        """All gates' integers, and for each row the factor that gives levels of its gate's sum."""
        scales = [self._scale(position + gate) / self._sum_scales[gate] for gate in self._gates]
        return b.concat(*weights.values(), axis=0), np.repeat(scales, self._size)

    def _peephole(self, b: Builder, gate: int, batch: Dim) -> Value:
        scale = self._scale(_PEEPHOLES[gate]) * self._cell_scale / self._sum_scales[gate]
        weights = b.flatten(scaled(b, self._peepholes[gate], scale))
        if self._width == self._size:
            return weights
        # LiteRT takes the cells for rows as wide as the projection. Batch-major layers run one row at a time.
        b.note("with a projection, LiteRT applies an integer LSTM's peepholes to only some cells; so does the result")
        rows = batch if self._time_major else 1
        index = b.cast(b.range(0, rows * self._size, 1), dtype=INT32)
        repeated = b.gather(weights, b.mod(index, self._width), axis=0)
        is_reached = b.less(index, b.cast(b.value(rows * self._width), dtype=INT32))
        return reshape_to(b, b.where(is_reached, repeated, 0), [rows, self._size])

    def _advance(self, b: Builder, sums: Value, peepholes: dict[int, Value], cell: Value) -> list[Value]:
        """The next hidden and cell states, in levels."""
        parts = b.emit("split", sums, axis=1, sizes=[self._size] * len(self._gates))

        def argument(gate: int, cell: Value) -> Value:
            total = parts[self._gates.index(gate)]
            if gate in peepholes:
                total = _levels(b, b.add(total, b.mul(cell, peepholes[gate])), *_INT16)
            return b.mul(self._normalized(b, total, gate) if self._norms else total, _GATE_SCALE)

        kept = b.sigmoid(argument(FORGET, cell))
        admitted = b.sigmoid(argument(INPUT, cell)) if INPUT in self._gates else b.sub(1, kept)
        added = b.div(b.mul(admitted, b.tanh(argument(CELL, cell))), self._cell_scale)
        limit = _clip_level(self.cell_clip, self._scale(_CELL_STATE), _INT16[1])
        cell = _levels(b, b.add(b.round(b.mul(kept, cell)), added), *((-limit, limit) if limit else _INT16))
        product = b.mul(b.sigmoid(argument(OUTPUT, cell)), b.tanh(b.mul(cell, self._cell_scale)))
        return [self._hidden(b, b.div(product, self._product_scale)), cell]

    def _normalized(self, b: Builder, total: Value, gate: int) -> Value:
        """From levels of the gate's sum to levels of `_GATE_SCALE`."""
        scale = self._scale(_NORMS + gate)
        centred = b.sub(total, b.reduce_mean(total, axes=[1]))
        # LiteRT divides the sum of squares by multiplying it with a truncated reciprocal.
        shortfall = _NORM_UNIT**2 % self._size / _NORM_UNIT**2
        squares = b.sub(b.mul(centred, centred), b.mul(b.mul(total, total), shortfall))
        variance = b.floor(b.reduce_mean(squares, axes=[1]))
        variance = b.where(b.less(variance, 1), max(1, int(10_000 * scale)), variance)
        normal = b.round(b.div(b.mul(centred, _NORM_UNIT), b.sqrt(variance)))
        weight, bias = (scaled(b, part[gate], 1 / _NORM_UNIT) for part in (self._norms, self._biases))
        return _levels(b, b.mul(b.round(b.add(b.mul(normal, weight), bias)), scale / _GATE_SCALE), *_INT16)

    def _hidden(self, b: Builder, product: Value) -> Value:
        low, high = _INT8
        zero = self._product_zero
        if self._projection is None:
            return b.add(_levels(b, product, low - zero, high - zero), zero - self._hidden_zero)
        # Ahead of a projection, LiteRT subtracts the zero point where it should add it, which moves the limits.
        product = _levels(b, product, low + zero, high + zero)
        scale = self._scale(_PROJECTION) * self._product_scale / self._hidden_scale
        bias = self._projection_bias and scaled(b, self._projection_bias, scale)
        if limit := _clip_level(self.projection_clip, self._output_scale, high):
            low, high = -limit, limit  # of the stored integers, whatever their zero point
        total = b.linear(product, scaled(b, self._projection, scale), bias)
        return _levels(b, total, low - self._hidden_zero, high - self._hidden_zero)


def _levels(b: Builder, x: Value, low: int, high: int) -> Value:
    return b.round(b.clip(x, low=float(low), high=float(high)))


def _clip_level(clip: float, scale: float, highest: int) -> int:
    return int(min(float(np.float32(clip) / np.float32(scale)), highest))
