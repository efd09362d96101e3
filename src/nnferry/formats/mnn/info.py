"""An MNN file's interface and weight storage."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from nnferry.formats.info import ModelInfo, as_list, coarsest, picked, slot
from nnferry.formats.mnn.schema import SCHEMA
from nnferry.wire.flat_reader import read_root
from nnferry.wire.mapped import map_file


def read_info(path: Path) -> ModelInfo:
    net = read_root(SCHEMA, map_file(path))
    ops, names = as_list(net.oplists), as_list(net.tensorName)
    inputs = {
        name: slot(op.main.dtype, as_list(op.main.dims) or None)
        for op in ops
        if op.main_type == "Input"
        for name in picked(names, op.outputIndexes)
    }
    computed = [op for op in ops if op.type not in ("Input", "Const")]
    consumed = {name for op in ops for name in picked(names, op.inputIndexes)}
    results = [
        name for op in ops if op.type != "Input" for name in picked(names, op.outputIndexes) if name not in consumed
    ]
    everywhere = ops + [op for graph in as_list(net.subgraphs) for op in as_list(graph.nodes)]
    packed = [op.main.quanParameter for op in everywhere if op.main_type == "Convolution2D"]
    stored = [_weight_type(weights) for weights in packed if weights is not None]
    blobs = [op.main for op in everywhere if op.main_type == "Blob"]
    stored += ["FLOAT16" for blob in blobs if blob.dataType == "DT_HALF"]
    stored += ["INT8" for blob in blobs if blob.dataType == "DT_INT8" and len(as_list(blob.dims)) > 1]
    is_int8 = any(entry.quantInfo is not None for entry in as_list(net.extraTensorDescribe))
    return ModelInfo(inputs, as_list(net.outputName) or results, len(computed), coarsest(is_int8, stored))


def _weight_type(weights: Any) -> str:
    if weights.type == 3:
        return "FLOAT16"
    return "INT4" if 0 < weights.aMaxOrBits <= 4 or -8 <= weights.aMin < 0 else "INT8"
