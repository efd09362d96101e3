"""Inputs with the source's answers to them."""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from nnferry.ir import Graph
from nnferry.ir.types import Tensors
from nnferry.samples.dataset import Sample
from nnferry.samples.pinning import random_values
from nnferry.verification.tolerances import is_saturated

_KEPT_IN_MEMORY = 1 << 24  # bytes


@dataclass(frozen=True, eq=False)
class Trial:
    feeds: Callable[[], Tensors]  # these load on demand, since the user's data may be larger than memory
    expected: Callable[[], Tensors]
    shapes: dict[str, tuple[int, ...]]
    random: set[str] = field(default_factory=set)  # the tensors that random numbers reach
    saturated: list[str] = field(default_factory=list)
    undefined: list[str] = field(default_factory=list)  # the outputs that hold NaN
    sample: Sample | None = None  # None if the inputs are made up

    @classmethod
    def of(cls, graph: Graph, feeds: Tensors, expected: Tensors) -> Trial:
        random = random_values(graph, feeds)
        named = zip(graph.output_names, graph.outputs, strict=True)
        outputs = {name: value for name, value in named if name not in random}
        saturated = [name for name, value in outputs.items() if is_saturated(expected[name], value)]
        undefined = [name for name, value in outputs.items() if value.is_float and np.isnan(expected[name]).any()]
        shapes = {name: array.shape for name, array in feeds.items()}
        return cls(lambda: feeds, lambda: expected, shapes, random, saturated, undefined)

    @property
    def flaws(self) -> int:
        return len(self.saturated) + 2 * len(self.undefined)

    @property
    def where(self) -> str:
        """For the end of a message."""
        if self.sample is not None:
            return f" (on {self.sample.label})"
        listed = ", ".join(f"{name} {list(shape)}" for name, shape in self.shapes.items())
        return f" (with {listed})" if listed else ""


class Spool:
    """Keeps results in a temporary file, so that memory does not grow with the number of samples."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_KEPT_IN_MEMORY)  # noqa: SIM115  (closed by __exit__)

    def keep(self, tensors: Tensors) -> Callable[[], Tensors]:
        start = self._file.seek(0, 2)
        pickle.dump(tensors, self._file, pickle.HIGHEST_PROTOCOL)
        return partial(self._load, start)

    def _load(self, start: int) -> Tensors:
        self._file.seek(start)
        return dict(pickle.load(self._file))

    def __enter__(self) -> Spool:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()
