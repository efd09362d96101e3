"""Each fault of onert that the writer works around."""

import numpy as np
import pytest
from formats.circle.writer.onert_runs import check
from support import noise

from nnferry.ops.control import branch, loop
from nnferry.ops.slicing import END, slice_axis

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")

SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0, 1.5, -2.5])
WINDOW = {"strides": (2, 2), "dilations": (1, 1), "pads": "same_upper"}
IMAGES = [{"x": noise(1, 4, *sizes)} for sizes in ((8, 8), (7, 10), (9, 5))]
DYNAMIC_IMAGE = {"x": (1, 4, "h", "w")}


@pytest.mark.parametrize("name", ["add", "sub", "mul", "div", "maximum", "minimum"])
@pytest.mark.parametrize("shapes", [((6,), (6,)), ((6, 1), (6,)), ((2, 1, 3, 1), (1, 3, 1, 2))])
def test_infinities_and_nans_survive(name, shapes):
    feed = {"x": SPECIAL.reshape(shapes[0]), "y": np.roll(SPECIAL, 2).reshape(shapes[1])}
    check(lambda b, x, y: [*b.apply(name, x, y), *b.apply(name, x, 2.0), *b.apply(name, 2.0, x)], feed)


def test_a_power_reaches_infinity():
    check(lambda b, x: b.pow(x, 5.0), {"x": np.float32([1e30, -1e30, 2])})


def test_arctangents_over_the_whole_range():
    x = np.float32([*SPECIAL, 1e-8, 0.3, 1, -7, 1e30])
    check(lambda b, x: [b.atan(x), b.atan2(x, -1.0)], {"x": x}, tolerance=1e-6)


def test_a_grouped_convolution_is_split():
    written = check(lambda b, x: b.conv(x, noise(6, 2, 3, 3), groups=2, **WINDOW), IMAGES[0])
    assert written.codes.count("CONV_2D") == 2


@pytest.mark.parametrize(
    "build",
    [
        lambda b, x: b.conv(x, noise(8, 1, 3, 3), groups=4, **WINDOW),
        lambda b, x: b.conv(x, noise(2, 4, 3, 3), **WINDOW),
        lambda b, x: b.average_pool(x, kernel=(3, 3), **WINDOW),
        lambda b, x: b.max_pool(x, kernel=(3, 3), **WINDOW),
        lambda b, x: b.log_softmax(x, axis=3),
        lambda b, x: b.depth_to_space(x, block=2),
        lambda b, x: b.reshape(x, [x.shape[3], 4, x.shape[2]]),
    ],
)
def test_padding_and_sizes_follow_the_input(build):
    check(build, IMAGES, DYNAMIC_IMAGE)


def test_a_linear_layer_keeps_its_axes():
    assert "FULLY_CONNECTED" in check(lambda b, x: b.linear(x, noise(3, 8), noise(3)), IMAGES[0]).codes


def test_a_product_with_constants():
    check(lambda b, x: [b.matmul(noise(4, 3, 8), x), b.matmul(x, noise(4, 8, 3))], IMAGES[0])


def test_comparing_and_selecting_above_rank_four():
    feed = {"x": noise(2, 1, 2, 1, 2, 3), "y": noise(1, 2, 1, 2, 1, 3)}
    check(lambda b, x, y: [b.where(b.less(x, y), x, y), b.maximum(x, y)], feed)


def test_inner_tensors_may_have_more_than_six_axes():
    def build(b, x):
        return b.flatten(b.transpose(b.reshape(x, [2] * 8), perm=(7, 0, 5, 2, 3, 1, 6, 4)))

    check(build, {"x": noise(256)})


def test_int64_keeps_every_bit():
    x = np.int64([[2**63 - 1, -(2**63), 2**32, -1], [2**31, -(2**31) - 1, 2**53 + 1, -(2**62) + 12345]])

    def build(b, x):
        moved = [b.transpose(x, perm=(1, 0)), b.gather(x, [3, 0], axis=1), b.bit_xor(x, b.gather(x, 1, axis=0))]
        return [*moved, b.reduce_max(x, axes=[1]), b.reduce_sum(x, axes=[0]), b.div(x, 1000003)]

    check(build, {"x": x})


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "uint32"])
def test_narrow_integers_wrap(dtype):
    check(lambda b, x: [y := b.mul(x, x), b.less(y, x)], {"x": np.int64([-128, -3, 0, 100, 30001]).astype(dtype)})


