"""A TFLite file's interface and weight storage."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from nnferry.formats.info import ModelInfo, as_list, coarsest, picked, slot
from nnferry.formats.tflite.schema import SCHEMA
from nnferry.wire.flat_reader import read_root
from nnferry.wire.flat_schema import Schema
from nnferry.wire.mapped import map_file


def read_info(path: Path, schema: Schema = SCHEMA) -> ModelInfo:
    model = read_root(schema, map_file(path))
    graphs = as_list(model.subgraphs)
    if not graphs:
        return ModelInfo({}, [], 0, None)
    tensors, operators = as_list(graphs[0].tensors), as_list(graphs[0].operators)
    inputs = {
        tensor.name or "": slot(tensor.type, as_list(tensor.shape_signature) or as_list(tensor.shape))
        for tensor in picked(tensors, graphs[0].inputs)
    }

    def is_coarse(tensor: Any) -> bool:
        return tensor.type == "FLOAT16" or (tensor.quantization is not None and tensor.quantization.scale is not None)

    is_int8 = any(is_coarse(t) and t.type != "FLOAT16" for op in operators for t in picked(tensors, op.outputs))
    stored = [tensor.type for graph in graphs for tensor in as_list(graph.tensors) if is_coarse(tensor)]
    outputs = [tensor.name or "" for tensor in picked(tensors, graphs[0].outputs)]
    aliases = {
        tensor.name: entry.name
        for signature in as_list(model.signature_defs)
        if signature.subgraph_index == 0
        for entry in as_list(signature.inputs) + as_list(signature.outputs)
        for tensor in picked(tensors, [entry.tensor_index])
    }
    return ModelInfo(inputs, outputs, len(operators), coarsest(is_int8, stored), aliases)
