"""Each operator's versions, defaults and traps, against ONNX Runtime."""

import numpy as np
import pytest
from formats.onnx.reader.onnx_checks import assert_refused, check_reference, integers, read_graph
from onnx import TensorProto, defs
from support import Onnx, check_onnx, noise, op_names, run_file, single_op

import nnferry
from nnferry.formats.onnx.reader import operators

IMAGE, CUBE, MATRIX = noise(2, 4, 5, 6), noise(3, 4, 5), noise(4, 5)
INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1
BOXES, IMAGES = np.float32([[0.5, 1, 4, 3.5], [1, 0, 5.5, 4]]), np.int64([1, 0])
EMPTY = np.zeros(0, np.float32)


def case(op, *inputs, constants=(), opset=21, **attributes):
    label = "-".join([op, str(opset), *(f"{key}={value}" for key, value in attributes.items())])
    return pytest.param(op, inputs, {"constants": constants, "opset": opset, **attributes}, id=label.replace(" ", ""))


CASES = [
    case("Softmax", CUBE, opset=11),
    case("Softmax", CUBE, opset=13),
    case("LogSoftmax", CUBE, opset=11, axis=0),
    case("Hardmax", CUBE, opset=11),
    case("Clip", CUBE, opset=10, min=-0.5),
    case("Clip", CUBE, np.float32(0.3), np.float32(-0.2)),
    case("Clip", integers(3, 4, dtype=np.int32), constants=[None, np.int32(90)]),
    case("Clip", np.float32([-np.inf, 1, np.inf]), constants=[np.finfo(np.float32).min, np.finfo(np.float32).max]),
    case("Selu", CUBE),
    case("Celu", CUBE, alpha=2.0),
    case("Shrink", CUBE, bias=0.2, lambd=0.7),
    case("PRelu", IMAGE, constants=[noise(4, 1, 1)]),
    case("Dropout", CUBE, opset=13, outputs=2),
    case("Pow", integers(5, high=6, dtype=np.int32), np.float32([0, 1, 2, 3, 0.5])),
    case("Pow", np.abs(CUBE), constants=[np.int64(3)]),
    case("Mod", np.int32([-7, 7, -7, 7]), np.int32([3, -3, -3, 3])),
    case("Mod", np.int32([-7, 7, -7, 7]), np.int32([3, -3, -3, 3]), fmod=1),
    case("Mean", CUBE, MATRIX, noise(5)),
    case("Reshape", CUBE, constants=[[0, -1, 2]]),
    case("Reshape", CUBE, np.int64([0, 2, -1])),
    case("Flatten", CUBE, axis=3),
    case("Squeeze", noise(1, 3, 1, 2), opset=11, axes=[-2]),
    case("Squeeze", noise(1, 3, 1, 2)),
    case("Unsqueeze", MATRIX, constants=[[-1, 0]]),
    case("Expand", noise(3, 1), np.int64([2, 1, 4])),
    case("Slice", CUBE, opset=9, starts=[1, -3], ends=[INT64_MAX, -1], axes=[0, 2]),
    case("Slice", CUBE, constants=[[-100], [INT64_MIN], [1], [-1]]),
    case("Slice", CUBE, np.int64([-100, 9]), np.int64([-100, 0]), constants=[[1, -1], [-1, -2]]),
    case("Split", noise(7, 2), num_outputs=3, outputs=3),
    case("Split", noise(7, 2), opset=11, split=[2, 5], outputs=2),
    case("Pad", CUBE, opset=10, pads=[0, 1, 2, 0, 2, 1], value=1.5),
    case("Pad", CUBE, constants=[[2, -1, -1, 1], None, [-1, 1]], mode="edge"),
    case("CenterCropPad", CUBE, constants=[[7, 2]], axes=[1, -1]),
    case("Gather", CUBE, np.int64([[-1, 0], [2, -4]]), axis=1),
    case("GatherElements", MATRIX, np.int64([[-1, 0], [2, -5]]), axis=1),
    case("GatherND", CUBE, np.int64([[-1], [0], [2]]), batch_dims=1),
    case("ScatterND", CUBE, np.int64([[-1, 0], [2, -4]]), noise(2, 5), reduction="add"),
    case("ReverseSequence", CUBE, np.int64([1, 3, 2, 3])),
    case("ReverseSequence", CUBE, np.int64([1, 4, 2]), batch_axis=0, time_axis=1),
    case("TensorScatter", noise(2, 2, 5, 3), noise(2, 2, 2, 3), np.int64([4, 1]), opset=24, mode="circular"),
    case("OneHot", np.int64([[0, -1], [7, 2]]), constants=[4, [2.0, 5.0]], axis=1),
    case("Trilu", CUBE, np.int64(-1), upper=0),
    case("Compress", CUBE, np.array([True, False, True]), axis=1),
    case("Unique", np.float32([3, 1, 3, 2, 1]), sorted=0, outputs=4),
    case("TopK", CUBE, opset=9, k=2, axis=1, outputs=2),
    case("ArgMax", np.float32([[1, 3, 3], [2, 2, 0]]), axis=1, select_last_index=1, keepdims=0),
    case("ReduceSum", CUBE, constants=[np.int64([])]),
    case("ReduceSum", CUBE, constants=[np.int64([])], noop_with_empty_axes=1),
    case("ReduceSumSquare", CUBE, noop_with_empty_axes=1),
    case("ReduceMean", CUBE, opset=17, axes=[-1, 0], keepdims=0),
    case("ReduceLogSumExp", CUBE * 100, constants=[[1]]),
    case("Gemm", noise(5, 4), constants=[noise(3, 5), noise(3)], transA=1, transB=1, alpha=0.5, beta=2.0),
    case("Einsum", CUBE, MATRIX, equation="...ij,kj->...ik"),
    case("Det", np.stack([noise(4, 4), np.eye(4, dtype=np.float32)[::-1], np.ones((4, 4), np.float32)])),
    case("Conv", IMAGE, constants=[noise(6, 2, 2, 3)], group=2, strides=[2, 2], auto_pad="SAME_LOWER"),
    case("ConvTranspose", IMAGE, constants=[noise(4, 2, 3, 3)], strides=[2, 2], auto_pad="SAME_UPPER"),
    case("ConvTranspose", IMAGE, constants=[noise(4, 2, 3, 3)], strides=[2, 2], auto_pad="SAME_LOWER"),
    case("ConvTranspose", IMAGE, constants=[noise(4, 2, 2, 2)], strides=[3, 3], auto_pad="SAME_UPPER"),
    case("ConvTranspose", IMAGE, constants=[noise(4, 2, 3, 3)], strides=[2, 2], output_shape=[10, 14]),
    case("ConvTranspose", IMAGE, constants=[noise(4, 2, 3, 3)], strides=[2, 2], output_shape=[8, 12], opset=10),
    case("ConvTranspose", IMAGE, constants=[noise(4, 2, 3, 3)], strides=[2, 3], pads=[1] * 4, output_padding=[1, 2]),
    case("MaxPool", IMAGE, kernel_shape=[2, 3], strides=[2, 2], pads=[1, 0, 0, 1], outputs=2),
    case("MaxPool", IMAGE, kernel_shape=[2, 3], storage_order=1, outputs=2),
    case("AveragePool", IMAGE, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1, count_include_pad=1),
    case("LpPool", IMAGE, kernel_shape=[2, 3], strides=[2, 2], pads=[1, 0, 0, 0], ceil_mode=1, p=3),
    case("MaxRoiPool", IMAGE, np.float32([[1, 0, 1, 9, 6], [0, 3, 3, 30, 5]]), pooled_shape=[2, 3], spatial_scale=0.5),
    case("MaxUnpool", noise(1, 2, 2), np.int64([[[1, 2], [4, 7]]]), kernel_shape=[2], strides=[2]),
    case("Col2Im", noise(1, 8, 6), constants=[[3, 4], [2, 2]]),
    case("MaxRoiPool", IMAGE, np.float32([[0, 0.49999997, 0.49999997, 1.5, 2.5]]), pooled_shape=[4, 3]),
    case("RoiAlign", IMAGE, BOXES, IMAGES, opset=10, output_height=2, output_width=3),
    case("RoiAlign", IMAGE, BOXES, IMAGES, opset=16, output_height=2, output_width=3),
    case("AffineGrid", noise(2, 2, 3), constants=[[2, 1, 3, 4]]),
    case("GridSample", IMAGE, noise(2, 3, 3, 2), opset=16, mode="bilinear"),
    case("Upsample", IMAGE, opset=7, scales=[1.0, 1.0, 1.5, 2.0], mode="linear"),
    case("Resize", IMAGE, constants=[[1.0, 1.0, 0.7, 1.7]], opset=10),
    case("Resize", IMAGE, constants=[EMPTY, EMPTY, [2, 4, 7, 4]], opset=11, mode="linear"),
    case("Resize", IMAGE, constants=[None, [1.0, 1.0, 1.3, 0.6]], mode="linear"),
    case("Resize", IMAGE, constants=[None, None, [8, 8]], axes=[3, 2], keep_aspect_ratio_policy="not_larger"),
    case("Resize", IMAGE, constants=[None, None, [8, 8]], axes=[2, 3], keep_aspect_ratio_policy="not_smaller"),
    case("BatchNormalization", IMAGE, constants=[noise(4), noise(4, seed=1), noise(4, seed=2), noise(4) ** 2]),
    case("LayerNormalization", CUBE, constants=[noise(4, 5), noise(5)], axis=1, outputs=3),
    case("GroupNormalization", IMAGE, constants=[noise(4), noise(4, seed=1)], num_groups=2),
    case("RMSNormalization", CUBE, constants=[noise(5)], opset=23),
    case("LpNormalization", np.float32([[0, 0], [3, -4]]), p=1),
    case("LRN", IMAGE, size=3, alpha=0.5),
    case("DFT", noise(2, 6, 4, 1), opset=17),
    case("DFT", noise(2, 6, 4, 2), opset=20, inverse=1),
    case("STFT", noise(1, 20, 1), constants=[3, noise(8)]),
    case(
        "LSTM",
        CUBE,
        constants=[noise(2, 8, 5), noise(2, 8, 2), noise(2, 16)],
        hidden_size=2,
        direction="bidirectional",
        outputs=3,
    ),
    case(
        "GRU",
        CUBE,
        constants=[noise(1, 6, 5), noise(1, 6, 2), noise(1, 12), np.int32([1, 3, 2, 3])],
        hidden_size=2,
        direction="reverse",
        outputs=2,
    ),
    case(
        "GRU",
        CUBE,
        constants=[noise(1, 6, 5), noise(1, 6, 2)],
        hidden_size=2,
        activations=["Sigmoid", "LeakyRelu"],
        activation_alpha=[0.3],
    ),
    case(
        "Attention",
        noise(2, 3, 16),
        noise(2, 5, 8),
        noise(2, 5, 6),
        opset=23,
        q_num_heads=4,
        kv_num_heads=2,
        softcap=2.0,
    ),
    case(
        "Attention", noise(1, 2, 3, 4), noise(1, 2, 3, 4, seed=1), noise(1, 2, 3, 5), noise(3, 3), opset=23, is_causal=1
    ),
    case(
        "RotaryEmbedding",
        IMAGE,
        noise(9, 2),
        noise(9, 2, seed=1),
        integers(2, 5, high=8, dtype=np.int64),
        opset=23,
        interleaved=1,
        rotary_embedding_dim=4,
    ),
]


