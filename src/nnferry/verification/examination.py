"""One file under examination: what it is compared with, and the verdict as it builds up."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from nnferry.findings import Verification
from nnferry.formats.base import Runtime
from nnferry.ir import Graph
from nnferry.verification import judge
from nnferry.verification.candidate import Candidate
from nnferry.verification.comparison import Outcome, Round
from nnferry.verification.engines import EVALUATOR, Evaluator, Subject
from nnferry.verification.layers import first_divergence, layer_errors
from nnferry.verification.reference import Answers
from nnferry.verification.trials import Trial
from nnferry.verification.worker import RunError, Worker


@dataclass
class Examination:
    graph: Graph  # the source's, as read
    source_runtime: Runtime
    answers: Answers
    file: Candidate
    worker: Worker
    result: Verification
    rounds: list[Round] = field(default_factory=list)  # the file's results, beside the source's
    doubts: list[str] = field(default_factory=list)  # why it is not verified, though it has not failed

    @cached_property
    def outputs(self) -> dict[str, judge.Output]:
        return {name: output for name, output in judge.outputs_of(self.graph).items() if name in self.file.outputs}

    @property
    def evaluated_source(self) -> Subject:
        return Subject.named_like(self.graph, Evaluator(self.graph))

    @property
    def second_opinion(self) -> Subject | None:
        is_fallible = not self.source_runtime.defines_format and self.answers.title != EVALUATOR
        return self.evaluated_source if is_fallible else None

    @property
    def direct(self) -> Subject:
        """The file without its runtime's coarse kernels."""
        return self.file.on_runtime(self.worker, plain_kernels=True)

    @property
    def plain(self) -> Subject | None:
        """The same, if that makes a difference."""
        return self.direct if self.file.runtime.has_coarse_kernels else None

    @property
    def approximates_gelu(self) -> bool:
        return self.file.approximate and self.file.format.approximates_gelu

    @property
    def is_made_up(self) -> bool:
        return self.answers.trials[0].sample is None

    def record(self, outcome: Outcome, subject: Subject, tolerance: float, lead: str = "") -> None:
        """Take a comparison's disputes and failures into the verdict. `subject` is the side that was judged."""
        result = self.result
        for name, figures in outcome.disputes.items():
            dispute = f"{result.reference} and {EVALUATOR} disagree about {name}, and it matches the evaluator only"
            self.doubts.append(f"{dispute}: against {result.reference}, {figures}")
        if outcome.failed_on:
            failures = {name: outcome.checks[name] for name in outcome.failed_on}
            result.outputs = [failures.get(check.name, check) for check in result.outputs]
            trial = next(iter(outcome.failed_on.values()))
            names = [name for name, other in outcome.failed_on.items() if other is trial]
            self.fail(lead + judge.describe([failures[name] for name in names]) + trial.where)
            self.locate(subject, trial, names, tolerance)

    def fail(self, reason: str) -> None:
        self.result.status = "failed"
        self.result.reason = reason

    def locate(self, subject: Subject, trial: Trial, names: Sequence[str], tolerance: float) -> None:
        """Measure the inner tensors, and find where the named outputs' errors begin."""
        with suppress(RunError):  # the verdict stands without the details
            self.result.layers = layer_errors(self.graph, self.answers.subject, subject, trial)
            self.result.divergence = first_divergence(self.graph, self.result.layers, names, tolerance)

    def conclude(self) -> None:
        answers, result = self.answers, self.result
        is_installed = self.source_runtime.is_installed
        if answers.problem and (is_installed or result.status == "failed"):
            result.warnings.append(f"compared with {EVALUATOR}, because {answers.problem}")
        if not self.doubts:
            result.warnings += [f"{c.name} cannot be compared: {c.remark}" for c in result.outputs if c.passed is None]
        result.warnings = list(dict.fromkeys([*result.warnings, *self._weak_trials(), *answers.warnings]))
        if result.status == "failed":
            return
        if not is_installed:
            self.doubts.append(f"it matches {EVALUATOR}, but {answers.problem}")
        elif not self.doubts and not any(check.passed for check in result.outputs):
            self.doubts.append("it runs, but no output can be compared")
        result.status = "not verified" if self.doubts else "verified"
        result.reason = "\n".join(self.doubts)

    def _weak_trials(self) -> list[str]:
        trials, warnings = self.answers.trials, []
        if saturated := [name for name in self.outputs if all(name in trial.saturated for trial in trials)]:
            advice = "; give real inputs with --data" if self.is_made_up else ""
            warnings.append(f"the inputs saturate {', '.join(saturated)}, so agreement proves little{advice}")
        if undefined := [name for name in self.outputs if any(name in trial.undefined for trial in trials)]:
            warnings.append(f"the source gives NaN in {', '.join(undefined)}; those elements were not compared")
        return warnings
