"""Give a file's rounded weights the values of the source's, where those lie within a rounding step.

Weights are paired by their values, row by row, since converters rename, split, join and pad them. A restored weight
always lies within a step of the file's own, so no pairing, however wrong, can hide a fault larger than that.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnferry.backend.int8.fake_quantize import LAYERS
from nnferry.ir import FLOAT32, Array, Graph, Node, Quantization, Value, Weights, constant
from nnferry.ops.quantization import is_stored, real_weights, spread, stored_form
from nnferry.options import QuantizeOptions
from nnferry.passes.rewrite import remove_dead_nodes
from nnferry.verification.candidate import Unrounded
from nnferry.wire.mapped import release_pages

_FURTHEST_STEPS = 1.25  # rounding that balances its errors may go a whole step
_TYPICAL_STEPS = 0.75  # of a row that is paired; rounding alone gives 0.29
_MOST_CLIPPED = 1.5  # of a block's extreme, which few bits may cut short
_HALF_STEP = 2.0**-10  # relative
_SMALLEST_HALF_STEP = 2.0**-24
_GAIN_MARGIN = 3
_PROBES = 32
_SHORTEST_SEARCHED_ROW = 8
_MOST_DISTANCES = 1 << 28
_DISTANCES_AT_ONCE = 1 << 22
_FEWEST_TO_COUNT_BITS = 256


@dataclass(frozen=True, eq=False)
class _Matrix:
    """A weight of the source, with one of its axes as the rows."""

    weights: Weights
    axis: int

    def load(self) -> Array:
        array = np.moveaxis(self.weights.load(), self.axis, 0)
        return array.reshape(len(array), -1)

    @cached_property
    def probes(self) -> Array:
        probes = _probes(self.load())
        release_pages()
        return probes


def _probes(matrix: Array) -> Array:
    probes: Array = matrix[:, :: math.ceil(matrix.shape[1] / _PROBES)].astype(FLOAT32)
    return np.nan_to_num(probes)


class Pool:
    """The source's weights, by the length of their rows."""

    def __init__(self, source: Graph) -> None:
        self.by_length: dict[int, list[_Matrix]] = defaultdict(list)
        operands = (value for node in source.all_nodes() if node.op != "dequantize" for value in node.operands)
        for value in dict.fromkeys(operands):
            if is_stored(value) and value.is_float and value.rank > 1 and value.size:
                weights = real_weights(value)
                for axis in (0, 1):
                    self.by_length[weights.size // weights.shape[axis]].append(_Matrix(weights, axis))


@dataclass(frozen=True)
class _Rounded:
    """A weight of the file."""

    value: Value
    weights: Weights  # the real numbers that it stands for
    params: Quantization | None
    bits: int  # 16 for float16

    def load(self) -> Array:
        return self.weights.load()

    def all_steps(self) -> Array:
        return self.steps(self.load())

    def steps(self, real: Array) -> Array:
        if self.params is not None:
            return np.broadcast_to(np.abs(spread(self.params, self.params.scale, real.shape)), real.shape)
        if self.bits == 16:
            return np.asarray(np.abs(real) * _HALF_STEP + _SMALLEST_HALF_STEP)
        # Its scales were lost in reading, but no step is wider than one over the whole channel.
        others = tuple(range(1, real.ndim))
        return np.broadcast_to(2 * np.abs(real).max(others, keepdims=True) / (2**self.bits - 2), real.shape)

    def bounds(self, real: Array) -> tuple[Array, Array]:
        """Between which the unrounded weights lie."""
        reach = _FURTHEST_STEPS * self.steps(real)
        if self.params is None or self.bits >= 7:
            return real - reach, real + reach
        axis, block = self.params.axis, self.params.block_size
        groups, within = real, tuple(other for other in range(real.ndim) if other != axis)
        if block and axis is not None and real.shape[axis] % block == 0:
            groups, within = real.reshape(*real.shape[:axis], -1, block, *real.shape[axis + 1 :]), (axis + 1,)
        least, most = (
            np.where(groups == extreme(groups, within, keepdims=True), groups, 0).reshape(real.shape)
            for extreme in (np.min, np.max)
        )
        return real - reach + _MOST_CLIPPED * least.clip(max=0), real + reach + _MOST_CLIPPED * most.clip(min=0)


def mode_of(graph: Graph) -> str | None:
    """The quantisation mode that would have stored the graph's coarsest weights."""
    forms = [form for node in graph.all_nodes() if (form := stored_form(node.output))]
    bits = min((_bits(*form) for form in forms if form[0].rank > 1), default=None)
    return None if bits is None else "fp16" if bits > 8 else f"w{bits}"


def _bits(data: Value, params: Quantization | None) -> int:
    if params is None:
        return 16
    declared = min(params.bits or 8 * data.dtype.itemsize, 16)
    if math.prod(data.type.static_shape) < _FEWEST_TO_COUNT_BITS:
        return declared
    integers = data.array()
    used = (int(integers.max()) - int(integers.min())).bit_length()
    release_pages()
    return min(used, declared) if used > 1 else declared


def restore(graph: Graph, pool: Pool, mode: str) -> Unrounded:
    slack, unpaired = {}, 0
    for rounded in list(_rounded_weights(graph, mode)):
        value, own = rounded.value, rounded.weights
        if value.rank < 2 or not own.size:  # a bias is not worth pairing
            restored = constant(own, name=value.name)
            slack[restored] = rounded.all_steps
        else:
            pairing = _Pairing(rounded, 0).search(pool)
            if pairing.is_paired.mean() < 0.5:  # the converter may have permuted its inputs
                pairing = max(pairing, _Pairing(rounded, 1).search(pool), key=lambda found: found.is_paired.mean())
            restored = constant(Weights(own.shape, FLOAT32, pairing.restored, depth=1), name=value.name)
            unpaired += not pairing.is_paired.all()
            if not pairing.is_paired.all() or pairing.gain_errors.any():
                slack[restored] = pairing.slack
        value.replace_uses_with(restored)
        release_pages()
    remove_dead_nodes(graph)
    return Unrounded(graph, slack, unpaired)


def _rounded_weights(graph: Graph, mode: str) -> Iterator[_Rounded]:
    def is_weight(node: Node, position: int) -> bool:
        return node.op in (*LAYERS, "lstm", "gru", "rnn") and node.input(position).rank > 1

    bits = QuantizeOptions(mode).bits
    for value in dict.fromkeys(value for node in graph.all_nodes() for value in node.operands):
        if form := stored_form(value):
            yield _Rounded(value, real_weights(value), form[1], _bits(*form))
        elif value.is_constant and value.dtype == FLOAT32 and any(is_weight(*use) for use in value.uses):
            yield _Rounded(value, real_weights(value), None, bits)


class _Pairing:
    """The partners of a rounded weight's rows, which lie along one of its axes."""

    def __init__(self, rounded: _Rounded, axis: int) -> None:
        self._rounded = rounded
        self._axis = axis
        self._parts: list[tuple[_Matrix, Array, Array]] = []  # a matrix, the rows that it explains, and their partners
        count = rounded.value.type.static_shape[axis]
        self._gains = np.ones((count, 1), FLOAT32)  # other than 1 where a scale was folded in on one side only
        self.gain_errors = np.zeros((count, 1), FLOAT32)  # relative
        self.is_paired = np.zeros(count, bool)

    def search(self, pool: Pool) -> _Pairing:
        real = self._rounded.load()
        rows, steps = self._as_rows(real), self._as_rows(self._rounded.steps(real))
        matrices, probes = pool.by_length[rows.shape[1]], _probes(rows)
        alike = [matrix for matrix in matrices if matrix.weights.shape[matrix.axis] == len(rows)]
        if alike:
            nearest = min(alike, key=lambda matrix: np.abs(matrix.probes - probes).sum())
            self._try(rows, steps, nearest, self._left(), self._left())
        self.is_paired[~rows.any(1)] = True  # padding
        if rows.shape[1] < _SHORTEST_SEARCHED_ROW:
            return self
        if len(left := self._left()):
            for matrix, found, theirs in _nearest_rows(probes[left], matrices):
                self._try(rows, steps, matrix, left[found], theirs)
        if not alike or self.is_paired.all():
            return self
        # Afresh, since a row of a rescaled weight may have seemed paired with a gain that is only near 1.
        scaled, every = _Pairing(self._rounded, self._axis), np.arange(len(rows))
        parallel = max(alike, key=lambda matrix: np.abs(np.vecdot(_unit(matrix.probes), _unit(probes))).sum())
        scaled._try(rows, steps, parallel, every, every, may_scale=True)
        scaled.is_paired[~rows.any(1)] = True
        return max(self, scaled, key=lambda found: found.is_paired.sum())

    def restored(self) -> Array:
        real = self._rounded.load()
        rows = self._as_rows(real).copy()
        for matrix, ours, theirs in self._parts:
            rows[ours] = matrix.load()[theirs] * self._gains[ours]
        return np.asarray(np.clip(self._from_rows(rows), *self._rounded.bounds(real)))

    def slack(self) -> Array:
        """How far each restored element may still be from the unrounded one."""
        real = self._rounded.load()
        rows, steps = self._as_rows(real), self._as_rows(self._rounded.steps(real))
        return self._from_rows(np.where(self.is_paired[:, None], np.abs(rows) * self.gain_errors, steps))

    def _try(
        self, rows: Array, steps: Array, matrix: _Matrix, ours: Array, theirs: Array, *, may_scale: bool = False
    ) -> None:
        file, source = rows[ours], matrix.load()[theirs].astype(FLOAT32, copy=False)
        with np.errstate(all="ignore"):
            gains = (
                (np.vecdot(file, source) / np.vecdot(source, source))[:, None]
                if may_scale
                else np.ones((len(ours), 1), FLOAT32)
            )
            gaps = np.where(file == source, 0, file - source * gains)
            is_near = np.sqrt(np.square(np.where(gaps == 0, 0, gaps / steps[ours])).mean(1)) <= _TYPICAL_STEPS
        if not is_near.any() or (not may_scale and _is_rescaled(file[is_near], source[is_near])):
            return
        paired = ours[is_near]
        self._parts.append((matrix, paired, theirs[is_near]))
        self.is_paired[paired], self._gains[paired] = True, gains[is_near]
        if may_scale:  # a fitted gain is off by chance, and by what clipping took
            noise = np.linalg.norm(gaps[is_near], axis=1) / np.linalg.norm(file[is_near], axis=1)
            self.gain_errors[paired, 0] = _GAIN_MARGIN * noise * (noise + 1 / math.sqrt(rows.shape[1]))

    def _left(self) -> Array:
        return np.flatnonzero(~self.is_paired)

    def _as_rows(self, array: Array) -> Array:
        return np.moveaxis(array, self._axis, 0).reshape(len(self.is_paired), -1)

    def _from_rows(self, rows: Array) -> Array:
        shape = list(self._rounded.value.type.static_shape)
        return np.moveaxis(rows.reshape(shape.pop(self._axis), *shape), 0, self._axis)


def _unit(rows: Array) -> Array:
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(np.finfo(FLOAT32).tiny))


