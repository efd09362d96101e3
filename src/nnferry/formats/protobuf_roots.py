"""Which protobuf message a file holds, judged without a schema, so that the protobuf library need not load."""

from __future__ import annotations

import codecs
import re
import sys
from itertools import islice

from nnferry.errors import InvalidModelError
from nnferry.wire.proto_scan import LENGTH_DELIMITED, VARINT, scan_fields

_HEAD_SIZE = 256 << 10
_MAX_FIELDS = 32
_TEXT_KEYS = {
    **dict.fromkeys(("node", "library", "versions"), "GraphDef"),
    **dict.fromkeys(("saved_model_schema_version", "meta_graphs"), "SavedModel"),
    **dict.fromkeys(("layer", "layers", "input", "input_dim", "input_shape", "force_backward"), "NetParameter"),
    **dict.fromkeys(("net", "train_net", "test_iter", "base_lr", "lr_policy"), "SolverParameter"),
    "ir_version": "ModelProto",
    "meta_info_def": "MetaGraphDef",
}


def binary_root(data: bytes | memoryview) -> str | None:
    """The name of the root message, if `data` starts like a binary protobuf model."""
    top = _leading_fields(data, (0, sys.maxsize))
    first, second = (_leading_fields(data, top.get((number, LENGTH_DELIMITED), (0, 0))) for number in (1, 2))
    if (1, VARINT) in top:
        if (7, LENGTH_DELIMITED) in top:
            return "ModelProto"
        return "SavedModel" if _is_graph_def(data, second.get((2, LENGTH_DELIMITED))) else None
    if (100, LENGTH_DELIMITED) in top or ((3, LENGTH_DELIMITED) in second and (5, VARINT) in second):
        return "NetParameter"
    if _is_node_def(data, first):
        return "GraphDef"
    if (3, LENGTH_DELIMITED) in second and (1, LENGTH_DELIMITED) in second:
        return "NetParameter"  # The oldest layout: a layer wrapped together with its tops.
    return "MetaGraphDef" if _is_graph_def(data, top.get((2, LENGTH_DELIMITED))) else None


def text_root(data: bytes | memoryview) -> str | None:
    """The name of the root message, if `data` starts like a protobuf model in text form."""
    head = bytes(data[:_HEAD_SIZE])
    wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = re.sub(r""""[^"\n]*"|'[^'\n]*'|#[^\r\n]*""", " ", head.decode("utf-16" if wide else "utf-8-sig", "replace"))
    if not re.match(r"\s*\w+\s*[:{<]", text):
        return None
    keys = (match[1] for match in re.finditer(r"\b(\w+)\s*[:{<]", text))
    return next((_TEXT_KEYS[key] for key in keys if key in _TEXT_KEYS), None)


_Span = tuple[int, int]


def _leading_fields(data: bytes | memoryview, span: _Span) -> dict[tuple[int, int], _Span]:
    """(number, wire type) -> the first such field's body, as far as the message can be read."""
    fields: dict[tuple[int, int], _Span] = {}
    try:
        for number, wire_type, _, body, end in islice(scan_fields(data, *span), _MAX_FIELDS):
            fields.setdefault((number, wire_type), (body, end))
    except (InvalidModelError, IndexError):
        pass  # What came before the damage still tells the format, and its reader will describe the damage.
    return fields


def _is_node_def(data: bytes | memoryview, fields: dict[tuple[int, int], _Span]) -> bool:
    start, end = fields.get((2, LENGTH_DELIMITED), (0, 0))
    return (1, LENGTH_DELIMITED) in fields and re.fullmatch(rb"[A-Za-z_][\w>.-]*", data[start:end]) is not None


def _is_graph_def(data: bytes | memoryview, span: _Span | None) -> bool:
    node = _leading_fields(data, span or (0, 0)).get((1, LENGTH_DELIMITED))
    return node is not None and _is_node_def(data, _leading_fields(data, node))
