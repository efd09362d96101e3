import subprocess
import sys

import numpy as np
import pytest
from quantize.quantized_models import Converted, conv, litert_operators, mnn_convolutions, model_of, small_cnn
from support import TARGETS, Onnx, noise

import nnferry
from nnferry.backend.quant_support import Scheme
from nnferry.quantize.rounding import fit, rounded

# The largest share of the source's size, and the largest error.
LIMITS = {"fp16": (0.53, 1e-3), "w8": (0.33, 0.02), "w4": (0.2, 0.2)}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("mode", LIMITS)
def test_each_mode_is_small_close_and_costs_what_it_says(tmp_path, mode, target):
    done = Converted(model_of(small_cnn), tmp_path, target, quantize=mode, calibration=[{"x": noise(1, 64, 9, 9)}])
    assert done.share < LIMITS[mode][0]
    assert done.error() < LIMITS[mode][1]
    assert done.error() == pytest.approx(done.cost.error, rel=0.25)
    assert {layer.name.split()[0] for layer in done.cost.layers} == {"first", "depthwise", "pointwise", "head"}


def test_circle_takes_w8(tmp_path):
    done = Converted(model_of(small_cnn), tmp_path, "circle", quantize="w8")
    assert done.share < 0.3 and done.error() < 0.02


@pytest.mark.parametrize("bits", range(2, 9))
@pytest.mark.parametrize("options", [{}, {"symmetric": True, "block_size": 0}, {"block_size": 16}], ids=str)
def test_mnn_runs_every_width_in_low_memory_too(tmp_path, bits, options):
    done = Converted(
        model_of(small_cnn), tmp_path, "mnn", quantize=f"w{bits}", mixed_precision=False, **options,
        calibration=[{"x": noise(1, 64, 9, 9)}],
    )  # fmt: skip
    assert {table.quanParameter.aMaxOrBits for table, *_ in mnn_convolutions(done.path)} == {bits}
    assert done.error() == pytest.approx(done.cost.error, rel=0.01)
    assert done.error() < 4 / 2**bits
    assert done.error_in_low_memory() < 1.1 * done.error() + 0.02


def lookup(m, x):
    rows = m.Cast(m.Mul(m.Sigmoid(m.Reshape(m.Slice(x, [0], [1], [1]), [9, 9])), 499.0), to=7)
    return m.Gather(noise(500, 64), rows)


def sequence(m, x):
    return m.Reshape(x, [81, 1, 64])


LAYERS = {
    "grouped": lambda m, x: conv(m, x, 128, 64, group=2),
    "odd channels": lambda m, x: conv(m, m.Slice(x, [0], [45], [1]), 61, 45),
    "transposed": lambda m, x: m.ConvTranspose(x, noise(64, 48, 4, 4), noise(48), strides=[2, 2]),
    "1-D": lambda m, x: m.Conv(m.Reshape(x, [-1, 64, 81]), noise(96, 64, 5)),
    "3-D": lambda m, x: m.Conv(m.Reshape(x, [-1, 32, 2, 9, 9]), noise(96, 32, 2, 3, 3)),
    "linear": lambda m, x: m.MatMul(sequence(m, x), noise(64, 512)),
    "batched": lambda m, x: m.MatMul(x, noise(64, 9, 64)),
    "lstm": lambda m, x: m.LSTM(sequence(m, x), noise(1, 512, 64) / 8, noise(1, 512, 128) / 12, hidden_size=128),
    "embedding": lookup,
}


@pytest.mark.parametrize("target", ["mnn", "tflite"])
@pytest.mark.parametrize("mode", LIMITS)
@pytest.mark.parametrize("layer", LAYERS)
def test_every_kind_of_layer_stays_compressed(tmp_path, layer, mode, target):
    done = Converted(model_of(LAYERS[layer], declared=["N", 64, 9, 9]), tmp_path, target, quantize=mode)
    keeps_8_bits = mode == "w4" and layer in ("batched", "lstm")
    assert done.share < 0.05 + LIMITS["w8" if keeps_8_bits else mode][0]
    assert done.error() < LIMITS[mode][1]
    assert target != "mnn" or done.error_in_low_memory() < LIMITS[mode][1]


@pytest.mark.parametrize("mode", ["w2", "w3", "w6"])
def test_embeddings_of_other_widths(tmp_path, mode):
    model = model_of(lookup)
    done = Converted(model, tmp_path, "mnn", quantize=mode, calibration=[model.feeds])
    assert done.error() == pytest.approx(done.cost.error, rel=1e-3)
    assert done.share < {"w2": 0.15, "w3": 0.2, "w6": 0.32}[mode]


def test_litert_gets_weights_as_constants_even_when_they_are_rearranged(tmp_path):
    done = Converted(model_of(LAYERS["transposed"], declared=["N", 64, 9, 9]), tmp_path, "tflite", quantize="w8")
    operators = litert_operators(done.path)
    (stored,) = [outputs[0]["index"] for name, _, outputs in operators if name == "DEQUANTIZE"]
    assert [inputs[1]["index"] for name, inputs, _ in operators if "CONV" in name] == [stored]


