"""What the kernel families share."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from nnferry.backend.legalize import Predicate, Target
from nnferry.formats.tflite.writer.emitter import Emitter
from nnferry.ir import FLOAT32, OPS, DType, Node
from nnferry.ir.op import ACTIVATION

Kernels: TypeAlias = Target[Emitter]

UINT64: DType = np.dtype(np.uint64)

REDUCERS = {"reduce_sum": "SUM", "reduce_mean": "MEAN"} | {
    name: name.upper() for name in ("reduce_prod", "reduce_max", "reduce_min", "reduce_any", "reduce_all")
}

_FUSED = {None: "NONE", "relu": "RELU", "relu6": "RELU6"}


def data_type(node: Node) -> DType:
    """The type that the node computes on, as opposed to that of its indices or its condition."""
    indices = OPS[node.op].index_operands
    data = (value for position, value in enumerate(node.inputs) if value is not None and position not in indices)
    return next(data, node.output).dtype


def of_type(*dtypes: DType) -> Predicate:
    return lambda node: data_type(node) in dtypes


is_float = of_type(FLOAT32)


def fused_activation(node: Node) -> dict[str, str]:
    return {"fused_activation_function": _FUSED[node.attrs.get(ACTIVATION)]}
