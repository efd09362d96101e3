"""Write MNN files, for the 3.6 runtime."""

from __future__ import annotations

from pathlib import Path

from nnferry.backend.legalize import legalize
from nnferry.backend.naming import unique_names
from nnferry.backend.retype import retype
from nnferry.backend.rules.activations import fuse_activations
from nnferry.formats.mnn.writer import quantization as quantized
from nnferry.formats.mnn.writer.emitter import TARGET, Emitter, Net
from nnferry.formats.mnn.writer.ops.activations import APPROXIMATIONS
from nnferry.formats.mnn.writer.quant_support import QUANTIZATION
from nnferry.formats.mnn.writer.rules import packing, scaling
from nnferry.formats.mnn.writer.storage_types import check_wide_constants, note_narrowing
from nnferry.ir import FLOAT16, FLOAT32, FLOAT64, OPS, Graph, Model, Node
from nnferry.options import WriteOptions
from nnferry.passes.cleanup import cleanup
from nnferry.passes.rewrite import Rules, rewrite

__all__ = ["QUANTIZATION", "TARGET", "lower", "write"]


def lower(graph: Graph, options: WriteOptions) -> None:
    check_wide_constants(graph)
    note_narrowing(graph)
    for dtype in (FLOAT16, FLOAT64):
        if retype(graph, {dtype: FLOAT32}):
            graph.note(f"MNN holds and computes {dtype.name} tensors as float32")
    quantized.prepare(graph)
    legalize(graph, TARGET, Rules(quantized.RULES, APPROXIMATIONS) if options.approximate else quantized.RULES)
    rewrite(graph, packing.RULES)
    cleanup(graph)
    legalize(graph, TARGET, quantized.RULES)  # tidying makes new nodes, which may need fitting too
    rewrite(graph, scaling.RULES)
    fuse_activations(graph, _applies_activation)
    quantized.finish(graph)


def _applies_activation(node: Node, activation: str) -> bool:
    """A sum's ReLU turns -inf into NaN, so it is used only for a residual connection."""
    if node.op == "add" and activation == "relu":
        return node.input(0).shape == node.input(1).shape and any(
            value.made_by("conv", "fake_quantize") for value in node.inputs
        )
    return node.op in ("conv", "conv_transpose")


def write(model: Model, path: Path, options: WriteOptions) -> int:
    graph = model.graph
    net = Net(unique_names(graph), [node for node in graph.all_nodes() if OPS[node.op].random])
    out = Emitter(net, graph)
    *_, names = out.emit_graph()
    tables = {
        "bizCode": model.metadata.get("biz_code"),
        "sourceType": "ONNX",  # makes the runtime report NCHW as the model's layout
        "oplists": out.ops,
        "tensorName": names,
        "extraTensorDescribe": quantized.describe_tensors(out, graph),
        "outputName": graph.output_names,
        "subgraphs": net.subgraphs or None,
    }
    net.storage.write(tables, path, options.external_weights)
    lists = [out.ops, *(subgraph["nodes"] for subgraph in net.subgraphs)]
    return sum(operator["type"] not in ("Input", "Const") for operators in lists for operator in operators)
