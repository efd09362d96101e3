"""Inputs that declare no sizes. MNNConvert writes a scalar and an unknown rank alike, so their use must tell."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import combinations, islice

from nnferry.errors import Error, InvalidModelError
from nnferry.formats.mnn.reader.interface import Interface
from nnferry.formats.mnn.reader.model import SourceModel
from nnferry.ir import Graph, Shape, dims

_MOST_ATTEMPTS = 8
_ADVICE = "input {0} has no declared shape, so it is read as {1}; give any other, as in --input {0}:1x3x224x224"


def settle_shapes(model: SourceModel, interface: Interface, build: Callable[[], Graph]) -> Graph:
    """The graph with such inputs as scalars, or else with the fewest of them as images that a convolution takes."""
    names = interface.without_sizes()
    try:
        graph = build()
    except InvalidModelError as error:
        if not names:
            raise
        graph_of_images = _with_images(interface, names, build)
        if graph_of_images is None:
            raise Error(f"{error}: {_ADVICE.format(names[0], 'a scalar')}") from None
        graph = graph_of_images
    for name in names:
        if name in interface.inferred:
            sizes = ", ".join(str(size) if isinstance(size, int) else "?" for size in interface.inferred[name])
            graph.note(_ADVICE.format(name, f"the image [{sizes}] that its convolution takes"))
        elif model.names_its_converter:
            graph.note(_ADVICE.format(name, "a scalar"))
    return graph


def _with_images(interface: Interface, names: Sequence[str], build: Callable[[], Graph]) -> Graph | None:
    choices = (chosen for count in range(len(names)) for chosen in combinations(names, count + 1))
    for chosen in islice(choices, _MOST_ATTEMPTS):
        interface.inferred = {name: tuple(dims.fresh() for _ in range(4)) for name in chosen}
        with suppress(Error):
            graph = build()
            found = {
                name: image for name, shape in interface.inferred.items() if (image := _as_convolved(graph, shape))
            }
            if len(found) == len(chosen):
                interface.inferred = found
                return build()
    return None


def _as_convolved(graph: Graph, shape: Shape) -> Shape | None:
    """The shape with its number of channels, if a convolution takes a batch of the same size."""
    for node in graph:
        if node.op == "conv" and node.input(0).shape[0] == shape[0]:
            channels = node.input(1).shape[1] * node.attrs["groups"]
            return tuple(channels if size == node.input(0).shape[1] else size for size in shape)
    return None
