"""Number the tensors, buffers and operators of emitted subgraphs, and write them in TFLite's or Circle's schema."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.tflite.ordering import ORDERING, control_dependencies
from nnferry.formats.tflite.writer.emitter import Operator, Subgraph
from nnferry.formats.tflite.writer.versions import operator_version
from nnferry.ir import Dim, Value, Weights, dims
from nnferry.ir.folding import identity_key
from nnferry.wire.flat_schema import Schema
from nnferry.wire.flat_writer import Encoded, encode

SIGNATURE = "serving_default"
_ALIGNMENT = 16
_APPEND_FROM_BYTES = 1024  # smaller constants stay in the tables, where tools look for shapes and axes
_LAST_ONE_BYTE_CODE = 127

# The options tables that are not named after their operator.
_SHARED_OPTIONS = {
    **dict.fromkeys(["AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"], "Pool2DOptions"),
    **dict.fromkeys(["MAXIMUM", "MINIMUM"], "MaximumMinimumOptions"),
    **dict.fromkeys(["MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN"], "ReducerOptions"),
    **dict.fromkeys(["REDUCE_ANY", "REDUCE_ALL"], "ReducerOptions"),
    **dict.fromkeys(["RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"], "RandomOptions"),
    "CONV_3D_TRANSPOSE": "Conv3DOptions",
    "L2_NORMALIZATION": "L2NormOptions",
}

Table = dict[str, Any]


class Serializer:
    """One file. A dialect overrides `tensor_table` or `options_table`."""

    orders_weights = False

    def __init__(self, schema: Schema, names: Mapping[Value, str], placeholder: Callable[[Dim], int]) -> None:
        self._schema = schema
        self._names = names
        self._placeholder = placeholder
        self._taken_names = set(names.values())
        self._serial = itertools.count()
        self._option_tables = {name.upper(): name for name in schema.tables}
        self._codes: dict[tuple[str, int], int] = {}
        self._buffers: list[Table] = [{}]  # the runtime reads buffer 0 as "no data"
        self._buffer_indices: dict[object, int] = {}
        self._subgraphs: list[Table] = []
        self.metadata: dict[str, bytes] = {}
        self.operator_count = 0

    def write(self, main: Subgraph, path: Path, *, append_weights: bool | None = None) -> None:
        with path.open("wb") as file:
            self.write_signatures({SIGNATURE: main}, file, append_weights=append_weights)

    def write_signatures(
        self, mains: Mapping[str, Subgraph], file: BinaryIO, *, append_weights: bool | None = None
    ) -> None:
        """`append_weights` puts large buffers after the tables: always, never, or (None) if they do not fit."""
        model = self._model_table(mains)
        self._finish_metadata(model)
        encoded = encode(self._schema, model, alignment=_ALIGNMENT)
        appended: list[tuple[int, Weights]] = []
        if append_weights or (append_weights is None and not encoded.fits):
            encoded, appended = self._with_appended_buffers(model)
        start = file.tell()
        encoded.write_to(file)
        for offset, weights in appended:
            file.write(bytes(start + offset - file.tell()))
            weights.write_to(file)

    def _finish_metadata(self, model: Table) -> None:
        if self.orders_weights and (ordering := control_dependencies(model)):
            self.metadata[ORDERING] = ordering
        for name, content in self.metadata.items():
            model.setdefault("metadata", []).append({"name": name, "buffer": len(self._buffers)})
            self._buffers.append({"data": np.frombuffer(content, np.uint8)})

    def _with_appended_buffers(self, model: Table) -> tuple[Encoded, list[tuple[int, Weights]]]:
        weighty = self._buffers[
            1 : len(self._buffers) - len(self.metadata)
        ]  # tools look for metadata only in the tables
        large = [table for table in weighty if table["data"].nbytes >= _APPEND_FROM_BYTES]
        payloads = [table.pop("data") for table in large]
        for table, weights in zip(large, payloads, strict=True):
            table.update(offset=0, size=weights.nbytes)
        end = encode(self._schema, model, alignment=_ALIGNMENT).nbytes
        for table in large:
            table["offset"] = dims.ceil_div(end, _ALIGNMENT) * _ALIGNMENT
            end = table["offset"] + table["size"]
        offsets = [table["offset"] for table in large]
        return encode(self._schema, model, alignment=_ALIGNMENT), list(zip(offsets, payloads, strict=True))

    def _signature(self, key: str, main: Subgraph) -> Table:
        position = self._add_subgraph(main)
        table = self._subgraphs[position]
        signature: Table = {"signature_key": key, "subgraph_index": position}
        for side in ("inputs", "outputs"):
            signature[side] = [{"name": table["tensors"][i]["name"], "tensor_index": i} for i in table[side]]
        return signature

    def _model_table(self, mains: Mapping[str, Subgraph]) -> Table:
        signatures = [self._signature(key, main) for key, main in mains.items()]
        numbers = self._schema.enum("BuiltinOperator").numbers
        codes = [
            {"deprecated_builtin_code": min(numbers[code], _LAST_ONE_BYTE_CODE), "builtin_code": code, "version": n}
            for code, n in self._codes
        ]
        return {
            "version": 3,
            "description": "nnferry",
            "operator_codes": codes,
            "subgraphs": self._subgraphs,
            "buffers": self._buffers,
            "signature_defs": signatures,
        }

    def _add_subgraph(self, subgraph: Subgraph) -> int:
        position = len(self._subgraphs)
        tensors: list[Table] = []
        indices: dict[object, int] = {}

        def index(value: Value | None) -> int:
            if value is None:
                return -1
            key = identity_key(value)
            if key not in indices:
                indices[key] = len(tensors)
                tensors.append(table := self.tensor_table(value, subgraph))
                table.update(self.linked_fields(value, index))
            return indices[key]

        name = subgraph.name or (f"subgraph_{position}" if position else "main")
        table: Table = {"name": name, "tensors": tensors}
        self._subgraphs.append(table)
        table["inputs"] = list(map(index, subgraph.inputs))
        table["operators"] = [self._operator_table(operator, index) for operator in subgraph.operators]
        table["outputs"] = list(map(index, subgraph.outputs))
        self.operator_count += len(subgraph.operators)
        return position

    def _operator_table(self, operator: Operator, index: Callable[[Value | None], int]) -> Table:
        return {
            "opcode_index": self._codes.setdefault((operator.code, operator_version(operator)), len(self._codes)),
            "inputs": list(map(index, operator.inputs)),
            "outputs": list(map(index, operator.outputs)),
            "builtin_options": self.options_table(operator),
        }

    def options_table(self, operator: Operator) -> tuple[str, Table] | None:
        """Every operator that has a table gets one, even if it is empty: some runtimes crash without it."""
        code = operator.code
        name = _SHARED_OPTIONS.get(code) or self._option_tables.get(f"{code.replace('_', '')}OPTIONS")
        if name is None:
            assert not operator.options, f"{code} takes no options"
            return None
        return name, {
            field: self._add_subgraph(value) if isinstance(value, Subgraph) else value
            for field, value in operator.options.items()
        }

    def tensor_table(self, value: Value, subgraph: Subgraph) -> Table:
        table: Table = {"name": self._name(value), "type": value.dtype.name.upper(), "has_rank": True}
        if value.type.is_static:
            table["shape"] = self._checked(value.type.static_shape, table["name"])
        else:
            table["shape"] = self._checked([self._placeholder(size) for size in value.shape], table["name"])
            table["shape_signature"] = [size if isinstance(size, int) else -1 for size in value.shape]
        table["buffer"] = self._buffer(value)
        return table

    def linked_fields(self, value: Value, index: Callable[[Value], int]) -> Table:
        """More fields of a tensor's table, which may refer to other tensors."""
        return {}

    def stored_data(self, value: Value) -> Weights | None:
        return value.weights

    @staticmethod
    def _checked(shape: Sequence[int], name: str) -> Sequence[int]:
        if max(shape, default=0) >= 2**31:
            raise UnsupportedError(f"tensor {name} has a size of {max(shape):,}, and the format holds less than 2^31")
        return shape

    def _name(self, value: Value) -> str:
        name = self._names.get(value)
        while name is None or (value not in self._names and name in self._taken_names):
            name = f"${next(self._serial)}"
        return name

    def _buffer(self, value: Value) -> int:
        if value.weights is None or value.weights.size == 0:
            return 0
        key = identity_key(value)
        key = value.weights if key is value else key
        if key not in self._buffer_indices:
            self._buffer_indices[key] = len(self._buffers)
            self._buffers.append({"data": self.stored_data(value)})
        return self._buffer_indices[key]
