"""The source's answers: from its own runtime, or failing that from our NumPy evaluator."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from nnferry.errors import Error
from nnferry.findings import MADE_UP
from nnferry.formats.runtime import Request
from nnferry.ir import Array, Graph, Model, State, Value
from nnferry.ir.types import Tensors
from nnferry.passes.edges import EdgeTransform
from nnferry.samples.dataset import Dataset, Sample, evenly_spaced
from nnferry.samples.generate import InputTooLargeError, Style
from nnferry.samples.sizes import Sizes
from nnferry.source import Source
from nnferry.verification.branches import Branches
from nnferry.verification.engines import EVALUATOR, Evaluator, RealRuntime, Subject
from nnferry.verification.search import TrialSearch
from nnferry.verification.trials import Spool, Trial
from nnferry.verification.worker import RunError, Worker

_STEPS = 12
_MOST_EXAMINED_FOR_BRANCHES = 64


@dataclass(frozen=True)
class Inputs:
    """Where the inputs come from: the user's samples, or else a search."""

    samples: Sequence[Sample] = ()
    noun: str = "sample"
    fixed: Sizes = field(default_factory=dict)
    ranges: Mapping[str, Style] = field(default_factory=dict)
    warnings: Sequence[str] = ()

    def __str__(self) -> str:
        count = len(self.samples)
        return f"{count:,} {self.noun}{'' if count == 1 else 's'}" if count else MADE_UP


@dataclass(frozen=True)
class Answers:
    title: str
    subject: Subject
    trials: list[Trial]  # empty if nothing could run the source
    warnings: list[str] = field(default_factory=list)
    problem: str = ""  # why they are not from the source's own runtime


def given_inputs(data: Dataset, source: Source, graph: Graph, file_edges: Sequence[EdgeTransform]) -> Inputs:
    """The data may be in the source's layout or, like calibration data, in the file's."""
    problems = []
    for inputs, edges in _interfaces(source, graph, file_edges):
        try:
            samples = data.samples(inputs)
            samples[0].feeds(inputs)
        except Error as error:
            problems.append(error)
        else:
            return Inputs(in_source_terms(samples, inputs, edges), warnings=data.warnings(inputs))
    raise problems[0]


def _interfaces(
    source: Source, graph: Graph, edges: Sequence[EdgeTransform]
) -> Iterator[tuple[Sequence[Value], Sequence[EdgeTransform]]]:
    yield graph.inputs, ()
    if edges:
        bare = Graph()
        for value in graph.inputs:
            bare.add_input(value.type, value.name)
        for edge in edges:
            edge.apply(bare)
        yield bare.inputs, edges
    if _hides_state(source, graph):
        yield _signals(graph), ()


def in_source_terms(samples: Iterable[Sample], inputs: Sequence[Value], edges: Sequence[EdgeTransform]) -> list[Sample]:
    """Samples that were made for these inputs, which the edges have changed."""

    def read(sample: Sample, _: Sequence[Value]) -> Tensors:
        feeds = sample.feeds(inputs)
        for edge in reversed(edges):
            feeds = edge.to_source(feeds)
        return feeds

    return [replace(sample, read=partial(read, sample)) for sample in samples]


