"""Changes of element type, and from sparse to dense storage."""

from __future__ import annotations

from nnferry.errors import UnsupportedError
from nnferry.formats.tflite.reader.table import NodeContext, reads
from nnferry.formats.tflite.reader.values import SourceValue
from nnferry.frontend.composites.complex_numbers import Complex, as_complex, real_part
from nnferry.ir import FLOAT16, FLOAT32, Builder, Value


@reads("CAST", ignores="in_data_type out_data_type", numbers="raw")
def cast(b: Builder, x: Value | Complex, *, ctx: NodeContext) -> SourceValue:
    if ctx.output().kind == "COMPLEX64":
        return x if isinstance(x, Complex) else as_complex(b, b.cast(x, dtype=FLOAT32))
    x = real_part(x)
    if x.is_constant and (x.dtype, ctx.dtype()) == (FLOAT16, FLOAT32):
        return b.dequantize(x)
    return b.cast(x, dtype=ctx.dtype())


@reads("BITCAST", numbers="raw")
def bitcast(b: Builder, x: Value, *, ctx: NodeContext) -> Value:
    dtype = ctx.dtype()
    if dtype != x.dtype and (dtype.itemsize != x.dtype.itemsize or not {dtype.kind, x.dtype.kind} <= {"i", "u"}):
        raise UnsupportedError(f"reading the bits of {x.dtype} as {dtype}")
    return b.cast(x, dtype=dtype)


@reads("DENSIFY", numbers="raw")
def densify(b: Builder, x: Value) -> Value:
    """Sparse constants are made dense as they are read."""
    return x
