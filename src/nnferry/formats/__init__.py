"""One package per file format. Only the reader and the writer in use get imported.

A source format has `reader.py`, and a target format has `writer.py`, with the members below.
"""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast

from nnferry.errors import UsageError

if TYPE_CHECKING:
    from nnferry.backend.legalize import Target
    from nnferry.ir import Graph
    from nnferry.options import ReadOptions, WriteOptions

SOURCES = ("onnx", "torch", "tensorflow", "tflite", "circle", "caffe", "mnn")
TARGETS = ("mnn", "tflite", "circle", "onnx")


class Reader(Protocol):
    def read(self, path: Path, options: ReadOptions) -> Graph:
        """The model, with named inputs and outputs. Sets `metadata["source_ops"]` to its own operator count."""

    def operators(self) -> list[str]:
        """The source operators that can be read."""


class Writer(Protocol):
    TARGET: Target[Any]

    def lower(self, graph: Graph, options: WriteOptions) -> None:
        """Rewrite the graph into nodes that the runtime computes correctly, or refuse."""

    def write(self, graph: Graph, path: Path, options: WriteOptions) -> int:
        """Write a lowered graph and count its operators. A side file's name starts with the file's own."""


def reader_for(name: str) -> Reader:
    return cast(Reader, importlib.import_module(f"{__name__}.{name}.reader"))


def writer_for(name: str) -> Writer:
    return cast(Writer, importlib.import_module(f"{__name__}.{name}.writer"))


def target_format(path: Path) -> str:
    name = path.suffix[1:].lower()
    if name not in TARGETS:
        raise UsageError(f"{path}: the output's name must end in {', '.join('.' + target for target in TARGETS)}")
    return name
