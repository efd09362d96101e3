"""Read an ONNX model."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from nnferry.errors import Error, InvalidModelError, LimitError
from nnferry.formats.onnx import FORMAT
from nnferry.formats.onnx.reader.dynamic import finish_dynamic_layers
from nnferry.formats.onnx.reader.interface import declarations, declared_type, output_tensor, tensor_names
from nnferry.formats.onnx.reader.model import SourceModel
from nnferry.formats.onnx.reader.plan import Plan, initializers_of
from nnferry.formats.onnx.reader.table import TABLE
from nnferry.formats.onnx.reader.walk import Scope
from nnferry.formats.onnx.reader.widening import gather_scales
from nnferry.formats.onnx.schema import SCHEMA
from nnferry.frontend.context import reading
from nnferry.frontend.cut import check_names, declared_input, prune
from nnferry.frontend.shared_sizes import note_shared_sizes
from nnferry.ir import Builder, DType, Graph, Model, TensorType, require
from nnferry.options import ReadOptions
from nnferry.wire.mapped import map_file
from nnferry.wire.proto_read import parse_binary
from nnferry.wire.proto_schema import Message


def operators() -> list[str]:
    return sorted(name.replace("::", ".") for name in TABLE.names())


def read(path: Path, options: ReadOptions) -> Model:
    document = parse_binary(SCHEMA, "ModelProto", map_file(path), str(path))
    source = document.root.graph
    with reading(path, FORMAT.title, options, nodes="nodes"):
        require(source.output or options.outputs, "it has no graph with outputs")
        if options.inputs or options.outputs:
            check_names(options, tensor_names(source))
        outputs = options.outputs or [info.name for info in source.output]
        model = SourceModel(document, path)
        try:
            graph = _Reader(model, source, options).read(list(dict.fromkeys(outputs)))
        except LimitError as error:  # in practice, functions that recurse or multiply without end
            raise InvalidModelError(str(error)) from None
    finish_dynamic_layers(graph, options.approximate)
    gather_scales(graph)
    note_shared_sizes(graph, stated=options.inputs)
    metadata = {entry.key: entry.value for entry in document.root.metadata_props}
    return Model([graph], _count_nodes(source), [path.parent / name for name in model.tensors.side_files], metadata)


class _Reader:
    def __init__(self, model: SourceModel, source: Message, options: ReadOptions) -> None:
        self._model = model
        self._source = source
        self._options = options
        self._initializers = initializers_of(source)
        self._declared = declarations(source)
        # An initializer that is also an input is a default: it stays constant unless the user names it.
        listed = [info.name for info in source.input]
        require(len(set(listed)) == len(listed), "two inputs have the same name")
        self._inputs = [name for name in listed if name not in self._initializers or name in options.inputs]
        self._cuts = [name for name in options.inputs if name not in self._inputs]
        self._upstream: dict[str, DType | None] = {}

    def read(self, outputs: Sequence[str], uncut: str | None = None) -> Graph:
        inputs = [*self._inputs, *(name for name in self._cuts if name != uncut)]
        plan = Plan(self._source.node, inputs, outputs, self._initializers)
        if plan.outer_names:
            raise InvalidModelError(_dangling(plan))
        if self._cuts or self._options.outputs:
            pinned = self._options.inputs if uncut is None else ()
            plan.inputs = [name for name in inputs if name in plan.needed or name in pinned]
        graph = Graph()
        arguments = [graph.add_input(self._input_type(name), name) for name in plan.inputs]
        results = Scope(self._model, plan, self._model.opsets).read(Builder(graph), arguments)
        for name, item in zip(outputs, results, strict=True):
            graph.add_output(output_tensor(name, item), name)
        prune(graph)
        return graph

    def _input_type(self, name: str) -> TensorType:
        pin = self._options.inputs.get(name)
        dtype, shape = None, None
        if name in self._declared:
            dtype, shape = declared_type(name, self._declared[name], pin is not None)
        if dtype is None and pin is not None and pin.dtype is None and name in self._cuts:
            dtype = self._upstream_dtype(name)
        return declared_input(self._options, name, dtype, shape)

    def _upstream_dtype(self, cut: str) -> DType | None:
        """None if what comes before the cut cannot be read, which is often the reason for cutting."""
        if cut not in self._upstream:
            self._upstream[cut] = None
            try:
                graph = self.read([cut], uncut=cut)
            except Error:
                return None
            self._upstream[cut] = graph.outputs[0].dtype
            graph.discard()
        return self._upstream[cut]


def _dangling(plan: Plan) -> str:
    name = plan.outer_names[0]
    user = next((node.label for node in plan.nodes if name in node.dependencies), "the graph's output list")
    return f"{user} uses the tensor {name}, which nothing defines"


def _count_nodes(graph: Message) -> int:
    nested = (item.g for node in graph.node for item in node.attribute if item.HasField("g"))
    return len(graph.node) + sum(map(_count_nodes, nested))
