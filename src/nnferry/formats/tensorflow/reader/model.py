"""A frozen graph or a SavedModel on disk: its graph, the chosen signature, and its variables' saved values."""

from __future__ import annotations

import re
from functools import cached_property
from pathlib import Path

from nnferry.errors import Error, InvalidModelError, UnsupportedError, UsageError, unknown_name
from nnferry.formats.protobuf_roots import binary_root, text_root
from nnferry.formats.tensorflow.reader.attributes import attribute
from nnferry.formats.tensorflow.reader.checkpoint import Checkpoint
from nnferry.formats.tensorflow.reader.linking import Program
from nnferry.formats.tensorflow.reader.nodes import SourceNode, Tensor, in_order, origin, reachable
from nnferry.formats.tensorflow.schema import SCHEMA
from nnferry.ir import Value
from nnferry.support.record import Record
from nnferry.wire.mapped import map_file
from nnferry.wire.proto_read import Document, parse_binary
from nnferry.wire.proto_schema import Message

DEFAULT_SIGNATURE = "serving_default"

_INIT_SIGNATURE = "__saved_model_init_op"
_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")
_ASSET_COLLECTION = "saved_model_assets"


class Endpoint(Record):
    """One of a signature's inputs or outputs."""

    tensor: Tensor
    info: Message


class Source:
    def __init__(self, path: Path, signature: str | None = None) -> None:
        if path.is_dir():
            path = path / ("saved_model.pb" if (path / "saved_model.pb").exists() else "saved_model.pbtxt")
        self.path = path
        self.document = _parse(path)
        root = self.document.root
        self.meta_graph = _serving_graph(root, path) if root.DESCRIPTOR.name == "SavedModel" else None
        self.graph_def = root if self.meta_graph is None else self.meta_graph.graph_def
        if not self.graph_def.node:
            raise InvalidModelError(f"{path} holds no TensorFlow graph: it is damaged, or in another format")
        definitions = () if self.meta_graph is None else self.meta_graph.meta_info_def.stripped_op_list.op
        self.program = Program(self.graph_def, definitions)
        self.signature = self._choose_signature(signature)
        self.inputs = self._endpoints("inputs")
        self.outputs = self._endpoints("outputs")

    def _choose_signature(self, wanted: str | None) -> str | None:
        if self.meta_graph is None:
            if wanted is not None:
                raise UsageError(f"{self.path} is a frozen graph, which has no signatures; choose with --output")
            return None
        names = sorted(name for name in self.meta_graph.signature_def if not name.startswith("__"))
        if wanted is not None and wanted not in names:
            raise unknown_name(wanted, names, "signature")
        if wanted is None and DEFAULT_SIGNATURE not in names and len(names) > 1:
            raise Error(f"{self.path} has no {DEFAULT_SIGNATURE}; choose one of {', '.join(names)} with --signature")
        if not names and self.meta_graph.HasField("object_graph_def"):
            raise UnsupportedError(
                f"{self.path} has no signature. Save it again with one:\n"
                "    tf.saved_model.save(module, folder, signatures=function.get_concrete_function(...))"
            )
        return wanted or (DEFAULT_SIGNATURE if DEFAULT_SIGNATURE in names else next(iter(names), None))

    def _endpoints(self, side: str) -> dict[str, Endpoint]:
        if self.meta_graph is None or self.signature is None:
            return {}
        endpoints = {}
        for key, info in sorted(getattr(self.meta_graph.signature_def[self.signature], side).items()):
            if info.WhichOneof("encoding") in ("coo_sparse", "composite_tensor"):
                raise UnsupportedError(f"{key} in the signature {self.signature} is a sparse or ragged tensor")
            if (tensor := self.program.tensor(info.name)) is None:
                raise InvalidModelError(f"the signature {self.signature} names {info.name}, which the graph lacks")
            endpoints[key] = Endpoint(tensor, info)
        return endpoints

    def restored(self, tensor: Tensor) -> Value:
        """A result of RestoreV2, from the checkpoint."""
        restore, position = tensor
        keys, parts = (_strings(restore, index) for index in (1, 2))
        if not position < len(keys) == len(parts):
            raise InvalidModelError(f"{restore} does not name its result {position}")
        return self._checkpoint.tensor(keys[position], _slices(parts[position]))

    @cached_property
    def _checkpoint(self) -> Checkpoint:
        return Checkpoint(self.path.parent / "variables" / "variables")

    @cached_property
    def restorers(self) -> list[SourceNode]:
        """The nodes that run to load the checkpoint."""
        return self._run_for([self.meta_graph.saver_def.restore_op_name] if self.meta_graph else [])

    @cached_property
    def initializers(self) -> list[SourceNode]:
        """The nodes that run once the checkpoint is loaded."""
        return self._run_for(self.initializer_names)

    @cached_property
    def initializer_names(self) -> list[str]:
        """A frozen graph does not say what to run first, so that is whatever fills a table that cannot change."""
        if self.meta_graph is None:
            return [node.name for node in self.program.top_level if _fills_fixed_table(node)]
        signatures, collections = self.meta_graph.signature_def, self.meta_graph.collection_def
        if _INIT_SIGNATURE in signatures:
            return [info.name for info in signatures[_INIT_SIGNATURE].outputs.values()]
        return next((list(collections[key].node_list.value) for key in _INIT_COLLECTIONS if key in collections), [])

    @cached_property
    def table_writers(self) -> list[SourceNode]:
        """What fills the lookup tables as the model loads, in order."""
        nodes = [*self.restorers, *self.initializers]
        return in_order((node for node in nodes if _is_table_writer(node)), _earlier_table_writers)

    @cached_property
    def assets(self) -> dict[str, str]:
        """The name of each file in the assets folder, by the node that is fed its path."""
        if self.meta_graph is None:
            return {}
        files = list(self.meta_graph.asset_file_def)
        if not files and _ASSET_COLLECTION in self.meta_graph.collection_def:
            packed = self.meta_graph.collection_def[_ASSET_COLLECTION].any_list.value
            files = [parse_binary(SCHEMA, "AssetFileDef", each.value, str(self.path)).root for each in packed]
        return {file.tensor_info.name.removesuffix(":0"): file.filename for file in files}

    def _run_for(self, names: list[str]) -> list[SourceNode]:
        roots = [tensor[0] for name in names if (tensor := self.program.tensor(name))]
        self.program.expand(roots)
        return reachable(roots)


