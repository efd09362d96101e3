"""What the kernel families share: the sets of types for which ONNX Runtime's CPU provider has kernels, and emitters."""

from __future__ import annotations

import numpy as np

from nnferry.backend.target import Emit
from nnferry.formats.onnx.writer.emitter import Emitter
from nnferry.ir import DType, Node, Value, dims
from nnferry.ir.op_names import AttributeName


def dtypes(codes: str) -> frozenset[DType]:
    return frozenset(map(np.dtype, codes.split()))


# The runtime itself widens float16 around its float32 kernels.
SINGLE = dtypes("f2 f4")
FLOATS = dtypes("f2 f4 f8")
BOOLS = dtypes("?")
SIGNED = dtypes("i1 i2 i4 i8")
UNSIGNED = dtypes("u1 u2 u4 u8")
COMMON = FLOATS | dtypes("i4 i8")
NUMBERS = FLOATS | SIGNED | UNSIGNED
ANY = NUMBERS | BOOLS


def is_natural(value: Value) -> bool:
    """Whether a small integer tensor is known to hold nothing negative."""
    contents = value.contents()
    return contents is not None and all(item is not None and dims.surely_le(0, item) for item in contents.flat)


def direct(op_type: str, **renamed: AttributeName) -> Emit[Emitter]:
    """Writes an op that ONNX has with the same operands. `renamed` maps ONNX's attributes to the op's own."""

    def emit(out: Emitter, node: Node) -> None:
        out.result(node, op_type, *node.inputs, **{name: node.attrs[own] for name, own in renamed.items()})

    return emit


def same_name(out: Emitter, node: Node) -> None:
    """An op with no attributes, whose name in ONNX is its own with a capital."""
    out.result(node, node.op.capitalize(), *node.inputs)
