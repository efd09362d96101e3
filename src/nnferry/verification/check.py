"""Verify converted files: our own as they are written, or any converter's."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from nnferry.backend.half.masks import shrink_masks
from nnferry.backend.half.rescale import rescale
from nnferry.errors import VerificationError
from nnferry.findings import Verification
from nnferry.formats import format_named
from nnferry.formats.base import Format
from nnferry.ir import Graph, Model
from nnferry.ir.clone import clone
from nnferry.options import VerifyOptions, WriteOptions
from nnferry.passes.edges import EdgeTransform
from nnferry.report import Report, TargetReport
from nnferry.samples.dataset import Dataset, Sample
from nnferry.source import Source, naming
from nnferry.support.progress import Progress
from nnferry.verification.candidate import Candidate, Intent, Unrounded
from nnferry.verification.engines import EVALUATOR
from nnferry.verification.examination import Examination
from nnferry.verification.half_precision import HalfPrecisionCheck
from nnferry.verification.pairing import check_integer_ends, pair
from nnferry.verification.recovery import ends, with_intent
from nnferry.verification.reference import Answers, Inputs, Reference, given_inputs, in_source_terms
from nnferry.verification.trials import Spool
from nnferry.verification.verifier import examine
from nnferry.verification.worker import RunError, Worker


class Draft(NamedTuple):
    """A file that we have just written, and not yet published."""

    path: Path
    options: WriteOptions
    model: Model  # as it was before lowering
    lowered: Graph
    rewrite: Callable[[Model], Draft]  # writes the file and its report anew


class Written(NamedTuple):
    drafts: Mapping[int, Draft]  # by their places in the report
    edges: Sequence[EdgeTransform]
    optimized: Graph | None  # the float graph that was quantised
    calibration: Sequence[Sample]  # to verify on if there is no data


def verify_written(
    source: Source,
    model: Model,
    written: Written,
    data: Dataset | None,
    report: Report,
    options: VerifyOptions,
    bar: Progress,
) -> None:
    """Verify our own files, which must have exactly the interface of the graph as read, and fill in their reports."""
    graph, inputs = model.graph, Inputs()
    if data is not None:
        inputs = given_inputs(data, source, graph, written.edges)
    elif written.calibration and written.optimized is not None:
        inputs = Inputs(
            in_source_terms(written.calibration, written.optimized.inputs, written.edges), "calibration sample"
        )
    with _verifying(source, model, inputs, options) as verifier:
        for position, draft in written.drafts.items():
            bar.step(f"verifying {draft.path.name}")
            candidate = partial(_own_candidate, report=report, position=position, graph=graph, written=written)
            file, note = _fit_to_half_precision(draft, candidate, graph, verifier.answers)
            target = report.targets[position]
            target.notes += filter(None, [note])
            target.verification = verifier.verify(file)
            target.verification.reason = target.verification.reason.replace(str(draft.path), target.path)


def _fit_to_half_precision(
    draft: Draft, candidate: Callable[[Draft], Candidate], graph: Graph, answers: Callable[[], Answers]
) -> tuple[Candidate, str | None]:
    """The file, rewritten if that is what half precision needs; or else a note on what goes wrong in it."""
    file = candidate(draft)
    half = file.format.half_precision_for(file.profile)
    if half is None:
        return file, None
    check = HalfPrecisionCheck(half, graph, answers().trials, file)
    is_noted = half.is_warned_of(draft.lowered.notes)
    try:
        note = None if is_noted else check.warning(draft.lowered)
    except RunError as error:
        return replace(file, warnings=[f"float16 was not checked, since {EVALUATOR} cannot run it: {error}"]), None
    with suppress(RunError):
        if (is_noted or note) and (model := _rescaled(draft, file.format, check)):
            return candidate(draft.rewrite(model)), None
    return file, note


def _rescaled(draft: Draft, format: Format, check: HalfPrecisionCheck) -> Model | None:
    """The model with its tensors in other units, if it is then right in half precision."""
    model = clone(draft.model)
    shrink_masks(model.graph)  # or they would set the unit of the scores
    if not rescale(model.graph, check.magnitudes(model.graph)):
        return None
    lowered = clone(model).graph
    format.writer.lower(lowered, draft.options)
    return None if check.half.is_warned_of(lowered.notes) or check.warning(lowered) else model


def _own_candidate(draft: Draft, report: Report, position: int, graph: Graph, written: Written) -> Candidate:
    target, options = report.targets[position], draft.options
    format = format_named(target.format)
    with naming(draft.path):
        info = format.read_info(draft.path)
    inputs = {value.name or "": value.name or "" for value in graph.inputs}
    outputs = {name: name for name in graph.output_names}
    candidate = Candidate(draft.path, format, info, inputs, outputs, written.edges, [], options.approximate)
    candidate = replace(candidate, is_ours=True, profile=options.profile, arena_bytes=target.arena_bytes)
    cost = target.compression
    if cost is None or written.optimized is None:
        return candidate
    quantized = clone(draft.model).graph
    unrounded = Unrounded(written.optimized, {})
    intent = Intent(cost.mode, quantized, [lambda: unrounded], cost.max_error)
    return replace(candidate, qparams=ends.make_real(quantized, cost.scales), intent=intent)


def verify_existing(
    source: Source, path: Path, io_layout: str | None, data: Dataset | None, options: VerifyOptions, bar: Progress
) -> Report:
    bar.step(f"reading {source.path.name}")
    paired = pair(source, path, io_layout, options.signature or source.options.signature)
    graph, report = paired.model.graph, paired.source.report(paired.model)
    file = with_intent(paired.candidate, paired.model)
    check_integer_ends(graph, file)
    if data is not None:
        inputs = given_inputs(data, paired.source, graph, file.edges)
    else:
        ranges = ends.calibrated_ranges(file.intent.rounded) if file.intent and file.intent.rounded else {}
        inputs = Inputs(
            fixed=paired.pinned, ranges={name: ranges[own] for name, own in file.inputs.items() if own in ranges}
        )
    bar.step(f"verifying {path.name}")
    with _verifying(paired.source, paired.model, inputs, options) as verifier:
        result = verifier.verify(file)
    sides = [side for side in file.format.companions(path) if side.is_file()]
    size = sum(item.stat().st_size for item in (path, *sides))
    report.targets.append(
        TargetReport(str(path), file.format.name, size, file.info.ops, list(map(str, sides)), [], result)
    )
    raise_if_failed(report)
    return report


class _Verifier(NamedTuple):
    answers: Callable[[], Answers]
    verify: Callable[[Candidate], Verification]


@contextmanager
def _verifying(source: Source, model: Model, inputs: Inputs, options: VerifyOptions) -> Iterator[_Verifier]:
    """The source's answers are got once, for any number of files, and only if they are needed."""
    with Worker() as worker, Spool() as spool:
        answers = cache(Reference(source, model, inputs, worker, spool).answers)

        def verify(file: Candidate) -> Verification:
            file = _on_a_runtime_here(file, worker)
            runtime = file.runtime
            result = Verification("not verified", runtime.title, warnings=[*file.warnings, *inputs.warnings])
            if not runtime.is_installed:
                result.reason = f"{runtime.title} is not installed; install it with: {runtime.install_command}"
            elif not answers().trials:
                result.reason = f"{answers().problem}\ngive inputs that the model takes with --data PATH"
            else:
                result.measured_on = str(inputs)
                examine(
                    Examination(model.graph, source.format.runtime, answers(), file, worker, result), options, spool
                )
            return result

        yield _Verifier(answers, verify)


def _on_a_runtime_here(file: Candidate, worker: Worker) -> Candidate:
    """If its profile's runtime cannot try it, the format's usual one does, and a warning says so."""
    if file.profile is None or not file.runtime.is_installed:
        return file
    try:
        obstacle = worker.obstacle(file.request)
    except RunError as error:
        obstacle = f"it does not start: {error}"
    if not obstacle:
        return file
    warning = f"it was not run on {file.runtime.title}, since {obstacle}"
    return replace(file, profile=None, warnings=[*file.warnings, warning])


def raise_if_failed(report: Report, consequence: str = "") -> None:
    lines = []
    for target in report.targets:
        if (result := target.verification) is not None and result.status == "failed":
            lines.append(f"{target.path} failed verification against {report.source}: {result.reason}")
            lines += [str(result.divergence)] if result.divergence else []
    if lines:
        raise VerificationError("\n".join(filter(None, [*lines, consequence])), report)
