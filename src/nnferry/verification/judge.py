"""Decide whether one output of a converted file is the source's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnferry.findings import OutputCheck
from nnferry.ir import Array, Sym, Value
from nnferry.ir.types import format_shape
from nnferry.samples.metrics import Difference, difference, is_quantized
from nnferry.verification.tolerances import WINOGRAD

_SENSITIVITY_MARGIN = 3
_CHAOTIC = 0.1  # if rounding alone moves an output this far, it tells a right file from a wrong one no longer


def check_output(name: str, value: Value, got: Array, want: Array, tolerance: float) -> OutputCheck:
    if (problem := _form_problem(got, want, sizes=True)) is not None:
        return OutputCheck(name, False, remark=problem)
    if want.size and want.dtype.kind == "f" and np.isnan(want).all():
        return OutputCheck(name, None, remark="the source gives only NaN")
    quantized = is_quantized(value)
    error = difference(got, want, quantized=quantized).largest
    if want.dtype.kind != "f" and not quantized:
        remark = f"{round(error * want.size)} of {want.size} values differ" if error else ""
        return OutputCheck(name, not error, error, 0.0, remark)
    if not np.isfinite(error):
        return OutputCheck(name, False, None, tolerance, "infinities or NaN differ")
    return OutputCheck(name, error <= tolerance, error, tolerance)


def check_compressed_output(name: str, value: Value, got: Array, want: Array, tolerance: float) -> OutputCheck:
    """Compression moves every element a little and a few a lot, so the measure is the relative L2 distance."""
    if got.shape != want.shape and not _form_problem(got, want, sizes=not _has_found_size(value)):
        return OutputCheck(name, None, remark="quantising changes its size")
    check = check_output(name, value, got, want, tolerance)
    if check.error is None:
        return check
    error = difference(got, want, quantized=is_quantized(value)).typical
    return OutputCheck(name, error <= tolerance, error, tolerance, check.remark)


def _has_found_size(value: Value) -> bool:
    """Whether a size depends on the data, as the number of detections does."""
    given = {size for source in (value.graph.inputs if value.graph else ()) for size in source.shape}
    return any(isinstance(size, Sym) and "?" in str(size) and size not in given for size in value.shape)


def check_random_output(name: str, value: Value, got: Array, want: Array) -> OutputCheck:
    problem = _form_problem(got, want, sizes=value.type.is_static)
    return OutputCheck(name, False if problem else None, remark=problem or "it depends on random numbers")


def excuse_winograd(check: OutputCheck, plain: OutputCheck) -> OutputCheck:
    """Pass a small difference that goes when MNN convolves directly, as it did for `plain`."""
    if not plain.passed or check.error is None or check.error > WINOGRAD:
        return check
    remark = f"MNN's fast convolution rounds, and without it the error is {plain.error:.2g}"
    return OutputCheck(check.name, True, check.error, WINOGRAD, remark)


def excuse_rounding(check: OutputCheck, value: Value, got: Array, want: Array, others: Sequence[Array]) -> OutputCheck:
    """Pass a difference no larger than the source's own when its inputs move by a rounding error, as in `others`.

    That happens at near ties (arg max, top k, suppression) and wherever a model amplifies small errors.
    """
    if _form_problem(got, want, sizes=value.type.is_static) or not others:
        return check
    if any(other.shape != want.shape for other in others):
        near = min(other.size for other in [want, *others]) <= got.size <= max(other.size for other in [want, *others])
        return OutputCheck(check.name, None, remark="rounding alone changes its size") if near else check
    if got.shape != want.shape:
        return check
    quantized = is_quantized(value)
    own = difference(got, want, quantized=quantized)
    spreads = [difference(other, want, quantized=quantized) for other in others]
    spread = Difference(max(item.largest for item in spreads), max(item.typical for item in spreads))
    allowed = _SENSITIVITY_MARGIN * spread.largest
    if not (own.largest <= allowed < np.inf and own.typical <= _SENSITIVITY_MARGIN * spread.typical):
        if spread.typical > _CHAOTIC and not check.remark:
            caveat = f"rounding alone moves the source's own by {spread.largest:.2g}, so the file may yet be right"
            return replace(check, remark=f"error {own.largest:.2g}, but {caveat}; try real inputs with --data")
        return check
    if spread.typical > _CHAOTIC:
        return OutputCheck(check.name, None, own.largest, remark="rounding alone changes it entirely")
    return replace(check, passed=True, tolerance=allowed, remark="rounding alone moves the source's output as far")


def worst(checks: Sequence[OutputCheck]) -> OutputCheck:
    """A failure comes first, and then any sample that could be compared."""
    return max(checks, key=lambda check: (check.passed is False, check.passed is True, check.error or 0.0))


def _form_problem(got: Array, want: Array, *, sizes: bool) -> str | None:
    if got.ndim != want.ndim or (sizes and got.shape != want.shape):
        return f"shape {format_shape(got.shape)}, expected {format_shape(want.shape)}"
    if (got.dtype.kind == "f") != (want.dtype.kind == "f"):
        return f"type {got.dtype.name}, expected {want.dtype.name}"
    return None
