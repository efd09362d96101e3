"""What counts as the same answer."""

import numpy as np
import pytest
from support import build_graph, noise

from nnferry.formats import format_named
from nnferry.ir import INT8, Quantization, TensorType, Value
from nnferry.verification import judge
from nnferry.verification.tolerances import is_saturated, tolerance_for

PARAMS = Quantization(np.array(0.1, np.float32), np.array(0))


def value_of(array, quant=None):
    return Value(TensorType(array.dtype, array.shape, quant))


def check(got, want, quant=None):
    got, want = np.asarray(got), np.asarray(want)
    return judge.check_output("y", value_of(want, quant), got, want, 0.01)


@pytest.mark.parametrize(
    ("got", "want", "passed"),
    [
        ([100.5, 0.5], [100.0, 0.0], True),
        ([102.0, 0.0], [100.0, 0.0], False),
        ([0.0, 0.0], [1e-5, -1e-5], False),
        ([np.nan, 1.0], [1.0, 1.0], False),
        ([-np.inf, 1.0], [-np.inf, 1.0], True),
        ([np.inf, 1.0], [-np.inf, 1.0], False),
        ([-np.inf, 2.0], [-3e38, 1.0], False),
        ([0.0, 1.0], [np.nan, 1.0], True),
        ([0.0], [np.nan], None),
        ([[1.0]], [1.0], False),
        ([1], [1.0], False),
        ([1000, 7], [1001, 7], False),
        ([1, 0], [True, False], True),
    ],
)
def test_verdicts(got, want, passed):
    assert check(got, want).passed is passed


def test_a_quantized_output_may_be_a_step_off_but_other_bytes_may_not():
    got, want = np.int8([10, 127]), np.int8([11, 127])
    assert check(got, want, PARAMS).passed
    assert not check(got, want).passed
    assert not check(-got, want, PARAMS).passed


def test_a_near_tie_is_excused_but_a_wider_difference_is_not():
    want = np.zeros(1000, np.int64)
    flipped, broken = want.copy(), want.copy()
    flipped[3], broken[:50] = 1, 1

    def passes(got, nudged):
        return judge.excuse_rounding(check(got, want), value_of(want), got, want, nudged).passed

    assert passes(flipped, [np.roll(flipped, 1)])
    assert not passes(flipped, [want])
    assert not passes(broken, [flipped])
    assert passes(1 - want, [1 - want]) is None


def tolerance(build, target, compression=None, approximate=True):
    graph = build_graph(build, {"x": noise(1, 2, 4, 4)})
    return tolerance_for(graph, format_named("onnx"), format_named(target), compression, approximate)


def conv(b, x):
    return b.conv(x, noise(2, 2, 1, 1), strides=(1, 1), dilations=(1, 1), pads=(0, 0, 0, 0))


def test_the_tolerance_widens_only_for_a_known_cause():
    assert tolerance(conv, "tflite") == tolerance(conv, "mnn") == 1e-3
    assert tolerance(lambda b, x: b.gelu(x), "mnn") == 5e-3
    assert tolerance(lambda b, x: b.gelu(x), "mnn", approximate=False) == 1e-3
    assert tolerance(conv, "tflite", "fp16") < tolerance(conv, "tflite", "w8") < tolerance(conv, "tflite", "w4")

    def quantized(b, x):
        return b.dequantize(b.quantize(x, params=PARAMS, dtype=INT8), params=PARAMS)

    assert tolerance(quantized, "tflite") == 0.01
    assert tolerance(lambda b, x: conv(b, quantized(b, x)), "tflite") == 0.15


@pytest.mark.parametrize(
    ("op", "numbers", "saturated"),
    [
        ("sigmoid", [0, 1, 0.9999], True),
        ("sigmoid", [0, 1, 0.7], False),
        ("sigmoid", [0.001, 0.002, 0.0015], False),
        ("relu", [0, 1, 1], False),
        ("relu", [0, 0, 0], True),
    ],
)
def test_saturation(op, numbers, saturated):
    graph = build_graph(lambda b, x: b.reshape(b.apply(op, x)[0], [3]), {"x": noise(1, 3)})
    assert is_saturated(np.float32(numbers), graph.outputs[0]) is saturated


def test_a_failure_says_when_the_source_itself_is_unstable():
    want = noise(100)
    got, nudged = -want, want + 0.2 * noise(100, seed=1)
    verdict = judge.excuse_rounding(check(got, want), value_of(want), got, want, [nudged])
    assert verdict.passed is False
    assert "rounding alone moves the source's own" in verdict.remark
