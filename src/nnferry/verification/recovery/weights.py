"""Give a file's rounded weights the values of the source's, where those lie within a rounding step.

Weights are paired by their values, row by row, since converters rename, split, join and pad them. A restored weight
always lies within a step of the file's own, so no pairing, however wrong, can hide a fault larger than that.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nnferry.ir import FLOAT32, Array, Graph, Node, Quantization, Value, Weights, constant
from nnferry.ops import WEIGHTED
from nnferry.ops.quantization import is_stored, real_weights, spread, stored_form
from nnferry.passes.rewrite import remove_dead_nodes
from nnferry.wire.mapped import release_pages

_FURTHEST_STEPS = 1.25  # rounding that balances its errors may go a whole step
_TYPICAL_STEPS = 0.75  # of a row that is paired; rounding alone gives 0.29
_MOST_CLIPPED = 1.5  # of a block's extreme, which few bits may cut short
_HALF_STEP = 2.0**-10  # relative
_SMALLEST_HALF_STEP = 2.0**-24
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
    params: Quantization | None
    bits: int  # 16 for float16

    def steps(self, real: Array) -> Array:
        if self.params is not None:
            return np.broadcast_to(np.abs(spread(self.params, self.params.scale, real.shape)), real.shape)
        if self.bits == 16:
            return np.asarray(np.abs(real) * _HALF_STEP + _SMALLEST_HALF_STEP)
        # Its scales were lost in reading, but no step is wider than one over the whole channel.
        others = tuple(range(1, real.ndim))
        return np.broadcast_to(np.ptp(real, others, keepdims=True) / (2**self.bits - 2), real.shape)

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


def restore(graph: Graph, pool: Pool, mode: str) -> dict[Value, Callable[[], Array]]:
    """Gives, for each weight that has rows without a partner, how far off its elements may be."""
    slack = {}
    for rounded in list(_rounded_weights(graph, mode)):
        restored, remaining = _restored(rounded, pool)
        rounded.value.replace_uses_with(restored)
        if remaining is not None:
            slack[restored] = remaining
        release_pages()
    remove_dead_nodes(graph)
    return slack


def _rounded_weights(graph: Graph, mode: str) -> Iterator[_Rounded]:
    def is_weight(node: Node, position: int) -> bool:
        return node.op in WEIGHTED and position == 1

    bits = {"fp16": 16, "int8": 8}.get(mode) or int(mode[1:])
    for value in dict.fromkeys(value for node in graph.all_nodes() for value in node.operands):
        if form := stored_form(value):
            yield _Rounded(value, form[1], _bits(*form))
        elif value.is_constant and value.dtype == FLOAT32 and any(is_weight(*use) for use in value.uses):
            yield _Rounded(value, None, bits)


@dataclass(frozen=True)
class _Pairing:
    axis: int  # of the file's weight, along which the rows lie
    parts: list[tuple[_Matrix, Array, Array]]  # a matrix, the file's rows that it explains, and their partners in it
    is_paired: Array


def _restored(rounded: _Rounded, pool: Pool) -> tuple[Value, Callable[[], Array] | None]:
    own = real_weights(rounded.value)
    if len(own.shape) < 2 or not own.size:  # a bias is not worth pairing
        return constant(own, name=rounded.value.name), lambda: rounded.steps(own.load())
    pairing = _pair(rounded, pool, 0)
    if pairing.is_paired.mean() < 0.5:  # the converter may have permuted its inputs
        pairing = max(pairing, _pair(rounded, pool, 1), key=lambda found: found.is_paired.mean())

    def load() -> Array:
        real = own.load()
        rows = np.moveaxis(real, pairing.axis, 0)
        flat = rows.reshape(len(rows), -1).copy()
        for matrix, ours, theirs in pairing.parts:
            flat[ours] = matrix.load()[theirs]
        return np.asarray(np.clip(np.moveaxis(flat.reshape(rows.shape), 0, pairing.axis), *rounded.bounds(real)))

    def slack() -> Array:
        is_unpaired = (~pairing.is_paired).reshape(-1, *[1] * (len(own.shape) - pairing.axis - 1))
        return np.asarray(rounded.steps(own.load()) * is_unpaired)

    value = constant(Weights(own.shape, FLOAT32, load, depth=1), name=rounded.value.name)
    return value, None if pairing.is_paired.all() else slack


def _pair(rounded: _Rounded, pool: Pool, axis: int) -> _Pairing:
    real = real_weights(rounded.value).load()
    rows, steps = (np.moveaxis(array, axis, 0).reshape(real.shape[axis], -1) for array in (real, rounded.steps(real)))
    pairing = _Pairing(axis, [], np.zeros(len(rows), bool))
    matrices, probes = pool.by_length[rows.shape[1]], _probes(rows)

    def accept(matrix: _Matrix, ours: Array, theirs: Array) -> None:
        file, source = rows[ours], matrix.load()[theirs]
        with np.errstate(all="ignore"):
            gaps = np.where(file == source, 0, (file - source) / steps[ours])
            is_near = np.sqrt(np.square(gaps).mean(1)) <= _TYPICAL_STEPS
        if is_near.any() and not _is_rescaled(file[is_near], source[is_near]):
            pairing.parts.append((matrix, ours[is_near], theirs[is_near]))
            pairing.is_paired[ours[is_near]] = True

    if alike := [matrix for matrix in matrices if matrix.weights.shape[matrix.axis] == len(rows)]:
        everything = np.arange(len(rows))
        accept(min(alike, key=lambda matrix: np.abs(matrix.probes - probes).sum()), everything, everything)
    pairing.is_paired[~rows.any(1) & ~pairing.is_paired] = True  # padding
    if rows.shape[1] >= _SHORTEST_SEARCHED_ROW and len(left := np.flatnonzero(~pairing.is_paired)):
        for matrix, found, theirs in _nearest_rows(probes[left], matrices):
            accept(matrix, left[found], theirs)
    return pairing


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
