"""Verify converted files: choose inputs, get the source's answers, run each file, and judge."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from nnferry.errors import Error, VerificationError
from nnferry.findings import OutputCheck, Verification
from nnferry.formats import format_named
from nnferry.ir import Graph
from nnferry.ir.types import Tensors
from nnferry.options import VerifyOptions
from nnferry.passes.edges import EdgeTransform
from nnferry.report import Report, TargetReport
from nnferry.samples.generate import nudged
from nnferry.samples.load import given_feeds
from nnferry.samples.sizes import Sizes
from nnferry.source import Source, naming
from nnferry.support.progress import Progress
from nnferry.verification import judge
from nnferry.verification.candidate import Candidate
from nnferry.verification.layers import first_divergence, layer_errors
from nnferry.verification.pairing import pair
from nnferry.verification.parts import part_scales, rescaled
from nnferry.verification.reference import Evaluator, Reference, Sample, SourceRuntime, sample_for, seeded_samples
from nnferry.verification.tolerances import APPROXIMATE_GELU, COMPRESSED, EXACT, tolerance_for
from nnferry.verification.worker import RunError, Worker

_NUDGES = 6
_ACCEPTED_MARGIN = 2  # --max-error holds for the mean over other inputs than these
_COMPRESSION_ADVICE = "if quantising lost too much, use --max-error E or --keep-float, or accept it with --tolerance"
_NUDGE_STRENGTH = EXACT / 5


class Written(NamedTuple):
    """What is known of files that we have just written."""

    paths: Sequence[Path]
    edges: Sequence[EdgeTransform]
    approximate: bool
    typical: Tensors | None  # a calibration sample, to verify on if there is no data


def verify_written(
    source: Source, graph: Graph, written: Written, report: Report, options: VerifyOptions, bar: Progress
) -> None:
    """Verify our own files, which must have exactly the interface of the graph as read, and fill in their reports."""
    inputs = {value.name or "": value.name or "" for value in graph.inputs}
    outputs = {name: name for name in graph.output_names}
    if options.data is None and (typical := written.typical) is not None:
        for edge in reversed(written.edges):
            typical = edge.to_source(typical)
        options = options._replace(data=typical)
    with Worker() as worker:
        verifier = Verifier(source, graph, options, {}, worker)
        for path, target in zip(written.paths, report.targets, strict=True):
            bar.step(f"verifying {path.name}")
            format = format_named(target.format)
            with naming(path):
                file = Candidate(path, format, format.read_info(path), inputs, outputs, written.edges)
            file = replace(file, approximate=written.approximate, compression=target.compression)
            target.verification = verifier.verify(file)
            target.verification.reason = target.verification.reason.replace(str(path), target.path)
    _raise_if_failed(report, "nothing was written; --no-verify writes it unchecked")


def verify_existing(source: Source, path: Path, io_layout: str | None, options: VerifyOptions, bar: Progress) -> Report:
    bar.step(f"reading {source.path.name}")
    paired = pair(source, path, io_layout)
    file, report = paired.candidate, paired.source.report(paired.model)
    sides = [side for side in file.format.companions(path) if side.is_file()]
    size = sum(item.stat().st_size for item in (path, *sides))
    bar.step(f"verifying {path.name}")
    with Worker() as worker:
        result = Verifier(paired.source, paired.model.graph, options, paired.pinned, worker).verify(file)
    report.targets.append(
        TargetReport(str(path), file.format.name, size, file.info.ops, list(map(str, sides)), [], result)
    )
    _raise_if_failed(report)
    return report


def _raise_if_failed(report: Report, consequence: str = "") -> None:
    lines = []
    for target in report.targets:
        if (result := target.verification) is not None and result.status == "failed":
            lines.append(f"{target.path} failed verification against {report.source}: {result.reason}")
            lines += [str(result.divergence)] if result.divergence else []
            lines += [_COMPRESSION_ADVICE] if target.compression and result.outputs else []
    if lines:
        raise VerificationError("\n".join(filter(None, [*lines, consequence])), report)


@dataclass(frozen=True)
class _Answers:
    reference: Reference
    samples: list[Sample]  # empty if nothing could run the source
    problem: str = ""  # why the reference is not the source's own runtime


class Verifier:
    """Gets the source's answers once, for any number of files."""

    def __init__(self, source: Source, graph: Graph, options: VerifyOptions, pinned: Sizes, worker: Worker) -> None:
        self._source = source
        self._graph = graph
        self._options = options
        self._pinned = pinned
        self._worker = worker
        self._given = None if options.data is None else given_feeds(graph, options.data)
        self._values = dict(zip(graph.output_names, graph.outputs, strict=True))

    def verify(self, file: Candidate) -> Verification:
        runtime = file.format.runtime
        result = Verification("not verified", runtime.title, warnings=list(file.warnings))
        if not runtime.is_installed:
            result.reason = f"{runtime.title} is not installed; install it with: {runtime.install_command}"
            return result
        answers = self._answers
        if not answers.samples:
            result.reason = f"{answers.problem}\ngive inputs that the model takes with --data FILE.npz"
            return result
        result.reference = answers.reference.title
        result.samples = [{name: array.shape for name, array in sample.feeds.items()} for sample in answers.samples]
        with Worker() as worker:  # its own, so that a runtime that corrupts memory cannot spoil the reference
            self._run(file, worker, result)
        return result

    @cached_property
    def _answers(self) -> _Answers:
        runtime = self._source.format.runtime
        problem = f"{runtime.title} is not installed; install it with: {runtime.install_command}"
        if runtime.is_installed:
            reference = SourceRuntime(self._source, self._graph, self._worker)
            try:
                return _Answers(reference, self._samples(reference))
            except RunError as error:
                problem = f"{runtime.title} cannot run the source: {str(error).splitlines()[0]}"
        evaluator = Evaluator(self._graph)
        try:
            return _Answers(evaluator, self._samples(evaluator), problem)
        except RunError as error:
            if self._given is not None and runtime.is_installed:
                raise Error(f"{self._source.label} cannot take the given data. {problem}") from error
            return _Answers(evaluator, [], problem)

    def _samples(self, reference: Reference) -> list[Sample]:
        if self._given is not None:
            return [sample_for(self._graph, reference, self._given)]
        return seeded_samples(self._graph, reference, self._pinned)

    def _run(self, file: Candidate, worker: Worker, result: Verification) -> None:
        samples = self._answers.samples
        rounds: list[dict[str, OutputCheck]] = []
        for sample, shapes in zip(samples, result.samples, strict=True):
            try:
                rounds.append(self._checks(file, worker, sample, result))
            except RunError as error:
                result.status = "failed"
                result.reason = f"{result.runtime} cannot run it{_at(shapes)}: {error}"
                return
        result.outputs = [judge.worst([checks[name] for checks in rounds]) for name in file.outputs]
        index = next((index for index, checks in enumerate(rounds) if _failed(checks)), 0)
        if (failed := _failed(rounds[index])) or self._options.layers:
            plain = replace(file, plain_kernels=True)
            with suppress(RunError):  # the verdict stands without the details
                result.layers = layer_errors(self._graph, self._answers.reference, plain, worker, samples[index])
        if failed:
            result.status = "failed"
            result.reason = "; ".join(_failure(rounds[index][name]) for name in failed) + _at(result.samples[index])
            result.divergence = first_divergence(self._graph, result.layers, failed, self._tolerance(file))
        self._conclude(result)

    def _tolerance(self, file: Candidate) -> float:
        if self._options.tolerance is not None:
            return self._options.tolerance
        usual = tolerance_for(self._graph, self._source.format, file.format, file.info.compression, file.approximate)
        cost = file.compression
        return max(usual, COMPRESSED[cost.mode], _ACCEPTED_MARGIN * (cost.max_error or 0)) if cost else usual

    def _checks(self, file: Candidate, worker: Worker, sample: Sample, result: Verification) -> dict[str, OutputCheck]:
        tolerance = self._tolerance(file)
        # Quantisation puts a joined output's parts on one scale, so only float models are judged part by part.
        scales = part_scales(self._graph, sample.feeds, sample.expected) if tolerance <= APPROXIMATE_GELU else {}
        sample = replace(sample, expected=rescaled(sample.expected, scales))
        got = rescaled(file.run(worker, sample.feeds), scales)
        checks = self._judged(file, got, sample, tolerance)
        if file.format.runtime.has_coarse_kernels and self._options.tolerance is None and _failed(checks):
            got = rescaled(replace(file, plain_kernels=True).run(worker, sample.feeds), scales)
            plain = self._judged(file, got, sample, tolerance)
            checks |= {name: judge.excuse_winograd(checks[name], plain[name]) for name in _failed(checks)}
        if self._options.tolerance is None and _failed(checks):
            answers = [rescaled(answer, scales) for answer in self._nudged_answers(sample)]
            for name in _failed(checks):
                moved, want = [answer[name] for answer in answers], sample.expected[name]
                checks[name] = judge.excuse_rounding(checks[name], self._values[name], got[name], want, moved)
        if _failed(checks) and (ours := rescaled(self._second_opinion(sample), scales)):
            references = self._judged(file, ours, sample, tolerance)
            against_ours = self._judged(file, got, replace(sample, expected=ours), tolerance)
            for name in _failed(checks):
                if against_ours[name].passed and references[name].passed is False:
                    warning = f"{result.reference} and {Evaluator.title} disagree about {name}"
                    result.warnings.append(f"{warning}; the file matches the evaluator only")
                    checks[name] = against_ours[name]
        return checks

    def _judged(self, file: Candidate, got: Tensors, sample: Sample, tolerance: float) -> dict[str, OutputCheck]:
        is_source_plain = not any(node.op == "dequantize" for node in self._graph.all_nodes())
        is_compressed = file.compression or (file.info.compression and is_source_plain)
        check_output = judge.check_compressed_output if is_compressed else judge.check_output
        return {
            name: judge.check_random_output(name, self._values[name], array, sample.expected[name])
            if name in sample.random
            else check_output(name, self._values[name], array, sample.expected[name], tolerance)
            for name, array in got.items()
        }

    def _nudged_answers(self, sample: Sample) -> list[Tensors]:
        quantized = {value.name or "" for value in self._graph.inputs if value.type.quant}
        try:
            variants = (nudged(sample.feeds, _NUDGE_STRENGTH, seed, quantized) for seed in range(_NUDGES))
            return [self._answers.reference.run(feeds) for feeds in variants]
        except RunError:
            return []

    def _second_opinion(self, sample: Sample) -> Tensors:
        if not self._source.format.runtime.defines_format and not isinstance(self._answers.reference, Evaluator):
            with suppress(RunError):
                return Evaluator(self._graph).run(sample.feeds)
        return {}

    def _conclude(self, result: Verification) -> None:
        answers, names = self._answers, [check.name for check in result.outputs]
        is_installed = self._source.format.runtime.is_installed
        if answers.problem and (is_installed or result.status == "failed"):
            result.warnings.append(f"compared with {Evaluator.title}, because {answers.problem}")
        result.warnings += [f"{c.name} cannot be compared: {c.remark}" for c in result.outputs if c.passed is None]
        if saturated := [name for name in names if all(name in sample.saturated for sample in answers.samples)]:
            advice = "so agreement proves little; give real inputs with --data"
            result.warnings.append(f"the inputs saturate {', '.join(saturated)}, {advice}")
        if undefined := [name for name in names if any(name in sample.undefined for sample in answers.samples)]:
            result.warnings.append(f"the source gives NaN in {', '.join(undefined)}; those elements were not compared")
        is_dynamic = any(not isinstance(s, int) and s not in self._pinned for v in self._graph.inputs for s in v.shape)
        if is_dynamic and self._given is None and result.samples[0] == result.samples[-1]:
            result.warnings.append("checked at one size only, since no other was found that the source takes")
        result.warnings = list(dict.fromkeys(result.warnings))
        if result.status == "failed":
            return
        if not is_installed:
            result.reason = f"it matches {Evaluator.title}, but {answers.problem}"
        elif not any(check.passed for check in result.outputs):
            result.reason = "it runs, but no output can be compared"
        else:
            result.status = "verified"


def _failed(checks: Mapping[str, OutputCheck]) -> list[str]:
    return [name for name, check in checks.items() if check.passed is False]


def _failure(check: OutputCheck) -> str:
    return f"output {check.name}: {check.remark or f'error {check.error:.2g}, tolerance {check.tolerance:.2g}'}"


def _at(shapes: Mapping[str, tuple[int, ...]]) -> str:
    listed = ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items())
    return f" (with {listed})" if listed else ""
