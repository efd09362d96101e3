"""The formats. Each is one package, and one entry in these lists, whose order is the one that users see."""

from __future__ import annotations

from pathlib import Path

from nnferry.errors import UsageError
from nnferry.formats import (
    caffe,
    circle,
    huggingface,
    keras,
    litertlm,
    mnn,
    mnnllm,
    ncnn,
    onnx,
    tensorflow,
    tflite,
    torch,
)
from nnferry.formats.base import Format

SOURCES = [
    onnx.FORMAT,
    torch.FORMAT,
    tensorflow.FORMAT,
    tflite.FORMAT,
    circle.FORMAT,
    caffe.FORMAT,
    mnn.FORMAT,
    huggingface.FORMAT,
]
EXPORTED = [keras.FORMAT]  # sources that their framework first turns into one of those
TARGETS = [mnn.FORMAT, tflite.FORMAT, circle.FORMAT, onnx.FORMAT, ncnn.FORMAT]
ENGINES = [mnnllm.FORMAT, litertlm.FORMAT]  # targets that take only language models


def register(format: Format, *, source: bool = False, target: bool = False) -> None:
    """Add a format whose package lies outside nnferry."""
    for other in known_formats():
        if other.name == format.name or other.suffix == format.suffix:
            raise UsageError(f"{format.title} takes the name or the suffix of {other.title}")
    if source:
        SOURCES.append(format)
    if target:
        TARGETS.append(format)


def known_formats() -> list[Format]:
    return [*SOURCES, *EXPORTED, *(format for format in TARGETS if format not in SOURCES), *ENGINES]


def format_named(name: str) -> Format:
    return {format.name: format for format in known_formats()}[name]


def target_format(path: Path) -> Format:
    for format in (*TARGETS, *ENGINES):
        if format.suffix == path.suffix.lower():
            return format
    raise UsageError(
        f"{path}: the output's name must end in {', '.join(format.suffix for format in (*TARGETS, *ENGINES))}"
    )


def profiles() -> list[str]:
    return list(dict.fromkeys(profile for format in TARGETS for profile in format.profiles))


def source_titles(conjunction: str) -> str:
    return _listed([format.title for format in (*SOURCES, *EXPORTED)], conjunction)


def target_suffixes(conjunction: str) -> str:
    return _listed([format.suffix for format in (*TARGETS, *ENGINES)], conjunction)


def _listed(words: list[str], conjunction: str) -> str:
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}"
