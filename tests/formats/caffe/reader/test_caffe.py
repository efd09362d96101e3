"""Caffe models, converted and compared with OpenCV's dnn module, or with NumPy where OpenCV lacks the layer."""

import numpy as np
import pytest
from support import TARGETS, check_file, noise, run_file

import nnferry
from nnferry.formats.caffe.schema import SCHEMA

X = noise(2, 4, 7, 6)


def layer(kind, settings="", bottoms="x", tops="y", name=None):
    links = [f'bottom: "{name}"' for name in bottoms.split()] + [f'top: "{name}"' for name in tops.split()]
    return f'layer {{ name: "{name or tops.split()[0]}" type: "{kind}" {" ".join(links)} {settings} }}\n'


def save(folder, text, blobs=None, feeds=None, old_weights=False):
    shapes = {name: " ".join(f"dim: {size}" for size in x.shape) for name, x in (feeds or {"x": X}).items()}
    inputs = "".join(f'input: "{name}" input_shape {{ {shape} }}\n' for name, shape in shapes.items())
    (folder / "net.prototxt").write_text(inputs + text)
    net = SCHEMA["NetParameter"](name=b"net")
    for name, arrays in (blobs or {"none": []}).items():
        stored = net.layers.add(name=name, type="CONVOLUTION", top=[name]) if old_weights else net.layer.add(name=name)
        for array in arrays:
            blob = stored.blobs.add(data=array.ravel().tolist())
            if old_weights:
                blob.num, blob.channels, blob.height, blob.width = (1,) * (4 - array.ndim) + array.shape
            else:
                blob.shape.dim.extend(array.shape)
    (folder / "net.caffemodel").write_bytes(net.SerializeToString())
    return folder / "net.prototxt"


def check(folder, text, blobs=None, feeds=None, expected=None, targets=TARGETS, **options):
    source, feeds = save(folder, text, blobs, feeds), feeds or {"x": X}
    return check_file(source, feeds, expected or run_file(source, feeds), targets, **options)


CONV = layer("Convolution", "convolution_param { num_output: 6 kernel_size: 3 pad: 1 stride: 2 group: 2 }")
CONV_BLOBS = [noise(6, 2, 3, 3), noise(6)]
POSITIVE = noise(4) ** 2 + 1

AGAINST_OPENCV = {
    "conv": (CONV, CONV_BLOBS),
    "conv_sides": (
        layer(
            "Convolution",
            "convolution_param { num_output: 2 kernel_h: 3 kernel_w: 1 pad_h: 2 pad_w: 0 dilation: 2 }",
        ),
        [noise(2, 4, 3, 1), noise(2)],
    ),
    "deconv": (
        layer("Deconvolution", "convolution_param { num_output: 6 kernel_size: 4 stride: 2 pad: 1 group: 2 }"),
        [noise(4, 3, 4, 4), noise(6)],
    ),
    **{
        f"pool_{method}_{index}": (layer("Pooling", f"pooling_param {{ pool: {method} {window} }}"), [])
        for method in ("MAX", "AVE")
        for index, window in enumerate(
            [
                "kernel_size: 3 stride: 2",
                "kernel_size: 3 stride: 2 pad: 1",
                "kernel_size: 2 stride: 2 pad: 1",
                "kernel_h: 2 kernel_w: 3 stride_h: 2 stride_w: 2 ceil_mode: false",
                "global_pooling: true",
            ]
        )
    },
    "inner_product": (layer("InnerProduct", "inner_product_param { num_output: 3 }"), [noise(3, 168), noise(3)]),
    "batch_norm": (layer("BatchNorm"), [noise(4), POSITIVE, np.float32([2])]),
    "scale": (layer("Scale", "scale_param { bias_term: true }"), [noise(4), POSITIVE]),
    "prelu": (layer("PReLU"), [noise(4)]),
    "normalize": (layer("Normalize", "norm_param { across_spatial: false channel_shared: false }"), [noise(4)]),
    "lrn": (layer("LRN", "lrn_param { local_size: 3 alpha: 0.5 }"), []),
    "lrn_within": (layer("LRN", "lrn_param { local_size: 3 alpha: 0.5 norm_region: WITHIN_CHANNEL }"), []),
    "mvn": (layer("MVN"), []),
    "leaky": (layer("ReLU", "relu_param { negative_slope: 0.2 }"), []),
    "power": (layer("Power", "power_param { power: 2 scale: 0.5 shift: 1 }"), []),
    "exp": (layer("Exp", "exp_param { base: 2 scale: 0.5 shift: 1 }"), []),
    **{kind: (layer(kind), []) for kind in ("AbsVal", "BNLL", "Sigmoid", "TanH", "ELU", "Softmax", "ReLU6", "Flatten")},
    "reshape": (layer("Reshape", "reshape_param { shape { dim: 0 dim: -1 dim: 2 } axis: 1 }"), []),
    "permute": (layer("Permute", "permute_param { order: 0 order: 2 order: 3 order: 1 }"), []),
    "slice_eltwise": (
        layer("Slice", tops="a b") + layer("Eltwise", "eltwise_param { coeff: 2 coeff: -1 }", "a b"),
        [],
    ),
    "split": (layer("Split", tops="a b") + layer("Eltwise", "eltwise_param { operation: PROD }", "a b"), []),
    "crop": (
        layer("Pooling", "pooling_param { kernel_size: 3 }", tops="a")
        + layer("Crop", "crop_param { offset: 2 offset: 1 }", "x a"),
        [],
    ),
}


