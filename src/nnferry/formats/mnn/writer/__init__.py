"""Write MNN files, for runtimes from 3.0."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

from nnferry.backend.gaps import avoiding
from nnferry.backend.half import prepare_for_half_precision
from nnferry.backend.int8.fake_quantize import prepare_quantized
from nnferry.backend.legalize import legalize
from nnferry.backend.retype import compute_in_float32
from nnferry.backend.rules.activations import fuse_activations
from nnferry.formats.base import FileFacts
from nnferry.formats.mnn import HALF_PRECISION
from nnferry.formats.mnn.metadata import metadata_fields
from nnferry.formats.mnn.writer import quantization, releases
from nnferry.formats.mnn.writer.emitter import Emitter, Net
from nnferry.formats.mnn.writer.ops.activations import APPROXIMATIONS
from nnferry.formats.mnn.writer.ops.control import note_control_flow
from nnferry.formats.mnn.writer.quant_support import QUANTIZATION
from nnferry.formats.mnn.writer.rules import packing, scaling
from nnferry.formats.mnn.writer.session import note_module_api
from nnferry.formats.mnn.writer.storage_types import check_wide_constants, note_narrowing
from nnferry.formats.mnn.writer.target import TARGET
from nnferry.ir import Graph, Model, Node
from nnferry.options import WriteOptions
from nnferry.passes.cleanup import cleanup
from nnferry.passes.dynamic_layers import has_dynamic_layers
from nnferry.passes.rewrite import Rule, Rules, first_of, rewrite
from nnferry.passes.sequence import Pass, run_passes

__all__ = ["QUANTIZATION", "TARGET", "lower", "write"]


def lower(graph: Graph, options: WriteOptions) -> None:
    first_rules = Rules(quantization.RULES, APPROXIMATIONS) if options.approximate else quantization.RULES

    def fit(rules: Rule) -> Callable[[Graph], None]:
        return partial(
            legalize, target=TARGET, extra=first_of([*avoiding(releases.GAPS, options.oldest_runtime), rules])
        )

    passes = [
        Pass("check wide constants", check_wide_constants),
        Pass("note narrowing", note_narrowing),
        Pass("compute in float32", partial(compute_in_float32, runtime="MNN")),
        Pass("prepare for half precision", partial(prepare_for_half_precision, half=HALF_PRECISION)),
        Pass("prepare quantization", partial(prepare_quantized, runtime="MNN")),
        Pass("legalize", fit(first_rules)),
        Pass("keep tensors packed", partial(rewrite, rule=packing.RULES)),
        Pass("cleanup", cleanup),
        Pass("legalize after cleanup", fit(quantization.RULES)),
        Pass("fuse scales", partial(rewrite, rule=scaling.RULES)),
        Pass("fuse activations", partial(fuse_activations, accepts=_applies_activation)),
        Pass("finish quantization", partial(quantization.finish, oldest=options.oldest_runtime)),
        Pass("note the Module API", note_module_api),
        Pass("note control flow", note_control_flow),
    ]
    run_passes(graph, passes)


def _applies_activation(node: Node, activation: str) -> bool:
    """A sum's ReLU turns -inf into NaN, so it is used only for a residual connection."""
    if node.op == "add" and activation == "relu":
        x, y = node.operands
        return x.shape == y.shape and any(value.made_by("conv", "fake_quantize") for value in (x, y))
    return node.op in ("conv", "conv_transpose")


def write(model: Model, path: Path, options: WriteOptions) -> FileFacts:
    count = write_net(Net(TARGET, model.graph), model, path, options.external_weights)
    return FileFacts(count, releases.oldest_release(model.graph))


def write_net(net: Net, model: Model, path: Path, external_weights: bool) -> int:
    """Gives the number of operators."""
    graph = model.graph
    out = Emitter(net, graph)
    out.emit_graph()
    if low_memory := has_dynamic_layers(graph):
        graph.note("load it with memory=low (Memory_Low) to run on integers; otherwise it computes in float")
    tables = {
        **metadata_fields(model.metadata, low_memory),
        "sourceType": "ONNX",  # makes the runtime report NCHW as the model's layout
        "oplists": out.ops,
        "tensorName": out.finish(),
        "extraTensorDescribe": quantization.describe_tensors(out, graph),
        "outputName": graph.output_names,
        "subgraphs": net.subgraphs or None,
    }
    net.storage.write(tables, path, external_weights)
    lists = [out.ops, *(subgraph["nodes"] for subgraph in net.subgraphs)]
    return sum(operator["type"] not in ("Input", "Const") for operators in lists for operator in operators)
