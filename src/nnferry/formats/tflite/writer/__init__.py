"""Write TFLite files that use builtin operators only."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from nnferry.backend.legalize import Target, legalize
from nnferry.backend.naming import separate_outputs, unique_names
from nnferry.backend.retype import retype
from nnferry.backend.rules.activations import fuse_activations
from nnferry.formats.tflite.schema import SCHEMA
from nnferry.formats.tflite.writer import quantization as quantized
from nnferry.formats.tflite.writer.emitter import Emitter
from nnferry.formats.tflite.writer.gpu import int32
from nnferry.formats.tflite.writer.gpu.audit import audit
from nnferry.formats.tflite.writer.gpu.target import BEFORE_LAYOUT as GPU_BEFORE_LAYOUT
from nnferry.formats.tflite.writer.gpu.target import GPU_TARGET
from nnferry.formats.tflite.writer.integer_operands import resolve_operands
from nnferry.formats.tflite.writer.operands import UINT64
from nnferry.formats.tflite.writer.ops.matrices import has_constant_weights
from nnferry.formats.tflite.writer.placeholders import choose_placeholders
from nnferry.formats.tflite.writer.quant_support import QUANTIZATION
from nnferry.formats.tflite.writer.quantized_tensors import QuantizedSerializer
from nnferry.formats.tflite.writer.rules import empty, loops, operands, unit_axes, windows
from nnferry.formats.tflite.writer.target import TARGET
from nnferry.ir import FLOAT16, FLOAT32, FLOAT64, Graph, Model, Node
from nnferry.ir.op import CHANNELS_LAST
from nnferry.options import WriteOptions
from nnferry.passes.cleanup import cleanup
from nnferry.passes.layout import optimize_layout
from nnferry.passes.rewrite import Rules, rewrite

__all__ = ["QUANTIZATION", "TARGET", "lower", "write"]

_BEFORE_LAYOUT = Rules(empty.RULES, windows.BEFORE_LAYOUT)
_BEFORE_LAYOUT.on("softmax", "log_softmax", "top_k")(operands.axis_last)


def lower(graph: Graph, options: WriteOptions) -> None:
    _compute_in_float32(graph)
    if options.profile != "gpu":
        _lower_for(graph, TARGET, _BEFORE_LAYOUT, _takes_activation, approximate=options.approximate)
        return
    narrows = int32.can_narrow(graph)
    if narrows:
        int32.narrow_interface(graph)
    _lower_for(
        graph,
        GPU_TARGET,
        Rules(GPU_BEFORE_LAYOUT, _BEFORE_LAYOUT),
        lambda node, activation: node.op != "conv_transpose" and _takes_activation(node, activation),
        int32.RULES if narrows else None,
    )
    for line in audit(Emitter(GPU_TARGET).subgraph(graph)):
        graph.note(line)


def write(model: Model, path: Path, options: WriteOptions) -> int:
    graph = model.graph
    main = Emitter(GPU_TARGET if options.profile == "gpu" else TARGET).subgraph(graph)
    resolve_operands(main)
    serializer = QuantizedSerializer(SCHEMA, unique_names(graph), choose_placeholders(graph))
    serializer.write(main, path, append_weights=options.external_weights or None)
    return serializer.operator_count


def _lower_for(
    graph: Graph,
    target: Target[Emitter],
    before_layout: Rules,
    takes_activation: Callable[[Node, str], bool],
    extra: Rules | None = None,
    approximate: bool = False,
) -> None:
    output_scales = quantized.prepare(graph)
    rewrite(graph, before_layout)
    optimize_layout(graph, fixed=_needs_its_axes)
    if rewrite(graph, windows.AFTER_LAYOUT):
        rewrite(graph, unit_axes.RULES)
    cleanup(graph)
    legalize(graph, target, extra)
    if loops.stack_in_blocks(graph):  # only now have the recurrent layers become loops
        legalize(graph, target, extra)
    cleanup(graph)
    quantized.fit_constants(graph, approximate)
    fuse_activations(graph, accepts=takes_activation)
    separate_outputs(graph)
    empty.copy_outputs_that_may_be_empty(graph)
    legalize(graph, target, extra)
    quantized.finish(graph, output_scales)


def _compute_in_float32(graph: Graph) -> None:
    nodes = (node for node in graph.all_nodes() if not _takes_any_float(node))
    computed = {value.dtype for node in nodes for value in (*node.inputs, *node.outputs) if value is not None}
    found = [dtype for dtype in (FLOAT16, FLOAT64) if dtype in computed]
    if found:
        retype(graph, dict.fromkeys(found, FLOAT32), keep_interface=True)
        names = " and ".join(dtype.name for dtype in found)
        graph.note(f"{names} values are computed in float32; inputs and outputs keep their types")


def _takes_any_float(node: Node) -> bool:
    if node.op == "cast":
        return UINT64 not in (node.input(0).dtype, node.output.dtype)
    return node.op in ("shape", "reshape", "squeeze", "unsqueeze", "transpose", "dequantize")


def _needs_its_axes(node: Node) -> bool:
    if node.op in ("quantize", "dequantize"):  # at the interface, where an integer kernel can take their place
        return True
    return node.op in ("softmax", "log_softmax", "top_k", "resize") and TARGET.kernel_for(node) is not None


def _takes_activation(node: Node, activation: str) -> bool:
    if node.op == "linear":
        return has_constant_weights(node)
    is_windowed = CHANNELS_LAST in node.attrs and "strides" in node.attrs
    return node.output.dtype == FLOAT32 and (is_windowed or node.op in ("add", "sub", "mul", "div"))
