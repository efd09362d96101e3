"""A TFLite file's interface and weight storage."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from nnferry.formats.info import ModelInfo, as_list, coarsest, picked, slot
from nnferry.formats.tflite.schema import SCHEMA
from nnferry.wire.flat_reader import read_root
from nnferry.wire.flat_schema import Schema
from nnferry.wire.mapped import map_file


def read_info(path: Path, schema: Schema = SCHEMA, signature: str | None = None) -> ModelInfo:
    model = read_root(schema, map_file(path))
    graphs = as_list(model.subgraphs)
    if not graphs:
        return ModelInfo({}, [], 0, None)
    places = {each.signature_key: each.subgraph_index for each in as_list(model.signature_defs)}
    signature = signature if len(places) > 1 and places.get(signature, len(graphs)) < len(graphs) else None
    main = graphs[place := places[signature] if signature else 0]
    tensors, operators = as_list(main.tensors), as_list(main.operators)
    inputs = {
        tensor.name or "": slot(tensor.type, as_list(tensor.shape_signature) or as_list(tensor.shape))
        for tensor in picked(tensors, main.inputs)
    }

    def is_coarse(tensor: Any) -> bool:
        return tensor.type == "FLOAT16" or (tensor.quantization is not None and tensor.quantization.scale is not None)

    is_int8 = any(is_coarse(t) and t.type != "FLOAT16" for op in operators for t in picked(tensors, op.outputs))
    stored = [tensor.type for graph in graphs for tensor in as_list(graph.tensors) if is_coarse(tensor)]
    outputs = [tensor.name or "" for tensor in picked(tensors, main.outputs)]
    aliases = {
        tensor.name: entry.name
        for each in as_list(model.signature_defs)
        if each.subgraph_index == place
        for entry in as_list(each.inputs) + as_list(each.outputs)
        for tensor in picked(tensors, [entry.tensor_index])
    }
    return ModelInfo(inputs, outputs, len(operators), coarsest(is_int8, stored), aliases, signature)
