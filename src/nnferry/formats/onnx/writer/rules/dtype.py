"""Compute in another element type where the runtime has no kernel for a node's own."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nnferry.backend.legalize import expand
from nnferry.formats.onnx.writer.target import KERNEL_TYPES, TARGET, data_type
from nnferry.ir import FLOAT32, FLOAT64, INT64, OPS, Builder, DType, Node, Value
from nnferry.passes.rewrite import reapply

_UINT64 = np.dtype(np.uint64)
_WIDER = {
    np.dtype(narrow): [np.dtype(code) for code in wider.split()]
    for narrow, wider in {"?": "u1 i4", "i1": "i4", "u1": "i4", "i2": "i4", "u2": "i4", "u4": "i8", "f2": "f4"}.items()
}
_BLIND_TO_SIGN = ("where", "neg", "nonzero", "reduce_sum", "reduce_prod", "cumsum", "range")
_BY_ORDER = ("reduce_max", "reduce_min", "arg_max", "arg_min", "top_k")
_EXPANDED_TO_FLOAT32_PRECISION = ("erf", "atan", "conv", "conv_transpose")


@TARGET.rewrites()
def retype(b: Builder, node: Node) -> Value | Sequence[Value] | None:
    accepted = KERNEL_TYPES.get(node.op)
    if accepted is None or (dtype := data_type(node)) in accepted:
        return None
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

    operands = [
        value
        if value is None or value.dtype != own or position in OPS[node.op].index_operands
        else b.cast(shifted(value), dtype=dtype)
        for position, value in enumerate(node.inputs)
    ]
    pairs = zip(reapply(b, node, *operands), node.outputs, strict=True)
    return [shifted(b.cast(result, dtype=wanted.dtype)) for result, wanted in pairs]
