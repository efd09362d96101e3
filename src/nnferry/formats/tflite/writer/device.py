"""What the writer needs to know of the runtime that a file is for: LiteRT on a CPU, or that of a profile."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nnferry.backend.target import Target
from nnferry.formats.base import FileFacts
from nnferry.formats.tflite.writer.emitter import Emitter, Subgraph
from nnferry.formats.tflite.writer.integer_operands import HybridLayers
from nnferry.formats.tflite.writer.ops.matrices import has_constant_weights
from nnferry.formats.tflite.writer.target import TARGET
from nnferry.ir import FLOAT32, Graph, Node
from nnferry.ir.op import CHANNELS_LAST
from nnferry.passes.sequence import Pass
from nnferry.support.record import Record


def takes_activation(node: Node, activation: str) -> bool:
    if node.op == "linear":
        return has_constant_weights(node)
    is_windowed = CHANNELS_LAST in node.attrs and "strides" in node.attrs
    return node.output.dtype == FLOAT32 and (is_windowed or node.op in ("add", "sub", "mul", "div"))


class Device(Record):
    """The defaults are LiteRT's."""

    name: str = "LiteRT"
    target: Target[Emitter] = TARGET
    prepare: Sequence[Pass] = ()
    takes_activation: Callable[[Node, str], bool] = takes_activation
    has_uint8_kernels: bool = True
    hybrid_layers: HybridLayers = "asked"
    has_int4: bool = True
    has_int64: bool = True
    has_output_buffers: bool = False  # apart from the inputs', so that even an output that is an input needs a copy
    # Given the operators as they are about to be written, it adapts or refuses them, and adds to the facts.
    finish: Callable[[Graph, Subgraph, FileFacts], FileFacts] = lambda graph, main, facts: facts
