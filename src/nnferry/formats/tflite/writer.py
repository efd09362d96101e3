"""Write TFLite files that use builtin operators only."""

from __future__ import annotations

from pathlib import Path

from nnferry.formats.tflite.emitter import Emitter
from nnferry.formats.tflite.kernels.matrices import has_constant_weights
from nnferry.formats.tflite.placeholders import choose_placeholders
from nnferry.formats.tflite.rewrites import empties, operands, windows
from nnferry.formats.tflite.schema import SCHEMA
from nnferry.formats.tflite.serialiser import Serialiser
from nnferry.formats.tflite.target import TARGET
from nnferry.ir import FLOAT16, FLOAT32, FLOAT64, Graph, Node
from nnferry.ir.op import CHANNELS_LAST
from nnferry.options import WriteOptions
from nnferry.passes.activations import fuse_activations
from nnferry.passes.layout import optimize_layout
from nnferry.passes.legalise import legalise
from nnferry.passes.naming import separate_outputs, unique_names
from nnferry.passes.retype import retype
from nnferry.passes.rewrite import Rules, rewrite
from nnferry.passes.tidy import tidy

__all__ = ["TARGET", "lower", "write"]

_BEFORE_LAYOUT = Rules(empties.RULES, windows.BEFORE_LAYOUT)
_BEFORE_LAYOUT.on("softmax", "log_softmax", "top_k")(operands.axis_last)


def lower(graph: Graph, options: WriteOptions) -> None:
    _compute_in_float32(graph)
    rewrite(graph, _BEFORE_LAYOUT)
    optimize_layout(graph, fixed=_needs_its_axes)
    tidy(graph)
    fuse_activations(graph, accepts=_takes_activation)  # before one-dimensional windows get reshapes around them
    legalise(graph, TARGET)
    tidy(graph)
    fuse_activations(graph, accepts=_takes_activation)
    separate_outputs(graph)
    empties.copy_outputs_that_may_be_empty(graph)
    legalise(graph, TARGET)


def write(graph: Graph, path: Path, options: WriteOptions) -> int:
    serialiser = Serialiser(SCHEMA, unique_names(graph), choose_placeholders(graph))
    serialiser.write(Emitter(TARGET).subgraph(graph), path, append_weights=options.external_weights or None)
    return serialiser.operator_count


def _compute_in_float32(graph: Graph) -> None:
    computed = {value.dtype for node in graph.all_nodes() for value in node.outputs}
    found = [dtype for dtype in (FLOAT16, FLOAT64) if dtype in computed | {value.dtype for value in graph.inputs}]
    if found:
        retype(graph, dict.fromkeys(found, FLOAT32), keep_interface=True)
        graph.note(
            f"{' and '.join(dtype.name for dtype in found)} is computed in float32; inputs and outputs keep their types"
        )


def _needs_its_axes(node: Node) -> bool:
    return node.op in ("softmax", "log_softmax", "top_k", "resize") and TARGET.kernel_for(node) is not None


def _takes_activation(node: Node, activation: str) -> bool:
    if node.op == "linear":
        return has_constant_weights(node)
    is_windowed = CHANNELS_LAST in node.attrs and "strides" in node.attrs
    return node.output.dtype == FLOAT32 and (is_windowed or node.op in ("add", "sub", "mul", "div"))
