"""A Circle file's interface and weight storage."""

from pathlib import Path

from nnferry.formats.circle.schema import SCHEMA
from nnferry.formats.info import ModelInfo
from nnferry.formats.tflite import info as tflite


def read_info(path: Path) -> ModelInfo:
    return tflite.read_info(path, SCHEMA)
