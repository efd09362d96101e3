"""How far a right file may be from its source, and when agreement proves little."""

from __future__ import annotations

import numpy as np

from nnferry.formats.base import Format
from nnferry.ir import FLOAT16, Array, Graph, Value
from nnferry.samples.metrics import SMALLEST_SCALE, computing_op, is_quantized

EXACT = 1e-3
# MNN's Winograd convolution rounds coarsely. This much passes if the file is within tolerance without that kernel.
WINOGRAD = 0.05
APPROXIMATE_GELU = 5e-3
# By how the file's weights are stored, when that is coarser than the source's.
COMPRESSED = {"fp16": 2e-2, "w8": 0.1, "int8": 0.25, "w4": 0.5}
COMPRESSED |= {"w7": 0.15, "w6": 0.25, "w5": 0.35, "w3": 0.75, "w2": 1.0}
QUANTIZED_SOURCE = 0.15  # integer kernels round differently from each other, and from float arithmetic

_SQUASHING_OPS = ("softmax", "sigmoid", "tanh", "hard_sigmoid")


def tolerance_for(graph: Graph, source: Format, target: Format, compression: str | None, approximate: bool) -> float:
    """The error that a right file may have."""
    ops = {node.op for node in graph.all_nodes()}
    activations = [
        node.output for node in graph.all_nodes() if not all(v is None or v.is_constant for v in node.inputs)
    ]
    has_quantized_activations = any(value.made_by("quantize", "dequantize") for value in activations)
    may_quantize = source.runtime.quantizes_activations or target.runtime.quantizes_activations
    has_integer_weights = any(
        node.op == "dequantize" and node.attrs["params"] and node.input(0).is_constant for node in graph.all_nodes()
    )
    allowances = (
        (EXACT, True),
        (APPROXIMATE_GELU, approximate and target.approximates_gelu and bool(ops & {"gelu", "erf"})),
        (COMPRESSED["fp16"], any(value.dtype == FLOAT16 for value in activations)),
        (COMPRESSED["w8"] / 2, has_integer_weights and may_quantize),
        (
            QUANTIZED_SOURCE,
            has_quantized_activations and bool(ops & {"conv", "conv_transpose", "matmul", "linear", "lstm"}),
        ),
        (0.01, has_quantized_activations),  # a step or two of an 8-bit value
        (COMPRESSED.get(compression or "", 0), "dequantize" not in ops),
    )
    return max(allowance for allowance, applies in allowances if applies)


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
