"""Single operators, against the runtime."""

import random

import numpy as np
import pytest
from formats.mnn.reader.mnn_nets import Net, common, evaluate, read
from support import assert_close, noise, op_names, run_file

IMAGE = noise(2, 4, 6, 7)
MATRIX = noise(3, 4)
WHOLE = np.array([-7, -3, 0, 2, 7, 9])
CHANNELS = noise(4)

# The kind, the operands of which the first is fed, and the parameters.
PLAIN = [
    *[("BinaryOp", [WHOLE, [2, -2, 3, 5, -4, 3]], {"BinaryOp": {"opType": name}})
      for name in ("MOD", "FLOORMOD", "FLOORDIV", "REALDIV", "LOGICALOR", "LOGICALXOR", "GREATER", "BITWISE_XOR")],
    *[("BinaryOp", [MATRIX, CHANNELS], {"BinaryOp": {"opType": name}})
      for name in ("MOD", "FLOORMOD", "ATAN2", "SquaredDifference")],
    ("BinaryOp", [MATRIX, CHANNELS], {"BinaryOp": {"opType": "ADD", "activationType": 1}}),
    *[("UnaryOp", [[-2.5, -0.5, 0.4, 0.5, 1.5, 2.5]], {"UnaryOp": {"opType": name}})
      for name in ("ROUND", "BNLL", "ERFC", "GELU", "GELU_STANDARD", "HARDSWISH", "SILU")],
    ("Cast", [MATRIX * 3], {"CastParam": {"dstT": "DT_INT64"}}),
    ("Cast", [WHOLE], {"CastParam": {"dstT": "DT_BOOL"}}),
    ("Selu", [MATRIX], {"Selu": {"scale": 1.05, "alpha": 1.67}}),
    ("Threshold", [MATRIX], {"ELU": {"alpha": 0.2}}),
    ("Select", [WHOLE, noise(6), 2.0], {}),
    ("Reshape", [IMAGE], {"Reshape": {"dims": [0, -1, 0]}}),
    ("Flatten", [IMAGE], {"Flatten": {"axis": 2}}),
    ("Permute", [IMAGE], {"Permute": {}}),
    ("Shape", [IMAGE], {"ShapeParam": {"hasStart": True, "start": -3, "hasEnd": True, "end": 3}}),
    ("BroadcastTo", [noise(3, 1), [2, 1, 4]], {}),
    ("GatherV2", [MATRIX, [2, -1, 0], 0], {}),
    ("GatherND", [noise(2, 3, 4), [[1], [5]]], {"Axis": {"axis": 1}}),
    ("OneHot", [[0, 2, 1], 4, 2.0, -1.0], {"OneHotParam": {"axis": -1}}),
    ("Where", [WHOLE], {"Extra": {}}),
    ("MatrixBandPart", [noise(4, 5), 1, -1], {}),
    ("UnravelIndex", [[5, 11], [3, 4]], {}),
    ("CumSum", [MATRIX, 1], {"CumSum": {"exclusive": True, "reverse": True}}),
    ("Reduction", [IMAGE], {"ReductionParam": {"operation": "MEAN", "dim": [0, -1]}}),
    ("Reduction", [[[1, 0], [1, 1]]], {"ReductionParam": {"operation": "ALL", "dim": [1]}}),
    ("ArgMin", [MATRIX], {"ArgMax": {"axis": -1, "topK": 1}}),
    ("StridedSlice", [MATRIX, [0, 1], [3, 3], [2, 1], noise(2, 2)], {"StridedSliceParam": {}}),
    ("Padding", [MATRIX, [1, 0, 2, 1]], {"PadParam": {"mode": "SYMMETRIC"}}),
    ("MatMul", [MATRIX, noise(5, 4), noise(5)], {"MatMul": {"transposeB": True}}),
    *[("CropAndResize", [IMAGE, [[0.1, 0.2, 0.9, 0.7], [-0.2, 0.3, 0.6, 1.3]], [1, 0], size], {"CropAndResize": {
        "method": method, "extrapolationValue": 9,
    }}) for method, size in (("BILINEAR", [3, 4]), ("NEAREST", [1, 5]))],
    ("LinSpace", [0.5, 3.0, 6], {}),
    ("LayerNorm", [IMAGE], {"LayerNorm": {"axis": [-1], "epsilon": 1e-5, "gamma": noise(7)}}),
    ("LayerNorm", [IMAGE], {"LayerNorm": {"axis": [1], "epsilon": 1e-5, "gamma": CHANNELS, "beta": -CHANNELS}}),
    ("LayerNorm", [IMAGE], {"LayerNorm": {"axis": [-1], "epsilon": 1e-5, "group": 2}}),
    ("LayerNorm", [MATRIX], {"LayerNorm": {"axis": [1], "gamma": CHANNELS, "beta": -CHANNELS, "useRMSNorm": True}}),
]  # fmt: skip

