"""The converted file under test, run in the source's terms: its names and its layout."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from nnferry.formats.runtime import Request, Tensors
from nnferry.ir import Array, Graph
from nnferry.passes.io_layout import TO_FIRST, TO_LAST, channels_first_ends
from nnferry.report import Compression, Scale
from nnferry.verification.info import ModelInfo
from nnferry.verification.worker import Worker


@dataclass(frozen=True)
class Candidate:
    path: Path
    format: str
    info: ModelInfo
    inputs: Mapping[str, str]  # the source's name -> the file's
    outputs: Mapping[str, str]
    channels_last_inputs: Sequence[str] = ()
    channels_last_outputs: Sequence[str] = ()
    warnings: list[str] = field(default_factory=list)
    plain_kernels: bool = False
    compression: Compression | None = None  # if we have just quantised it

    def with_channels_last(self, graph: Graph, source_format: str) -> Candidate:
        inputs, outputs = channels_first_ends(graph, source_format)
        return replace(self, channels_last_inputs=inputs, channels_last_outputs=outputs)

    def run(self, worker: Worker, feeds: Mapping[str, Array]) -> Tensors:
        results = self.inner(worker, feeds, list(self.outputs.values()))
        results = {name: self._real(name, results[own]) for name, own in self.outputs.items()}
        moved = [name for name in self.channels_last_outputs if name in results and results[name].ndim == 4]
        return results | {name: results[name].transpose(TO_FIRST) for name in moved}

    def inner(self, worker: Worker, feeds: Mapping[str, Array], names: Sequence[str]) -> Tensors:
        """Tensors by the file's own names, in its own layout."""
        feeds = {name: self._stored(name, array) for name, array in feeds.items()}
        moved = {name: np.ascontiguousarray(feeds[name].transpose(TO_LAST)) for name in self.channels_last_inputs}
        return worker.run(
            self._request(names), {own: moved.get(name, feeds[name]) for name, own in self.inputs.items()}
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
            self.format, self.path, tuple(self.inputs.values()), tuple(outputs), plain_kernels=self.plain_kernels
        )
