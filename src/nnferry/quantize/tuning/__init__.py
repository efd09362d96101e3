"""Quantise the layers' weights by what they do to the model's result, as measured on some inputs.

One pass forwards and back tells how much each weight matters. That scales the channels, hands out the bits, and weighs
the fit of each block. With the user's data, each layer's rounding errors are then fed back into its other weights.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property

from nnferry.backend.quant_support import QuantSupport, Scheme, Weight
from nnferry.ir import Graph, Node, Value
from nnferry.ir.types import Tensors
from nnferry.ops.quantization import real_weights
from nnferry.options import QuantizeOptions
from nnferry.quantize.tuning.allocation import Choice, allocate
from nnferry.quantize.tuning.equalize import equalize
from nnferry.quantize.tuning.feedback import WIDEST, Feedback, second_moments
from nnferry.quantize.tuning.rounding import estimate_loss, round_weights
from nnferry.quantize.tuning.sensitivity import Sensitivity, measure
from nnferry.quantize.weights import Stored, stored_bytes
from nnferry.samples.layerwise import LayerwiseRun
from nnferry.support.record import Record
from nnferry.wire.scratch import Scratch

_NEAR_STEPS = 0.7
_WIDTHS = (4, 8)  # that a layer may be raised to. Runtimes widen any other to 8 bits, in memory and in time


class Probe(Record):
    """The inputs to measure on. There may be none."""

    feeds: Sequence[Tensors] = ()
    is_typical: bool = False  # they are the user's, and enough to fit the rounding itself to
    is_language: bool = False


Announce = Callable[[str, float], None]  # what is being done, and the share of it that is


class Tuner:
    def __init__(
        self, graph: Graph, support: QuantSupport, options: QuantizeOptions, probe: Probe, announce: Announce
    ) -> None:
        self._graph = graph
        self._support = support
        self._options = options
        self._probe = probe
        self._announce = announce
        # Otherwise each weight stays near the source's, with which `nnferry verify` pairs it.
        self.is_free = support.reads_tables or options.ranges == "fitted"
        self._scratch = Scratch()
        self._sensitivities: dict[Node, Sensitivity] = {}
        self._uses: dict[Value, list[Weight]] = {}

    def prepare(self, weights: Sequence[Weight]) -> None:
        """Measure, and scale the channels. That gives the graph other constants, so its weights must be found again."""
        if self._probe.feeds:
            nodes = [weight.node for weight in self._own(weights)]
            self._sensitivities = measure(
                self._graph, nodes, self._probe.feeds, self._probe.is_language, self._announce
            )
        if self.is_free:
            equalize(self._graph, self._sensitivities)

    def take(self, weights: Sequence[Weight]) -> list[Weight]:
        """Gives those that it leaves to others."""
        for weight in (own := self._own(weights)):
            self._uses.setdefault(weight.value, []).append(weight)
        taken = set(own)
        return [weight for weight in weights if weight not in taken]

    @property
    def least_bytes(self) -> float:
        return sum(self._choice(value, self._options.bits).bytes for value in self._uses)

    def choose(self, spare_bytes: float) -> dict[Weight, Stored | None]:
        """None for weights whose values the mode cannot hold."""
        bits = self._options.bits
        widths = [bits, *(wider for wider in _WIDTHS if wider > bits and spare_bytes)]
        choices = {value: [self._choice(value, width) for width in widths] for value in self._uses}
        losses = {
            value: estimate_loss(real_weights(value), own[0].scheme, self._merged[value])
            for value, own in choices.items()
            if len(own) > 1
        }
        schemes = allocate(choices, losses, spare_bytes)
        stored = self._with_feedback(schemes) if self._probe.is_typical else {}
        for value in schemes:
            if value not in stored:
                self._announce("rounding", len(stored) / len(schemes))
                stored[value] = self._round(value, schemes[value], None)
        return {weight: stored[value] for value, uses in self._uses.items() for weight in uses}

    def _own(self, weights: Sequence[Weight]) -> list[Weight]:
        plain = [weight for weight in weights if weight.value.is_constant and weight.node.graph is self._graph]
        layers = {weight for weight in plain if weight.kind == "dense" and weight.node.attrs.get("groups", 1) == 1}
        shared = {weight.value for weight in layers}
        tables = {w for w in plain if w.kind == "table" and (self._support.reads_tables or w.value in shared)}
        return [weight for weight in plain if weight in layers or weight in tables]

    def _choice(self, value: Value, bits: int) -> Choice:
        """A table that a layer shares is stored as the stricter of the two needs."""
        lead = max(self._uses[value], key=lambda use: (use.kind == "table") == self._support.reads_tables)
        scheme = self._support.scheme_for(lead, bits, self._options)
        return Choice(scheme, stored_bytes(lead.shape, scheme, self._support))

    @cached_property
    def _merged(self) -> dict[Value, Sensitivity]:
        merged = {}
        for value, uses in self._uses.items():
            found = [self._sensitivities[use.node] for use in uses if use.node in self._sensitivities]
            shape = value.type.static_shape
            merged[value] = Sensitivity.joined(found) if found else Sensitivity.even(shape[0], math.prod(shape[1:]))
        return merged

    def _round(self, value: Value, scheme: Scheme, feedback: Feedback | None) -> Stored | None:
        balances = not self._probe.is_language  # a decoder's layers see inputs around zero
        return round_weights(value, scheme, self._merged[value], feedback, self._scratch, balances)

    def _with_feedback(self, schemes: dict[Value, Scheme]) -> dict[Value, Stored | None]:
        """Each layer is fitted to the inputs that the rounded layers before it give."""
        layers = {use.node: use.value for uses in self._uses.values() for use in uses if use.kind == "dense"}
        run = LayerwiseRun(self._graph, self._probe.feeds, self._graph.outputs)
        stored: dict[Value, Stored | None] = {}
        for node in run:
            if (value := layers.get(node)) is None or value in stored or node not in self._sensitivities:
                continue
            self._announce("rounding", len(stored) / len(schemes))
            feedback = None
            if schemes[value].bits < 8 and len(self._merged[value].columns) <= WIDEST:
                moments = second_moments(node, run.arrays(node.input(0)), self._sensitivities[node].emphasis)
                feedback = Feedback.of(moments, math.inf if self.is_free else _NEAR_STEPS)
            stored[value] = rounded = self._round(value, schemes[value], feedback)
            if rounded:
                run.substitutes[value] = rounded.real_weights()
            if len(stored) == len(set(layers.values())):
                break  # the last layer's results may be huge, and nothing reads them
        return stored
