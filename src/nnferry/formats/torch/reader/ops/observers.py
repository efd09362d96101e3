"""The fused observer and fake quantiser of quantisation-aware training, frozen at the range that it has seen."""

from __future__ import annotations

import numpy as np

from nnferry.errors import UnsupportedError
from nnferry.formats.torch.reader.ops.quantization import parameters, round_trip
from nnferry.formats.torch.reader.table import FROZEN_NOTE, aten
from nnferry.ir import FLOAT32, Array, Builder, Value, constant, require

_SMALLEST_SCALE = float(np.float32(6.1e-5))
_SCALE_OF_NOTHING = 0.1


def _choose(least: float, most: float, low: int, high: int, symmetric: bool) -> tuple[float, int]:
    """The scale and zero point that PyTorch's kernel gives a range."""
    is_centered = symmetric and least < 0 < most
    if is_centered:
        half = (high - low) // 2
        step = max(-least / (half + 1), most / max(half, 1))
        least, most = -step * (half + 1), step * half
    least, most = min(least, 0.0), max(most, 0.0)
    scale = (most - least) / (high - low)
    if scale < np.finfo(FLOAT32).tiny:
        scale = _SCALE_OF_NOTHING
    zero = (low + high) / 2 if is_centered else low - least / scale
    return max(scale, _SMALLEST_SCALE), min(max(round(zero), low), high)


def _stored(value: Value) -> Array:
    if not value.is_constant:
        raise UnsupportedError("an observer's switches and range must be constant")
    return value.array().ravel()


@aten("fused_moving_avg_obs_fake_quant")
def observed_fake_quantize(
    b: Builder,
    x: Value,
    observer_on: Value,
    fake_quant_on: Value,
    running_min: Value,
    running_max: Value,
    scale: Value,
    zero_point: Value,
    averaging_const: float,
    quant_min: int,
    quant_max: int,
    ch_axis: int,
    per_row_fake_quant: bool = False,
    symmetric_quant: bool = False,
) -> Value:
    """`scale` and `zero_point` are only written to: PyTorch works them out from the range at each call."""
    if not _stored(fake_quant_on).any():
        return x
    if _stored(observer_on).any():
        b.note(FROZEN_NOTE)
    least, most = _stored(running_min), _stored(running_max)
    if not least.size or not np.isfinite([*least, *most]).all():
        raise UnsupportedError("its observer has seen no data; train or calibrate the model first")
    require(least.size == most.size and quant_min < quant_max, "its ranges are malformed")
    ranges = zip(least.tolist(), most.tolist(), strict=True)
    scales, zeros = zip(*(_choose(*each, quant_min, quant_max, symmetric_quant) for each in ranges), strict=True)
    params = parameters(x, constant(scales), constant(zeros), ch_axis if per_row_fake_quant else None)
    return round_trip(b, x, params, quant_min, quant_max)
