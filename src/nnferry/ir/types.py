"""Tensor types: element type, shape and quantisation."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from nnferry.errors import InvalidModelError
from nnferry.ir import dims
from nnferry.ir.dims import Dim
from nnferry.support.record import Record

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"
DType: TypeAlias = "np.dtype[Any]"
Shape: TypeAlias = "tuple[Dim, ...]"
Tensors: TypeAlias = "dict[str, Array]"  # inputs or outputs, by name

BOOL: DType = np.dtype(np.bool_)
INT8: DType = np.dtype(np.int8)
UINT8: DType = np.dtype(np.uint8)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)

_ONLY_INT = frozenset([int])

_HASHED_SCALES = 64  # a large model has millions

MAX_RANK = 16
MAX_ELEMENTS = 2**36


class ShapeError(InvalidModelError):
    """An op cannot take its operands or attributes."""

    sizes: Sequence[int] = ()  # those that are in conflict


def require(condition: object, message: str) -> None:
    if not condition:
        raise ShapeError(message)


class Quantization(Record):
    """real = (q - zero_point) * scale.

    Per tensor: scalars, and no axis. Per channel: vectors along `axis`. In blocks: arrays of the tensor's rank,
    with one entry for every `block_size` elements along `axis`. `bits` below the element type's width narrows
    its range (4-bit values are stored one to an int8). The zero points of weights may be fractions.

    Weights that are `dynamic` ask for an integer kernel, which rounds its layer's input to 8 bits as the model runs.
    The evaluator does not round it.
    """

    scale: Array
    zero_point: Array
    axis: int | None = None
    block_size: int | None = None
    bits: int | None = None
    dynamic: bool = False

    def _contents(self) -> tuple[object, ...]:
        arrays = (self.scale.shape, self.scale.tobytes(), self.zero_point.astype(FLOAT64).tobytes())
        return (*arrays, self.axis, self.block_size, self.bits, self.dynamic)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Quantization) and self._contents() == other._contents())

    def __hash__(self) -> int:
        return hash((self.scale.shape, self.scale.flat[:_HASHED_SCALES].tobytes(), self.axis, self.block_size))

    def __repr__(self) -> str:
        if self.axis is None:
            return f"q(scale={float(self.scale):.6g}, zero={int(self.zero_point)})"
        return f"q(axis={self.axis}, block={self.block_size}, bits={self.bits})"


class TensorType(Record):
    """The rank is always known; sizes may be symbolic."""

    dtype: DType
    shape: Shape
    quant: Quantization | None = None

    def __init__(self, dtype: DType, shape: Shape, quant: Quantization | None = None) -> None:
        self.__dict__ = {"dtype": dtype, "shape": shape, "quant": quant}  # every value has one, so this is kept quick

    def with_shape(self, shape: Iterable[Dim]) -> TensorType:
        """The type of the same elements rearranged, which only per-tensor quantisation survives."""
        return TensorType(self.dtype, tuple(shape), self.quant if self.quant and self.quant.axis is None else None)

    def with_dtype(self, dtype: DType) -> TensorType:
        return TensorType(dtype, self.shape)

    @property
    def is_static(self) -> bool:
        return _ONLY_INT.issuperset(map(type, self.shape))

    @property
    def static_shape(self) -> tuple[int, ...]:
        assert self.is_static, f"{self} is not static"
        return cast("tuple[int, ...]", self.shape)

    def check_limits(self) -> None:
        if not _is_within_limits(self.shape):
            limits = (
                f"sizes are at least 0, rank at most {MAX_RANK} and elements at most 2^{MAX_ELEMENTS.bit_length() - 1}"
            )
            raise ShapeError(f"no tensor can have the shape {format_shape(self.shape)} ({limits})")

    def __str__(self) -> str:
        return f"{_name_of(self.dtype)}{format_shape(self.shape)}" + (f" {self.quant}" if self.quant else "")


@functools.lru_cache(maxsize=1024)
def _is_within_limits(shape: Shape) -> bool:
    known = [dim for dim in shape if type(dim) is int]
    return len(shape) <= MAX_RANK and min(known, default=0) >= 0 and math.prod(filter(None, known)) <= MAX_ELEMENTS


@functools.cache
def _name_of(dtype: DType) -> str:
    """NumPy works a type's name out afresh each time, and type rules word their messages on every call."""
    return str(dtype.name)


def format_shape(shape: Sequence[object]) -> str:
    return f"[{', '.join(map(str, shape))}]"


def broadcast_shapes(*shapes: Sequence[Dim]) -> Shape:
    if len(shapes) == 2 and (shapes[0] == shapes[1] or not shapes[1]):
        return tuple(shapes[0])
    rank = max(map(len, shapes))
    result: list[Dim] = [1] * rank
    for shape in shapes:
        for axis, dim in enumerate(shape, rank - len(shape)):
            merged = dims.broadcast(result[axis], dim)
            if merged is None:
                listed = " and ".join(map(format_shape, shapes))
                raise ShapeError(f"shapes {listed} do not broadcast: size {result[axis]} meets size {dim}")
            result[axis] = merged
    return tuple(result)


def same_size(a: Dim, b: Dim, what: str) -> Dim:
    """The better known of two sizes that a valid model keeps equal."""
    if a != b and dims.surely_different(a, b):
        error = ShapeError(f"{what} must be equal, but are {a} and {b}")
        error.sizes = [size for size in (a, b) if isinstance(size, int)]
        raise error
    return b if isinstance(b, int) else a


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} is out of range for rank {rank}")
    return int(axis % rank)
