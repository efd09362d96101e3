"""Compute 8- and 16-bit and unsigned integers in a wider type.

Afterwards, such a type is left only in weights, and in casts at the edges of a graph.
"""

from __future__ import annotations

from nnferry.backend.rules.dtype import WIDER_INTEGERS, widen
from nnferry.ir import INT64, Builder, Node, Value
from nnferry.ops.quantization import integer_range
from nnferry.passes.rewrite import Rules

RULES = Rules(widen(WIDER_INTEGERS, unless=lambda node: node.op == "dequantize", indices=True))


@RULES.on("cast")
def skip_narrow_cast(b: Builder, node: Node) -> Value | None:
    """A cast to a narrow type and on to another, without the narrow tensor."""
    (x,) = node.operands
    dtype = node.output.dtype
    if x.dtype not in WIDER_INTEGERS:
        return None
    narrowing = x.made_by("cast")
    if narrowing is None or narrowing.input(0).dtype in WIDER_INTEGERS:
        return b.cast(b.cast(x, dtype=WIDER_INTEGERS[x.dtype]), dtype=dtype) if dtype in WIDER_INTEGERS else None
    source = narrowing.input(0)
    if source.dtype.kind != "i":  # floats out of range have no defined result
        return b.cast(b.cast(source, dtype=WIDER_INTEGERS[x.dtype]), dtype=dtype)
    low, high = integer_range(x.dtype)
    return b.cast(b.add(b.mod(b.sub(b.cast(source, dtype=INT64), low), high - low + 1), low), dtype=dtype)
