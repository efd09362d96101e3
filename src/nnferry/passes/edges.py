"""Changes that the user asks for at a model's inputs and outputs."""

from __future__ import annotations

from typing import Protocol

from nnferry.ir import Graph
from nnferry.ir.model import Adapter
from nnferry.ir.types import Tensors
from nnferry.passes.io_layout import ChannelsLast


class EdgeTransform(Adapter, Protocol):
    """It changes the graph, and tells verification how the file's tensors then relate to the source's."""

    def apply(self, graph: Graph) -> None: ...

    def to_source(self, feeds: Tensors) -> Tensors:
        """The reverse of `to_file`, for calibration samples, which come as the file takes them."""


def edge_transforms(graph: Graph, io_layout: str | None, usually_channels_last: bool) -> list[EdgeTransform]:
    """For a graph as it was read, in the order in which they apply."""
    return [ChannelsLast.of(graph, usually_channels_last)] if io_layout == "nhwc" else []