@pytest.mark.parametrize(("op", "inputs", "options"), CASES)
def test_operator_matches_onnx_runtime(op, inputs, options):
    check_onnx(single_op(op, *inputs, **options))


NEWEST_CASES = [
    case("GeGLU", CUBE, noise(3, 4, 5, seed=1), opset=29),
    case("Gemm", CUBE, constants=[noise(4, 2), noise(2)], opset=29, transA=1),
    case("LogCumSumExp", CUBE * 80, opset=29, axis=-1),
    case("ScatterElements", np.int32([1, -8, 3]), np.int64([1, 1, 0]), np.int32([2, 2, 4]), opset=29, reduction="mean"),
    case("GroupedMatMul", MATRIX, noise(3, 5, 2), integers(4, 2, high=2, dtype=np.int64), opset=29),
    case(
        "CausalConvWithState",
        CUBE,
        constants=[noise(4, 1, 3), noise(4), noise(3, 4, 4)],
        opset=29,
        dilation=2,
        outputs=2,
    ),
    case(
        "LinearAttention",
        noise(2, 3, 8),
        noise(2, 3, 4),
        noise(2, 3, 6),
        constants=[None, -(noise(2, 3, 2) ** 2), noise(2, 3, 1)],
        opset=29,
        q_num_heads=4,
        kv_num_heads=2,
        outputs=3,
    ),
    case("Pack", integers(2, 7, high=2), opset=29, radix=3, group_size=5),
    case("Unpack", integers(3, 2), constants=[7], opset=29, bits=3, axis=0),
    case(
        "Attention",
        noise(2, 1, 3, 4),
        noise(2, 1, 5, 4),
        noise(2, 1, 5, 2),
        constants=[None, None, None, [2, 5]],
        opset=25,
        is_causal=1,
        left_window_size=1,
    ),
]


