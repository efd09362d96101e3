"""The model's message, its names and initializers, and writing them to disk."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from pathlib import Path

from nnferry.backend.naming import unique_names
from nnferry.errors import UnsupportedError
from nnferry.formats.onnx.schema import SCHEMA
from nnferry.ir import INT64, Array, DType, Graph, Value, Weights
from nnferry.ir.graph import TRACKED_ELEMENTS
from nnferry.wire.mapped import release_pages
from nnferry.wire.payload import Payload
from nnferry.wire.proto_schema import Message
from nnferry.wire.proto_write import Payloads

# ONNX 1.16: the first with 4-bit and blocked quantisation.
OPSET = 21
IR_VERSION = 10

DATA_TYPES = SCHEMA.enum("DataType")
_TYPE_NAMES = {"float32": "FLOAT", "float64": "DOUBLE"}

_PROTOBUF_LIMIT = 2**31 - 1
_PAGE = 4096
_CACHE_LINE = 64
_MAPPED_FROM = 1 << 20


def element_type(dtype: DType) -> int:
    return DATA_TYPES[_TYPE_NAMES.get(dtype.name, dtype.name.upper())]


def _stays_in_model(weights: Weights) -> bool:
    """Shape inference reads small tensors and int64 vectors, such as a split's sizes, but not from a side file."""
    return weights.nbytes < (1 << 16 if weights.dtype == INT64 else 1 << 10)


class ModelFile:
    """Every constant is an initializer of the main graph, which all subgraphs can see."""

    def __init__(self, graph: Graph) -> None:
        self.model = SCHEMA["ModelProto"](ir_version=IR_VERSION, producer_name="nnferry")
        self.model.opset_import.add(domain="", version=OPSET)
        self.names = unique_names(graph)
        self.node_count = 0
        self._taken = set(self.names.values())
        self._serial = itertools.count()
        self._stored: dict[object, str] = {}
        self._streamed: list[tuple[Message, Payload]] = []

    def fresh_name(self) -> str:
        return next(name for serial in self._serial if (name := f"t{serial}") not in self._taken)

    def constant(self, data: Value | Array) -> str:
        """The name of the initializer that holds this data. Equal small constants share one."""
        weights = data.weights if isinstance(data, Value) else Weights.of(data)
        assert weights is not None
        is_small = weights.size <= TRACKED_ELEMENTS
        key = (weights.dtype, weights.shape, weights.load().tobytes()) if is_small else weights
        name = self.names.get(data) if isinstance(data, Value) and data.name else None
        return self.stored(key, element_type(weights.dtype), weights.shape, weights, name)

    def stored(
        self, key: object, data_type: int, shape: Sequence[int], payload: Payload, name: str | None = None
    ) -> str:
        """The name of the initializer for `key`, which is added on first use."""
        if key not in self._stored:
            self._stored[key] = name or self.fresh_name()
            tensor = self.model.graph.initializer.add(name=self._stored[key], data_type=data_type, dims=shape)
            if isinstance(payload, Weights) and _stays_in_model(payload):
                tensor.raw_data = payload.load().tobytes()
            else:
                self._streamed.append((tensor, payload))
        return self._stored[key]

    def save(self, path: Path, *, external_weights: bool) -> None:
        payloads = Payloads()
        for tensor, payload in self._streamed:
            tensor.raw_data = payloads.placeholder(payload)
        encoded = payloads.serialize(self.model)
        if self._streamed and (external_weights or encoded.nbytes > _PROTOBUF_LIMIT):
            self._move_weights_to(path.with_name(f"{path.name}.data"))
            encoded = payloads.serialize(self.model)
        if encoded.nbytes > _PROTOBUF_LIMIT:
            raise UnsupportedError("the graph alone passes ONNX's limit of 2 GiB; cut it with --output")
        with path.open("wb") as file:
            encoded.write_to(file)

    def _move_weights_to(self, path: Path) -> None:
        with path.open("wb") as file:
            for tensor, payload in self._streamed:
                file.write(bytes(-file.tell() % (_PAGE if payload.nbytes >= _MAPPED_FROM else _CACHE_LINE)))
                tensor.ClearField("raw_data")
                tensor.data_location = SCHEMA.enum("DataLocation")["EXTERNAL"]
                for key, entry in (("location", path.name), ("offset", file.tell()), ("length", payload.nbytes)):
                    tensor.external_data.add(key=key, value=str(entry))
                payload.write_to(file)
                release_pages()
