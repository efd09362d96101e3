"""Run a file on the source's trials, and give the verdict."""

from __future__ import annotations

from dataclasses import replace

from nnferry.options import VerifyOptions
from nnferry.verification.comparison import Comparison, Outcome, Round
from nnferry.verification.examination import Examination
from nnferry.verification.jitter import Jitter
from nnferry.verification.measures import Tally, class_numbers
from nnferry.verification.quantized import examine_quantized
from nnferry.verification.tolerances import tolerance_for
from nnferry.verification.trials import Spool
from nnferry.verification.worker import RunError


def examine(exam: Examination, options: VerifyOptions, spool: Spool) -> None:
    result, trials = exam.result, exam.answers.trials
    result.reference = exam.answers.title
    result.samples = [trial.shapes for trial in trials]
    subject = exam.file.on_runtime(exam.worker)
    for trial in trials:
        try:
            exam.rounds.append(Round(trial, spool.keep(subject.run(trial.feeds())), trial.expected))
        except RunError as error:
            exam.fail(f"{result.runtime} cannot run it{trial.where}: {error}")
            return
    _compare(exam, options.tolerance)
    if options.layers and not result.layers:
        exam.locate(exam.direct, trials[0], (), 0)
    if not exam.is_made_up:
        _measure(exam)
    exam.conclude()


def _compare(exam: Examination, given: float | None) -> None:
    intent = exam.file.intent
    may_be_as_the_source = not exam.file.is_ours and any(node.op == "dequantize" for node in exam.graph.all_nodes())
    if intent is None or may_be_as_the_source:
        tolerance = tolerance_for(exam.graph, approximates_gelu=exam.approximates_gelu) if given is None else given
        outcome = _against_source(exam, tolerance, allows_rounding=given is None)
        if intent is None or not outcome.failed_on:
            exam.result.outputs = list(outcome.checks.values())
            exam.record(outcome, exam.direct, tolerance)
            return
    examine_quantized(exam, intent, given)


def _against_source(exam: Examination, tolerance: float, *, allows_rounding: bool) -> Outcome:
    jitter = Jitter.of(exam.approximates_gelu, exam.source_runtime, exam.file.runtime) if allows_rounding else None
    comparison = Comparison(exam.outputs, tolerance, exam.evaluated_source, jitter, exam.plain, exam.second_opinion)
    return comparison.over(exam.rounds)


def _measure(exam: Examination) -> None:
    folders = [trial.sample.folder for trial in exam.answers.trials if trial.sample]
    classes = class_numbers(folders)
    tallies = {name: Tally(output, classes) for name, output in exam.outputs.items()}
    for folder, each in zip(folders, exam.rounds, strict=True):
        got, want = each.got(), each.want()
        for name in tallies.keys() - each.trial.random:
            if got[name].ndim == want[name].ndim:
                tallies[name].add(got[name], want[name], folder)
    exam.result.outputs = [replace(check, measures=tallies[check.name].measures()) for check in exam.result.outputs]
    exam.result.warnings += filter(None, (tally.warning for tally in tallies.values()))