_BOXES = [[0.0, 0.5, 4.0, 5.0], [1.0, 1.0, 3.0, 6.0]]
_ROI = {"pooledWidth": 2, "pooledHeight": 3, "spatialScale": 0.8, "samplingRatio": 2, "aligned": True}
PACKED = [
    ("Scale", [IMAGE], {"Scale": {"channels": 4, "scaleData": CHANNELS, "biasData": -CHANNELS}}),
    ("PReLU", [IMAGE], {"PRelu": {"slopeCount": 4, "slope": CHANNELS}}),
    ("LRN", [IMAGE], {"LRN": {"localSize": 3, "alpha": 0.5, "beta": 0.75}}),
    ("LRN", [IMAGE], {"LRN": {"regionType": 1, "localSize": 3, "alpha": 0.5, "beta": 0.75, "bias": 2}}),
    ("Normalize", [IMAGE], {"Normalize": {"eps": 1e-3, "scale": CHANNELS}}),
    ("Normalize", [IMAGE], {"Normalize": {"acrossSpatial": 1, "eps": 1e-3, "scale": CHANNELS}}),
    ("InnerProduct", [noise(1, 4)], {"InnerProduct": {"outputCount": 3, "weight": MATRIX, "bias": noise(3)}}),
    ("Crop", [IMAGE, noise(2, 4, 3, 4)], {"Crop": {"offset": [1, 2]}}),
    ("Reshape", [IMAGE, [2, 3, 7, 8]], {"Reshape": {"dimType": "NHWC"}}),
    ("Reshape", [IMAGE], {"Reshape": {"dims": [2, 8, 3, -1], "dimType": "NHWC"}}),
    ("ArgMax", [noise(1, 5, 1, 1)], {"ArgMax": {"topK": 2}}),
    ("Resize", [IMAGE], {"Resize": {"xScale": 2, "yScale": 1.5}}),
    ("DepthToSpace", [IMAGE], {"DepthSpaceParam": {"blockSize": 2, "mode": "CRD"}}),
    ("SpaceToBatchND", [IMAGE, [2, 2], [[0, 0], [0, 1]]], {}),
    ("ROIAlign", [IMAGE, _BOXES, [1, 0]], {"RoiParameters": _ROI}),
    ("ROIAlign", [IMAGE, _BOXES, [1, 0]], {"RoiParameters": _ROI | {"poolType": "MAXPOOL"}}),
    ("ROIPooling", [IMAGE, [[1.0, 0, 1, 6, 7], [0, 4, 5, 14, 9]]], {"RoiParameters": _ROI}),
    ("GridSample", [IMAGE, noise(2, 3, 3, 2)], {"GridSample": {"paddingMode": "CLAMP"}}),
    ("PriorBox", [IMAGE, noise(1, 3, 30, 40)], {"PriorBox": {
        "minSizes": [8], "maxSizes": [12], "aspectRatios": [2], "variances": [1, 1, 2, 2], "flip": True, "offset": 0.5,
    }}),
    *[("Pooling3D", [noise(1, 2, 5, 5, 6)], {"Pool3D": {
        "kernels": [3, 3, 2], "strides": [2, 1, 2], "pads": [1, 1, 0], "type": kind,
    }}) for kind in ("MAXPOOL", "AVEPOOL")],
    ("Convolution3D", [noise(1, 2, 4, 5, 5)], {"Convolution3D": {"weight": noise(108), "bias": noise(3), "common": {
        "kernels": [2, 3, 3], "strides": [1, 2, 1], "dilates": [1, 1, 1], "pads": [1, 0, 1, 0, 1, 1], "outputCount": 3,
    }}}),
    *[(kind, [IMAGE], {"Convolution2D": {"common": common(4, 4, **fields), "weight": noise(size), "bias": CHANNELS}})
      for kind, size, fields in [
        ("Convolution", 144, {"padMode": "SAME", "strideX": 2, "strideY": 2, "relu6": True}),
        ("Convolution", 72, {"group": 2, "pads": [1, 0, 2, 1], "dilateX": 2}),
        ("ConvolutionDepthwise", 36, {"group": 4, "padMode": "VALID", "relu": True}),
        ("Deconvolution", 144, {"padMode": "SAME", "strideX": 2, "strideY": 2}),
        ("Deconvolution", 144, {"pads": [1, 0, 0, 1], "outPads": [1, 0], "strideY": 2}),
        ("DeconvolutionDepthwise", 36, {"group": 4, "padX": 1, "strideX": 2}),
    ]],
    ("Dilation2D", [IMAGE[:1]], {"Convolution2D": {"common": common(4, 4, padMode="SAME"), "weight": noise(36)}}),
]  # fmt: skip