def test_moving_bytes():
    check(lambda b, x: b.transpose(b.neg(x), perm=(1, 0)), {"x": np.int8([[1, -128, 3], [4, 5, 127]])})


def test_an_output_that_is_read_again_keeps_its_values():
    check(lambda b, x: [y := b.add(x, 6.0), z := b.neg(y), b.tanh(b.maximum(x, z)), z, x], {"x": noise(3, 2)})


def test_scalar_and_constant_outputs_and_an_unused_input():
    def build(b, x, unused):
        return [b.reshape(b.reduce_sum(x, axes=[0, 1]), []), b.value(2.5), b.value(np.zeros((0, 3), np.int64))]

    check(build, {"x": noise(3, 2), "unused": noise(2)})


def test_slices_and_ranges_that_come_out_empty():
    def build(b, x, n):
        n = b.reshape(n, [])
        return [slice_axis(b, x, 0, n, END), b.range(3, n, 1), b.range(n, 0, -2)]

    check(build, [{"x": noise(3, 2), "n": np.int64([n])} for n in (1, 3, 7, 0)])


def test_no_row_is_invented_when_nothing_is_found():
    def build(b, x):
        rows = b.gather(x, b.flatten(b.nonzero(b.greater(b.gather(x, 0, axis=1), 0))), axis=0)
        scores = b.softmax(b.linear(b.mul(rows, 2.0), noise(5, 4)), axis=1)
        patches = b.conv(b.reshape(rows, [-1, 1, 2, 2]), noise(3, 1, 2, 2), **WINDOW)
        return [scores, patches, b.reduce_max(rows, axes=[0]), b.reduce_sum(rows, axes=[1])]

    check(build, [{"x": noise(6, 4) + shift} for shift in (0, -9, 9, -9)])


def countdown(b, n, x):
    def body(b, carried):
        left = b.sub(carried[0], 1)
        return b.greater(left, 0), [left, b.concat(carried[1], x, axis=0)]

    return loop(b, b.greater(n, 0), [n, x], body)[1]


def test_loops_that_do_not_run_and_branches_of_unequal_sizes():
    def build(b, x, n):
        n = b.reshape(n, [])  # read by both backends
        (chosen,) = branch(b, b.less(n, 2), lambda b: [x], lambda b: [b.concat(x, b.neg(x), axis=0)])
        return [countdown(b, n, x), b.abs(chosen)]

    check(build, [{"x": noise(2, 3), "n": np.int64([n])} for n in (0, 1, 0, 3, 0, 2)])


def test_constants_that_a_loop_and_its_neighbours_share_stay_apart():
    def build(b, x):
        def body(b, carried):
            return b.less(carried[0], 4), [b.add(carried[0], 1), b.add(carried[1], carried[0])]

        first, second = b.value(np.int32([1])), b.value(np.int32([7]))
        return [*loop(b, True, [first, second], body), b.mul(b.add(x, first), second)]

    check(build, {"x": np.int32([5])})


def test_weights_that_change_between_runs():
    def build(b, x, kernel, matrix, bias):
        return [b.conv(x, kernel, **WINDOW), b.linear(x, matrix, bias)]

    shapes = {"x": (1, 4, 8, 8), "kernel": (2, 4, 3, 3), "matrix": (5, 8), "bias": (5,)}
    check(build, [{name: noise(*shape, seed=seed) for name, shape in shapes.items()} for seed in range(3)])


def test_suppression_that_leaves_no_box():
    def build(b, boxes, scores):
        chosen = b.nms(boxes, scores, 3, 0.5, 0.0)
        return [chosen, b.mul(b.gather(boxes, b.gather(chosen, 2, axis=1), axis=1), 300.0)]

    check(build, [{"boxes": noise(1, 9, 4), "scores": noise(1, 2, 9) + shift} for shift in (0, -9, 1)])


@pytest.mark.parametrize("shape", [[], [1]])
@pytest.mark.parametrize("has_dynamic_result", [False, True])
def test_a_result_that_only_the_first_branch_sizes_while_running(shape, has_dynamic_result):
    def build(b, x, n):
        n = b.reshape(n, [])

        def counted(b):
            numbers = b.cast(b.range(0, n, 1), dtype=x.dtype)
            return [b.reshape(b.reduce_sum(numbers, axes=[0]), shape), numbers if has_dynamic_result else x]

        results = branch(b, b.greater(n, 0), counted, lambda b: [b.reshape(b.value(1.5), shape), x])
        return [b.neg(result) for result in results]

    check(build, [{"x": noise(3), "n": np.int64([n])} for n in (0, 4, 0)])