@pytest.mark.parametrize("name", AGAINST_OPENCV)
def test_layers_match_opencv(tmp_path, name):
    text, blobs = AGAINST_OPENCV[name]
    check(tmp_path, text, {"y": blobs})


UNPOOL = layer("Pooling", "pooling_param { kernel_h: 1 kernel_w: 2 stride_h: 1 stride_w: 2 }", tops="p mask")
PAIRS = X.reshape(2, 4, 7, 3, 2)
AGAINST_NUMPY = {
    "depthwise": (
        layer("ConvolutionDepthwise", "convolution_param { num_output: 4 kernel_size: 1 bias_term: false }"),
        [noise(4, 1, 1, 1)],
        X * noise(4, 1, 1, 1)[:, 0],
    ),
    "floor_pool": (
        layer("Pooling", "pooling_param { kernel_size: 2 stride: 2 round_mode: FLOOR }"),
        [],
        X[:, :, :6].reshape(2, 4, 3, 2, 3, 2).max((3, 5)),
    ),
    "upsample": (layer("Upsample", "upsample_param { scale: 2 }"), [], X.repeat(2, 2).repeat(2, 3)),
    "unpool": (
        UNPOOL + layer("Upsample", "upsample_param { scale_h: 1 scale_w: 2 }", "p mask"),
        [],
        np.where(PAIRS.max(-1, keepdims=True) == PAIRS, PAIRS, 0).reshape(X.shape),
    ),
    "interp": (layer("Interp", "interp_param { shrink_factor: 5 pad_end: -1 pad_beg: 0 }"), [], X[:, :, :6:5, :1]),
    "shuffle": (layer("ShuffleChannel", "shuffle_channel_param { group: 2 }"), [], X[:, [0, 2, 1, 3]]),
    "bias": (layer("Bias", "bias_param { axis: 2 num_axes: -1 }"), [noise(7, 6)], X + noise(7, 6)),
    "reduction": (
        layer("Reduction", "reduction_param { operation: ASUM axis: 2 coeff: 2 }"),
        [],
        2 * abs(X).sum((2, 3)),
    ),
    "arg_max": (layer("ArgMax", "argmax_param { axis: 1 }"), [], X.argmax(1, keepdims=True).astype("f")),
    "tile": (layer("Tile", "tile_param { axis: -1 tiles: 2 }"), [], np.tile(X, 2)),
    "threshold": (layer("Threshold", "threshold_param { threshold: 0.5 }"), [], (X > 0.5).astype("f")),
    "pyramid": (layer("SPP", "spp_param { pyramid_height: 1 }"), [], X.max((2, 3), keepdims=True)),
    "transposed_product": (
        layer("InnerProduct", "inner_product_param { num_output: 3 axis: -1 transpose: true bias_term: false }"),
        [noise(6, 3)],
        X @ noise(6, 3),
    ),
}


@pytest.mark.parametrize("name", AGAINST_NUMPY)
def test_layers_that_opencv_lacks(tmp_path, name):
    text, blobs, expected = AGAINST_NUMPY[name]
    check(tmp_path, text, {"y": blobs}, expected={"y": expected})


def test_lstm_restarts_where_its_marker_is_zero(tmp_path):
    feeds = {"x": noise(4, 2, 3), "go": np.float32([[0, 0], [1, 1], [0, 1], [1, 1]])}
    weight, bias, recurrence = blobs = [noise(8, 3), noise(8), noise(8, 2)]
    hidden, cell, rows = np.zeros((2, 2)), np.zeros((2, 2)), []
    for x, go in zip(feeds["x"], feeds["go"][..., None], strict=True):
        gates = np.split(x @ weight.T + bias + go * hidden @ recurrence.T, 4, axis=1)
        admit, forget, reveal = (1 / (1 + np.exp(-gate)) for gate in gates[:3])
        cell = go * forget * cell + admit * np.tanh(gates[3])
        rows.append(hidden := reveal * np.tanh(cell))
    check(
        tmp_path, layer("LSTM", "recurrent_param { num_output: 2 }", "x go"), {"y": blobs}, feeds, {"y": np.array(rows)}
    )


