"""A file's subgraphs and operators, with every index checked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from nnferry.errors import LimitError, UnsupportedError
from nnferry.formats.tflite.reader.tensors import Buffers, Tensor
from nnferry.ir import Array, require
from nnferry.wire.flat_reader import Table, read_root, require_known
from nnferry.wire.flat_schema import Schema

ABSENT = -1  # an optional input that is left out
CUSTOM = "custom operator "
_VERSIONS = (0, 3)  # Circle's tools write 0
_MAX_NODES_READ = 1_000_000
_MAX_REPEATS = 256  # a subgraph is read again for each caller, and a loop's until its sizes settle
_SUBGRAPH_FIELDS = {
    "IfOptions": ("then_subgraph_index", "else_subgraph_index"),
    "WhileOptions": ("cond_subgraph_index", "body_subgraph_index"),
    "CallOnceOptions": ("init_subgraph_index",),
    "StableHLOCompositeOptions": ("decomposition_subgraph_index",),
}


@dataclass(eq=False, repr=False, slots=True)
class SourceNode:
    code: str
    label: str
    table: Table
    inputs: list[int]
    outputs: list[int]

    @property
    def options(self) -> tuple[str, Table | None]:
        if self.table.builtin_options_2_type != "NONE":
            return self.table.builtin_options_2_type, self.table.builtin_options_2
        return self.table.builtin_options_type, self.table.builtin_options

    @property
    def callees(self) -> list[int]:
        if self.code not in ("IF", "WHILE", "CALL_ONCE", "STABLEHLO_COMPOSITE"):
            return []
        kind, table = self.options
        return [getattr(table, field) for field in _SUBGRAPH_FIELDS.get(kind, ()) if table is not None]


class Subgraph:
    def __init__(self, model: SourceModel, index: int, table: Table) -> None:
        self.index = index
        self.table = table
        self._model = model
        self._tables: Sequence[Table] = table.tensors or ()
        self._tensors: dict[int, Tensor] = {}
        self.inputs = self._indices(table.inputs, "the list of inputs")
        self.outputs = self._indices(table.outputs, "the list of outputs")
        require(len(set(self.inputs)) == len(self.inputs), "a tensor is listed twice among the inputs")

    def tensor(self, index: int) -> Tensor:
        if index not in self._tensors:
            require(0 <= index < len(self._tables), f"there is no tensor {index}")
            self._tensors[index] = Tensor(self._tables[index], index, self._model.buffers, self.tensor)
        return self._tensors[index]

    def names(self) -> list[str]:
        return [self.tensor(index).name for index in range(len(self._tables))]

    @cached_property
    def nodes(self) -> list[SourceNode]:
        return [self._node(position, table) for position, table in enumerate(self.table.operators or ())]

    def _node(self, position: int, table: Table) -> SourceNode:
        codes, what = self._model.codes, f"operator {position}"
        require(table.opcode_index < len(codes), f"{what} has code {table.opcode_index}, of {len(codes)} codes")
        inputs, outputs = self._indices(table.inputs, what, ABSENT), self._indices(table.outputs, what)
        code = codes[table.opcode_index]
        name = self.tensor(outputs[0]).name if outputs else what
        return SourceNode(code, f"{name} ({code.removeprefix(CUSTOM)})", table, inputs, outputs)

    def _indices(self, vector: Array | None, user: str, lowest: int = 0) -> list[int]:
        indices: list[int] = [] if vector is None else vector.tolist()
        self._model.spend_references(len(indices))
        for index in indices:
            require(lowest <= index < len(self._tables), f"{user} refers to tensor {index}, which does not exist")
        return indices


class SourceModel:
    def __init__(self, schema: Schema, data: memoryview) -> None:
        self.schema = schema
        self.root = read_root(schema, data)
        if self.root.version not in _VERSIONS:
            raise UnsupportedError(f"the file is in version {self.root.version} of its format; nnferry reads version 3")
        self.buffers = Buffers(self.root.buffers or (), data)
        self.codes = [self._code(table) for table in self.root.operator_codes or ()]
        self._tables: Sequence[Table] = self.root.subgraphs or ()
        self._subgraphs: dict[int, Subgraph] = {}
        self._references_left = len(data)  # vectors may be shared, so a small file can list a great many
        self.operator_count = sum(len(table.operators or ()) for table in self._tables)
        self._nodes_left = min(_MAX_NODES_READ, _MAX_REPEATS * (self.operator_count + len(self._tables)))

    def _code(self, table: Table) -> str:
        """Old files set only the one-byte code, and new ones put 127 there when the number does not fit."""
        enum = self.schema.enum("BuiltinOperator")
        wide = getattr(table.builtin_code, "number", None) or enum.numbers[table.builtin_code]
        code = enum.name_of(wide if wide < 0 or not table.deprecated_builtin_code else _larger(table, wide))
        return f"{CUSTOM}{table.custom_code}" if code == "CUSTOM" else code

    def subgraph(self, index: int) -> Subgraph:
        if index not in self._subgraphs:
            require(0 <= index < len(self._tables), f"it has no subgraph {index}")
            table = self._tables[index]
            require_known(table)
            # Only Circle has this field.
            if (layout := getattr(table, "deprecated_data_format", "CHANNELS_LAST")) != "CHANNELS_LAST":
                raise UnsupportedError(f"subgraph {index} has the data format {layout}; only CHANNELS_LAST is read")
            self._subgraphs[index] = Subgraph(self, index, table)
        return self._subgraphs[index]

    def nodes_within(self, node: SourceNode) -> list[SourceNode]:
        """The node, and those of every subgraph that it can reach."""
        nodes, seen = [node], set()
        for current in nodes:
            for index in current.callees:
                if index not in seen:
                    seen.add(index)
                    nodes += self.subgraph(index).nodes
        return nodes

    def spend_references(self, count: int) -> None:
        self._references_left -= count
        require(self._references_left >= 0, "its operators list far more tensors than the file could hold")

    def spend_nodes(self, count: int) -> None:
        self._nodes_left -= count
        if self._nodes_left < 0:
            raise LimitError("the model has too many operators once its subgraphs are expanded")


def _larger(table: Table, wide: int) -> int:
    narrow: int = table.deprecated_builtin_code
    return narrow if wide == 0 else max(narrow, wide)
