"""Write TFLite files that use builtin operators only."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from nnferry.backend.gaps import avoiding, is_within
from nnferry.backend.half import prepare_for_half_precision
from nnferry.backend.legalize import legalize
from nnferry.backend.naming import separate_outputs, unique_names
from nnferry.backend.retype import retype
from nnferry.backend.rules.activations import fuse_activations
from nnferry.backend.rules.empty import is_empty
from nnferry.formats.base import FileFacts
from nnferry.formats.tflite import FORMAT
from nnferry.formats.tflite.metadata import attach_files, entries_of
from nnferry.formats.tflite.schema import SCHEMA
from nnferry.formats.tflite.writer import hybrid, quantization, releases
from nnferry.formats.tflite.writer.device import Device
from nnferry.formats.tflite.writer.emitter import Emitter
from nnferry.formats.tflite.writer.integer_operands import resolve_operands
from nnferry.formats.tflite.writer.operands import UINT64
from nnferry.formats.tflite.writer.placeholders import choose_placeholders
from nnferry.formats.tflite.writer.quant_support import QUANTIZATION
from nnferry.formats.tflite.writer.quantized_tensors import QuantizedSerializer, store_int4_as_bytes
from nnferry.formats.tflite.writer.rules import loops, unit_axes, windows
from nnferry.formats.tflite.writer.rules.int32 import Narrowing
from nnferry.formats.tflite.writer.target import BEFORE_LAYOUT, TARGET
from nnferry.ir import FLOAT16, FLOAT32, FLOAT64, Builder, Graph, Model, Node, dims
from nnferry.ops import RESHAPES
from nnferry.options import WriteOptions, format_release
from nnferry.passes.cleanup import cleanup
from nnferry.passes.layout import optimize_layout
from nnferry.passes.rewrite import first_of, rewrite
from nnferry.passes.sequence import Pass, if_changed, run_passes
from nnferry.support.lazy import load_module

__all__ = ["QUANTIZATION", "TARGET", "lower", "write"]


def lower(graph: Graph, options: WriteOptions) -> None:
    lower_for(_device(options.profile), graph, options)


def lower_for(device: Device, graph: Graph, options: WriteOptions) -> None:
    oldest = options.oldest_runtime
    has_blocks = options.approximate and device.has_int4 and is_within(oldest, releases.BLOCKS)
    output_scales = quantization.OutputScales()
    narrowing = Narrowing(options.profile)
    extra = first_of(avoiding(releases.GAPS, oldest) + ([] if device.has_int64 else [narrowing.rule]))
    fit = partial(legalize, target=device.target, extra=extra)
    lift_windows = partial(rewrite, rule=windows.AFTER_LAYOUT)

    passes = [Pass("compute in float32", _compute_in_float32), *device.prepare]
    if half := FORMAT.half_precision_for(options.profile):
        passes.append(Pass("prepare for half precision", partial(prepare_for_half_precision, half=half)))
    if not device.has_int64:
        passes.append(Pass("narrow to int32", narrowing.start))
    has_hybrids = device.hybrid_layers != "none"
    has_channel_hybrids = is_within(oldest, releases.HYBRID_CHANNELS)
    passes += [
        Pass("save output scales", output_scales.save),
        Pass("prepare quantization", partial(quantization.prepare, may_be_unsigned=device.has_uint8_kernels)),
        Pass("center dynamic weights", partial(rewrite, rule=hybrid.RULES)),
        Pass("make channels-last", partial(rewrite, rule=BEFORE_LAYOUT)),
        Pass("optimize layout", partial(optimize_layout, fixed=_needs_its_axes)),
        Pass("lift windows to 2-D", if_changed(lift_windows, partial(rewrite, rule=unit_axes.RULES))),
        Pass("cleanup", cleanup),
        Pass("legalize", fit),
        # Only now have the recurrent layers become loops.
        Pass("stack loops in blocks", if_changed(loops.stack_in_blocks, fit)),
        Pass("cleanup after legalize", cleanup),
        Pass("fit quantized constants", partial(quantization.fit_constants, has_blocks=has_blocks)),
        Pass("fuse activations", partial(fuse_activations, accepts=device.takes_activation)),
        Pass("separate outputs", partial(separate_outputs, names_may_repeat=device.has_output_buffers)),
        Pass("copy outputs that may be empty", _copy_outputs_that_may_be_empty),
        Pass("legalize after fusing", fit),
        Pass(
            "form integer regions",
            partial(quantization.form_integer_regions, runtime=device.name),
        ),
        Pass("settle hybrid layers", lambda graph: hybrid.settle(graph, device.name, has_hybrids, has_channel_hybrids)),
        Pass("restore output scales", output_scales.restore),
    ]
    if _has_int4(device, options):
        passes.append(Pass("note slow 4-bit layers", quantization.note_slow_int4))
    run_passes(graph, passes)


def write(model: Model, path: Path, options: WriteOptions) -> FileFacts:
    graph = model.graph
    device = _device(options.profile)
    main = Emitter(device.target).subgraph(graph)
    resolve_operands(main, device.hybrid_layers)
    if not _has_int4(device, options) and store_int4_as_bytes(main):
        graph.note("the runtime that it is for has no 4-bit weights, so each takes a byte")
    facts = device.finish(graph, main, FileFacts(0))
    oldest = releases.oldest_release(graph, main, options.oldest_runtime)
    serializer = QuantizedSerializer(SCHEMA, unique_names(graph), choose_placeholders(graph))
    serializer.metadata = entries_of(model, format_release((*oldest, 0)[:3]))
    serializer.write(main, path, append_weights=options.external_weights or None)
    attach_files(model, path)
    return facts._replace(ops=serializer.operator_count, oldest_runtime=oldest)


def _device(profile: str | None) -> Device:
    """Each profile is a package of that name."""
    return load_module(f"{__name__}.{profile}").DEVICE if profile else Device()


def _has_int4(device: Device, options: WriteOptions) -> bool:
    return device.has_int4 and is_within(options.oldest_runtime, releases.INT4)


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
