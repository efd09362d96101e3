"""From a source file to a target file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nnferry.formats import reader_for, target_format, writer_for
from nnferry.formats.detect import detect_format
from nnferry.ir import Graph
from nnferry.options import InputSpec, ReadOptions, WriteOptions
from nnferry.passes.optimize import optimize


def read_options(
    inputs: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    weights: str | Path | None = None,
    signature: str | None = None,
) -> ReadOptions:
    specs = {name: InputSpec.parse(name, spec) for name, spec in (inputs or {}).items()}
    return ReadOptions(specs, tuple(outputs or ()), Path(weights) if weights else None, signature)


def read_model(path: Path, options: ReadOptions) -> Graph:
    return reader_for(detect_format(path)).read(path, options)


def write_model(graph: Graph, path: Path, options: WriteOptions) -> int:
    writer = writer_for(target_format(path))
    optimize(graph)
    writer.lower(graph, options)
    return writer.write(graph, path, options)


def convert(
    source: str | Path,
    target: str | Path,
    *,
    inputs: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    weights: str | Path | None = None,
) -> None:
    specs = {name: InputSpec.parse(name, spec) for name, spec in (inputs or {}).items()}
    options = ReadOptions(specs, tuple(outputs or ()), Path(weights) if weights else None)
    write_model(read_model(Path(source), options), Path(target), WriteOptions())
