"""A source model: its files, how it is to be read, and how it appears in a report."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from nnferry.errors import Error, InvalidModelError, UsageError
from nnferry.formats import EXPORTED
from nnferry.formats.base import Format
from nnferry.formats.detect import detect_format
from nnferry.ir import FLOAT32, DType, Model, Value, dims
from nnferry.options import InputSpec, ReadOptions
from nnferry.passes.image_input import CameraInput
from nnferry.report import Report, Tensor
from nnferry.support.record import Record

_LONGEST_FORMULA = 24


class Source(Record):
    path: Path
    format: Format
    options: ReadOptions
    label: str  # the path, or a live module's class
    origin: Source | None = None  # what it was exported from

    @classmethod
    def at(cls, path: Path, options: ReadOptions) -> Source:
        return cls(path, detect_format(path), options, str(path))

    @classmethod
    @contextmanager
    def opened(cls, path: Path, options: ReadOptions) -> Iterator[Source]:
        """A format that only its framework can read is exported to another for as long as this lasts."""
        source = cls.at(path, options)
        if source.format not in EXPORTED:
            yield source
            return
        import tempfile

        with tempfile.TemporaryDirectory(prefix="nnferry-") as folder:
            with naming(path):
                exported = source.format.load("export").export(path, Path(folder))
            yield cls(exported, detect_format(exported), options, str(path), source)

    def read(self) -> Model:
        """A fresh model each time, since passes rewrite graphs in place."""
        with naming(self.label):
            model = self.format.reader.read(self.path, self.options)
            if not all([*model.graph.output_names, *(value.name for value in model.graph.inputs)]):
                raise InvalidModelError("one of its inputs or outputs has no name")
            if self.options.image_input:
                camera = CameraInput.of(model.graph, self.options.image_input, self.format.channels_last)
                camera.apply(model.graph)
                model = model._replace(adapters=[camera])
        return model

    def report(self, model: Model) -> Report:
        graph = model.graph
        return Report(
            self.label,
            (self.origin or self).format.name,
            (self.origin or self).size(model.side_files),
            model.source_ops,
            [describe(value, value.name or "") for value in graph.inputs],
            list(map(describe, graph.outputs, graph.output_names)),
        )

    def size(self, side_files: Sequence[Path] = ()) -> int:
        files = list(self.path.rglob("*")) if self.path.is_dir() else [self.path]
        files += filter(None, [self.options.weights, *side_files])
        return sum(file.stat().st_size for file in {file.resolve() for file in files} if file.is_file())


def holds_language(source: object) -> bool:
    """Only a folder can, so a file is not opened for this."""
    with suppress(OSError):  # opening it will say what is wrong
        if isinstance(source, str | os.PathLike) and Path(source).is_dir():
            return detect_format(Path(source)).holds_language
    return False


@contextmanager
def naming(subject: object) -> Iterator[None]:
    """Make every refusal inside the block say what it is about."""
    try:
        yield
    except Error as error:
        if str(subject) not in str(error):
            error.args = (f"{subject}: {error}",)
        raise
    except MemoryError:
        raise Error(f"{subject}: there is not enough memory") from None


def describe(value: Value, name: str) -> Tensor:
    sizes = [size if isinstance(size, int) else size.name or _formula(str(size)) for size in value.shape]
    return Tensor(name, value.dtype.name, tuple(sizes))


def _formula(text: str) -> str:
    return "?" if "?" in text or len(text) > _LONGEST_FORMULA else text


def read_options(
    inputs: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    weights: str | Path | None = None,
    signature: str | Sequence[str] | None = None,
) -> ReadOptions:
    if not isinstance(inputs, Mapping | None):
        raise UsageError(f'inputs maps names to shapes, as in {{"x": (1, 3, 224, 224)}}, but is {inputs!r}')
    if not isinstance(signature, str | None):
        raise UsageError("only converting to .tflite takes several signatures; give one at a time")
    specs = {name: parse_input(name, spec) for name, spec in (inputs or {}).items()}
    names = (outputs,) if isinstance(outputs, str) else tuple(dict.fromkeys(outputs or ()))
    return ReadOptions(specs, names, Path(weights) if weights else None, signature)


def parse_input(name: str, spec: Any) -> InputSpec:
    """From a shape, or a (shape, dtype) pair. A word is a named dynamic size; None and -1 are unnamed ones."""
    if isinstance(spec, InputSpec):
        return spec
    if not isinstance(spec, Sequence) or isinstance(spec, str):
        raise UsageError(f"input {name}: give a shape such as (1, 3, 224, 224), or (shape, dtype), not {spec!r}")
    if len(spec) == 2 and isinstance(spec[0], Sequence) and not isinstance(spec[0], str):
        return InputSpec(tuple(_parse_size(name, size) for size in spec[0]), _parse_dtype(name, spec[1]))
    return InputSpec(tuple(_parse_size(name, size) for size in spec))


def _parse_size(name: str, size: Any) -> dims.Dim:
    if size is None or (isinstance(size, int | np.integer) and size == -1):
        return dims.fresh()
    if isinstance(size, str) and size.isidentifier():
        return dims.symbol(size)
    if isinstance(size, int | np.integer) and not isinstance(size, bool) and size >= 0:
        return int(size)
    raise UsageError(f"input {name}: a size is a whole number or a word, not {size!r}")


def _parse_dtype(name: str, given: Any) -> DType:
    try:
        dtype = FLOAT32 if given == "float" else np.dtype(given)
    except (TypeError, ValueError):
        dtype = None
    if dtype is None or dtype.kind not in "fiub":
        raise UsageError(f"input {name}: {given!r} is not a tensor type; try float32, int32, int64, uint8 or bool")
    return dtype
