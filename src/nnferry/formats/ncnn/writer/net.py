"""ncnn's own graph, of layers and blobs."""

from __future__ import annotations

from collections.abc import Sequence

from nnferry.formats.ncnn.param import Setting
from nnferry.formats.ncnn.writer.weights import Stored
from nnferry.ir import Dim, Shape, Sym

Settings = dict[int, Setting]


class Blob:
    """A tensor: one Mat of 1 to 4 axes, for each entry of the batch."""

    def __init__(self, producer: Layer, mat: Shape, batch: Dim) -> None:
        self.producer = producer
        self.mat = mat
        self.batch = batch
        self.name: str | None = None


class Layer:
    """One that `is_exact` keeps to float32 when the app asks for half precision."""

    def __init__(self, type: str, bottoms: Sequence[Blob], settings: Settings, source: str, is_exact: bool) -> None:
        self.type = type
        self.bottoms = list(bottoms)
        self.settings = settings
        self.source = source
        self.is_exact = is_exact
        self.tops: list[Blob] = []
        self.weights: list[Stored] = []
        self.input_scale: Stored | None = None  # of one that computes on 8-bit integers

    def add_top(self, mat: Shape, batch: Dim) -> Blob:
        self.tops.append(Blob(self, mat, batch))
        return self.tops[-1]


class Net:
    def __init__(self) -> None:
        self.layers: list[Layer] = []
        self.holders: dict[Sym, Blob] = {}  # the first blob that has each dynamic size
        self.source = ""  # the source's node for which layers are being added
        self.is_exact = False

    def add(
        self,
        type: str,
        bottoms: Sequence[Blob],
        settings: Settings | None = None,
        mat: Sequence[Dim] | None = None,
        *,
        weights: Sequence[Stored] = (),
        batch: Dim | None = None,
    ) -> Blob:
        """The layer's first top. Unless they are given, it has the first bottom's axes, and any bottom's batch."""
        layer = Layer(type, bottoms, settings or {}, self.source, self.is_exact)
        layer.weights = list(weights)
        self.layers.append(layer)
        if batch is None:
            batch = next((blob.batch for blob in bottoms if blob.batch != 1), 1)
        return self.add_top(layer, bottoms[0].mat if mat is None else tuple(mat), batch)

    def add_top(self, layer: Layer, mat: Shape, batch: Dim) -> Blob:
        assert 1 <= len(mat) <= 4, f"{layer.type} for {layer.source} would give {mat}"
        top = layer.add_top(mat, batch)
        for size in (*mat, batch):
            if isinstance(size, Sym):
                self.holders.setdefault(size, top)
        return top

    def constant(self, stored: Stored, mat: Sequence[Dim]) -> Blob:
        return self.add("MemoryData", [], {**size_settings(mat), 21: 0}, mat, weights=[stored])


def letters(rank: int) -> str:
    """ncnn's names for a Mat's axes, outermost first."""
    return ("w", "hw", "chw", "cdhw")[rank - 1]


def size_settings(mat: Sequence[Dim]) -> Settings:
    keys = {"w": 0, "h": 1, "c": 2, "d": 11}
    return {keys[letter]: size for letter, size in zip(letters(len(mat)), mat, strict=True) if isinstance(size, int)}
