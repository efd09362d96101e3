"""Run a file on the source's trials, and give the verdict.

A float file must give the source's answers. A quantised file gets three questions: does the runtime compute the
quantised graph, is that graph the source but for rounding, and what does the rounding cost?
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from nnferry.findings import Verification
from nnferry.formats.base import Runtime
from nnferry.ir import Graph
from nnferry.ir.types import Tensors
from nnferry.options import VerifyOptions
from nnferry.samples.dataset import evenly_spaced
from nnferry.verification import judge
from nnferry.verification.candidate import Candidate, Intent, Unrounded
from nnferry.verification.comparison import Comparison, Outcome, Round
from nnferry.verification.engines import EVALUATOR, Evaluator, Subject
from nnferry.verification.jitter import Jitter
from nnferry.verification.layers import first_divergence, layer_errors
from nnferry.verification.loss import Losses
from nnferry.verification.measures import Tally, class_numbers
from nnferry.verification.reference import Answers
from nnferry.verification.tolerances import (
    LOSS_LIMITS,
    has_quantized_activations,
    limit_on_made_up_inputs,
    tolerance_for,
)
from nnferry.verification.trials import Spool, Trial
from nnferry.verification.worker import RunError, Worker

_MOST_EVALUATED_SAMPLES = 3
_ACCEPTED_MARGIN = 2  # --max-error holds for the mean over other inputs than these


@dataclass(frozen=True)
class Verifier:
    graph: Graph  # the source's, as read
    runtime: Runtime  # the source's
    answers: Answers
    options: VerifyOptions
    worker: Worker
    spool: Spool

    def verify(self, file: Candidate, result: Verification) -> None:
        result.reference = self.answers.title
        result.samples = [trial.shapes for trial in self.answers.trials]
        subject, rounds = file.on_runtime(self.worker), []
        for trial in self.answers.trials:
            try:
                rounds.append(Round(trial, self.spool.keep(subject.run(trial.feeds())), trial.expected))
            except RunError as error:
                result.status, result.reason = "failed", f"{result.runtime} cannot run it{trial}: {error}"
                return
        _Examination(self, file, rounds, result).run()


class _Examination:
    def __init__(self, verifier: Verifier, file: Candidate, rounds: list[Round], result: Verification) -> None:
        self._graph = verifier.graph
        self._answers = verifier.answers
        self._options = verifier.options
        self._source_runtime = verifier.runtime
        self._file = file
        self._rounds = rounds
        self._result = result
        self._outputs = {name: output for name, output in judge.outputs_of(self._graph).items() if name in file.outputs}
        self._evaluated = Subject.named_like(self._graph, Evaluator(self._graph))
        self._direct = file.on_runtime(verifier.worker, plain_kernels=True)
        self._plain = self._direct if file.format.runtime.has_coarse_kernels else None
        self._approximates_gelu = file.approximate and file.format.approximates_gelu
        self._doubts: list[str] = []  # why it is not verified, though it has not failed

    def run(self) -> None:
        intent = self._file.intent
        may_be_unchanged = not self._file.is_ours and any(node.op == "dequantize" for node in self._graph.all_nodes())
        outcome = self._against_source() if intent is None or may_be_unchanged else None
        if intent is None or (outcome is not None and not outcome.failed_on):
            assert outcome is not None
            self._result.outputs = list(outcome.checks.values())
            self._report(outcome, self._direct, self._tolerance(self._graph))
        else:
            self._examine_quantized(intent)
        if self._options.layers and not self._result.layers:
            with suppress(RunError):
                self._result.layers = layer_errors(
                    self._graph, self._answers.subject, self._direct, self._rounds[0].trial
                )
        self._measure()
        self._conclude()

    def _tolerance(self, graph: Graph) -> float:
        usual = tolerance_for(graph, approximates_gelu=self._approximates_gelu)
        given = self._options.tolerance
        return usual if given is None else max(usual, given) if self._file.intent else given

    def _second_opinion(self) -> Subject | None:
        is_fallible = not self._source_runtime.defines_format and self._answers.title != EVALUATOR
        return self._evaluated if is_fallible else None

    def _against_source(self) -> Outcome:
        is_hybrid = self._source_runtime.quantizes_activations or self._file.format.runtime.quantizes_activations
        jitter = Jitter(self._approximates_gelu, is_hybrid) if self._options.tolerance is None else None
        tolerance = self._tolerance(self._graph)
        comparison = Comparison(self._outputs, tolerance, self._evaluated, jitter, self._plain, self._second_opinion())
        return comparison.over(self._rounds)

    def _examine_quantized(self, intent: Intent) -> None:
        usual = limit = self._options.tolerance
        if usual is None or limit is None:
            usual = limit = max(LOSS_LIMITS[intent.mode], _ACCEPTED_MARGIN * (intent.max_error or 0))
            if self._rounds[0].trial.sample is None:
                limit = limit_on_made_up_inputs(usual)
        losses = Losses(self._outputs, self._rounds, limit)
        self._result.outputs = losses.checks()
        rounds = self._rounds
        if rounds[0].trial.sample is not None:
            rounds = list(dict.fromkeys([*evenly_spaced(rounds, _MOST_EVALUATED_SAMPLES), losses.worst_round()]))
        try:
            is_sound = intent.rounded is None or (
                self._is_source(intent, rounds) and self._is_computed(intent.rounded, rounds)
            )
        except RunError as error:
            is_sound, intent = True, replace(intent, rounded=None, obscurity=f"{EVALUATOR} cannot run it: {error}")
        if intent.rounded is None:
            self._doubts.append(f"its rounding cannot be told from a fault, since {intent.obscurity}")
        if is_sound:
            self._weigh(losses, intent)
            if high := [check.name for check in self._result.outputs if check.passed and (check.error or 0) > usual]:
                loses = (
                    f"on made-up inputs the loss of {', '.join(high)} is above {usual:g}, the usual for {intent.mode}"
                )
                self._result.warnings.append(f"{loses}; measure it on real ones with --data")

    def _is_source(self, intent: Intent, rounds: Sequence[Round]) -> bool:
        """Whether the quantised graph, without its rounding, computes what the source does."""
        attempts = []
        for way in intent.unrounded:
            attempts.append(self._unrounded(way(), rounds))
            if not attempts[-1][0].failed_on:
                if unpaired := way().unpaired:
                    weights = f"{unpaired} of its weight tensors could not be paired with the source's"
                    self._result.warnings.append(f"{weights}, so a fault as small as their rounding would go unseen")
                self._report(*attempts[-1])
                return True
        if intent.obscurity:
            self._doubts.append(f"its rounding cannot be told from a fault, since {intent.obscurity}")
            return True
        nearest = min(attempts, key=lambda attempt: max(check.error or 0 for check in attempt[0].checks.values()))
        self._report(*nearest, "even without its rounding it differs: ")
        return False

    def _unrounded(self, unrounded: Unrounded, rounds: Sequence[Round]) -> tuple[Outcome, Subject, float]:
        subject = self._direct.evaluating(unrounded.graph)
        rounds = [Round(trial, _deferred(subject, trial), trial.expected) for trial, _, _ in rounds]
        tolerance = max(map(self._tolerance, (self._graph, unrounded.graph)))
        jitter = Jitter(self._approximates_gelu, self._source_runtime.quantizes_activations, unrounded.slack)
        outcome = Comparison(self._outputs, tolerance, subject, jitter, None, self._second_opinion()).over(rounds)
        return outcome, subject, tolerance

    def _is_computed(self, rounded: Graph, rounds: Sequence[Round]) -> bool:
        """Whether the runtime computes the quantised graph."""
        subject = self._direct.evaluating(rounded)
        jitter = Jitter(self._approximates_gelu, self._file.format.runtime.quantizes_activations)
        comparison = Comparison(self._outputs, self._tolerance(rounded), subject, jitter, self._plain)
        outcome = comparison.over([Round(trial, got, _deferred(subject, trial)) for trial, got, _ in rounds])
        self._result.outputs = [replace(c, deviation=outcome.checks[c.name].error) for c in self._result.outputs]
        assert self._file.intent is not None
        lead = f"{self._result.runtime} does not compute the quantised graph: "
        self._report(outcome, self._direct, LOSS_LIMITS[self._file.intent.mode], lead)
        return not outcome.failed_on

    def _weigh(self, losses: Losses, intent: Intent) -> None:
        """Refuse a file that quantising has ruined, unless made-up inputs may be what ruins it."""
        result, is_made_up = self._result, self._rounds[0].trial.sample is None
        is_calibrated = intent.rounded is not None and has_quantized_activations(intent.rounded)
        ruined = [check for check in result.outputs if check.passed is False]
        unsure = [c for c in ruined if is_made_up and (is_calibrated or losses.is_discrete(c.name)) and c.error]
        if not ruined:
            return
        figures = "; ".join(f"output {check.name}: {judge.describe(check)}" for check in ruined)
        if len(unsure) == len(ruined) and self._options.tolerance is None:
            result.outputs = [replace(check, passed=None) if check in ruined else check for check in result.outputs]
            self._doubts.append(f"it loses much on made-up inputs ({figures}); give real ones with --data")
            return
        cause = "it loses too much" if self._doubts else "no fault was found, but quantising loses too much"
        advice = "try more bits, --max-error E or --keep-float, or accept it with --tolerance"
        advice += (
            "; calibrate on inputs like these" if is_calibrated else "; measure real inputs with --data" * is_made_up
        )
        result.status, result.reason = "failed", f"{cause}: {figures}\n{advice}"
        self._locate(self._direct, losses.worst_round().trial, [check.name for check in ruined], losses.limit)

    def _report(self, outcome: Outcome, subject: Subject, tolerance: float, lead: str = "") -> None:
        result = self._result
        for name, figures in outcome.disputes.items():
            dispute = f"{result.reference} and {EVALUATOR} disagree about {name}, and it matches the evaluator only"
            self._doubts.append(f"{dispute}: against {result.reference}, {figures}")
        if not outcome.failed_on:
            return
        found, trial = outcome.checks, next(iter(outcome.failed_on.values()))
        names = [name for name, other in outcome.failed_on.items() if other is trial]
        result.outputs = [found[check.name] if check.name in outcome.failed_on else check for check in result.outputs]
        figures = "; ".join(f"output {name}: {judge.describe(found[name])}" for name in names)
        result.status, result.reason = "failed", f"{lead}{figures}{trial}"
        self._locate(subject, trial, names, tolerance)

    def _locate(self, subject: Subject, trial: Trial, names: list[str], tolerance: float) -> None:
        with suppress(RunError):  # the verdict stands without the details
            self._result.layers = layer_errors(self._graph, self._answers.subject, subject, trial)
            self._result.divergence = first_divergence(self._graph, self._result.layers, names, tolerance)

    def _measure(self) -> None:
        samples = [each.trial.sample for each in self._rounds if each.trial.sample]
        classes = class_numbers([sample.folder for sample in samples])
        tallies = {name: Tally(output, classes) for name, output in self._outputs.items()}
        for sample, each in zip(samples, self._rounds, strict=False):
            got, want = each.got(), each.want()
            for name in tallies.keys() - each.trial.random:
                if got[name].ndim == want[name].ndim:
                    tallies[name].add(got[name], want[name], sample.folder)
        self._result.outputs = [replace(c, measures=tallies[c.name].measures()) for c in self._result.outputs]
        self._result.warnings += filter(None, (tally.warning for tally in tallies.values()))

    def _conclude(self) -> None:
        answers, result = self._answers, self._result
        is_installed = self._source_runtime.is_installed
        if answers.problem and (is_installed or result.status == "failed"):
            result.warnings.append(f"compared with {EVALUATOR}, because {answers.problem}")
        if not self._doubts:
            result.warnings += [f"{c.name} cannot be compared: {c.remark}" for c in result.outputs if c.passed is None]
        result.warnings += _about_trials(list(self._outputs), answers.trials) + answers.warnings
        result.warnings = list(dict.fromkeys(result.warnings))
        if result.status == "failed":
            return
        if not is_installed:
            self._doubts.append(f"it matches {EVALUATOR}, but {answers.problem}")
        elif not self._doubts and not any(check.passed for check in result.outputs):
            self._doubts.append("it runs, but no output can be compared")
        result.status, result.reason = "not verified" if self._doubts else "verified", "\n".join(self._doubts)


def _deferred(subject: Subject, trial: Trial) -> Callable[[], Tensors]:
    return lambda: subject.run(trial.feeds())


def _about_trials(names: Sequence[str], trials: Sequence[Trial]) -> list[str]:
    warnings = []
    if saturated := [name for name in names if all(name in trial.saturated for trial in trials)]:
        advice = "; give real inputs with --data" if trials[0].sample is None else ""
        warnings.append(f"the inputs saturate {', '.join(saturated)}, so agreement proves little{advice}")
    if undefined := [name for name in names if any(name in trial.undefined for trial in trials)]:
        warnings.append(f"the source gives NaN in {', '.join(undefined)}; those elements were not compared")
    return warnings
