"""A whole model: its graphs, and what is known of the source that they came from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType

from nnferry.ir.graph import Graph
from nnferry.ir.language import Language
from nnferry.support.record import Record


class Model(Record):
    """Readers give one and writers take one."""

    graphs: Sequence[Graph]  # every format has exactly one so far
    source_ops: int | None = None  # the source's own count of its operators
    side_files: Sequence[Path] = ()  # where the source may keep more of itself, such as its weights
    metadata: Mapping[str, str] = MappingProxyType({})  # each writer takes the keys that its format has a place for
    language: Language | None = None

    @property
    def graph(self) -> Graph:
        (graph,) = self.graphs
        return graph
