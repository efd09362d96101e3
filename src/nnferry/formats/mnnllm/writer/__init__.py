"""Write the folder: the graph and its weights, the tokenizer, and the two files of settings."""

from __future__ import annotations

import json
from functools import partial
from pathlib import Path

from nnferry.backend.decoder import language_of
from nnferry.backend.legalize import legalize
from nnferry.backend.quant_support import QuantSupport, Scheme, Weight
from nnferry.backend.target import Kernels, Target
from nnferry.formats.base import FileFacts
from nnferry.formats.mnn import writer as mnn
from nnferry.formats.mnn.writer import quantization
from nnferry.formats.mnn.writer.emitter import Net
from nnferry.formats.mnn.writer.ops.activations import APPROXIMATIONS
from nnferry.formats.mnnllm.writer import operators
from nnferry.formats.mnnllm.writer.embeddings import store_table
from nnferry.formats.mnnllm.writer.graph import bind_to_engine
from nnferry.formats.mnnllm.writer.tokenizer import encode_tokenizer
from nnferry.ir import Graph, Model
from nnferry.options import WEIGHT_MODES, QuantizeOptions, WriteOptions
from nnferry.passes.rewrite import Rules
from nnferry.passes.sequence import Pass, run_passes
from nnferry.passes.simplify import simplify

TARGET = Target("MNN's LLM engine", mnn.TARGET.rules, Kernels(operators.KERNELS, mnn.TARGET.kernels))

_RELEASE = (3, 6, 1)
_BLOCKS = (64, 32, 128)  # the first that divides a row. Its kernels are quickest on these
_WIDE_BLOCKS = (128, 192, 64, 32)


def _scheme_for(weight: Weight, bits: int, options: QuantizeOptions) -> Scheme:
    bits = bits if weight.kind != "table" else 4 if bits <= 4 else 8  # a lookup decodes no others
    wanted = [] if options.block_size is None else [options.block_size]
    sizes = () if wanted == [0] else (*wanted, *(_WIDE_BLOCKS if bits == 8 else _BLOCKS))
    block = next((size for size in sizes if weight.shape[1] % size == 0), None)
    return Scheme(bits, 0, block, bool(options.symmetric), half_scales=True, has_offsets=True)


QUANTIZATION = QuantSupport(modes=("fp16", *WEIGHT_MODES), scheme_for=_scheme_for, reads_tables=True)


def lower(graph: Graph, options: WriteOptions) -> None:
    rules = Rules(quantization.RULES, APPROXIMATIONS) if options.approximate else quantization.RULES
    passes = [
        Pass("bind to the engine", bind_to_engine),
        Pass("simplify", simplify),
        Pass("legalize", partial(legalize, target=TARGET, extra=rules)),
    ]
    run_passes(graph, passes)


def write(model: Model, path: Path, options: WriteOptions) -> FileFacts:
    graph = model.graph
    language, tokenizer = language_of(model)
    vocabulary = encode_tokenizer(language, tokenizer, graph)
    path.mkdir()
    (path / "tokenizer.mtok").write_bytes(vocabulary)

    net = Net(TARGET, graph)
    net.storage.has_half_scales = True
    count = mnn.write_net(net, model, path / "llm.mnn", external_weights=True)
    facts = {
        "producer": "nnferry",
        "hidden_size": graph.inputs[0].shape[-1],
        "layer_nums": sum(node.op == operators.attention.name for node in graph),
        "max_position_embeddings": language.context,
        "attention_mask": "float",
        "tie_embeddings": store_table(graph, net.storage, path / "llm.mnn.weight"),
    }
    windows = {node.attributes()["window"] for node in graph if node.op == operators.attention.name} - {None}
    facts |= {"attention_type": "mix", "sliding_window": windows.pop()} if windows else {}
    settings = {"llm_model": "llm.mnn", "llm_weight": "llm.mnn.weight", "tokenizer_file": "tokenizer.mtok"}
    for name, content in (("llm_config.json", facts), ("config.json", settings)):
        (path / name).write_text(json.dumps(content, indent=2) + "\n")
    return FileFacts(count, _RELEASE)
