"""Ops that rearrange, cut, pad or generate elements."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.backend.legalize import expand
from nnferry.formats.onnx.writer.emitter import Emitter
from nnferry.formats.onnx.writer.target import BOOLS, COMMON, SINGLE, TARGET, kernel, plain, types
from nnferry.ir import Builder, Node, Value, dims
from nnferry.ops.slicing import END

plain("transpose", "Transpose", perm="perm")
plain("concat", "Concat", axis="axis")
plain("range", "Range", types("f4 f8 i4 i8"))
plain("space_to_depth", "SpaceToDepth", SINGLE, when=lambda node: not node.attrs["depth_first"], blocksize="block")


@kernel("shape")
def shape(out: Emitter, node: Node) -> None:
    out.result(node, "Shape", *node.inputs)


@kernel("reshape")
def reshape(out: Emitter, node: Node) -> None:
    x, shape = node.inputs
    may_hold_zero = not shape.is_constant or 0 in shape.elements()
    out.result(node, "Reshape", x, out.cast(shape), allowzero=1 if may_hold_zero else None)


@kernel("squeeze")
@kernel("unsqueeze")
def squeeze(out: Emitter, node: Node) -> None:
    out.result(node, node.op.capitalize(), *node.inputs, sorted(node.attrs["axes"]))


@kernel("tile")
@kernel("broadcast_to")
def repeat(out: Emitter, node: Node) -> None:
    x, counts = node.inputs
    out.result(node, "Tile" if node.op == "tile" else "Expand", x, out.cast(counts))


@kernel("depth_to_space", SINGLE)
def depth_to_space(out: Emitter, node: Node) -> None:
    mode = "CRD" if node.attrs["depth_first"] else "DCR"
    out.result(node, "DepthToSpace", *node.inputs, blocksize=node.attrs["block"], mode=mode)


@kernel("split")
def split(out: Emitter, node: Node) -> None:
    out.result(node, "Split", *node.inputs, list(node.attrs["sizes"]), axis=node.attrs["axis"])


def _slices_as_python_does(node: Node) -> bool:
    """Going backwards, ONNX moves a start from before the axis onto it, and the runtime misreads the largest end."""
    x, starts, ends = node.inputs
    bounds = zip(node.attrs["axes"], starts.elements(), ends.elements(), node.attrs["steps"], strict=True)
    return all(
        start is not None and end is not None and not dims.surely_le(END, end)
        and (dims.surely_le(-x.shape[axis], start) or start == -1)
        for axis, start, end, step in bounds
        if step < 0
    )  # fmt: skip


@kernel("slice", when=_slices_as_python_does)
def strided_slice(out: Emitter, node: Node) -> None:
    x, starts, ends = node.inputs
    steps = list(node.attrs["steps"]) if set(node.attrs["steps"]) != {1} else None
    out.result(node, "Slice", x, out.cast(starts), out.cast(ends), list(node.attrs["axes"]), steps)


def _pads_natively(node: Node) -> bool:
    """The runtime reflects only once, and wraps wrongly."""
    x, pads, _ = node.inputs
    if node.attrs["mode"] != "reflect":
        return node.attrs["mode"] in ("constant", "edge")
    pairs = zip(x.shape * 2, pads.elements(), strict=True)
    return all(isinstance(pad, int) and (pad == 0 or not dims.surely_le(size, pad)) for size, pad in pairs)


@kernel("pad", COMMON | BOOLS | types("i1 u1 u4 u8"), when=_pads_natively)
def pad(out: Emitter, node: Node) -> None:
    x, pads, fill = node.inputs
    out.result(node, "Pad", x, out.cast(pads), fill, mode=node.attrs["mode"])


@TARGET.rewrites("pad")
def keep_padding_out_of_pools(b: Builder, node: Node) -> Value | Sequence[Value] | None:
    """The runtime's optimiser would make the zeros a pool's own padding, which is not the same thing."""
    fill = node.inputs[2]
    if node.attrs["mode"] != "constant" or (fill is not None and fill.scalar() != 0):
        return None
    users = [later for user in node.output.users for later in (user.output.users if user.op == "cast" else [user])]
    return expand(b, node) if any(user.op in ("max_pool", "average_pool") for user in users) else None
