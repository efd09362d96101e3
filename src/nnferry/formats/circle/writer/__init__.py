"""Write Circle files that onert, Samsung ONE's runtime, computes correctly."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from nnferry.backend.legalize import legalize
from nnferry.backend.rules.activations import fuse_activations
from nnferry.errors import UnsupportedError
from nnferry.formats.circle.writer.emitter import CircleEmitter
from nnferry.formats.circle.writer.interface import check_interface, isolate_outputs, widen_interface
from nnferry.formats.circle.writer.quant_support import QUANTIZATION
from nnferry.formats.circle.writer.rules import empty, narrow_types
from nnferry.formats.circle.writer.serialize import CircleSerializer
from nnferry.formats.circle.writer.target import BEFORE_LAYOUT, TARGET
from nnferry.formats.tflite.writer.rules import windows
from nnferry.ir import Graph, Model, Node
from nnferry.options import WriteOptions
from nnferry.passes.cleanup import cleanup
from nnferry.passes.layout import optimize_layout
from nnferry.passes.rewrite import rewrite

__all__ = ["QUANTIZATION", "TARGET", "lower", "write"]

_WITH_ACTIVATION = ("conv", "linear", "add", "sub", "mul")


def lower(graph: Graph, options: WriteOptions) -> None:
    if options.external_weights:
        raise UnsupportedError("a Circle file cannot have external weights, because onert cannot load them")
    check_interface(graph)
    quantizations = [value.type.quant for value in graph.outputs]
    widen_interface(graph)
    rewrite(graph, narrow_types.RULES)
    rewrite(graph, BEFORE_LAYOUT)
    optimize_layout(graph, fixed=_needs_its_axes)
    rewrite(graph, windows.AFTER_LAYOUT)
    cleanup(graph)
    legalize(graph, TARGET)
    cleanup(graph)
    fuse_activations(graph, accepts=lambda node, activation: node.op in _WITH_ACTIVATION)
    legalize(graph, TARGET)
    if empty.guard_empty_operands(graph):
        legalize(graph, TARGET)
    isolate_outputs(graph)
    for value, params in zip(graph.outputs, quantizations, strict=True):
        value.type = replace(value.type, quant=params)


def write(model: Model, path: Path, options: WriteOptions) -> int:
    graph = model.graph
    serializer = CircleSerializer(graph)
    serializer.write(CircleEmitter(TARGET).subgraph(graph), path)
    return serializer.operator_count


def _needs_its_axes(node: Node) -> bool:
    return node.op in ("softmax", "resize") and TARGET.kernel_for(node) is not None
