"""Sampling images on grids and in boxes. The one detection operator, torchvision's nms, is here too."""

from __future__ import annotations

from nnferry.formats.torch.reader.overloads import Scalar, Sizes
from nnferry.formats.torch.reader.promotion import as_type, filled
from nnferry.formats.torch.reader.table import as_dims, aten
from nnferry.frontend.composites.detection import suppress_one_class
from nnferry.frontend.operands import require_at
from nnferry.ir import INT64, Builder, Value, dims, require
from nnferry.ops.movement import along_axis, reshape_to, stack
from nnferry.ops.slicing import slice_axis


@aten("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sample(b: Builder, x: Value, grid: Value, mode: int, padding_mode: int, align_corners: bool) -> Value:
    require(mode in range(3) and padding_mode in range(3), f"unknown mode {mode} or padding {padding_mode}")
    padding = ("zeros", "border", "reflection")[padding_mode]
    return b.grid_sample(
        x, grid, mode=("linear", "nearest", "cubic")[mode], padding=padding, align_corners=align_corners
    )


@aten("affine_grid_generator")
def affine_grid(b: Builder, theta: Value, size: Sizes, align_corners: bool) -> Value:
    sizes = as_dims(b, size[2:])
    require_at(b, sizes and theta.rank == 3, f"needs a batch of matrices, not {theta.type}")
    coordinates = [filled(b, sizes, 1, theta.dtype)]
    for axis, count in enumerate(sizes):
        centered = b.cast(b.range(1 - count, count, 2), dtype=theta.dtype)
        line = b.div(centered, as_type(b, dims.maximum(count - 1 if align_corners else count, 1), theta.dtype))
        coordinates.insert(0, b.broadcast_to(along_axis(b, line, axis, len(sizes)), sizes))
    points = reshape_to(b, stack(b, coordinates, -1), [dims.product(sizes), len(coordinates)])
    return reshape_to(b, b.matmul(points, theta, transpose_y=True), [theta.shape[0], *sizes, len(sizes)])


@aten("torchvision::roi_align")
def roi_align(
    b: Builder, x: Value, rois: Value, spatial_scale: float, height: int, width: int, sampling_ratio: int, aligned: bool
) -> Value:
    boxes = slice_axis(b, rois, 1, 1)
    images = b.cast(b.gather(rois, 0, axis=1), dtype=INT64)
    return b.roi_align(
        x,
        boxes,
        images,
        size=(height, width),
        spatial_scale=spatial_scale,
        sampling_ratio=max(sampling_ratio, 0),
        aligned=aligned,
    )


@aten("torchvision::nms")
def nms(b: Builder, boxes: Value, scores: Value, iou_threshold: Scalar) -> Value:
    require(boxes.rank == 2 and scores.rank == 1, f"cannot pair boxes {boxes.type} with scores {scores.type}")
    limit = b.value(boxes.shape[0], INT64)
    threshold = as_type(b, iou_threshold, boxes.dtype)
    return suppress_one_class(b, boxes, scores, limit, threshold, None)
