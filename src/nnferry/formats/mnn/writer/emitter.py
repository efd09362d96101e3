"""Collects the operators of one MNN graph, and keeps track of which tensors hold each value.

A tensor is *plain* (tagged NCHW, whatever its rank) or *packed* (NC4HW4, with channels grouped into vectors). A kernel
asks for each operand in the form that it needs, and a value is converted at most once.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from nnferry.backend.naming import unique_names
from nnferry.backend.target import Target
from nnferry.formats.mnn.writer.fusion_barriers import FUSED_MOVES, CopyChain
from nnferry.formats.mnn.writer.serialize import Storage, Table
from nnferry.formats.mnn.writer.storage_types import TYPE_NAMES, storage, storage_weights, to_storage
from nnferry.ir import FLOAT32, INT32, OPS, UINT8, Array, DType, Graph, Node, Shape, Value, Weights
from nnferry.ir.types import broadcast_shapes

Tensor = int  # a position in the graph's list of tensors
Parameters = tuple[str, Table] | None


_FILLED_ELEMENTS = range(1 << 10, (1 << 18) + 1)  # folding makes no larger ones
_SHARED_ELEMENTS = 64
_REPEATED = ("Shape", "GatherV2", "Unsqueeze", "ConvertTensor", "BroadcastTo")  # by kernels, on the same operands
_NO_CHAIN = CopyChain()


class Net:
    """What a file's graphs share."""

    def __init__(self, target: Target[Emitter], graph: Graph) -> None:
        self.target = target
        self.names = unique_names(graph)
        self.random_nodes = [node for node in graph.all_nodes() if OPS[node.op].random]
        self.storage = Storage()
        self.subgraphs: list[Table] = []


