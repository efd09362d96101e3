"""Read a checkpoint as transformers means it, without transformers and without running anything in the folder."""

from __future__ import annotations

from pathlib import Path

from nnferry.errors import UnsupportedError, UsageError
from nnferry.formats.huggingface.reader.checkpoint import Checkpoint
from nnferry.formats.huggingface.reader.config import read_config
from nnferry.formats.huggingface.reader.description import describe
from nnferry.formats.huggingface.reader.families import FAMILIES
from nnferry.formats.huggingface.reader.graph import build_graph
from nnferry.formats.huggingface.reader.language import read_language
from nnferry.ir import Model
from nnferry.options import ReadOptions


def operators() -> list[str]:
    """A checkpoint has no operators, but a `model_type`."""
    return sorted(FAMILIES)


def read(path: Path, options: ReadOptions) -> Model:
    if not path.is_dir():
        raise UnsupportedError(f"{path} holds only weights. Give the checkpoint's folder, which has config.json too")
    if options.weights or options.signature:
        raise UsageError("--weights and --signature do not apply to a checkpoint")
    config = read_config(path)
    decoder = describe(config)
    graph = build_graph(decoder, Checkpoint(path), options)
    language = read_language(path, config, decoder)
    for note in config.finish():
        graph.note(note)
    return Model([graph], language=language)
