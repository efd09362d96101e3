"""The converted file under test, run in the source's terms: its names and its layout."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from nnferry.findings import Compression, Scale
from nnferry.formats.base import Format
from nnferry.formats.info import ModelInfo
from nnferry.formats.runtime import Request
from nnferry.ir import Array
from nnferry.ir.types import Tensors
from nnferry.passes.edges import EdgeTransform
from nnferry.verification.worker import Worker


@dataclass(frozen=True)
class Candidate:
    path: Path
    format: Format
    info: ModelInfo
    inputs: Mapping[str, str]  # the source's name -> the file's
    outputs: Mapping[str, str]
    edges: Sequence[EdgeTransform] = ()
    warnings: list[str] = field(default_factory=list)
    plain_kernels: bool = False
    approximate: bool = True  # whether its converter was free to take slightly different kernels
    compression: Compression | None = None  # if we have just quantised it

    def run(self, worker: Worker, feeds: Mapping[str, Array]) -> Tensors:
        results = self.inner(worker, feeds, list(self.outputs.values()))
        results = {name: self._real(name, results[own]) for name, own in self.outputs.items()}
        for edge in reversed(self.edges):
            results = edge.from_file(results)
        return results

    def inner(self, worker: Worker, feeds: Mapping[str, Array], names: Sequence[str]) -> Tensors:
        """Tensors by the file's own names, in its own layout."""
        feeds = dict(feeds)
        for edge in self.edges:
            feeds = edge.to_file(feeds)
        return worker.run(
            self._request(names), {own: self._stored(name, feeds[name]) for name, own in self.inputs.items()}
        )

    def _scale(self, name: str) -> Scale | None:
        return self.compression.scales.get(name) if self.compression else None

    def _stored(self, name: str, array: Array) -> Array:
        if (qparams := self._scale(name)) is None:
            return array
        return np.asarray(np.clip(np.rint(array / qparams.scale) + qparams.zero_point, -128, 127), np.int8)

    def _real(self, name: str, array: Array) -> Array:
        qparams = self._scale(name)
        return array if qparams is None else (array.astype(np.float32) - qparams.zero_point) * qparams.scale

    def tensor_names(self, worker: Worker) -> list[str]:
        return worker.tensor_names(self._request(()))

    def _request(self, outputs: Sequence[str]) -> Request:
        return Request(
            self.format.package,
            self.path,
            tuple(self.inputs.values()),
            tuple(outputs),
            plain_kernels=self.plain_kernels,
        )
