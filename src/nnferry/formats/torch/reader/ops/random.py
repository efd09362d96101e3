"""Random numbers."""

from __future__ import annotations

from nnferry.formats.torch.reader.overloads import Sizes
from nnferry.formats.torch.reader.table import aten
from nnferry.ir import FLOAT32, INT64, Builder, DType, OpName, Value


def _random(name: str, op: OpName) -> None:
    @aten(name, memory="dense")
    def draw(b: Builder, size: Sizes, *, dtype: DType | None = None) -> Value:
        return b.cast(b.apply(op, b.value(list(size), INT64))[0], dtype=dtype or FLOAT32)

    @aten(f"{name}_like")
    def like(b: Builder, x: Value, *, dtype: DType | None = None) -> Value:
        return draw(b, x.shape, dtype=dtype or x.dtype)


_random("rand", "random_uniform")
_random("randn", "random_normal")
