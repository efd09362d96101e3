"""Reading elements by index."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.tflite.writer.emitter import Emitter
from nnferry.ir import BOOL, INT64, Node, Value

KERNELS: Kernels[Emitter] = Kernels()


def _indices(out: Emitter, indices: Value) -> Value:
    """Gathers take int64 too, so one that the graph computes needs no cast."""
    is_plain = indices.dtype == INT64 and not indices.is_constant and not indices.made_by("cast")
    return indices if is_plain else out.int32(indices)


@KERNELS.emits("gather")
def gather(out: Emitter, node: Node) -> None:
    out.op("GATHER", [node.input(0), _indices(out, node.input(1))], node.outputs, axis=node.attrs["axis"])


@KERNELS.emits("nonzero", when=lambda node: node.input(0).dtype == BOOL)
def nonzero(out: Emitter, node: Node) -> None:
    out.op("WHERE", node.inputs, node.outputs)
