"""The forms that ARM, half precision, the Session API and older releases need. tests/devices runs them there."""

import numpy as np
import pytest
from devices.fleet import Device
from devices.networks import NETWORKS
from formats.mnn.writer.mnn_files import check, conv, operators, read_net, write
from support import Onnx, assert_close, noise, op_names, run_file, single_op

import nnferry
from nnferry.backend.half.limits import LARGEST
from nnferry.ops.control import branch


def convert(m, folder, **options):
    return nnferry.convert(m.save(folder / "m.onnx"), folder / "m.mnn", **options).targets[0]


def tables(path, kind):
    return [op.main for op in read_net(path).oplists if op.type == kind]


def constants(graph):
    return [x.array() for node in graph for x in node.operands if x.is_constant and x.is_float]


def test_an_integer_classifier_is_padded_past_the_i8mm_fault_and_still_verifies(tmp_path):
    m = NETWORKS["image"]()
    convert(m, tmp_path, quantize="int8", calibration=[m.feeds], mixed_precision=False)
    layers = tables(tmp_path / "m.mnn", "Convolution")
    assert [layer.common.outputCount for layer in layers][-1] == 16
    assert all(layer.quanParameter.scaleIn and layer.symmetricQuan for layer in layers)  # or 3.0 crashes
    report = nnferry.verify(tmp_path / "m.onnx", tmp_path / "m.mnn", data=m.feeds)
    assert (report.verified, report.targets[0].verification.warnings) == (True, [])


@pytest.mark.parametrize("window", [{"strides": [2, 2]}, {"pads": [1] * 4}])
def test_blocks_are_right_on_one_pixel_in_low_memory_mode(window, tmp_path):
    side = 3 if "pads" in window else 1
    m = single_op(
        "Conv",
        np.float32([0, 3]).repeat(32).reshape(1, 64, 1, 1) + noise(1, 64, 1, 1),
        constants=[noise(16, 64, side, side)],
        **window,
    )
    path = convert(m, tmp_path, quantize="w4", block_size=32, mixed_precision=False).path
    want = run_file(path, m.feeds)
    (got,), _ = Device("mnn", "", "mnn_module", low_memory=True).run(path, [m.feeds], want)
    assert_close(got, want, 0.03)


def test_a_branch_gets_a_note_on_half_precision(tmp_path):
    def build(b, x, flag):
        return branch(b, flag, lambda b: [b.neg(x)], lambda b: [b.abs(x)])

    graph = check(build, noise(3), np.array(True))
    assert any("precision=low" in note and "an earlier run" in note for note in graph.notes)


def test_uneven_padding_is_written_in_both_ways(tmp_path):
    convert(single_op("MaxPool", noise(1, 4, 8, 8), kernel_shape=[3, 3], pads=[1, 2, 0, 0]), tmp_path)
    assert {(pool.padY, pool.padX, *pool.pads) for pool in tables(tmp_path / "m.mnn", "Pooling")} == {
        (1, 2, 1, 2, 0, 0)
    }


@pytest.mark.parametrize(("side", "kind"), [(7, "Pooling"), (28, "Reduction")])
def test_a_long_mean_is_summed_in_float32(side, kind, tmp_path):
    feed = {"x": noise(1, 4, side, side)}
    write(tmp_path / "m.mnn", lambda b, x: b.reduce_mean(conv(b, x, noise(4, 4, 3, 3)), axes=[2, 3]), feed)
    assert {"Pooling", "Reduction"}.intersection(operators(tmp_path / "m.mnn")) == {kind}


def test_top_k_settles_its_ties_on_values_that_no_transpose_has_rounded():
    graph = check(lambda b, x: b.emit("top_k", x, 3, axis=0), noise(5, 4))
    first = next(node for node in graph if node.op == "top_k_any_ties")
    assert "not_equal" in {user.op for user in first.input(0).users}


def test_a_norm_scales_before_it_squares():
    graph = check(lambda b, x: b.sqrt(b.reduce_sum(b.square(x), axes=[1])), 1000 * noise(2, 8))
    assert op_names(graph).index("div") < op_names(graph).index("square")