def _is_rescaled(file: Array, source: Array) -> bool:
    """With few bits, every weight may be within a step though all are larger, or smaller, than the source's."""
    power = float(np.square(source).sum(dtype=np.float64))
    if not 0 < power < math.inf:
        return False
    gaps = file - source
    noise = math.sqrt(float(np.square(gaps).sum(dtype=np.float64)) / power)
    drift = float((gaps * source).sum(dtype=np.float64)) / power
    chance = 4 * math.sqrt(float(np.square(gaps * source).sum(dtype=np.float64))) / power
    return abs(drift) > chance + noise / 2 + _HALF_STEP  # some converters truncate to float16


def _nearest_rows(probes: Array, matrices: list[_Matrix]) -> Iterator[tuple[_Matrix, Array, Array]]:
    counts = [matrix.weights.shape[matrix.axis] for matrix in matrices]
    if not 0 < len(probes) * sum(counts) <= _MOST_DISTANCES:
        return
    known = np.concatenate([matrix.probes for matrix in matrices]).astype(np.float64)
    halves = np.square(known).sum(1) / 2
    chunks = np.array_split(probes, math.ceil(len(probes) * len(known) / _DISTANCES_AT_ONCE))
    nearest = np.concatenate([(halves - chunk @ known.T).argmin(1) for chunk in chunks])
    starts = np.cumsum([0, *counts])
    owners = np.searchsorted(starts, nearest, "right") - 1
    for owner in np.unique(owners):
        found = np.flatnonzero(owners == owner)
        yield matrices[owner], found, nearest[found] - starts[owner]