@pytest.mark.parametrize(("kind", "operands", "table"), PLAIN, ids=[case[0] for case in PLAIN])
def test_plain_operator(tmp_path, kind, operands, table):
    net = Net()
    net.check(tmp_path, net.op(kind, net.input(operands[0]), *operands[1:], **table), tolerance=1e-3)


@pytest.mark.parametrize(("kind", "operands", "table"), PACKED, ids=[case[0] for case in PACKED])
def test_packed_operator(tmp_path, kind, operands, table):
    net = Net()
    net.check(tmp_path, net.op(kind, net.input(operands[0], "NC4HW4"), *operands[1:], **table), tolerance=1e-3)


@pytest.mark.parametrize(
    ("source", "points", "count"),
    [("CAFFE", [1, 4], 3), ("ONNX", [2, -1, 1], 3), ("TENSORFLOW", [2], 2), ("TORCH", [3], 2)],
)
def test_slice_points_mean_what_their_source_does(tmp_path, source, points, count):
    net = Net()
    table = {"axis": 2, "slicePoints": points, "sourceType": source}
    net.check(tmp_path, *net.op("Slice", net.input(IMAGE), count=count, Slice=table))


def _random_pool(rng):
    table = {
        "type": rng.choice(["MAXPOOL", "AVEPOOL"]),
        "padType": rng.choice(["CAFFE", "CAFFE", "CAFFE", "SAME", "VALID"]),
        "countType": rng.choice(["DEFAULT", "INCLUDE_PADDING", "EXCLUDE_PADDING"]),
        "ceilModel": rng.random() < 0.5,
    }
    table |= {f"kernel{axis}": rng.randint(1, 4) for axis in "XY"} | {
        f"stride{axis}": rng.randint(1, 3) for axis in "XY"
    }
    if table["padType"] != "CAFFE":
        return table
    amounts = [rng.randint(0, 2) for _ in range(4)]
    return table | ({"pads": amounts} if rng.random() < 0.5 else {"padY": amounts[0], "padX": amounts[1]})


@pytest.mark.parametrize("dims", [None, [2, 4, -1, -1]])
def test_every_pooling_padding(tmp_path, dims):
    rng, net = random.Random(0), Net()
    x = net.input(IMAGE, "NC4HW4", dims)
    outputs = [net.op("Pooling", x, Pool=_random_pool(rng)) for _ in range(150)]
    net.check(tmp_path, *outputs, feeds=[{x: noise(2, 4, 9, 4)}] if dims else [])


def test_a_window_larger_than_the_image(tmp_path):
    net, window = Net(), {"kernelX": 9, "kernelY": 8, "strideX": 2, "strideY": 2}
    x = net.input(IMAGE, "NC4HW4")
    net.check(tmp_path, *(net.op("Pooling", x, Pool=window | {"type": kind}) for kind in ("MAXPOOL", "AVEPOOL")))