@pytest.mark.parametrize(("op", "inputs", "options"), NEWEST_CASES)
def test_operator_matches_the_reference(op, inputs, options):
    check_reference(single_op(op, *inputs, **options))


def test_windows_and_mel_filters():
    m = Onnx()
    x = m.input("x", noise(9))
    m.output(*(m.Mul(x, m.node(name, 9, periodic=0)) for name in ("HannWindow", "HammingWindow", "BlackmanWindow")))
    check_onnx(m.output(m.MatMul(x, m.MelWeightMatrix(5, 16, 8192, 0.0, 4096.0))))


def test_a_computed_size_of_zero_copies_the_axis():
    m = Onnx()
    x, y = m.input("x", CUBE, shape=["N", 4, 5]), m.input("y", noise(2), shape=["M"])
    m.output(m.Reshape(x, m.Concat(m.Sub(m.Shape(y), [2]), [-1], axis=0)))
    check_onnx(m, [m.feeds, {"x": CUBE, "y": noise(7)}])


def test_shape_arithmetic_leaves_one_reshape():
    m = Onnx()
    x = m.input("x", CUBE, shape=["N", 4, 5])
    m.output(m.Reshape(x, m.Concat(m.Unsqueeze(m.Gather(m.Shape(x), 0), [0]), [-1], axis=0)))
    graph = read_graph(m)
    assert op_names(graph) == ["reshape"]
    assert str(graph.outputs[0].type) == "float32[N, 20]"


