"""The learnt tensors of a Caffe model, from its caffemodel or from its prototxt."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path

from nnferry.errors import InvalidModelError
from nnferry.formats.caffe.schema import SCHEMA
from nnferry.formats.protobuf_roots import binary_root
from nnferry.ir import FLOAT32, Builder, Value, constant
from nnferry.ir.types import format_shape
from nnferry.wire.mapped import map_file
from nnferry.wire.proto_read import Document, parse_binary
from nnferry.wire.proto_schema import Message


class Blobs:
    """Each layer's learnt tensors, by the layer's name."""

    def __init__(self, path: Path | None, description: Document) -> None:
        self._path = path
        self._description = description
        self._stored: dict[str, list[Sequence[Message]]] = {}
        if path is None:
            return
        data = map_file(path)
        if binary_root(data) != "NetParameter":
            raise InvalidModelError(f"{path} is not a Caffe weights file: it is empty, damaged or of another kind")
        self._document = parse_binary(SCHEMA, "NetWeights", data, str(path))
        for layer in (*self._document.root.layers, *self._document.root.layer):
            oldest = layer.layer if "layer" in layer.DESCRIPTOR.fields_by_name and layer.HasField("layer") else layer
            if blobs := layer.blobs or oldest.blobs:
                self._stored.setdefault(oldest.name, []).append(blobs)

    def take(self, b: Builder, layer: Message, shapes: Sequence[Sequence[object]]) -> list[Value]:
        """The layer's blobs, which must have these shapes."""
        stored = self._stored.get(layer.name, [])
        if len(stored) > 1:
            raise InvalidModelError(f"{self._path} has {len(stored)} layers of this name")
        if not stored and not layer.blobs:
            where = f"{self._path} has none for it" if self._path else "give the .caffemodel with --weights"
            raise InvalidModelError(f"it needs weights; {where}")
        document, blobs = (self._document, stored[0]) if stored else (self._description, layer.blobs)
        if len(blobs) != len(shapes):
            raise InvalidModelError(f"the prototxt calls for {len(shapes)} blobs, but it has {len(blobs)}")
        return [_tensor(b, document, blob, shape) for blob, shape in zip(blobs, shapes, strict=True)]


def _tensor(b: Builder, document: Document, blob: Message, wanted: Sequence[object]) -> Value:
    is_legacy = any(blob.HasField(field) for field in ("num", "channels", "height", "width"))
    shape = [blob.num, blob.channels, blob.height, blob.width] if is_legacy else list(blob.shape.dim)
    if _without_leading_ones(shape) != _without_leading_ones(wanted):
        sides = f"{format_shape(shape)}, but the prototxt calls for {format_shape(wanted)}"
        raise InvalidModelError(f"its weights have the shape {sides}")
    data = document.bulk(blob, "double_data" if len(blob.double_data) else "data")
    if data.size != math.prod(shape):
        raise InvalidModelError(f"weights of shape {format_shape(shape)} hold {data.size} numbers")
    return b.cast(b.reshape(constant(data), list(wanted)), dtype=FLOAT32)


def _without_leading_ones(shape: Sequence[object]) -> list[object]:
    """Old files give every blob four axes."""
    return list(shape[next((axis for axis, size in enumerate(shape) if size != 1), len(shape)) :])
