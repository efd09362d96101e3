"""An ONNX file's interface and weight storage."""

from __future__ import annotations

from pathlib import Path

from nnferry.formats.info import ModelInfo, coarsest, slot
from nnferry.formats.onnx.schema import SCHEMA
from nnferry.wire.mapped import map_file
from nnferry.wire.proto_read import parse_binary


def read_info(path: Path) -> ModelInfo:
    graph = parse_binary(SCHEMA, "ModelProto", map_file(path), str(path)).root.graph
    type_names = {number: name for name, number in SCHEMA.enum("DataType").items()}
    constants = {tensor.name: type_names.get(tensor.data_type, "") for tensor in graph.initializer}
    inputs = {}
    for value in graph.input:
        if value.name not in constants:
            kind = value.type.tensor_type
            sizes = [size.dim_value if size.HasField("dim_value") else -1 for size in kind.shape.dim]
            inputs[value.name] = slot(type_names.get(kind.elem_type, ""), sizes if kind.HasField("shape") else None)
    widened = [
        constants.get(node.input[0], "")
        for node in graph.node
        if node.input and (node.op_type == "DequantizeLinear" or constants.get(node.input[0]) == "FLOAT16")
    ]
    is_int8 = any(node.op_type.endswith("QuantizeLinear") or node.op_type.startswith("QLinear") for node in graph.node)
    return ModelInfo(inputs, [value.name for value in graph.output], len(graph.node), coarsest(is_int8, widened))
