"""Single operators, against LiteRT. Most stop at the graph as read, since the writers have tests of their own."""

import itertools

import numpy as np
import pytest
from formats.tflite.reader.lite_models import Lite, check, ints, litert, read, single
from support import noise

X, IMAGE = noise(2, 3, 4) * 3, noise(1, 7, 6, 4)
POSITIVE, WHOLE, FLAGS = np.abs(X) + 0.1, (X * 3).astype(np.int32), X > 0
OTHER = noise(3, 4, seed=1)
STEPS = {"stride_h": 2, "stride_w": 1}
STEPS_3D = {"stride_d": 1, "stride_h": 2, "stride_w": 3}

CASES = {}


def case(code, *inputs, **settings):
    label = next(label for label in (f"{code}-{n}" for n in itertools.count()) if label not in CASES)
    CASES[label] = code, inputs, settings


for name in [
    "ABS",
    "CEIL",
    "COS",
    "EXP",
    "FLOOR",
    "NEG",
    "ROUND",
    "SIGN",
    "SIN",
    "SQUARE",
    "TANH",
    "LOGISTIC",
    "ELU",
    "HARD_SWISH",
    "LOG_SOFTMAX",
]:
    case(name, X)
for name in ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "ZEROS_LIKE"):
    case(name, X * 2)
for name in ("LOG", "SQRT", "RSQRT"):
    case(name, POSITIVE)
for name in ["ADD", "SUB", "MUL", "DIV", "FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"]:
    case(name, X, OTHER)
    case(name, WHOLE, ints(2, -3, 5, -1), out="INT32")
for name in ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]:
    case(name, WHOLE, ints(2, -3, 0, -1), out="BOOL")
for name in ("LOGICAL_AND", "LOGICAL_OR"):
    case(name, FLAGS, OTHER > 0, out="BOOL")
