"""Decide whether one output of a model is the expected one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnferry.findings import OutputCheck
from nnferry.ir import Array, Graph, Value
from nnferry.ir.types import format_shape
from nnferry.samples.detections import found_axes, matched_share, selections
from nnferry.samples.metrics import Difference, Expected, is_quantized
from nnferry.verification.tolerances import WINOGRAD

_MARGIN = 2
_FEW_ELEMENTS = 16
_MARGIN_FOR_FEW = 3  # their errors vary more from run to run
_CHAOTIC = 0.1  # if rounding alone moves a part this far, it tells a right file from a wrong one no longer
_REORDERED = 0.05
_MOST_UNMATCHED = 0.5


@dataclass(frozen=True)
class Output:
    name: str
    value: Value  # in the source's graph
    is_selection: bool = False

    def expecting(self, array: Array) -> Expected:
        return Expected(array, quantized=is_quantized(self.value))


def outputs_of(graph: Graph) -> dict[str, Output]:
    selected = selections(graph)
    named = zip(graph.output_names, graph.outputs, strict=True)
    return {name: Output(name, value, name in selected) for name, value in named}


def check_output(output: Output, got: Array, want: Array, tolerance: float) -> OutputCheck:
    name = output.name
    if (problem := form_problem(got, want, sizes=True)) is not None:
        return OutputCheck(name, False, remark=problem)
    if want.size and want.dtype.kind == "f" and np.isnan(want).all():
        return OutputCheck(name, None, remark="the source gives only NaN")
    expected = output.expecting(want)
    error = expected.error(got)
    if expected.is_exact:
        remark = f"{round(error * want.size)} of {want.size} values differ" if error else ""
        return OutputCheck(name, not error, error, 0.0, remark)
    if not np.isfinite(error):
        return OutputCheck(name, False, None, tolerance, "infinities or NaN differ")
    return OutputCheck(name, error <= tolerance, error, tolerance)


def check_random_output(output: Output, got: Array, want: Array) -> OutputCheck:
    problem = form_problem(got, want, sizes=output.value.type.is_static)
    return OutputCheck(output.name, False if problem else None, remark=problem or "it depends on random numbers")


def is_winograd_rounding(output: Output, got: Array, plain: Array) -> bool:
    """Whether a result is near enough to the one that MNN gives when it convolves directly."""
    if got.shape == plain.shape and output.expecting(plain).whole_error(got) <= WINOGRAD:
        return True
    return output.is_selection and got.ndim == plain.ndim and 1 - matched_share(got, plain, output.value) <= WINOGRAD


def excuse_winograd(check: OutputCheck, plain: OutputCheck) -> OutputCheck:
    """The verdict on `plain`, the result without MNN's fast convolution, with the figure of the result with it."""
    if not plain.passed or check.error is None:
        return plain
    remark = f"MNN's fast convolution rounds, and without it the error is {plain.error:.2g}"
    return OutputCheck(check.name, True, check.error, max(WINOGRAD, check.error), remark)


def excuse_rounding(
    check: OutputCheck, output: Output, got: Array, want: Array, clean: Array, jittered: Sequence[Array]
) -> OutputCheck:
    """Pass a difference no larger than rounding makes, as it did between `clean` and each of `jittered`.

    That happens at near ties (arg max, top k, suppression), and wherever a model amplifies small errors.
    """
    if form_problem(got, want, sizes=not found_axes(output.value)) or not jittered:
        return check
    if output.is_selection and any(_is_reordered(other, clean, output) for other in jittered):
        by_rows = _excuse_rows(check, output, got, want, clean, jittered)
        if by_rows.passed is not False:
            return by_rows
    sizes = [other.size for other in (clean, *jittered)]
    if min(sizes) < max(sizes):
        is_near = not output.is_selection and min(*sizes, want.size) <= got.size <= max(*sizes, want.size)
        return OutputCheck(check.name, None, remark="rounding alone changes its size") if is_near else check
    if any(array.shape != want.shape for array in (got, clean, *jittered)):
        return check
    expected = output.expecting(want)
    spreads = [expected.differences(_moved(want, clean, other)) for other in jittered]
    margin = _MARGIN if want.size > _FEW_ELEMENTS else _MARGIN_FOR_FEW
    return _within(check, expected.differences(got), list(map(_widest, zip(*spreads, strict=True))), margin)


