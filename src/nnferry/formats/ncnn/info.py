"""An ncnn model's interface and weight storage."""

from __future__ import annotations

from pathlib import Path
from urllib.parse import unquote

from nnferry.errors import InvalidModelError
from nnferry.formats.info import ModelInfo, Slot
from nnferry.formats.ncnn.param import Line, read_ends, read_lines

_FINEST_FIRST = ("fp16", "w8", "int8")


def read_info(path: Path) -> ModelInfo:
    lines = read_lines(path)
    inputs = {name: Slot(end.dtype, end.shape) for name, end in read_ends(lines, "input").items()}
    if not (weights := path.with_suffix(".bin")).is_file():
        raise InvalidModelError(f"its weights, {weights.name}, are not beside it")
    outputs = list(read_ends(lines, "output"))
    aliases = {name: unquote(name) for name in (*inputs, *outputs)}
    return ModelInfo(inputs, outputs, count_operators(lines), _compression(lines), aliases)


def count_operators(lines: list[Line]) -> int:
    return sum(line.type not in ("Input", "MemoryData", "Split", "Noop") for line in lines)


def _compression(lines: list[Line]) -> str | None:
    """NAME.bin has no index, so this goes by the mark in the name of each layer that holds compressed weights."""
    marks = {line.name.rpartition("~")[2] for line in lines}
    return next((mode for mode in reversed(_FINEST_FIRST) if mode in marks), None)
