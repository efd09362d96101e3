"""Seeded sweeps over the attributes on which ONNX, its runtime and the IR might disagree."""

import random

import numpy as np
import pytest
from formats.onnx.writer.written import written
from support import noise

from nnferry.ir import ShapeError, constant
from nnferry.ops import resize as resizing
from nnferry.ops.slicing import END, PAD_MODES

SEEDS = range(25)


def images(rng, count, channels=4, low=5, high=12):
    """Cases and their declared shape: one static image, or two of dynamic size."""
    sizes = [[rng.randint(low, high) for _ in range(count)] for _ in range(rng.choice([1, 2]))]
    cases = [[noise(2, channels, *size)] for size in sizes]
    return cases, [(2, channels, *"DHW"[:count])] if len(cases) > 1 else ()


def window(rng, count, pads=None):
    def some(*choices, times=1):
        return tuple(rng.choice(choices) for _ in range(count * times))

    pads = some(*pads, times=2) if pads else rng.choice(["same_upper", "same_lower", *[some(0, 0, 1, 2, times=2)] * 3])
    return some(1, 2, 3, 3), {"strides": some(1, 2, 3), "dilations": some(1, 1, 1, 2), "pads": pads}


def pool(rng):
    count = rng.randint(1, 3)
    kernel, attrs = window(rng, count)
    op = rng.choice(["max_pool", "average_pool"])
    attrs |= {"kernel": kernel, "ceil_mode": rng.random() < 0.5}
    attrs |= {"count_pads": rng.random() < 0.5} if op == "average_pool" else {}
    if not isinstance(attrs["pads"], str):  # a window of nothing but padding has no agreed value
        attrs["pads"] = tuple(min(pad, size - 1) for pad, size in zip(attrs["pads"], kernel * 2, strict=True))
    margin = [0, 0, *[rng.random() < 0.3] * count] * 2
    return lambda b, x: b.apply(op, b.pad(x, [*map(int, margin)]), **attrs), *images(rng, count, rng.choice([3, 16]))


def conv(rng):
    count, groups, op = rng.randint(1, 3), rng.choice([1, 2, 16]), rng.choice(["conv", "conv_transpose"])
    kernel, attrs = window(rng, count, (0, 0, 1, 2, -1, -2) if op == "conv_transpose" else None)
    weight = noise(16, 16 // groups, *kernel)
    return lambda b, x: b.apply(op, x, weight, noise(16), groups=groups, **attrs), *images(rng, count, 16)


def resize(rng):
    count = rng.choice([1, 2, 2, 3])
    axes = rng.choice([range(2, 2 + count), range(2, 2 + count), range(1, 1 + count), [1 + count], [2]])
    factors = [rng.choice([0.1, 0.5, 0.6, 1, 1.05, 1.5, 2, 2, 3]) for _ in axes]
    attrs = {
        "mode": rng.choice(resizing.MODES),
        "coordinates": rng.choice(resizing.COORDINATES[:-1]),
        "rounding": rng.choice(resizing.ROUNDINGS),
        "cubic_a": rng.choice([-0.75, -0.5]),
    }
    attrs["exclude_outside"] = attrs["mode"] == "cubic" and rng.random() < 0.5
    scales = np.array(factors, np.float32) if rng.random() < 0.5 else None

    def build(b, x):
        sizes = [x.shape[axis] * round(factor * 20) // 20 for axis, factor in zip(axes, factors, strict=True)]
        return b.resize(b.relu(x), sizes, scales, axes=axes, **attrs)

    return build, *images(rng, count, 16, low=10, high=19)


def grid_sample(rng):
    count = rng.randint(1, 3)
    attrs = {
        "mode": rng.choice(["nearest", "linear", "cubic"]),
        "padding": rng.choice(["zeros", "border", "reflection"]),
        "align_corners": rng.random() < 0.5,
    }
    grid = noise(2, *[4] * count, count)
    return lambda b, x: b.grid_sample(x, grid, **attrs), *images(rng, count, low=1, high=6)


def roi_align(rng):
    attrs = {"sampling_ratio": rng.choice([0, 2]), "aligned": rng.random() < 0.5, "mode": rng.choice(["avg", "max"])}
    corners = np.abs(noise(3, 4, seed=rng.randrange(99))) * 6
    boxes = np.hstack([corners[:, :2] - 2, corners[:, :2] + corners[:, 2:]])
    return lambda b, x: b.roi_align(x, boxes, [0, 1, 1], size=(2, 3), spatial_scale=0.5, **attrs), *images(rng, 2)


def strided_slice(rng):
    bounds = [rng.choice([-END, -20, -5, -1, 0, 2, 5, 20, END]) for _ in range(2)]
    step, as_data = rng.choice([-2, -1, -1, 1, 3]), rng.random() < 0.3
    cases, shapes = images(rng, 1, low=0, high=6)

    def build(b, x, given):
        starts, ends = (b.gather(given, [i], axis=0) if as_data else [bounds[i]] for i in range(2))
        return b.slice(x, starts, ends, axes=[2], steps=[step])

    return build, [[*case, np.array(bounds, np.int32)] for case in cases], shapes


def pad(rng):
    mode, cases, shapes = rng.choice(PAD_MODES), *images(rng, 2, low=3, high=6)
    pads = [rng.choice([0, 0, 1, 2] if shapes else [0, 1, 2, 7]) if axis % 4 else 0 for axis in range(8)]
    fill = rng.choice([None, 1.5])
    return lambda b, x: b.pad(x, pads, fill, mode=mode), cases, shapes


def layer_norm(rng):
    axes = rng.choice([[3], [2, 3], [1], [1, 2, 3], [1, 2], [0, 2]])
    kinds = rng.choices([None, (), (4, 1, 1), (1, 4, 1, 1), (6,), (4, 6), (4, 1), (4, 4, 6)], k=2)
    affine = [shape if shape is None else constant(noise(*shape)) for shape in kinds]
    shapes = rng.choice([(), [("N", 4, 4, 6)], [("N", 4, "H", "W")]])
    return lambda b, x: b.layer_norm(x, *affine, axes=axes, epsilon=1e-3), [[noise(2, 4, 4, 6)]], shapes


def reduction(rng):
    op = rng.choice(["reduce_sum", "reduce_prod", "reduce_max", "reduce_min", "reduce_any", "reduce_all"])
    axes = rng.sample(range(4), rng.randint(1, 3))
    return (
        lambda b, x: b.apply(op, b.greater(x, 0) if op in ("reduce_any", "reduce_all") else x, axes=axes),
        *images(rng, 2, low=0, high=2),
    )


def run_sweep(draw, seed):
    build, cases, shapes = draw(random.Random(seed))
    try:
        written(build, *cases, shapes=shapes)
    except ShapeError:
        return False
    return True


SWEEPS = [pool, conv, resize, grid_sample, roi_align, strided_slice, pad, layer_norm, reduction]


@pytest.mark.parametrize("draw", SWEEPS)
def test_sweep(draw):
    assert sum(run_sweep(draw, seed) for seed in SEEDS) > len(SEEDS) * 0.8