def _moved(want: Array, clean: Array, jittered: Array) -> Array:
    """Only the movement counts: if the evaluator itself is far from `want`, that excuses nothing."""
    with np.errstate(all="ignore"):
        movement = jittered.astype(np.float64) - clean
        return want + np.where(np.isfinite(movement), movement, 0)


def _widest(differences: Sequence[Difference]) -> Difference:
    return Difference(max(item.largest for item in differences), max(item.typical for item in differences))


def _within(check: OutputCheck, parts: Sequence[Difference], spreads: Sequence[Difference], margin: int) -> OutputCheck:
    tolerance = check.tolerance or 0.0
    for own, spread in zip(parts, spreads, strict=True):
        is_near = own.largest <= margin * spread.largest and own.typical <= max(tolerance, margin * spread.typical)
        if own.largest > tolerance and not (is_near and np.isfinite(own.largest)):
            if spread.typical <= _CHAOTIC or check.remark:
                return check
            caveat = f"rounding alone moves the source's own by {spread.largest:.2g}, so the file may yet be right"
            return replace(check, remark=f"error {own.largest:.2g}, but {caveat}; try real inputs with --data")
    if all(spread.typical > _CHAOTIC for spread in spreads):
        return OutputCheck(check.name, None, check.error, remark="rounding alone changes it entirely")
    allowed = margin * max(spread.largest for spread in spreads)
    return replace(check, passed=True, tolerance=allowed, remark="rounding alone moves the source's output as far")


def _is_reordered(jittered: Array, clean: Array, output: Output) -> bool:
    return jittered.shape != clean.shape or output.expecting(clean).whole_error(jittered) > _REORDERED


def _excuse_rows(
    check: OutputCheck, output: Output, got: Array, want: Array, clean: Array, jittered: Sequence[Array]
) -> OutputCheck:
    unmatched = 1 - matched_share(got, want, output.value)
    allowed = _MARGIN * max(1 - matched_share(other, clean, output.value) for other in jittered)
    if unmatched > allowed:
        return check
    if unmatched > _MOST_UNMATCHED:
        return OutputCheck(check.name, None, unmatched, remark="rounding alone changes what it selects")
    tolerance = min(allowed, _MOST_UNMATCHED)
    return OutputCheck(check.name, True, unmatched, tolerance, "the share of rows with no match, in any order")


def worst(checks: Sequence[OutputCheck]) -> OutputCheck:
    """A failure comes first, and then any sample that could be compared."""
    return max(checks, key=lambda check: (check.passed is False, check.passed is True, check.error or 0.0))


def form_problem(got: Array, want: Array, *, sizes: bool) -> str | None:
    if got.ndim != want.ndim or (sizes and got.shape != want.shape):
        return f"shape {format_shape(got.shape)}, expected {format_shape(want.shape)}"
    if (got.dtype.kind == "f") != (want.dtype.kind == "f"):
        return f"type {got.dtype.name}, expected {want.dtype.name}"
    return None


def describe(failures: Sequence[OutputCheck]) -> str:
    return "; ".join(f"output {check.name}: {_figures(check)}" for check in failures)


def _figures(check: OutputCheck) -> str:
    if check.worst is not None and not check.remark:
        return f"mean loss {check.error:.2g}, worst {check.worst:.2g}, limit {check.tolerance:.2g}"
    return check.remark or f"error {check.error:.2g}, tolerance {check.tolerance:.2g}"
