"""Say what in a file keeps it from running wholly on the GPU delegate."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from nnferry.backend.rules.rank import PORTABLE_RANK
from nnferry.formats.tflite.writer.emitter import Operator, Subgraph
from nnferry.formats.tflite.writer.versions import operator_version
from nnferry.ir import INT64

# The operators in the delegate's documentation, each with the highest version that it names.
DOCUMENTED = {"DEPTHWISE_CONV_2D": 2, "RESIZE_BILINEAR": 3} | dict.fromkeys(
    [
        "ADD", "AVERAGE_POOL_2D", "CONCATENATION", "CONV_2D", "EXP", "FULLY_CONNECTED", "LOGISTIC", "MAX_POOL_2D",
        "MAXIMUM", "MINIMUM", "MUL", "PAD", "PRELU", "RELU", "RELU6", "RESHAPE", "SOFTMAX", "STRIDED_SLICE", "SUB",
        "TRANSPOSE_CONV",
    ],
    1,
)  # fmt: skip

# Its source accepts these too, for most operands.
_IN_THE_SOURCE = {
    "ABS", "BATCH_MATMUL", "CAST", "COS", "CUMSUM", "DEPTH_TO_SPACE", "DEQUANTIZE", "DIV", "ELU", "EQUAL", "FLOOR",
    "FLOOR_DIV", "FLOOR_MOD", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "LOG", "LOGICAL_AND", "MEAN",
    "NEG", "NOT_EQUAL", "PADV2", "POW", "QUANTIZE", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "RSQRT",
    "SELECT_V2", "SIN", "SPACE_TO_DEPTH", "SQRT", "SUM", "TANH", "TILE", "TRANSPOSE",
}  # fmt: skip


def _operators(subgraph: Subgraph) -> Iterator[Operator]:
    for operator in subgraph.operators:
        yield operator
        for option in operator.options.values():
            if isinstance(option, Subgraph):
                yield from _operators(option)


def _obstacles(operator: Operator) -> Iterator[str]:
    code = operator.code
    tensors = [value for value in (*operator.inputs, *operator.outputs) if value is not None]
    if code in _IN_THE_SOURCE:
        yield "with no exact equivalent among the documented operators, though the delegate's source accepts them"
    elif code not in DOCUMENTED:
        yield "with no exact equivalent among the documented operators, so expect them on the CPU"
    elif operator_version(operator) > DOCUMENTED[code]:
        yield "in a later version than the documented one"
    elif not operator.outputs[0].is_float:
        yield "on integers or flags, where the documentation names only floats"
    if any(value.rank > PORTABLE_RANK for value in tensors):
        yield "above rank 4, which the model's inputs, outputs or control flow require"
    if any(value.dtype == INT64 for value in tensors):
        yield "on int64, which control flow, WHERE and wide unsigned types require"


def audit(main: Subgraph) -> Iterator[str]:
    """Lines for the conversion's summary."""
    found: dict[str, Counter[str]] = {}
    for operator in _operators(main):
        for obstacle in _obstacles(operator):
            found.setdefault(obstacle, Counter())[operator.code] += 1
    dynamic = [value.name or "" for value in main.inputs if not value.type.is_static]
    verdict = "some of the file is outside" if found or dynamic else "the whole file is within"
    yield f"gpu profile: {verdict} what the GPU delegate's documentation lists (a static check, not a run on a phone)"
    for obstacle, codes in found.items():
        listed = ", ".join(f"{count} {code}" for code, count in codes.most_common())
        yield f"gpu profile: kept {listed}, {obstacle}"
    if dynamic:
        yield f"gpu profile: the delegate needs fixed sizes; pin {', '.join(dynamic)} with --input"
