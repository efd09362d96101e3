"""How much of a written file the accelerator runs, by the rules in its source. The rest runs on the CPU."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator, Mapping

from nnferry.backend.rules.rank import PORTABLE_RANK
from nnferry.formats.tflite.writer.emitter import Operator, Subgraph
from nnferry.formats.tflite.writer.versions import operator_version
from nnferry.ir import BOOL, UINT8, Value

ACCEPTED = {
    "ABS", "ADD", "ATAN2", "AVERAGE_POOL_2D", "BATCH_MATMUL", "CAST", "CEIL", "CONCATENATION",
    "CONV_2D", "COS", "CUMSUM", "DEPTHWISE_CONV_2D", "DEPTH_TO_SPACE", "DEQUANTIZE", "DIV",
    "ELU", "EQUAL", "EXP", "FLOOR", "FLOOR_DIV", "FLOOR_MOD", "FULLY_CONNECTED", "GATHER", "GELU", "GREATER",
    "GREATER_EQUAL", "HARD_SWISH", "LEAKY_RELU", "LESS", "LESS_EQUAL", "LOG", "LOGICAL_AND", "LOGICAL_NOT",
    "LOGICAL_OR", "LOGISTIC", "MAXIMUM", "MAX_POOL_2D", "MEAN", "MINIMUM", "MUL", "NEG", "NOT_EQUAL", "PAD", "PADV2",
    "POW", "PRELU", "QUANTIZE", "REDUCE_ALL", "REDUCE_ANY", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "RELU", "RELU6",
    "RELU_N1_TO_1", "RESHAPE", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "RIGHT_SHIFT", "ROUND", "RSQRT",
    "SELECT_V2", "SIGN", "SIN", "SLICE", "SOFTMAX", "SPACE_TO_DEPTH", "SQRT", "SQUARE", "SQUARED_DIFFERENCE",
    "STRIDED_SLICE", "SUB", "SUM", "TANH", "TILE", "TRANSPOSE", "TRANSPOSE_CONV",
}  # fmt: skip


def describe_share(main: Subgraph) -> Iterator[str]:
    """Weights that are widened from float16 are not counted, since it reads them as they are."""
    halves = {each.outputs[0] for each in main.operators if each.code == "DEQUANTIZE" and each.input(0).is_float}
    obstacles = {each: _obstacle(each, halves) for each in main.operators if each.outputs[0] not in halves}
    taken: set[Operator] = max(map(set, _stretches(obstacles)), key=len, default=set())
    total = len(obstacles)
    yield f"the GPU runs {'all' if len(taken) == total else f'{len(taken)} of'} {total} operators"
    left: dict[str, Counter[str]] = {}
    for operator, obstacle in obstacles.items():
        if operator not in taken:
            left.setdefault(obstacle or "since the GPU takes one unbroken stretch", Counter())[operator.code] += 1
    for reason, codes in left.items():
        yield f"the CPU runs {', '.join(f'{count} {code}' for code, count in codes.most_common())}, {reason}"


def _obstacle(operator: Operator, halves: Container[Value]) -> str | None:
    if operator.code not in ACCEPTED:
        return "which the GPU lacks or gets wrong"
    if any(value.dtype.itemsize == 8 for value in operator.tensors):
        return "on 64-bit numbers"
    if any(value.rank > PORTABLE_RANK for value in operator.tensors):
        return "at rank 5 or more"
    is_table = operator.code == "GATHER" and operator.input(0) in halves
    is_unsigned = operator.code == "FULLY_CONNECTED" and operator.input(1).dtype == UINT8
    if is_table or is_unsigned or (operator.code == "DEQUANTIZE" and operator_version(operator) > 3):
        return "on weights that the GPU cannot read"
    if any(value.dtype == BOOL and value.scalar() is not None for value in operator.tensors):
        return "on a boolean constant"
    if operator.code != "DEQUANTIZE" and all(value is None or value.is_constant for value in operator.inputs):
        return "on constants alone"
    return None


def _stretches(obstacles: Mapping[Operator, str | None]) -> list[list[Operator]]:
    """The runs of accepted operators, each as long as it can be, with the CPU's work between them."""
    stages: dict[Value | None, int] = {}
    found: dict[int, list[Operator]] = {}
    starts_on_cpu = bool(next(iter(obstacles.values()), None))
    for operator, obstacle in obstacles.items():
        stage = max(stages.get(x, 0) for x in operator.inputs)
        is_cpu_stage = (stage % 2 == 0) == starts_on_cpu
        stage += is_cpu_stage != bool(obstacle)
        stages |= dict.fromkeys(operator.outputs, stage)
        if not obstacle:
            found.setdefault(stage, []).append(operator)
    return list(found.values())
