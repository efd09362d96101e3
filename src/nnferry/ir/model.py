"""A whole model: its graphs, and what is known of the source that they came from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Protocol

from nnferry.ir.graph import Graph
from nnferry.ir.language import Language
from nnferry.ir.types import Tensors
from nnferry.support.record import Record

TUNED = "nnferry.tuned"  # in the metadata of a model whose weights are more than a rounding away from its source's


class Adapter(Protocol):
    """How a file's inputs and outputs relate to a graph's."""

    def to_file(self, feeds: Tensors) -> Tensors:
        """The graph's inputs as the file takes them."""

    def from_file(self, results: Tensors) -> Tensors:
        """The file's outputs as the graph gives them."""


class Attachment(Record):
    """A description of a model's inputs and outputs, in one format's terms, with the files that it names."""

    format: str
    description: bytes
    files: Mapping[str, bytes]
    ends: Sequence[object] = ()  # the `interface` that it describes

    @staticmethod
    def interface(graph: Graph) -> list[object]:
        names = [*(value.name for value in graph.inputs), *graph.output_names]
        ends = zip(names, (*graph.inputs, *graph.outputs), strict=True)
        return [(name, x.dtype, [size if isinstance(size, int) else None for size in x.shape]) for name, x in ends]


class Model(Record):
    """Readers give one and writers take one."""

    graphs: Sequence[Graph]  # every format has exactly one so far
    source_ops: int | None = None  # the source's own count of its operators
    side_files: Sequence[Path] = ()  # where the source may keep more of itself, such as its weights
    metadata: Mapping[str, str] = MappingProxyType({})
    attachment: Attachment | None = None
    adapters: Sequence[Adapter] = ()  # for the source's own file, if the graph was given other inputs
    language: Language | None = None

    @property
    def graph(self) -> Graph:
        (graph,) = self.graphs
        return graph
