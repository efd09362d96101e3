"""A source model: its files, how it is to be read, and how it appears in a report."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nnferry.errors import Error, InvalidModelError, UsageError
from nnferry.formats import reader_for
from nnferry.formats.detect import detect_format
from nnferry.ir import Graph, Value
from nnferry.options import InputSpec, ReadOptions
from nnferry.report import Report, Tensor

_LONGEST_FORMULA = 24


def read_options(
    inputs: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    weights: str | Path | None = None,
    signature: str | None = None,
) -> ReadOptions:
    if not isinstance(inputs, Mapping | None):
        raise UsageError(f'inputs maps names to shapes, as in {{"x": (1, 3, 224, 224)}}, but is {inputs!r}')
    specs = {name: InputSpec.parse(name, spec) for name, spec in (inputs or {}).items()}
    names = (outputs,) if isinstance(outputs, str) else tuple(dict.fromkeys(outputs or ()))
    return ReadOptions(specs, names, Path(weights) if weights else None, signature)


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


@dataclass(frozen=True)
class Source:
    path: Path
    format: str
    options: ReadOptions
    label: str  # the path, or a live module's class
    metadata: dict[str, str] = field(default_factory=dict, compare=False)  # replaces the model's own

    @classmethod
    def at(cls, path: Path, options: ReadOptions) -> Source:
        return cls(path, detect_format(path), options, str(path))

    def read(self) -> Graph:
        """A fresh graph each time, since passes rewrite graphs in place."""
        with naming(self.label):
            graph = reader_for(self.format).read(self.path, self.options)
            if not all([*graph.output_names, *(value.name for value in graph.inputs)]):
                raise InvalidModelError("one of its inputs or outputs has no name")
        graph.metadata.update(self.metadata)
        return graph

    def report(self, graph: Graph) -> Report:
        ops = graph.metadata.get("source_ops")
        return Report(
            self.label,
            self.format,
            self._size(graph),
            None if ops is None else int(ops),
            [describe(value, value.name or "") for value in graph.inputs],
            list(map(describe, graph.outputs, graph.output_names)),
        )

    def _size(self, graph: Graph) -> int:
        files = list(self.path.rglob("*")) if self.path.is_dir() else [self.path]
        files += filter(None, [self.options.weights])
        files += [self.path.parent / name for name in graph.metadata.get("side_files", "").splitlines()]
        return sum(file.stat().st_size for file in {file.resolve() for file in files} if file.is_file())


def describe(value: Value, name: str) -> Tensor:
    sizes = [size if isinstance(size, int) else size.name or _formula(str(size)) for size in value.shape]
    return Tensor(name, value.dtype.name, tuple(sizes))


def _formula(text: str) -> str:
    return "?" if "?" in text or len(text) > _LONGEST_FORMULA else text
