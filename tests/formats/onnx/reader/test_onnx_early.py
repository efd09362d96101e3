"""The operators of early exporters, and other forms that only ONNX Runtime defines."""

import numpy as np
import pytest
from support import TARGETS, Onnx, check_file, check_onnx, noise, single_op

MICROSOFT = {"domain": "com.microsoft"}


def test_experimental_operators():
    m = Onnx(8)
    x = m.input("x", noise(2, 3, 5, 6))
    m.output(
        m.ImageScaler(x, scale=0.5, bias=[0.1, 0.2, 0.3]),
        m.Scale(x, scale=3.0),
        m.Affine(x, alpha=2.0, beta=-1.0),
        m.ScaledTanh(x, alpha=2.0, beta=0.7),
        m.ParametricSoftplus(x, alpha=2.0, beta=0.7),
        m.Crop(x, border=[1, 0, 2, 1]),
        m.Crop(x, border=[1, 2, 0, 0], scale=[2, 3]),
        m.DynamicSlice(x, [1, -3], [4, 9], [2, 3]),
        m.MeanVarianceNormalization(x),
        m.MeanVarianceNormalization(x, across_channels=1, normalize_variance=0),
    )
    check_onnx(m)


def test_fills_which_onnx_runtime_no_longer_has(tmp_path):
    m = Onnx(8)
    x = m.input("x", noise(2, 3))
    state = m.ConstantFill(m.Shape(x), input_as_shape=1, extra_shape=[2], value=1.5)
    m.output(m.Add(state, m.GivenTensorFill(values=[1.0, 2.0], shape=[2]), outputs=["y"]))
    check_file(m.save(tmp_path / "m.onnx"), m.feeds, {"y": np.broadcast_to(np.float32([2.5, 3.5]), (2, 3, 2))})


def test_the_statistics_of_norms():
    m = Onnx()
    x, skip = m.input("x", noise(2, 3, 4)), m.input("skip", noise(2, 3, 4, seed=1))
    m.output(*m.SkipLayerNormalization(x, skip, noise(4), outputs=4, **MICROSOFT))
    m.output(*m.SkipSimplifiedLayerNormalization(x, skip, noise(4), outputs=4, **MICROSOFT))
    check_onnx(m.output(m.LayerNormalization(x, noise(4), stash_type=0)))


def test_a_dilated_average_whose_last_window_passes_the_padding():
    window = {"kernel_shape": [2, 3], "strides": [2, 2], "dilations": [2, 2], "pads": [1, 0, 0, 1]}
    check_onnx(single_op("AveragePool", noise(1, 2, 7, 9), ceil_mode=1, count_include_pad=1, **window))


@pytest.mark.parametrize("per_column", [False, True])
def test_a_dynamically_quantized_lstm_keeps_its_integers(per_column):
    m = Onnx()
    weight, recurrence = ((30 * noise(2, rows, 256)).clip(-63, 63).astype(np.int8) for rows in (40, 64))
    scales = (0.002 + np.abs(noise(*[2, 256][: 1 + per_column])) / 1000).astype(np.float32)
    x, zeros = m.input("x", noise(4, 2, 40)), np.zeros(scales.shape, np.int8)
    operands = (x, weight, recurrence, noise(2, 512), None, None, None, None, *[scales, zeros] * 2)
    m.output(*m.DynamicQuantizeLSTM(*operands, direction="bidirectional", hidden_size=64, outputs=3, **MICROSOFT))
    reports = check_onnx(m, targets=TARGETS, tolerance=0.02)
    assert reports["tflite"].targets[0].bytes < 2 * (weight.nbytes + recurrence.nbytes)


def test_loop_variables_that_start_as_scalars_and_gain_axes():
    m = Onnx()
    body = m.subgraph()
    for name, value in (("step", np.int64(0)), ("go", np.True_), ("total", np.float32(0)), ("last", np.float32(0))):
        body.input(name, value)
    for variable in body.inputs[2:]:
        variable.type.tensor_type.ClearField("shape")
    body.output(body.Identity("go"), body.Add("total", m.input("x", noise(1))), body.Mul("total", noise(2, 3)))
    check_onnx(m.output(*m.Loop(m.input("trips", np.int64(3)), True, 1.0, 0.0, body=body, outputs=2)))
