"""Time models of any format on their own runtimes. Each has a process of its own, and they take turns."""

from __future__ import annotations

import itertools
import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from nnferry.errors import Error, UsageError, unknown_name
from nnferry.formats import SOURCES, TARGETS, runtime, timing
from nnferry.formats.detect import detect_any_format
from nnferry.formats.runtime import OperatorTime, Request
from nnferry.ir import Graph, Model, TensorType
from nnferry.ir.types import Tensors
from nnferry.options import InputSpec, ReadOptions
from nnferry.samples.generate import POSITIVE, seeded_feeds
from nnferry.samples.hints import switch_values
from nnferry.samples.sizes import SizeSearch
from nnferry.source import Source, naming, parse_input
from nnferry.verification.worker import RunError, Worker
from nnferry.wire.mapped import closes_maps

_TURN_SECONDS = 0.1
_FEWEST_TURNS = 5
_SIZES_TRIED = 3
_SLOWEST = 10


@dataclass
class Timing:
    path: str
    format: str
    runtime: str
    bytes: int
    inputs: dict[str, tuple[int, ...]]
    latency_ms: float = 0.0  # the median
    spread_ms: tuple[float, float] = (0.0, 0.0)  # a tenth of the runs were quicker, and a tenth slower
    runs: int = 0
    peak_mb: float = 0.0  # of the whole process, with Python and the runtime
    slowest_operators: list[dict[str, str | float]] = field(default_factory=list)
    operator_types: dict[str, float] = field(default_factory=dict)  # the milliseconds of each, the slowest first


class _Contestant:
    def __init__(self, source: Source, worker: Worker, threads: int) -> None:
        self._worker, self._times = worker, list[float]()
        model, format = _read(source), source.format
        if not format.runtime.is_installed:
            raise Error(f"{format.runtime.title} is not installed; install it with: {format.runtime.install_command}")
        names, options = tuple(value.name or "" for value in model.graph.inputs), source.options
        request = Request(format.package, source.path, names, (), options.weights, options.signature)
        self._request = request._replace(is_source=True, keeps_state=True, threads=threads)
        self._feeds = self._warm_up(model.graph)
        report, shapes = source.report(model), {name: array.shape for name, array in self._feeds.items()}
        self.timing = Timing(source.label, report.format, format.runtime.title, report.bytes, shapes)

    def _warm_up(self, graph: Graph) -> Tensors:
        switches, problem = switch_values(graph, 0), "no sizes were found that it takes"
        for sizes in itertools.islice(SizeSearch(graph, switches, {}), _SIZES_TRIED):
            feeds = seeded_feeds(graph, sizes, switches, POSITIVE, 0)
            try:
                self._worker.call(self._request, partial(timing.warm_up, feeds=feeds))
                return feeds
            except RunError as error:
                problem = str(error)
        raise Error(f"it does not run: {problem}\ngive its shapes with --input")

    def take_turn(self) -> None:
        self._times += self._worker.call(self._request, partial(timing.timed_runs, seconds=_TURN_SECONDS))

    def finish(self) -> Timing:
        found = self.timing
        quick, found.latency_ms, slow = map(float, np.percentile(self._times, [10, 50, 90]))
        found.spread_ms, found.runs = (quick, slow), len(self._times)
        found.peak_mb = self._worker.call(self._request, timing.peak_megabytes)
        operators: list[OperatorTime] = []
        with suppress(RunError):  # a runtime may run what it cannot profile
            operators = self._worker.call(self._request, partial(runtime.profile, feeds=self._feeds))
        slowest = sorted(operators, key=lambda operator: -operator.milliseconds)[:_SLOWEST]
        found.slowest_operators = [operator._asdict() for operator in slowest]
        totals: Counter[str] = sum((Counter({each.type: each.milliseconds}) for each in operators), Counter())
        found.operator_types = dict(totals.most_common())
        return found


@closes_maps
def bench(paths: Sequence[Path], options: ReadOptions, threads: int, seconds: float) -> list[Timing]:
    """`seconds` are for each file. A pinned input applies to every file that has one of that name."""
    if threads < 1 or not 0 <= seconds < math.inf:
        raise UsageError("--threads must be 1 or more, and --seconds 0 or more")
    with ExitStack() as stack:
        sources = [_with_own_pins(_opened(stack, path, options)) for path in paths]
        for name in options.inputs.keys() - {name for source in sources for name in source.options.inputs}:
            raise unknown_name(name, _input_names(sources[0]) or [], "input")
        contestants = []
        for source in sources:
            with naming(source.label):
                contestants.append(_Contestant(source, stack.enter_context(Worker()), threads))
        end = time.perf_counter() + seconds * len(paths)
        try:
            for turn in itertools.count():
                if turn >= _FEWEST_TURNS and time.perf_counter() >= end:
                    break
                for contestant in contestants:
                    contestant.take_turn()
            return [contestant.finish() for contestant in contestants]
        except RunError as error:
            raise Error(f"{contestant.timing.path} stopped running: {error}") from None


def _opened(stack: ExitStack, path: Path, options: ReadOptions) -> Source:
    format = detect_any_format(path)
    if format in TARGETS:
        return Source(path, format, options, str(path))
    return stack.enter_context(Source.opened(path, options))


def _read(source: Source) -> Model:
    """Of a format that nnferry only writes, the inputs alone."""
    if source.format in SOURCES:
        return source.read()
    graph = Graph()
    for name, slot in source.format.read_info(source.path).inputs.items():
        sizes = [f"size{axis}" if size is None else size for axis, size in enumerate(slot.shape or ())]
        spec = source.options.inputs.get(name) or parse_input(name, sizes)
        graph.add_input(TensorType(np.dtype(slot.dtype), spec.shape), name)
    return Model([graph], side_files=source.format.companions(source.path))


def _input_names(source: Source) -> list[str] | None:
    """None if it cannot be read without pins."""
    with suppress(Error):
        return [x.name or "" for x in _read(source._replace(options=source.options._replace(inputs={}))).graph.inputs]
    return None


def _with_own_pins(source: Source) -> Source:
    pins: Mapping[str, InputSpec] = source.options.inputs
    if pins and (names := _input_names(source)) is not None:
        pins = {name: spec for name, spec in pins.items() if name in names}
    return source._replace(options=source.options._replace(inputs=pins))
