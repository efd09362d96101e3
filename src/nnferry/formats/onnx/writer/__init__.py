"""Write ONNX that passes the checker and that ONNX Runtime computes correctly."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from nnferry.backend.legalize import legalize
from nnferry.backend.naming import separate_outputs
from nnferry.formats.base import FileFacts
from nnferry.formats.onnx.writer import quantization
from nnferry.formats.onnx.writer.dynamic import form_integer_products
from nnferry.formats.onnx.writer.emitter import Emitter
from nnferry.formats.onnx.writer.quant_support import QUANTIZATION
from nnferry.formats.onnx.writer.serialize import ModelFile
from nnferry.formats.onnx.writer.target import TARGET
from nnferry.ir import Graph, Model, Node
from nnferry.options import WriteOptions
from nnferry.passes.cleanup import cleanup
from nnferry.passes.layout import optimize_layout
from nnferry.passes.rewrite import Rules
from nnferry.passes.sequence import Pass, if_changed, run_passes

__all__ = ["QUANTIZATION", "TARGET", "lower", "write"]


def lower(graph: Graph, options: WriteOptions) -> None:
    first_rules = quantization.APPROXIMATE if options.approximate else quantization.EXACT
    first_legalize = partial(_legalize_adds_transposes, extra=first_rules)
    passes = [
        Pass("form integer products", form_integer_products),
        Pass("legalize", if_changed(first_legalize, partial(optimize_layout, fixed=_needs_its_layout))),
        Pass("cleanup", cleanup),
        Pass("legalize after cleanup", partial(legalize, target=TARGET)),
        Pass("separate outputs", separate_outputs),
    ]
    run_passes(graph, passes)


def _legalize_adds_transposes(graph: Graph, extra: Rules) -> bool:
    """Legalise, and tell whether that left transposes which the layout pass has not seen."""
    settled = _transposes(graph)
    legalize(graph, TARGET, extra)
    return bool(_transposes(graph) - settled)


def _transposes(graph: Graph) -> set[Node]:
    return {node for node in graph.all_nodes() if node.op == "transpose"}


def _needs_its_layout(node: Node) -> bool:
    return node.op in ("layer_norm", "resize")


def write(model: Model, path: Path, options: WriteOptions) -> FileFacts:
    graph = model.graph
    file = ModelFile(graph)
    for key, text in model.metadata.items():
        file.model.metadata_props.add(key=key, value=text)
    Emitter(file, file.model.graph, TARGET.emit).main_graph(graph)
    file.save(path, external_weights=options.external_weights)
    return FileFacts(file.node_count)
