"""Slices, splits and padding."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.backend.legalize import expand
from nnferry.backend.target import Kernels
from nnferry.formats.onnx.writer.emitter import Emitter
from nnferry.formats.onnx.writer.operands import ANY, BOOLS, COMMON, dtypes
from nnferry.ir import Builder, Node, Value, dims
from nnferry.ops.slicing import END
from nnferry.passes.rewrite import Rules

KERNELS: Kernels[Emitter] = Kernels()
RULES = Rules()


@KERNELS.emits("split", types=ANY)
def split(out: Emitter, node: Node) -> None:
    out.result(node, "Split", *node.inputs, list(node.attrs["sizes"]), axis=node.attrs["axis"])


def _slices_as_python_does(node: Node) -> bool:
    """Going backwards, ONNX moves a start from before the axis onto it, and the runtime misreads the largest end."""
    x, starts, ends = node.operands
    bounds = zip(node.attrs["axes"], starts.elements(), ends.elements(), node.attrs["steps"], strict=True)
    for axis, start, end, step in bounds:
        if step > 0:
            continue
        if start is None or end is None or dims.surely_le(END, end):
            return False
        if start != -1 and not dims.surely_le(-x.shape[axis], start):
            return False
    return True


@KERNELS.emits("slice", types=ANY, when=_slices_as_python_does)
def strided_slice(out: Emitter, node: Node) -> None:
    x, starts, ends = node.operands
    steps = list(node.attrs["steps"]) if set(node.attrs["steps"]) != {1} else None
    out.result(node, "Slice", x, out.cast(starts), out.cast(ends), list(node.attrs["axes"]), steps)


def _pads_natively(node: Node) -> bool:
    """The runtime reflects only once, and wraps wrongly."""
    x, pads = node.operands[:2]
    if node.attrs["mode"] != "reflect":
        return node.attrs["mode"] in ("constant", "edge")
    pairs = zip(x.shape * 2, pads.elements(), strict=True)
    return all(isinstance(pad, int) and (pad == 0 or not dims.surely_le(size, pad)) for size, pad in pairs)


@KERNELS.emits("pad", types=COMMON | BOOLS | dtypes("i1 u1 u4 u8"), when=_pads_natively)
def pad(out: Emitter, node: Node) -> None:
    x, pads = node.operands[:2]
    fill = node.optional_input(2)
    out.result(node, "Pad", x, out.cast(pads), fill, mode=node.attrs["mode"])


@RULES.on("pad")
def keep_padding_out_of_pools(b: Builder, node: Node) -> Value | Sequence[Value] | None:
    """The runtime's optimiser would make the zeros a pool's own padding, which is not the same thing."""
    fill = node.optional_input(2)
    if node.attrs["mode"] != "constant" or (fill is not None and fill.scalar() != 0):
        return None
    users = [later for user in node.output.users for later in (user.output.users if user.op == "cast" else [user])]
    return expand(b, node) if any(user.op in ("max_pool", "average_pool") for user in users) else None