@pytest.mark.parametrize("scale", [2.0, 0.5, 0.7])
def test_resize_by_scales_serves_every_size(scale):
    m = Onnx()
    m.output(m.Resize(m.input("x", IMAGE, shape=[2, 4, "H", "W"]), None, [1.0, 1.0, scale, scale], mode="linear"))
    check_onnx(m, [m.feeds, {"x": noise(2, 4, 10, 7)}])


def test_backward_slice_clamps_its_start_at_every_size():
    m = Onnx()
    m.output(m.Slice(m.input("x", noise(6), shape=["N"]), [-4], [INT64_MIN], [0], [-1]))
    check_onnx(m, [m.feeds, {"x": noise(2)}])


@pytest.mark.parametrize(
    ("op", "attributes", "mean", "deviation"),
    [
        ("RandomNormalLike", {"mean": 3.0, "scale": 2.0}, 3, 2),
        ("RandomUniformLike", {"low": -1.0, "high": 5.0}, 2, 3**0.5),
        ("Bernoulli", {}, 0.25, 0.1875**0.5),
        ("Multinomial", {"sample_size": 100}, 49.5, 28.87),
    ],
)
def test_random_operators_keep_their_distribution(tmp_path, op, attributes, mean, deviation):
    m = single_op(op, np.full((200, 100), 0.25, np.float32), seed=1.0, **attributes)
    nnferry.convert(m.save(tmp_path / "source.onnx"), tmp_path / "out.onnx")
    (drawn,) = run_file(tmp_path / "out.onnx", m.feeds).values()
    assert drawn.mean() == pytest.approx(mean, abs=0.05 * deviation)
    assert drawn.std() == pytest.approx(deviation, rel=0.05)


@pytest.mark.parametrize(
    ("op", "inputs", "options", "message"),
    [
        ("Dropout", [CUBE], {"constants": [0.5, True]}, "training mode"),
        ("Cast", [CUBE], {"to": TensorProto.STRING}, "string tensors"),
        ("Scaler", [CUBE], {"domain": "ai.onnx.ml"}, "classical machine-learning"),
        ("Relu", [CUBE], {"leak": 0.5}, "attribute leak"),
        ("ReduceSum", [CUBE, np.int64([1])], {}, "axes must be constant"),
        ("Pad", [CUBE], {"constants": [[0] * 6], "mode": "mirror"}, "'mirror' is not one of"),
    ],
)
def test_what_cannot_be_exact_is_refused(op, inputs, options, message):
    assert_refused(single_op(op, *inputs, **options), message, nnferry.errors.UnsupportedError)


def test_only_the_documented_operators_are_missing():
    defined = {schema.name for schema in defs.get_all_schemas() if not schema.domain and schema.since_version <= 29}
    assert defined - set(operators()) <= {
        *("ImageDecoder", "RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit", "TfIdfVectorizer"),
        *("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss", "DequantizePacked"),
    }
