"""The micro profile, on TensorFlow Lite Micro's own interpreter. tests/devices has the random graphs."""

import re

import numpy as np
import pytest
from devices.networks import NETWORKS
from support import Onnx, noise, single_op

import nnferry


def convert(m, folder, **options):
    report = nnferry.convert(m.save(folder / "m.onnx"), folder / "m.tflite", profile="micro", **options)
    return report.targets[0]


def check(m, folder, **options):
    """The verification gives the interpreter exactly the arena that the report names."""
    target = convert(m, folder, verify=True, data=m.feeds, **options)
    assert (target.verification.status, target.verification.runtime) == ("verified", "TensorFlow Lite Micro")
    return target


@pytest.mark.parametrize(("network", "mode"), [("image", "int8"), ("image", "w8"), ("text", None), ("speech", None)])
def test_networks(network, mode, tmp_path):
    m = NETWORKS[network]()
    check(m, tmp_path, quantize=mode, calibration=[m.feeds] if mode == "int8" else None)


def test_what_it_has_no_kernel_for_is_expanded(tmp_path):
    m = Onnx()
    x, n = m.input("x", noise(3, 5)), m.input("n", np.int32([[2**31 - 1, -(2**31) + 1], [-70001, 5]]))
    pixels = m.input("pixels", np.uint8([0, 127, 128, 255]))
    m.output(m.Pow(x, 5.0), m.Gelu(x), m.Atan(x), m.ReduceProd(x, [1]), *m.TopK(x, [2], outputs=2))
    m.output(m.Transpose(n), m.ReduceMax(n, [0]), m.Cast(m.Mul(m.Cast(pixels, to=1), 0.5), to=2))
    check(m, tmp_path)


def test_the_report_names_the_operators_and_an_arena_that_is_not_far_too_large(tmp_path):
    from tflite_micro.python.tflite_micro.runtime import Interpreter

    m = Onnx()
    x = m.Conv(m.input("x", noise(1, 3, 32, 32)), noise(8, 3, 3, 3))
    target = check(m.output(m.Softmax(m.MaxPool(x, kernel_shape=[2, 2]))), tmp_path)
    assert target.operators_to_register == ["AddConv2D", "AddMaxPool2D", "AddSoftmax", "AddTranspose"]
    with pytest.raises(RuntimeError, match="allocate"):
        Interpreter.from_file(target.path, arena_size=int(0.9 * target.arena_bytes))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda: single_op("Relu", noise(2, 3)), {"inputs": {"x0": ("N", 3)}}, "needs fixed sizes; pin x0"),
        (lambda: single_op("NonZero", noise(2, 3)), {}, "(?s)depends on the data: at NonZero_0.*--output"),
        (lambda: single_op("Relu", noise(2, dtype=np.float64)), {}, "no kernels for:\n  float64"),
    ],
)
def test_refusals(model, options, message, tmp_path):
    with pytest.raises(nnferry.UnsupportedError, match=message):
        convert(model(), tmp_path, **options)


@pytest.mark.parametrize(
    ("name", "identifier"),
    [("wake.cc", "wake"), ("2 kws-v1.0.CPP", "model_2_kws_v1_0"), ('*é"\n.c', "model"), ("int.cc", "int")],
)
def test_a_c_array_holds_the_file_under_a_valid_name(name, identifier, tmp_path):
    source = tmp_path / name
    convert(single_op("Relu", noise(2, 3)), tmp_path, c_array=source)
    content, text = (tmp_path / "m.tflite").read_bytes(), source.read_text("ascii")
    assert bytes.fromhex("".join(re.findall("0x(..),", text))) == content
    assert f"alignas(16) const unsigned char {identifier}_data[] = {{" in text
    assert f"const unsigned int {identifier}_size = {len(content)};" in text
    assert f"extern const unsigned char {identifier}_data[];" in source.with_suffix(".h").read_text("ascii")


@pytest.mark.parametrize(
    ("target", "array", "message"),
    [
        ("m.mnn", "m.cc", "exactly one .tflite"),
        ("m.tflite", "m.h", "must end in"),
        ("m.tflite", "no/m.cc", "no folder"),
    ],
)
def test_a_c_array_that_cannot_be_written_leaves_nothing(target, array, message, tmp_path):
    source = single_op("Relu", noise(2, 3)).save(tmp_path / "m.onnx")
    with pytest.raises(nnferry.Error, match=message):
        nnferry.convert(source, tmp_path / target, c_array=tmp_path / array)
    assert list(tmp_path.iterdir()) == [source]
