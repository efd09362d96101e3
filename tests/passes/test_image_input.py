"""Files that take a camera's pixels."""

import numpy as np
import pytest
from PIL import Image
from quantize.quantized_models import litert_operators, relative_error
from support import TARGETS, Onnx, assert_close, noise, run_file

import nnferry

MEAN, SCALE = np.float32([124, 116, 104]), 1 / np.float32([58, 57, 59])
NORMALIZED = {"image_mean": MEAN, "image_scale": SCALE}
RGBA = np.random.default_rng(0).integers(0, 256, (1, 10, 12, 4), np.uint8)
CAMERAS = {"rgb": RGBA[..., :3], "bgr": RGBA[..., 2::-1], "rgba": RGBA, "gray": RGBA[..., :1]}


def picture_model(folder, channels=3, pads=1):
    m = Onnx()
    x = m.input("x", noise(1, channels, 10, 12))
    y = m.Conv(m.Relu(m.Conv(x, noise(8, channels, 3, 3) / 5, noise(8), pads=[pads] * 4)), noise(8, 8, 1, 1))
    return m.output(m.Identity(y, outputs=["y"])).save(folder / "m.onnx")


def answer(source, pixels, mean=MEAN, scale=SCALE):
    return run_file(source, {"x": ((pixels - mean) * scale).astype(np.float32).transpose(0, 3, 1, 2)})["y"]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("camera", CAMERAS)
@pytest.mark.parametrize("pads", [0, 1])
def test_each_order(tmp_path, target, camera, pads):
    source, path = picture_model(tmp_path, pads=pads), tmp_path / f"o.{target}"
    report = nnferry.convert(source, path, image_input=camera, **NORMALIZED)
    assert (report.inputs[0].dtype, report.inputs[0].shape) == ("uint8", CAMERAS[camera].shape)
    seen = CAMERAS["gray" if camera == "gray" else "rgb"]
    assert_close(run_file(path, {"x": CAMERAS[camera].copy()})["y"], answer(source, seen), 1e-5)


@pytest.mark.parametrize("camera", ["bgr", "rgba"])
@pytest.mark.parametrize(("pads", "before"), [(0, ["CAST"]), (1, ["CAST", "ADD"])])
def test_all_is_folded_but_the_mean_before_padding(tmp_path, camera, pads, before):
    nnferry.convert(picture_model(tmp_path, pads=pads), tmp_path / "o.tflite", image_input=camera, **NORMALIZED)
    assert [name for name, *_ in litert_operators(tmp_path / "o.tflite")] == [
        *before,
        "CONV_2D",
        "CONV_2D",
        "TRANSPOSE",
    ]


def test_a_model_of_bgr_and_one_of_brightness(tmp_path):
    source, path = picture_model(tmp_path), tmp_path / "o.mnn"
    nnferry.convert(source, path, image_input="rgba", image_order="bgr", **NORMALIZED)
    assert_close(run_file(path, {"x": RGBA})["y"], answer(source, CAMERAS["bgr"]), 1e-5)
    source = picture_model(tmp_path, channels=1)
    nnferry.convert(source, path, image_input="bgr", image_scale=1 / 255)
    brightness = CAMERAS["rgb"] @ np.float32([[0.299], [0.587], [0.114]])
    assert_close(run_file(path, {"x": CAMERAS["bgr"].copy()})["y"], answer(source, brightness, 0, 1 / 255), 1e-5)


@pytest.mark.parametrize("target", ["mnn", "tflite"])
def test_int8_is_calibrated_and_verified_on_pictures(tmp_path, target):
    source, path = picture_model(tmp_path), tmp_path / f"o.{target}"
    (pictures := tmp_path / "pictures").mkdir()
    Image.fromarray(CAMERAS["rgb"][0]).save(pictures / "a.png")
    report = nnferry.convert(
        source, path, image_input="bgr", quantize="int8", calibration=pictures, verify=True, **NORMALIZED
    )
    assert report.verified and report.targets[0].compression.integer_layers == 2
    assert relative_error(run_file(path, {"x": CAMERAS["bgr"].copy()})["y"], answer(source, CAMERAS["rgb"])) < 0.03


def test_verify_tells_one_order_from_another(tmp_path):
    source, path = picture_model(tmp_path), tmp_path / "o.tflite"
    assert nnferry.convert(source, path, image_input="bgr", verify=True, **NORMALIZED).verified
    assert nnferry.verify(source, path, image_input="bgr", **NORMALIZED).verified
    with pytest.raises(nnferry.VerificationError):
        nnferry.verify(source, path, image_input="rgb", **NORMALIZED)


def test_a_source_with_an_int8_input(tmp_path):
    source, path = tmp_path / "int8.tflite", tmp_path / "o.tflite"
    calibration = [{"x": ((CAMERAS["rgb"] - MEAN) * SCALE).astype(np.float32)}]
    options = {"quantize": "int8", "integer_io": True, "io_layout": "nhwc", "calibration": calibration}
    nnferry.convert(picture_model(tmp_path), source, **options)
    assert nnferry.convert(source, path, image_input="rgba", verify=True, **NORMALIZED).verified


def test_a_model_without_a_picture_is_refused(tmp_path):
    with pytest.raises(nnferry.UsageError, match="1 or 3 channels"):
        nnferry.convert(picture_model(tmp_path, channels=5), tmp_path / "o.mnn", image_input="rgb")