@pytest.mark.parametrize("target", ["mnn", "tflite"])
@pytest.mark.parametrize("mode", [*LIMITS, "int8"])
@pytest.mark.parametrize("build", [small_cnn, lookup, LAYERS["transposed"]])
def test_external_weights(tmp_path, build, mode, target):
    inside = Converted(model_of(build), tmp_path, target, quantize=mode).error()
    assert Converted(model_of(build), tmp_path, target, quantize=mode, external_weights=True).error() == inside


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("size", [1e6, 1e-9])
def test_weights_beyond_float16_stay_float32(tmp_path, target, size):
    model = model_of(lambda m, x: m.Conv(conv(m, x, 64, 64), noise(8, 64, 1, 1) * np.float32(size), name="odd"))
    done = Converted(model, tmp_path, target, quantize="fp16")
    assert done.error() < 1e-3 and done.share < 0.55
    assert any("odd" in note and "float32" in note for note in done.target.notes)


@pytest.mark.parametrize("target", TARGETS)
def test_channels_of_zeros(tmp_path, target):
    weight = noise(32, 64, 1, 1) * (np.arange(32) % 2).reshape(-1, 1, 1, 1).astype(np.float32)
    for mode in ("w8", "w4", "int8"):
        done = Converted(model_of(lambda m, x: m.Conv(x, weight, noise(32) * 9)), tmp_path, target, quantize=mode)
        assert done.error() < (0.1 if mode == "w4" else 0.02)


def test_shared_weights_are_stored_once(tmp_path):
    def tied(m, x):
        weight = m.constant(noise(64, 64, 3, 3) / 24)
        return m.Conv(m.Relu(m.Conv(x, weight)), weight)

    for target in TARGETS:
        assert Converted(model_of(tied), tmp_path, target, quantize="w8").share < 0.3


def test_rounding_errors_cancel_within_kernels_and_channels():
    weights = noise(16, 32, 3, 3)
    fitted = fit(weights, Scheme(8))
    errors = rounded(weights, fitted) - weights / fitted.scale[:, :, None, None]
    assert np.abs(errors.sum(axis=(1, 2, 3))).max() < 1.01  # 17 or so when each is rounded alone
    assert np.abs(errors.sum(axis=(2, 3))).max() < 1.01
    assert np.sqrt(np.mean(errors**2)) < 0.32  # 0.29 when each is rounded alone


def test_four_bit_ranges_lose_less_than_the_full_range():
    weights = noise(8, 4096)
    scale = np.abs(weights).max(axis=1, keepdims=True) / 7
    full = np.linalg.norm(np.rint(weights / scale) * scale - weights) / np.linalg.norm(weights)
    assert fit(weights, Scheme(4)).error < 0.8 * full


@pytest.mark.parametrize(
    ("target", "options", "words"),
    [
        ("circle", {"quantize": "fp16"}, "onert cannot run fp16"),
        ("circle", {"quantize": "int8", "calibration": "x.npz"}, "use w8, or write .mnn"),
        ("tflite", {"quantize": "w3"}, "write .mnn"),
        ("tflite", {"quantize": "w8", "symmetric": False}, "only symmetric"),
        ("tflite", {"quantize": "w8", "block_size": 32}, "only with w4"),
        ("tflite", {"quantize": "w4", "profile": "gpu"}, "gpu profile"),
        ("mnn", {"quantize": "w9"}, "must be fp16"),
        ("mnn", {"quantize": "int8"}, "--calibration"),
        ("mnn", {"quantize": "w4", "block_size": 2}, "multiple of 16"),
        ("mnn", {"quantize": "w8", "integer_io": True}, "does not apply"),
        ("mnn", {"quantize": "w8", "max_error": -1}, "above 0"),
        ("mnn", {"keep_float": ["a"]}, "needs --quantize"),
    ],
)
def test_what_cannot_work_is_refused_before_the_source_is_opened(tmp_path, target, options, words):
    with pytest.raises(nnferry.Error, match=words):
        nnferry.convert(tmp_path / "absent.onnx", tmp_path / f"model.{target}", **options)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_memory_follows_the_largest_tensor(tmp_path):
    m = Onnx()
    x = m.input("x", noise(1, 1024))
    for layer in range(40):
        x = m.MatMul(x, np.roll(noise(1024, 1024) / 32, layer))
    source = m.output(x).save(tmp_path / "large.onnx")
    script = (
        "import nnferry, sys; nnferry.convert(sys.argv[1], sys.argv[2], quantize='w8');"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    peak = subprocess.run(
        [sys.executable, "-c", script, source, tmp_path / "large.mnn"], capture_output=True, check=True
    )
    assert int(peak.stdout) * 1024 < 0.7 * source.stat().st_size
