"""Rearranging, joining and generating elements. The runtime fuses chains of these into single strided copies."""

from __future__ import annotations

import itertools

from nnferry.formats.mnn.writer.emitter import TARGET, Emitter, Tensor
from nnferry.formats.mnn.writer.fusion_barriers import CopyChain, is_read_in_other_rows
from nnferry.formats.mnn.writer.storage_types import storage
from nnferry.ir import INT32, Builder, Node, Value, dims
from nnferry.ops.slicing import slice_extent

WIDEST_PACK = 16  # channels to a vector, with AVX-512


@TARGET.emits("identity")
def identity(out: Emitter, node: Node) -> None:
    out.alias(node.output, node.input(0))


@TARGET.emits("shape")
def shape(out: Emitter, node: Node) -> None:
    out.define(node.output, out.shape(node.input(0)))


@TARGET.emits("reshape")
def reshape(out: Emitter, node: Node) -> None:
    x, sizes = node.inputs
    # A 0 copies the operand's size on that axis, which can stand for a dynamic size.
    wanted = [
        size if isinstance(size, int) else 0 if x.shape[axis : axis + 1] == (size,) else -1
        for axis, size in enumerate(node.output.shape)
    ]
    if 0 not in node.output.shape and (-1 not in wanted or (wanted.count(-1) == 1 and 0 not in wanted)):
        out.define(node.output, out.reshape(out.plain(x), wanted))
    else:
        # Under this tag a 0 is a size of 0. Only a matrix keeps its shape when it is retagged.
        literal = out.convert(out.unsqueeze(out.plain(sizes), [0]), "NCHW", "NHWC")
        out.define(node.output, out.add("Reshape", ("Reshape", {"dimType": "NCHW"}), out.plain(x), literal))


@TARGET.emits("squeeze", "unsqueeze")
def change_rank(out: Emitter, node: Node) -> None:
    change = out.squeeze if node.op == "squeeze" else out.unsqueeze
    out.define(node.output, out.after_rank_change(change(out.plain(node.input(0)), node.attrs["axes"]), node.output))


@TARGET.emits("transpose")
def transpose(out: Emitter, node: Node) -> None:
    (x,), perm = node.inputs, node.attrs["perm"]
    tensor, chain = out.plain(x), out.chain(x)
    if not chain.can_transpose((x.shape, perm)):
        tensor, chain = out.copy(x), CopyChain()
    out.define(node.output, out.add("Permute", ("Permute", {"dims": perm}), tensor))
    out.chains[node.output] = chain.then((x.shape, perm))


@TARGET.emits("concat")
def concat(out: Emitter, node: Node) -> None:
    packed = 2 * sum(map(out.is_only_packed, node.inputs)) >= len(node.inputs)
    parts = [out.tensor(part, packed) for part in node.inputs]
    out.define(node.output, out.add("Concat", ("Axis", {"axis": node.attrs["axis"]}), *parts), packed)


@TARGET.emits("split", when=lambda node: 0 not in node.attrs["sizes"])
def split(out: Emitter, node: Node) -> None:
    packed, cuts = out.is_only_packed(node.input(0)), list(itertools.accumulate(node.attrs["sizes"][:-1]))
    parameters = ("Slice", {"axis": node.attrs["axis"], "slicePoints": cuts, "sourceType": "CAFFE"})
    parts = out.add_many(len(node.outputs), "Slice", parameters, out.tensor(node.input(0), packed))
    out.define_all(node.outputs, parts, packed)


@TARGET.emits("tile", "broadcast_to")
def repeat(out: Emitter, node: Node) -> None:
    out.define(node.output, out.add("Tile" if node.op == "tile" else "BroadcastTo", None, *map(out.plain, node.inputs)))


@TARGET.emits("slice", when=lambda node: min(node.attrs["steps"]) > 0)
def strided_slice(out: Emitter, node: Node) -> None:
    """Forwards only: going backwards, StridedSlice clamps its end to the rank instead of the size."""
    x, packed = node.input(0), out.is_only_packed(node.input(0))
    bounds = _static_bounds(out, node) or _computed_bounds(out, node)
    operands = out.tensor(x, packed), *bounds[:2], out.ints(node.attrs["axes"]), bounds[2]
    out.define(node.output, out.add("StridedSlice", ("StridedSliceParam", {"fromType": 1}), *operands), packed)


