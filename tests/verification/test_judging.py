"""What counts as the same answer."""

import numpy as np
import pytest
from support import build_graph, noise

from nnferry.ir import INT8, Quantization, TensorType, Value
from nnferry.samples.metrics import Expected
from nnferry.verification import judge
from nnferry.verification.tolerances import is_saturated, tolerance_for

PARAMS = Quantization(np.array(0.1, np.float32), np.array(0))


def output_of(array, quant=None):
    return judge.Output("y", Value(TensorType(array.dtype, array.shape, quant)))


def check(got, want, quant=None):
    got, want = np.asarray(got), np.asarray(want)
    return judge.check_output(output_of(want, quant), got, want, 0.01)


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
        return judge.excuse_rounding(check(got, want), output_of(want), got, want, want, nudged).passed

    assert passes(flipped, [np.roll(flipped, 1)])
    assert not passes(flipped, [want])
    assert not passes(broken, [flipped])
    assert passes(1 - want, [1 - want]) is None


def test_an_evaluator_that_is_far_from_the_source_excuses_nothing():
    want = noise(100)
    assert not judge.excuse_rounding(check(-want, want), output_of(want), -want, want, -want, [-want + 1e-4]).passed


def boxes_and_scores():
    return np.concatenate([640 * np.abs(noise(1, 50, 4)), 1 / (1 + np.exp(noise(1, 50, 20)))], axis=2)


@pytest.mark.parametrize("arrange", [lambda a: a, lambda a: a.transpose(0, 2, 1), np.ravel, lambda a: a.T.ravel()])
def test_every_part_is_judged_at_its_own_scale(arrange):
    want, wrong = boxes_and_scores(), boxes_and_scores()
    wrong[..., 4:] *= 0.9
    assert check(arrange(want * 1.001), arrange(want)).passed
    assert not check(arrange(wrong), arrange(want)).passed


def test_the_loss_is_that_of_the_worst_part_but_dead_channels_are_no_part():
    want, wrong = boxes_and_scores(), boxes_and_scores()
    wrong[..., 4:] *= 0.5
    assert Expected(want).loss(wrong) == pytest.approx(0.5, abs=0.05)
    dead = noise(50, 20) * (np.arange(20) > 1) + 1e-9
    assert Expected(dead).loss(dead + 0.01 * noise(50, 20, seed=1)) < 0.02


def tolerance(build, approximates_gelu=True):
    return tolerance_for(build_graph(build, {"x": noise(1, 2, 4, 4)}), approximates_gelu=approximates_gelu)


def test_the_tolerance_widens_only_for_a_known_cause():
    assert tolerance(lambda b, x: b.relu(x)) == 1e-3
    assert tolerance(lambda b, x: b.gelu(x)) == 5e-3
    assert tolerance(lambda b, x: b.gelu(x), approximates_gelu=False) == 1e-3
    assert tolerance(lambda b, x: b.mul(x, b.dequantize(np.int8([1, 2, 3, 4]), params=PARAMS))) == 1e-3
    assert tolerance(lambda b, x: b.dequantize(b.quantize(x, params=PARAMS, dtype=INT8), params=PARAMS)) == 0.01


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
    verdict = judge.excuse_rounding(check(got, want), output_of(want), got, want, want, [nudged])
    assert verdict.passed is False
    assert "rounding alone moves the source's own" in verdict.remark
