"""The types of a model's inputs: from the user, from what the graph declares, and from the operators that read them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from nnferry.errors import UnsupportedError
from nnferry.formats.tensorflow.reader.attributes import attribute
from nnferry.formats.tensorflow.reader.interface import short_name
from nnferry.formats.tensorflow.reader.model import Source
from nnferry.formats.tensorflow.reader.nodes import BRANCH, FORWARD, Function, SourceNode, Tensor, origin
from nnferry.formats.tensorflow.reader.tensors import (
    PartialShape,
    TypeName,
    partial_shape,
    real_type,
    symbolic_shape,
    type_name,
)
from nnferry.frontend.cut import declared_input
from nnferry.ir import Graph, TensorType
from nnferry.options import ReadOptions

_LAST_VERSION_WITHOUT_SCALARS = 21  # up to here, a placeholder's empty shape meant an unknown one

_KEEP_SHAPE = {
    *("Identity", "StopGradient", "Cast", "CheckNumerics", "Neg", "Abs", "Square", "Sqrt", "Exp", "Log", "Relu"),
    *("Relu6", "Tanh", "Sigmoid", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxArgs", "ClipByValue"),
}
_BROADCAST = {"Add", "AddV2", "Sub", "Mul", "RealDiv", "Div", "Maximum", "Minimum", "BiasAdd"}
_RANKS = {
    **dict.fromkeys(("Conv2D", "DepthwiseConv2dNative", "MaxPool", "AvgPool", "LRN", "CropAndResize"), 4),
    **dict.fromkeys(("ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic", "ResizeArea"), 4),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth", "FusedBatchNorm", "FusedBatchNormV2"), 4),
    **dict.fromkeys(("Conv3D", "MaxPool3D", "AvgPool3D"), 5),
}
_RESULT_TYPES = {
    **dict.fromkeys(
        ("Less", "LessEqual", "Greater", "GreaterEqual", "Equal", "NotEqual", "IsNan", "All", "Any"), "bool"
    ),
    **dict.fromkeys(("LogicalAnd", "LogicalOr", "LogicalNot"), "bool"),
    **dict.fromkeys(("DecodeJpeg", "DecodeAndCropJpeg", "DecodePng", "DecodeGif", "DecodeBmp", "DecodeImage"), "uint8"),
    **dict.fromkeys(("StringToHashBucket", "StringToHashBucketFast", "StringToHashBucketStrong", "Where"), "int64"),
    **dict.fromkeys(("ArgMax", "ArgMin"), "int64"),
    **dict.fromkeys(("Shape", "Size", "Rank"), "int32"),
    **dict.fromkeys(("ResizeBilinear", "ResizeBicubic", "ResizeArea", "CropAndResize", "Dequantize"), "float"),
}


class InputTyper:
    def __init__(self, source: Source, function: Function, options: ReadOptions, graph: Graph) -> None:
        self._source = source
        self._function = function
        self._graph = graph
        self._options = ReadOptions({short_name(name): spec for name, spec in options.inputs.items()})

    def type_of(self, name: str, tensor: Tensor) -> TensorType:
        node, pinned = tensor[0], self._options.inputs.get(name)
        declared, shape = self._declared(name, tensor)
        version = self._source.graph_def.versions.producer
        is_vague = shape == () and node.op == "Placeholder" and version <= _LAST_VERSION_WITHOUT_SCALARS
        if pinned is not None:
            guessed = declared or (None if pinned.dtype else self._undeclared_type(tensor))
            dtype = real_type(guessed) if guessed else None
            return declared_input(self._options, name, dtype, None if is_vague else symbolic_shape(shape))
        dtype = real_type(declared or "float")
        if shape is None or is_vague or None in shape:
            shape = self._completed(name, tensor, None if is_vague else shape)
        if shape is None and is_vague:
            self._graph.note(f"input {name} has an empty shape, taken as a scalar; --input {name}:SHAPE gives another")
            shape = ()
        if shape is None:
            raise UnsupportedError(f"an input with no declared shape (give one, as in --input {name}:1x224x224x3)")
        return declared_input(self._options, name, dtype, symbolic_shape(shape))

    def _declared(self, name: str, tensor: Tensor) -> tuple[TypeName | None, PartialShape]:
        node, position = tensor
        declared, shape = None, None
        if node.op.startswith("Placeholder"):
            declared, shape = attribute(node, "dtype", "TypeName"), attribute(node, "shape", "PartialShape", None)
        elif name in self._source.inputs:
            info = self._source.inputs[name].info
            declared, shape = type_name(info.dtype), partial_shape(info.tensor_shape)
        recorded = attribute(node, "_output_shapes", "PartialShapes", ())
        if not shape and position < len(recorded) and recorded[position]:
            shape = recorded[position]
        return declared, shape

    def _undeclared_type(self, tensor: Tensor) -> TypeName | None:
        """An inner tensor's type shows in the attributes of a reader, or else of its producer."""
        for reader, position in self._readers.get(tensor, ()):
            name = _type_attribute(reader.op, position)
            is_data = position == 0 and not reader.op.startswith(("Select", "Fill", "Split", "OneHot", "Conv2DBack"))
            if (is_data or name != "T") and name in reader.attrs and reader.attrs[name].type:
                return type_name(reader.attrs[name].type)
        node, position = origin(tensor)
        for name in ("dtype", "DstT", "out_type", "output_type", "Tout", "output_types", "component_types"):
            if name in node.attrs and (codes := node.attrs[name].list.type[position:] or [node.attrs[name].type])[0]:
                return type_name(codes[0])
        shared = next((node.attrs[name].type for name in ("T", "Tparams") if name in node.attrs), 0)
        return _RESULT_TYPES.get(node.op) or (type_name(shared) if shared else None)

    @cached_property
    def _readers(self) -> dict[Tensor, list[tuple[SourceNode, int]]]:
        readers: dict[Tensor, list[tuple[SourceNode, int]]] = {}
        for node in self._function.order:
            for position, tensor in enumerate(node.inputs):
                readers.setdefault(tensor, []).append((node, position))
        return readers

    def _completed(self, name: str, tensor: Tensor, declared: PartialShape) -> PartialShape:
        shape = declared
        for found in self._demands(tensor):
            if found is not None and (shape is None or len(shape) == len(found)):
                shape = tuple(new if old is None else old for old, new in zip(shape or found, found, strict=True))
        if declared is None and shape is not None:
            sizes = ", ".join("?" if size is None else str(size) for size in shape)
            self._graph.note(f"input {name} declares no shape; the operators that read it make it [{sizes}]")
        return shape

    def _demands(self, start: Tensor) -> Iterator[PartialShape]:
        """The shapes required by the first operators that care, looking past those that keep the shape."""
        pending, seen = [start], {start}
        while pending:
            for node, position in self._readers.get(pending.pop(), ()):
                others = [_constant_shape(other) for index, other in enumerate(node.inputs) if index != position]
                is_uniform = node.op in _BROADCAST and all(shape is not None and len(shape) <= 1 for shape in others)
                result = node, position if node.op == FORWARD else 0
                if node.op == FORWARD or is_uniform or (node.op in _KEEP_SHAPE and position == 0):
                    if result not in seen:
                        seen.add(result)
                        pending.append(result)
                elif position == 0:
                    yield _required_shape(node, others[0] if others else None)


