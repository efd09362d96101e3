"""A file's graphs, checked and renumbered so that every tensor is written once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.mnn.schema import SCHEMA
from nnferry.frontend.cut import needed_nodes
from nnferry.ir import UINT8, Array, DType, require
from nnferry.wire.flat_reader import Table, read_root, require_known
from nnferry.wire.mapped import map_file

NCHW = "NCHW"
NHWC = "NHWC"
PACKED = "NC4HW4"

Slot = int  # one value of a tensor: in-place layers write a tensor several times
UNWRITTEN: Slot = -1

MAX_OPERATORS = 1_000_000
_SOURCES = ("Input", "Const", "TrainableParam")
_VISITS_PER_OPERATOR = 200  # a loop's body is read again until its types settle, and loops nest


def numbers(vector: Array | None) -> tuple[Any, ...]:
    return () if vector is None else tuple(vector.tolist())


def checked_layout(tag: str) -> str:
    if tag not in (NCHW, NHWC, PACKED):
        raise UnsupportedError(f"the layout {tag}")
    return tag


@dataclass(eq=False, repr=False)
class SourceNode:
    table: Table
    kind: str
    label: str
    outputs: range
    inputs: Sequence[Slot] = ()


class Body:
    """The main graph or a subgraph."""

    def __init__(self, name: str, operators: Sequence[Table], names: Sequence[str], described: Sequence[Table]) -> None:
        if len(operators) > MAX_OPERATORS:
            raise UnsupportedError(f"{name} has more than {MAX_OPERATORS:,} operators")
        self.name = name
        self.nodes: list[SourceNode] = []
        self.writers: list[SourceNode] = []  # by slot
        self.tensors: list[int] = []  # by slot
        self.inputs: list[Slot] = []
        self.outputs: list[Slot] = []
        self._names = names
        self._latest: dict[int, Slot] = {}
        self._described = {entry.index: entry for entry in described}
        for table in sorted(operators, key=lambda table: table.type not in _SOURCES):
            self._add(table)

    def _add(self, table: Table) -> None:
        require_known(table)
        reads, writes = numbers(table.inputIndexes), numbers(table.outputIndexes)
        for tensor in writes:
            require(0 <= tensor < len(self._names), f"a {table.type} writes tensor {tensor}, which does not exist")
        label = f"{table.name or (self._names[writes[0]] if writes else 'an operator')} ({table.type})"
        node = SourceNode(table, table.type, label, range(len(self.writers), len(self.writers) + len(writes)))
        if node.kind == "Raster" and not reads and writes:  # older static models name the sources only in the regions
            entry = self._described.get(writes[0])
            reads = tuple(region.origin for region in (entry and entry.regions) or ())
        if node.kind not in _SOURCES:
            node.inputs = [self._latest.get(tensor, UNWRITTEN) for tensor in reads]
        self._latest.update(zip(writes, node.outputs, strict=True))
        self.writers += [node] * len(writes)
        self.tensors += writes
        self.nodes.append(node)

    def name_of(self, slot: Slot) -> str:
        return self._names[self.tensors[slot]]

    def is_final(self, slot: Slot) -> bool:
        return self._latest[self.tensors[slot]] == slot

    def description(self, slot: Slot) -> Table | None:
        return self._described.get(self.tensors[slot])

    def slots(self, tensors: Array | None) -> list[Slot]:
        for tensor in numbers(tensors):
            require(tensor in self._latest, f"{self.name} lists tensor {tensor}, which nothing writes")
        return [self._latest[tensor] for tensor in numbers(tensors)]

    @cached_property
    def named(self) -> dict[str, Slot]:
        """A name stands for its tensor's last value."""
        return {self.name_of(slot): slot for slot in self._latest.values()}

    def plan(self, outputs: Iterable[Slot], given: Iterable[Slot]) -> list[SourceNode]:
        """The nodes that lead from the given values to the outputs, in order."""
        nodes = needed_nodes(self.nodes, outputs, set(given))
        for node in reversed(nodes):
            require(
                UNWRITTEN not in node.inputs,
                f"{node.label} reads a tensor that no earlier operator writes: a dangling reference or a cycle",
            )
        return nodes


class SourceModel:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.net = net = read_root(SCHEMA, map_file(path))
        require_known(net)
        require(net.oplists and net.tensorName, "it has no operators or no tensors")
        self.is_static = net.usage == "INFERENCE_STATIC"
        self.names_its_converter = bool(net.extraInfo and net.extraInfo.version)
        self.main = Body("the model", net.oplists, net.tensorName, net.extraTensorDescribe or ())
        self._tables = {table.name: table for table in net.subgraphs or ()}
        self._subgraphs: dict[str | None, Body] = {}
        self._visits_left = _VISITS_PER_OPERATOR * (len(self.main.nodes) + 500)

    def subgraph(self, name: str | None) -> Body:
        if name not in self._subgraphs:
            require(name in self._tables, f"there is no subgraph named {name}")
            table = self._tables[name]
            require_known(table)
            body = Body(f"subgraph {name}", table.nodes or (), table.tensors or (), table.extraTensorDescribe or ())
            body.inputs = body.slots(table.inputs)
            body.outputs = body.slots(table.outputs)
            self._visits_left += _VISITS_PER_OPERATOR * len(body.nodes)
            self._subgraphs[name] = body
        return self._subgraphs[name]

    def count_visits(self, count: int) -> None:
        self._visits_left -= count
        if self._visits_left < 0:
            raise UnsupportedError("control flow that is nested too deeply")

    @property
    def operator_count(self) -> int:
        bodies = (self.main, *self._subgraphs.values())
        return sum(node.kind not in _SOURCES for body in bodies for node in body.nodes)

    @cached_property
    def _side_file(self) -> Array:
        path = self.path.with_name(f"{self.path.name}.weight")
        if not path.is_file():
            raise InvalidModelError(f"its weights are in {path.name}, which must be beside the model")
        require(
            path.resolve().parent in (path.parent.resolve(), self.path.resolve().parent),
            f"{path.name} is a link that leaves the model's folder; copy the file beside the model",
        )
        return np.frombuffer(map_file(path), UINT8)

    def external(self, place: Sequence[int], *dtypes: DType) -> list[Array]:
        """Consecutive vectors in the side file. `place` is the offset, then each one's size in bytes."""
        require(len(place) > len(dtypes) and min(place) >= 0, f"its external data cannot lie at {list(place)}")
        start, vectors = place[0], []
        for size, dtype in zip(place[1:], dtypes, strict=False):
            fits = start + size <= len(self._side_file) and size % dtype.itemsize == 0
            require(fits, f"{size} bytes at {start} do not fit {self.path.name}.weight, of {len(self._side_file)}")
            vectors.append(self._side_file[start : start + size].view(dtype))
            start += size
        return vectors