class Reference:
    def __init__(self, source: Source, model: Model, inputs: Inputs, worker: Worker, spool: Spool) -> None:
        self._source = source
        self._graph = graph = model.graph
        self._adapters = model.adapters
        self._inputs = inputs
        self._spool = spool
        self.evaluated = Subject.named_like(graph, Evaluator(graph))
        names, options = tuple(self.evaluated.inputs), source.options
        request = Request(source.format.package, source.path, names, (), options.weights, options.signature)
        self._runtime = RealRuntime(request._replace(plain_kernels=True, is_source=True), worker)

    def answers(self) -> Answers:
        runtime = self._source.format.runtime
        problem = f"{runtime.title} is not installed; install it with: {runtime.install_command}"
        try:
            if runtime.is_installed:
                try:
                    if self._takes_steps():
                        return self._stepped(runtime.title)
                    subject = replace(Subject.named_like(self._graph, self._runtime), edges=self._adapters)
                    return self._from(runtime.title, subject)
                except RunError as error:
                    problem = f"{runtime.title} cannot run the source: {str(error).splitlines()[0]}"
            return replace(self._from(EVALUATOR, self.evaluated), problem=problem)
        except RunError as error:
            if self._inputs.samples and runtime.is_installed:
                raise Error(f"{self._source.label} cannot take the given data. {problem}") from error
        except InputTooLargeError as error:
            problem = str(error)
        return Answers(EVALUATOR, self.evaluated, [], problem=problem)

    def _from(self, title: str, subject: Subject) -> Answers:
        graph, inputs, branches = self._graph, self._inputs, Branches(self._graph)
        if not inputs.samples:
            search = TrialSearch(graph, subject, inputs.fixed, inputs.ranges)
            trials = search.all(branches)
            return Answers(title, subject, trials, [*search.warnings, *branches.warnings()])
        trials = [self._given(sample, subject) for sample in inputs.samples]
        for trial in evenly_spaced(trials, _MOST_EXAMINED_FOR_BRANCHES):
            branches.record(trial)
        return Answers(title, subject, trials, branches.warnings())

    def _given(self, sample: Sample, subject: Subject) -> Trial:
        load: Callable[[], Tensors] = partial(sample.feeds, self._graph.inputs)
        feeds = load()
        try:
            expected = subject.run(feeds)
        except RunError as error:
            raise RunError(f"{sample.label}: {error}") from error
        trial = Trial.of(self._graph, feeds, expected)
        return replace(trial, feeds=load, expected=self._spool.keep(expected), sample=sample)

    def _takes_steps(self) -> bool:
        """Data that gives the state too cannot be put to a runtime that hides it."""
        if not _hides_state(self._source, self._graph):
            return False
        samples = self._inputs.samples
        return not samples or self._graph.states[0].input not in samples[0].read(self._graph.inputs)

    def _stepped(self, title: str) -> Answers:
        """The runtime keeps its state to itself, so the evaluator carries it; a wrong one shows at the next step."""
        graph, branches = self._graph, Branches(self._graph)
        names = [value.name or "" for value in _signals(graph)]
        shown = [name for name in graph.output_names if all(name != state.output for state in graph.states)]
        runtime = replace(self._runtime, request=self._runtime.request._replace(inputs=tuple(names), keeps_state=True))
        by_name = {value.name: value for value in graph.inputs}
        carried = {state.input: _start(state, by_name[state.input]) for state in graph.states}
        trials = []
        for sample, signals in self._steps():
            feeds = signals | carried
            own = replace(Subject.named_like(graph, runtime), inputs={n: n for n in names}, edges=self._adapters)
            expected = self.evaluated.run(feeds) | own.inner(feeds, shown)
            carried = {state.input: expected[state.output] for state in graph.states}
            trial = Trial.of(graph, feeds, expected)
            branches.record(trial)
            trials.append(
                replace(trial, feeds=self._spool.keep(feeds), expected=self._spool.keep(expected), sample=sample)
            )
        return Answers(title, self.evaluated, trials, branches.warnings())

    def _steps(self) -> Iterator[tuple[Sample | None, Tensors]]:
        graph, inputs = self._graph, self._inputs
        if inputs.samples:
            yield from ((sample, sample.feeds(_signals(graph))) for sample in inputs.samples)
        else:
            draw, _ = TrialSearch(graph, self.evaluated, inputs.fixed, inputs.ranges).first()
            yield from ((None, draw._replace(seed=step).feeds(graph)) for step in range(_STEPS))


def _hides_state(source: Source, graph: Graph) -> bool:
    names = {state.input for state in graph.states}
    is_static = all(value.type.is_static for value in graph.inputs if value.name in names)
    return bool(names) and is_static and source.format.runtime.hides_state


def _signals(graph: Graph) -> list[Value]:
    return [value for value in graph.inputs if all(value.name != state.input for state in graph.states)]


def _start(state: State, value: Value) -> Array:
    if state.start is not None:
        return state.start.load()
    quant = value.type.quant
    zero = quant.zero_point if quant is not None and quant.axis is None else 0
    return np.full(value.type.static_shape, zero, value.dtype)
