"""Sampling [batch, channels, *spatial] at positions that are data."""

from __future__ import annotations

from nnferry.ir import TensorType, Value, op, require
from nnferry.ir.types import same_size
from nnferry.ops.elementwise import FLOATS, INTEGERS, check_operands


@op("grid_sample")
def grid_sample(x: Value, grid: Value, *, mode: str, padding: str, align_corners: bool) -> TensorType:
    """As ONNX's GridSample: the grid is [batch, *result spatial, axes], with the last axis's coordinate first."""
    check_operands(FLOATS, x, grid)
    require(mode in ("nearest", "linear", "cubic"), f"unknown mode {mode!r}")
    require(padding in ("zeros", "border", "reflection"), f"unknown padding {padding!r}")
    require(x.rank >= 3 and grid.rank == x.rank, f"a grid {grid.type} cannot sample {x.type}")
    same_size(grid.shape[-1], x.rank - 2, "the grid's coordinates and the data's spatial axes")
    batch = same_size(x.shape[0], grid.shape[0], "the batch sizes")
    return TensorType(x.dtype, (batch, x.shape[1], *grid.shape[1:-1]))


@op("roi_align", index_operands=(2,))
def roi_align(
    x: Value,
    boxes: Value,
    images: Value,
    *,
    size: tuple[int, int],
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    mode: str = "avg",
) -> TensorType:
    """As ONNX's RoiAlign. `aligned` is half_pixel; a `sampling_ratio` of 0 adapts to each box."""
    check_operands(FLOATS, x, boxes)
    check_operands(INTEGERS, images)
    require(mode in ("avg", "max") and sampling_ratio >= 0, f"unknown mode {mode!r} or sampling ratio {sampling_ratio}")
    require(
        (x.rank, boxes.rank, images.rank) == (4, 2, 1) and min(size) > 0, f"cannot pool boxes {boxes.type} of {x.type}"
    )
    same_size(boxes.shape[1], 4, "a box's coordinates")
    return TensorType(x.dtype, (same_size(boxes.shape[0], images.shape[0], "the numbers of boxes"), x.shape[1], *size))