def test_an_ordinary_pool_stays_one_node(tmp_path):
    net, table = Net(), {"kernelX": 3, "kernelY": 3, "strideX": 2, "strideY": 2, "padX": 1, "padY": 1}
    graph = net.check(tmp_path, net.op("Pooling", net.input(noise(1, 4, 7, 7), "NC4HW4"), Pool=table))
    assert op_names(graph) == ["max_pool"]


@pytest.mark.parametrize("kind", [1, 2, 4])
def test_every_way_to_resize(tmp_path, kind):
    net = Net()
    x, outputs = net.input(IMAGE, "NC4HW4"), []
    modes = [{"ctm": ctm} for ctm in ("AlignCorners", "HalfPixels", "PytorchHalfPixels", "Asymmetric")]
    for mode in [*modes, {"ctm": "TensorflowHalfPixels"}, {"alignCorners": True}, {"halfPixelCenters": True}]:
        table = mode | {"resizeType": kind}
        outputs.append(net.op("Interp", x, Interp=table | {"outputHeight": 14, "outputWidth": 5}))
        outputs.append(net.op("Interp", x, Interp=table | {"heightScale": 2, "widthScale": 1.5}))
        outputs += [net.op("Interp", x, sizes, Interp=table) for sizes in ([9, 21], [2, 4, 4, 10], [1, 1, 1.7, 0.6])]
    net.check(tmp_path, *outputs)


def test_layout_tags_are_followed(tmp_path):
    net = Net()
    x = net.input(noise(2, 6, 7, 4), "NHWC")
    packed = net.convert(x)
    pooled = net.op("Pooling", x, Pool={"isGlobal": True, "type": "AVEPOOL"})
    sizes = net.op("Shape", packed, layout="NHWC")
    flat = net.op("Reshape", net.convert(packed, "NCHW"), Reshape={"dims": [2, -1]})
    net.check(tmp_path, pooled, sizes, flat, net.convert(net.op("Softmax", packed, Axis={"axis": 1}), "NHWC"))


def test_recurrent_layers(tmp_path):
    net = Net()
    x, state = net.input(noise(5, 2, 3)), noise(2, 2, 4)
    lstm = net.op(
        "LSTM", x, noise(2, 16, 3), noise(2, 16, 4), noise(2, 16), state, -state, count=3, LSTM={"outputCount": 4}
    )
    weights = noise(7, 8), noise(1, 8), noise(7, 4), noise(1, 4), noise(1, 12)
    table = {"numUnits": 4, "keepAllOutputs": True, "linearBeforeReset": True}
    net.check(
        tmp_path, *lstm, *net.op("RNNSequenceGRU", x, *weights, state[:1], count=2, RNNParam=table), tolerance=1e-3
    )


def _raster(net, shape, *parts):
    regions = [number for _, region in parts for number in region]
    attributes = [{"key": "shape", "list": {"i": shape}}, {"key": "region", "list": {"i": regions}}]
    return net.op("Raster", *(x for x, _ in parts), Extra={"attr": attributes})


def test_regular_regions_need_no_indices(tmp_path):
    net = Net()
    x = net.input(noise(2, 3, 4))
    turned = _raster(net, [2, 4, 3], (x, [0, 12, 1, 4, 0, 12, 3, 1, 2, 4, 3]))
    joined = _raster(net, [6, 5], (x, [1, 0, 4, 1, 0, 0, 5, 1, 1, 6, 2]), (x, [0, 0, 4, 0, 2, 0, 5, 1, 1, 6, 3]))
    assert not {"gather", "scatter_nd"} & set(op_names(net.check(tmp_path, turned, joined)))


def test_random_regions(tmp_path):
    rng, net, expected = random.Random(0), Net(), {}
    data = noise(120)
    x = net.input(data)
    for _ in range(150):
        sizes = [rng.randint(1, 3) for _ in range(3)]
        taken = [rng.randint(6, 20), *(rng.choice([0, 1, 2, 3, 4, 6, 12, -1]) for _ in range(3))]
        placed = [rng.randint(0, 2), *rng.sample([1, 3, 9], 3)]
        sources, places = (view[0] + np.tensordot(view[1:], np.indices(sizes), 1) for view in (taken, placed))
        wanted = np.zeros(36, np.float32)
        wanted[places] = data[sources]
        expected[_raster(net, [36], (x, [*taken, *placed, *sizes]))] = wanted
    assert_close(evaluate(read(net.save(tmp_path, *expected)), net.feeds), expected)