@pytest.mark.parametrize("mask", [[1, 1, 0, 0], [0, 0, 0, 0]])
def test_a_mask_stays_within_half_precision_and_means_the_same(mask):
    def build(b, scores, mask):
        return b.softmax(b.add(scores, b.mul(b.sub(1, mask), np.finfo(np.float32).min)), axis=1)

    graph = check(build, noise(3, 4), np.float32([mask]))
    assert max(np.abs(array).max() for array in constants(graph)) < LARGEST
    assert not graph.notes


def test_a_constant_that_half_precision_cannot_hold_gets_a_note_without_verification(tmp_path):
    (note,) = convert(single_op("Mul", noise(3), constants=[1e6]), tmp_path).notes
    assert "precision=low: Mul_0 (Mul) has the constant 1e+06" in note


@pytest.mark.parametrize("network", NETWORKS)
def test_an_ordinary_network_gets_no_warning(network, tmp_path):
    assert not any(
        "precision=low" in note or "Module API" in note for note in convert(NETWORKS[network](), tmp_path).notes
    )


def test_what_a_session_cannot_run_gets_a_note(tmp_path):
    assert any(
        "Module API" in note and "NonZero_0" in note for note in convert(single_op("NonZero", noise(3)), tmp_path).notes
    )


def test_an_input_that_is_an_output_too_gets_a_note_on_sessions(tmp_path):
    m = Onnx()
    m.output(m.Relu(m.input("x", noise(3))), m.input("state", noise(2)))
    (note,) = convert(m, tmp_path).notes
    assert "Module API" in note and "state is an output too" in note


def test_a_session_is_offered_an_unused_input(tmp_path):
    import MNN

    write(tmp_path / "m.mnn", lambda b, x, unused: b.relu(x), {"x": noise(3), "unused": noise(2)})
    net = MNN.Interpreter(str(tmp_path / "m.mnn"))
    assert set(net.getSessionInputAll(net.createSession())) == {"x", "unused"}


def test_the_report_names_the_release_and_an_older_one_can_be_asked_for(tmp_path):
    assert convert(NETWORKS["image"](), tmp_path).oldest_runtime == "3.0"
    assert convert(NETWORKS["speech"](), tmp_path).oldest_runtime == "3.4"
    old = convert(NETWORKS["speech"](), tmp_path, oldest_runtime="3.2", verify=True)
    assert (old.oldest_runtime, old.verification.status) == ("3.0", "verified")
    assert "RNNSequenceGRU" not in operators(tmp_path / "m.mnn")


@pytest.mark.parametrize(("zero_point", "needed"), [(128, "3.0"), (120, "3.4")])
def test_older_releases_get_no_integer_layer_whose_weights_have_a_zero_point(zero_point, needed, tmp_path):
    def levels(*shape):
        return np.random.default_rng(0).integers(64, 192, shape, np.uint8)

    x_params, w_params, y_params = [0.06, np.uint8(120)], [0.001, np.uint8(zero_point)], [0.02, np.uint8(100)]
    m = single_op("QLinearConv", levels(1, 8, 4, 4), constants=[*x_params, levels(8, 8, 3, 3), *w_params, *y_params])
    assert convert(m, tmp_path).oldest_runtime == needed
    old = convert(m, tmp_path, oldest_runtime="3.2", verify=True)
    assert (old.oldest_runtime, old.verification.status) == ("3.0", "verified")
    (layer,) = tables(tmp_path / "m.mnn", "Convolution")
    assert bool(layer.quanParameter.scaleIn) == (needed == "3.0")


@pytest.mark.parametrize("release", ["2.9", "2.14", "3", 3.2, "3.x"])
def test_a_release_that_is_not_one_of_mnns_is_refused(release, tmp_path):
    with pytest.raises(nnferry.UsageError, match="release"):
        convert(single_op("Relu", noise(3)), tmp_path, oldest_runtime=release)
