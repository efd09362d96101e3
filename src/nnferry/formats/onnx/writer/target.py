"""The ONNX target, and the element types for which ONNX Runtime's CPU provider has each kernel."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nnferry.backend.legalize import Predicate, Target
from nnferry.formats.onnx.writer.emitter import Emitter
from nnferry.ir import DType, Node, Value, dims

Emit = Callable[[Emitter, Node], None]
Types = frozenset[DType]

TARGET: Target[Emitter] = Target("ONNX")
KERNEL_TYPES: dict[str, Types] = {}


def types(codes: str) -> Types:
    return frozenset(map(np.dtype, codes.split()))


# The runtime itself widens float16 around its float32 kernels.
SINGLE, FLOATS, BOOLS = types("f2 f4"), types("f2 f4 f8"), types("?")
SIGNED, UNSIGNED = types("i1 i2 i4 i8"), types("u1 u2 u4 u8")
COMMON = FLOATS | types("i4 i8")
NUMBERS = FLOATS | SIGNED | UNSIGNED
ANY = NUMBERS | BOOLS


def data_type(node: Node) -> DType:
    dtype: DType = node.inputs[1 if node.op == "where" else 0].dtype
    return dtype


def is_natural(value: Value) -> bool:
    """Whether a small integer tensor is known to hold nothing negative."""
    contents = value.contents()
    return contents is not None and all(item is not None and dims.surely_le(0, item) for item in contents.flat)


def kernel(op: str, accepted: Types = ANY, when: Predicate | None = None) -> Callable[[Emit], Emit]:
    """Register the function that writes an op. Data of another type is widened, or else the op is expanded."""
    KERNEL_TYPES[op] = KERNEL_TYPES.get(op, frozenset()) | accepted
    return TARGET.emits(op, when=lambda node: data_type(node) in accepted and (when is None or when(node)))


def plain(op: str, op_type: str, accepted: Types = ANY, when: Predicate | None = None, **renamed: str) -> None:
    """Register an op that ONNX has with the same operands. `renamed` maps ONNX's attributes to the op's own."""

    @kernel(op, accepted, when)
    def emit(out: Emitter, node: Node) -> None:
        out.result(node, op_type, *node.inputs, **{name: node.attrs[own] for name, own in renamed.items()})
