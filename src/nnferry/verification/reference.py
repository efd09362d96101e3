"""The source's answers: from its own runtime, or failing that from our NumPy evaluator."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from nnferry.errors import Error
from nnferry.formats.runtime import Request
from nnferry.ir import Array, Graph, Value
from nnferry.ir.evaluate import evaluate_graph
from nnferry.ir.types import Tensors
from nnferry.samples.generate import STYLES, seeded_feeds
from nnferry.samples.hints import switch_values
from nnferry.samples.pinning import random_values
from nnferry.samples.sizes import Sizes, SizeSearch
from nnferry.source import Source
from nnferry.verification.tolerances import is_saturated
from nnferry.verification.worker import RunError, Worker

_SIZES_TRIED = 4


class Evaluator:
    """It computes the graph as we read it, so it cannot reveal a fault in the reading."""

    title = "nnferry's NumPy evaluator"

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def run(self, feeds: Mapping[str, Array]) -> Tensors:
        return self.inner(feeds, self._graph.output_names)

    def inner(self, feeds: Mapping[str, Array], names: Sequence[str]) -> Tensors:
        graph = self._graph
        wanted = set(names)
        found = {}

        def observe(value: Value, array: Array) -> None:
            if value.name in wanted:
                found[value.name] = array

        try:
            results = evaluate_graph(graph, [feeds[value.name or ""] for value in graph.inputs], observe)
        except (Error, IndexError, ValueError, MemoryError) as error:  # NumPy's ways of refusing an input
            raise RunError(str(error) or type(error).__name__) from error
        return found | dict(zip(graph.output_names, results, strict=True))


class SourceRuntime:
    def __init__(self, source: Source, graph: Graph, worker: Worker) -> None:
        self.title = source.format.runtime.title
        inputs, options = tuple(value.name or "" for value in graph.inputs), source.options
        outputs = tuple(graph.output_names)
        self._request = Request(
            source.format.package,
            source.path,
            inputs,
            outputs,
            options.weights,
            options.signature,
            plain_kernels=True,
            is_source=True,
        )
        self._worker = worker

    def run(self, feeds: Mapping[str, Array]) -> Tensors:
        return self._worker.run(self._request, feeds)

    def inner(self, feeds: Mapping[str, Array], names: Sequence[str]) -> Tensors:
        """Those of the named tensors that the runtime can show."""
        shown = set(self._worker.tensor_names(self._request))
        available = tuple(name for name in names if name in shown)
        return self._worker.run(self._request._replace(outputs=available), feeds) if available else {}


Reference = Evaluator | SourceRuntime


@dataclass(frozen=True)
class Sample:
    feeds: Tensors
    expected: Tensors
    random: set[str]  # the tensors that random numbers reach
    saturated: list[str]
    undefined: list[str]  # the outputs that hold NaN

    @property
    def flaws(self) -> int:
        return len(self.saturated) + 2 * len(self.undefined)


def sample_for(graph: Graph, reference: Reference, feeds: Tensors) -> Sample:
    expected, random = reference.run(feeds), random_values(graph, feeds)
    outputs = {name: value for name, value in zip(graph.output_names, graph.outputs, strict=True) if name not in random}
    saturated = [name for name, value in outputs.items() if is_saturated(expected[name], value)]
    undefined = [name for name, value in outputs.items() if value.is_float and np.isnan(expected[name]).any()]
    return Sample(feeds, expected, random, saturated, undefined)


def seeded_samples(graph: Graph, reference: Reference, fixed: Sizes) -> list[Sample]:
    """Two samples, of different sizes if the model takes more than one. RunError if the reference takes none."""
    switches = switch_values(graph, 0)
    sizes, first = _first_that_runs(graph, reference, iter(SizeSearch(graph, switches, fixed)), switches, 0)
    if not graph.inputs:
        return [first]
    for values in (switch_values(graph, 1), switches):
        for choices in (SizeSearch(graph, values, fixed, sizes), [sizes]):
            try:
                return [first, _first_that_runs(graph, reference, iter(choices), values, 1)[1]]
            except RunError as error:
                if error.is_final:
                    return [first]
    return [first]


def _first_that_runs(
    graph: Graph, reference: Reference, choices: Iterator[Sizes], switches: Tensors, seed: int
) -> tuple[Sizes, Sample]:
    errors: list[RunError] = []
    has_integers = any(not value.is_float and value.name not in switches for value in graph.inputs)
    for sizes in islice(choices, _SIZES_TRIED):
        samples: list[Sample] = []
        for attempt, style in enumerate(STYLES):
            try:
                samples.append(sample_for(graph, reference, seeded_feeds(graph, sizes, switches, style, seed)))
            except RunError as error:
                if error.is_final:
                    raise
                errors.append(error)
                if not samples and (attempt or not has_integers):
                    break
            if samples and not samples[-1].flaws:
                break
        if samples:
            return sizes, min(samples, key=lambda sample: sample.flaws)
    raise errors[0] if errors else RunError("no sizes fit the model")
