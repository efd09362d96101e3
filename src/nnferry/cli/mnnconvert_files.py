"""MNNConvert's own small formats: the file of --inputConfigFile and the folder of --testdir."""

from __future__ import annotations

import json
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from nnferry.errors import Error, VerificationError
from nnferry.formats import mnn
from nnferry.ir import Array
from nnferry.report import Report, Tensor

_SMALLEST_RANGE = 1e-4


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig", errors="replace")
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None


def read_input_config(path: Path) -> dict[str, tuple[int, ...]]:
    """Lines of `key = value`: input_size, input_names (a,b) and input_dims (1x3x8x8,1x4)."""
    lines = (line.partition("#")[0].partition("=") for line in _text(path).splitlines())
    settings = {key.strip(): [word.strip() for word in value.split(",")] for key, equals, value in lines if equals}
    names, shapes = settings.get("input_names", []), settings.get("input_dims", [])
    is_counted = settings.get("input_size", [str(len(names))]) == [str(len(names))]
    if not (names and is_counted and len(names) == len(shapes) and all(re.fullmatch(r"\d+(x\d+)*", s) for s in shapes)):
        raise Error(f"{path} must give input_size, and that many input_names and input_dims, as in 1x3x224x224,1x4")
    return {name: tuple(map(int, shape.split("x"))) for name, shape in zip(names, shapes, strict=True)}


class TestFolder:
    """input.json names the tensors. Each one's numbers are in NAME.txt, or for an output also in POSITION.txt."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._index = folder / "input.json"
        try:
            listed = json.loads(_text(self._index))
        except ValueError as error:
            raise Error(f"{self._index} is not JSON: {error}") from None
        inputs, outputs = (listed.get(key, []) if isinstance(listed, dict) else None for key in ("inputs", "outputs"))
        if not (isinstance(inputs, list) and isinstance(outputs, list) and all(map(_is_input, inputs))):
            raise Error(f'{self._index} must hold "inputs", each with a "name" and a "shape", and a list of "outputs"')
        self._inputs: dict[str, dict[str, Any]] = {entry["name"]: entry for entry in inputs}
        self._outputs = list(map(str, outputs))

    def _numbers(self, count: int, *stems: str) -> Array:
        paths = [Path(f"{self._folder}/{stem}.txt") for stem in stems]
        path = next((path for path in paths if path.is_file()), paths[0])
        try:
            numbers = np.array(_text(path).split(), np.float64)
        except ValueError:
            raise Error(f"{path} must hold only numbers") from None
        if numbers.size != count:
            raise VerificationError(f"TESTERROR: {path} holds {numbers.size} numbers, but the tensor has {count}")
        return numbers

    def _feed(self, declared: Tensor) -> Array:
        entry = self._inputs.get(declared.name)
        shape: Any = None if entry is None else entry.get("shape", declared.shape)
        if entry is None or shape is None or not all(isinstance(size, int) for size in shape):
            raise Error(f"{self._index} must give input {declared.name}, with its shape")
        if "value" in entry:
            return np.full(shape, entry["value"]).astype(declared.dtype)
        return self._numbers(math.prod(shape), declared.name).reshape(shape).astype(declared.dtype)

    def check(self, model: Path, report: Report, threshold: float) -> list[str]:
        """Run the model on the real runtime. Gives a line for each output, or raises."""
        from nnferry.formats.runtime import Request
        from nnferry.verification.worker import RunError, Worker

        feeds = {tensor.name: self._feed(tensor) for tensor in report.inputs}
        names = self._outputs or [tensor.name for tensor in report.outputs]
        try:
            with Worker() as worker:
                results = worker.run(Request(mnn.FORMAT.package, model, tuple(feeds), tuple(names)), feeds)
        except RunError as error:
            raise VerificationError(f"TESTERROR: MNN could not run the model on {self._folder}: {error}") from None
        lines = []
        for position, name in enumerate(names):
            got = results[name].ravel()
            wanted = self._numbers(got.size, name, str(position))
            off = np.abs(got - wanted).max(initial=0) / np.abs(wanted).max(initial=_SMALLEST_RANGE)
            if not off <= threshold:
                raise VerificationError(f"TESTERROR: output {name} has a relative error of {off:.2g}, over {threshold}")
            lines.append(f"{name}: relative error {off:.2g}")
        return lines


def _is_input(entry: object) -> bool:
    if not isinstance(entry, dict) or not isinstance(entry.get("name"), str):
        return False
    shape = entry.get("shape", [])
    is_shape = isinstance(shape, list) and all(isinstance(size, int) and size >= 0 for size in shape)
    return is_shape and isinstance(entry.get("value", 0), int | float)
