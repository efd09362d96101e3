"""Compute 8- and 16-bit and unsigned integers in a wider type, and quantised layers in float.

Afterwards, such a type is left only in weights, and in casts at the edges of a graph.
"""

from __future__ import annotations

import numpy as np

from nnferry.backend.legalize import expand
from nnferry.formats.circle.writer.ops.casts import is_kept_compressed
from nnferry.ir import INT32, INT64, Builder, DType, Node, Value
from nnferry.ir.graph import CONTROL_FLOW
from nnferry.ops.quantization import integer_range
from nnferry.passes.adapters import computed_as
from nnferry.passes.rewrite import Rules

RULES = Rules()

WIDER: dict[DType, DType] = {
    **{np.dtype(name): INT32 for name in ("int8", "uint8", "int16", "uint16")},
    np.dtype("uint32"): INT64,
}


@RULES.on("quantize", "dequantize")
def in_float(b: Builder, node: Node) -> Value | None:
    x, params = node.input(0), node.attrs["params"]
    if not x.is_constant:
        b.note("quantised layers are computed in float32, with their results rounded as in the source")
    elif is_kept_compressed(node):
        if params.bits not in (None, 8):
            b.note(f"{params.bits}-bit weights take a byte each: onert has no narrower type")
        return None
    elif x.dtype != INT32:  # a bias, which is no larger as floats
        b.note(f"{x.dtype.name} weights{' in blocks' * bool(params and params.block_size)} are stored as float32")
    result = expand(b, node)
    assert isinstance(result, Value)
    return result


@RULES.on("cast")
def wrapped_around(b: Builder, node: Node) -> Value | None:
    """A cast to a narrow type and on to another, without the narrow tensor."""
    (x,), dtype = node.inputs, node.output.dtype
    if x.dtype not in WIDER or (narrowing := x.made_by("cast")) is None or narrowing.input(0).dtype in WIDER:
        return b.cast(b.cast(x, dtype=WIDER[x.dtype]), dtype=dtype) if x.dtype in WIDER and dtype in WIDER else None
    source = narrowing.input(0)
    if source.dtype.kind != "i":  # floats out of range have no defined result
        return b.cast(b.cast(source, dtype=WIDER[x.dtype]), dtype=dtype)
    low, high = integer_range(x.dtype)
    return b.cast(b.add(b.mod(b.sub(b.cast(source, dtype=INT64), low), high - low + 1), low), dtype=dtype)


@RULES.on()
def in_a_wider_type(b: Builder, node: Node) -> list[Value] | None:
    if node.op in ("cast", "dequantize", "identity", *CONTROL_FLOW):
        return None
    narrow = next((x.dtype for x in node.inputs if x is not None and x.dtype in WIDER), None)
    return None if narrow is None else computed_as(b, node, narrow, WIDER[narrow])
