"""Where a Circle file for onert differs from a TFLite one."""

from __future__ import annotations

from typing import NoReturn

from nnferry.backend.naming import unique_names
from nnferry.errors import UnsupportedError
from nnferry.formats.circle.schema import SCHEMA
from nnferry.formats.circle.writer.ops.casts import BYTES
from nnferry.formats.tflite.writer.emitter import Subgraph
from nnferry.formats.tflite.writer.placeholders import choose_placeholders
from nnferry.formats.tflite.writer.serialize import Serializer, Table
from nnferry.ir import Graph, Value


class CircleSerializer(Serializer):
    def __init__(self, graph: Graph) -> None:
        super().__init__(SCHEMA, unique_names(graph), choose_placeholders(graph))
        self._inputs = set(graph.inputs)

    def tensor_table(self, value: Value, subgraph: Subgraph) -> Table:
        table = super().tensor_table(value, subgraph)
        if value not in self._inputs:  # onert works the sizes out, and fails if an output is declared dynamic
            table.pop("shape_signature", None)
        params = value.type.quant
        if params is not None and params.axis is None and value.dtype in BYTES:
            table["quantization"] = {"scale": [float(params.scale)], "zero_point": [int(params.zero_point)]}
        return table

    def _with_appended_buffers(self, model: Table) -> NoReturn:
        raise UnsupportedError(
            "a Circle file holds less than 2 GiB, because onert cannot load weights stored after the tables; "
            "write another format, or shrink the weights with --quantize w8"
        )