@pytest.mark.parametrize("is_full", [False, True], ids=["plain", "static input and state"])
def test_rnn(tmp_path, is_full):
    feeds = {"x": noise(4, 2, 3), "go": np.float32([[1, 0], [1, 1], [0, 1], [1, 1]])}
    shapes = [(5, 3), (5,), (5, 6), (5, 5), (5, 5), (5,)]
    weight, bias, static_weight, recurrence, last, last_bias = blobs = [noise(*s, seed=n) for n, s in enumerate(shapes)]
    hidden, rows = np.zeros((2, 5)), []
    if is_full:
        feeds |= {"static": noise(2, 3, 2), "h": noise(1, 2, 5)}
        hidden, bias = feeds["h"][0], bias + feeds["static"].reshape(2, 6) @ static_weight.T
    else:
        del blobs[2]
    for x, go in zip(feeds["x"], feeds["go"][..., None], strict=True):
        hidden = np.tanh(x @ weight.T + bias + go * hidden @ recurrence.T)
        rows.append(np.tanh(hidden @ last.T + last_bias))
    expected = {"y": np.array(rows)} | ({"h_last": hidden[None]} if is_full else {})
    settings = f"recurrent_param {{ num_output: 5 expose_hidden: {int(is_full)} }}"
    check(tmp_path, layer("RNN", settings, " ".join(feeds), " ".join(expected)), {"y": blobs}, feeds, expected)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ROIPooling", "roi_pooling_param { pooled_h: 3 pooled_w: 7 spatial_scale: 0.5 }"),
        ("PSROIPooling", "psroi_pooling_param { output_dim: 2 group_size: 3 spatial_scale: 0.5 }"),
    ],
)
def test_roi_pooling_matches_opencv(tmp_path, kind, settings):
    """Every width up to 64 occurs, since a bin's edge hangs on how the width's quotient rounds."""
    regions = [[n % 2, 2 * (n % 5) - 3, n - 20, 2 * (n % 5 + n) - 3, n + n % 9] for n in range(64)]
    feeds = {"x": noise(2, 18, 20, 64), "regions": np.float32([*regions, [0, 30, 9, 8, 2], [1, 200, 0, 220, 9]])}
    check(tmp_path, layer(kind, settings, "x regions"), feeds=feeds)


def test_axpy(tmp_path):
    feeds = {"a": noise(2, 4, 1, 1), "x": X, "b": noise(*X.shape, seed=1)}
    check(tmp_path, layer("Axpy", bottoms="a x b"), feeds=feeds, expected={"y": feeds["a"] * X + feeds["b"]})


@pytest.mark.parametrize("mode", ["INFERENCE", "LEARN"])
def test_segnet_batch_norm(tmp_path, mode):
    scale, shift = blobs = [noise(1, 4, 1, 1), noise(1, 4, 1, 1, seed=1)]
    x = X if mode == "INFERENCE" else (X - X.mean((0, 2, 3), keepdims=True)) / X.std((0, 2, 3), keepdims=True)
    check(tmp_path, layer("BN", f"bn_param {{ bn_mode: {mode} }}"), {"y": blobs}, expected={"y": x * scale + shift})


@pytest.mark.parametrize(
    ("kinds", "tops", "advice"),
    [
        ("ReLU TanH Python", "a b y", "with --output b,"),
        ("Python ReLU TanH", "a b y", "with --input a:SHAPE,"),
        ("ReLU TanH Python", "a b b", "around these nodes"),
    ],
)
def test_a_refusal_gives_the_cut(tmp_path, kinds, tops, advice):
    links = zip(kinds.split(), ["x", *tops.split()], tops.split(), strict=False)
    source = save(tmp_path, "".join(layer(kind, "", bottom, top, kind) for kind, bottom, top in links))
    with pytest.raises(nnferry.UnsupportedError, match=f"cut the graph {advice}"):
        nnferry.convert(source, tmp_path / "out.mnn")


@pytest.mark.parametrize(
    "settings",
    [
        "code_type: CENTER_SIZE keep_top_k: 10 confidence_threshold: 0.2",
        "code_type: CENTER_SIZE keep_top_k: 80 confidence_threshold: 0.9",
        "code_type: CORNER keep_top_k: 5 confidence_threshold: 2",
    ],
)
def test_ssd_detections_match_opencv(tmp_path, settings):
    sizes = "min_size: 10 max_size: 20 aspect_ratio: 2 flip: true clip: true offset: 0.5"
    variances = "variance: 0.1 variance: 0.1 variance: 0.2 variance: 0.2"
    text = layer("PriorBox", f"prior_box_param {{ {sizes} {variances} }}", "map image", "priors")
    common = "num_classes: 3 share_location: true background_label_id: 0 nms_param { nms_threshold: 0.45 top_k: 20 }"
    text += layer("DetectionOutput", f"detection_output_param {{ {common} {settings} }}", "loc conf priors")
    scores = np.random.default_rng(0).random((2, 48 * 3), np.float32)
    feeds = {"map": noise(2, 1, 3, 4), "image": noise(2, 1, 30, 40), "loc": noise(2, 48 * 4), "conf": scores}
    check(tmp_path, text, feeds=feeds)


