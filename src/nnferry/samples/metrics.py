"""How far one tensor is from another, and how far it may be."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nnferry.ir import FLOAT16, OPS, Array, Graph, Value

EXACT = 1e-3
# MNN's Winograd convolution rounds coarsely. This much passes if the file is within tolerance without that kernel.
WINOGRAD = 0.05
APPROXIMATE_GELU = 5e-3
# By how the file's weights are stored, when that is coarser than the source's.
COMPRESSED = {"fp16": 2e-2, "w8": 0.1, "int8": 0.25, "w4": 0.5}
COMPRESSED |= {"w7": 0.15, "w6": 0.25, "w5": 0.35, "w3": 0.75, "w2": 1.0}
QUANTIZED_SOURCE = 0.15  # integer kernels round differently from each other, and from float arithmetic
SMALLEST_SCALE = 1e-4  # no output counts as smaller than this

STANDS_FOR_INFINITY = 1e30
_SQUASHING_OPS = ("softmax", "sigmoid", "tanh", "hard_sigmoid")


@dataclass(frozen=True)
class Difference:
    largest: float  # relative to the largest expected magnitude
    typical: float  # the root mean square, relative to the expected values' own


def difference(got: Array, want: Array, *, quantized: bool = False) -> Difference:
    """For exact types, the share of elements that differ. Where NaN is expected anything goes: runtimes disagree."""
    if want.dtype.kind != "f" and not quantized:
        share = float(np.mean(got != want)) if want.size else 0.0
        return Difference(share, share)
    steps = 2.0 ** (8 * want.dtype.itemsize) - 1 if want.dtype.kind != "f" else None
    got, want = got.astype(np.float64).ravel(), want.astype(np.float64).ravel()
    infinite, finite = np.abs(want) >= STANDS_FOR_INFINITY, np.abs(want) < STANDS_FOR_INFINITY
    if not (np.all(got[infinite] * np.sign(want[infinite]) >= STANDS_FOR_INFINITY) and np.isfinite(got[finite]).all()):
        return Difference(np.inf, np.inf)
    if not finite.any():
        return Difference(0.0, 0.0)
    want = want[finite]
    gaps = np.abs(got[finite] - want)
    with np.errstate(over="ignore"):
        largest = gaps.max() / (steps or max(np.abs(want).max(), SMALLEST_SCALE))
        typical = np.sqrt(np.mean(gaps**2)) / (steps or max(np.sqrt(np.mean(want**2)), SMALLEST_SCALE))
    return Difference(float(largest), float(typical))


def tolerance_for(graph: Graph, formats: tuple[str, str], compression: str | None, approximate: bool) -> float:
    """The error that a right file may have. `formats` are the source's and the target's."""
    ops = {node.op for node in graph.all_nodes()}
    activations = [
        node.output for node in graph.all_nodes() if not all(v is None or v.is_constant for v in node.inputs)
    ]
    is_quantized = any(value.made_by("quantize", "dequantize") for value in activations)
    # A runtime may quantise the activations that meet integer weights.
    has_integer_weights = any(
        node.op == "dequantize" and node.attrs["params"] and node.inputs[0].is_constant for node in graph.all_nodes()
    )
    allowances = (
        (EXACT, True),
        (APPROXIMATE_GELU, approximate and formats[1] != "onnx" and bool(ops & {"gelu", "erf"})),
        (COMPRESSED["fp16"], any(value.dtype == FLOAT16 for value in activations)),
        (COMPRESSED["w8"] / 2, has_integer_weights and bool({"tflite", "circle", "mnn"} & set(formats))),
        (QUANTIZED_SOURCE, is_quantized and bool(ops & {"conv", "conv_transpose", "matmul", "linear", "lstm"})),
        (0.01, is_quantized),  # a step or two of an 8-bit value
        (COMPRESSED.get(compression or "", 0), "dequantize" not in ops),
    )
    return max(allowance for allowance, applies in allowances if applies)


def is_quantized(value: Value) -> bool:
    """Whether an integer tensor stands for real numbers, so that being a step off is only rounding."""
    return not value.is_float and (value.type.quant is not None or _origin(value, ()) == "quantize")


def is_saturated(array: Array, value: Value) -> bool:
    """Whether a wrong model could well give the same: every element alike, or at the limit of a squashing function."""
    if not array.size or value.producer is None or not (value.is_float or is_quantized(value)):
        return False
    numbers = array.astype(np.float64)
    if array.size > 1 and np.all(numbers == numbers.flat[0]):
        return True
    if not value.is_float:
        limits = np.iinfo(value.dtype)
        return bool(np.all((numbers <= limits.min + 1) | (numbers >= limits.max - 1)))
    if _origin(value, ("quantize", "dequantize")) in _SQUASHING_OPS:
        margin = 5 * EXACT
        at_limit = np.minimum(np.abs(numbers), np.abs(np.abs(numbers) - 1)) < margin
        return bool(at_limit.all() and (np.abs(numbers).max() > 1 - margin or array.size == 1))
    return bool(np.abs(numbers).max() < SMALLEST_SCALE * EXACT)


def _origin(value: Value, skipped: tuple[str, ...]) -> str | None:
    """The op that computed the value's elements, before any rearranging."""
    while (node := value.producer) is not None and (OPS[node.op].moves_data or node.op in ("identity", *skipped)):
        value = node.inputs[0]
    return node.op if node else None
