"""Make up inputs that exercise a model: at several sizes, in a range that matters to it, and down every branch."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice, takewhile
from typing import NamedTuple

import numpy as np

from nnferry.ir import Array, Graph, Value
from nnferry.ir.types import Tensors
from nnferry.samples import generate
from nnferry.samples.generate import STYLES, Style, is_signal, seeded_feeds
from nnferry.samples.hints import switch_values, thresholds
from nnferry.samples.sizes import Sizes, SizeSearch
from nnferry.verification.branches import Branches
from nnferry.verification.engines import Subject
from nnferry.verification.judge import outputs_of
from nnferry.verification.trials import Trial
from nnferry.verification.worker import RunError

_SIZES_TRIED = 4
_CLEAR_EFFECT = 0.02
_LEAST_EFFECT = 2e-3  # a file that ignored an input with less would pass
_WORTH_A_TRIAL = 4  # times the effect
_IMAGE_STYLES = (generate.PIXELS, generate.STRONG)
_SIGNAL_STYLES = (generate.STRONG, generate.PIXELS, generate.SOUND)
_BRANCH_STYLES = (generate.STRONG, generate.NEGATIVE, generate.ZEROS, generate.FAINT, generate.PIXELS, generate.SOUND)


class Draw(NamedTuple):
    """All that decides one set of made-up inputs."""

    sizes: Sizes
    switches: Mapping[str, Array]
    style: Style
    seed: int
    own_styles: Mapping[str, Style]

    def feeds(self, graph: Graph) -> Tensors:
        return seeded_feeds(graph, *self)


class TrialSearch:
    """`ranges` are for the inputs that a quantised file was calibrated on, and `fixed` for the sizes that it pins."""

    def __init__(self, graph: Graph, source: Subject, fixed: Sizes, ranges: Mapping[str, Style]) -> None:
        self._graph = graph
        self._source = source
        self._fixed = fixed
        self._ranges = ranges
        self._outputs = outputs_of(graph)
        self.warnings: list[str] = []

    def first(self) -> tuple[Draw, Trial]:
        """RunError if the source takes no inputs that we can find."""
        switches = switch_values(self._graph, 0)
        return self._first_that_runs(SizeSearch(self._graph, switches, self._fixed), switches, 0)

    def all(self, branches: Branches) -> list[Trial]:
        draw, first = self.first()
        trials = [first]
        if self._graph.inputs:
            trials += [*self._second(draw), *self._long(draw), *self._stronger(draw, first)]
        for trial in trials:
            branches.record(trial)
        trials += self._down_other_branches(draw, branches)
        sizes = (size for value in self._graph.inputs for size in value.shape)
        is_dynamic = any(not isinstance(size, int) and size not in self._fixed for size in sizes)
        if is_dynamic and all(trial.shapes == first.shapes for trial in trials):
            self.warnings.append("checked at one size only, since no other was found that the source takes")
        return trials

    def _trial(self, draw: Draw) -> Trial:
        feeds = draw.feeds(self._graph)
        return Trial.of(self._graph, feeds, self._source.run(feeds))

    def _first_that_runs(
        self, choices: Iterable[Sizes], switches: Mapping[str, Array], seed: int
    ) -> tuple[Draw, Trial]:
        errors: list[RunError] = []
        has_integers = any(not value.is_float and value.name not in switches for value in self._graph.inputs)
        for sizes in islice(choices, _SIZES_TRIED):
            found: list[tuple[Draw, Trial]] = []
            for attempt, style in enumerate(STYLES):
                draw = Draw(sizes, switches, style, seed, self._ranges)
                try:
                    found.append((draw, self._trial(draw)))
                except RunError as error:
                    if error.is_final:
                        raise
                    errors.append(error)
                    if not found and (attempt or not has_integers):
                        break
                if found and not found[-1][1].flaws:
                    break
            if found:
                return min(found, key=lambda pair: pair[1].flaws)
        raise errors[0] if errors else RunError("no sizes fit the model")

    def _second(self, first: Draw) -> list[Trial]:
        """Other values, and other sizes and switches where the model takes them."""
        for switches in (switch_values(self._graph, 1), first.switches):
            for choices in (SizeSearch(self._graph, switches, self._fixed, first.sizes), [first.sizes]):
                try:
                    return [self._first_that_runs(choices, switches, 1)[1]]
                except RunError as error:
                    if error.is_final:
                        return []
        return []

    def _long(self, first: Draw) -> list[Trial]:
        for sizes in SizeSearch(self._graph, first.switches, self._fixed).longer(first.sizes):
            try:
                return [self._trial(first._replace(sizes=sizes, seed=2))]
            except RunError as error:
                if error.is_final:
                    break
        return []

    def _stronger(self, draw: Draw, first: Trial) -> list[Trial]:
        """If the outputs hardly depend on some inputs, a trial in which those have a range that shows."""
        styles: dict[str, Style] = {}
        idle = []
        for value in _inputs_read(self._graph):
            name = value.name or ""
            with suppress(RunError):  # then the input matters
                if name not in draw.switches and (blank := self._without(value, first)) is not None:
                    effect = self._effect(first, blank)
                    has_styles = is_signal(value) or (value.dtype.kind in "iu" and value.dtype.itemsize == 1)
                    if effect < _CLEAR_EFFECT and has_styles and name not in self._ranges:
                        effect, style = self._best_style(value, draw, first, blank, effect)
                        styles |= {name: style} if style else {}
                    idle += [name] if effect < _LEAST_EFFECT else []
        if idle and set(self._outputs) - {*first.saturated, *first.random}:
            advice = "so a file that ignored it would pass too; give real inputs with --data"
            self.warnings.append(f"no values of {', '.join(idle)} were found that change the outputs, {advice}")
        with suppress(RunError):
            if styles:
                return [self._trial(draw._replace(own_styles={**draw.own_styles, **styles}))]
        return []

    def _without(self, value: Value, first: Trial) -> Tensors | None:
        """The outputs when the input says nothing. None if it says nothing already."""
        name, feeds = value.name or "", first.feeds()
        array = feeds[name]
        blank = np.full_like(array, 0 if is_signal(value) or not array.size else array.flat[0])
        return None if np.array_equal(blank, array) else self._source.run(feeds | {name: blank})

    def _effect(self, trial: Trial, blank: Tensors) -> float:
        expected = trial.expected()
        effects = (
            output.expecting(expected[name]).error(blank[name]) if expected[name].shape == blank[name].shape else 1.0
            for name, output in self._outputs.items()
            if name not in trial.random
        )
        return max(effects, default=1.0)

    def _best_style(
        self, value: Value, draw: Draw, first: Trial, blank: Tensors, effect: float
    ) -> tuple[float, Style | None]:
        best = None
        for style in _IMAGE_STYLES if value.rank == 4 else _SIGNAL_STYLES:
            with suppress(RunError):
                trial = self._trial(draw._replace(own_styles={**draw.own_styles, value.name or "": style}))
                if trial.flaws <= first.flaws and (found := self._effect(trial, blank)) > _WORTH_A_TRIAL * effect:
                    effect, best = found, style
            if effect >= _CLEAR_EFFECT:
                break
        return effect, best

    def _down_other_branches(self, first: Draw, branches: Branches) -> list[Trial]:
        trials = []
        for draw in self._variants(first, branches):
            if branches.are_new_for(draw.feeds(self._graph)):
                with suppress(RunError):
                    trials.append(self._trial(draw))
                    branches.record(trials[-1])
        return trials

    def _variants(self, first: Draw, branches: Branches) -> Iterator[Draw]:
        """Other inputs, for as long as they might take a side that none has."""
        if branches.has_missed() and (shortest := dict.fromkeys(first.sizes, 1) | self._fixed) != first.sizes:
            yield first._replace(sizes=shortest)
        others = [first._replace(switches={**first.switches, name: number}) for name, number in thresholds(self._graph)]
        if any(map(is_signal, self._graph.inputs)):
            others += [first._replace(style=style) for style in _BRANCH_STYLES]
        yield from takewhile(lambda _: branches.may_be_steered(), others)


def _inputs_read(graph: Graph) -> list[Value]:
    """Those whose elements, and not only their sizes, can reach an output."""
    reaching = set(graph.outputs)
    for node in reversed(graph):
        if node.op != "shape" and not reaching.isdisjoint(node.outputs):
            reaching.update(node.operands)
    return [value for value in graph.inputs if value in reaching]
