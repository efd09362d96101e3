"""The uint8 operators of models that were quantised in TensorFlow.

MNN's wheels have lacked most of their kernels since 3.1, so NumPy gives the answers.
"""

import numpy as np
import pytest
from formats.mnn.reader.mnn_nets import Net, common, evaluate, read
from numpy.lib.stride_tricks import sliding_window_view
from support import noise, run_file

import nnferry

DATA, FILTER, RESULT = ({"scale": scale, "zeroPoint": zero} for scale, zero in [(0.02, 120), (0.004, 131), (0.06, 100)])


def _bytes(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(0, 256, shape, np.uint8)


def _real(x, qparams):
    return (x.astype(float) - qparams["zeroPoint"]) * qparams["scale"]


def _levels(x, qparams):
    return np.clip(np.floor(x / qparams["scale"] + 0.5) + qparams["zeroPoint"], 0, 255)


def _windows(x, kernel, strides, padding, fill=0.0):
    """[batch, row, column, channel, *kernel]"""
    if padding == "SAME":
        totals = [
            (size - 1) // step * step + span - size
            for size, span, step in zip(x.shape[1:3], kernel, strides, strict=True)
        ]
        x = np.pad(x, [(0, 0), *((total // 2, total - total // 2) for total in totals), (0, 0)], constant_values=fill)
    return sliding_window_view(x, kernel, (1, 2))[:, :: strides[0], :: strides[1]]


def _bias(count):
    return (noise(count) * 3000).astype(np.int32)


def _convolution(net, x, window, weight, kind="TfQuantizedConv2D", **fields):
    table = {"common": window, "weight": weight.ravel(), "bias": _bias(weight.shape[-1])}
    table |= {"inputQuantizedParam": DATA, "filterQuantizedParam": FILTER, "outputQuantizedParam": RESULT}
    return net.op(kind, x, TfQuantizedConv2D=table | {"modelFormat": "TFLITE", "biasflag": True} | fields)


def _image(net, *shape, seed=0):
    return net.convert(net.input(_bytes(*shape, seed=seed), "NHWC"))


def _assert_steps(got, want, share=0.05):
    """A result that lies near a half may round the other way."""
    assert (got.dtype, got.shape) == (np.uint8, want.shape) and len(np.unique(want)) > 3
    steps = np.abs(got.astype(int) - want)
    assert steps.max() <= 1 and steps.mean() <= share


def _check(net, folder, y, want=None, share=0.05):
    """Without `want`, the runtime gives the answer."""
    path = net.save(folder, y)
    _assert_steps(evaluate(read(path), net.feeds)[y], run_file(path, net.feeds)[y] if want is None else want, share)


@pytest.mark.parametrize(
    ("padding", "strides", "activation", "limits"),
    [
        ("SAME", (2, 2), "kTfLiteActRelu6", (0, 6)),
        ("SAME", (1, 1), "kTfLiteActRelu1", (-1, 1)),
        ("VALID", (1, 2), "kTfLiteActRelu", (0, np.inf)),
        ("VALID", (1, 1), "kTfLiteActNone", (-np.inf, np.inf)),
    ],
)
@pytest.mark.parametrize("multiplier", [None, 1, 2])
def test_convolutions(tmp_path, padding, strides, activation, limits, multiplier):
    net, outputs = Net(), 5 * (multiplier or 2)
    weight = _bytes(3, 2, 1 if multiplier else 5, outputs)
    weight[0] = 0
    window = common(outputs, 0, (3, 2), padMode=padding, strideY=strides[0], strideX=strides[1])
    kind = "QuantizedDepthwiseConv2D" if multiplier else "TfQuantizedConv2D"
    fields = {"activationType": activation, "depthMultiplier": multiplier or 1}
    y = _convolution(net, _image(net, 1, 8, 7, 5), window, weight, kind, **fields)

    patches = _windows(_real(_bytes(1, 8, 7, 5), DATA), (3, 2), strides, padding)
    if multiplier:
        sums = np.einsum("nyxohw,hwo->nyxo", patches.repeat(multiplier, 3), _real(weight[:, :, 0], FILTER))
    else:  # the runtime raises a weight of 0 to 1
        sums = np.einsum("nyxchw,hwco->nyxo", patches, _real(np.maximum(weight, 1), FILTER))
    real = np.clip(sums + _bias(outputs) * DATA["scale"] * FILTER["scale"], *limits)
    _check(net, tmp_path, net.convert(y, "NHWC"), _levels(real, RESULT), 0.005)


@pytest.mark.parametrize("layout", ["NC4HW4", "NHWC"])  # MNNConvert packs only the first operand
def test_a_sum(tmp_path, layout):
    net, x, y = Net(), _bytes(1, 4, 4, 4), _bytes(1, 4, 4, 4, seed=1)
    table = {"input1QuantizedParam": DATA, "input2QuantizedParam": RESULT, "outputQuantizedParam": RESULT}
    operands = net.convert(net.input(x, "NHWC")), net.convert(net.input(y, "NHWC"), layout)
    total = net.op("QuantizedAdd", *operands, QuantizedAdd=table | {"activationType": "kTfLiteActRelu"})
    want = _levels(np.maximum(_real(x, DATA) + _real(y, RESULT), 0), RESULT)
    _check(net, tmp_path, net.convert(total, "NHWC"), want)


@pytest.mark.parametrize(("padding", "low", "high"), [("VALID", 0, 255), ("SAME", 110, 140)])
def test_pools(tmp_path, padding, low, high):
    net, x = Net(), _bytes(1, 9, 10, 5)
    table = {"kernelX": 3, "kernelY": 5, "strideX": 2, "strideY": 2, "padType": padding}
    table |= {"outputActivationMin": low, "outputActivationMax": high}
    image, windows = net.input(x, "NHWC"), _windows(x.astype(float), (5, 3), (2, 2), padding, np.nan)
    average = net.convert(net.op("QuantizedAvgPool", net.convert(image), QuantizedAvgPool=table), "NHWC")
    _check(net, tmp_path, average, np.floor(np.nanmean(windows, (4, 5)) + 0.5).clip(low, high))
    _check(net, tmp_path, net.op("QuantizedMaxPool", image, QuantizedMaxPool=table), np.nanmax(windows, (4, 5)), 0)


def test_probabilities(tmp_path):
    net, data, shares = Net(), _bytes(2, 3, 4, 5), {"scale": 1 / 256, "zeroPoint": 0}
    x, powers = net.input(data, "NHWC"), np.exp(data * 0.02)
    y = net.op("QuantizedSoftmax", x, QuantizedSoftmax={"beta": 0.5, "inputScale": 0.04})
    _check(net, tmp_path, y, _levels(powers / powers.sum(-1, keepdims=True), shares))
    y = net.op(
        "QuantizedLogistic", x, QuantizedLogistic={"inputQuantizedParam": RESULT, "outputQuantizedParam": shares}
    )
    _check(net, tmp_path, y, _levels(1 / (1 + np.exp(-_real(data, RESULT))), shares))


@pytest.mark.parametrize("sizes_are_stored", [True, False])
def test_reshaping_and_joining(tmp_path, sizes_are_stored):
    net = Net()
    x, y = net.input(_bytes(1, 2, 3, 4), "NHWC"), net.input(_bytes(1, 5, 2), "NHWC")
    if sizes_are_stored:
        x = net.op("QuantizedReshape", x, QuantizedReshape={"dims": [1, -1, 2], "modelFormat": "TFLITE"})
    else:
        x = net.op("QuantizedReshape", x, net.const([1, -1, 2], "NHWC"), Reshape={"dimType": "NHWC"})
    table = {"axis": 1, "inputScale": [0.06] * 2, "inputZeroPoint": [100] * 2, "outputQuantizedParam": RESULT}
    _check(net, tmp_path, net.op("QuantizedConcat", x, y, QuantizedConcat=table), share=0)


def test_joined_parts_take_the_scale_of_the_result(tmp_path):
    """As in TFLite. The runtime copies the bytes."""
    net, x = Net(), _bytes(2, 9)
    table = {"axis": 1, "inputScale": [0.02, 0.06], "inputZeroPoint": [120, 100], "outputQuantizedParam": RESULT}
    y = net.op("QuantizedConcat", net.input(x), net.input(x), QuantizedConcat=table)
    _check(net, tmp_path, y, np.hstack([np.rint((x - 120.0) / 3) + 100, x]), 0)


@pytest.mark.parametrize("mode", ["MIN_COMBINED", "MIN_FIRST", "SCALED"])
@pytest.mark.parametrize(("dtype", "name"), [(np.uint8, "DT_QUINT8"), (np.int8, "DT_QINT8")])
def test_dequantize_with_a_range(tmp_path, mode, dtype, name):
    net, table = Net(), {"mode": mode, "type": name, "inputQuantizedParam": {}}
    y = net.op("Dequantize", _bytes(2, 8).view(dtype), -1.3, 2.9, Dequantize=table)
    net.check(tmp_path, net.binary("ADD", net.input(noise(2, 8)), y))


def _classifier():
    net = Net()
    x = _convolution(net, _image(net, 1, 6, 6, 3), common(8, 0, padMode="SAME"), _bytes(3, 3, 3, 8))
    window = {"kernelX": 3, "kernelY": 3, "strideX": 3, "strideY": 3, "padType": "VALID", "outputActivationMax": 255}
    x = net.convert(net.op("QuantizedAvgPool", x, QuantizedAvgPool=window), "NHWC")
    return net, net.op("QuantizedReshape", x, QuantizedReshape={"dims": [1, -1]})


@pytest.mark.parametrize("suffix", [".tflite", ".mnn", ".onnx"])
def test_a_model_reaches_every_target(tmp_path, suffix):
    net, x = _classifier()
    table = {"modelFormat": "TFLITE", "type": "DT_QUINT8", "inputQuantizedParam": RESULT}
    y = net.op("Dequantize", x, Dequantize=table)
    path, converted = net.save(tmp_path, x, y), tmp_path / f"out{suffix}"
    nnferry.convert(path, converted)
    got, want = run_file(converted, net.feeds, [x, y]), evaluate(read(path), net.feeds)
    _assert_steps(got[x], want[x], 0.1)
    np.testing.assert_allclose(got[y], (got[x] - 100.0) * 0.06, atol=1e-6)


def test_arithmetic_without_a_scale_is_refused(tmp_path):
    net, x = _classifier()
    with pytest.raises(nnferry.Error, match="no scale for its result"):
        read(net.save(tmp_path, net.binary("MUL", x, x)))


@pytest.mark.parametrize("qparams", [{"scale": 0}, {"scale": float("nan")}, {"scale": 1, "zeroPoint": 300}])
def test_a_damaged_scale_is_named(tmp_path, qparams):
    net = Net()
    y = net.op("QuantizedLogistic", net.input(_bytes(4)), QuantizedLogistic={"inputQuantizedParam": qparams})
    with pytest.raises(nnferry.Error, match="cannot have a scale of"):
        read(net.save(tmp_path, y))
