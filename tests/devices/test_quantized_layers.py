"""Random quantised layers give on every device what they give on this machine, which the other tests vouch for."""

import itertools
import os
import re
from functools import partial
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from conformance.case import Case
from devices.fleet import DEVICES, HALF_TOLERANCE, check_gpu_share
from devices.networks import weights
from onnx import helper, numpy_helper
from support import Onnx, assert_close, noise, run_file

import nnferry

SEEDS = range(int(os.environ.get("CONFORMANCE_SEEDS", 3)))
MODES = ("fp16", "w8", "w4", "w3", "int8", "dynamic", "static source", "dynamic source", "weights source")
# Runtimes round activations to 8 bits where they meet integer weights, and each in its own way.
TOLERANCE = 2 * HALF_TOLERANCE
EXPECTED = "^right$|profile cannot take|w3|ncnn cannot run (w4|dynamic)|which needs 1.0"


def convolutions(c, m):
    channels, side = c.pick(1, 3, 8, 17, 32, 64), c.pick(1, 2, 3, 7, 10)
    x = m.input("x", noise(c.pick(1, 1, 2), channels, side, c.pick(side, 5)))
    for _ in range(c.number(1, 3)):
        outputs, kernel, groups = c.pick(c.number(1, 20), 32, 64), c.pick(1, 1, 3), 1
        kind = c.pick("dense", "dense", "dense", "depthwise", "transposed", "residual", "pool", "joined")
        if kind in ("depthwise", "residual", "pool"):
            outputs, groups = channels, channels if kind == "depthwise" else 1
        window = {"pads": [kernel // 2] * 4, "strides": [1 if kind in ("residual", "joined") else c.pick(1, 1, 2)] * 2}
        if kind == "transposed":
            y = m.ConvTranspose(x, weights(channels, outputs, kernel, kernel), noise(outputs), **window)
        else:
            y = m.Conv(x, weights(outputs, channels // groups, kernel, kernel), noise(outputs), group=groups, **window)
        y = c.pick(m.Relu, m.Identity, m.Identity, m.HardSwish, lambda y: m.Clip(y, 0.0, 6.0))(y)
        if kind == "pool":
            y = m.node(c.pick("MaxPool", "AveragePool"), y, kernel_shape=[3, 3], pads=[1] * 4)
        elif kind == "residual":
            y = m.node(c.pick("Add", "Mul", "Sub"), x, y)
        elif kind == "joined":
            y, outputs = m.Concat(x, y, axis=1), channels + outputs
        x, channels = y, outputs
    return m.Gemm(m.Flatten(m.GlobalAveragePool(x)), weights(10, channels), transB=1) if c.chance(0.3) else x


def dense_layers(c, m):
    width, rows = c.pick(16, 48, 64, 128, 256), c.pick(1, 1, 2, 5, 13)
    if c.chance(0.3):
        x = m.Gather(noise(200, width), m.input("x", np.arange(rows)[None] * 7))
    else:
        x = m.input("x", noise(*c.pick([rows], [1, rows]), width))
    for _ in range(c.number(1, 2)):
        outputs = c.pick(c.number(1, 20), 32, 64, 100)
        x, width = (
            c.pick(m.Relu, m.Identity, m.Tanh)(m.Add(m.MatMul(x, weights(outputs, width).T), noise(outputs))),
            outputs,
        )
    return x


def quantize_with_onnx_runtime(c, source, feeds):
    """Statically if there are feeds. Its unsigned weights have zero points, which our own quantiser's lack."""
    from onnxruntime import quantization as ort

    weight_type = c.pick(ort.QuantType.QUInt8, ort.QuantType.QUInt8, ort.QuantType.QInt8)
    if feeds is None:
        ort.quantize_dynamic(source, source, weight_type=weight_type, per_channel=c.chance(0.5))
    else:
        samples = SimpleNamespace(get_next=partial(next, iter([feeds]), None))
        types = {"activation_type": ort.QuantType.QUInt8, "weight_type": weight_type}
        ort.quantize_static(source, source, samples, per_channel=c.chance(0.5), **types)


def store_weights_as_bytes(c, source):
    """With one scale and a zero point each, and the activations left in float."""
    model, dtype = onnx.load(source), c.pick(np.uint8, np.int8)
    for tensor in [tensor for tensor in model.graph.initializer if len(tensor.dims) > 1]:
        array, middle = numpy_helper.to_array(tensor), np.iinfo(dtype).min + c.pick(110, 128, 140)
        scale = np.abs(array).max() / np.float32(100)
        parts = {"levels": np.rint(array / scale + middle).astype(dtype), "scale": scale, "zero": dtype(middle)}
        stored = [numpy_helper.from_array(np.asarray(part), f"{tensor.name}_{key}") for key, part in parts.items()]
        model.graph.node.insert(0, helper.make_node("DequantizeLinear", [each.name for each in stored], [tensor.name]))
        model.graph.initializer.remove(tensor)
        model.graph.initializer.extend(stored)
    onnx.save(model, source)


def drawn(mode, seed, source):
    """Write the source, and give its feeds and the options to convert it with."""
    c, m = Case(f"{mode} {seed}"), Onnx()
    m.output(c.pick(convolutions, convolutions, dense_layers)(c, m)).save(source)
    if mode == "weights source":
        store_weights_as_bytes(c, source)
        return m.feeds, {}
    if mode.endswith("source"):
        quantize_with_onnx_runtime(c, source, m.feeds if mode == "static source" else None)
        return m.feeds, {}
    options = {"quantize": mode, "mixed_precision": False}
    if mode == "int8":
        options["calibration"] = [m.feeds]
    elif mode.startswith("w"):
        options["symmetric"] = c.pick(None, True)
    return m.feeds, options


def outcome(name, mode, seed, folder):
    device, source = DEVICES[name], folder / "source.onnx"
    feeds, options = drawn(mode, seed, source)
    usual, own = folder / f"usual{device.suffix}", folder / f"own{device.suffix}"
    try:
        (report,) = nnferry.convert(source, own, **options, **device.options).targets
    except (nnferry.UnsupportedError, nnferry.UsageError) as error:
        return str(error)
    if device.is_ruled_out(report.notes):
        return "\n".join(report.notes)
    nnferry.convert(source, usual, **options)
    want = run_file(usual, feeds)
    (got,), log = device.run(own, [feeds], want, report.arena_bytes)
    assert_close(got, want, TOLERANCE)
    check_gpu_share(report.notes, log)
    return "right"


@pytest.mark.parametrize(("name", "mode"), list(itertools.product(DEVICES, MODES)))
def test_quantized_layers(name, mode, tmp_path):
    for seed in SEEDS:
        assert re.search(EXPECTED, outcome(name, mode, seed, tmp_path))
