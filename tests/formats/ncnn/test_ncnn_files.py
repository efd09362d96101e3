"""What an ncnn model's files hold, what the report says of them, and what is refused."""

import re

import numpy as np
import pytest
from devices.networks import NETWORKS, weights
from support import Onnx, assert_close, check_onnx, noise, run_file, single_op

import nnferry
from nnferry.formats.ncnn.param import read_lines


def convert(m, folder, **options):
    (report,) = nnferry.convert(m.save(folder / "m.onnx"), folder / "m.param", **options).targets
    return report, [line.type for line in read_lines(folder / "m.param")]


def image_model(shape=("N", 3, "H", "W"), name="x"):
    m = Onnx()
    return m, m.Conv(m.input(name, noise(2, 3, 8, 8), shape), weights(6, 3, 3, 3), noise(6), outputs=["y"])


def test_a_classifier_has_native_layers_with_fused_activations(tmp_path):
    report, layers = convert(NETWORKS["image"](), tmp_path, verify=True)
    assert report.verification.status == "verified" and not report.notes
    assert (report.oldest_runtime, report.side_files) == ("1.0.20240102", [str(tmp_path / "m.bin")])
    assert {"Convolution", "ConvolutionDepthWise", "Pooling", "InnerProduct"} <= set(layers)
    assert not {"Sigmoid", "HardSwish"} & set(layers)


def test_the_batch_axis_follows_from_the_layers_and_not_from_sizes(tmp_path):
    assert convert(single_op("Relu", noise(1, 3, 8, 8)), tmp_path)[0].batch_axes == {}
    m = Onnx()
    x = m.Transpose(m.input("x", noise(3, 8, 2, 8)), perm=[2, 0, 1, 3])
    m.output(m.Transpose(m.Conv(x, weights(4, 3, 1, 1)), perm=[1, 0, 2, 3], outputs=["y"]))
    report = check_onnx(m, targets="ncnn")["ncnn"]
    assert (report.targets[0].batch_axes, report.targets[0].oldest_runtime) == ({"x": 2, "y": 1}, "1.0.20261020")


def test_dynamic_sizes_stay_dynamic_and_say_what_they_need(tmp_path):
    m, y = image_model()
    m.output(m.Reshape(m.Softmax(m.Reshape(y, [0, 6, -1])), m.Shape(y)))
    feeds = [m.feeds, {"x": noise(1, 3, 5, 9)}]
    (report,) = check_onnx(m, feeds, "ncnn")["ncnn"].targets
    assert report.oldest_runtime >= "1.0.20250428"
    with pytest.raises(nnferry.UnsupportedError, match=r"which needs 1\.0\.202.*Reshape"):
        convert(m, tmp_path, oldest_runtime="1.0.20240820")


def test_an_older_release_gets_attention_in_plain_layers(tmp_path):
    m = Onnx(23)
    m.output(m.Attention(*(m.input(name, noise(1, 2, 5, 4, seed=ord(name))) for name in "qkv")))
    assert "SDPA" in convert(m, tmp_path, verify=True)[1]
    report, layers = convert(m, tmp_path, oldest_runtime="1.0.20240102", verify=True)
    assert "SDPA" not in layers and report.oldest_runtime == "1.0.20240102"


@pytest.mark.parametrize("name", ["an image\t1", "é" * 200])
def test_a_name_that_ncnn_cannot_hold_is_reported(tmp_path, name):
    m, y = image_model(name=name)
    report, _ = convert(m.output(y), tmp_path, verify=True)
    used = read_lines(tmp_path / "m.param")[0].tops[0]
    assert len(used.encode()) <= 255 and any(note.endswith(f"the file has {used}") for note in report.notes)


def test_every_refusal_comes_at_once_with_the_cut_that_works(tmp_path):
    m, y = image_model()
    rows = m.Reshape(y, [0, 6, -1])
    boxes = m.Transpose(m.Slice(rows, [0], [4], [1]), perm=[0, 2, 1], outputs=["boxes"])
    scores = m.Sigmoid(m.Slice(rows, [4], [6], [1]), outputs=["scores"])
    m.output(m.NonMaxSuppression(boxes, scores, [5], [0.5], name="suppress"), m.NonZero(scores, name="find"))
    with pytest.raises(nnferry.UnsupportedError, match=r"(?s)suppress.*find") as refusal:
        convert(m, tmp_path)
    assert not list(tmp_path.glob("m.[pb]*"))
    cut = re.findall(r"--output (\w+)", str(refusal.value))
    assert cut == ["boxes", "scores"]
    assert convert(m, tmp_path, outputs=cut, verify=True)[0].verification.status == "verified"


