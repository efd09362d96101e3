"""The pipeline's quantisation stage: choose, measure, keep the worst layers float if asked, and report."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Collection, Sequence

import numpy as np

from nnferry.backend.int8 import weights as int8_weights
from nnferry.backend.legalize import expand
from nnferry.backend.quant_support import QuantSupport, Weight
from nnferry.backend.retype import retype
from nnferry.errors import Error, UnsupportedError, UsageError
from nnferry.findings import Compression, LayerLoss, Scale
from nnferry.formats import TARGETS
from nnferry.formats.base import Format
from nnferry.ir import FLOAT16, FLOAT32, FLOAT64, Array, Graph, Model, Node
from nnferry.ir.model import TUNED
from nnferry.ops import WEIGHTED
from nnferry.ops.quantization import is_stored, real_weights
from nnferry.options import WEIGHT_MODES, PixelOptions, QuantizeOptions
from nnferry.passes.rewrite import rewrite
from nnferry.passes.simplify import simplify
from nnferry.quantize.activations import ActivationQParams, Planner
from nnferry.quantize.cost import ErrorEstimator, weight_errors
from nnferry.quantize.layers import find_weights, layer_name, matching
from nnferry.quantize.plan import Plan, expose_integers
from nnferry.quantize.probes import sample_probe, text_probe
from nnferry.quantize.ranges import calibrate
from nnferry.quantize.tuning import Announce, Probe, Tuner
from nnferry.quantize.weights import Compressor, Stored
from nnferry.samples.dataset import Dataset, Sample
from nnferry.samples.running import EvaluationError
from nnferry.samples.text import load_text

# The shares by which mixed precision may enlarge the weights. A language model's errors add up over many tokens.
_EXTRA_BYTES, _LANGUAGE_EXTRA_BYTES = 0.12, 0.27
_BIAS_STEPS = 2**30  # leaves room in int32 for the sum that it is added to


class Quantizer:
    """Made before any model is read, so that what cannot work is refused first."""

    def __init__(
        self, options: QuantizeOptions, formats: Sequence[Format], pixels: PixelOptions, takes_text: bool
    ) -> None:
        for format in formats:
            _check_target(format, options)
        self.options = options
        if takes_text and (options.mode == "int8" or options.max_error):
            raise UsageError("a language model takes neither int8 nor --max-error; use w8 or w4, and --keep-float")
        given = options.calibration
        self._text = load_text(given, "calibration") if takes_text and given is not None else None
        self.dataset = None if takes_text or given is None else Dataset(given, pixels, "calibration")
        self.samples = self.dataset.samples() if self.dataset else []

    def check(self, graph: Graph) -> None:
        """Refuse calibration data that does not fit the model as it was read."""
        for sample in self.samples:
            sample.check_for_calibration(graph.inputs)

    def __call__(self, model: Model, format: Format, announce: Announce) -> tuple[Model, Compression]:
        graph, options = model.graph, self.options
        if any(node.op in WEIGHTED and node.output.dtype != FLOAT32 for node in graph.all_nodes()):
            retype(graph, {FLOAT16: FLOAT32, FLOAT64: FLOAT32}, keep_interface=True)
            graph.note("the quantised model computes in float32; inputs and outputs keep their types")
        if model.language and options.mode in WEIGHT_MODES:
            probe: Probe | None = text_probe(graph, model.language, self._text)
        else:
            probe = sample_probe(graph, self.samples, options)
        support = format.writer.QUANTIZATION
        tuner = Tuner(graph, support, options, probe, announce) if probe else None
        report = _Job(graph, support, options, self.samples, tuner, model.language is not None).run()
        report.warnings += self.dataset.warnings(graph.inputs) if self.dataset else []
        marks = {TUNED: "its channels are scaled"} if tuner and tuner.is_free and probe and probe.feeds else {}
        return model._replace(metadata={**model.metadata, **marks}), report


def _check_target(format: Format, options: QuantizeOptions) -> None:
    support, runtime = format.writer.QUANTIZATION, format.runtime.title
    if options.mode not in support.modes:
        others = [other.suffix for other in TARGETS if options.mode in other.writer.QUANTIZATION.modes]
        own = f"use {', '.join(support.modes)}, or " if support.modes else ""
        raise UnsupportedError(f"{runtime} cannot run {options.mode} models; {own}write {' or '.join(others)}")
    if objection := support.objection(options):
        raise UnsupportedError(f"{runtime} {objection}")


class _Job:
    def __init__(
        self,
        graph: Graph,
        support: QuantSupport,
        options: QuantizeOptions,
        samples: Sequence[Sample],
        tuner: Tuner | None,
        is_language: bool,
    ) -> None:
        self._graph = graph
        self._support = support
        self._options = options
        self._samples = samples
        self._is_language = is_language
        self._report = Compression(options.mode, options.max_error)
        self._exempt = matching(graph, options.keep_float)
        weights = find_weights(graph)
        self._report.kept_float = list(dict.fromkeys(layer_name(w.node) for w in weights if w.node in self._exempt))
        if tuner:
            try:
                tuner.prepare(self._weights())
            except EvaluationError as error:
                raise Error(f"the model cannot take the inputs that it is tuned on: {error}") from error
        weights = self._weights()
        self._planner = self._calibrate() if options.mode == "int8" and not _has_integer_layers(graph) else None
        layers = filter(support.has_integer_kernel, weights)
        self._integer = {w.node: w for w in layers if self._planner and self._planner.can_run(w.node)}
        self._stored, unfit = self._compress(weights, tuner)
        if unfit:
            names = _listed([layer_name(weight.node) for weight in unfit])
            graph.note(f"the weights of {names} stay float32, since {options.mode} cannot hold their values")
        nested = [weight.node for weight in self._stored if weight.node.graph is not graph]
        if self._planner and nested:
            names = _listed(list(dict.fromkeys(map(layer_name, nested))))
            self._report.warnings.append(
                f"layers in branches and loops get 8-bit weights but compute in float: {names}"
            )
        if not self._stored:
            self._report.warnings.append(f"{options.mode} finds no weights that it would make smaller")

    def run(self) -> Compression:
        graph = self._graph
        report = self._report
        outputs = list(self._graph.outputs)
        plan = self._measured(self._plan(()))
        report.warnings += plan.activations.warnings
        report.integer_layers = sum((node, 0) in plan.activations.operands for node in self._integer)
        plan.apply(graph)
        if self._options.integer_io:
            expose_integers(graph, plan.activations, outputs)
            self._describe_interface()
        simplify(graph)
        if not self._support.reads_tables:
            rewrite(graph, int8_weights.RULES)
        return report

    def _compress(self, weights: list[Weight], tuner: Tuner | None) -> tuple[dict[Weight, Stored], list[Weight]]:
        """And the weights whose values the mode cannot hold."""
        options = self._options
        compressor = Compressor(tuner.take(weights) if tuner else weights, self._support, options)
        stored, spare = compressor.choose(self._smallest_scales()), 0.0
        if options.mixed_precision and options.mode in WEIGHT_MODES:
            share = _LANGUAGE_EXTRA_BYTES if self._is_language else _EXTRA_BYTES
            least = compressor.bytes_of(stored) + (tuner.least_bytes if tuner else 0)
            spare = compressor.widen_the_cheapest(stored, share * least)
        tuned = tuner.choose(spare) if tuner else {}
        stored |= {weight: item for weight, item in tuned.items() if item}
        return stored, compressor.unfit + [weight for weight in tuned if weight not in stored]

    def _weights(self) -> list[Weight]:
        """Layers that already run on integers keep the source's scales."""
        weights = [weight for weight in find_weights(self._graph) if weight.node not in self._exempt]
        if not _has_integer_layers(self._graph):
            return weights
        if self._options.integer_io:
            raise UsageError("--integer-io is for float models, and this one is already quantised")
        self._graph.note("the source is already quantised; its integer layers stay as they are")
        return [weight for weight in weights if weight.integer_params is None]

    def _calibrate(self) -> Planner:
        if "sigmoid" in self._support.integer_ops:
            rewrite(self._graph, lambda b, node: expand(b, node) if node.op == "silu" else None)
        return Planner(self._graph, calibrate(self._graph, self._samples, self._options.ranges), self._support)

    def _activation_qparams(self, layers: Collection[Node], kept: Collection[Node]) -> ActivationQParams:
        planner = self._planner
        return (
            planner.plan(layers, {*self._exempt, *kept}, self._options.integer_io) if planner else ActivationQParams()
        )

    def _smallest_scales(self) -> dict[Weight, Array]:
        """Next to a large bias, tiny weights need a coarser scale than their own, or the bias would overflow."""
        activations, floors = self._activation_qparams(self._integer, ()), {}
        for node, weight in self._integer.items():
            floor = np.array(self._support.smallest_scale(weight))
            if (bias := node.inputs[2]) is not None and bias.size == weight.shape[weight.channel_axis]:
                floor = np.maximum(
                    floor, np.abs(real_weights(bias).load()) / activations.operands[node, 0].scale / _BIAS_STEPS
                )
            floors[weight] = floor
        return floors

    def _plan(self, kept: Collection[Node]) -> Plan:
        stored = {weight: item for weight, item in self._stored.items() if weight.node not in kept}
        return Plan(
            stored, self._activation_qparams({node: None for node, w in self._integer.items() if w in stored}, kept)
        )

    def _measured(self, plan: Plan) -> Plan:
        """Fill in the report's errors, and give the plan that keeps to the largest allowed."""
        report = self._report
        limit = self._options.max_error
        losses = weight_errors(plan)
        if self._is_language:  # running it whole would take the memory of its largest tensor; verification measures it
            return self._reported(plan, losses)
        try:
            estimator = ErrorEstimator.on(self._graph, self._samples)
            losses = estimator.layer_errors(plan)
            report.errors = estimator.output_errors(plan)
            report.measured_on = estimator.data
            if limit is not None and report.error > limit:
                plan = self._within(limit, estimator, sorted(losses, key=losses.__getitem__, reverse=True))
        except EvaluationError as error:
            problem = f"the error cannot be measured: {error}"
            if limit is not None or self._samples:
                raise Error(f"{problem}; give inputs that the model takes with --calibration PATH") from error
            report.warnings.append(f"{problem}; give inputs with --calibration PATH")
        return self._reported(plan, losses)

    def _reported(self, plan: Plan, losses: dict[Node, float]) -> Plan:
        bits = {weight.node: stored.bits for weight, stored in plan.weights.items()}
        layers = (LayerLoss(layer_name(node), bits[node], losses[node]) for node in bits)
        self._report.layers = sorted(layers, key=lambda layer: layer.error, reverse=True)
        return plan

    def _within(self, limit: float, estimator: ErrorEstimator, worst_first: list[Node]) -> Plan:
        @functools.cache
        def errors(count: int) -> dict[str, float]:
            return estimator.output_errors(self._plan(set(worst_first[:count])))

        counts = range(len(worst_first) + 1)
        count = bisect.bisect_left(counts, True, lo=1, key=lambda n: max(errors(n).values(), default=0) <= limit)
        if count not in counts:
            raise Error(f"the error stays above {limit:g} even with every layer float; try without --integer-io")
        self._report.errors = errors(count)
        self._report.kept_for_error = list(map(layer_name, worst_first[:count]))
        return self._plan(set(worst_first[:count]))

    def _describe_interface(self) -> None:
        graph = self._graph
        names = [*(value.name or "" for value in graph.inputs), *graph.output_names]
        for name, value in zip(names, (*graph.inputs, *graph.outputs), strict=True):
            if (qparams := value.type.quant) is not None:
                self._report.scales[name] = Scale(float(qparams.scale), int(qparams.zero_point))
            elif value.is_float:
                self._report.warnings.append(f"{name} stays {value.dtype}, since no single scale serves it")


def _has_integer_layers(graph: Graph) -> bool:
    return any(node.op == "quantize" and not is_stored(node.input(0)) for node in graph)


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
