"""Pools."""

from __future__ import annotations

from collections.abc import Callable

from nnferry.formats.tensorflow.reader.attributes import Ints
from nnferry.formats.tensorflow.reader.ops.convolution import Layout
from nnferry.formats.tensorflow.reader.table import reads
from nnferry.frontend.composites.pooling import max_pool_indices
from nnferry.frontend.composites.tensorflow.indexing import positions
from nnferry.frontend.operands import integers
from nnferry.ir import INT64, Builder, DType, OpName, Value, dims
from nnferry.ops.movement import along_axis, reshape_to


def _pool(op: OpName, rank: int) -> Callable[..., Value]:
    def read(
        b: Builder,
        x: Value,
        *,
        ksize: Ints,
        strides: Ints,
        padding: str,
        explicit_paddings: Ints = (),
        data_format: str | None = None,
    ) -> Value:
        layout = Layout.of(x, data_format, rank)
        if op == "max_pool" and (depth := _depth_window(layout, ksize, strides)):
            groups = reshape_to(b, x, [*x.shape[:-1], x.shape[-1] // depth, depth])
            return b.squeeze(b.reduce_max(groups, axes=[-1]), axes=[-1])
        window = {"kernel": layout.spatial(ksize, "windows"), "strides": layout.spatial(strides, "strides")}
        pads = layout.pads(padding, explicit_paddings)
        return layout.leave(b, b.apply(op, layout.enter(b, x), **window, dilations=layout.dilations(()), pads=pads)[0])

    return read


def _depth_window(layout: Layout, ksize: Ints, strides: Ints) -> int | None:
    """Maxout networks pool over the channels alone."""
    is_depthwise = layout.channels > 1 and ksize == strides and ksize[:-1] == (1,) * (layout.rank - 1)
    return ksize[-1] if is_depthwise and ksize[-1] > 1 else None


max_pool = reads("MaxPool")(_pool("max_pool", 4))
reads("MaxPool3D")(_pool("max_pool", 5))
reads("AvgPool")(_pool("average_pool", 4))
reads("AvgPool3D")(_pool("average_pool", 5))


@reads("MaxPoolV2")
def max_pool_v2(
    b: Builder, x: Value, ksize: Value, strides: Value, *, padding: str, data_format: str = "NHWC"
) -> Value:
    window, steps = (tuple(integers(value, "a pool's window")) for value in (ksize, strides))
    return max_pool(b, x, ksize=window, strides=steps, padding=padding, data_format=data_format)


@reads("MaxPoolWithArgmax", results="output argmax")
def max_pool_with_argmax(
    b: Builder,
    x: Value,
    *,
    ksize: Ints,
    strides: Ints,
    padding: str,
    Targmax: DType = INT64,
    include_batch_in_index: bool = False,
) -> list[Value]:
    layout = Layout.of(x, None, 4)
    window = {"kernel": layout.spatial(ksize, "windows"), "strides": layout.spatial(strides, "strides")}
    pixels = max_pool_indices(b, layout.enter(b, x), **window, dilations=(1, 1), pads=layout.pads(padding))
    pixels = b.cast(layout.leave(b, pixels), dtype=Targmax)
    places = b.add(b.mul(pixels, x.shape[3]), b.cast(positions(b, x.shape[3]), dtype=Targmax))
    if include_batch_in_index:
        images = b.mul(b.cast(positions(b, x.shape[0]), dtype=Targmax), dims.product(x.shape[1:]))
        places = b.add(places, along_axis(b, images, 0, 4))
    return [max_pool(b, x, ksize=ksize, strides=strides, padding=padding), places]