def test_verification_names_the_layer_whose_weights_are_wrong(tmp_path):
    m, y = image_model()
    convert(m.output(m.Tanh(m.Conv(m.Abs(y), weights(4, 6, 1, 1), name="second"))), tmp_path)
    data = bytearray((tmp_path / "m.bin").read_bytes())
    data[-8:] = np.float32([3, -3]).tobytes()
    (tmp_path / "m.bin").write_bytes(data)
    with pytest.raises(nnferry.VerificationError, match="second"):
        nnferry.verify(tmp_path / "m.onnx", tmp_path / "m.param")


def test_a_file_with_other_line_endings_verifies_and_a_damaged_one_is_named(tmp_path):
    m, y = image_model()
    convert(m.output(y), tmp_path)
    source, path = tmp_path / "m.onnx", tmp_path / "m.param"
    text = path.read_bytes()
    path.write_bytes(text.replace(b"\n", b"\r\n"))
    assert nnferry.verify(source, path).verified
    for damaged, cause in [
        (text[: text.index(b"Conv")], "truncated"),
        (text.replace(b" 1 1 ", b" 1 x "), "not a well-formed"),
        (re.sub(rb"\w+put0\S*", b"layer", text), "batch axes"),
    ]:
        path.write_bytes(damaged)
        with pytest.raises(nnferry.Error, match=cause):
            nnferry.verify(source, path)
    path.write_bytes(text)
    (tmp_path / "m.bin").unlink()
    with pytest.raises(nnferry.Error, match=r"m\.bin"):
        nnferry.verify(source, path)


def test_half_precision_is_checked(tmp_path):
    m = Onnx()
    m.output(m.Exp(m.Add(m.input("x", noise(4, 4)), 15.0), name="grow"))
    report, _ = convert(m, tmp_path, verify=True)
    assert any("half precision" in note and "grow" in note for note in report.notes)


@pytest.mark.parametrize(("mode", "share"), [("fp16", 0.52), ("w8", 0.33), ("int8", 0.29)])
def test_quantized_files_are_smaller_and_right(tmp_path, mode, share):
    m = Onnx()
    x = m.Relu(m.Conv(m.input("x", noise(1, 32, 6, 6)), weights(64, 32, 3, 3) * noise(64, 1, 1, 1), noise(64)))
    x = m.Conv(m.Conv(x, weights(64, 1, 3, 3), group=64), weights(64, 32, 3, 3), group=2, pads=[1] * 4)
    x = m.ConvTranspose(x, weights(64, 16, 2, 2), noise(16), strides=[2, 2])
    m.output(m.Add(m.MatMul(m.Reshape(x, [4, 64]), weights(256, 64).T), noise(256)))
    whole = convert(m, tmp_path)[0].bytes
    options = {"calibration": [m.feeds]} if mode == "int8" else {}
    report, _ = convert(m, tmp_path, quantize=mode, verify=True, **options)
    assert report.verification.status == "verified" and report.bytes < share * whole and not report.notes
    assert_close(run_file(tmp_path / "m.param", m.feeds), run_file(tmp_path / "m.onnx", m.feeds), 0.06)
    if mode == "int8":
        scale_terms = [line.settings.get(8) for line in read_lines(tmp_path / "m.param") if "Convolution" in line.type]
        assert scale_terms == ["101", "1", None]


@pytest.mark.parametrize("network", ["text", "speech"])
def test_tables_and_recurrent_layers_keep_8_bits(tmp_path, network):
    whole = convert(NETWORKS[network](), tmp_path)[0].bytes
    report, layers = convert(NETWORKS[network](), tmp_path, quantize="w8", verify=True)
    assert report.verification.status == "verified" and report.bytes < whole
    assert {"Embed", "LSTM"} & set(layers)


def test_activations_with_a_zero_point_are_rounded_in_float(tmp_path):
    m = Onnx()
    x = m.DequantizeLinear(m.QuantizeLinear(m.input("x", noise(1, 3, 6, 6)), 0.03, np.uint8(90)), 0.03, np.uint8(90))
    integers = (40 * noise(4, 3, 3, 3)).astype(np.int8)
    m.output(m.Conv(x, m.DequantizeLinear(integers, np.float32([0.01, 0.02, 0.03, 0.04]), axis=0), name="layer"))
    (report,) = check_onnx(m, targets="ncnn", tolerance=0.02)["ncnn"].targets
    assert any("layer (Conv) in float" in note for note in report.notes)


@pytest.mark.parametrize("options", [{"quantize": "w4"}, {"quantize": "w8", "block_size": 32}])
def test_other_encodings_are_refused(tmp_path, options):
    with pytest.raises(nnferry.UnsupportedError, match="ncnn"):
        convert(NETWORKS["image"](), tmp_path, **options)


def test_a_fixed_tensor_padded_by_a_dynamic_amount():
    m = Onnx()
    x, fixed = m.input("x", noise(3), ["N"]), m.input("fixed", noise(2))
    m.output(m.Pad(fixed, m.Concat([0], m.Shape(x), axis=0)), m.Neg(x))
    check_onnx(m, targets="ncnn")
