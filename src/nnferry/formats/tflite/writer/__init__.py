"""Write TFLite files that use builtin operators only."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

from nnferry.backend.legalize import legalize
from nnferry.backend.naming import separate_outputs, unique_names
from nnferry.backend.retype import retype
from nnferry.backend.rules.activations import fuse_activations
from nnferry.backend.rules.empty import is_empty
from nnferry.backend.target import Target
from nnferry.formats.base import FileFacts
from nnferry.formats.tflite.schema import SCHEMA
from nnferry.formats.tflite.writer import quantization
from nnferry.formats.tflite.writer.emitter import Emitter
from nnferry.formats.tflite.writer.gpu.audit import audit
from nnferry.formats.tflite.writer.gpu.int32 import Narrowing
from nnferry.formats.tflite.writer.gpu.target import BEFORE_LAYOUT as GPU_BEFORE_LAYOUT
from nnferry.formats.tflite.writer.gpu.target import GPU_TARGET
from nnferry.formats.tflite.writer.integer_operands import resolve_operands
from nnferry.formats.tflite.writer.operands import UINT64
from nnferry.formats.tflite.writer.ops.matrices import has_constant_weights
from nnferry.formats.tflite.writer.placeholders import choose_placeholders
from nnferry.formats.tflite.writer.quant_support import QUANTIZATION
from nnferry.formats.tflite.writer.quantized_tensors import QuantizedSerializer
from nnferry.formats.tflite.writer.rules import loops, unit_axes, windows
from nnferry.formats.tflite.writer.target import BEFORE_LAYOUT, TARGET
from nnferry.ir import FLOAT16, FLOAT32, FLOAT64, Builder, Graph, Model, Node, dims
from nnferry.ir.op import CHANNELS_LAST
from nnferry.ops import RESHAPES
from nnferry.options import WriteOptions
from nnferry.passes.cleanup import cleanup
from nnferry.passes.layout import optimize_layout
from nnferry.passes.rewrite import Rule, Rules, rewrite
from nnferry.passes.sequence import Pass, if_changed, run_passes

__all__ = ["QUANTIZATION", "TARGET", "lower", "write"]


def lower(graph: Graph, options: WriteOptions) -> None:
    if options.profile == "gpu":
        narrowing = Narrowing()
        passes = [
            Pass("narrow to int32", narrowing.start),
            *_passes(GPU_TARGET, Rules(GPU_BEFORE_LAYOUT, BEFORE_LAYOUT), _takes_activation_on_gpu, narrowing.rule),
            Pass("audit for the GPU", _audit),
        ]
    else:
        passes = _passes(TARGET, BEFORE_LAYOUT, _takes_activation, approximate=options.approximate)
    run_passes(graph, [Pass("compute in float32", _compute_in_float32), *passes])


def write(model: Model, path: Path, options: WriteOptions) -> FileFacts:
    graph = model.graph
    main = Emitter(GPU_TARGET if options.profile == "gpu" else TARGET).subgraph(graph)
    resolve_operands(main)
    serializer = QuantizedSerializer(SCHEMA, unique_names(graph), choose_placeholders(graph))
    serializer.write(main, path, append_weights=options.external_weights or None)
    return FileFacts(serializer.operator_count)


def _passes(
    target: Target[Emitter],
    before_layout: Rules,
    takes_activation: Callable[[Node, str], bool],
    extra: Rule | None = None,
    approximate: bool = False,
) -> list[Pass]:
    output_scales = quantization.OutputScales()
    fit = partial(legalize, target=target, extra=extra)
    lift_windows = partial(rewrite, rule=windows.AFTER_LAYOUT)
    return [
        Pass("save output scales", output_scales.save),
        Pass("prepare quantization", quantization.prepare),
        Pass("make channels-last", partial(rewrite, rule=before_layout)),
        Pass("optimize layout", partial(optimize_layout, fixed=_needs_its_axes)),
        Pass("lift windows to 2-D", if_changed(lift_windows, partial(rewrite, rule=unit_axes.RULES))),
        Pass("cleanup", cleanup),
        Pass("legalize", fit),
        # Only now have the recurrent layers become loops.
        Pass("stack loops in blocks", if_changed(loops.stack_in_blocks, fit)),
        Pass("cleanup after legalize", cleanup),
        Pass("fit quantized constants", partial(quantization.fit_constants, approximate=approximate)),
        Pass("fuse activations", partial(fuse_activations, accepts=takes_activation)),
        Pass("separate outputs", separate_outputs),
        Pass("copy outputs that may be empty", _copy_outputs_that_may_be_empty),
        Pass("legalize after fusing", fit),
        Pass("form integer regions", quantization.form_integer_regions),
        Pass("restore output scales", output_scales.restore),
        Pass("note slow 4-bit layers", quantization.note_slow_int4),
    ]


def _audit(graph: Graph) -> None:
    for line in audit(Emitter(GPU_TARGET).subgraph(graph)):
        graph.note(line)


def _copy_outputs_that_may_be_empty(graph: Graph) -> None:
    """LiteRT's Python binding cannot read an empty result that was sized while running, but it can read a copy."""
    given = {symbol for value in graph.inputs for size in value.shape for symbol in dims.symbols_in(size)}
    for position, value in enumerate(graph.outputs):
        if value.producer is not None and value.producer.op != "identity":
            depends_on_data = any(dims.symbols_in(size) - given for size in value.shape)
            is_chosen = bool(value.producer.subgraphs) and not value.type.is_static
            if depends_on_data or is_chosen or is_empty(value):
                graph.sink.set_input(position, Builder(graph, source=value.producer.source).identity(value))


def _compute_in_float32(graph: Graph) -> None:
    nodes = (node for node in graph.all_nodes() if not _takes_any_float(node))
    computed = {value.dtype for node in nodes for value in (*node.operands, *node.outputs)}
    found = [dtype for dtype in (FLOAT16, FLOAT64) if dtype in computed]
    if found:
        retype(graph, dict.fromkeys(found, FLOAT32), keep_interface=True)
        names = " and ".join(dtype.name for dtype in found)
        graph.note(f"{names} values are computed in float32; inputs and outputs keep their types")


def _takes_any_float(node: Node) -> bool:
    if node.op == "cast":
        return UINT64 not in (node.input(0).dtype, node.output.dtype)
    return node.op in ("shape", *RESHAPES, "transpose", "dequantize")


def _needs_its_axes(node: Node) -> bool:
    if node.op in ("quantize", "dequantize"):  # at the interface, where an integer kernel can take their place
        return True
    return node.op in ("softmax", "log_softmax", "top_k", "resize") and TARGET.has_kernel(node)


def _takes_activation(node: Node, activation: str) -> bool:
    if node.op == "linear":
        return has_constant_weights(node)
    is_windowed = CHANNELS_LAST in node.attrs and "strides" in node.attrs
    return node.output.dtype == FLOAT32 and (is_windowed or node.op in ("add", "sub", "mul", "div"))


def _takes_activation_on_gpu(node: Node, activation: str) -> bool:
    return node.op != "conv_transpose" and _takes_activation(node, activation)
