"""Resampling a tensor on a regular grid."""

from __future__ import annotations

from nnferry.ir import AxisRule, TensorType, Value, op, require
from nnferry.ops.elementwise import FLOATS, NUMBERS, check_operands
from nnferry.ops.movement import or_fresh, size_entries

MODES = ("nearest", "linear", "cubic")
ROUNDINGS = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
COORDINATES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)


@op("resize", axis_rule=AxisRule(), index_operands=(1, 2, 3))
def resize(
    x: Value,
    sizes: Value,
    scales: Value | None = None,
    roi: Value | None = None,
    *,
    axes: tuple[int, ...],
    mode: str,
    coordinates: str,
    rounding: str = "floor",
    cubic_a: float = -0.75,
    exclude_outside: bool = False,
    antialias: bool = False,
    extrapolation: float = 0.0,
) -> TensorType:
    """As ONNX's Resize, along `axes` only.

    `sizes` always gives the result's sizes. `scales` (float32) is present only if coordinates must be mapped with
    something other than new size / old size. `roi` holds starts then ends, for tf_crop_and_resize.
    """
    check_operands(NUMBERS if mode == "nearest" else FLOATS, x)
    for value, known in ((mode, MODES), (coordinates, COORDINATES), (rounding, ROUNDINGS)):
        require(value in known, f"{value!r} is not one of {', '.join(known)}")
    shape = list(x.shape)
    for axis, size in zip(axes, size_entries(sizes, "the sizes", len(axes)), strict=True):
        shape[axis] = or_fresh(size)
    return x.type.with_shape(shape)


resize.identity_when(lambda x, *operands, axes, **attrs: not axes)
