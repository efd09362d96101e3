"""Which tensors are the converted model's inputs and outputs."""

from __future__ import annotations

from nnferry.errors import Error
from nnferry.formats.mnn.reader.model import NCHW, UNWRITTEN, Slot, SourceModel, checked_layout, numbers
from nnferry.formats.mnn.reader.values import storage_type
from nnferry.frontend.cut import check_names, declared_input
from nnferry.ir import BOOL, INT32, INT64, DType, TensorType, dims, require
from nnferry.options import ReadOptions
from nnferry.wire.flat_reader import Table, require_known


class Interface:
    def __init__(self, model: SourceModel, options: ReadOptions) -> None:
        self._body = body = model.main
        self._model = model
        self._options = options
        check_names(options, body.named)
        own = [node.outputs[0] for node in body.nodes if node.kind == "Input" and node.outputs]
        self.inputs = {body.name_of(slot): slot for slot in own}
        require(len(self.inputs) == len(own) and all(self.inputs), "its inputs have no distinct names")
        self.cuts = {name: body.named[name] for name in options.inputs if name not in self.inputs}

        names = options.outputs or model.net.outputName or self._unread()
        require(names and all(names), "it has no named outputs")
        for name in names:
            require(name in body.named, f"nothing writes its output {name}")
        self.outputs = {name: body.named[name] for name in names}

    def _unread(self) -> list[str]:
        """Old files list no outputs. To the runtime, they are the results and the constants that nothing reads."""
        body = self._body
        read = {slot for node in body.nodes for slot in node.inputs}
        written = (node for node in body.nodes if node.inputs or node.kind == "Const")
        unread = [slot for node in written for slot in node.outputs if slot not in read]
        return [body.name_of(slot) for slot in unread]

    def without_sizes(self) -> list[str]:
        """The inputs that are read as scalars, though MNNConvert writes an unknown rank the same way."""
        unpinned = {name: slot for name, slot in self.inputs.items() if name not in self._options.inputs}
        return [name for name, slot in unpinned.items() if not numbers(self.declaration(slot).dims)]

    def may_hide_batch(self) -> bool:
        """MNNConvert writes a dynamic first size as 1. Is there a sign that these inputs had one?"""
        net, body = self._model.net, self._body
        if (
            self._options.inputs
            or self._model.is_static
            or not self._model.names_its_converter
            or net.sourceType in ("CAFFE", "TFLITE")
        ):
            return False
        shapes = [numbers(self.declaration(slot).dims) for slot in self.inputs.values()]
        if not shapes or not all(len(shape) > 1 and shape[0] == 1 for shape in shapes):
            return False
        reshapes = [node for node in body.nodes if node.kind == "Reshape" and len(node.inputs) == 2]
        targets = [body.writers[node.inputs[1]].table for node in reshapes]
        blobs = [table.main for table in targets if table.main_type == "Blob" and table.main]
        return min(map(min, shapes)) < 0 or any(
            numbers(blob.int32s)[:1] == (-1,) for blob in blobs if blob.dims is not None and blob.dims.size == 1
        )

    def input_type(self, name: str, slot: Slot, open_batch: bool) -> TensorType:
        if name in self.cuts:
            return declared_input(self._options, name, None, None)
        table = self.declaration(slot)
        dtype, spec = storage_type(table.dtype), self._options.inputs.get(name)
        sizes = [size if size >= 0 else dims.fresh() for size in numbers(table.dims)]
        if spec is None:
            return TensorType(dtype, (dims.fresh(), *sizes[1:]) if open_batch else tuple(sizes))
        if spec.dtype is not None and spec.dtype != dtype:
            if spec.dtype.kind != dtype.kind and not (dtype == INT32 and spec.dtype.kind in "ub"):
                raise Error(f"input {name} is declared as {dtype.name}, so it cannot be {spec.dtype.name}")
            dtype = spec.dtype  # MNN holds wider and narrower types in its own, so a user may ask for them back
        # No sizes at all is how MNNConvert writes an unknown rank, too.
        return declared_input(self._options, name, dtype, tuple(sizes) or None)

    def storage_type(self, name: str, slot: Slot, given: DType) -> DType:
        """The type in which the model computes with an input."""
        if name not in self.cuts:
            return storage_type(self.declaration(slot).dtype)
        return INT32 if given in (BOOL, INT64) else given

    def declaration(self, slot: Slot) -> Table:
        node = self._body.writers[slot]
        table: Table | None = node.table.main
        require(node.table.main_type == "Input" and table is not None, f"{node.label} has no Input parameters")
        assert table is not None
        require_known(table)
        return table

    def layout(self, slot: Slot) -> str:
        """A tensor's tag, found without reading what comes before it."""
        writers = self._body.writers
        while True:
            table = writers[slot].table
            field = {"Input": "dformat", "Blob": "dataFormat", "TensorConvertInfo": "dest"}.get(table.main_type)
            if field and table.main is not None:
                return checked_layout(getattr(table.main, field))
            if table.type == "Shape":
                return checked_layout(table.defaultDimentionFormat)
            sources = [source for source in writers[slot].inputs if source != UNWRITTEN]
            if not sources:
                return NCHW
            is_symmetric = table.type in ("BinaryOp", "Select")
            slot = next((source for source in sources if is_symmetric and writers[source].kind != "Const"), sources[0])
