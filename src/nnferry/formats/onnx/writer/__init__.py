"""Write ONNX that passes the checker and that ONNX Runtime computes correctly."""

from __future__ import annotations

from pathlib import Path

from nnferry.backend.legalize import legalize
from nnferry.backend.naming import separate_outputs
from nnferry.formats.onnx.writer import ops, quantization  # noqa: F401
from nnferry.formats.onnx.writer.emitter import Emitter
from nnferry.formats.onnx.writer.ops import TARGET
from nnferry.formats.onnx.writer.quant_support import QUANTIZATION
from nnferry.formats.onnx.writer.serialize import ModelFile
from nnferry.ir import Graph, Model, Node
from nnferry.options import WriteOptions
from nnferry.passes.cleanup import cleanup
from nnferry.passes.layout import optimize_layout

__all__ = ["QUANTIZATION", "TARGET", "lower", "write"]


def lower(graph: Graph, options: WriteOptions) -> None:
    settled = _transposes(graph)
    legalize(graph, TARGET, quantization.APPROXIMATE if options.approximate else quantization.EXACT)
    if _transposes(graph) - settled:
        optimize_layout(graph, fixed=_needs_its_layout)
    cleanup(graph)
    legalize(graph, TARGET)
    separate_outputs(graph)


def _transposes(graph: Graph) -> set[Node]:
    return {node for node in graph.all_nodes() if node.op == "transpose"}


def _needs_its_layout(node: Node) -> bool:
    return node.op in ("layer_norm", "resize")


def write(model: Model, path: Path, options: WriteOptions) -> int:
    graph = model.graph
    file = ModelFile(graph)
    Emitter(file, file.model.graph, TARGET.emit).main_graph(graph)
    file.save(path, external_weights=options.external_weights)
    return file.node_count
