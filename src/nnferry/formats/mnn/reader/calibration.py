"""Full int8: ordinary operators whose tensors carry scales. The runtime chooses the nodes that run on integers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnferry.formats.mnn.reader.model import Body, Slot, SourceNode
from nnferry.formats.mnn.reader.values import Tagged
from nnferry.ir import FLOAT32, INT8, Builder, Quantization, Value, require

# These pass a scale on to a neighbour that has none, and run on integers when all their tensors share it.
_KEEP_SCALE = {
    "ConvertTensor", "Concat", "Flatten", "Identity", "Transpose", "Pack", "Permute", "Reshape", "Slice", "SliceTf",
    "StridedSlice", "Squeeze", "Unpack", "Unsqueeze", "ExpandDims", "Padding", "DepthToSpace", "SpaceToDepth", "Crop",
    "Tile", "Raster", "Pooling", "ReLU",
}  # fmt: skip
_PASS_SCALE = _KEEP_SCALE | {"ReLU6", "Interp", "CropAndResize", "ROIPooling"}
_RESCALE = frozenset(["Softmax", "LayerNorm", "BinaryOp", "Eltwise", "Scale", "Interp", "PReLU"])
_TAKE_SEVERAL = frozenset(["Concat", "Pack", "Raster", "BinaryOp", "Eltwise"])


class QParams(NamedTuple):
    """real = (q - zero) * scale, for whole q from low to high."""

    scale: float
    zero: float = 0
    low: float = -128
    high: float = 127

    @property
    def params(self) -> Quantization:
        return Quantization(np.array(self.scale, FLOAT32), np.array(self.zero, INT8))

    def quantize(self, b: Builder, x: Value) -> Value:
        if self.low > -127 or self.high < 127:
            x = b.clip(x, low=(self.low - self.zero) * self.scale, high=(self.high - self.zero) * self.scale)
        elif self.low == -127:
            b.note("int8 activations that MNN saturates at -127 saturate at -128 instead")
        return b.quantize(x, params=self.params, dtype=INT8)

    def fake_quantize(self, b: Builder, x: Value) -> Value:
        if self.zero != round(self.zero) or not -128 <= self.zero <= 127:
            levels = b.clip(b.round(b.add(b.div(x, self.scale), self.zero)), low=self.low, high=self.high)
            return b.mul(b.sub(levels, self.zero), self.scale)
        if (producer := x.made_by("dequantize")) is not None and producer.attrs["params"] == self.params:
            return x
        return b.dequantize(self.quantize(b, x), params=self.params)


class Calibration:
    def __init__(self, body: Body, nodes: Sequence[SourceNode]) -> None:
        self._qparams: dict[Slot, QParams] = {}
        for slot in range(len(body.tensors)):
            info = entry.quantInfo if (entry := body.description(slot)) else None
            if info is not None and info.type == "DT_INT8" and info.scale != 0:
                qparams = self._qparams[slot] = QParams(info.scale, info.zero, info.min, info.max)
                require(
                    all(map(math.isfinite, qparams)) and qparams.scale > 0, f"{body.name_of(slot)} has a damaged scale"
                )
        passing = [node for node in nodes if node.kind in _PASS_SCALE] if self._qparams else []
        for node in passing:
            self._pass_on(_data(node), node.outputs)
        for node in reversed(passing):
            self._pass_on(node.outputs, _data(node))

    def _pass_on(self, sources: Sequence[Slot], destinations: Sequence[Slot]) -> None:
        if len(sources) == 1 and sources[0] in self._qparams:
            for slot in destinations:
                self._qparams.setdefault(slot, self._qparams[sources[0]])

    def _runs_on_integers(self, node: SourceNode) -> bool:
        if not self._qparams or not all(slot in self._qparams for slot in (*_data(node), *node.outputs)):
            return False
        table, kind = node.table.main, node.table.main_type
        if kind == "Convolution2D":
            return node.kind.startswith("Convolution") and len(node.inputs) == 1 and table and table.weight is None
        if kind == "UnaryOp":
            return bool(table and (table.tableInt8 is not None or table.opType in ("NEG", "ABS", "SIGN")))
        if node.kind in _KEEP_SCALE and not (kind == "Relu" and table and table.slope):
            return len({self._qparams[slot][:2] for slot in (*_data(node), *node.outputs)}) == 1
        return node.kind in _RESCALE

    def operands(self, b: Builder, node: SourceNode, inputs: list[Tagged]) -> list[Tagged]:
        return self._fake_quantized(b, _data(node), inputs) if self._runs_on_integers(node) else inputs

    def results(self, b: Builder, node: SourceNode, results: list[Tagged]) -> list[Tagged]:
        return self._fake_quantized(b, node.outputs, results) if self._runs_on_integers(node) else results

    def _fake_quantized(self, b: Builder, slots: Sequence[Slot], tensors: list[Tagged]) -> list[Tagged]:
        rounded = [
            Tagged(
                self._qparams[slot].fake_quantize(b, item) if isinstance(item, Value) and item.is_float else item,
                layout,
            )
            for slot, (item, layout) in zip(slots, tensors, strict=False)
        ]
        return rounded + tensors[len(rounded) :]


def _data(node: SourceNode) -> Sequence[Slot]:
    """The inputs that are not shapes, axes and the like."""
    return node.inputs if node.kind in _TAKE_SEVERAL else node.inputs[:1]
