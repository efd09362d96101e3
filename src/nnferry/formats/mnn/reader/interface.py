"""Which tensors are the converted model's inputs and outputs."""

from __future__ import annotations

from nnferry.errors import Error
from nnferry.formats.mnn.reader.model import NCHW, UNWRITTEN, Slot, SourceModel, checked_layout, numbers
from nnferry.formats.mnn.reader.values import storage_type
from nnferry.frontend.cut import check_names, declared_input
from nnferry.ir import BOOL, INT32, INT64, DType, Shape, TensorType, dims, require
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
        self.inferred: dict[str, Shape] = {}  # for inputs that declare no shape
        self.cuts = {name: body.named[name] for name in options.inputs if name not in self.inputs}

        # A model that was cut short may still list its old outputs, which the runtime passes over.
        listed = options.outputs or model.net.outputName or ()
        self.absent_outputs = [name for name in listed if name not in body.named]
        names = [name for name in listed if name in body.named] or self._unread()
        require(names and all(names), "it has no named outputs")
        self.outputs = {name: body.named[name] for name in names}

    def _unread(self) -> list[str]:
        """Old files list no outputs. To the runtime, they are the results and the constants that nothing reads."""
        body = self._body
        read = {slot for node in body.nodes for slot in node.inputs}
        written = (node for node in body.nodes if node.inputs or node.kind == "Const")
        unread = [slot for node in written for slot in node.outputs if slot not in read]
        return [body.name_of(slot) for slot in unread]

    def without_sizes(self) -> list[str]:
        """The inputs that may be scalars, though MNNConvert writes an unknown rank the same way."""
        unpinned = {name: slot for name, slot in self.inputs.items() if name not in self._options.inputs}
        return [name for name, slot in unpinned.items() if not numbers(self.declaration(slot).dims)]

    def may_hide_batch(self) -> bool:
        """MNNConvert writes a dynamic first size as 1. Is there a sign that these inputs had one?"""
        body, shapes = self._body, self._shapes_that_may_hide()
        if not shapes or not all(len(shape) > 1 and shape[0] == 1 for shape in shapes):
            return False
        reshapes = [node for node in body.nodes if node.kind == "Reshape" and len(node.inputs) == 2]
        targets = [body.writers[node.inputs[1]].table for node in reshapes]
        blobs = [table.main for table in targets if table.main_type == "Blob" and table.main]
        return min(map(min, shapes)) < 0 or any(
            numbers(blob.int32s)[:1] == (-1,) for blob in blobs if blob.dims is not None and blob.dims.size == 1
        )

    def may_hide_size(self) -> bool:
        """Is a first size of 1 followed by a dynamic one? It need not be a batch's."""
        return any(shape[:1] == (1,) and min(shape) < 0 for shape in self._shapes_that_may_hide())

    def _shapes_that_may_hide(self) -> list[tuple[int, ...]]:
        model = self._model
        is_literal = model.is_static or not model.names_its_converter or model.net.sourceType in ("CAFFE", "TFLITE")
        if is_literal or self._options.inputs:
            return []
        return [numbers(self.declaration(slot).dims) for slot in self.inputs.values()]

    def input_type(self, name: str, slot: Slot, open_batch: bool) -> TensorType:
        if name in self.cuts:
            return declared_input(self._options, name, None, None)
        table = self.declaration(slot)
        dtype, spec = storage_type(table.dtype), self._options.inputs.get(name)
        least = 0 if self._may_be_empty(slot) else 1
        sizes = [size if size >= least else dims.fresh() for size in numbers(table.dims)]
        if spec is None:
            sizes = list(self.inferred.get(name, sizes))
            is_opened = open_batch and len(sizes) > 1 and sizes[0] == 1
            return TensorType(dtype, (dims.fresh(), *sizes[1:]) if is_opened else tuple(sizes))
        if spec.dtype is not None and spec.dtype != dtype:
            if spec.dtype.kind != dtype.kind and not (dtype == INT32 and spec.dtype.kind in "ub"):
                raise Error(f"input {name} is declared as {dtype.name}, so it cannot be {spec.dtype.name}")
            dtype = spec.dtype  # MNN holds wider and narrower types in its own, so a user may ask for them back
        # No sizes at all is how MNNConvert writes an unknown rank, too.
        return declared_input(self._options, name, dtype, tuple(sizes) or None)

    def _may_be_empty(self, slot: Slot) -> bool:
        """Older converters write a dynamic size as 0. Only in a file like nnferry's own does it mean itself."""
        net = self._model.net
        layouts = {self.declaration(slot).dformat, self._body.writers[slot].table.defaultDimentionFormat}
        return layouts == {NCHW} and bool(net.outputName) and not (self._model.names_its_converter or net.mnn_uuid)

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
