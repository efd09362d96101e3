"""What a user would ask of an output on real data: the same class, the same direction, the same boxes."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Final

import numpy as np

from nnferry.findings import Measures
from nnferry.ir import Array, Dim
from nnferry.ops.quantization import real_numbers
from nnferry.samples.detections import matched_share
from nnferry.samples.metrics import computing_node
from nnferry.verification.judge import Output

_EMBEDDING_NAME = re.compile(r"embed|feat|pool|hidden|descript|state|present", re.IGNORECASE)
_SCORES_NAME = re.compile(r"logit|prob|score|class|pred", re.IGNORECASE)
_NORMALISING_OPS: Final = ("softmax", "log_softmax")
_TRANSPARENT_OPS = ("quantize", "dequantize", "cast")


def class_numbers(folders: Sequence[str]) -> dict[str, int]:
    """Folders named by numbers are those classes. Others count up in sorted order, as the frameworks' loaders do."""
    names = sorted({folder.partition("/")[0] for folder in folders})
    if "" in names:
        return {}
    is_numbered = all(name.isdecimal() for name in names)
    return {name: int(name) if is_numbered else position for position, name in enumerate(names)}


class Tally:
    """One output's measures. If nothing tells scores from an embedding, it gets the measures of both."""

    def __init__(self, output: Output, classes: dict[str, int]) -> None:
        self._output = output
        self._classes = classes
        self._found: dict[str, list[float]] = defaultdict(list)
        node = computing_node(output.value, _TRANSPARENT_OPS)
        self._arg_max = node if node and node.op == "arg_max" else None
        self._is_scores = bool((node and node.op in _NORMALISING_OPS) or _SCORES_NAME.search(output.name))
        self._is_embedding = not self._is_scores and bool(_EMBEDDING_NAME.search(output.name))
        self.warning = ""

    def add(self, got: Array, want: Array, folder: str) -> None:
        output = self._output
        if output.is_selection:
            self._found["matched_rows"].append(matched_share(got, want, output.value))
        elif got.shape != want.shape or not want.size:
            return
        elif (node := self._arg_max) is not None:
            self._add_classes(got, want, folder, node.input(0).shape[node.attrs["axis"]])
        elif (ours := self._vectors(got)) is not None and (theirs := self._vectors(want)) is not None:
            if not self._is_scores:
                self._found["cosine_similarity"].append(_cosine(ours, theirs))
            is_one_each = len(theirs) in (1, len(want))
            if self._is_scores or (is_one_each and not self._is_embedding):
                self._add_classes(ours.argmax(1), theirs.argmax(1), folder, theirs.shape[1])

    def measures(self) -> Measures | None:
        return Measures(**{name: float(np.mean(found)) for name, found in self._found.items()}) if self._found else None

    def _vectors(self, array: Array) -> Array | None:
        """One row of real numbers for each thing that the output describes."""
        value = self._output.value
        if value.type.quant is not None:
            array = real_numbers(array, params=value.type.quant)
        sizes = [size for size in array.shape[array.ndim > 1 :] if size > 1]
        if array.dtype.kind != "f" or not sizes:
            return None
        if (node := value.made_by(*_NORMALISING_OPS)) is not None:
            array = np.moveaxis(array, node.attrs["axis"], -1)
            return array.reshape(-1, array.shape[-1])
        return array.reshape(-1, sizes[-1]) if len(sizes) == 1 or array.ndim == 3 else None

    def _add_classes(self, got: Array, want: Array, folder: str, count: Dim) -> None:
        self._found["top1_agreement"].append(float(np.mean(got == want)))
        if not self._classes or not isinstance(count, int):
            return
        is_numbered = all(name.isdecimal() for name in self._classes)
        if count == len(self._classes) or (is_numbered and count > max(self._classes.values())):
            label = self._classes[folder.partition("/")[0]]
            self._found["source_accuracy"].append(float(np.mean(want == label)))
            self._found["file_accuracy"].append(float(np.mean(got == label)))
        elif self._is_scores:
            sizes = f"{self._output.name} has {count} classes and the data {len(self._classes)} folders"
            self.warning = f"{sizes}, so there is no accuracy; name each folder by its class's number"


def _cosine(got: Array, want: Array) -> float:
    """The mean over the rows. Two rows of zeros are alike."""
    got, want = (np.nan_to_num(array).astype(np.float64) for array in (got, want))
    with np.errstate(all="ignore"):
        cosines = np.vecdot(got, want) / (np.linalg.norm(got, axis=1) * np.linalg.norm(want, axis=1))
    return float(np.mean(np.where(np.isfinite(cosines), cosines, (got == want).all(1))))