for name in ("SUM", "MEAN", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN"):
    case(name, X, constants=[[-1, 0, 2]], options=("Reducer", {"keep_dims": name == "SUM"}))
for name in ("REDUCE_ANY", "REDUCE_ALL"):
    case(name, FLAGS, constants=[1], out="BOOL", options=("Reducer", {}))
for name in ("SUM", "PROD", "MAX", "MIN"):
    case(f"UNSORTED_SEGMENT_{name}", noise(4, 3), ints(1, -1, 0, 1), constants=[2])
for padding in ("SAME", "VALID"):
    window = {"padding": padding, **STEPS}
    for name in ("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D"):
        case(name, IMAGE, options=("Pool2D", {**window, "filter_height": 3, "filter_width": 2}))
    dilated = {**window, "dilation_w_factor": 2}
    case("CONV_2D", IMAGE, constants=[noise(6, 2, 3, 4), noise(6)], options=("Conv2D", dilated))
    case("CONV_2D", IMAGE, constants=[noise(6, 2, 3, 2), noise(6)], options=("Conv2D", window))
    tripled = ("DepthwiseConv2D", {**dilated, "depth_multiplier": 3})
    case("DEPTHWISE_CONV_2D", IMAGE, constants=[noise(1, 3, 2, 12), noise(12)], options=tripled)
    cube = ("Conv3D", {"padding": padding, **STEPS_3D})
    case("CONV_3D", noise(1, 4, 5, 7, 2), constants=[noise(2, 3, 2, 2, 3), noise(3)], options=cube)
for corners, centers in ((False, False), (True, False), (False, True)):
    sampling = {"align_corners": corners, "half_pixel_centers": centers}
    case("RESIZE_BILINEAR", IMAGE, constants=[[10, 4]], options=("ResizeBilinear", sampling))
    case("RESIZE_NEAREST_NEIGHBOR", IMAGE, constants=[[10, 4]], options=("ResizeNearestNeighbor", sampling))
for mode in ("REFLECT", "SYMMETRIC"):
    case("MIRROR_PAD", X, constants=[[[0, 0], [2, 1], [0, 3]]], options=("MirrorPad", {"mode": mode}))
for starts in ([1, 1, 0], [-2, 5, 3]):
    case("DYNAMIC_UPDATE_SLICE", X, noise(1, 2, 3), ints(*starts))
    case("DYNAMIC_UPDATE_SLICE", X, noise(1, 2, 3), constants=[starts])

case("POW", POSITIVE, OTHER)
case("ATAN2", X, noise(2, 3, 4, seed=2))
case("ADD_N", X, POSITIVE, X)
case("ADD", WHOLE, WHOLE, out="INT32", options=("Add", {"fused_activation_function": "RELU6"}))
case("LOGICAL_NOT", FLAGS, out="BOOL")
case("BITWISE_XOR", WHOLE, ints(1, 2, -3, 4), out="INT32")
case("RIGHT_SHIFT", WHOLE * 9, ints(0, 1, 2, 40), out="INT32")
case("SELECT", np.array([True, False]), X, POSITIVE)
case("SELECT_V2", OTHER > 0, X, noise(4))
case("CAST", X, out="INT32")
case("CAST", WHOLE, out="BOOL")
case("BUCKETIZE", X, out="INT32", options=("Bucketize", {"boundaries": [-1.0, 0.0, 2.5]}))
case("FAKE_QUANT", X, options=("FakeQuant", {"min": -2.1, "max": 3.3, "num_bits": 5}))
case("LEAKY_RELU", X, options=("LeakyRelu", {"alpha": 1.5}))
case("PRELU", IMAGE, constants=[noise(1, 1, 4)])
case("GELU", X, options=("Gelu", {"approximate": True}))
case("SOFTMAX", X, options=("Softmax", {"beta": 0.3}))
case("L2_NORMALIZATION", X * FLAGS[:, :, :1], options=("L2Norm", {}))
response = {"radius": 1, "bias": 2.0, "alpha": 0.3, "beta": 0.7}
case("LOCAL_RESPONSE_NORMALIZATION", IMAGE, options=("LocalResponseNormalization", response))
case("FULLY_CONNECTED", X, constants=[noise(5, 6), noise(5)], options=("FullyConnected", {}))
case("FULLY_CONNECTED", OTHER, constants=[noise(5, 6), None], options=("FullyConnected", {}))
case("FULLY_CONNECTED", X, noise(5, 4), constants=[None], options=("FullyConnected", {"keep_num_dims": True}))
case("BATCH_MATMUL", X, noise(5, 3), options=("BatchMatMul", {"adj_x": True, "adj_y": True}))
case("DEPTH_TO_SPACE", noise(1, 2, 3, 8), options=("DepthToSpace", {"block_size": 2}))
case("SPACE_TO_DEPTH", noise(1, 4, 6, 3), options=("SpaceToDepth", {"block_size": 2}))
case("SPACE_TO_BATCH_ND", IMAGE, constants=[[2, 3], [[1, 0], [1, 2]]])
case("BATCH_TO_SPACE_ND", noise(6, 2, 2, 3), constants=[[2, 3], [[1, 0], [1, 2]]])
case("RESHAPE", X, options=("Reshape", {"new_shape": [4, -1]}))
case("RESHAPE", noise(1, 1), options=("Reshape", {"new_shape": [0]}))
case("RESHAPE", X, constants=[[-1, 2]], options=("Reshape", {"new_shape": [24]}))
case("SQUEEZE", noise(1, 3, 1), options=("Squeeze", {}))
case("SQUEEZE", noise(1, 3, 1), options=("Squeeze", {"squeeze_dims": [-1]}))
case("EXPAND_DIMS", X, constants=[-1])
case("TRANSPOSE", X, constants=[[2, 0, -2]])
case("CONCATENATION", X, noise(2, 1, 4), options=("Concatenation", {"axis": -2}))
case("PACK", X, POSITIVE, options=("Pack", {"values_count": 2, "axis": -1}))
case("UNPACK", X, out=["FLOAT32"] * 3, options=("Unpack", {"num": 3, "axis": -2}))
case("SPLIT_V", X, constants=[[1, -1, 1], -1], out=["FLOAT32"] * 3, options=("SplitV", {"num_splits": 3}))
case("TILE", X, constants=[[1, 2, 3]])
case("BROADCAST_TO", noise(3, 1), constants=[[2, 3, 4]])
case("BROADCAST_ARGS", ints(2, 1, 4), ints(3, 1), out="INT32")
case("PADV2", X, constants=[[[0, 1], [2, 0], [1, 1]], [1.5]])
case("DILATE", X, constants=[[1, 3, 2], 0.5])
case("STABLEHLO_MULTIPLY", X, POSITIVE)
case("REVERSE_V2", X, constants=[[1]])
case("REVERSE_SEQUENCE", X, ints(2, 4), options=("ReverseSequence", {"seq_dim": 2, "batch_dim": 0}))
case("SLICE", X, constants=[[0, 1, 1], [1, -1, 2]])
masks = {"begin_mask": 4, "end_mask": 4, "shrink_axis_mask": 1}
case("STRIDED_SLICE", X, constants=[[-1, 1, 0], [0, 3, 0], [1, 1, -2]], options=("StridedSlice", masks))
case("STRIDED_SLICE", X, constants=[[0, 1, 1], [2, 1, 2], [1, 1, 1]], options=("StridedSlice", {"offset": True}))
case("GATHER", X, ints([3, 0], [1, 1]), options=("Gather", {"axis": 2, "batch_dims": 1}))
case("GATHER_ND", X, ints([1, 2], [0, 0]))
case("EMBEDDING_LOOKUP", ints(2, 0, 2), constants=[OTHER])
case("SCATTER_ND", ints([1], [3], [1]), OTHER, constants=[[5, 4]])
case("SPARSE_TO_DENSE", ints([0, 1], [2, 0]), constants=[[3, 2], [1.5, 2.5], -1.0], options=("SparseToDense", {}))
case("ONE_HOT", ints([0, 3], [-1, 1]), constants=[3, 2.0, -1.0], options=("OneHot", {"axis": 1}))
case("WHERE", FLAGS, out="INT64")
case("UNIQUE", ints(4, 1, 4, 7, 1), out=["INT32", "INT32"], options=("Unique", {}))
case("MATRIX_DIAG", OTHER)
case("MATRIX_SET_DIAG", X, noise(2, 3))
case("MATRIX_SET_DIAG", noise(4, 2), noise(2))
case("ARG_MAX", X, constants=[-2], out="INT64", options=("ArgMax", {"output_type": "INT64"}))
case("ARG_MIN", X, constants=[[0]], out="INT32", options=("ArgMin", {"output_type": "INT32"}))
case("CUMSUM", X, constants=[1], options=("Cumsum", {"exclusive": True, "reverse": True}))
case("TOPK_V2", X, constants=[2], out=["FLOAT32", "INT32"])
case("SEGMENT_SUM", noise(4, 3), constants=[[0, 0, 1, 2]])


@pytest.mark.parametrize("label", CASES)
def test_operator(label):
    code, inputs, settings = CASES[label]
    check(single(code, *inputs, **settings), targets="numpy")


FUSING = {
    "ADD": ("Add", {}, [noise(4)]),
    "DIV": ("Div", {}, [noise(4)]),
    "CONV_2D": ("Conv2D", STEPS, [noise(3, 2, 2, 4), noise(3)]),
    "DEPTHWISE_CONV_2D": ("DepthwiseConv2D", STEPS, [noise(1, 2, 2, 4), noise(4)]),
    "FULLY_CONNECTED": ("FullyConnected", {}, [noise(3, 4), noise(3)]),
    "AVERAGE_POOL_2D": ("Pool2D", {**STEPS, "filter_height": 2, "filter_width": 2}, []),
}


@pytest.mark.parametrize("code", FUSING)
@pytest.mark.parametrize("activation", ["RELU", "RELU6", "RELU_N1_TO_1", "TANH", "SIGN_BIT"])
def test_fused_activation(code, activation):
    table, fields, constants = FUSING[code]
    options = (table, {**fields, "fused_activation_function": activation})
    m, expected = single(code, IMAGE * 5, constants=constants, options=options), None
    if activation in ("TANH", "SIGN_BIT") and code == "FULLY_CONNECTED":  # LiteRT has these for hybrid weights only
        y = (IMAGE * 5).reshape(-1, 4) @ constants[0].T + constants[1]
        expected = [np.tanh(y) if activation == "TANH" else np.float32(y < 0)]
    elif activation in ("TANH", "SIGN_BIT"):
        assert "skips" in read(m).notes[0]
    check(m, targets="numpy", expected=expected)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
@pytest.mark.parametrize(("kernel", "stride", "extra"), [(3, 2, 0), (3, 2, 1), (2, 3, 2), (4, 2, 0), (5, 1, 0)])
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_transposed_convolution(padding, kernel, stride, extra, is_dynamic):
    size = 4 * stride - extra if padding == "SAME" else 3 * stride + kernel + extra
    m = Lite()
    shape = (m.input if is_dynamic else m.constant)(ints(1, size, size, 3))
    fields = {"padding": padding, "stride_h": stride, "stride_w": stride, "fused_activation_function": "RELU"}
    operands = shape, noise(3, kernel, kernel, 2), m.input(noise(1, 4, 4, 2)), noise(3)
    check(m.output(m.op("TRANSPOSE_CONV", *operands, options=("TransposeConv", fields))), targets="numpy")


def test_transposed_convolution_in_three_dimensions():
    m = Lite()
    operands = [1, 2, 6, 8, 3], noise(2, 3, 4, 3, 2), m.input(noise(1, 2, 3, 3, 2)), noise(3)
    check(m.output(m.op("CONV_3D_TRANSPOSE", *operands, options=("Conv3D", STEPS_3D))))


def test_shapes_made_at_run_time():
    m = Lite()
    x = m.input(noise(2, 6), "x", shape_signature=[-1, -1])
    shape = m.op("SHAPE", x, out="INT32", options=("Shape", {"out_type": "INT32"}))
    rows, columns = m.op("UNPACK", shape, out=["INT32"] * 2, options=("Unpack", {"num": 2}))
    halves = m.op("SPLIT", 1, x, out=["FLOAT32"] * 2, options=("Split", {"num_splits": 2}))
    m.output(m.op("FILL", shape, 1.5), m.op("RANGE", rows, columns, 2, out="INT32"), *halves)
    check(m, [m.feeds, {"x": noise(3, 10)}])


@pytest.mark.parametrize("lengths", [[1, 8], [4, 16]])
def test_spectrum(lengths):
    m = Lite()
    spectrum = m.op("RFFT2D", m.input(noise(2, min(lengths[0], 3), 10)), lengths, out="COMPLEX64")
    flat = m.op("RESHAPE", spectrum, [2, -1], out="COMPLEX64")
    check(m.output(*(m.op(code, flat) for code in ("REAL", "IMAG", "COMPLEX_ABS"))))


def test_random_numbers_keep_their_shape_and_are_noted():
    m = Lite()
    m.output(m.op("RANDOM_UNIFORM", [2, 3], options=("Random", {"seed": 4})))
    graph = read(m)
    assert graph.outputs[0].shape == litert(m)({})[graph.output_names[0]].shape
    assert "random" in graph.notes[0]
