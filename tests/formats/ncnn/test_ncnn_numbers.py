"""Integers, masks and special values, which ncnn holds as floats; and the faults of its layers that are avoided."""

import numpy as np
import pytest
from support import Onnx, build_graph, check_graph, check_onnx, noise, single_op, write_graph

import nnferry
from nnferry.formats.ncnn.param import read_lines
from nnferry.ir import FLOAT32, INT32, INT64
from nnferry.options import WriteOptions

SPECIAL = np.float32([0, 1, -2.5, np.inf, -np.inf, np.nan])


@pytest.mark.parametrize("op", ["div", "floor_div", "mod", "fmod", "mul", "sub"])
def test_narrow_integers_are_exact_and_wrap_around(op):
    x, y = np.meshgrid(np.arange(-127, 128, dtype=np.int8), np.int8([-128, -7, -1, 1, 3, 127]))
    check_graph(lambda b, x, y: b.apply(op, x, y), {"x": x, "y": y}, "ncnn")


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda b, x: b.add(x, 1), "an output of integers"),
        (lambda b, x: b.cast(b.mod(x, 7), dtype=FLOAT32), "a division"),
        (lambda b, x: b.equal(x, b.reduce_max(x, axes=[0])), "a comparison"),
        (lambda b, x: b.cast(b.cast(x, dtype=np.dtype("int8")), dtype=FLOAT32), "wrap-around"),
    ],
)
def test_integers_that_floats_may_not_hold_are_refused(build, reason):
    with pytest.raises(nnferry.UnsupportedError, match=reason):
        check_graph(build, {"x": np.int32([1, 2**24 + 1])}, "ncnn")


def test_a_sum_of_an_unbounded_input_is_noted_but_a_mask_is_not():
    feeds = {"mask": np.int64([[1, 1, 0]])}
    (graph,) = check_graph(lambda b, x: b.cast(b.cumsum(x, axis=1), dtype=FLOAT32), feeds, "ncnn").values()
    assert any("from mask must stay within 2^24" in note for note in graph.notes)
    (graph,) = check_graph(lambda b, x: b.cast(b.equal(x, 0), dtype=INT64), feeds, "ncnn").values()
    assert not any("2^24" in note for note in graph.notes)


def test_layers_on_integers_keep_float32_and_get_it(tmp_path):
    graph = build_graph(lambda b, x: b.add(b.cast(b.tanh(x), dtype=np.dtype("int8")), 1), {"x": noise(4)})
    write_graph(graph, tmp_path / "m.param", WriteOptions())
    layers = [(line.type, 31 in line.settings) for line in read_lines(tmp_path / "m.param")]
    assert layers[:4] == [("Input", False), ("TanH", False), ("DeepCopy", False), ("UnaryOp", True)]


def test_a_small_table_takes_negative_indices_and_a_large_one_says_that_it_does_not():
    for rows, indices in ((9, [[-1, 3, -9]]), (9000, [[8999, 0, 2049]])):
        m = Onnx()
        m.output(m.Gather(noise(rows, 8), m.input("ids", np.int64(indices))))
        (report,) = check_onnx(m, targets="ncnn")["ncnn"].targets
        assert any("must not be negative" in note for note in report.notes) == (rows > 9)


@pytest.mark.parametrize("op", ["equal", "not_equal", "less", "greater_equal"])
def test_comparisons_of_infinities_and_nan(op):
    check_graph(lambda b, x, y: b.apply(op, x, y), {"x": SPECIAL[:, None], "y": SPECIAL}, "ncnn")


def test_the_side_that_is_not_chosen_does_not_leak():
    feeds = {"flag": np.array([True, False]).reshape(2, 1, 1), "x": SPECIAL[:, None], "y": SPECIAL}
    check_graph(lambda b, *operands: b.where(*operands), feeds, "ncnn")
    check_graph(lambda b, flag, x, y: b.where(flag, -np.inf, y), feeds, "ncnn")


def test_a_whole_quotient_is_not_rounded_down():
    divisors = np.arange(1, 200, dtype=np.float32)
    feeds = {"x": divisors * divisors[:, None], "y": divisors}
    check_graph(lambda b, x, y: b.cast(b.floor_div(x, y), dtype=INT32), feeds, "ncnn")


def test_the_remainder_of_an_infinite_divisor():
    x, y = np.float32([-3, 3, -1, 1, np.inf, 5]), np.float32([np.inf, np.inf, -np.inf, -np.inf, 2, 2])
    check_graph(lambda b, x, y: b.mod(x, y), {"x": x, "y": y}, "ncnn")


def test_settings_keep_their_digits():
    for number in (0.0009765625, 1234567.125, np.finfo(np.float32).max, 1e-30):
        check_onnx(single_op("Max", np.float32([0, -1]), constants=[np.float32(number)]), targets="ncnn", tolerance=0)


def test_a_reshape_of_packed_channels_to_another_rank():
    feeds = [{"x": np.arange(2 * channels, dtype=np.int8).reshape(2, channels, 1, 1, 1)} for channels in (4, 3, 16)]
    check_graph(lambda b, x: b.cast(x, dtype=FLOAT32), feeds, "ncnn", shapes={"x": (2, "c", 1, 1, 1)})


def test_the_steps_of_an_unrolled_loop_share_their_weights():
    m = Onnx()
    recurrence = noise(1, 192, 64, seed=1) / 8
    m.output(m.GRU(m.input("x", noise(20, 1, 4)), noise(1, 192, 4), recurrence, hidden_size=64))
    assert check_onnx(m, targets="ncnn")["ncnn"].targets[0].bytes < 2 * recurrence.nbytes
