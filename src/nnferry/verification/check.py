"""Verify converted files: our own as they are written, or any converter's."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from nnferry.errors import VerificationError
from nnferry.findings import Verification
from nnferry.formats import format_named
from nnferry.ir import Graph
from nnferry.options import VerifyOptions
from nnferry.passes.edges import EdgeTransform
from nnferry.report import Report, TargetReport
from nnferry.samples.dataset import Dataset, Sample
from nnferry.source import Source, naming
from nnferry.support.progress import Progress
from nnferry.verification.candidate import Candidate, Intent, Unrounded
from nnferry.verification.examination import Examination
from nnferry.verification.pairing import check_integer_ends, pair
from nnferry.verification.recovery import ends, with_intent
from nnferry.verification.reference import Inputs, Reference, given_inputs, in_source_terms
from nnferry.verification.trials import Spool
from nnferry.verification.verifier import examine
from nnferry.verification.worker import Worker


class Written(NamedTuple):
    """What is known of files that we have just written."""

    files: Mapping[Path, Graph | None]  # with the quantised graph, as it was before lowering
    edges: Sequence[EdgeTransform]
    approximate: bool
    optimized: Graph | None  # the float graph that was quantised
    calibration: Sequence[Sample]  # to verify on if there is no data


def verify_written(
    source: Source,
    graph: Graph,
    written: Written,
    data: Dataset | None,
    report: Report,
    options: VerifyOptions,
    bar: Progress,
) -> None:
    """Verify our own files, which must have exactly the interface of the graph as read, and fill in their reports."""
    inputs = Inputs()
    if data is not None:
        inputs = given_inputs(data, source, graph, written.edges)
    elif written.calibration and written.optimized is not None:
        inputs = Inputs(
            in_source_terms(written.calibration, written.optimized.inputs, written.edges), "calibration sample"
        )
    with _verifying(source, graph, inputs, options) as verify:
        for path, target in zip(written.files, report.targets, strict=True):
            bar.step(f"verifying {path.name}")
            target.verification = verify(_own_candidate(path, target, graph, written))
            target.verification.reason = target.verification.reason.replace(str(path), target.path)
    _raise_if_failed(report, "nothing was written; --no-verify writes it unchecked")


def _own_candidate(path: Path, target: TargetReport, graph: Graph, written: Written) -> Candidate:
    format = format_named(target.format)
    with naming(path):
        info = format.read_info(path)
    inputs = {value.name or "": value.name or "" for value in graph.inputs}
    outputs = {name: name for name in graph.output_names}
    candidate = Candidate(path, format, info, inputs, outputs, written.edges, [], written.approximate, is_ours=True)
    cost, quantized = target.compression, written.files[path]
    if cost is None or quantized is None or written.optimized is None:
        return candidate
    unrounded = Unrounded(written.optimized, {})
    intent = Intent(cost.mode, quantized, [lambda: unrounded], cost.max_error)
    return replace(candidate, qparams=ends.make_real(quantized, cost.scales), intent=intent)


def verify_existing(
    source: Source, path: Path, io_layout: str | None, data: Dataset | None, options: VerifyOptions, bar: Progress
) -> Report:
    bar.step(f"reading {source.path.name}")
    paired = pair(source, path, io_layout)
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
    with _verifying(paired.source, graph, inputs, options) as verify:
        result = verify(file)
    sides = [side for side in file.format.companions(path) if side.is_file()]
    size = sum(item.stat().st_size for item in (path, *sides))
    report.targets.append(
        TargetReport(str(path), file.format.name, size, file.info.ops, list(map(str, sides)), [], result)
    )
    _raise_if_failed(report)
    return report


@contextmanager
def _verifying(
    source: Source, graph: Graph, inputs: Inputs, options: VerifyOptions
) -> Iterator[Callable[[Candidate], Verification]]:
    """The source's answers are got once, for any number of files, and only if one of them can be run."""
    with Worker() as worker, Spool() as spool:
        answers = cache(Reference(source, graph, inputs, worker, spool).answers)

        def verify(file: Candidate) -> Verification:
            runtime = file.format.runtime
            result = Verification("not verified", runtime.title, warnings=[*file.warnings, *inputs.warnings])
            if not runtime.is_installed:
                result.reason = f"{runtime.title} is not installed; install it with: {runtime.install_command}"
            elif not answers().trials:
                result.reason = f"{answers().problem}\ngive inputs that the model takes with --data PATH"
            else:
                result.measured_on = str(inputs)
                examine(Examination(graph, source.format.runtime, answers(), file, worker, result), options, spool)
            return result

        yield verify


def _raise_if_failed(report: Report, consequence: str = "") -> None:
    lines = []
    for target in report.targets:
        if (result := target.verification) is not None and result.status == "failed":
            lines.append(f"{target.path} failed verification against {report.source}: {result.reason}")
            lines += [str(result.divergence)] if result.divergence else []
    if lines:
        raise VerificationError("\n".join(filter(None, [*lines, consequence])), report)
