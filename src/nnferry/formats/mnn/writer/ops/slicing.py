"""Slices, splits and padding."""

from __future__ import annotations

import itertools

from nnferry.backend.target import Kernels
from nnferry.formats.mnn.writer.emitter import Emitter, Tensor
from nnferry.formats.mnn.writer.fusion_barriers import is_read_in_other_rows
from nnferry.formats.mnn.writer.storage_types import storage
from nnferry.ir import Node, Value, dims
from nnferry.ops.slicing import slice_extent
from nnferry.passes.adapters import clamp_slice_steps
from nnferry.passes.rewrite import Rules

KERNELS: Kernels[Emitter] = Kernels()
RULES = Rules()
RULES.on("slice")(clamp_slice_steps)


WIDEST_PACK = 16  # channels to a vector, with AVX-512


@KERNELS.emits("split", when=lambda node: 0 not in node.attrs["sizes"])
def split(out: Emitter, node: Node) -> None:
    packed = out.is_only_packed(node.input(0))
    cuts = list(itertools.accumulate(node.attrs["sizes"][:-1]))
    parameters = ("Slice", {"axis": node.attrs["axis"], "slicePoints": cuts, "sourceType": "CAFFE"})
    parts = out.add_many(len(node.outputs), "Slice", parameters, out.tensor(node.input(0), packed))
    out.define_all(node.outputs, parts, packed)


@KERNELS.emits("slice", when=lambda node: min(node.attrs["steps"]) > 0)
def strided_slice(out: Emitter, node: Node) -> None:
    """Forwards only: going backwards, StridedSlice clamps its end to the rank instead of the size."""
    x = node.input(0)
    packed = out.is_only_packed(node.input(0))
    starts, ends, steps = _static_bounds(out, node) or _computed_bounds(out, node)
    operands = [out.tensor(x, packed), starts, ends, out.ints(node.attrs["axes"]), steps]
    out.define(node.output, out.add("StridedSlice", ("StridedSliceParam", {"fromType": 1}), *operands), packed)


def _static_bounds(out: Emitter, node: Node) -> tuple[Tensor, Tensor, Tensor] | None:
    x, starts, ends = node.operands
    firsts = []
    lasts = []
    steps = node.attrs["steps"]
    for axis, start, end, step in zip(node.attrs["axes"], starts.elements(), ends.elements(), steps, strict=True):
        first, count = slice_extent(x.shape[axis], start, end, step) or (None, None)
        if not (isinstance(first, int) and isinstance(count, int) and count > 0):
            return None
        firsts.append(first)
        lasts.append(first + (count - 1) * step + 1)
    return out.ints(firsts), out.ints(lasts), out.ints(steps)


def _computed_bounds(out: Emitter, node: Node) -> tuple[Tensor, Tensor, Tensor]:
    """StridedSlice wraps a bound below -size a second time, and takes one element of an empty range with a step."""
    x, starts, ends = node.operands
    axes = node.attrs["axes"]

    def sizes() -> Tensor:
        return out.add("GatherV2", None, out.shape(x), out.ints(axes))

    def where_greater(left: Tensor, right: Tensor, then: Tensor, otherwise: Tensor) -> Tensor:
        return out.add("Select", None, out.binary("GREATER", left, right), then, otherwise)

    def from_start(bounds: Value) -> Tensor:
        tensor = out.plain(bounds)
        if all(bound is not None and dims.surely_le(0, bound) for bound in bounds.elements()):
            return tensor
        zeros = out.ints([0] * len(axes))
        tensor = where_greater(zeros, tensor, out.binary("ADD", tensor, sizes()), tensor)
        return where_greater(tensor, zeros, tensor, zeros)

    first = from_start(starts)
    last = from_start(ends)
    steps = out.ints(node.attrs["steps"])
    if max(node.attrs["steps"]) > 1:
        steps = where_greater(where_greater(last, sizes(), sizes(), last), first, steps, out.ints(1))
    return first, last, steps


def _pads_natively(node: Node) -> bool:
    """Anything but zeros is right only on the last two axes, and a mirror only within one reflection."""
    x, pads = node.operands[:2]
    fill = node.optional_input(2)
    mode = node.attrs["mode"]
    if mode == "constant" and (fill is None or fill.scalar() == 0):
        # Between packed tensors whole vectors are copied, so their unused entries would turn up in added channels.
        return not (x.is_float and x.rank > 1 and pads.elements()[x.rank + 1] != 0 and x.shape[1] % WIDEST_PACK != 0)
    amounts = list(zip(pads.elements(), 2 * x.shape, 2 * list(range(x.rank)), strict=True))
    if mode == "wrap" or any(amount != 0 and axis < x.rank - 2 for amount, _, axis in amounts):
        return False
    if mode == "constant":
        return bool(x.type.is_static)  # an empty operand would leave zeros
    mirrors = [(amount, size) for amount, size, _ in amounts if amount != 0 and mode != "edge"]
    return all(isinstance(amount, int) and not dims.surely_le(size, amount) for amount, size in mirrors)


@KERNELS.emits("pad", when=_pads_natively)
def pad(out: Emitter, node: Node) -> None:
    x, pads = node.operands[:2]
    fill = node.optional_input(2)
    order = [run + axis for axis in range(x.rank) for run in (0, x.rank)]  # MNN pairs each axis's start and end
    if pads.is_constant:
        amounts = out.array(pads.array()[order])
    else:
        amounts = out.add("GatherV2", None, out.plain(pads), out.ints(order))
    # Fused with such a move, data that starts in the middle of a row loses what runs over into the next.
    has_barrier = any(amount != 0 for amount in pads.elements()[: x.rank]) and is_read_in_other_rows(node.output)
    packed = out.is_only_packed(x) and not has_barrier
    mode = node.attrs["mode"]
    operands = [out.tensor(x, packed), amounts]
    if mode == "constant" and fill is not None and fill.scalar() != 0:
        operands.append(out.plain(fill))
    padded = out.add("Padding", ("PadParam", {"mode": mode.upper()}), *operands)
    out.define(node.output, out.cast(padded, storage(x.dtype), storage(x.dtype)) if has_barrier else padded, packed)
