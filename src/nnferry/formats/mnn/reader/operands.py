"""What several readers need of their operands."""

from __future__ import annotations

from typing import Any, TypeAlias

from nnferry.errors import UnsupportedError
from nnferry.ir import BOOL, INT32, Array, Builder, Dim, OpName, Value, constant, require
from nnferry.ops.movement import along_axis, reshape_to

Ints: TypeAlias = "tuple[int, ...]"
Floats: TypeAlias = "tuple[float, ...]"

_MOST_KNOWN = 4096


def known_ints(vector: Value, what: str) -> Ints:
    require(vector.dtype.kind in "iu", f"{what} must be integers, not {vector.type}")
    entries: list[Any] = vector.elements() if isinstance(vector.size, int) and vector.size <= _MOST_KNOWN else [None]
    if not all(isinstance(entry, int) for entry in entries):
        raise UnsupportedError(f"{what} computed at run time")
    return tuple(entries)


def known_int(scalar: Value, what: str) -> int:
    entries = known_ints(scalar, what)
    require(entries, f"{what} cannot be empty")
    return entries[0]


def static_size(size: Dim, what: str) -> int:
    if not isinstance(size, int):
        raise UnsupportedError(f"a dynamic {what} (pin the shapes with --input)")
    return size


def first(b: Builder, x: Value) -> Value:
    """The runtime reads a scalar from a tensor of any shape."""
    return reshape_to(b, x, []) if x.size == 1 else b.gather(b.flatten(x), 0, axis=0)


def as_flags(b: Builder, x: Value, comparison: OpName = "not_equal") -> Value:
    """MNN holds truth values as int32. Those that come straight from a comparison need no second one."""
    node = x.made_by("cast")
    if node is not None and node.input(0).dtype == BOOL:
        return node.input(0)
    return b.apply(comparison, x, 0)[0]


def as_int32(b: Builder, x: Value) -> Value:
    return b.cast(x, dtype=INT32)


def per_channel(b: Builder, vector: Array | None, x: Value, what: str) -> Value:
    """A stored vector, shaped to broadcast along the channels of x."""
    size = 0 if vector is None else vector.size
    require(x.rank > 1, f"{x.type} has no channels")
    fits = size > 0 and (size in (1, x.shape[1]) or not isinstance(x.shape[1], int))
    require(fits, f"its {size} {what} do not fit the channels of {x.type}")
    assert vector is not None
    return along_axis(b, constant(vector), 1, x.rank)


def as_image(b: Builder, x: Value) -> Value:
    """The runtime takes a missing height or width to be 1."""
    require(2 <= x.rank <= 4, f"{x.type} is not an image")
    return b.unsqueeze(x, axes=range(x.rank, 4))


def with_own_rank(b: Builder, image: Value, rank: int) -> Value:
    return b.squeeze(image, axes=range(rank, 4))
