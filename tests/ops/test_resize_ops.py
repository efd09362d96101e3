from random import Random

import numpy as np
import pytest
from ops.sweeps import Case, check_exact, check_on_runtimes, images, onnx_reference, onnx_runtime
from support import build_graph, noise

from nnferry.ir import FLOAT32, INT64, ShapeError
from nnferry.ops.resize import COORDINATES, ROUNDINGS, same_pixels


def resize(pick, mode):
    """By sizes or by scales, and with a crop that is a constant or an input."""
    rank = pick.choice([1, 2, 2, 3])
    coordinates = pick.choice([rule for rule in COORDINATES if rule != "tf_half_pixel_for_nn"])
    ours = {"mode": mode, "coordinates": coordinates, "rounding": pick.choice(ROUNDINGS), "extrapolation": 7.0}
    theirs = {"mode": mode, "coordinate_transformation_mode": coordinates, "nearest_mode": ours["rounding"]}
    theirs["extrapolation_value"] = 7.0
    if mode != "nearest":
        flags = {"antialias": pick.random() < 0.4, "exclude_outside": pick.random() < 0.4}
        flags["exclude_outside"] &= mode == "cubic" or flags["antialias"]
        ours |= flags | {"cubic_a": pick.choice([-0.75, -0.5])}
        theirs |= flags | {"cubic_coeff_a": ours["cubic_a"]}
    axes = pick.sample(range(2, 2 + rank), rank)
    sizes, scales = pick.choices([1, 2, 3, 9, 14], k=rank), np.float32(pick.choices([0.4, 0.5, 1.5, 2, 3], k=rank))
    by_scales, feeds = pick.random() < 0.5, images(pick, 2, [4] * rank)
    roi = None
    if coordinates == "tf_crop_and_resize":
        roi = np.float32([pick.uniform(-0.2, 0.4) for _ in axes] + [pick.uniform(0.6, 1.2) for _ in axes])
        feeds = [feed | {"roi": roi} for feed in feeds] if pick.random() < 0.5 else feeds

    def build(b, x, roi=roi):
        if not by_scales:
            return b.resize(x, sizes, None, roi, axes=axes, **ours)
        scaled = b.cast(b.floor(b.mul(b.value([x.shape[axis] for axis in axes], FLOAT32), scales)), dtype=INT64)
        return b.resize(x, scaled, scales, roi, axes=axes, **ours)

    def answer(x, roi=roi):
        # ONNX Runtime filters only some ranks.
        oracle = onnx_runtime if mode == "nearest" or rank == 2 or (mode, rank) == ("linear", 3) else onnx_reference
        return oracle("Resize", x, constants=[roi, scales] if by_scales else [roi, None, sizes], axes=axes, **theirs)

    return Case(build, answer, feeds)


def nearest(pick):
    return resize(pick, "nearest")


def linear(pick):
    return resize(pick, "linear")


def cubic(pick):
    return resize(pick, "cubic")


FAMILIES = [nearest, linear, cubic]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("family", FAMILIES)
def test_meaning_and_expansion(family, seed):
    assert "resize" not in [node.op for node in check_exact(family(Random(seed)))]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("family", FAMILIES)
def test_on_the_runtimes(family, seed):
    check_on_runtimes(family(Random(seed)))


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_the_coordinates_of_opset_11(rounding):
    ours = {"mode": "nearest", "coordinates": "tf_half_pixel_for_nn", "rounding": rounding}
    theirs = {"coordinate_transformation_mode": ours["coordinates"], "nearest_mode": rounding}
    nothing = np.zeros(0, np.float32)
    check_exact(
        Case(
            lambda b, x: b.resize(x, [5, 3], axes=[2, 3], **ours),
            lambda x: onnx_runtime("Resize", x, constants=[nothing, nothing, [1, 2, 5, 3]], opset=11, **theirs),
            [{"x": noise(1, 2, 4, 7)}, {"x": noise(1, 2, 5, 2)}],
        )
    )


@pytest.mark.parametrize(
    ("size", "new", "coordinates", "rounding", "same"),
    [
        ("n", lambda n: 3 * n, "half_pixel", "round_prefer_floor", True),
        ("n", lambda n: 2 * n, "asymmetric", "round_prefer_floor", True),
        ("n", lambda n: 3 * n, "asymmetric", "round_prefer_floor", False),
        ("n", lambda n: 2 * n, "align_corners", "round_prefer_ceil", False),
        ("n", lambda n: 7, "half_pixel", "round_prefer_floor", False),
        ("n", lambda n: 7, "asymmetric", "floor", True),
        (4, lambda n: 8, "align_corners", "round_prefer_ceil", True),
        (4, lambda n: 7, "half_pixel", "round_prefer_ceil", False),
    ],
)
def test_same_pixels_as_plain_flooring(size, new, coordinates, rounding, same):
    def build(b, x):
        return b.resize(x, [new(x.shape[0])], axes=[0], mode="nearest", coordinates=coordinates, rounding=rounding)

    node = build_graph(build, {"x": noise(4)}, {"x": [size]}).outputs[0].producer
    assert same_pixels(node, coordinates="asymmetric", rounding="floor") is same


@pytest.mark.parametrize("scales", [[0.0], [np.nan], [2.0, 2.0]])
def test_bad_scales_are_named(scales):
    with pytest.raises(ShapeError, match="scales"):
        build_graph(
            lambda b, x: b.resize(x, [8], scales, axes=[0], mode="linear", coordinates="half_pixel"), {"x": noise(4)}
        )


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric", "align_corners"])
def test_pixels_on_exact_boundaries_at_many_sizes(coordinates, rounding):
    theirs = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding, "axes": [3]}
    case = Case(
        lambda b, x: b.resize(x, [42], axes=[3], mode="nearest", coordinates=coordinates, rounding=rounding),
        lambda x: onnx_runtime("Resize", x, constants=[None, None, [42]], **theirs),
        [{"x": noise(1, 1, 2, size)} for size in (26, 1, 6, 20, 28, 46, 60, 66, 83, 140)],
    )
    check_on_runtimes(case)
