from random import Random

import numpy as np
import pytest
from ops.sweeps import EXPANDED, Case, check_exact, check_on_runtimes, draw, images, onnx_runtime


def grid_sample(pick):
    mode, padding = pick.choice(["nearest", "linear", "cubic"]), pick.choice(["zeros", "border", "reflection"])
    rank, align_corners = 2 if mode == "cubic" else pick.choice([2, 3]), pick.random() < 0.5
    feeds = images(pick, 3, [2] * rank)
    for count, feed in enumerate(feeds, 12):
        feed["grid"] = 1.5 * draw(pick, len(feed["x"]), count, *[2] * (rank - 1), rank)
    return Case(
        lambda b, x, grid: b.grid_sample(x, grid, mode=mode, padding=padding, align_corners=align_corners),
        lambda x, grid: onnx_runtime(
            "GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=align_corners
        ),
        feeds,
    )


def roi_align(pick):
    """Some boxes leave the image, and some are empty or inside out."""
    size, aligned = pick.choices([1, 2, 3], k=2), pick.random() < 0.5
    shared = {"mode": pick.choice(["avg", "max"]), "sampling_ratio": pick.choice([0, 0, 1, 2, 3])}
    shared["spatial_scale"] = pick.choice([1.0, 0.5])
    theirs = {"output_height": size[0], "output_width": size[1]}
    theirs["coordinate_transformation_mode"] = "half_pixel" if aligned else "output_half_pixel"
    feeds = images(pick, 3, [4, 4])
    for count, feed in enumerate(feeds, 12):
        corners = 3 * draw(pick, count, 2) + 1
        feed["boxes"] = np.hstack([corners, corners + np.maximum(4 * draw(pick, count, 2) + 4, -0.4)])
        feed["images"] = np.array(pick.choices(range(len(feed["x"])), k=count))
    return Case(
        lambda b, *inputs: b.roi_align(*inputs, size=size, aligned=aligned, **shared),
        lambda *inputs: onnx_runtime("RoiAlign", *inputs, opset=16, **shared, **theirs),
        feeds,
    )


def nms(pick):
    """Scores tie, corners come in any order, and the limits are constants or inputs."""
    limits = {"limit": np.array(pick.choice([1, 3, 2**31 - 1])), "iou": np.array(pick.choice([0, 0.1, 0.4]), "f")}
    if pick.random() < 0.6:
        limits["least"] = np.array(pick.choice([0, 1]), "f")
    classes = pick.choice([1, 3])
    feeds = [
        {"boxes": draw(pick, batch, count, 4), "scores": np.round(2 * draw(pick, batch, classes, count))}
        for batch, count in ((2, 12), (1, 17))
    ]
    if pick.random() < 0.3:
        feeds, limits = [feed | limits for feed in feeds], {}
    return Case(
        lambda b, *inputs: b.nms(*inputs, *limits.values()),
        lambda *inputs: onnx_runtime("NonMaxSuppression", *inputs, *limits.values()),
        feeds,
    )


FAMILIES = [grid_sample, roi_align, nms]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("family", FAMILIES)
def test_meaning_and_expansion(family, seed):
    assert not EXPANDED & {node.op for node in check_exact(family(Random(seed))).all_nodes()}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("family", FAMILIES)
def test_on_the_runtimes(family, seed):
    check_on_runtimes(family(Random(seed)))


@pytest.mark.parametrize("seed", range(3))
def test_roi_align_of_no_boxes(seed):
    case = roi_align(Random(seed))
    case.feeds[1] |= {name: case.feeds[1][name][:0] for name in ("boxes", "images")}
    check_exact(case)
    check_on_runtimes(case)


@pytest.mark.parametrize("seed", range(3))
def test_nms_of_no_boxes(seed):
    case = nms(Random(seed))
    case.feeds[1] |= {"boxes": case.feeds[1]["boxes"][:, :0], "scores": case.feeds[1]["scores"][..., :0]}
    check_exact(case)
    check_on_runtimes(case)