def _loop(net, inputs, shape, count, operation, sizes, views, steps, pickers=None, **command):
    command |= {"op": operation, "size": sizes, "steps": steps, "indexes": [len(inputs), *range(len(views) - 1)]}
    command |= {"view": [{"offset": 0, "stride": view} for view in views], "iterIndexes": pickers or [-1] * len(views)}
    table = {"tensorNumber": len(inputs) + 1, "inputIndexes": list(range(len(inputs))), "outputIndexes": [len(inputs)]}
    described = {"index": len(inputs), "blob": {"dims": shape, "dataFormat": "NCHW"}}
    table |= {"loopNumber": count, "commands": [command], "extraTensorInfos": [described]}
    return net.op("While", *inputs, LoopParam=table)


def test_loops_of_commands(tmp_path):
    net = Net()
    x, y, rows = net.input(noise(2, 3, 4)), net.input(noise(2, 4, 5)), net.input([5, 0, 2])
    row, add = [0, 0, 1], {"type": "BinaryOp", "main": ("BinaryOp", {"opType": "ADD"})}
    gathered = _loop(net, [x, rows], [3, 4], 3, {"type": "UnaryOp"}, [1, 1, 4], [row, row], [4, 4], [-1, 1])
    summed = _loop(net, [x, y], [6, 4], 6, add, [1, 1, 4], [row] * 3, [4, 4, 0])
    views = [[5, 0, 1], [4, 1, 0], [0, 5, 1]]
    product = _loop(
        net, [x, y], [2, 3, 5], 2, {"type": "MatMul", "main": ("MatMul", {})}, [3, 4, 5], views, [15, 12, 20]
    )
    path = net.save(tmp_path, gathered, summed, product)
    assert_close(evaluate(read(path), net.feeds), run_file(path, net.feeds))


def test_a_static_model_goes_by_its_stored_shapes_and_steps(tmp_path):
    net, whole = Net(usage="INFERENCE_STATIC"), {"offset": 0, "stride": [1, 1, 1]}

    def stored(x, dims, layout, **fields):
        return net.describe(x, blob={"dims": dims, "dataFormat": layout}, **fields)

    x = stored(net.input(noise(1, 3, 5, 7)), [1, 3, 5, 7], "NCHW")
    region = {"src": whole, "dst": whole, "size": [1, 1, 105], "origin": 0}
    packed = stored(net.op("Raster", x), [1, 3, 5, 7], "NC4HW4", regions=[region])
    table = {"resizeType": 2, "heightScale": 2 / 3, "widthScale": 2 / 3, "heightOffset": -1 / 6, "widthOffset": -1 / 6}
    net.check(tmp_path, stored(net.op("Interp", packed, Interp=table), [1, 3, 7, 10], "NC4HW4"))


@pytest.mark.parametrize("threshold", [0.2, 1.6])
def test_detection_output(tmp_path, threshold):
    net, anchors = Net(), {"minSizes": [12], "aspectRatios": [2], "variances": [0.1, 0.1, 0.2, 0.2], "offset": 0.5}
    priors = net.op("PriorBox", *(net.input(noise(1, 4, size, size), "NC4HW4") for size in (3, 30)), PriorBox=anchors)
    offsets, scores = (net.input(noise(1, 18 * each, 1, 1), "NC4HW4") for each in (4, 3))
    table = {"classCount": 3, "nmsThresholdold": 0.3, "keepTopK": 6, "confidenceThreshold": threshold}
    y = net.op("DetectionOutput", offsets, scores, priors, DetectionOutput=table)
    path = net.save(tmp_path, y)
    got, wanted = evaluate(read(path), net.feeds)[y], run_file(path, net.feeds)[y]
    found = np.count_nonzero(got[..., 0])  # the runtime leaves the other rows unwritten
    assert got.shape == (1, 1, 6, 6)
    assert (found == 6) == (threshold == 0.2)
    assert found > 0
    assert_close(got[:, :, :found], wanted[:, :, :found])


