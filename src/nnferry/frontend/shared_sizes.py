"""Say so when inputs give one name to sizes that the model does not force to be equal.

Exporters reuse names such as `seq`, and runtimes let the sizes differ. To the IR, equal names are equal sizes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from typing import Any

from nnferry.errors import Error
from nnferry.ir import OPS, Builder, Dim, Graph, Node, Sym, Value, dims
from nnferry.ops.control import apply
from nnferry.ops.elementwise import ELEMENTWISE

_MOST_NAMED = 3


def note_shared_sizes(graph: Graph, stated: Container[str]) -> None:
    """The user has `stated` the sizes of some inputs, and so means what their names say."""
    places: dict[Sym, list[tuple[Value, int]]] = defaultdict(list)
    for value in graph.inputs:
        for axis, size in enumerate(value.shape):
            if isinstance(size, Sym) and value.name not in stated:
                places[size].append((value, axis))
    shared = {size: found for size, found in places.items() if len(found) > 1}
    for size, groups in _Ties(graph, shared).unforced().items() if shared else ():
        listed = [f"axis {axis} of {value.name}" for value, axis in groups[:_MOST_NAMED]]
        graph.note(
            f"{' and '.join(listed)} are each named {size}, so the file takes them to be equal; "
            "if they may differ, give them other names with --input"
        )


class _Ties:
    """It applies the graph again with a size of its own in each place, and sees which of those must meet."""

    def __init__(self, graph: Graph, shared: dict[Sym, list[tuple[Value, int]]]) -> None:
        self._graph = graph
        self._sizes = {place: dims.fresh() for places in shared.values() for place in places}
        self._names = {self._sizes[place]: name for name, places in shared.items() for place in places}
        self._leaders = {size: size for size in self._names}
        self._open = len(self._names) - len(shared)  # how many ties are still missing

    def unforced(self) -> dict[Sym, list[tuple[Value, int]]]:
        """By name, one place from each group of those that are tied, if there are several groups."""
        with suppress(Error):
            self._apply()
        groups: dict[Sym, dict[Sym, tuple[Value, int]]] = defaultdict(dict)
        for place, size in self._sizes.items():
            groups[self._names[size]].setdefault(self._leaders[size], place)
        return {name: list(found.values()) for name, found in groups.items() if len(found) > 1}

    def _apply(self) -> None:
        copy, values = Graph(), dict[Value | None, Any]()
        for value in self._graph.inputs:
            shape = [self._sizes.get((value, axis), size) for axis, size in enumerate(value.shape)]
            values[value] = copy.add_input(value.type.with_shape(shape), value.name)
        b = Builder(copy)
        try:
            for node in self._graph:
                last = copy.sink.previous
                results = apply(b, node.op, [values.get(value, value) for value in node.inputs], node.attrs)
                values.update(zip(node.outputs, results, strict=True))
                while (last := last.next) is not copy.sink:
                    self._examine(last)
                if not self._open:
                    return
        finally:
            copy.discard()

    def _examine(self, node: Node) -> None:
        for inner in (inner for graph in node.subgraphs for inner in graph):
            self._examine(inner)
        for meeting in _meetings(node):
            by_name: dict[Sym, list[Sym]] = defaultdict(list)
            for dim in meeting:
                own = [size for size in dims.symbols_in(dim) if size in self._names]
                for size in own if len({self._names[size] for size in own}) == len(own) else ():
                    by_name[self._names[size]].append(size)
            for first, *others in by_name.values():
                for size in others:
                    self._tie(size, first)
        for value in node.outputs:  # or each layer would lengthen the formula
            value.type = value.type._replace(shape=tuple(map(_one_side, value.shape)))

    def _tie(self, one: Sym, other: Sym) -> None:
        if (old := self._leaders[one]) != (new := self._leaders[other]):
            self._leaders = {size: new if leader == old else leader for size, leader in self._leaders.items()}
            self._open -= 1


def _one_side(size: Dim) -> Dim:
    atom = size.atom if isinstance(size, Sym) else None
    return atom.args[0] if atom and atom.kind == "broadcast" else size


def _meetings(node: Node) -> Iterator[Sequence[Dim]]:
    """Each group of sizes that must agree for the node to run."""
    shapes = [value.shape for value in node.operands]
    if node.op == "concat":
        yield from _aligned([(*shape[: node.attrs["axis"]], *shape[node.attrs["axis"] + 1 :]) for shape in shapes])
    elif OPS[node.op].axis_rule is ELEMENTWISE:
        yield from _aligned(shapes)
    elif node.op == "matmul":
        yield from _aligned([shape[:-2] for shape in shapes])
        yield shapes[0][-1 - node.attrs["transpose_x"]], shapes[1][-2 + node.attrs["transpose_y"]]
    elif node.op == "attention":
        yield from _aligned([shape[:-2] for shape in shapes])
        yield shapes[1][-2], shapes[2][-2], *(size for shape in shapes[3:] for size in shape[-1:])
    elif node.op == "broadcast_to":
        yield from _aligned([shapes[0], node.output.shape])
    elif node.op == "reshape" and node.input(0).size != node.output.size:
        yield node.input(0).size, node.output.size
    elif node.op in ("lstm", "gru", "rnn", "gather", "gather_nd", "gather_elements"):
        yield [size for shape in shapes for size in shape]


def _aligned(shapes: Sequence[Sequence[Dim]]) -> Iterator[list[Dim]]:
    for back in range(1, max(map(len, shapes)) + 1 if len(shapes) > 1 else 0):
        yield [shape[-back] for shape in shapes if len(shape) >= back]
