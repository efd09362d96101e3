"""The model's inputs and outputs, as it declares them and as the user pins and cuts them."""

from __future__ import annotations

import itertools

from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.onnx.reader.elements import plain_type
from nnferry.formats.onnx.reader.values import Absent, Narrow, SourceValue
from nnferry.ir import Dim, DType, Shape, Value, dims
from nnferry.wire.proto_schema import Message

# Exporters write these for sizes that have nothing to do with each other.
_PLACEHOLDERS = ("none", "null", "unk", "unknown", "dynamic", "any", "_")


def declarations(graph: Message) -> dict[str, Message]:
    """Each tensor's declared TypeProto."""
    return {info.name: info.type for info in itertools.chain(graph.value_info, graph.output, graph.input)}


def tensor_names(graph: Message) -> list[str]:
    names = [entry.name for entry in itertools.chain(graph.input, graph.initializer)]
    return [*names, *(name for node in graph.node for name in node.output if name)]


def declared_type(name: str, declared: Message, is_pinned: bool) -> tuple[DType | None, Shape | None]:
    """An input's element type and shape, each None if the model does not say."""
    kind = declared.WhichOneof("value")
    if kind == "optional_type" and is_pinned:
        return declared_type(name, declared.optional_type.elem_type, is_pinned)
    if kind not in ("tensor_type", None):
        advice = "; name it with --input to make it required" if kind == "optional_type" else ""
        raise UnsupportedError(f"input {name} is of {kind.replace('_', ' ')}, but inputs must be tensors{advice}")
    tensor = declared.tensor_type
    try:
        dtype = plain_type(tensor.elem_type) if tensor.elem_type or not is_pinned else None
    except (InvalidModelError, UnsupportedError) as error:
        raise type(error)(f"input {name}: {error}") from None
    return dtype, tuple(map(_size, tensor.shape.dim)) if tensor.HasField("shape") else None


def _size(dimension: Message) -> Dim:
    if dimension.dim_value > 0:
        return int(dimension.dim_value)
    name = dimension.dim_param.strip()
    is_name = name.lstrip("_(")[:1].isalpha() and name.lower() not in _PLACEHOLDERS
    return dims.symbol(name) if is_name else dims.fresh()


def output_tensor(name: str, item: SourceValue) -> Value:
    if isinstance(item, Narrow):
        raise UnsupportedError(f"output {name} is {item.type.name}, which no target has; choose another with --output")
    if not isinstance(item, Value):
        kind = "an empty optional" if isinstance(item, Absent) else "a sequence"
        raise UnsupportedError(f"output {name} is {kind}, but outputs must be tensors; choose others with --output")
    return item