@pytest.mark.parametrize("count", [2, 4])
def test_unique(tmp_path, count):
    net = Net()
    net.check(tmp_path, *net.op("Unique", net.input([4, 1, 1, 7, 4, 2]), count=count))


@pytest.mark.parametrize(
    "blobs",
    [
        {"weightI": 60, "weightH": 36, "bias": 12},
        {"weightI": 60, "weightH": 36, "bias": 24},
        {"weightI": 120},  # cuDNN's
    ],
)
def test_caffes_lstm(tmp_path, blobs):
    net = Net()
    table = {name: {"dims": [size], "float32s": noise(size)} for name, size in blobs.items()}
    table |= {"outputCount": 3, "clippingThreshold": 0.1}
    net.check(tmp_path, net.op("LSTM", net.input(noise(2, 6, 1, 5), "NC4HW4"), LSTM=table))


def test_sequence_markers_have_no_effect(tmp_path):
    net, sizes = Net(), {"weightI": 60, "weightH": 36, "bias": 12}
    table = {name: {"dims": [size], "float32s": noise(size)} for name, size in sizes.items()} | {"outputCount": 3}
    operands = net.input(noise(1, 6, 1, 5), "NC4HW4"), net.input(np.zeros((1, 6, 1, 1)), "NC4HW4")
    assert "markers" in net.check(tmp_path, net.op("LSTM", *operands, LSTM=table)).notes[0]


@pytest.mark.parametrize(("limit", "use_peephole"), [(-1, False), (0.5, True)])
def test_tensorflows_lstm_step(tmp_path, limit, use_peephole):
    """NumPy gives the answer, since the runtime's kernel crashes now and then."""
    net, x, cell, hidden = Net(), noise(2, 5), noise(2, 3), noise(2, 3, seed=1)
    weight, peepholes, bias = noise(8, 12), noise(3, 3), noise(12)
    table = {"cell_clip": limit, "use_peephole": use_peephole, "forget_bias": 0.3}
    operands = *map(net.input, (x, cell, hidden)), weight, *peepholes, bias
    results = net.op("LSTMBlockCell", *operands, count=7, LSTMBlockCell=table)

    def gate(total, peeped):
        return 1 / (1 + np.exp(-total - peeped * use_peephole))

    i, c, f, o = np.split(np.hstack([x, hidden]) @ weight + bias, 4, axis=1)
    i, c, f = gate(i, cell * peepholes[0]), np.tanh(c), gate(f + 0.3, cell * peepholes[1])
    cell = np.clip(i * c + f * cell, *((-limit, limit) if limit > 0 else (-np.inf, np.inf)))
    o = gate(o, cell * peepholes[2])
    want = dict(zip(results, (i, cell, f, o, c, np.tanh(cell), o * np.tanh(cell)), strict=True))
    assert_close(evaluate(read(net.save(tmp_path, *results)), net.feeds), want)


@pytest.mark.parametrize("offset", [[], [1], [-2]])
def test_an_identity_matrix(tmp_path, offset):
    net = Net()
    x = net.input(noise(2, 3, 4))
    net.check(tmp_path, net.binary("ADD", x, net.op("EyeLike", x, *offset)))


def test_the_axis_in_a_gather_table_has_no_effect(tmp_path):
    net = Net()
    net.check(tmp_path, net.op("Gather", net.input(noise(3, 3)), [2, 0], Gather={"axis": 1}))


def test_a_slice_as_older_converters_lower_it(tmp_path):
    net = Net()
    x = net.input(noise(2, 9, 3), dims=[2, 9, -1])
    rank = net.op("Unsqueeze", net.op("Rank", x), SqueezeParam={"squeezeDims": [0]})
    begin, end, mask = (net.op("ScatterNd", [1], [update], rank) for update in (2, 7, 1))
    end = net.binary("ADD", end, net.binary("MUL", net.binary("SUB", 1, mask), net.op("Shape", x)))
    graph = net.check(tmp_path, net.op("StridedSlice", x, begin, end, [1, 1, 1], StridedSliceParam={}))
    assert graph.outputs[0].shape[:2] == (2, 5)
