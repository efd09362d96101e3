"""Rearranging, joining and generating elements. The runtime fuses chains of these into single strided copies."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.mnn.writer.emitter import Emitter
from nnferry.formats.mnn.writer.fusion_barriers import CopyChain
from nnferry.ir import INT32, Builder, Dim, Node, Value
from nnferry.passes.rewrite import Rules

KERNELS: Kernels[Emitter] = Kernels()
RULES = Rules()


@KERNELS.emits("identity")
def identity(out: Emitter, node: Node) -> None:
    out.alias(node.output, node.input(0))


@KERNELS.emits("shape")
def shape(out: Emitter, node: Node) -> None:
    out.define(node.output, out.shape(node.input(0)))


@KERNELS.emits("reshape")
def reshape(out: Emitter, node: Node) -> None:
    x, sizes = node.operands
    wanted = [_reshape_entry(x, axis, size) for axis, size in enumerate(node.output.shape)]
    if 0 not in node.output.shape and (-1 not in wanted or (wanted.count(-1) == 1 and 0 not in wanted)):
        out.define(node.output, out.reshape(out.plain(x), wanted))
    else:
        # Under this tag a 0 is a size of 0. Only a matrix keeps its shape when it is retagged.
        literal = out.convert(out.unsqueeze(out.plain(sizes), [0]), "NCHW", "NHWC")
        out.define(node.output, out.add("Reshape", ("Reshape", {"dimType": "NCHW"}), out.plain(x), literal))


def _reshape_entry(x: Value, axis: int, size: Dim) -> int:
    """A 0 copies the operand's size on that axis, which can stand for a dynamic size."""
    if isinstance(size, int):
        return size
    return 0 if axis < x.rank and x.shape[axis] == size else -1


@KERNELS.emits("squeeze", "unsqueeze")
def change_rank(out: Emitter, node: Node) -> None:
    change = out.squeeze if node.op == "squeeze" else out.unsqueeze
    out.define(node.output, out.after_rank_change(change(out.plain(node.input(0)), node.attrs["axes"]), node.output))


@KERNELS.emits("transpose")
def transpose(out: Emitter, node: Node) -> None:
    (x,) = node.operands
    perm = node.attrs["perm"]
    tensor = out.plain(x)
    chain = out.chain(x)
    if not chain.can_transpose((x.shape, perm)):
        tensor = out.copy(x)
        chain = CopyChain()
    out.define(node.output, out.add("Permute", ("Permute", {"dims": perm}), tensor))
    out.chains[node.output] = chain.then((x.shape, perm))


@KERNELS.emits("concat")
def concat(out: Emitter, node: Node) -> None:
    packed = 2 * sum(map(out.is_only_packed, node.operands)) >= len(node.operands)
    parts = [out.tensor(part, packed) for part in node.operands]
    out.define(node.output, out.add("Concat", ("Axis", {"axis": node.attrs["axis"]}), *parts), packed)


@KERNELS.emits("tile", "broadcast_to")
def repeat(out: Emitter, node: Node) -> None:
    out.define(
        node.output, out.add("Tile" if node.op == "tile" else "BroadcastTo", None, *map(out.plain, node.operands))
    )


@RULES.on("range")
def count_range_from_zero(b: Builder, node: Node) -> Value | None:
    """Range finds its length in float32 and builds floats by repeated addition. Counting from a small start is safe."""
    start, limit, step = node.operands
    if not start.is_float and start.is_constant and abs(start.scalar()) < 2**16 and step.scalar() in (1, -1):
        return None
    if start.is_float:
        count = b.cast(b.ceil(b.div(b.sub(limit, start), step)), dtype=INT32)
    else:
        backwards = b.sub(b.cast(start, dtype=INT32), b.cast(limit, dtype=INT32))
        count = b.neg(b.floor_div(backwards, b.cast(step, dtype=INT32)))  # rounds the quotient up
    return b.add(b.mul(b.cast(b.range(0, count, 1), dtype=start.dtype), step), start)


@KERNELS.emits("range")
def value_range(out: Emitter, node: Node) -> None:
    out.define(node.output, out.add("Range", None, *map(out.plain, node.operands)))
