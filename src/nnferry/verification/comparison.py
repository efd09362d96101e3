"""Compare two models' outputs tightly over some trials, allowing only for rounding that can be shown."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from nnferry.findings import OutputCheck
from nnferry.ir.types import Tensors
from nnferry.verification import judge
from nnferry.verification.engines import EVALUATOR, Evaluator, Subject
from nnferry.verification.jitter import Jitter, JitteredEvaluator
from nnferry.verification.judge import Output
from nnferry.verification.trials import Trial
from nnferry.verification.worker import RunError

_MOST_JITTERED_RUNS = 12

Checks = dict[str, OutputCheck]


class Round(NamedTuple):
    trial: Trial
    got: Callable[[], Tensors]
    want: Callable[[], Tensors]


@dataclass
class Outcome:
    checks: Checks = field(default_factory=dict)  # each output's worst
    failed_on: dict[str, Trial] = field(default_factory=dict)
    disputes: dict[str, str] = field(default_factory=dict)  # the outputs that match the evaluator only, and how


@dataclass(frozen=True)
class Comparison:
    outputs: Mapping[str, Output]
    tolerance: float
    model: Subject  # on the evaluator. It shows what rounding does
    jitter: Jitter | None  # None allows for no rounding
    plain: Subject | None = None  # the file without its runtime's coarse kernels
    second_opinion: Subject | None = None  # the source on the evaluator, if the source's runtime may be wrong

    def over(self, rounds: Sequence[Round]) -> Outcome:
        outcome = Outcome()
        for trial, got, want in rounds:
            if names := [name for name in self.outputs if name not in outcome.failed_on]:
                for name, check in self._round(trial, got(), want(), names, outcome.disputes).items():
                    outcome.checks[name] = judge.worst([outcome.checks.get(name, check), check])
                    if check.passed is False:
                        outcome.failed_on[name] = trial
        return outcome

    def _round(self, trial: Trial, got: Tensors, want: Tensors, names: list[str], disputes: dict[str, str]) -> Checks:
        checks = {name: self._check(trial, name, got, want) for name in names}
        if not failed(checks):
            return checks
        direct = self._without_coarse_kernels(trial, got, failed(checks))
        got = got | direct
        retried = self._excused(trial, got, want, failed(checks))
        for name, check in retried.items():
            is_explained = name in direct and check.passed and not check.remark
            checks[name] = judge.excuse_winograd(checks[name], check) if is_explained else check
        if failed(checks) and self.second_opinion:
            with suppress(RunError):
                checks |= self._disputed(trial, got, want, failed(checks), disputes)
        return checks

    def _check(self, trial: Trial, name: str, got: Tensors, want: Tensors) -> OutputCheck:
        if name in trial.random:
            return judge.check_random_output(self.outputs[name], got[name], want[name])
        return judge.check_output(self.outputs[name], got[name], want[name], self.tolerance)

    def _without_coarse_kernels(self, trial: Trial, got: Tensors, names: list[str]) -> Tensors:
        """Those results that can stand in for the real ones, being near them."""
        with suppress(RunError):
            if self.plain and self.jitter:
                plain = self.plain.run(trial.feeds())
                return {n: plain[n] for n in names if judge.is_winograd_rounding(self.outputs[n], got[n], plain[n])}
        return {}

    def _excused(self, trial: Trial, got: Tensors, want: Tensors, names: list[str]) -> Checks:
        strict = {name: self._check(trial, name, got, want) for name in names}
        checks = dict(strict)
        if self.jitter is None or not failed(strict):
            return checks
        evaluator = self.model.engine
        assert isinstance(evaluator, Evaluator)
        feeds, jittered = trial.feeds(), []
        try:
            clean = self.model.run(feeds)
        except RunError:
            return checks
        for seed in range(_MOST_JITTERED_RUNS):
            with suppress(RunError):
                jittered.append(
                    replace(self.model, engine=JitteredEvaluator(evaluator.graph, self.jitter, seed)).run(feeds)
                )
            for name in set(failed(checks)) - trial.random:
                others = [results[name] for results in jittered]
                checks[name] = judge.excuse_rounding(
                    strict[name], self.outputs[name], got[name], want[name], clean[name], others
                )
            if not failed(checks):
                break
        return checks

    def _disputed(
        self, trial: Trial, got: Tensors, want: Tensors, names: list[str], disputes: dict[str, str]
    ) -> Checks:
        assert self.second_opinion is not None
        ours = self.second_opinion.run(trial.feeds())
        names = [name for name in names if self._check(trial, name, ours, want).passed is False]
        checks = {}
        for name, against_ours in self._excused(trial, got, ours, names).items():
            if against_ours.passed:
                theirs = self._check(trial, name, got, want)
                figures = (
                    f"{theirs.remark or f'error {theirs.error:.2g}'}; against {EVALUATOR}, {against_ours.error:.2g}"
                )
                disputes.setdefault(name, figures)
                checks[name] = replace(theirs, passed=None, remark=figures)
        return checks


def failed(checks: Mapping[str, OutputCheck]) -> list[str]:
    return [name for name, check in checks.items() if check.passed is False]
