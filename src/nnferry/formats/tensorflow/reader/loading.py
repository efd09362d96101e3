"""What loading a model puts in its variables and lookup tables: saved values, constants and asset files."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from pathlib import Path, PurePosixPath

import numpy as np

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.tensorflow.reader.attributes import attribute
from nnferry.formats.tensorflow.reader.model import Source
from nnferry.formats.tensorflow.reader.nodes import Function, SourceNode, Tensor, origin, reachable
from nnferry.formats.tensorflow.reader.values import Poison, Table, Variable
from nnferry.formats.tensorflow.reader.vocabulary import read_columns
from nnferry.formats.tensorflow.reader.walk import REFERENCES, Walker
from nnferry.ir import Array, Builder, DType, Graph, Value


class Loader:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._pending: set[SourceNode] = set()  # the variables whose values are being worked out

    def saved_value(self, variable: SourceNode) -> Value | None:
        """What the model's own restoring operator would put in the variable."""
        if variable not in self._assigned or variable in self._pending:
            return None
        self._pending.add(variable)
        try:
            return self._constant(self._assigned[variable])
        finally:
            self._pending.remove(variable)

    def table(self, node: SourceNode) -> Table:
        key_type, value_type = (attribute(node, name, "DType") for name in ("key_dtype", "value_dtype"))
        if key_type.kind not in "iu":
            raise UnsupportedError(f"a lookup table with keys of type {key_type.name}")
        shape = attribute(node, "value_shape", "PartialShape", ())
        if shape is None or None in shape:
            raise InvalidModelError("the shape of its values is unknown").at(repr(node))
        writers = [writer for writer in self._source.table_writers if _is_same_table(origin(writer.inputs[0])[0], node)]
        if not writers:
            raise UnsupportedError("a lookup table with no saved contents (export a SavedModel)")
        entries: dict[int, Array] = {}
        for writer in writers:
            keys, values = self._entries(writer, key_type, value_type)
            if (keys.dtype, values.dtype) != (key_type, value_type) or values.size != keys.size * np.prod(shape):
                raise InvalidModelError(f"its keys and values do not fit {node}").at(repr(writer))
            if "Insert" not in writer.op:
                entries.clear()
            entries.update(zip(keys.ravel().tolist(), values.reshape(keys.size, *shape), strict=True))
        # A dense table is saved with its vacant buckets, which hold the keys that are its inputs.
        for marker in (self._constant(tensor) for tensor in node.inputs):
            if marker.size != 1:
                raise UnsupportedError("a lookup table whose keys are vectors")
            entries.pop(marker.scalar(), None)
        ordered = sorted(entries)
        values = np.array([entries[key] for key in ordered], value_type).reshape(len(ordered), *shape)
        return Table(np.array(ordered, key_type), values, is_mutable="Mutable" in node.op)

    def _entries(self, writer: SourceNode, key_type: DType, value_type: DType) -> list[Array]:
        if "FromTextFile" in writer.op and len(writer.inputs) == 2:
            return read_columns(self._asset(writer.inputs[1]), writer, key_type, value_type)
        if not writer.op.startswith(("InitializeTable", "LookupTableI")) or len(writer.inputs) != 3:
            raise UnsupportedError(f"a lookup table that {writer.op} fills")
        return [self._constant(tensor).array() for tensor in writer.inputs[1:]]

    def _asset(self, filename: Tensor) -> Path:
        """The loader feeds each asset's path to a tensor, which TensorFlow 2 passes on through a variable."""
        fed = origin(filename)[0]
        if fed.op == "ReadVariableOp" and fed.inputs:
            assignments = _assignments(self._source.initializers, lambda value: True)
            fed = assignments.get(origin(fed.inputs[0])[0], filename)[0]
        if (name := self._source.assets.get(fed.name)) is None:
            raise UnsupportedError("a lookup table whose file is not among the model's assets (export a SavedModel)")
        if PurePosixPath(name).name != name or "\\" in name or "\0" in name:
            raise InvalidModelError(f"the asset {name!r} lies outside the model's assets folder")
        return self._source.path.parent / "assets" / name

    @cached_property
    def _assigned(self) -> dict[SourceNode, Tensor]:
        def is_restored(value: Tensor) -> bool:
            return value[0].op == "RestoreV2" or any(node.op == "RestoreV2" for node in _data_sources(value))

        return _assignments(self._source.restorers, is_restored)

    def _constant(self, tensor: Tensor) -> Value:
        """A tensor that depends only on constants and on the checkpoint."""
        if (source := origin(tensor))[0].op == "RestoreV2":
            return self._source.restored(source)
        reads = (read for node in _data_sources(tensor) for read in node.inputs if read[0].op == "RestoreV2")
        parameters = {read: position for position, read in enumerate(dict.fromkeys(reads))}
        function, wanted = Function(parameters, [tensor], includes=lambda node: False), frozenset({0})
        needed = function.plan(wanted).arguments
        arguments = [self._source.restored(read) if at in needed else None for read, at in parameters.items()]
        result = Walker(self._source.document, self._variable).run(Builder(Graph()), function, arguments, wanted)[0]
        result = result.value if isinstance(result, Variable) else result
        if not isinstance(result, Value) or not result.is_constant:
            raise UnsupportedError(f"contents that {source[0].op} computes as the model loads")
        return result

    def _variable(self, node: SourceNode) -> Variable:
        return Variable(self.saved_value(node) or Poison(), node.op in REFERENCES, is_state=False)


def _data_sources(tensor: Tensor) -> list[SourceNode]:
    return reachable([tensor[0]], lambda node: (source for source, _ in node.inputs))


def _assignments(nodes: list[SourceNode], is_wanted: Callable[[Tensor], bool]) -> dict[SourceNode, Tensor]:
    """Each variable that these nodes assign, with its value."""
    assignments = (node for node in nodes if node.op in ("Assign", "AssignVariableOp") and len(node.inputs) == 2)
    pairs = (map(origin, node.inputs) for node in assignments)
    return {variable[0]: value for variable, value in pairs if is_wanted(value)}


def _is_same_table(one: SourceNode, other: SourceNode) -> bool:
    """Nodes with one shared name stand for one table."""
    if one is other or one.op != other.op:
        return one is other
    names = [[attribute(node, key, "str", "") for key in ("shared_name", "container")] for node in (one, other)]
    return names[0] == names[1] and bool(names[0][0])
