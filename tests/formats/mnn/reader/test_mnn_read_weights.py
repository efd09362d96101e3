"""Every form of stored weights, and both kinds of int8 model."""

import numpy as np
import pytest
from formats.mnn.reader.mnn_nets import Net, common, evaluate, read
from support import assert_close, noise, op_names, run_file

import nnferry

IMAGE = noise(1, 8, 6, 6)
BIAS = noise(4)
COUNT = 4 * 8 * 9


def _bits(values, width):
    return np.packbits(np.unpackbits(np.asarray(values, np.uint8)[:, None], axis=1)[:, 8 - width :]).tobytes()


def _header():
    return b"\2" + np.array([4, COUNT // 4], "<u2").tobytes()


def _table(values):
    return bytes([len(values) % 256]) + np.array(values, np.int8).tobytes()


def _packed(table, width):
    return _header() + _table(table) + _bits(np.random.default_rng(0).integers(0, len(table), COUNT), width)


def _convolve(net, x=None, **table):
    table = {"common": common(4, 8, padX=1, padY=1), "bias": BIAS, **table}
    return net.op("Convolution", x or net.input(IMAGE, "NC4HW4"), Convolution2D=table)


@pytest.mark.parametrize("bits", range(2, 9))
@pytest.mark.parametrize("blocks", [4, 8])
@pytest.mark.parametrize("asymmetric", [False, True])
def test_packed_weights(tmp_path, bits, blocks, asymmetric):
    net, limit = Net(), 2 ** (bits - 1)
    alpha = np.abs(noise(blocks * (1 + asymmetric)))
    quan = {"type": 1, "buffer": _packed(range(-limit, limit), bits), "alpha": alpha, "quantScale": 1}
    quan |= {"readType": blocks, "aMin": -limit} if asymmetric else {}
    graph = net.check(tmp_path, _convolve(net, quanParameter=quan))
    assert op_names(graph) == (["conv"] if asymmetric else ["dequantize", "conv"])


_SPARSE = _header() + np.array([40], "<u4").tobytes() + b"\3" + _bits([7, 5] * 20, 3) + _table([-9, 4, 30])
OTHER_FORMS = {
    "halves": {"type": 3, "buffer": noise(COUNT, dtype=np.float16).tobytes()},
    "short table": {"type": 1, "buffer": _packed([50, -3, 7, -100, 0], 3), "alpha": BIAS, "quantScale": 0.5},
    "sparse": {"type": 2, "buffer": _SPARSE + _bits([0, 1, 2, 1] * 10, 2), "alpha": BIAS, "quantScale": 1},
    "old bytes": {"type": 4, "buffer": (noise(COUNT) * 30).astype(np.int8), "alpha": noise(8)},
    "half scales": {
        "type": 1,
        "buffer": _packed(range(-8, 8), 4),
        "alphaFp16": BIAS.astype(np.float16).view(np.uint16),
        "scaleStorage": "FP16",
        "quantScale": 1,
    },
}


@pytest.mark.parametrize("form", OTHER_FORMS)
def test_other_weight_forms(tmp_path, form):
    net = Net()
    net.check(tmp_path, _convolve(net, quanParameter=OTHER_FORMS[form]))


def test_external_weights(tmp_path):
    net, buffer = Net(), _packed(range(-8, 8), 4)
    parts = [b"odd", noise(COUNT).tobytes(), BIAS.tobytes(), buffer, BIAS.tobytes(), BIAS.tobytes()]
    (tmp_path / "net.mnn.weight").write_bytes(b"".join(parts))
    x, quan = net.input(IMAGE, "NC4HW4"), {"type": 1, "quantScale": 1}
    plain = _convolve(net, x, bias=None, external=[3, COUNT * 4, 16])
    packed = _convolve(net, x, bias=None, quanParameter=quan, external=[19 + COUNT * 4, len(buffer), 16, 16, 0])
    shift = net.op("Const", Blob={"dims": [4, 1, 1], "dataFormat": "NCHW", "external": [7, 16]})
    net.check(tmp_path, plain, net.binary("ADD", net.convert(packed, "NCHW"), shift))

    (tmp_path / "net.mnn.weight").write_bytes(b"short")
    with pytest.raises(nnferry.Error, match="do not fit"):
        read(tmp_path / "net.mnn")
    (tmp_path / "net.mnn.weight").unlink()
    with pytest.raises(nnferry.Error, match=r"net\.mnn\.weight, which must be beside"):
        read(tmp_path / "net.mnn")


def test_the_side_file_cannot_be_a_link_out_of_the_folder(tmp_path):
    net, folder = Net(), tmp_path / "model"
    folder.mkdir()
    (tmp_path / "outside").write_bytes(bytes(4096))
    (folder / "net.mnn.weight").symlink_to(tmp_path / "outside")
    with pytest.raises(nnferry.Error, match="leaves the model's folder"):
        read(net.save(folder, _convolve(net, bias=None, external=[0, COUNT * 4, 16])))


@pytest.mark.parametrize(("kind", "count"), [("ConvInt8", 8 * 8 * 9), ("DepthwiseConvInt8", 8 * 9)])
def test_explicit_int8_operators(tmp_path, kind, count):
    net = Net()
    x = net.op("FloatToInt8", net.input(IMAGE, "NC4HW4"), QuantizedFloatParam={"tensorScale": [30.0] * 8})
    quan = {
        "weight": (noise(count) * 30).astype(np.int8),
        "bias": (noise(8) * 900).astype(np.int32),
        "scale": [0.004] * 8,
    }
    window = common(8, 8, padX=1, padY=1, relu=True, group=1 if kind == "ConvInt8" else 8)
    y = net.op(kind, x, Convolution2D={"common": window, "symmetricQuan": quan})
    y = net.op("Int8ToFloat", y, QuantizedFloatParam={"tensorScale": np.linspace(0.1, 0.2, 8)})
    net.check(tmp_path, y, tolerance=0.03)  # one step, where a half is rounded the other way


def test_described_tensors_are_quantized(tmp_path):
    net = Net()
    x = net.describe(net.input(IMAGE), quantInfo={"scale": 0.25, "zero": 3, "type": "DT_INT8"})
    quan = {"type": 1, "buffer": _packed(range(-128, 128), 8), "alpha": [0.002] * 4, "quantScale": 1}
    y = net.describe(_convolve(net, net.convert(x), quanParameter=quan), quantInfo={"scale": 0.01, "type": "DT_INT8"})
    graph = net.check(tmp_path, net.convert(y, "NCHW"), tolerance=0.01)  # the result saturates, so floats would fail
    assert op_names(graph) == ["quantize", "dequantize", "dequantize", "conv", "quantize", "dequantize"]


@pytest.mark.parametrize("mode", ["fp16", "w8", "w4", "int8"])
def test_our_own_compressed_files_read_back(tmp_path, mode):
    net, target = Net(), tmp_path / "small.mnn"
    x = net.input(noise(1, 64, 6, 6), "NC4HW4")
    y = net.op(
        "Convolution", x, Convolution2D={"common": common(32, 64), "weight": noise(32 * 64 * 9), "bias": noise(32)}
    )
    nnferry.convert(net.save(tmp_path, y), target, quantize=mode, calibration=[net.feeds] if mode == "int8" else None)
    assert_close(evaluate(read(target), net.feeds), run_file(target, net.feeds), 0.02 if mode == "int8" else 1e-3)


@pytest.mark.parametrize("form", ["integer bias", "float bias"])
def test_other_int8_operators(tmp_path, form):
    net, zeros = Net(), {"zeroPoint": 9, "outputZeroPoint": -20}
    table = {"tensorScale": [30.0], "zeroPoint": 9}
    x = net.op("FloatToInt8", net.input(IMAGE, "NC4HW4"), QuantizedFloatParam=table)
    window = common(4, 8, padX=1, padY=1, relu=True)
    if form == "integer bias":
        quan = {"weight": (noise(COUNT) * 30).astype(np.int8), "bias": [900, -700, 0, 3000], "scale": [0.004] * 4}
        y = net.op("ConvInt8", x, Convolution2D={"common": window, "symmetricQuan": quan | zeros})
    else:
        quan = {"type": 1, "buffer": _packed(range(-128, 128), 8), "alpha": [0.002] * 4, "quantScale": 1}
        quan |= {"scaleIn": 0.03, "scaleOut": 0.04}
        y = net.op(
            "ConvInt8", x, Convolution2D={"common": window, "bias": BIAS, "quanParameter": quan, "symmetricQuan": zeros}
        )
        net.describe(x, quantInfo={"scale": 0.03, "zero": 9, "type": "DT_INT8"})  # the runtime needs them repeated
        net.describe(y, quantInfo={"scale": 0.04, "zero": -20, "type": "DT_INT8"})
    net.check(tmp_path, net.op("Int8ToFloat", y, QuantizedFloatParam={"tensorScale": [0.1]}), tolerance=0.02)


def test_pooling_explicit_int8(tmp_path):
    """Against NumPy, because on x86 the runtime does not give the maximum here."""
    net = Net()
    x = net.op("FloatToInt8", net.input(IMAGE, "NC4HW4"), QuantizedFloatParam={"tensorScale": [30.0]})
    y = net.op("Pooling", x, Pool={"kernelX": 2, "kernelY": 2, "strideX": 2, "strideY": 2})
    wanted = np.rint(IMAGE * 30).reshape(1, 8, 3, 2, 3, 2).max((3, 5)).astype(np.int8)
    assert_close(evaluate(read(net.save(tmp_path, y)), net.feeds)[y], wanted)


@pytest.mark.parametrize("label", ["SUM", "PROD"])  # published files have the second, which is the default
def test_sum_of_explicit_int8(tmp_path, label):
    """Against NumPy, because the published runtime cannot run this operator."""
    net, factors = Net(), {"inputQuan0": 0.25, "inputQuan1": 0.5, "outputQuan": 1.5}
    x = net.op("FloatToInt8", net.input(IMAGE, "NC4HW4"), QuantizedFloatParam={"tensorScale": [30.0]})
    scales = {name: {"tensorScale": [factor] * 8} for name, factor in factors.items()}
    y = net.op("EltwiseInt8", x, x, EltwiseInt8={"type": label, **scales})
    wanted = np.rint(np.rint(IMAGE * 30) * 0.75 * 1.5).astype(np.int8)
    assert_close(evaluate(read(net.save(tmp_path, y)), net.feeds)[y], wanted)
