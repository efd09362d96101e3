"""Constants, and the Python values that stand for them as operands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from nnferry.ir.dims import Sym
from nnferry.ir.graph import Value
from nnferry.ir.types import Array, DType, Quantization, TensorType
from nnferry.ir.weights import Weights

# A sequence may mix numbers, symbolic sizes, and scalar or vector values; it becomes one vector.
Operand: TypeAlias = "Value | Array | np.generic | float | Sym | Sequence[Any]"


def constant(
    data: Weights | Array | np.generic | float | Sequence[Any],
    dtype: DType | None = None,
    *,
    name: str | None = None,
    quant: Quantization | None = None,
) -> Value:
    """A constant. Arrays are not copied. Python floats default to float32, and ints to int64."""
    if type(data) is np.ndarray and dtype is None:
        data = Weights.of(data)
    elif dtype is not None and dtype.kind == "i" and type(data) in (int, list):  # sizes and indices, kept quick
        data = Weights.of(np.asarray(data, dtype))
    elif not isinstance(data, Weights):
        with np.errstate(over="ignore"):
            array = np.asarray(data, dtype)
            if dtype is None and array.dtype.kind == "f" and not isinstance(data, np.ndarray | np.generic):
                array = array.astype(np.float32 if array.size else np.int64)
        data = Weights.of(array)
    return Value(TensorType(data.dtype, data.shape, quant), name, data)
