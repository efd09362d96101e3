"""Detection, MediaPipe's custom operators and Circle's own."""

import math
import struct

import numpy as np
import pytest
from flatbuffers import flexbuffers
from formats.tflite.reader.lite_models import Lite, check, litert, read, saved
from support import noise, run_file

import nnferry
from nnferry.errors import InvalidModelError, UnsupportedError
from nnferry.formats.circle.schema import SCHEMA as CIRCLE
from nnferry.formats.tflite.schema import SCHEMA

DETECTOR = {
    "max_detections": 6,
    "max_classes_per_detection": 1,
    "num_classes": 3,
    "nms_score_threshold": 0.5,
    "nms_iou_threshold": 0.3,
    "y_scale": 10.0,
    "x_scale": 9.0,
    "h_scale": 5.0,
    "w_scale": 4.0,
}


def detector(options, columns=4):
    m, rng = Lite(), np.random.default_rng(0)
    anchors = rng.uniform(0.2, 0.6, (30, 4)).astype(np.float32)
    scores = rng.uniform(0, 1, (1, 30, columns)).astype(np.float32)
    scores[0, 0, -1] = 0.5
    custom = bytes(flexbuffers.Dumps(options)) if isinstance(options, dict) else options
    operands = m.input(noise(1, 30, 6)), m.input(scores), anchors
    return m.output(*m.op("TFLite_Detection_PostProcess", *operands, out=["FLOAT32"] * 4, custom=custom))


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"max_detections": 40, "_output_quantized": True},
        {"max_classes_per_detection": 2},
        {"nms_score_threshold": 2.0},
        {"nms_iou_threshold": 1.0, "max_detections": 40},
        {"use_regular_nms": True},
        {"use_regular_nms": True, "detections_per_class": 2, "max_detections": 9},
        {"use_regular_nms": True, "nms_iou_threshold": 1.0, "max_detections": 90},
        {"use_regular_nms": True, "nms_score_threshold": 2.0},
    ],
    ids=str,
)
def test_detection_postprocess(changes):
    options = DETECTOR | changes
    m = detector(options, columns=3 + len(changes) % 2)
    *tables, count = litert(m)(m.feeds).values()
    for table in tables:  # LiteRT leaves the unused rows as it found them
        table[:, int(count[0]) * options["max_classes_per_detection"] :] = 0
    check(m, expected=[*tables, count])


def test_a_detector_with_unused_rows_is_verified(tmp_path):
    with saved(detector(DETECTOR | {"max_detections": 40})) as source:
        report = nnferry.convert(source, tmp_path / "out.onnx", verify=True)
    assert report.verified
    assert "LiteRT" in report.targets[0].verification.reference


def test_damaged_detection_options_are_refused():
    whole, rng = bytes(flexbuffers.Dumps(DETECTOR)), np.random.default_rng(0)
    refused = 0
    for _ in range(200):
        data = bytearray(whole[: rng.choice([len(whole), rng.integers(1, len(whole))])])
        data[-rng.integers(1, min(len(data), 80) + 1)] = rng.integers(256)
        try:
            read(detector(bytes(data)))
        except (InvalidModelError, UnsupportedError):
            refused += 1
    assert refused > 100


def test_unknown_and_missing_detection_options_are_named():
    with pytest.raises(UnsupportedError, match="the option soft"):
        read(detector(DETECTOR | {"soft": True}))
    with pytest.raises(InvalidModelError, match="y_scale is missing"):
        read(detector({name: value for name, value in DETECTOR.items() if name != "y_scale"}))


@pytest.mark.parametrize("version", [4, 5])
def test_suppression_strikes_an_overlap_equal_to_the_threshold(version):
    m = Lite()
    boxes = m.input(np.array([[0, 0, 2, 2], [0, 0, 1, 2], [5, 5, 4, 4], [8, 8, 9, 9]], np.float32))
    operands = [boxes, m.input(np.array([0.9, 0.8, 0.7, 0.25], np.float32)), 5, 0.5, 0.25, 0.0][: version + 1]
    out = ["INT32", "INT32"] if version == 4 else ["INT32", "FLOAT32", "INT32"]
    check(m.output(*m.op(f"NON_MAX_SUPPRESSION_V{version}", *operands, out=out)))


@pytest.mark.parametrize(("padding", "kernel", "size"), [(1, 2, 8), (1, 4, 8), (1, 3, 8), (2, 3, 9)])
def test_transposed_convolution_with_bias(padding, kernel, size):
    m = Lite()
    operands = m.input(noise(1, 4, 4, 2)), noise(3, kernel, kernel, 2), noise(3)
    custom, out = struct.pack("<3i", padding, 2, 2), m.tensor([1, size, size, 3])
    m.output(m.op("Convolution2DTransposeBias", *operands, out=out, custom=custom))
    check(m, expected=litert(m, delegate=True)(m.feeds))


