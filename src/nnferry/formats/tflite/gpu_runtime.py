"""LiteRT's GPU accelerator, in float32. What it declines runs on the CPU, as in an app."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nnferry.formats.runtime import Request, Runner
from nnferry.formats.tflite.schema import SCHEMA
from nnferry.formats.tflite.writer.emitter import Operator, Subgraph
from nnferry.formats.tflite.writer.serialize import Serializer
from nnferry.ir import FLOAT32, TensorType, Value
from nnferry.ir.types import Array, Tensors

_BOUND_TYPES = ("float32", "float16", "int32", "int8", "uint8", "bool")


def load(request: Request) -> Runner:
    inputs, outputs = _ends(request.path)
    net = _compiled(request.path, with_cpu=True)

    def run(feeds: Mapping[str, Array]) -> Tensors:
        given, results = net.create_input_buffers(0), net.create_output_buffers(0)
        for buffer, slot in zip(given, inputs, strict=True):
            buffer.write(np.array(feeds[slot["name"]], slot["dtype"], order="C"))
        net.run_by_index(0, given, results)
        return {
            slot["name"]: buffer.read(math.prod(slot["shape"].tolist()), slot["dtype"]).reshape(slot["shape"])
            for buffer, slot in zip(results, outputs, strict=True)
        }

    return run


def obstacle(request: Request) -> str:
    inputs, outputs = _ends(request.path)
    for slot in (*inputs, *outputs):
        if -1 in slot["shape_signature"]:
            return f"{slot['name']} has a dynamic size"
        if (name := np.dtype(slot["dtype"]).name) not in _BOUND_TYPES:
            return f"its Python binding cannot pass {name}"
    return "" if _has_gpu() else "it finds no GPU on this machine"


def _ends(path: Path) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    from ai_edge_litert.interpreter import Interpreter

    net = Interpreter(model_path=str(path))
    return net.get_input_details(), net.get_output_details()


def _compiled(path: Path, with_cpu: bool) -> Any:
    from ai_edge_litert.compiled_model import CompiledModel
    from ai_edge_litert.options import GpuOptions, HardwareAccelerator, Options

    hardware = HardwareAccelerator.GPU | HardwareAccelerator.CPU if with_cpu else HardwareAccelerator.GPU
    return CompiledModel.from_file(str(path), options=Options(hardware, gpu_options=GpuOptions(enforce_f32=True)))


def _has_gpu() -> bool:
    """It fails alike for want of a GPU and for a bad file, so it is tried on a file that cannot be at fault."""
    x, y = (Value(TensorType(FLOAT32, (1, 1, 1, 4))) for _ in range(2))
    with tempfile.TemporaryDirectory(prefix="nnferry-") as folder:
        path = Path(folder) / "relu.tflite"
        Serializer(SCHEMA, {x: "x", y: "y"}, lambda size: 1).write(
            Subgraph([x], [y], [Operator("RELU", [x], [y], {})]), path
        )
        try:
            _compiled(path, with_cpu=False)
        except RuntimeError:
            return False
    return True
