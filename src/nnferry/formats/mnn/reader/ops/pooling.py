"""Pools, with the runtime's own window counts and divisors."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nnferry.errors import UnsupportedError
from nnferry.formats.mnn.reader.operands import Ints, as_image, as_int32, with_own_rank
from nnferry.formats.mnn.reader.ops.quantization import on_integers
from nnferry.formats.mnn.reader.table import NodeContext, reads
from nnferry.frontend.composites.pooling import max_pool_indices
from nnferry.frontend.operands import are_static
from nnferry.ir import FLOAT32, INT8, Builder, Dim, OpName, Value, dims, require
from nnferry.ops.movement import along_axis
from nnferry.ops.slicing import slice_axis
from nnferry.ops.windows import SAME_UPPER, pad_spatial
from nnferry.support.record import Record

if TYPE_CHECKING:
    from nnferry.ir.op_methods import MaxPoolAttributes


class _Axis(Record):
    """One axis of a pool: with `before` and `after` as padding, exactly `count` windows fit."""

    size: Dim
    kernel: int
    stride: int
    count: Dim
    before: Dim
    after: Dim

    @classmethod
    def of(cls, size: Dim, kernel: int, stride: int, before: int, total: int, pad_type: str, ceil: bool) -> _Axis:
        require(kernel > 0 and stride > 0 and 0 <= before <= total, "its window or its padding is negative or empty")
        padded = size + total
        start = before if pad_type == "CAFFE" else 0
        slack = stride - 1 if ceil and pad_type == "CAFFE" else 0
        if pad_type == "SAME":
            count = dims.ceil_div(padded, stride)
            excess = dims.maximum((count - 1) * stride + kernel - size, 0)
            return cls(size, kernel, stride, count, excess // 2, excess - excess // 2)
        if not isinstance(padded, int):
            return cls(size, kernel, stride, (padded - kernel + slack) // stride + 1, start, total - start + slack)
        count = (padded - min(kernel, padded) + slack) // stride + 1  # a window may be larger than the data
        return cls(size, kernel, stride, count, start, dims.maximum((count - 1) * stride + kernel - size - start, 0))

    @property
    def always_meets_data(self) -> bool:
        return all(isinstance(amount, int) and amount < self.kernel for amount in (self.before, self.after))

    def divisors(self, b: Builder, count_pads: bool) -> Value:
        """Padding that counts is as wide at the end as at the start, whatever the file says."""
        starts = b.sub(b.mul(b.range(0, self.count, 1), self.stride), self.before)
        margin = self.before if count_pads else 0
        covered = b.sub(b.minimum(b.add(starts, self.kernel), self.size + margin), b.maximum(starts, -margin))
        return b.cast(b.maximum(covered, 1), dtype=FLOAT32)


def _pool(
    b: Builder, x: Value, axes: list[_Axis], kind: str, count_pads: bool, with_indices: bool = False
) -> list[Value]:
    pads = _static_pads(axes)
    if not with_indices:
        return [_max_pool(b, x, axes) if kind == "MAXPOOL" else _average_pool(b, x, axes, count_pads)]
    if pads is None or kind != "MAXPOOL":
        raise UnsupportedError("indices of an average, or of windows that hold only padding")
    window = _window(axes, pads)
    return [b.max_pool(x, **window), as_int32(b, max_pool_indices(b, x, **window))]


def _pads(axes: list[_Axis]) -> list[Dim]:
    return [*(axis.before for axis in axes), *(axis.after for axis in axes)]


def _static_pads(axes: list[_Axis]) -> Ints | None:
    """The padding, if the IR's pools can take it: it must be static, and leave some data in every window."""
    pads = _pads(axes)
    return tuple(pads) if are_static(pads) and all(axis.always_meets_data for axis in axes) else None


def _window(axes: list[_Axis], pads: Ints | None = None) -> MaxPoolAttributes:
    return {
        "kernel": tuple(axis.kernel for axis in axes),
        "strides": tuple(axis.stride for axis in axes),
        "dilations": (1,) * len(axes),
        "pads": pads or (0,) * 2 * len(axes),
    }


def _max_pool(b: Builder, x: Value, axes: list[_Axis]) -> Value:
    pads = _static_pads(axes)
    if pads is None:  # a window of nothing but padding gives the nearest pixel
        x = b.pad(x, [0, 0, *(axis.before for axis in axes), 0, 0, *(axis.after for axis in axes)], mode="edge")
    return b.max_pool(x, **_window(axes, pads))


