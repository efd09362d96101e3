"""What quantising costs a file on its real runtime, against the source, over all the trials."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from nnferry.findings import OutputCheck
from nnferry.samples.detections import found_axes, output_loss
from nnferry.samples.metrics import is_quantized
from nnferry.verification.comparison import Round
from nnferry.verification.judge import Output, form_problem


class Losses:
    def __init__(self, outputs: Mapping[str, Output], rounds: Sequence[Round], limit: float) -> None:
        self.limit = limit
        self._outputs = outputs
        self._rounds = rounds
        self._losses: dict[str, dict[Round, float]] = {name: {} for name in outputs}
        self._unmeasured: dict[str, OutputCheck] = {}
        for each in rounds:
            got, want = each.got(), each.want()
            for name, output in outputs.items():
                if problem := form_problem(got[name], want[name], sizes=not found_axes(output.value)):
                    self._losses[name][each] = np.inf
                    self._unmeasured[name] = OutputCheck(name, False, remark=problem)
                elif want[name].size and output.value.is_float and np.isnan(want[name]).all():
                    self._unmeasured.setdefault(name, OutputCheck(name, None, remark="the source gives only NaN"))
                elif name in each.trial.random:
                    self._unmeasured.setdefault(name, OutputCheck(name, None, remark="it depends on random numbers"))
                elif (
                    loss := output_loss(got[name], want[name], output.value, is_selection=output.is_selection)
                ) is None:
                    self._unmeasured.setdefault(name, OutputCheck(name, None, remark="quantising changes its size"))
                else:
                    self._losses[name][each] = loss

    def checks(self) -> list[OutputCheck]:
        return list(map(self._check, self._outputs))

    def _check(self, name: str) -> OutputCheck:
        losses = list(self._losses[name].values())
        if name in self._unmeasured and (not losses or self._unmeasured[name].passed is False):
            return self._unmeasured[name]
        mean = float(np.mean(losses))
        if not np.isfinite(mean):
            return OutputCheck(name, False, None, self.limit, "infinities or NaN differ")
        return OutputCheck(name, mean <= self.limit, mean, self.limit, worst=max(losses))

    def worst_round(self) -> Round:
        return max(
            self._rounds, key=lambda each: max((found.get(each, 0.0) for found in self._losses.values()), default=0)
        )

    def is_discrete(self, name: str) -> bool:
        """Such an output jumps at near ties, which inputs that mean nothing to the model are full of."""
        output = self._outputs[name]
        return output.is_selection or not (output.value.is_float or is_quantized(output.value))
