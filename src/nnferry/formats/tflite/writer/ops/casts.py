"""Casts."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.tflite.writer.emitter import Emitter
from nnferry.formats.tflite.writer.operands import UINT64
from nnferry.ir import INT32, INT64, Node

KERNELS: Kernels[Emitter] = Kernels()


@KERNELS.emits("cast", when=lambda node: {node.input(0).dtype, node.output.dtype} == {INT64, UINT64})
def reinterpret(out: Emitter, node: Node) -> None:
    out.op("BITCAST", node.inputs, node.outputs)


@KERNELS.emits("cast", when=lambda node: UINT64 not in (node.input(0).dtype, node.output.dtype))
def cast(out: Emitter, node: Node) -> None:
    x = node.input(0)
    if node.output.dtype == INT32 and (shape := x.made_by("shape")) is not None:
        # The runtime settles arithmetic on SHAPE while it allocates, but not through a CAST.
        out.op("SHAPE", shape.inputs, node.outputs, out_type="INT32")
    elif node.output.dtype == INT32 and (twin := out.narrow_twin(x)) is not None:
        out.alias(node.output, twin)
    else:
        out.op("CAST", [x], node.outputs)
