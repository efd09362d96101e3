"""Each case is one that the obvious LiteRT kernel gets wrong or refuses."""

import numpy as np
import pytest
from formats.tflite.writer.litert import check
from support import noise

from nnferry.ops.control import branch, loop
from nnferry.ops.slicing import slice_axis

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0, 0.5, 1.5, 2.5, -2.5, -200, 4])
PLAIN_WINDOW = {"strides": (1, 1), "dilations": (1, 1), "pads": (0, 0, 0, 0)}


@pytest.mark.parametrize("op", ["exp", "log", "sqrt", "rsqrt", "round", "sign", "tanh", "sigmoid", "is_nan", "is_inf"])
def test_special_values(op):
    check(lambda b, x: b.apply(op, x), {"x": SPECIAL})


def test_rsqrt_of_a_sum_that_can_be_zero():
    check(lambda b, x: b.rsqrt(b.add(x, 1)), {"x": np.float32([-1, 0, 3])})


def test_pow_reaches_infinity():
    check(lambda b, x, y: b.pow(x, y), {"x": np.float32([0, 1e30, -1e30, 2]), "y": np.float32([-1, 2, 3, 3])})


def test_floor_div_of_floats_by_zero():
    check(lambda b, x, y: b.floor_div(x, y), {"x": np.float32([1, -1, 7, 1]), "y": np.float32([0, 0, -2, 0.1])})


def test_atan2_broadcasts():
    check(lambda b, y, x: b.atan2(y, x), {"y": noise(3, 1), "x": noise(4)})


@pytest.mark.parametrize("op", ["mul", "div", "not_equal", "maximum"])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "uint32"])
def test_small_integers_are_not_read_as_quantized(op, dtype):
    x, y = np.array([100, 7, -3, 0]).astype(dtype), np.array([3, 7, 5, 9], dtype)
    check(lambda b, x, y: b.apply(op, x, y), {"x": x, "y": y})


@pytest.mark.parametrize("op", ["div", "floor_div", "mod", "fmod", "bit_xor", "bit_and", "less", "maximum"])
@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_64_bit_integers_keep_every_bit(op, dtype):
    edges = np.array([1, -1, 2, 3, -7, 2**24 + 1, 2**31, 2**53 + 1, -(2**62) - 5, 2**63 - 1, -(2**63) + 1]).astype(
        dtype
    )
    check(lambda b, x, y: b.apply(op, x, y), {"x": edges[:, None], "y": edges})


def test_uint64_casts_beyond_int64():
    feed = {"x": np.uint64([1, 2**63, 2**64 - 2**40]), "y": np.float32([1, 2**63, 2**64 - 2**40])}
    check(lambda b, x, y: [b.cast(x, dtype=y.dtype), b.cast(y, dtype=x.dtype)], feed)


def test_shift_by_a_negative_amount():
    check(lambda b, x, y: b.shift_right(x, y), {"x": np.int32([8, -8, 8, 8]), "y": np.int32([-1, -1, 2, 40])})


def test_large_arithmetic_on_sizes_stays_in_int64():
    check(lambda b, x: b.add(b.mul(b.shape(x), 2**30), 2**31 - 1), {"x": noise(5)}, {"x": ("N",)})


@pytest.mark.parametrize("dtype", ["int32", "int64", "float32"])
@pytest.mark.parametrize("step", [2, -2, None])
def test_range_that_runs_backwards_is_empty(dtype, step):
    rows = np.array([[2, 9, 2], [5, 2, 1], [9, 2, -3], [2, 5, -1]], dtype)
    feeds = [dict(zip("abc", row, strict=True)) for row in rows]
    check(lambda b, start, limit, given: b.range(start, limit, step or given), feeds)


@pytest.mark.parametrize("op", ["arg_max", "arg_min"])
@pytest.mark.parametrize("dtype", ["float32", "int32", "int64"])
def test_the_first_of_equal_extremes_wins(op, dtype):
    x = np.tile(np.array([1, 3, 0, 3, 0], dtype), (2, 9))
    check(lambda b, x: b.apply(op, x, axis=1), {"x": x})


def test_slice_bounds_and_steps_beyond_int32():
    feed = {"x": noise(5, 4), "start": np.int64([-(2**40)]), "end": np.int64([2**32])}
    check(lambda b, x, start, end: b.slice(x, start, end, axes=[0], steps=[2]), feed)
    check(lambda b, x: b.slice(x, [1], [2**63 - 1], axes=[0], steps=[2**40]), {"x": noise(5, 4)}, {"x": ("N", 4)})


@pytest.mark.parametrize("shape", [(2, 3), ("N", "M")])
@pytest.mark.parametrize("mode", ["reflect", "symmetric", "edge", "wrap"])
def test_padding_wider_than_the_data(mode, shape):
    check(lambda b, x: b.pad(x, [3, 7, 1, 4], mode=mode), {"x": noise(2, 3)}, {"x": shape})