def _average_pool(b: Builder, x: Value, axes: list[_Axis], count_pads: bool) -> Value:
    pads = _static_pads(axes)
    count_pads = count_pads and any(axis.before != 0 for axis in axes)
    counts_too_much = count_pads and not all(dims.surely_le(axis.after, axis.before) for axis in axes)
    if pads is not None and not counts_too_much:
        return b.average_pool(x, **_window(axes, pads), count_pads=count_pads)
    # Average over whole windows padded with zeros, and then correct the divisors.
    result = b.average_pool(pad_spatial(b, x, _pads(axes)), **_window(axes))
    for position, axis in enumerate(axes, 2):
        factors = along_axis(b, b.div(float(axis.kernel), axis.divisors(b, count_pads)), position, x.rank)
        result = b.mul(slice_axis(b, result, position, 0, axis.count), factors)
    return result


def _global_pool(b: Builder, x: Value, kind: str) -> Value:
    return b.apply("reduce_max" if kind == "MAXPOOL" else "reduce_mean", x, axes=range(2, x.rank))[0]


@reads("Pooling", table="Pool", on_images=True)
def pooling(
    b: Builder,
    x: Value,
    *,
    pad_x: int,
    pad_y: int,
    is_global: bool,
    kernel_x: int,
    kernel_y: int,
    stride_x: int,
    stride_y: int,
    type: str,
    pad_type: str,
    ceil_model: bool,
    pads: Ints | None,
    count_type: str,
    ctx: NodeContext,
) -> list[Value]:
    def pool(image: Value) -> list[Value]:
        require(image.is_float, f"it cannot take {x.type}")
        if is_global:
            return [_global_pool(b, image, type)]
        kernel = (kernel_y, kernel_x)
        strides = (stride_y, stride_x)
        befores, totals = _amounts(pads, pad_y, pad_x)
        settings = zip(image.shape[2:], kernel, strides, befores, totals, strict=True)
        axes = [_Axis.of(*setting, pad_type, ceil_model) for setting in settings]
        by_default = pad_type == "CAFFE" and pads is None
        count_pads = type == "AVEPOOL" and (count_type == "INCLUDE_PADDING" or (count_type == "DEFAULT" and by_default))
        if pad_type == "SAME" and not (any(totals) or count_pads or ctx.output_count > 1):
            op: OpName = "max_pool" if type == "MAXPOOL" else "average_pool"
            return b.apply(op, image, kernel=kernel, strides=strides, dilations=(1, 1), pads=SAME_UPPER)
        return _pool(b, image, axes, type, count_pads, ctx.output_count > 1)

    image = as_image(b, x)
    results = [on_integers(b, image, lambda real: pool(real)[0])] if x.dtype == INT8 else pool(image)
    return [with_own_rank(b, result, x.rank) for result in results]


def _amounts(pads: Ints | None, pad_y: int, pad_x: int) -> tuple[Ints, Ints]:
    """For the height and the width: the padding ahead of the data, and what the window count allows for in all."""
    if pads is None:
        return (pad_y, pad_x), (2 * pad_y, 2 * pad_x)
    if len(pads) == 4:
        return pads[:2], (pads[0] + pads[2], pads[1] + pads[3])
    return (pad_y, pad_x), (sum(pads) if len(pads) == 2 else 0, 0)


@reads("Pooling3D", table="Pool3D", on_images=True)
def pooling_3d(
    b: Builder, x: Value, *, strides: Ints, kernels: Ints, pads: Ints, type: str, pad_type: str, is_global: bool
) -> Value:
    """The runtime pools each plane and then the depth, where padding never counts."""
    if is_global:
        return _global_pool(b, x, type)
    pads = pads[:3] if pad_type == "CAFFE" else (0, 0, 0)
    require(x.rank == 5 and x.is_float and len(kernels) == len(strides) == len(pads) == 3, f"it cannot pool {x.type}")
    settings = zip(x.shape[2:], kernels, strides, pads, strict=True)
    depth, *plane = [_Axis.of(*setting, 2 * setting[3], pad_type, ceil=False) for setting in settings]
    if type == "MAXPOOL" or pad_type != "CAFFE" or depth.before == 0:
        return _pool(b, x, [depth, *plane], type, count_pads=pad_type == "CAFFE" and type != "MAXPOOL")[0]
    (planes,) = _pool(b, x, [_untouched(x.shape[2]), *plane], type, count_pads=True)
    return _pool(b, planes, [depth, *map(_untouched, planes.shape[3:])], type, count_pads=False)[0]


def _untouched(size: Dim) -> _Axis:
    return _Axis(size, 1, 1, size, 0, 0)
