"""Scaling, fitted ranges, error feedback and the sharing out of bits, on models that are not decoders."""

import numpy as np
import pytest
from quantize.quantized_models import Converted, conv, model_of, relative_error, small_cnn, unfused_answer
from support import TARGETS, build_graph, noise, run_file

import nnferry
from nnferry.backend.quant_support import Scheme
from nnferry.ir.evaluate import evaluate_graph
from nnferry.quantize.tuning.equalize import equalize
from nnferry.quantize.tuning.gradients import carry_back
from nnferry.quantize.tuning.least_squares import fit_blocks
from nnferry.quantize.tuning.sensitivity import measure
from nnferry.wire.bits import pack_high_first

GRAPHS = {
    "linear": lambda b, x: b.gelu(b.linear(x, noise(5, 6), noise(5))),
    "attention": lambda b, x: b.matmul(b.softmax(b.matmul(x, x, transpose_y=True), axis=3), x),
    "norm": lambda b, x: b.mul(b.rms_norm(x, noise(6), axes=[-1], epsilon=1e-5), b.silu(x)),
    "conv": lambda b, x: b.conv(
        x, noise(4, 1, 3, 2), noise(4), strides=(2, 3), dilations=(1, 2), pads=(1, 0, 0, 1), groups=2
    ),
    "moves": lambda b, x: b.concat(b.gather(x, [1, 1, 0], axis=1), b.transpose(x, perm=(0, 1, 3, 2)), axis=1),
    "broadcast": lambda b, x: b.div(x, b.add(b.reduce_mean(b.mul(x, x), axes=[2]), 1)),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_gradients_agree_with_differences(name):
    x, step, arrays = noise(1, 2, 6, 6), noise(1, 2, 6, 6, seed=1) / 1000, {}
    graph = build_graph(GRAPHS[name], {"x": x})
    (y,) = evaluate_graph(graph, [x], arrays.__setitem__)
    gradients = {graph.outputs[0]: (direction := noise(*y.shape, seed=2))}
    for node in reversed(graph):
        carry_back(node, arrays, gradients, arrays)
    (above,), (below,) = (evaluate_graph(graph, [x + sign * step]) for sign in (1, -1))
    assert (gradients[graph.inputs[0]] * step).sum() == pytest.approx(((above - below) * direction).sum() / 2, rel=0.02)


def test_scaling_changes_the_weights_and_not_the_model():
    def build(b, x):
        x = b.rms_norm(x, np.exp(noise(32)), axes=[-1], epsilon=1e-5)
        return b.linear(b.relu(b.linear(x, noise(48, 32), noise(48))), noise(8, 48))

    graph = build_graph(build, feeds := {"x": noise(20, 32)})
    layers, (before,) = [node for node in graph if node.op == "linear"], evaluate_graph(graph, [feeds["x"]])
    equalize(graph, measure(graph, layers, [feeds], False, lambda *_: None))
    assert not any(np.allclose(layer.input(1).array(), noise(*layer.input(1).shape)) for layer in layers)
    assert relative_error(evaluate_graph(graph, [feeds["x"]])[0], before) < 1e-5


def half_quadratic(blocks, bits):
    """HQQ as Badri and Shaji give it: min-max scales, and zero points moved to lower the errors' 0.7-norm."""
    least, top = blocks.min(1, keepdims=True), 2**bits - 1
    scale = np.ptp(blocks, axis=1, keepdims=True) / top
    zero, strength = -least / scale, 10.0
    for _ in range(20):
        integers = np.rint(blocks / scale + zero).clip(0, top)
        error = blocks - (integers - zero) * scale
        shrunk = np.sign(error) * (np.abs(error) - (np.abs(error) + 1e-12) ** -0.3 / strength).clip(0)
        zero, strength = (integers - (blocks - shrunk) / scale).mean(1, keepdims=True), strength * 1.01
    return (np.rint(blocks / scale + zero).clip(0, top) - zero) * scale


@pytest.mark.parametrize("bits", [2, 3, 4])
@pytest.mark.parametrize("freedom", [4, 100], ids=["long tails", "normal"])
def test_fitted_ranges_lose_less_than_hqq(bits, freedom):
    blocks = np.random.default_rng(0).standard_t(freedom, (4, 64, 200)).astype(np.float32) / 30
    scheme = Scheme(bits, 0, 64, False, half_scales=True, has_offsets=True)
    scale, zero = fit_blocks(blocks, np.full((4, 1, 64), 1 / 64, np.float32), scheme)
    ours = (np.rint(blocks / scale + zero).clip(*scheme.limits) - zero) * scale
    assert relative_error(ours, blocks) < relative_error(half_quadratic(blocks, bits), blocks)


@pytest.mark.parametrize("target", TARGETS)
def test_fitted_ranges_need_no_data(tmp_path, target):
    errors = [
        Converted(model_of(small_cnn), tmp_path, target, quantize="w4", mixed_precision=False, ranges=ranges).error()
        for ranges in ("minmax", "fitted")
    ]
    assert errors[1] < errors[0]


def correlated(count, seed):
    """Channels that move together, and some far louder than others, as real activations are."""
    mixed = np.einsum("nkhw,kc->nchw", noise(count, 12, 9, 9, seed=seed), noise(12, 64)) / 3
    return (mixed + noise(count, 64, 9, 9, seed=seed) / 10) * np.exp(noise(64, 1, 1) / 2)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("ranges", "later_verdict"), [("minmax", "verified"), ("fitted", "not verified")])
def test_calibration_lowers_the_error_on_other_inputs(tmp_path, target, ranges, later_verdict):
    model = model_of(lambda m, x: conv(m, m.Relu(conv(m, x, 64, 64)), 64, 64, 1), declared=["N", 64, 9, 9])
    source, path, feeds = model.save(tmp_path / "m.onnx"), tmp_path / f"o.{target}", {"x": correlated(4, 1)}
    errors = []
    for calibration in (None, [{"x": x[None]} for x in correlated(24, 2)]):
        options = {"quantize": "w4", "mixed_precision": False, "calibration": calibration, "verify": bool(calibration)}
        nnferry.convert(source, path, ranges=ranges, **options)
        errors.append(relative_error(run_file(path, feeds)["y"], unfused_answer(source, feeds)))
    assert errors[1] < errors[0] * 2 / 3
    assert nnferry.verify(source, path, data=[feeds]).targets[0].verification.status == later_verdict


def test_spare_bits_go_to_the_layer_that_matters(tmp_path):
    def build(m, x):
        parts = [m.Mul(conv(m, x, 64, 64, seed=index, name=f"c{index}"), m.Mul(m.Cos(x), 30.0 if index == 5 else 1.0))
                 for index in range(12)]  # fmt: skip
        return m.Sum(*parts)

    model = model_of(build)
    done = Converted(model, tmp_path, "mnn", quantize="w4", calibration=[model.feeds])
    assert [layer.name.split()[0] for layer in done.cost.layers if layer.bits == 8] == ["c5"]


@pytest.mark.parametrize("bits", range(1, 9))
def test_narrow_integers_are_packed_from_the_highest_bit(bits):
    codes = np.random.default_rng(bits).integers(0, 2**bits, 43, np.uint8)
    expected = np.packbits(np.unpackbits(codes[:, None], axis=1)[:, 8 - bits :])
    assert bytes(pack_high_first(codes, bits)) == bytes(expected)