def test_in_place_and_training_layers(tmp_path):
    text = CONV + layer("ReLU", "", "y", "y", "relu") + layer("Dropout", "", "y", "y", "drop")
    text += layer("Power", "power_param { scale: 9 } include { phase: TRAIN }", "y", "y", "only_training")
    reports = check(tmp_path, text + layer("SoftmaxWithLoss", "", "y label", "loss"), {"y": CONV_BLOBS})
    assert [output.name for output in reports["mnn"].outputs] == ["y"]


@pytest.mark.parametrize("old_text", [False, True])
@pytest.mark.parametrize("old_weights", [False, True])
def test_both_generations_of_layers_mix(tmp_path, old_text, old_weights):
    expected = run_file(save(tmp_path, CONV, {"y": CONV_BLOBS}), {"x": X})
    text = CONV.replace("layer {", "layers {").replace('"Convolution"', "CONVOLUTION") if old_text else CONV
    check_file(save(tmp_path, text, {"y": CONV_BLOBS}, old_weights=old_weights), {"x": X}, expected, "mnn")


def test_dynamic_sizes_and_cuts(tmp_path):
    text = CONV.replace('top: "y"', 'top: "a"') + layer(
        "Pooling", "pooling_param { kernel_size: 3 stride: 2 }", "a", "p"
    )
    source = save(tmp_path, text + layer("Mystery", "", "p", "z"), {"y": CONV_BLOBS})
    feeds = [{"x": noise(1, 4, 12, 9)}, {"x": noise(2, 4, 7, 16)}]
    expected = [run_file(source, feed, ["p"]) for feed in feeds]
    check_file(source, feeds, expected, inputs={"x": ("N", 4, "H", "W")}, outputs=["p"])
    report = nnferry.convert(source, tmp_path / "cut.mnn", inputs={"a": (1, 6, 5, 5)}, outputs=["p"], verify=True)
    assert [tensor.name for tensor in report.inputs] == ["a"]


def test_untidy_text_reads_like_clean_text(tmp_path):
    source = save(tmp_path, CONV, {"y": CONV_BLOBS})
    nnferry.convert(source, tmp_path / "clean.mnn")
    source.write_bytes(b"\xef\xbb\xbf# \xe9\r\n" + source.read_bytes().replace(b"\n", b"\r\n").replace(b" ", b"\t"))
    nnferry.convert(source, tmp_path / "untidy.mnn", verify=True)
    assert (tmp_path / "untidy.mnn").read_bytes() == (tmp_path / "clean.mnn").read_bytes()


def test_a_caffemodel_finds_its_prototxt_or_asks_for_it(tmp_path):
    source = save(tmp_path, CONV, {"y": CONV_BLOBS})
    expected = run_file(source, {"x": X})
    source.rename(tmp_path / "deploy.prototxt")
    check_file(tmp_path / "net.caffemodel", {"x": X}, expected, "mnn")
    (tmp_path / "deploy.prototxt").unlink()
    with pytest.raises(nnferry.Error, match=r"no prototxt.*--weights"):
        nnferry.convert(tmp_path / "net.caffemodel", tmp_path / "out.mnn")


@pytest.mark.parametrize(
    ("text", "blobs", "message"),
    [
        (CONV, [noise(6, 2, 5, 5), noise(6)], r"y \(Convolution\).*\[6, 2, 5, 5\].*\[6, 2, 3, 3\]"),
        (CONV, CONV_BLOBS[:1], "calls for 2 blobs"),
        (CONV, [], "needs weights"),
        (layer("A", tops="a") + layer("B", bottoms="a"), [], r"(?s)type A .*type B "),
        (layer("ReLU", "relu_param { cap: 3 }"), [], r"relu_param.cap \(line 2\)"),
        (layer("ReLU", "power_param { scale: 3 }"), [], "power_param.scale"),
        (layer("ReLU", bottoms="nowhere"), [], "no layer makes the blob nowhere"),
        (layer("ReLU", bottoms="x x"), [], "cannot take 2 bottoms"),
        (layer("Pooling", "pooling_param { kernel_size: 1 stride: 2 }"), [], "outside the image"),
        (layer("ReLU") + "layer { name: }", [], "line 3"),
    ],
)
def test_refusals(tmp_path, text, blobs, message):
    with pytest.raises(nnferry.Error, match=message):
        nnferry.convert(save(tmp_path, text, {"y": blobs}), tmp_path / "out.mnn")
