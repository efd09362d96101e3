"""Read a Circle model: TFLite's operators, and a few of its own."""

from __future__ import annotations

from pathlib import Path

from nnferry.formats.circle.reader.table import CIRCLE
from nnferry.formats.tflite import reader as tflite
from nnferry.ir import Model
from nnferry.options import ReadOptions


def operators() -> list[str]:
    return CIRCLE.operators()


def read(path: Path, options: ReadOptions) -> Model:
    return tflite.read(path, options, CIRCLE)
