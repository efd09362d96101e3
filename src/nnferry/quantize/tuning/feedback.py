"""Error feedback (GPTQ): a layer's columns are rounded in turn, and the later ones make up for the earlier ones."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnferry.ir import FLOAT32, Array, Node
from nnferry.quantize.tuning.sensitivity import layer_inputs
from nnferry.support.record import Record

WIDEST = 8192  # columns. The matrix of their products takes 256 MiB

_RUN = 64  # columns, whose share of the earlier errors comes in one matrix product
_DAMPING = 0.02  # of the mean on the diagonal


def second_moments(layer: Node, inputs: Sequence[Array], emphasis: Sequence[Array]) -> tuple[Array, int]:
    """The products of the layer's input columns, each place counted as much as it matters; and the places' number."""
    total: Array | int = 0
    for x, weights in zip(inputs, emphasis, strict=True):
        places = layer_inputs(layer, x) * np.sqrt(weights + weights.mean() * 0.1)[:, None]
        total += places.T @ places
    return np.asarray(total), sum(map(len, emphasis))


class Feedback(Record, eq=False):
    order: Array  # of the columns, from the one that matters most
    shares: Array  # [column, earlier column], in that order: how much of an error each takes on
    reach: float  # the steps that a weight may move before it is rounded

    @classmethod
    def of(cls, moments: tuple[Array, int], reach: float) -> Feedback | None:
        """The fewer places there were for each column, the less their correlations are trusted."""
        products, places = moments
        diagonal = products.diagonal().copy()
        if not (np.isfinite(products).all() and diagonal.any()):
            return None
        doubt = 0.25 * len(diagonal) / places
        diagonal = diagonal * (1 + doubt) + _DAMPING * diagonal.mean()
        np.fill_diagonal(products, diagonal)
        backwards = np.argsort(diagonal)
        lower = np.linalg.cholesky(products[np.ix_(backwards, backwards)] / diagonal.mean())
        lower /= lower.diagonal().copy()
        return cls(backwards[::-1], np.ascontiguousarray(lower[::-1, ::-1].T, FLOAT32), reach)

    def rounded(self, weights: Array, scale: Array, zero: Array, limits: tuple[int, int]) -> Array:
        """All are [blocks, weights in a block or 1, rows]."""
        columns, block = weights.reshape(-1, weights.shape[2]), weights.shape[1]
        integers, errors = np.empty_like(columns), np.empty_like(columns)
        for start in range(0, len(columns), _RUN):
            run = self.order[start : start + _RUN]
            moves = self.shares[start : start + _RUN, :start] @ errors[:start]
            for turn, (column, move) in enumerate(zip(run, moves, strict=True), start):
                step, origin = scale[column // block, 0], zero[column // block, 0]
                move = ((move + self.shares[turn, start:turn] @ errors[start:turn]) / step).clip(
                    -self.reach, self.reach
                )
                integers[column] = np.rint(columns[column] / step + move + origin).clip(*limits)
                errors[turn] = columns[column] - (integers[column] - origin) * step
        return integers.reshape(weights.shape)
