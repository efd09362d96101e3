"""Values on which MNN's obvious kernel is wrong."""

import numpy as np
import pytest
from formats.mnn.writer.mnn_files import check, check_each_element, write
from support import noise, run_file

from nnferry.errors import UnsupportedError
from nnferry.ir import BOOL, INT8, UINT8
from nnferry.ops.slicing import END

INF, NAN = np.inf, np.nan
FINITE = np.float32(
    [0, -0.0, 1e-8, -1e-5, 0.01, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5, 7, -7, 20, -20, 88, -88, 100, -100, 1e4]
)
SPECIAL = np.float32([NAN, INF, -INF, 0, -0.0, 1, -1, -2.5, 3])
LARGE = np.int32([2**24 + 1, -(2**24) - 1, 2**31 - 1, -(2**31) + 1, 46341, 3, -7, 1, 2**30 + 5])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.mnn"


@pytest.mark.parametrize(
    "op",
    "exp log sqrt rsqrt reciprocal square sin cos tan asin acos atan sinh cosh asinh acosh atanh erf floor ceil round "  # noqa: SIM905
    "neg abs log1p expm1 relu softplus is_nan is_inf".split(),
)
def test_function_is_exact_on_every_kind_of_float(path, op):
    check_each_element(path, lambda b, x: b.apply(op, x), np.concatenate([FINITE, SPECIAL]), absolute=1e-37)


@pytest.mark.parametrize("op", ["sigmoid", "tanh", "silu", "hard_swish", "gelu", "elu", "sign"])
def test_activation_is_exact_on_finite_floats(path, op):
    check_each_element(path, lambda b, x: b.apply(op, x), FINITE, absolute=3e-7)


@pytest.mark.parametrize(
    "op", ["less", "less_equal", "greater", "greater_equal", "equal", "not_equal", "maximum", "minimum"]
)
@pytest.mark.parametrize("shapes", [((9, 1), (9,)), ((9,), (9, 1)), ((9,), (9,))])
def test_floats_compare_as_floats(op, shapes):
    check(lambda b, x, y: b.apply(op, x, y), SPECIAL.reshape(shapes[0]), SPECIAL[::-1].reshape(shapes[1]))


def test_remainder_of_a_large_float(path):
    check_each_element(
        path, lambda b, x, y: b.mod(x, y), np.float32([1e10, -1e10, 7.5, -6, 5]), np.float32([7, 7, -2, 3, INF])
    )


def test_negative_zero_is_false():
    check(lambda b, x: b.cast(x, dtype=BOOL), SPECIAL)


@pytest.mark.parametrize("op", ["mul", "maximum", "minimum", "fmod", "mod", "div", "floor_div"])
def test_large_integers_are_not_rounded(op):
    check(lambda b, x, y: b.apply(op, x, y), LARGE, LARGE[::-1].reshape(-1, 1))


@pytest.mark.parametrize("op", ["abs", "neg", "sign", "square", "relu", "bit_not"])
@pytest.mark.parametrize("dtype", [np.int32, np.int16, np.int8, np.uint8])
def test_integer_function(op, dtype):
    check(lambda b, x: b.apply(op, x), np.append(LARGE, [0, 128]).astype(dtype))


@pytest.mark.parametrize("op", ["arg_max", "arg_min"])
def test_position_among_negative_integers(op):
    check(lambda b, x: b.apply(op, x, axis=1), np.int32([[-5, -3, -4, -3], [2**24, 2**24 + 1, -1, -1]]))


def test_narrow_integers_wrap_at_each_step():
    x = np.int8([127, -128, 100, -100, 5])
    check(lambda b, x: [b.div(b.add(x, x), 2), b.reduce_sum(b.abs(x), axes=[0]), b.cast(x, dtype=UINT8)], x)
    check(lambda b, x: b.cast(x, dtype=INT8), np.int64([128, -129, 255, 1000]))


def test_integer_matrix_product():
    check(lambda b, x, y: b.matmul(x, y), np.int32([[40001, -3], [7, 9]]), np.int32([[40003, 1], [5, -2]]))


def test_a_constant_beyond_int32_is_refused(path):
    feed = {"x": np.int64([1, 2])}
    for build in (lambda b, x: b.add(x, 2**40), lambda b, x: b.maximum(x, 2**63 - 1)):
        with pytest.raises(UnsupportedError, match="32 bits"):
            write(path, build, feed)
    with pytest.raises(UnsupportedError, match="bit_not of uint32"):
        write(path, lambda b, x: b.bit_not(x), {"x": np.uint32([1])})


def test_a_constant_that_stands_for_no_limit_saturates():
    def build(b, x, n):
        ends = b.concat(n, [-(2**63)], axis=0)
        return b.slice(x, [0, -1], ends, axes=[0, 1], steps=[1, -1]), b.minimum(n, 2**63 - 1), b.less(n, 2**40)

    check(build, noise(4, 5), np.int64([3]))
    check(lambda b, x: b.slice(x, [1], [END * 4], axes=[0], steps=[1]), noise(4), shapes={"x0": ("N",)})


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_other_floats_are_computed_in_float32_with_a_note(dtype):
    graph = check(
        lambda b, x: b.tanh(b.linear(x, noise(3, 4).astype(dtype))), noise(2, 4).astype(dtype), tolerance=3e-3
    )
    assert any(np.dtype(dtype).name in note for note in graph.notes)


@pytest.mark.parametrize(("tanh_form", "error"), [(False, 4e-5), (True, 2e-4)])
def test_fast_gelu_keeps_to_its_stated_error_and_can_be_turned_off(tanh_form, error):
    x = np.linspace(-12, 12, 5001, dtype=np.float32)
    fast = check(lambda b, x: b.gelu(x, approximate=tanh_form), x, tolerance=error / 12)
    exact = check(lambda b, x: b.gelu(x, approximate=tanh_form), x, tolerance=2e-7, approximate=False)
    assert any("GELU" in note for note in fast.notes)
    assert not exact.notes


def test_random_operators_draw_different_numbers(path):
    def build(b, x):
        return [b.add(x, b.apply(op, [4000])[0]) for op in ("random_uniform", "random_uniform", "random_normal")]

    feed = {"x": np.zeros(1, np.float32)}
    assert any("same numbers" in note for note in write(path, build, feed).notes)
    first, second, normal = run_file(path, feed).values()
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.1
    assert 0 <= first.min() < first.max() < 1
    np.testing.assert_allclose([first.mean(), normal.mean(), normal.std()], [0.5, 0, 1], atol=0.06)
