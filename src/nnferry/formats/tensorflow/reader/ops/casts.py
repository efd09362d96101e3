"""Changes of element type."""

from __future__ import annotations

from nnferry.errors import UnsupportedError
from nnferry.formats.tensorflow.reader.operands import truth
from nnferry.formats.tensorflow.reader.table import reads
from nnferry.formats.tensorflow.reader.tensors import TypeName, real_type
from nnferry.frontend.composites.complex_numbers import Complex, as_complex, real_part
from nnferry.ir import FLOAT32, FLOAT64, Builder, DType, Value


@reads("ToBool")
def to_bool(b: Builder, x: Value) -> Value:
    return truth(b, x)


@reads("Bitcast")
def bitcast(b: Builder, x: Value, *, type: DType) -> Value:
    if x.dtype != type and not (x.dtype.kind in "iu" and type.kind in "iu" and x.dtype.itemsize == type.itemsize):
        raise UnsupportedError(f"a Bitcast from {x.dtype} to {type}")
    return b.cast(x, dtype=type)


@reads("Cast")
def cast(b: Builder, x: Value | Complex, *, DstT: TypeName, Truncate: bool = False) -> Value | Complex:
    if DstT.startswith("complex"):
        return as_complex(b, x).map(lambda part: b.cast(part, dtype=FLOAT32 if DstT == "complex64" else FLOAT64))
    x = real_part(x)
    dtype = real_type(DstT)
    if Truncate and x.is_float and dtype.kind == "f" and dtype.itemsize < x.dtype.itemsize:
        raise UnsupportedError("a Cast that truncates floats instead of rounding them")
    if DstT == "bfloat16":
        b.note("bfloat16 tensors are computed in float32")
    return b.cast(x, dtype=dtype)
