from random import Random

import numpy as np
import pytest
from ops.sweeps import (
    Case,
    check_exact,
    check_on_runtimes,
    check_rewritten,
    draw,
    draw_window,
    images,
    onnx_reference,
    onnx_runtime,
    spelled_out,
)
from support import build_graph, noise

from nnferry.frontend.composites.patches import extract_patches, fold_patches
from nnferry.ir import ShapeError
from nnferry.ops import convolution_steps as steps


def with_weights(pick, name, attrs, answer, feeds, weight, bias):
    """The weights are constants, or now and then inputs."""
    weights = {"w": weight, "bias": bias} if pick.random() < 0.7 else {"w": weight}
    if pick.random() < 0.25:
        return Case(lambda b, *inputs: b.apply(name, *inputs, **attrs), answer, [feed | weights for feed in feeds])
    return Case(
        lambda b, x: b.apply(name, x, *weights.values(), **attrs), lambda x: answer(x, *weights.values()), feeds
    )


def conv(pick):
    rank, (groups, inputs, outputs) = pick.choice([1, 2, 2, 3]), pick.choices([1, 2, 3], k=3)
    kernel, strides, dilations, spans = draw_window(pick, rank)
    pads = pick.choice(["same_upper", "same_lower", *[pick.choices([0, 1, 3], k=2 * rank)] * 2])
    window = {"strides": strides, "dilations": dilations}

    def answer(x, *weights):
        explicit = spelled_out(pads, x.shape[2:], spans, strides)
        return onnx_runtime("Conv", x, *weights, pads=explicit, group=groups, **window)

    weights = draw(pick, groups * outputs, inputs, *kernel), draw(pick, groups * outputs)
    attrs = window | {"pads": pads, "groups": groups}
    return with_weights(pick, "conv", attrs, answer, images(pick, groups * inputs, spans), *weights)


def conv_transpose(pick):
    rank, (groups, inputs, outputs) = pick.choice([1, 2, 2, 3]), pick.choices([1, 2, 3], k=3)
    kernel, strides, dilations, _ = draw_window(pick, rank)
    pads = pick.choices([0, 0, 1, 2, -1, -2], k=2 * rank)
    window = {"strides": strides, "dilations": dilations}

    def answer(x, weight, bias=None):
        cuts = [max(amount, 0) for amount in pads]
        y = onnx_runtime("ConvTranspose", x, weight, pads=cuts, group=groups, **window)
        y = np.pad(y, [(0, 0), (0, 0), *np.subtract(cuts, pads).reshape(2, -1).T])
        return y if bias is None else y + bias.reshape(-1, *[1] * rank)

    weights = draw(pick, groups * inputs, outputs, *kernel), draw(pick, groups * outputs)
    attrs = window | {"pads": pads, "groups": groups}
    return with_weights(pick, "conv_transpose", attrs, answer, images(pick, groups * inputs, [5] * rank), *weights)


def deform_conv(pick):
    groups, offset_groups = pick.choices([1, 2], k=2)
    kernel, strides, dilations, spans = draw_window(pick, 2)
    window = {"strides": strides, "dilations": dilations, "pads": pick.choices([0, 1], k=4)}
    weight, bias = draw(pick, 2, 4 // groups, *kernel), draw(pick, 2)
    feeds, masked = images(pick, 4, spans), pick.random() < 0.5
    for feed in feeds:
        batch, _, *counts = onnx_runtime("Conv", feed["x"], weight, group=groups, **window).shape
        feed["offset"] = 2 * draw(pick, batch, offset_groups * np.prod(kernel) * 2, *counts)
        if masked:
            feed["mask"] = draw(pick, batch, offset_groups * np.prod(kernel), *counts)
    return Case(
        lambda b, x, offset, *mask: b.deform_conv(
            x, weight, offset, bias, *mask, groups=groups, offset_groups=offset_groups, **window
        ),
        lambda x, offset, *mask: onnx_runtime(
            "DeformConv", x, weight, offset, bias, *mask, group=groups, offset_group=offset_groups, **window
        ),
        feeds,
    )


def patches(pick):
    """There and back again."""
    rank = pick.choice([1, 2, 3])
    kernel, strides, dilations, spans = draw_window(pick, rank)
    window = {"strides": strides, "dilations": dilations, "pads": pick.choices([0, 1, 2], k=2 * rank)}
    taps = np.prod(kernel)

    def build(b, x):
        return fold_patches(b, extract_patches(b, x, kernel=kernel, **window), x.shape[2:], kernel=kernel, **window)

    def answer(x):
        picks = np.tile(np.eye(taps, dtype=np.float32), (2, 1)).reshape(-1, 1, *kernel)
        columns = onnx_runtime("Conv", x, picks, group=2, **window).reshape(len(x), 2 * taps, -1)
        return onnx_reference("Col2Im", columns, constants=[x.shape[2:], kernel], **window)

    return Case(build, answer, images(pick, 2, spans))


FAMILIES = [conv, conv_transpose, deform_conv, patches]


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("family", FAMILIES)
def test_meaning_and_expansion_end_in_the_plainest_convolution(family, seed):
    for node in check_exact(family(Random(seed))):
        assert node.op not in ("conv_transpose", "deform_conv")
        if node.op == "conv":
            assert (node.attrs["pads"], node.attrs["groups"]) == ((0, 0, 0, 0), 1)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("family", FAMILIES)
def test_on_the_runtimes(family, seed):
    check_on_runtimes(family(Random(seed)))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("step", [steps.without_dilations, steps.without_groups, steps.without_pads])
@pytest.mark.parametrize("family", [conv, conv_transpose])
def test_each_step_is_exact_alone(family, step, seed):
    check_rewritten(
        family(Random(seed)), lambda b, node: step(b, steps.Conv.of(node)) if node.op.startswith("conv") else None
    )


@pytest.mark.parametrize("rank", [1, 3])
def test_whole_offsets_make_deform_conv_a_convolution_of_shifted_data(rank):
    weight, window = noise(2, 2, *[2] * rank), {"strides": [1] * rank, "dilations": [1] * rank}
    offset = np.zeros((1, 2**rank, rank, *[3] * rank), np.float32)
    offset[:, :, 0] = 1
    check_exact(
        Case(
            lambda b, x: b.deform_conv(x, weight, offset.reshape(1, -1, *[3] * rank), pads=[0] * 2 * rank, **window),
            lambda x: onnx_runtime("Conv", x[:, :, 1:], weight, pads=[0] * rank + [1] + [0] * (rank - 1)),
            [{"x": noise(1, 2, *[4] * rank)}],
        )
    )


def test_deform_conv_names_offsets_of_the_wrong_shape():
    def build(b, x):
        return b.deform_conv(x, noise(1, 1, 2, 2), noise(1, 4, 2, 2), strides=(1, 1), dilations=(1, 1), pads=(0,) * 4)

    with pytest.raises(ShapeError, match=r"offsets must have the shape \[1, 8, 2, 2\]"):
        build_graph(build, {"x": noise(1, 1, 3, 3)})
