"""Write ncnn models."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from nnferry.backend.gaps import avoiding
from nnferry.backend.half import prepare_for_half_precision
from nnferry.backend.int8.fake_quantize import prepare_quantized
from nnferry.backend.legalize import legalize
from nnferry.backend.naming import separate_outputs
from nnferry.backend.retype import compute_in_float32
from nnferry.errors import UnsupportedError
from nnferry.formats.base import FileFacts
from nnferry.formats.ncnn import HALF_PRECISION
from nnferry.formats.ncnn.info import count_operators
from nnferry.formats.ncnn.writer import interface, quantization, releases, serialize
from nnferry.formats.ncnn.writer.emitter import Emitter
from nnferry.formats.ncnn.writer.integers import IntegerCheck, index_ranges
from nnferry.formats.ncnn.writer.layout import Layout
from nnferry.formats.ncnn.writer.ops.indexing import look_up_large_tables
from nnferry.formats.ncnn.writer.quant_support import QUANTIZATION
from nnferry.formats.ncnn.writer.target import TARGET
from nnferry.ir import Graph, Model
from nnferry.options import WriteOptions
from nnferry.passes.cleanup import cleanup
from nnferry.passes.rewrite import Rule, first_of
from nnferry.passes.sequence import Pass, run_passes

__all__ = ["QUANTIZATION", "TARGET", "lower", "write"]


def lower(graph: Graph, options: WriteOptions) -> None:
    indices = index_ranges(graph)

    def fit(graph: Graph) -> None:
        rules: list[Rule] = [
            *avoiding(releases.GAPS, options.oldest_runtime),
            IntegerCheck(graph, indices, TARGET.has_kernel),
        ]
        legalize(graph, TARGET, first_of(rules))

    passes = [
        Pass("compute in float32", partial(compute_in_float32, runtime="ncnn")),
        Pass("prepare for half precision", partial(prepare_for_half_precision, half=HALF_PRECISION)),
        Pass("prepare quantization", partial(prepare_quantized, runtime="ncnn")),
        Pass("look up large tables", look_up_large_tables),
        Pass("separate outputs", separate_outputs),
        Pass("legalize", fit),
        Pass("cleanup", cleanup),
        Pass("legalize after cleanup", fit),
        Pass("check the interface", interface.check),
        Pass("note simulated layers", quantization.note_simulated_layers),
    ]
    run_passes(graph, passes)


def write(model: Model, path: Path, options: WriteOptions) -> FileFacts:
    graph = model.graph
    if model.language and not all(x.type.is_static for x in graph.inputs):
        raise UnsupportedError("a language model starts with an empty cache, and ncnn has no empty tensors")
    out = Emitter(graph)
    for node in graph:
        out.begin(node)
        TARGET.emit(out, node)
    out.net.is_exact = False
    results = [out.view(y, Layout.of(y.shape, out.plan.of_end(y))) for y in graph.outputs]
    layers, results = serialize.finish(out.net.layers, results)
    ends = interface.describe(graph, out.plan)
    lines = serialize.to_lines(layers, dict(zip([*out.inputs, *results], ends, strict=True)))
    needed = releases.oldest_release(graph, layers, options.oldest_runtime)
    interface.note_how_to_call(model, ends, needed)
    serialize.write_files(layers, lines, path)
    axes = {name: end.batch_axis for name, end in ends if end.batch_axis is not None}
    return FileFacts(count_operators(lines), needed, batch_axes=axes)
