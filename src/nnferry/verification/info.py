"""A converted file's interface and weight storage, taken from its tables alone, whatever operators it uses."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nnferry.formats.circle.schema import SCHEMA as CIRCLE
from nnferry.formats.mnn.schema import SCHEMA as MNN
from nnferry.formats.onnx.schema import SCHEMA as ONNX
from nnferry.formats.tflite.schema import SCHEMA as TFLITE
from nnferry.source import naming
from nnferry.wire.flat_reader import read_root
from nnferry.wire.mapped import map_file
from nnferry.wire.proto_read import parse_binary

_NUMPY_NAMES = {"float": "float32", "double": "float64", "half": "float16"}


@dataclass(frozen=True)
class Slot:
    dtype: str
    shape: tuple[int | None, ...] | None  # None for a dynamic size, or for an unknown rank


@dataclass(frozen=True)
class ModelInfo:
    inputs: dict[str, Slot]
    outputs: list[str]
    ops: int
    compression: str | None  # "fp16", "w8", "w4" or "int8"
    aliases: dict[str, str] = field(default_factory=dict)  # what a TFLite signature calls each tensor


def read_info(path: Path, format: str) -> ModelInfo:
    with naming(path):
        data = map_file(path)
        if format == "onnx":
            return _onnx(parse_binary(ONNX, "ModelProto", data, str(path)).root.graph)
        if format == "mnn":
            return _mnn(read_root(MNN, data))
        return _tflite(read_root(CIRCLE if format == "circle" else TFLITE, data))


def _slot(type_name: str, sizes: Iterable[int] | None) -> Slot:
    dtype = type_name.lower().removeprefix("dt_")
    shape = None if sizes is None else tuple(None if size < 0 else size for size in sizes)
    return Slot(_NUMPY_NAMES.get(dtype, dtype), shape)


def _listed(vector: Any) -> list[Any]:
    return [] if vector is None else vector.tolist() if hasattr(vector, "tolist") else list(vector)


def _picked(items: list[Any], indices: Any) -> list[Any]:
    return [items[index] for index in _listed(indices) if 0 <= index < len(items)]


def _coarsest(is_int8: bool, weight_types: Iterable[str]) -> str | None:
    kinds = set(weight_types)
    if kinds & {"INT4", "UINT4"}:
        return "w4"
    return "int8" if is_int8 else "w8" if kinds & {"INT8", "UINT8"} else "fp16" if "FLOAT16" in kinds else None


def _onnx(graph: Any) -> ModelInfo:
    type_names = {number: name for name, number in ONNX.enum("DataType").items()}
    constants = {tensor.name: type_names.get(tensor.data_type, "") for tensor in graph.initializer}
    inputs = {}
    for value in graph.input:
        if value.name not in constants:
            kind = value.type.tensor_type
            sizes = [size.dim_value if size.HasField("dim_value") else -1 for size in kind.shape.dim]
            inputs[value.name] = _slot(type_names.get(kind.elem_type, ""), sizes if kind.HasField("shape") else None)
    widened = [
        constants.get(node.input[0], "")
        for node in graph.node
        if node.input and (node.op_type == "DequantizeLinear" or constants.get(node.input[0]) == "FLOAT16")
    ]
    is_int8 = any(node.op_type.endswith("QuantizeLinear") or node.op_type.startswith("QLinear") for node in graph.node)
    return ModelInfo(inputs, [value.name for value in graph.output], len(graph.node), _coarsest(is_int8, widened))


def _tflite(model: Any) -> ModelInfo:
    graphs = _listed(model.subgraphs)
    if not graphs:
        return ModelInfo({}, [], 0, None)
    tensors, operators = _listed(graphs[0].tensors), _listed(graphs[0].operators)
    inputs = {
        tensor.name or "": _slot(tensor.type, _listed(tensor.shape_signature) or _listed(tensor.shape))
        for tensor in _picked(tensors, graphs[0].inputs)
    }

    def is_coarse(tensor: Any) -> bool:
        return tensor.type == "FLOAT16" or (tensor.quantization is not None and tensor.quantization.scale is not None)

    is_int8 = any(is_coarse(t) and t.type != "FLOAT16" for op in operators for t in _picked(tensors, op.outputs))
    stored = [tensor.type for graph in graphs for tensor in _listed(graph.tensors) if is_coarse(tensor)]
    outputs = [tensor.name or "" for tensor in _picked(tensors, graphs[0].outputs)]
    aliases = {
        tensor.name: entry.name
        for signature in _listed(model.signature_defs)
        if signature.subgraph_index == 0
        for entry in _listed(signature.inputs) + _listed(signature.outputs)
        for tensor in _picked(tensors, [entry.tensor_index])
    }
    return ModelInfo(inputs, outputs, len(operators), _coarsest(is_int8, stored), aliases)


def _mnn(net: Any) -> ModelInfo:
    ops, names = _listed(net.oplists), _listed(net.tensorName)
    inputs = {
        name: _slot(op.main.dtype, _listed(op.main.dims) or None)
        for op in ops
        if op.main_type == "Input"
        for name in _picked(names, op.outputIndexes)
    }
    computed = [op for op in ops if op.type not in ("Input", "Const")]
    consumed = {name for op in ops for name in _picked(names, op.inputIndexes)}
    results = [name for op in computed for name in _picked(names, op.outputIndexes) if name not in consumed]
    everywhere = ops + [op for graph in _listed(net.subgraphs) for op in _listed(graph.nodes)]
    packed = [op.main.quanParameter for op in everywhere if op.main_type == "Convolution2D"]
    stored = [_mnn_weight_type(weights) for weights in packed if weights is not None]
    stored += ["FLOAT16" for op in everywhere if op.main_type == "Blob" and op.main.dataType == "DT_HALF"]
    is_int8 = any(entry.quantInfo is not None for entry in _listed(net.extraTensorDescribe))
    return ModelInfo(inputs, _listed(net.outputName) or results, len(computed), _coarsest(is_int8, stored))


def _mnn_weight_type(weights: Any) -> str:
    if weights.type == 3:
        return "FLOAT16"
    return "INT4" if 0 < weights.aMaxOrBits <= 4 or -8 <= weights.aMin < 0 else "INT8"