def _type_attribute(op: str, position: int) -> str:
    """The attribute that gives the type of an operator's input."""
    if op == "Cast":
        return "SrcT"
    return "Tindices" if "Gather" in op and position == 1 else "T"


def _constant_shape(tensor: Tensor) -> PartialShape:
    node = origin(tensor)[0]
    if node.op in ("ReadVariableOp", "FakeQuantWithMinMaxVars", "Dequantize") and node.inputs:
        node = origin(node.inputs[0])[0]
    if node.op == "Const":
        return partial_shape(attribute(node, "value", "TensorProto").tensor_shape)
    shape: PartialShape = attribute(node, "shape", "PartialShape", None) if node.op.startswith("Var") else None
    return shape


def _required_shape(node: SourceNode, other: PartialShape) -> PartialShape:
    """Of the node's first input, given the shape of its second if that is constant."""
    if node.op in (BRANCH, "ToBool"):
        return ()
    if node.op == "MatMul":
        inner = None
        if other and len(other) == 2:
            inner = other[1] if attribute(node, "transpose_b", "bool", False) else other[0]
        return (inner, None) if attribute(node, "transpose_a", "bool", False) else (None, inner)
    if node.op in ("Transpose", "Pad", "PadV2", "MirrorPad", "Tile") and other and other[0] and other[0] < 16:
        return (None,) * other[0]
    if node.op not in _RANKS:
        return None
    shape: list[int | None] = [None] * _RANKS[node.op]
    if "Conv" in node.op and other and len(other) == len(shape):
        shape[1 if attribute(node, "data_format", "str", "").startswith("NC") else -1] = other[-2]
    return tuple(shape)
