"""The table of ATen operators, and the argument handling that its families share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nnferry.errors import UnsupportedError
from nnferry.formats.torch import FORMAT
from nnferry.formats.torch.reader import ops
from nnferry.formats.torch.reader.overloads import Ints, Size, Sizes, Table
from nnferry.formats.torch.reader.values import Poison, number
from nnferry.ir import INT64, Builder, Dim, Value, dims, require
from nnferry.ir.types import normalize_axis
from nnferry.ops.movement import reshape_to

aten = Table(ops, plugins=FORMAT.name)
FOR_TRAINING = Poison.because("a result that serves only the backward pass is used", "a fused operator")
FROZEN_NOTE = (
    "the model's observers were still on, and it is converted as after disable_observer: its scales stay fixed"
)


def axis_of(x: Value, dim: int) -> int:
    """A tensor of rank 0 is taken to have one axis."""
    return normalize_axis(dim, max(x.rank, 1))


def axes_of(x: Value, dim: Ints | None) -> list[int]:
    """None and an empty list both mean every axis."""
    return sorted(axis_of(x, each) for each in dim) if dim and x.rank else list(range(x.rank))


def at_least_1d(b: Builder, x: Value) -> Value:
    return x if x.rank else b.unsqueeze(x, axes=[0])


def per_axis(values: Sequence[Any], count: int) -> list[Any]:
    """One value stands for every spatial axis."""
    require(len(values) in (1, count), f"needs 1 or {count} values, not {list(values)}")
    return list(values) * (count // len(values)) if values else []


def batched(b: Builder, x: Value, spatial: int) -> Value:
    require(x.rank - spatial in (1, 2), f"needs {spatial + 1} or {spatial + 2} axes, not {x.type}")
    return b.unsqueeze(x, axes=[0]) if x.rank == spatial + 1 else x


def like_batch(b: Builder, y: Value, x: Value, spatial: int) -> Value:
    """Undo `batched(x)` on a result."""
    return b.squeeze(y, axes=[0]) if x.rank == spatial + 1 else y


def static(size: Any, what: str) -> int:
    if not isinstance(size, int):
        raise UnsupportedError(f"{what} must be static; pin the sizes with --input")
    return size


def as_dims(b: Builder, sizes: Sizes) -> list[Dim]:
    """A size that is only a run-time number gets a symbol, as the length of a range."""
    return [b.range(0, size, 1).shape[0] if isinstance(size, Value) else size for size in sizes]


def add_sizes(b: Builder, x: Size, y: Size) -> Size:
    if isinstance(x, Value) or isinstance(y, Value):
        return b.add(b.value(x, INT64), b.value(y, INT64))
    return x + y


def as_size(b: Builder, x: Value) -> Size:
    """An integer tensor of one element."""
    found = number(b.reshape(b.cast(x, dtype=INT64), []))
    size: Size = getattr(found, "value", found)
    return size


def reshape(b: Builder, x: Value, sizes: Sizes) -> Value:
    known = [size for size in sizes if not isinstance(size, Value)]
    rest = dims.exact_quotient(x.size, -dims.product(known)) if known.count(-1) == 1 else -1
    if rest is None or len(known) < len(sizes) or known.count(-1) > 1:
        return b.reshape(x, b.value(list(sizes), INT64))
    return reshape_to(b, x, [rest if size == -1 else size for size in known])


def no_training(active: bool, what: str) -> None:
    if active:
        raise UnsupportedError(f"{what} is in training mode; call model.eval() before tracing or exporting")