def test_pooling_with_argmax_and_unpooling():
    m, custom = Lite(), struct.pack("<10i", 1, 2, 2, 2, 2, 0, 0, 0, 0, 0)
    x = m.input(noise(1, 6, 4, 3))
    out = [m.tensor([1, 3, 2, 3]), m.tensor([1, 3, 2, 3])]
    pooled, indices = m.op("MaxPoolingWithArgmax2D", x, out=out, custom=custom)
    m.output(pooled, m.op("MaxUnpooling2D", pooled, indices, out=m.tensor([1, 6, 4, 3]), custom=custom))
    windows = noise(1, 6, 4, 3).reshape(1, 3, 2, 2, 2, 3)
    peaks = windows.max((2, 4), keepdims=True)
    check(m, expected=[peaks.reshape(1, 3, 2, 3), np.where(windows == peaks, windows, 0).reshape(1, 6, 4, 3)])


@pytest.mark.parametrize("schema", [SCHEMA, CIRCLE])
def test_an_operator_that_the_user_defines(schema):
    @nnferry.custom_operator("tflite", "ExampleShift")
    def shift(b, x, absent, *, by, more):
        assert absent is None
        assert more == {"name": "n", "twice": True}
        return b.add(x, by), b.neg(x)

    @nnferry.custom_operator("tflite", "ExampleScale")
    def scale(b, x, *, options):
        return b.mul(x, struct.unpack("<f", options)[0])

    m, x = Lite(schema=schema), noise(3, 2)
    options = bytes(flexbuffers.Dumps({"by": [0.5, 2.0], "more": {"name": "n", "twice": True}, "_note": 1}))
    shifted, negated = m.op("ExampleShift", m.input(x), None, out=["FLOAT32"] * 2, custom=options)
    m.output(shifted, m.op("ExampleScale", negated, custom=struct.pack("<f", 3)))
    check(m, expected=[x + [0.5, 2.0], -3 * x])


def circle(code, x, *constants, shape=None, **settings):
    m = Lite(schema=CIRCLE)
    return m.output(m.op(code, m.input(x), *constants, out=m.tensor(shape or x.shape), **settings))


@pytest.mark.parametrize(
    "model",
    [
        circle("RMS_NORM", noise(2, 3, 8), noise(8), options=("RmsNorm", {"epsilon": 0.1})),
        circle("ROPE", noise(1, 2, 1, 8), noise(1, 1, 1, 8), noise(1, 1, 1, 8, seed=1), options=("RoPE", {})),
        circle("BATCH_MATMUL", noise(2, 3), noise(2, 4), shape=[3, 4], options=("BatchMatMul", {"adjoint_lhs": True})),
    ],
    ids=["rms_norm", "rope", "batch_matmul"],
)
def test_circle_operator_against_onert(model):
    with saved(model) as path:
        check(model, expected=run_file(path, model.feeds))


def test_circle_erf():
    x = noise(2, 5)
    check(circle("Erf", x, custom=b""), expected=[np.vectorize(math.erf)(x)])


def test_circle_instance_norm():
    x, scale, bias = noise(2, 4, 5, 3), noise(3), noise(3, seed=1)
    options = ("InstanceNorm", {"epsilon": 0.01, "fused_activation_function": "RELU"})
    normal = (x - x.mean((1, 2), keepdims=True)) / np.sqrt(x.var((1, 2), keepdims=True) + 0.01)
    check(circle("INSTANCE_NORM", x, scale, bias, options=options), expected=[np.maximum(normal * scale + bias, 0)])


def test_circle_with_channels_first_is_refused():
    m = circle("RELU", noise(1, 2, 3, 4))
    m.fields["deprecated_data_format"] = "CHANNELS_FIRST"
    with pytest.raises(UnsupportedError, match="CHANNELS_FIRST"):
        read(m)


def test_refusing_strings_gives_a_cut_that_works():
    m = Lite()
    m.inputs.append(m.tensor([1], "STRING", "text"))
    numbers = m.op("Tokenize", m.inputs[0], out=m.tensor([1, 3], name="numbers"), custom=b"")
    scores = m.op("TANH", m.op("NEG", numbers), out=m.tensor([1, 3], name="scores"))
    m.output(m.op("Label", scores, out="STRING", custom=b""))
    with pytest.raises(nnferry.UnsupportedError, match="cut the graph with --input numbers:1x3 --output scores,"):
        read(m)
    x = noise(1, 3)
    check(m, {"numbers": x}, "mnn", expected={"scores": np.tanh(-x)}, inputs={"numbers": (1, 3)}, outputs=["scores"])


def test_a_file_without_names_is_verified_on_litert(tmp_path):
    m = Lite()
    x, y = m.input(noise(2, 3), ""), m.input(noise(2, 3), "")
    with saved(m.output(m.op("SUB", x, y, out=m.tensor(name="")))) as source:
        report = nnferry.convert(source, tmp_path / "out.mnn", verify=True)
    assert report.verified
    assert report.targets[0].verification.reference == "LiteRT"
