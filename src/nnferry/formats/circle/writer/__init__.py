"""Write Circle files that onert, Samsung ONE's runtime, computes correctly."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from nnferry.backend.legalize import legalize
from nnferry.backend.rules.activations import fuse_activations
from nnferry.errors import UnsupportedError
from nnferry.formats.base import FileFacts
from nnferry.formats.circle.writer import quantization
from nnferry.formats.circle.writer.emitter import CircleEmitter
from nnferry.formats.circle.writer.interface import check_interface, isolate_outputs, widen_interface
from nnferry.formats.circle.writer.quant_support import QUANTIZATION
from nnferry.formats.circle.writer.rules import dtype, empty
from nnferry.formats.circle.writer.serialize import CircleSerializer
from nnferry.formats.circle.writer.target import BEFORE_LAYOUT, TARGET
from nnferry.formats.tflite.metadata import entries_of
from nnferry.formats.tflite.writer.rules import windows
from nnferry.ir import Graph, Model, Node
from nnferry.options import WriteOptions
from nnferry.passes.cleanup import cleanup
from nnferry.passes.layout import optimize_layout
from nnferry.passes.rewrite import Rules, rewrite
from nnferry.passes.sequence import Pass, if_changed, run_passes

__all__ = ["QUANTIZATION", "TARGET", "lower", "write"]

_WITH_ACTIVATION = ("conv", "linear", "add", "sub", "mul")


def lower(graph: Graph, options: WriteOptions) -> None:
    if options.external_weights:
        raise UnsupportedError("a Circle file cannot have external weights, because onert cannot load them")
    output_scales = [value.type.quant for value in graph.outputs]
    fit = partial(legalize, target=TARGET)
    passes = [
        Pass("check interface", check_interface),
        Pass("widen interface", widen_interface),
        Pass("widen types", partial(rewrite, rule=Rules(quantization.RULES, dtype.RULES))),
        Pass("make channels-last", partial(rewrite, rule=BEFORE_LAYOUT)),
        Pass("optimize layout", partial(optimize_layout, fixed=_needs_its_axes)),
        Pass("lift windows to 2-D", partial(rewrite, rule=windows.AFTER_LAYOUT)),
        Pass("cleanup", cleanup),
        Pass("legalize", fit),
        Pass("cleanup after legalize", cleanup),
        Pass("fuse activations", partial(fuse_activations, accepts=lambda node, _: node.op in _WITH_ACTIVATION)),
        Pass("legalize after fusing", fit),
        Pass("guard empty operands", if_changed(empty.guard_empty_operands, fit)),
        Pass("isolate outputs", isolate_outputs),
        Pass("restore output scales", partial(quantization.restore_output_scales, scales=output_scales)),
    ]
    run_passes(graph, passes)


def write(model: Model, path: Path, options: WriteOptions) -> FileFacts:
    graph = model.graph
    serializer = CircleSerializer(graph)
    serializer.metadata = entries_of(model)
    serializer.write(CircleEmitter(TARGET).subgraph(graph), path)
    return FileFacts(serializer.operator_count)


def _needs_its_axes(node: Node) -> bool:
    return node.op in ("softmax", "resize") and TARGET.has_kernel(node)
