"""Forms that the random graphs seldom draw, on every target."""

import pytest
from conformance.case import convolved
from support import ALL_TARGETS, GENERAL_TARGETS, check_graph, noise

from nnferry.ir import FLOAT32

WINDOW = {"kernel": (3, 3), "strides": (2, 2), "dilations": (1, 1)}


def slice_of_five_axes(b, x):
    return b.slice(b.unsqueeze(x, axes=[2]), [1, 1, 0], [9, 9, 5], axes=[1, 3, 4], steps=[1] * 3)


def pool_with_same_padding(b, x):
    return b.max_pool(x, pads="same_upper", **WINDOW)


def pool_beyond_counted_padding(b, x):
    return b.average_pool(x, pads=(1, 1, 1, 1), ceil_mode=True, count_pads=True, **WINDOW)


def softmax_between_convolutions_on_one_axis(b, x):
    rows = b.reshape(x, [x.shape[0], 4, -1])
    return convolved(b, b.softmax(convolved(b, rows), axis=1))


def rectified_transposed_convolution(b, x):
    return b.relu(b.conv_transpose(x, noise(4, 3, 2, 2), noise(3), strides=(2, 2), dilations=(1, 1), pads=(0,) * 4))


def choice_between_booleans(b, x):
    return b.where(b.greater(x, 0), b.greater(x, 1), b.less(x, -1))


def bias_after_a_transpose(b, x):
    return b.add(b.transpose(convolved(b, x), perm=(0, 2, 1, 3)), noise(4, 1))


def scale_after_a_transpose(b, x):
    return b.mul(b.transpose(convolved(b, x), perm=(0, 2, 1, 3)), 0.5)


def bias_after_rms_norm(b, x):
    return b.add(b.rms_norm(x, axes=[1], epsilon=0.1), 2)


def gate_taken_from_one(b, x):
    return b.mul(x, b.sub(1, b.sigmoid(x)))


def arithmetic_on_sizes(b, x):
    height = b.value(x.shape[2])
    return [b.mul(x, b.cast(test, dtype=FLOAT32)) for test in (b.mod(height, 3), b.not_equal(height, 7))]


def size_from_a_truncated_quotient(b, x):
    rows = b.add(b.div(b.value(x.shape[2] - 9), 2), 3)
    return b.reshape(b.slice(x, [0], [rows], axes=[2], steps=[1]), [x.shape[0], rows, -1])


FORMS = [
    slice_of_five_axes, pool_with_same_padding, pool_beyond_counted_padding, softmax_between_convolutions_on_one_axis,
    rectified_transposed_convolution, choice_between_booleans, bias_after_a_transpose, scale_after_a_transpose,
    bias_after_rms_norm, gate_taken_from_one, arithmetic_on_sizes, size_from_a_truncated_quotient,
]  # fmt: skip


@pytest.mark.parametrize("build", FORMS)
def test_rare_form(build):
    feeds = [{"x": noise(1, 4, 8, 6)}, {"x": noise(2, 4, 7, 9)}]
    check_graph(build, feeds[0], ALL_TARGETS, tolerance=1e-4)
    # Which way a quotient of unknown sign rounds shows only as the model runs.
    targets = GENERAL_TARGETS if build is size_from_a_truncated_quotient else ALL_TARGETS
    check_graph(build, feeds, targets, shapes={"x": ("n", 4, "h", "w")}, tolerance=1e-4)