@pytest.mark.parametrize("op", ["max_pool", "average_pool"])
def test_padding_that_is_not_same_keeps_the_windows_in_place(op):
    window = {"kernel": (3, 3), "strides": (2, 2), "dilations": (1, 1), "pads": (1, 1, 1, 1)}
    check(lambda b, x: b.apply(op, x, **window), {"x": noise(1, 2, 8, 8) - 5})


@pytest.mark.parametrize("reduction", ["max", "min"])
def test_scatter_leaves_untouched_infinities(reduction):
    feed = {"x": np.float32([-np.inf, np.inf, 1]), "indices": np.int64([[2], [2]]), "updates": np.float32([5, -5])}
    check(lambda b, *operands: b.scatter_nd(*operands, reduction=reduction), feed)


def test_one_row_is_updated_without_changing_the_original():
    feed = {"x": noise(4, 3), "index": np.int64([[2]]), "row": noise(1, 3)}
    written = check(lambda b, x, index, row: [b.scatter_nd(y := b.neg(x), index, row), b.abs(y)], [feed, feed])
    assert "DYNAMIC_UPDATE_SLICE" in written.codes


def test_a_row_of_a_constant_is_updated_afresh_on_each_run():
    feeds = [{"index": np.int64([[index]]), "row": noise(1, 3)} for index in (0, 2)]
    check(lambda b, index, row: b.scatter_nd(noise(4, 3), index, row), feeds)


@pytest.mark.parametrize("op", ["reduce_sum", "softmax", "concat", "pad"])
def test_rank_7(op):
    apply = {
        "reduce_sum": lambda b, x: b.reduce_sum(x, axes=[0, 2, 4, 6]),
        "softmax": lambda b, x: b.softmax(x, axis=6),
        "concat": lambda b, x: b.concat(x, x, axis=3),
        "pad": lambda b, x: b.pad(x, [1] * 14),
    }
    check(apply[op], {"x": noise(*[2] * 7)})


@pytest.mark.parametrize("op", ["reduce_sum", "reduce_prod", "reduce_max", "reduce_min", "reduce_mean"])
def test_reduction_of_nothing(op):
    check(lambda b, x: b.apply(op, x, axes=[1]), {"x": noise(2, 0, 3)})


def test_an_empty_result_of_data_can_be_read():
    check(lambda b, x: b.nonzero(x), [{"x": np.float32(values)} for values in ([0, 0], [0, 1], [0, 0])])


def test_an_empty_cache_grows():
    feeds = [{"past": noise(1, length, 4), "x": noise(1, 1, 4)} for length in (0, 3, 0)]

    def attend(b, past, x):
        keys = b.concat(past, x, axis=1)
        return [b.attention(x, keys, keys, scale=0.5), keys]

    check(attend, feeds, {"past": (1, "T", 4)})


def test_a_branch_that_suits_one_size_only():
    def build(b, x):
        return branch(
            b,
            b.equal(b.value(x.shape[1]), 1),
            lambda b: [b.neg(b.squeeze(x, axes=[1]))],
            lambda b: [b.squeeze(b.reduce_sum(x, axes=[1]), axes=[1])],
        )

    check(build, [{"x": noise(2, length)} for length in (4, 1, 3)], {"x": (2, "T")})


def test_a_loop_whose_body_does_not_suit_a_size_that_skips_it():
    def body(b, carried):
        smaller = b.conv(carried[0], noise(1, 1, 1, 3), **PLAIN_WINDOW)
        return b.less(4, b.value(smaller.shape[3])), [slice_axis(b, smaller, 3, 0)]

    feeds = [{"x": noise(1, 1, 1, width)} for width in (1, 9, 2)]
    check(lambda b, x: loop(b, b.less(4, b.value(x.shape[3])), [x], body), feeds, {"x": (1, 1, 1, "W")})


def test_branches_whose_sizes_agree_at_first_and_then_differ():
    def build(b, x, y, flag):
        return branch(b, flag, lambda b: [b.neg(x)], lambda b: [b.abs(y)])

    feeds = [{"x": noise(size), "y": noise(2), "flag": True} for size in (2, 5000, 2, 9000)]
    check(build, feeds, {"x": ("N",)})


def test_a_loop_variable_grows_from_empty():
    def build(b, x, count):
        def body(b, carried):
            left = b.sub(carried[0], 1)
            return b.greater(left, 0), [left, b.concat(carried[1], x, axis=0)]

        return loop(b, True, [count, np.zeros((0, 3), np.float32)], body)[1]

    check(build, [{"x": noise(1, 3), "count": count} for count in (3, 1)])
