"""The interface, the signature, buffers, placeholder sizes and operator versions."""

import numpy as np
import pytest
from formats.tflite.writer.litert import Written, check, run
from support import noise

from nnferry.ops.control import branch

SAME = {"strides": (1, 1), "dilations": (1, 1), "pads": "same_upper"}


def test_tensors_and_signature_carry_the_names_in_order():
    feed = {"z/in:0": noise(2, 3), "a": np.int64([4, 5, 6])}
    written = check(lambda b, x, n: [b.neg(n), b.relu(x), x, b.relu(x), b.value([1.0])], feed, {"z/in:0": ("N", 3)})
    net = written.interpreter()
    inputs = [(d["name"], d["dtype"], d["shape_signature"].tolist()) for d in net.get_input_details()]
    assert inputs == [("z/in:0", np.float32, [-1, 3]), ("a", np.int64, [3])]
    assert [detail["name"] for detail in net.get_output_details()] == ["y0", "y1", "y2", "y3", "y4"]
    results = net.get_signature_runner("serving_default")(**feed)
    np.testing.assert_array_equal(results["y0"], [-4, -5, -6])
    np.testing.assert_array_equal(results["y2"], feed["z/in:0"])


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_other_floats_are_computed_in_float32_with_a_note(dtype):
    written = check(lambda b, x: b.sigmoid(b.add(x, 1)), {"x": noise(2, 3, dtype=dtype)}, tolerance=1e-3)
    assert any(dtype in note and "float32" in note for note in written.graph.notes)


def test_casts_alone_keep_their_precision():
    written = check(lambda b, x: b.cast(x, dtype=np.dtype("int64")), {"x": np.float64([2**40 + 1])})
    assert not written.graph.notes


def test_a_shared_constant_is_stored_once():
    def build(b, x, flag):
        weight = b.value(noise(64, 64, 1, 1))
        y = b.conv(b.relu(b.conv(x, weight, **SAME)), weight, **SAME)
        return branch(b, flag, lambda b: [b.conv(b.abs(y), weight, **SAME)], lambda b: [y])

    written = check(build, {"x": noise(1, 64, 2, 2), "flag": True})
    assert len(written.content) < 1.5 * 64 * 64 * 4


@pytest.mark.parametrize("external", [False, True])
def test_weights_are_aligned(external):
    weights = noise(33, 31), noise(17, 33)

    def build(b, x):
        return b.linear(b.tanh(b.linear(x, weights[0], noise(33))), weights[1])

    written = check(build, {"x": noise(2, 31)}, external_weights=external)
    starts = [written.content.index(weight.tobytes()) for weight in weights]
    assert [start % 16 for start in starts] == [0, 0]
    assert [buffer.offset for buffer in written.model.buffers if buffer.size] == (starts if external else [])


def test_the_same_graph_gives_the_same_bytes():
    def build(b, x):
        return [b.nonzero(x), b.conv(x, noise(2, 3, 3, 3), **SAME)]

    first, second = (Written(build, {"x": noise(1, 3, 4, 4)}, {"x": (None, 3, None, None)}) for _ in range(2))
    assert first.content == second.content


def test_placeholder_sizes_survive_strides_and_a_skip_connection():
    def build(b, x):
        y = b.max_pool(x, kernel=(8, 8), strides=(8, 8), dilations=(1, 1), pads=(0,) * 4)
        y = b.resize(y, [8 * size for size in y.shape[2:]], axes=(2, 3), mode="linear", coordinates="half_pixel")
        return b.concat(x, y, axis=1)

    net = check(build, {"x": noise(2, 1, 16, 24)}, {"x": ("N", 1, "H", "W")}).interpreter()
    assert net.get_input_details()[0]["shape"].tolist() == [1, 1, 8, 8]
    assert run(net, {"x": noise(1, 1, 8, 8)})[0].shape == (1, 2, 8, 8)


def test_placeholder_sizes_meet_a_size_that_the_weights_fix():
    written = check(lambda b, x: b.linear(x, noise(2, 37)), {"x": noise(3, 37)}, {"x": ("N", "F")})
    assert written.interpreter().get_input_details()[0]["shape"].tolist() == [1, 37]


@pytest.mark.parametrize(
    ("build", "x", "code", "version"),
    [
        (lambda b, x: b.conv(x, noise(4, 4, 1, 1), **SAME), noise(1, 4, 3, 3), "CONV_2D", 1),
        (lambda b, x: b.conv(x, noise(4, 2, 1, 1), groups=2, **SAME), noise(1, 4, 3, 3), "CONV_2D", 6),
        (lambda b, x: b.linear(x, noise(4, 3)), noise(2, 2, 3), "FULLY_CONNECTED", 5),
        (lambda b, x: b.add(x, 1), np.int64([1]), "ADD", 4),
        (lambda b, x: b.transpose(x, perm=range(4, -1, -1)), noise(2, 2, 2, 2, 2), "TRANSPOSE", 4),
    ],
)
def test_operator_versions(build, x, code, version):
    codes = check(build, {"x": x}).model.operator_codes
    assert [entry.version for entry in codes if entry.builtin_code == code] == [version]


@pytest.mark.parametrize(("op", "mean", "deviation"), [("random_uniform", 0.5, 12**-0.5), ("random_normal", 0, 1)])
def test_random_numbers_have_their_distribution(op, mean, deviation):
    feed = {"x": noise(100, 100)}
    written = Written(lambda b, x: b.apply(op, b.shape(x), seed=0), feed, {"x": ("N", 100)})
    (first,), (second,) = (run(written.interpreter(), feed) for _ in range(2))
    np.testing.assert_allclose([first.mean(), first.std()], [mean, deviation], atol=0.03)
    np.testing.assert_array_equal(first, second)