def _is_table_writer(node: SourceNode) -> bool:
    return bool(node.inputs) and re.match("InitializeTable|LookupTable(Import|Insert|Remove)", node.op) is not None


def _earlier_table_writers(node: SourceNode) -> list[SourceNode]:
    return list(filter(_is_table_writer, reachable([node])[1:]))


def _fills_fixed_table(node: SourceNode) -> bool:
    """Does it fill a table that cannot change, from what the graph itself holds?"""
    if not _is_table_writer(node) or not origin(node.inputs[0])[0].op.startswith("HashTable"):
        return False
    return not any(re.search("TextFile|Placeholder|Var|Restore", other.op) for other in reachable([node]))


def _parse(path: Path) -> Document:
    data = map_file(path)
    if (root := binary_root(data)) is None and (text := text_root(data)) is not None:
        from nnferry.wire.proto_text import parse_text

        return parse_text(SCHEMA, _root(text, path), data, str(path), keep_unknown=text == "SavedModel")
    return parse_binary(SCHEMA, _root(root, path), data, str(path))


def _root(found: str | None, path: Path) -> str:
    if found in ("GraphDef", "SavedModel"):
        return found
    return "SavedModel" if path.stem == "saved_model" else "GraphDef"


def _serving_graph(saved_model: Message, path: Path) -> Message:
    graphs = list(saved_model.meta_graphs)
    serving = [graph for graph in graphs if "serve" in graph.meta_info_def.tags]
    if not graphs:
        raise InvalidModelError(f"{path} is damaged or truncated: it holds no graph")
    # The fewest tags leave out the variants for GPUs, TPUs and training.
    return min(serving or graphs, key=lambda graph: len(graph.meta_info_def.tags))


def _strings(node: SourceNode, position: int) -> list[bytes]:
    if position >= len(node.inputs):
        raise InvalidModelError(f"{node} has too few inputs")
    tensor = attribute(origin(node.inputs[position])[0], "value", "TensorProto")
    count = min(tensor.tensor_shape.dim[0].size if tensor.tensor_shape.dim else 1, 1 << 20)
    listed = list(tensor.string_val) or [b""]
    return listed + listed[-1:] * (count - len(listed))


def _slices(spec: bytes) -> tuple[slice, ...]:
    """From the whole shape and then start,length or - for each axis, such as `10 4 5,5:-`."""
    if not spec:
        return ()
    if not re.fullmatch(rb"(\d+ )+(-|\d{1,18},\d{1,18})(:(-|\d{1,18},\d{1,18}))*", spec):
        raise InvalidModelError(f"{spec!r} does not describe a slice of a variable")
    extents = (extent.partition(b",") for extent in spec.split()[-1].split(b":"))
    return tuple(slice(int(start), int(start) + int(length)) if length else slice(None) for start, _, length in extents)
