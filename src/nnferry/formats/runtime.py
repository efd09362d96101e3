"""One file per runtime, each with `load(request) -> Runner`. A runtime is imported only when a model is loaded.

A runner takes arrays by input name and gives arrays by output name. Any exception means that the runtime cannot do
what was asked. A runtime that can show inner tensors also has `tensor_names(request) -> list[str]`.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from nnferry.ir.types import Array

Tensors: TypeAlias = "dict[str, Array]"
Runner: TypeAlias = "Callable[[Mapping[str, Array]], Tensors]"


@dataclass(frozen=True)
class Request:
    """A model to load. Inputs and outputs go by nnferry's names for them, in order, and may be inner tensors."""

    format: str
    path: Path
    inputs: tuple[str, ...]
    outputs: tuple[str, ...] = ()  # empty means the file's own
    weights: Path | None = None
    signature: str | None = None
    plain_kernels: bool = False  # do without the runtime's fast kernels that round coarsely
    is_source: bool = False  # its outputs must come out as our reader sees them


@dataclass(frozen=True)
class Runtime:
    title: str
    module: str
    extra: str

    @property
    def is_installed(self) -> bool:
        return importlib.util.find_spec(self.module) is not None

    @property
    def install_command(self) -> str:
        return f'pip install "nnferry[{self.extra}]"'


RUNTIMES = {
    "mnn": Runtime("MNN", "MNN", "verify"),
    "tflite": Runtime("LiteRT", "ai_edge_litert", "verify"),
    "onnx": Runtime("ONNX Runtime", "onnxruntime", "verify"),
    "circle": Runtime("onert", "onert", "circle"),
    "torch": Runtime("PyTorch", "torch", "torch"),
    "tensorflow": Runtime("TensorFlow", "tensorflow", "tensorflow"),
    "caffe": Runtime("OpenCV", "cv2", "caffe"),
}


def load(request: Request) -> Runner:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    runner: Runner = importlib.import_module(f"nnferry.formats.{request.format}.runtime").load(request)
    return runner


def tensor_names(request: Request) -> list[str]:
    """The computed tensors that can be asked for as outputs; none if the runtime shows only the model's own."""
    lister = getattr(importlib.import_module(f"nnferry.formats.{request.format}.runtime"), "tensor_names", None)
    return list(lister(request)) if lister else []
