"""The three questions for a quantised file.

Is its graph the source's but for rounding? Does the runtime compute that graph? And what does the rounding cost? The
first two are tight, so no fault can hide in the third.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from nnferry.ir import Graph
from nnferry.ir.types import Tensors
from nnferry.samples.dataset import evenly_spaced
from nnferry.verification import judge
from nnferry.verification.candidate import Intent, Unrounded
from nnferry.verification.comparison import Comparison, Outcome, Round
from nnferry.verification.engines import EVALUATOR, Subject
from nnferry.verification.examination import Examination
from nnferry.verification.jitter import Jitter
from nnferry.verification.loss import Losses
from nnferry.verification.tolerances import (
    LOSS_LIMITS,
    has_quantized_activations,
    limit_on_made_up_inputs,
    tolerance_for,
)
from nnferry.verification.trials import Trial
from nnferry.verification.worker import RunError

_MOST_EVALUATED_SAMPLES = 3
_ACCEPTED_MARGIN = 2  # --max-error holds for the mean over other inputs than these


def examine_quantized(exam: Examination, intent: Intent, tolerance: float | None) -> None:
    usual = max(LOSS_LIMITS[intent.mode], _ACCEPTED_MARGIN * (intent.max_error or 0))
    if tolerance is not None:
        usual = limit = tolerance
    else:
        limit = limit_on_made_up_inputs(usual) if exam.is_made_up else usual
    losses = Losses(exam.outputs, exam.rounds, limit)
    exam.result.outputs = losses.checks()
    some = dict.fromkeys([*evenly_spaced(exam.rounds, _MOST_EVALUATED_SAMPLES), losses.worst_round()])
    _FaultSearch(exam, intent, exam.rounds if exam.is_made_up else list(some), tolerance or 0).run()
    if exam.result.status == "failed":
        return
    _refuse_if_ruined(exam, intent, losses, may_doubt=tolerance is None)
    if high := [check.name for check in exam.result.outputs if check.passed and (check.error or 0) > usual]:
        loss = f"on made-up inputs the loss of {', '.join(high)} is above {usual:g}, the usual for {intent.mode}"
        exam.result.warnings.append(f"{loss}; measure it on real ones with --data")


class _Attempt(NamedTuple):
    outcome: Outcome
    subject: Subject
    tolerance: float


class _FaultSearch:
    def __init__(self, exam: Examination, intent: Intent, rounds: list[Round], accepted: float) -> None:
        self._exam = exam
        self._intent = intent
        self._rounds = rounds
        self._accepted = accepted

    def run(self) -> None:
        if self._intent.rounded is None:
            self._give_up(self._intent.obscurity)
            return
        try:
            self._compare_unrounded()
            if self._exam.result.status != "failed":
                self._compare_runtime(self._intent.rounded)
        except RunError as error:
            self._give_up(f"{EVALUATOR} cannot run it: {error}")

    def _give_up(self, reason: str) -> None:
        self._exam.doubts.append(f"its rounding cannot be told from a fault, since {reason}")

    def _tolerance(self, *graphs: Graph) -> float:
        usual = (tolerance_for(graph, approximates_gelu=self._exam.approximates_gelu) for graph in graphs)
        return max(self._accepted, *usual)

    def _compare_unrounded(self) -> None:
        exam, attempts = self._exam, []
        for make in self._intent.unrounded:
            unrounded = make()
            attempts.append(attempt := self._attempt(unrounded))
            if not attempt.outcome.failed_on:
                if unrounded.unpaired:
                    weights = f"{unrounded.unpaired} of its weight tensors could not be paired with the source's"
                    exam.result.warnings.append(f"{weights}, so a fault as small as their rounding would go unseen")
                exam.record(*attempt)
                return
        if self._intent.obscurity:
            self._give_up(self._intent.obscurity)
        else:
            nearest = min(attempts, key=lambda each: max(check.error or 0 for check in each.outcome.checks.values()))
            exam.record(*nearest, lead="even without its rounding it differs: ")

    def _attempt(self, unrounded: Unrounded) -> _Attempt:
        exam = self._exam
        subject, tolerance = exam.direct.evaluating(unrounded.graph), self._tolerance(exam.graph, unrounded.graph)
        jitter = replace(Jitter.of(exam.approximates_gelu, exam.source_runtime), slack=unrounded.slack)
        comparison = Comparison(exam.outputs, tolerance, subject, jitter, second_opinion=exam.second_opinion)
        rounds = [each._replace(got=_deferred(subject, each.trial)) for each in self._rounds]
        return _Attempt(comparison.over(rounds), subject, tolerance)

    def _compare_runtime(self, rounded: Graph) -> None:
        exam, result = self._exam, self._exam.result
        subject = exam.direct.evaluating(rounded)
        jitter = Jitter.of(exam.approximates_gelu, exam.file.runtime)
        comparison = Comparison(exam.outputs, self._tolerance(rounded), subject, jitter, exam.plain)
        outcome = comparison.over([each._replace(want=_deferred(subject, each.trial)) for each in self._rounds])
        result.outputs = [replace(check, deviation=outcome.checks[check.name].error) for check in result.outputs]
        lead = f"{result.runtime} does not compute the quantised graph: "
        exam.record(outcome, exam.direct, LOSS_LIMITS[self._intent.mode], lead)


def _deferred(subject: Subject, trial: Trial) -> Callable[[], Tensors]:
    return lambda: subject.run(trial.feeds())


def _refuse_if_ruined(exam: Examination, intent: Intent, losses: Losses, *, may_doubt: bool) -> None:
    result = exam.result
    ruined = [check for check in result.outputs if check.passed is False]
    if not ruined:
        return
    figures = judge.describe(ruined)
    is_calibrated = intent.rounded is not None and has_quantized_activations(intent.rounded)
    inputs_may_be_the_cause = all(check.error and (is_calibrated or losses.is_discrete(check.name)) for check in ruined)
    if may_doubt and exam.is_made_up and inputs_may_be_the_cause:
        result.outputs = [replace(check, passed=None) if check in ruined else check for check in result.outputs]
        exam.doubts.append(f"it loses much on made-up inputs ({figures}); give real ones with --data")
        return
    cause = "it loses too much" if exam.doubts else "no fault was found, but quantising loses too much"
    advice = ["try more bits, --max-error E or --keep-float, or accept it with --tolerance"]
    if exam.is_made_up:
        advice.append("measure real inputs with --data")
    elif is_calibrated:
        advice.append("calibrate on inputs like these")
    exam.fail(f"{cause}: {figures}\n{'; '.join(advice)}")
    exam.locate(exam.direct, losses.worst_round().trial, [check.name for check in ruined], losses.limit)
