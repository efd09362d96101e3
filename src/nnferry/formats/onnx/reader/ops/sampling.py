"""Sampling images on grids and in boxes. The one detection operator, NonMaxSuppression, is here too."""

from __future__ import annotations

from nnferry.errors import UnsupportedError
from nnferry.formats.onnx.reader.operands import expect_floats, expect_rank, one_of, scalar, size_operands, unless_empty
from nnferry.formats.onnx.reader.table import Ints, NodeContext, reads
from nnferry.frontend.composites import roi_pooling
from nnferry.ir import INT64, Builder, Value, require
from nnferry.ops.movement import along_axis, stack
from nnferry.ops.slicing import END

_GRID_MODES = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "cubic": "cubic", "bicubic": "cubic"}


@reads("GridSample")
def grid_sample(
    b: Builder, x: Value, grid: Value, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Value:
    if not x.is_float:
        raise UnsupportedError("sampling integers is not supported")
    return b.grid_sample(
        x,
        b.cast(grid, dtype=x.dtype),
        mode=_GRID_MODES[one_of(mode, _GRID_MODES, "the mode")],
        padding=one_of(padding_mode, ("zeros", "border", "reflection"), "the padding mode"),
        align_corners=bool(align_corners),
    )


@reads("AffineGrid")
def affine_grid(b: Builder, theta: Value, size: Value, *, align_corners: int = 0) -> Value:
    expect_floats(theta)
    expect_rank(theta, 3, "theta")
    spatial = size_operands(b, size, "the size")[2:]
    count = len(spatial)
    require(count in (2, 3), f"the size must have 4 or 5 entries, not {size.size}")
    coordinates = []
    for axis in reversed(range(count)):
        steps, extent = (b.cast(value, dtype=theta.dtype) for value in (b.range(0, spatial[axis], 1), spatial[axis]))
        if align_corners:
            line = b.div(b.mul(steps, 2), b.maximum(b.sub(extent, 1), 1))
        else:
            line = b.div(b.add(b.mul(steps, 2), 1), extent)
        coordinates.append(b.broadcast_to(along_axis(b, b.sub(line, 1), axis, count), spatial))
    points = stack(b, [*coordinates, b.broadcast_to(b.value(1, theta.dtype), spatial)], count)
    moved = b.matmul(b.reshape(points, [1, -1, count + 1]), theta, transpose_y=True)
    return b.reshape(moved, [theta.shape[0], *spatial, count])


@reads("RoiAlign")
def roi_align(
    b: Builder,
    x: Value,
    boxes: Value,
    images: Value,
    *,
    ctx: NodeContext,
    coordinate_transformation_mode: str = "",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    coordinates = coordinate_transformation_mode or ("half_pixel" if ctx.opset >= 16 else "output_half_pixel")
    return b.roi_align(
        x,
        boxes,
        images,
        size=(output_height, output_width),
        spatial_scale=spatial_scale,
        sampling_ratio=sampling_ratio,
        aligned=one_of(coordinates, ("half_pixel", "output_half_pixel"), "the coordinate mode") == "half_pixel",
        mode=one_of(mode, ("avg", "max"), "the mode"),
    )


@reads("MaxRoiPool")
def max_roi_pool(b: Builder, x: Value, regions: Value, *, pooled_shape: Ints, spatial_scale: float = 1.0) -> Value:
    expect_floats(x, regions)
    expect_rank(x, 4)
    expect_rank(regions, 2, "the regions")
    return roi_pooling.max_roi_pool(b, x, regions, pooled_shape, spatial_scale)


@reads("NonMaxSuppression")
def non_max_suppression(
    b: Builder,
    boxes: Value,
    scores: Value,
    limit: Value | None,
    iou_threshold: Value | None,
    score_threshold: Value | None,
    *,
    center_point_box: int = 0,
) -> Value:
    expect_floats(boxes)
    expect_rank(boxes, 3, "the boxes")
    if center_point_box:
        centers, extents = b.emit("split", boxes, axis=2, sizes=(2, 2))
        boxes = b.concat(b.sub(centers, b.mul(extents, 0.5)), b.add(centers, b.mul(extents, 0.5)), axis=2)
    limit, iou_threshold, score_threshold = map(unless_empty, (limit, iou_threshold, score_threshold))
    most = b.value(0) if limit is None else b.maximum(scalar(b, limit, INT64), 0)
    return b.nms(
        boxes,
        scores,
        b.minimum(most, END) if most.is_constant else most,
        0 if iou_threshold is None else scalar(b, iou_threshold),
        score_threshold and scalar(b, score_threshold),
    )
