"""Reading elements by index. GatherND and GatherElements round offsets to float32, so expansions replace them."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.mnn.writer.emitter import Emitter
from nnferry.formats.mnn.writer.ops.quantization import looks_up_bytes
from nnferry.ir import BOOL, Builder, Node, Value
from nnferry.passes.rewrite import Rules

KERNELS: Kernels[Emitter] = Kernels()
RULES = Rules()


@KERNELS.emits("gather", when=lambda node: not looks_up_bytes(node))
def gather(out: Emitter, node: Node) -> None:
    out.define(node.output, out.add("GatherV2", None, *map(out.plain, node.operands), out.ints(node.attrs["axis"])))


@RULES.on("nonzero")
def cast_nonzero_to_bool(b: Builder, node: Node) -> Value | None:
    """Where finds only positive elements."""
    return None if node.input(0).dtype == BOOL else b.nonzero(b.cast(node.input(0), dtype=BOOL))


@KERNELS.emits("nonzero")
def nonzero(out: Emitter, node: Node) -> None:
    # Without this empty table, the result has a row for every element.
    out.define(node.output, out.add("Where", ("Extra", {}), out.plain(node.input(0))))
