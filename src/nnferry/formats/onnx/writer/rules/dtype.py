"""Compute in another element type where the runtime has no kernel for a node's own."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from nnferry.backend.legalize import expand
from nnferry.backend.rules.dtype import WIDER_INTEGERS
from nnferry.backend.target import Kernels, data_type
from nnferry.formats.onnx.writer.emitter import Emitter
from nnferry.ir import BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, OPS, UINT8, Builder, DType, Node, Value
from nnferry.passes.adapters import cast_back
from nnferry.passes.rewrite import Rules, reapply

_UINT64 = np.dtype(np.uint64)
# The types that hold each narrow one whole, the better first.
_WIDER = {BOOL: [UINT8, INT32], FLOAT16: [FLOAT32]} | {narrow: [wide] for narrow, wide in WIDER_INTEGERS.items()}
_BLIND_TO_SIGN = ("where", "neg", "nonzero", "reduce_sum", "reduce_prod", "cumsum", "range")
_BY_ORDER = ("reduce_max", "reduce_min", "arg_max", "arg_min", "top_k")
_EXPANDED_TO_FLOAT32_PRECISION = ("erf", "atan", "conv", "conv_transpose")


def fit_types(kernels: Kernels[Emitter]) -> Rules:
    """Rules for the nodes whose data has a type that none of these kernels names."""
    rules = Rules()
    types_of = functools.cache(kernels.types_of)

    @rules.on()
    def fit_type(b: Builder, node: Node) -> Value | Sequence[Value] | None:
        accepted = types_of(node.op)
        return _in_accepted_type(b, node, accepted) if accepted and data_type(node) not in accepted else None

    return rules


def _in_accepted_type(b: Builder, node: Node, accepted: set[DType]) -> Value | Sequence[Value] | None:
    dtype = data_type(node)
    if wider := [candidate for candidate in _WIDER.get(dtype, ()) if candidate in accepted]:
        return _computed_as(b, node, wider[0])
    if dtype == _UINT64 and node.op in (*_BLIND_TO_SIGN, *_BY_ORDER):
        return _computed_as(b, node, INT64, offset=2**63 if node.op in _BY_ORDER else 0)
    if dtype != FLOAT64 or FLOAT32 not in accepted:
        return None
    if node.op not in _EXPANDED_TO_FLOAT32_PRECISION and (expanded := expand(b, node)) is not None:
        return expanded
    b.note(f"ONNX Runtime has no float64 {node.op}, so it is computed in float32")
    return _computed_as(b, node, FLOAT32)


def _computed_as(b: Builder, node: Node, dtype: DType, offset: int = 0) -> list[Value]:
    """`offset` is added, with wrap-around, on the way in and on the way out."""
    own = data_type(node)

    def shifted(value: Value) -> Value:
        return b.add(value, offset) if offset and value.dtype == own else value

    operands = list(node.inputs)
    for position, value in enumerate(node.inputs):
        if value is not None and value.dtype == own and position not in OPS[node.op].index_operands:
            operands[position] = b.cast(shifted(value), dtype=dtype)
    pairs = zip(reapply(b, node, *operands), node.outputs, strict=True)
    return [shifted(cast_back(b, node, result, wanted.dtype)) for result, wanted in pairs]
