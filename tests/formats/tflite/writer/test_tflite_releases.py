"""The release that a file needs, and the forms for an older one. tests/devices runs them on the old runtimes."""

import numpy as np
import pytest
from formats.tflite.writer.litert import Written, check
from support import Onnx, noise, single_op

import nnferry
from nnferry.formats.tflite.schema import SCHEMA
from nnferry.wire.flat_reader import read_root


def convert(m, folder, **options):
    (target,) = nnferry.convert(m.save(folder / "m.onnx"), folder / "m.tflite", **options).targets
    codes = read_root(SCHEMA, memoryview((folder / "m.tflite").read_bytes())).operator_codes
    return target, {code.builtin_code: code.version for code in codes}


def linear():
    return single_op("MatMul", noise(2, 128), constants=[noise(128, 64)])


@pytest.mark.parametrize(
    ("model", "options", "release"),
    [
        (linear, {}, "2.14"),
        (linear, {"quantize": "w4", "block_size": 0, "mixed_precision": False}, "2.18"),
        (linear, {"quantize": "w4", "mixed_precision": False}, "2.21"),
        (lambda: single_op("Pad", noise(2, 3) > 0, constants=[[0, 1, 0, 1]]), {}, "2.20"),
        (lambda: single_op("Mul", noise(2, 2, 2, 2, 2), noise(1, 2, 1, 2, 1)), {}, "2.18"),
        (lambda: single_op("Less", noise(2, 2, 2, 2, 2), noise(1, 2, 1, 2, 1)), {}, "2.23"),
        (lambda: single_op("BitwiseXor", np.arange(6).reshape(1, 2, 3, 1), np.int64([5])), {}, "2.23"),
        (lambda: single_op("Tile", np.int16([1, 2]), constants=[[3]]), {}, "2.23"),
    ],
)
def test_the_report_names_the_release_and_an_older_one_can_be_asked_for(model, options, release, tmp_path):
    assert convert(model(), tmp_path, **options)[0].oldest_runtime == release
    old, _ = convert(model(), tmp_path, oldest_runtime="2.14", verify=True, **options)
    assert (old.oldest_runtime, old.verification.status) == ("2.14", "verified")


def test_what_the_release_cannot_run_is_refused_by_node(tmp_path):
    with pytest.raises(nnferry.UnsupportedError, match=r"needs TFLite 2\.20: at Relu_0"):
        convert(single_op("Relu", noise(*[2] * 7)), tmp_path, oldest_runtime="2.18")


def test_blocks_get_a_version_that_releases_without_them_reject(tmp_path):
    assert convert(linear(), tmp_path, quantize="w4", mixed_precision=False)[1]["FULLY_CONNECTED"] == 14


@pytest.mark.parametrize(("scale", "version"), [(1.0, 2), (0.001, 3)])
def test_an_integer_product_that_scales_up_is_version_3(scale, version, tmp_path):
    m = Onnx()

    def rounded(x, step):
        return m.DequantizeLinear(m.QuantizeLinear(x, step, np.int8(0)), step, np.int8(0))

    x = rounded(m.input("x", noise(1, 4, 2, 2)), 0.05)
    y = m.Conv(x, m.DequantizeLinear(np.ones((4, 4, 1, 1), np.int8), 0.1, np.int8(0)))
    assert convert(m.output(rounded(m.Mul(x, rounded(y, 0.05)), scale)), tmp_path)[1]["MUL"] == version


def test_forms_that_old_releases_get_wrong_are_never_written():
    feed = {"x": noise(2, 3, 4, 6), "y": noise(2, 1, 4, 5)}
    assert check(lambda b, x, y: b.matmul(x, y, transpose_x=True), feed).codes == ["TRANSPOSE", "BATCH_MATMUL"]
    window = {"groups": 5, "strides": (3, 1), "dilations": (1, 1), "pads": (0, 1, 0, 1)}
    assert "PAD" in check(lambda b, x: b.conv(x, noise(5, 1, 1, 3), **window), {"x": noise(1, 5, 8, 12)}).codes
    assert Written(lambda b, x: b.value(noise(2)), {"x": noise(1)}).codes == ["CAST"]
