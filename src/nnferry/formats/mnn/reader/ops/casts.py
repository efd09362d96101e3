"""Changes of element type."""

from __future__ import annotations

from nnferry.formats.mnn.reader.operands import as_flags
from nnferry.formats.mnn.reader.table import reads
from nnferry.formats.mnn.reader.values import storage_type
from nnferry.ir import Builder, Value


@reads("Cast", table="CastParam")
def cast(b: Builder, x: Value, *, dst_t: str) -> Value:
    return b.cast(as_flags(b, x) if dst_t == "DT_BOOL" else x, dtype=storage_type(dst_t))


@reads("CastLike")
def cast_like(b: Builder, x: Value, like: Value) -> Value:
    return b.cast(x, dtype=like.dtype)
