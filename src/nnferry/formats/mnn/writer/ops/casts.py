"""Casts. Integers and booleans are all stored as int32, so a cast between them at most wraps."""

from __future__ import annotations

import numpy as np

from nnferry.backend.target import Kernels
from nnferry.formats.mnn.writer.emitter import Emitter, Tensor
from nnferry.formats.mnn.writer.storage_types import is_narrow, storage
from nnferry.ir import BOOL, DType, Node, Value

KERNELS: Kernels[Emitter] = Kernels()


@KERNELS.emits("cast")
def cast(out: Emitter, node: Node) -> None:
    (x,) = node.operands
    dtype = node.output.dtype
    if dtype == BOOL:  # Cast tests bits, so it finds -0 true
        out.define(node.output, out.binary("NOTEQUAL", out.plain(x), out.array(np.zeros((), x.dtype))))
    elif x.is_float and node.output.is_float:
        out.alias(node.output, x)
    else:
        tensor = out.plain(x)
        if x.is_float or node.output.is_float:
            tensor = out.cast(tensor, storage(x.dtype), storage(dtype))
        out.define(node.output, _wrapped(out, tensor, dtype) if _may_not_fit(x, dtype) else tensor)


def _may_not_fit(x: Value, dtype: DType) -> bool:
    if not is_narrow(dtype) or np.can_cast(x.dtype, dtype):
        return False
    clip = x.made_by("clip")
    limits = np.iinfo(dtype)
    return clip is None or clip.attrs["low"] < limits.min or clip.attrs["high"] > limits.max


def _wrapped(out: Emitter, x: Tensor, dtype: DType) -> Tensor:
    mask = out.ints(2 ** (8 * dtype.itemsize) - 1)
    if dtype.kind == "u":
        return out.binary("BITWISE_AND", x, mask)
    lowest = out.ints(np.iinfo(dtype).min)
    return out.binary("ADD", out.binary("BITWISE_AND", out.binary("SUB", x, lowest), mask), lowest)