def _static_bounds(out: Emitter, node: Node) -> tuple[Tensor, Tensor, Tensor] | None:
    x, starts, ends = node.inputs
    firsts, lasts, steps = [], [], node.attrs["steps"]
    for axis, start, end, step in zip(node.attrs["axes"], starts.elements(), ends.elements(), steps, strict=True):
        first, count = slice_extent(x.shape[axis], start, end, step) or (None, None)
        if not (isinstance(first, int) and isinstance(count, int) and count > 0):
            return None
        firsts.append(first)
        lasts.append(first + (count - 1) * step + 1)
    return out.ints(firsts), out.ints(lasts), out.ints(steps)


def _computed_bounds(out: Emitter, node: Node) -> tuple[Tensor, Tensor, Tensor]:
    """StridedSlice wraps a bound below -size a second time, and takes one element of an empty range with a step."""
    (x, starts, ends), axes = node.inputs, node.attrs["axes"]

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

    first, last, steps = from_start(starts), from_start(ends), out.ints(node.attrs["steps"])
    if max(node.attrs["steps"]) > 1:
        steps = where_greater(where_greater(last, sizes(), sizes(), last), first, steps, out.ints(1))
    return first, last, steps


def _pads_natively(node: Node) -> bool:
    """Anything but zeros is right only on the last two axes, and a mirror only within one reflection."""
    (x, pads, fill), mode = node.inputs, node.attrs["mode"]
    if mode == "constant" and (fill is None or fill.scalar() == 0):
        # Between packed tensors whole vectors are copied, so spare lanes would turn up in added channels.
        return not (x.is_float and x.rank > 1 and pads.elements()[x.rank + 1] != 0 and x.shape[1] % WIDEST_PACK != 0)
    amounts = list(zip(pads.elements(), 2 * x.shape, 2 * list(range(x.rank)), strict=True))
    if mode == "wrap" or any(amount != 0 and axis < x.rank - 2 for amount, _, axis in amounts):
        return False
    if mode == "constant":
        return bool(x.type.is_static)  # an empty operand would leave zeros
    mirrors = [(amount, size) for amount, size, _ in amounts if amount != 0 and mode != "edge"]
    return all(isinstance(amount, int) and not dims.surely_le(size, amount) for amount, size in mirrors)


@TARGET.emits("pad", when=_pads_natively)
def pad(out: Emitter, node: Node) -> None:
    x, pads, fill = node.inputs
    order = [run + axis for axis in range(x.rank) for run in (0, x.rank)]  # MNN pairs each axis's start and end
    if pads.is_constant:
        amounts = out.array(pads.array()[order])
    else:
        amounts = out.add("GatherV2", None, out.plain(pads), out.ints(order))
    # Fused with such a move, data that starts in the middle of a row loses what runs over into the next.
    has_barrier = any(amount != 0 for amount in pads.elements()[: x.rank]) and is_read_in_other_rows(node.output)
    packed, mode = out.is_only_packed(x) and not has_barrier, node.attrs["mode"]
    operands = [out.tensor(x, packed), amounts]
    if mode == "constant" and fill is not None and fill.scalar() != 0:
        operands.append(out.plain(fill))
    padded = out.add("Padding", ("PadParam", {"mode": mode.upper()}), *operands)
    out.define(node.output, out.cast(padded, storage(x.dtype), storage(x.dtype)) if has_barrier else padded, packed)


@TARGET.rewrites("range")
def counted_range(b: Builder, node: Node) -> Value | None:
    """Range finds its length in float32 and builds floats by repeated addition. Counting from a small start is safe."""
    start, limit, step = node.inputs
    if not start.is_float and start.is_constant and abs(start.scalar()) < 2**16 and step.scalar() in (1, -1):
        return None
    if start.is_float:
        count = b.cast(b.ceil(b.div(b.sub(limit, start), step)), dtype=INT32)
    else:
        count = b.neg(
            b.floor_div(b.sub(b.cast(start, dtype=INT32), b.cast(limit, dtype=INT32)), b.cast(step, dtype=INT32))
        )
    return b.add(b.mul(b.cast(b.range(0, count, 1), dtype=start.dtype), step), start)


@TARGET.emits("range")
def value_range(out: Emitter, node: Node) -> None:
    out.define(node.output, out.add("Range", None, *map(out.plain, node.inputs)))
