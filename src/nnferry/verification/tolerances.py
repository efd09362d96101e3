"""How far a right file may be from its source, and when agreement proves little."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from nnferry.ir import FLOAT16, Array, Graph, Value
from nnferry.ops.quantization import is_stored
from nnferry.samples.metrics import SMALLEST_SCALE, computing_op, is_quantized

EXACT = 1e-3
# MNN's Winograd convolution rounds coarsely. This much passes if the file is within tolerance without that kernel.
WINOGRAD = 0.05
_APPROXIMATE_GELU = 5e-3
_HALF_PRECISION = 2e-2
_INTEGER_ACTIVATIONS = 0.01  # a step or two of an 8-bit value
# The mean loss beyond which quantising has ruined a model.
LOSS_LIMITS = {"fp16": 2e-2, "w8": 0.1, "dynamic": 0.2, "int8": 0.25, "w4": 0.5}
LOSS_LIMITS |= {"w7": 0.15, "w6": 0.25, "w5": 0.35, "w3": 0.75, "w2": 1.0}
_MORE_ON_NOISE = 2.5
_RUINOUS_ON_ANY_INPUT = 0.5

_SQUASHING_OPS = ("softmax", "sigmoid", "tanh", "hard_sigmoid")


def tolerance_for(graph: Graph, *, approximates_gelu: bool) -> float:
    """The error that a right computation of the graph may have without further proof."""
    allowances = (
        (EXACT, True),
        (_APPROXIMATE_GELU, approximates_gelu and any(node.op in ("gelu", "erf") for node in graph.all_nodes())),
        (_HALF_PRECISION, any(value.dtype == FLOAT16 for value in _activations(graph))),
        (_INTEGER_ACTIVATIONS, has_quantized_activations(graph)),
    )
    return max(allowance for allowance, applies in allowances if applies)


def limit_on_made_up_inputs(limit: float) -> float:
    """A sound model may lose more than usual on noise, which it was not made for."""
    return max(limit, min(_MORE_ON_NOISE * limit, _RUINOUS_ON_ANY_INPUT))


def has_quantized_activations(graph: Graph) -> bool:
    return any(value.made_by("quantize", "dequantize") for value in _activations(graph))


def _activations(graph: Graph) -> Iterator[Value]:
    return (node.output for node in graph.all_nodes() if not all(map(is_stored, node.operands)))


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
    if computing_op(value, ("quantize", "dequantize")) in _SQUASHING_OPS:
        margin = 5 * EXACT
        at_limit = np.minimum(np.abs(numbers), np.abs(np.abs(numbers) - 1)) < margin
        return bool(at_limit.all() and (np.abs(numbers).max() > 1 - margin or array.size == 1))
    return bool(np.abs(numbers).max() < SMALLEST_SCALE * EXACT)
