"""From the layers that kernels added to those of the file, and writing them."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from nnferry.errors import UnsupportedError
from nnferry.formats.ncnn.param import End, Line, blob_name, param_text
from nnferry.formats.ncnn.writer.fusion import fuse
from nnferry.formats.ncnn.writer.net import Blob, Layer
from nnferry.wire.mapped import release_pages

_FEATURE_MASK = 31
_FULL_PRECISION = 0b10111  # no float16 arithmetic, no float16 or bfloat16 storage, and not on the GPU
_SOURCES = ("Input", "MemoryData")


def finish(layers: Sequence[Layer], outputs: Sequence[Blob]) -> tuple[list[Layer], list[Blob]]:
    """The layers in which each blob has one reader, and the outputs, each the only top of a layer."""
    ends = [_passing("Noop", blob, blob.producer.is_exact) for blob in outputs]
    layers = _with_splits(fuse(_needed([*layers, *ends], ends)))
    for position, end in enumerate(ends):
        producer = end.bottoms[0].producer
        if len(producer.tops) == 1 and producer.type != "Input":
            ends[position] = producer
            layers.remove(end)
    return layers, [end.tops[0] for end in ends]


def _passing(type: str, blob: Blob, is_exact: bool, count: int = 1) -> Layer:
    layer = Layer(type, [blob], {}, blob.producer.source, is_exact)
    for _ in range(count):
        layer.add_top(blob.mat, blob.batch)
    return layer


def _needed(layers: Sequence[Layer], ends: Sequence[Layer]) -> list[Layer]:
    needed = {*ends, *(layer for layer in layers if layer.type == "Input")}
    for layer in reversed(layers):
        if layer in needed:
            needed.update(blob.producer for blob in layer.bottoms)
    return [layer for layer in layers if layer in needed]


def _with_splits(layers: Sequence[Layer]) -> list[Layer]:
    """An exact layer takes its bottoms as they come, so a DeepCopy, which knows only float32, widens them first."""
    readers: defaultdict[Blob, list[tuple[Layer, int]]] = defaultdict(list)
    for layer in layers:
        for position, blob in enumerate(layer.bottoms):
            readers[blob].append((layer, position))
    finished = []
    for layer in layers:
        finished.append(layer)
        is_wide = layer.is_exact or layer.type in _SOURCES
        for top in layer.tops:
            copies = [top]
            if len(uses := readers[top]) > 1:
                finished.append(_passing("Split", top, is_wide and any(use.is_exact for use, _ in uses), len(uses)))
                copies = finished[-1].tops
            for (reader, position), copy in zip(uses, copies, strict=False):
                reader.bottoms[position] = copy
                if reader.is_exact and not is_wide:
                    finished.append(_passing("DeepCopy", copy, is_exact=False))
                    reader.bottoms[position] = finished[-1].tops[0]
    return finished


def to_lines(layers: Sequence[Layer], ends: Mapping[Blob, tuple[str, End]]) -> list[Line]:
    names = {blob: blob_name(name) for blob, (name, _) in ends.items()}
    if clashes := [name for name, count in Counter(names.values()).items() if count > 1]:
        raise UnsupportedError(f"ncnn needs a name for each input and output, but two are called {clashes[0]}")
    taken, serial = set(names.values()), itertools.count()
    for top in (top for layer in layers for top in layer.tops if top not in names):
        names[top] = next(name for name in _candidates(top, serial) if name not in taken)
        taken.add(names[top])
    lines = []
    for index, layer in enumerate(layers):
        name = ends[layer.tops[0]][1].layer_name if layer.tops[0] in ends else f"{layer.type.lower()}{index}"
        marks = [f"~{stored.compression}" for stored in layer.weights if stored.compression][:1]
        mask = {_FEATURE_MASK: _FULL_PRECISION} if layer.is_exact and layer.type not in _SOURCES else {}
        bottoms, tops = ([names[blob] for blob in blobs] for blobs in (layer.bottoms, layer.tops))
        lines.append(Line(layer.type, "".join([name, *marks]), bottoms, tops, layer.settings | mask))
    return lines


def _candidates(blob: Blob, serial: Iterator[int]) -> Iterator[str]:
    if blob.name:
        yield blob_name(blob.name)
    yield from (f"#{number}" for number in serial)


def write_files(layers: Sequence[Layer], lines: Sequence[Line], path: Path) -> None:
    path.write_bytes(param_text(lines).encode())
    with path.with_suffix(".bin").open("wb") as file:
        for layer in layers:
            for stored in layer.weights:
                stored.write_to(file)
            if layer.weights:
                release_pages()
