"""The TFLite emitter, with the operands that onert needs in another form."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nnferry.formats.circle.writer.ops.quantization import dequantized
from nnferry.formats.tflite.writer.emitter import Emitter, ints
from nnferry.ir import FLOAT32, INT32, Builder, Graph, Value


class CircleEmitter(Emitter):
    def op(self, code: str, inputs: Sequence[Value | None], outputs: Sequence[Value], **options: Any) -> Value:
        return super().op(code, [x and self._with_data(x) for x in inputs], outputs, **options)

    def _with_data(self, x: Value) -> Value:
        """An empty constant has no buffer, so onert would take it for a tensor that nothing computes."""
        if x.weights is None or x.weights.size:
            return x
        return self.cast(self.step("FILL", [ints(x.shape), ints(0)], x.type.with_dtype(INT32)), x.dtype)

    def transposed(self, value: Value, perm: Sequence[int]) -> Value:
        """Compressed weights are stored in the kernel's order too."""
        if (node := value.made_by("dequantize")) is None:
            return super().transposed(value, perm)
        stored = Builder(Graph()).transpose(node.input(0), perm=perm)
        params = node.attrs["params"]
        if params.axis is not None:
            params = params._replace(axis=perm.index(params.axis))
        return dequantized(self, stored, params, Value(stored.type.with_dtype(FLOAT32)))
