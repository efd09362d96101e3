"""What computes a model's tensors: its format's runtime, or our NumPy evaluator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from nnferry.formats.runtime import Request
from nnferry.ir import Array, Graph, Quantization, Value
from nnferry.ir.builder import evaluate_op
from nnferry.ir.evaluate import Compute
from nnferry.ir.model import Adapter
from nnferry.ir.types import Tensors
from nnferry.ops.quantization import real_numbers
from nnferry.samples import running
from nnferry.verification.worker import RunError, Worker

EVALUATOR = "nnferry's NumPy evaluator"


class Engine(Protocol):
    def run(self, feeds: Tensors, names: Sequence[str]) -> Tensors:
        """The named outputs or inner tensors. RunError if the model cannot be run."""

    def tensor_names(self) -> list[str]:
        """The computed tensors that can be asked for."""


@dataclass(frozen=True)
class Evaluator:
    """It computes a graph as we read it, so it cannot reveal a fault in the reading."""

    graph: Graph
    compute: Compute | None = None

    def run(self, feeds: Tensors, names: Sequence[str]) -> Tensors:
        inner = set(names).difference(self.graph.output_names)
        found = {}

        def observe(value: Value, array: Array) -> None:
            if value.name in inner:
                found[value.name] = array

        try:
            found |= running.run(self.graph, feeds, observe, self.compute)
        except running.EvaluationError as error:
            raise RunError(str(error)) from error
        return {name: found[name] for name in names}

    def tensor_names(self) -> list[str]:
        return [value.name for node in self.graph for value in node.outputs if value.name]


@dataclass(frozen=True)
class RealRuntime:
    request: Request
    worker: Worker

    def run(self, feeds: Tensors, names: Sequence[str]) -> Tensors:
        return self.worker.run(self.request._replace(outputs=tuple(names)), feeds)

    def tensor_names(self) -> list[str]:
        return self.worker.tensor_names(self.request)


@dataclass(frozen=True)
class Subject:
    """A model on an engine, run in the source's terms: its names, its layout, and real numbers."""

    engine: Engine
    inputs: Mapping[str, str]  # the source's name -> the model's own
    outputs: Mapping[str, str]
    edges: Sequence[Adapter] = ()
    qparams: Mapping[str, Quantization] = field(default_factory=dict)  # of the integer ends, by their own names

    @classmethod
    def named_like(cls, graph: Graph, engine: Engine) -> Subject:
        inputs = [value.name or "" for value in graph.inputs]
        return cls(engine, {name: name for name in inputs}, {name: name for name in graph.output_names})

    def evaluating(self, graph: Graph) -> Subject:
        """A graph that has this model's interface, but takes and gives real numbers."""
        return replace(self, engine=Evaluator(graph), qparams={})

    def run(self, feeds: Tensors) -> Tensors:
        results = self.inner(feeds, list(self.outputs.values()))
        results = {name: self._real(own, results[own]) for name, own in self.outputs.items()}
        for edge in reversed(self.edges):
            results = edge.from_file(results)
        return results

    def inner(self, feeds: Tensors, names: Sequence[str]) -> Tensors:
        """Tensors by the model's own names, in its own layout."""
        for edge in self.edges:
            feeds = edge.to_file(feeds)
        return self.engine.run({own: self._stored(own, feeds[name]) for name, own in self.inputs.items()}, names)

    def _stored(self, own: str, array: Array) -> Array:
        if (params := self.qparams.get(own)) is None:
            return array
        return np.asarray(evaluate_op("quantize", [array], {"params": params, "dtype": params.zero_point.dtype})[0])

    def _real(self, own: str, array: Array) -> Array:
        return real_numbers(array, params=self.qparams[own]) if own in self.qparams else array
