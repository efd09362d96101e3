"""Full int8: ordinary operators whose tensors carry scales. The runtime chooses the steps that run on integers."""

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


class Grid(NamedTuple):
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

    def snap(self, b: Builder, x: Value) -> Value:
        if self.zero != round(self.zero) or not -128 <= self.zero <= 127:
            steps = b.clip(b.round(b.add(b.div(x, self.scale), self.zero)), low=self.low, high=self.high)
            return b.mul(b.sub(steps, self.zero), self.scale)
        if (node := x.made_by("dequantize")) is not None and node.attrs["params"] == self.params:
            return x
        return b.dequantize(self.quantize(b, x), params=self.params)


class Calibration:
    def __init__(self, body: Body, steps: Sequence[SourceNode]) -> None:
        self._grids: dict[Slot, Grid] = {}
        for slot in range(len(body.tensors)):
            info = entry.quantInfo if (entry := body.description(slot)) else None
            if info is not None and info.type == "DT_INT8" and info.scale != 0:
                grid = self._grids[slot] = Grid(info.scale, info.zero, info.min, info.max)
                require(all(map(math.isfinite, grid)) and grid.scale > 0, f"{body.name_of(slot)} has a damaged scale")
        passing = [step for step in steps if step.kind in _PASS_SCALE] if self._grids else []
        for step in passing:
            self._pass_on(_data(step), step.outputs)
        for step in reversed(passing):
            self._pass_on(step.outputs, _data(step))

    def _pass_on(self, sources: Sequence[Slot], destinations: Sequence[Slot]) -> None:
        if len(sources) == 1 and sources[0] in self._grids:
            for slot in destinations:
                self._grids.setdefault(slot, self._grids[sources[0]])

    def _runs_on_integers(self, step: SourceNode) -> bool:
        if not self._grids or not all(slot in self._grids for slot in (*_data(step), *step.outputs)):
            return False
        table, kind = step.table.main, step.table.main_type
        if kind == "Convolution2D":
            return step.kind.startswith("Convolution") and len(step.inputs) == 1 and table and table.weight is None
        if kind == "UnaryOp":
            return bool(table and (table.tableInt8 is not None or table.opType in ("NEG", "ABS", "SIGN")))
        if step.kind in _KEEP_SCALE and not (kind == "Relu" and table and table.slope):
            return len({self._grids[slot][:2] for slot in (*_data(step), *step.outputs)}) == 1
        return step.kind in _RESCALE

    def operands(self, b: Builder, step: SourceNode, inputs: list[Tagged]) -> list[Tagged]:
        return self._snapped(b, _data(step), inputs) if self._runs_on_integers(step) else inputs

    def results(self, b: Builder, step: SourceNode, results: list[Tagged]) -> list[Tagged]:
        return self._snapped(b, step.outputs, results) if self._runs_on_integers(step) else results

    def _snapped(self, b: Builder, slots: Sequence[Slot], tensors: list[Tagged]) -> list[Tagged]:
        snapped = [
            Tagged(self._grids[slot].snap(b, item) if isinstance(item, Value) and item.is_float else item, layout)
            for slot, (item, layout) in zip(slots, tensors, strict=False)
        ]
        return snapped + tensors[len(snapped) :]


def _data(step: SourceNode) -> Sequence[Slot]:
    """The inputs that are not shapes, axes and the like."""
    return step.inputs if step.kind in _TAKE_SEVERAL else step.inputs[:1]
