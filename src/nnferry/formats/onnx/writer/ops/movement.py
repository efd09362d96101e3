"""Rearranging, joining and generating elements."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.onnx.writer.emitter import Emitter
from nnferry.formats.onnx.writer.operands import ANY, SINGLE, direct, dtypes, same_name
from nnferry.ir import Node

KERNELS: Kernels[Emitter] = Kernels()


KERNELS.emits("identity", types=ANY)(same_name)
KERNELS.emits("transpose", types=ANY)(direct("Transpose", perm="perm"))
KERNELS.emits("concat", types=ANY)(direct("Concat", axis="axis"))
KERNELS.emits("range", types=dtypes("f4 f8 i4 i8"))(direct("Range"))
KERNELS.emits("space_to_depth", types=SINGLE, when=lambda node: not node.attrs["depth_first"])(
    direct("SpaceToDepth", blocksize="block")
)


@KERNELS.emits("shape", types=ANY)
def shape(out: Emitter, node: Node) -> None:
    out.result(node, "Shape", *node.inputs)


@KERNELS.emits("reshape", types=ANY)
def reshape(out: Emitter, node: Node) -> None:
    x, shape = node.operands
    may_hold_zero = not shape.is_constant or 0 in shape.elements()
    out.result(node, "Reshape", x, out.cast(shape), allowzero=1 if may_hold_zero else None)


@KERNELS.emits("squeeze", "unsqueeze", types=ANY)
def squeeze(out: Emitter, node: Node) -> None:
    out.result(node, node.op.capitalize(), *node.inputs, sorted(node.attrs["axes"]))


@KERNELS.emits("tile", "broadcast_to", types=ANY)
def repeat(out: Emitter, node: Node) -> None:
    x, counts = node.operands
    out.result(node, "Tile" if node.op == "tile" else "Expand", x, out.cast(counts))


@KERNELS.emits("depth_to_space", types=SINGLE)
def depth_to_space(out: Emitter, node: Node) -> None:
    mode = "CRD" if node.attrs["depth_first"] else "DCR"
    out.result(node, "DepthToSpace", *node.inputs, blocksize=node.attrs["block"], mode=mode)