class Emitter:
    def __init__(self, net: Net, graph: Graph) -> None:
        self.net = net
        self.ops: list[Table] = []
        self._graph = graph
        self._names: list[str | None] = []
        self._plain: dict[Value, Tensor] = {}
        self._packed: dict[Value, Tensor] = {}
        self.chains: dict[Value, CopyChain] = {}
        self._shared: dict[object, Tensor] = {}

    def add_many(self, count: int, kind: str, parameters: Parameters, *inputs: Tensor) -> list[Tensor]:
        """Append an operator with this many results."""
        outputs = list(range(len(self._names), len(self._names) + count))
        self._names += [None] * count
        self.ops.append(
            {
                "type": kind,
                "main": parameters,
                "inputIndexes": inputs or None,
                "outputIndexes": tuple(outputs),
                "defaultDimentionFormat": "NCHW",  # by default, Shape reports a packed tensor as channels-last
            }
        )
        return outputs

    def add(self, kind: str, parameters: Parameters, *inputs: Tensor) -> Tensor:
        if kind not in _REPEATED:
            return self.add_many(1, kind, parameters, *inputs)[0]
        key = (kind, repr(parameters), inputs)
        if key not in self._shared:
            self._shared[key] = self.add_many(1, kind, parameters, *inputs)[0]
        return self._shared[key]

    def define(self, value: Value, tensor: Tensor, packed: bool = False) -> None:
        if packed:
            self._packed[value] = tensor
            self.chains[value] = CopyChain(frozenset([value.shape]))
        else:
            self._plain[value] = tensor

    def define_all(self, values: Sequence[Value], tensors: Sequence[Tensor], packed: bool = False) -> None:
        for value, tensor in zip(values, tensors, strict=True):
            self.define(value, tensor, packed)

    def alias(self, value: Value, same: Value) -> None:
        """Let a value use the tensors of another."""
        self.define(value, self.tensor(same, self.is_packed(same)), self.is_packed(same))

    def is_packed(self, value: Value) -> bool:
        """Can the value be had packed at no cost?"""
        return value in self._packed

    def is_only_packed(self, value: Value) -> bool:
        return value in self._packed and value not in self._plain

    def plain(self, value: Value) -> Tensor:
        if value not in self._plain:
            self._plain[value] = self._constant(value) if value.is_constant else self.convert(self._packed[value])
        return self._plain[value]

    def packed(self, value: Value) -> Tensor:
        if value not in self._packed:
            plain = self.plain(value) if self.chain(value).can_pack(value.shape) else self.copy(value)
            self._packed[value] = self.convert(plain, "NCHW", "NC4HW4")
        return self._packed[value]

    def tensor(self, value: Value, packed: bool) -> Tensor:
        return self.packed(value) if packed else self.plain(value)

    def tensors(self) -> Iterator[tuple[Value, Tensor]]:
        return itertools.chain(self._plain.items(), self._packed.items())

    def chain(self, value: Value) -> CopyChain:
        return self.chains.get(value, _NO_CHAIN)

    def copy(self, value: Value) -> Tensor:
        """A plain copy that the runtime cannot fuse with the moves before or after it."""
        return self.cast(self.plain(value), storage(value.dtype), storage(value.dtype))

    def convert(self, x: Tensor, source: str = "NC4HW4", destination: str = "NCHW") -> Tensor:
        return self.add("ConvertTensor", ("TensorConvertInfo", {"source": source, "dest": destination}), x)

    def _constant(self, value: Value) -> Tensor:
        weights = storage_weights(value)
        if weights.size <= _SHARED_ELEMENTS:
            return self.array(weights.load())
        if weights.size in _FILLED_ELEMENTS and not weights.load().any():  # such as padding; it is filled on loading
            zeros = self.add("BroadcastTo", None, self.array(np.zeros((), weights.dtype)), self.ints(weights.shape))
            return self.cast(zeros, weights.dtype, weights.dtype)  # or it is fused into a slower copy
        return self._blob(weights)

    def _blob(self, weights: Weights) -> Tensor:
        vector = "float32s" if weights.dtype == FLOAT32 else "int32s"
        blob = {"dims": weights.shape, "dataFormat": "NCHW", "dataType": TYPE_NAMES[weights.dtype], vector: weights}
        self.net.storage.allow_external(blob, (blob, vector))
        return self.add("Const", ("Blob", blob))

    def array(self, data: Array) -> Tensor:
        """A small constant, shared with every equal one."""
        data = to_storage(data)
        key = (data.dtype, data.shape, data.tobytes())
        if key not in self._shared:
            self._shared[key] = self._blob(Weights.of(data))
        return self._shared[key]

    def ints(self, numbers: int | Sequence[int]) -> Tensor:
        return self.array(np.array(numbers, np.int64))

    def real(self, number: float) -> Tensor:
        return self.array(np.array(number, np.float64))

    def unary(self, operation: str, x: Tensor) -> Tensor:
        return self.add("UnaryOp", ("UnaryOp", {"opType": operation}), x)

    def binary(self, operation: str, x: Tensor, y: Tensor) -> Tensor:
        return self.add("BinaryOp", ("BinaryOp", {"opType": operation}), x, y)

    def cast(self, x: Tensor, source: DType, result: DType) -> Tensor:
        return self.add("Cast", ("CastParam", {"srcT": TYPE_NAMES[source], "dstT": TYPE_NAMES[result]}), x)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        """A size of 0 copies the operand's size."""
        if not shape:  # loading a subgraph drops empty vectors, and Reshape crashes without its own
            return self.add("Squeeze", ("SqueezeParam", {}), x)
        return self.add("Reshape", ("Reshape", {"dims": shape, "dimType": "NCHW"}), x)

    def unsqueeze(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return self.add("Unsqueeze", ("SqueezeParam", {"squeezeDims": axes}), x)

    def squeeze(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return self.add("Squeeze", ("SqueezeParam", {"squeezeDims": axes}), x)

    def after_rank_change(self, x: Tensor, value: Value) -> Tensor:
        """Squeeze and Unsqueeze keep strides from their last run. Shrunk to one element, fusing may then drop it."""
        if value.type.is_static or any(isinstance(size, int) and size != 1 for size in value.shape):
            return x
        return self.cast(x, storage(value.dtype), storage(value.dtype))

    def shape(self, value: Value) -> Tensor:
        if value.type.is_static:
            return self.ints(value.type.static_shape)
        return self.add("Shape", None, self.tensor(value, self.is_only_packed(value)))

    def broadcast(self, value: Value, against: Value) -> Tensor:
        """The value, plain, in the shape that it has together with the other."""
        if value.shape == broadcast_shapes(value.shape, against.shape):
            return self.plain(value)
        return self.add("BroadcastTo", None, self.plain(value), self.shape(against))

    def emit_graph(self, aliases: Mapping[Node, Value] = {}) -> tuple[list[Tensor], list[Tensor]]:
        """Gives the input tensors and the output tensors. An aliased node yields that value."""
        graph = self._graph
        inputs = [self._input(value) for value in graph.inputs]
        for node in graph:
            if node in aliases:
                self.alias(node.output, aliases[node])
            else:
                self.net.target.emit(self, node)
            if node.op in FUSED_MOVES and node.output not in self.chains:
                self._extend_chain(node)
        outputs = list(map(self._output, graph.outputs, graph.output_names))
        if graph.owner is None:
            self._read_unused(inputs)
        return inputs, outputs

    def _read_unused(self, inputs: Sequence[Tensor]) -> None:
        """A Session offers only the inputs that some operator reads."""
        read = {tensor for table in self.ops for tensor in table["inputIndexes"] or ()}
        for tensor in inputs:
            if tensor not in read:
                self.add("Shape", None, tensor)

    def _extend_chain(self, node: Node) -> None:
        if chains := [self.chains[value] for value in node.inputs if value in self.chains]:
            self.chains.update(dict.fromkeys(node.outputs, functools.reduce(operator.or_, chains)))

    def finish(self) -> list[str]:
        """Name the operators, and give the names of the tensors."""
        names = self._name_tensors()
        for table in self.ops:
            table["name"] = names[table["outputIndexes"][0]]
        return names

    def placeholder(self, shape: Shape, dtype: DType) -> Tensor:
        sizes = [size if isinstance(size, int) else -1 for size in shape]
        return self.add("Input", ("Input", {"dims": sizes, "dtype": TYPE_NAMES[dtype], "dformat": "NCHW"}))

    def _edge_type(self, value: Value) -> DType:
        """Images stay bytes where the application hands them over."""
        return UINT8 if value.dtype == UINT8 and self._graph.owner is None else storage(value.dtype)

    def _input(self, value: Value) -> Tensor:
        dtype = self._edge_type(value)
        tensor = self.placeholder(value.shape, dtype)
        self._names[tensor] = value.name if self._graph.owner is None else self.net.names[value]
        self.define(value, self.cast(tensor, UINT8, INT32) if dtype == UINT8 else tensor)
        return tensor

    def _output(self, value: Value, name: str) -> Tensor:
        if self._graph.owner is not None:
            return self.plain(value)
        if value.producer is None and value.name == name and not value.is_constant:
            return self._names.index(name)
        tensor = self.plain(value)
        if self._edge_type(value) == UINT8:
            tensor = self.cast(tensor, INT32, UINT8)
        elif self._names[tensor] is not None or value.is_constant:
            tensor = self.add("Identity", None, tensor)
        self._names[tensor] = name
        return tensor

    def _name_tensors(self) -> list[str]:
        """A value's name goes to its plain tensor if it has one. All other tensors are numbered."""
        taken = set(self._names)
        for value, tensor in self.tensors():
            name = self.net.names.get(value)
            if self._names[tensor] is None and value.name and name not in taken:
                self._names[tensor] = name
                taken.add(name)
        numbers = (name for serial in itertools.count() if (name := f"#{serial}") not in taken)
        return [name or next(numbers) for name in self._names]
