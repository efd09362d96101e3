"""Quantised TorchScript: static and dynamic layers, and models from quantisation-aware training."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from formats.torch.reader.models import Function, answers, randn, save
from support import assert_close, check_file, load_file, read_graph, read_options
from torch import nn
from torch.ao import quantization as tq
from torch.ao.quantization import quantize_fx

import nnferry
from nnferry.errors import InvalidModelError
from nnferry.formats.torch.reader.packed import Window, restore
from nnferry.formats.torch.reader.values import Quantized, qparams
from nnferry.ir import INT8, constant
from nnferry.ops.quantization import stored_form

pytestmark = pytest.mark.filterwarnings("ignore")
Q = torch.ops.quantized
ONE_STEP = 0.01  # of an 8-bit result that fills half its range or more
SEVERAL_LAYERS = 0.03
PHONES = ("mnn", "tflite")


@pytest.fixture(autouse=True)
def engine(request):
    """FBGEMM unless a test asks for another: the default engine gets transposed convolutions wrong."""
    torch.manual_seed(0)
    before = torch.backends.quantized.engine
    torch.backends.quantized.engine = getattr(request, "param", "fbgemm")
    yield torch.backends.quantized.engine
    torch.backends.quantized.engine = before


def compare(model, x, folder, tolerance, targets=PHONES, form="trace", like=None, **options):
    """Gives the file, and the reports."""
    path = save(model, (x,), form, folder)
    inputs = {"x": (x.shape, x.numpy().dtype)}
    expected = answers(like or model, (x,))
    return path, check_file(path, {"x": x.numpy()}, expected, targets, tolerance=tolerance, inputs=inputs, **options)


def notes(reports):
    return " ".join(note for report in reports.values() for note in report.targets[0].notes)


def weight_types(path, x):
    graph = read_graph(path, read_options(inputs={"x": (x.shape, x.numpy().dtype)}))
    stored = (stored_form(node.output) for node in graph.all_nodes())
    return {form[0].dtype.name for form in stored if form}


def calibrated(model, x, engine="fbgemm"):
    prepared = quantize_fx.prepare_fx(model.eval(), tq.get_default_qconfig_mapping(engine), (x,))
    prepared(x)
    return quantize_fx.convert_fx(prepared)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU())
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.Hardswish(), nn.Conv2d(8, 8, 1))
        self.head = nn.Sequential(nn.Dropout(), nn.Linear(16, 24))
        nn.init.normal_(self.stem[1].weight)

    def forward(self, x):
        y = self.stem(x)
        y = torch.cat([F.relu(y + self.block(y)), y], 1)
        return self.head(F.adaptive_avg_pool2d(F.max_pool2d(y, 2), 1).flatten(1))


@pytest.mark.parametrize(("engine", "form"), [("fbgemm", "trace"), ("qnnpack", "mobile")], indirect=["engine"])
def test_static_network_runs_on_integers(engine, form, tmp_path):
    x = randn(2, 3, 8, 8)
    path, reports = compare(calibrated(Residual(), x, engine), x, tmp_path, SEVERAL_LAYERS, form=form)
    assert weight_types(path, x) == {"int8"}
    assert "in float" not in notes(reports)


def test_output_cut_at_a_quantized_tensor(tmp_path):
    def model(x):
        return torch.relu(torch.quantize_per_tensor(x, 0.1, 100, torch.quint8)).dequantize() + 1

    x = randn(2, 3)
    path, expected = save(model, (x,), "trace", tmp_path), {"forward/relu": model(x) - 1}
    check_file(path, {"x": x.numpy()}, expected, "mnn", inputs={"x": (2, 3)}, outputs=["forward/relu"])


class Convolutions(nn.Module):
    def __init__(self):
        super().__init__()
        self.line, self.line_up = nn.Conv1d(4, 6, 3, 2, 1, 2, 2), nn.ConvTranspose1d(4, 6, 3, 2, 1, 1)
        self.image_up = nn.ConvTranspose2d(4, 6, 3, (2, 1), 1, groups=2)
        self.cube, self.cube_up = nn.Conv3d(4, 2, 2, padding=(1, 0, 0)), nn.ConvTranspose3d(4, 2, 2, 2)

    def forward(self, x):
        line = x.flatten(2)
        return self.line(line), self.line_up(line), self.image_up(x.flatten(3)), self.cube(x), self.cube_up(x)


def test_convolutions_of_every_rank_and_their_reference(tmp_path):
    x = randn(1, 4, 2, 3, 3)
    model = calibrated(Convolutions(), x)
    path, _ = compare(model, x, tmp_path, 2 * ONE_STEP, "tflite")  # they are calibrated to 7 bits
    torch.backends.quantized.engine = "x86"
    reference = load_file(path, ["x"])({"x": x.numpy()})
    assert_close(reference, answers(model, (x,)), 2 * ONE_STEP)


def test_operators_on_quantized_tensors(tmp_path):
    gain, shift = randn(4).abs() + 0.5, randn(4, seed=1)

    def operators(real):
        x = torch.quantize_per_tensor(real, 0.025, 120, torch.quint8)
        results = (
            Q.relu6(x.clone(), True), torch.sigmoid(x), torch.tanh(x), F.hardsigmoid(x), F.leaky_relu(x, 0.2),
            F.hardtanh(x, -1.5, 2.71), Q.max_pool2d(x, [2, 2], [2, 2], [0, 0], [1, 1], False),
            F.interpolate(x, scale_factor=2), F.pad(x, (1, 1), value=0.5), x.to("cpu").chunk(2, 1)[1].transpose(1, 2),
            Q.cat([x, Q.mul_scalar(x, -2.0)], 1, 0.05, 100), Q.add_scalar(x, 1.0), Q.add_scalar(x, 5.0),
            Q.add_scalar_relu(x, -0.1), Q.add_relu(x, x.transpose(2, 3), 0.02, 3), Q.mul(x, x, 0.04, 0),
            Q.matmul(x, x, 0.06, 128), Q.hardswish(x, 0.02, 20), Q.softmax(x, 1, 1 / 256, 0), Q.elu(x, 0.02, 60, 1.2),
            Q.batch_norm2d(x, gain, shift, shift / 9, gain, 1e-5, 0.03, 128),
            Q.layer_norm(x, [4], gain, shift, 1e-5, 0.03, 128), Q.instance_norm(x, gain, shift, 1e-5, 0.03, 128),
        )  # fmt: skip
        return [y.dequantize() for y in results]

    compare(operators, randn(2, 4, 4, 4), tmp_path, ONE_STEP)


class Branching(nn.Module):
    def forward(self, x):
        y = torch.quantize_per_tensor(x, 0.025, 120, torch.quint8)
        if y.is_quantized and bool(x.sum() > 0):
            y = torch.relu(y)
        return y


@pytest.mark.parametrize("sign", [1, -1])
def test_quantized_tensor_leaves_a_branch_and_the_model(sign, tmp_path):
    x, model = randn(3, 4) * sign, Branching()
    _, reports = compare(model, x, tmp_path, 1e-6, form="script", like=lambda x: model(x).dequantize())
    assert "gives its real numbers" in notes(reports)


class Dynamic(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru = nn.LSTM(8, 8, bidirectional=True), nn.GRU(8, 8, batch_first=True)
        self.cell, self.plain_cell, self.linear = nn.LSTMCell(8, 8), nn.RNNCell(8, 8), nn.Linear(8, 8)

    def forward(self, x):
        return self.lstm(x), self.gru(x), self.cell(x[0]), self.plain_cell(x[0]), self.linear(x)


@pytest.mark.parametrize(("dtype", "stored", "tolerance"), [(torch.qint8, "int8", 0.04), (torch.half, "float16", 1e-5)])
def test_dynamic_layers_keep_their_weights(dtype, stored, tolerance, tmp_path):
    x = randn(3, 2, 8)
    path, _ = compare(tq.quantize_dynamic(Dynamic().eval(), dtype=dtype), x, tmp_path, tolerance)
    assert weight_types(path, x) == {stored}


def test_dynamic_recurrent_layer_is_verified(tmp_path):
    model = tq.quantize_dynamic(nn.Sequential(nn.GRU(16, 16)))
    report = nnferry.convert(model, tmp_path / "model.mnn", example_inputs=(randn(6, 2, 16),), verify=True)
    assert all(check.passed for check in report.targets[0].verification.outputs)


def test_embeddings(tmp_path):
    model = Function(lambda table, bags, ids: (table(ids), bags(ids)), nn.Embedding(9, 8), nn.EmbeddingBag(9, 8))
    model.qconfig = tq.float_qparams_weight_only_qconfig
    tq.convert(tq.prepare(model.eval(), inplace=True), inplace=True)
    ids, path = torch.tensor([[0, 8, 3], [2, 2, 5]]), tmp_path / "model.pt"
    torch.jit.trace(model, ids, check_trace=False).save(path)
    check_file(path, {"x": ids.numpy()}, answers(model, (ids,)), PHONES, inputs={"x": (ids.shape, "int64")})


@pytest.mark.parametrize(("version", "form"), [(1, "trace"), (0, "script")], ids=["fused", "separate"])
def test_training_observers_are_frozen(version, form, tmp_path):
    x = randn(2, 3, 8, 8)
    model = quantize_fx.prepare_qat_fx(Residual(), tq.get_default_qat_qconfig_mapping("fbgemm", version), (x,))
    model(x)
    frozen = copy.deepcopy(model.eval()).apply(tq.disable_observer)
    if form == "trace":  # tracing is a call too, and moves the ranges
        frozen = torch.jit.load(save(model, (2 * x,), form, tmp_path))
        for name, buffer in frozen.named_buffers():
            if name.endswith("observer_enabled"):
                buffer.zero_()
    _, reports = compare(model, 2 * x, tmp_path, SEVERAL_LAYERS, form=form, like=frozen)
    assert "disable_observer" in notes(reports)
    assert "in float" not in notes(reports)


def test_learnt_and_run_time_scales(tmp_path):
    scales, zeros = torch.tensor([0.02, 0.03]), torch.tensor([3.4, -7.8])

    def rounded(x):
        moving = x.abs().max().reshape(1) / 100
        return (
            torch.fake_quantize_per_tensor_affine(x, moving, torch.tensor([5], dtype=torch.int32), -64, 63),
            torch._fake_quantize_learnable_per_tensor_affine(x, scales[:1], zeros[:1], -128, 127),
            torch._fake_quantize_learnable_per_channel_affine(x, scales, zeros, 0, -64, 63),
        )

    compare(rounded, randn(2, 9), tmp_path, 1e-5)


def test_observer_that_saw_nothing_is_refused(tmp_path):
    path = save(nn.Sequential(tq.FusedMovingAvgObsFakeQuantize()), (), "script", tmp_path)
    with pytest.raises(nnferry.UnsupportedError, match="has seen no data"):
        nnferry.convert(path, tmp_path / "model.mnn", inputs={"x": (2, 3)})


def test_live_eager_module_keeps_its_dynamic_sizes(tmp_path):
    x = randn(1, 3, 6, 6)
    model = nn.Sequential(tq.QuantStub(), nn.Conv2d(3, 4, 3), nn.Hardswish(), tq.DeQuantStub()).eval()
    model.qconfig = tq.get_default_qconfig("fbgemm")
    tq.prepare(model, inplace=True)(x)
    tq.convert(model, inplace=True)
    path = tmp_path / "model.tflite"
    nnferry.convert(model, path, example_inputs=(x,), inputs={"x": ("N", 3, 6, 6)})
    x = randn(3, 3, 6, 6)
    assert_close(load_file(path, ["x"])({"x": x.numpy()}), answers(model, (x,)), SEVERAL_LAYERS)


def test_every_saved_form_of_a_convolution():
    weight, bias = Quantized(constant(np.ones((2, 1, 3, 3), INT8)), qparams(0.5, 0, INT8)), constant([1.0, 2.0])
    settings = [2, 1, 2, 3, 4, 5, 6, 0, 0, 2, 0]
    one_by_one = [[constant([first]), constant([first + 1])] for first in (1, 3, 5)]
    name = "Conv2dPackedParamsBase"
    for state in (
        [weight, bias, *one_by_one, constant([2])],
        ["2", [constant(np.array(settings, np.int16)), weight], [bias]],
        [3, settings, [None, weight, bias]],
    ):
        packed = restore(name, state)
        assert (packed.weight, packed.bias) == (weight, bias)
        assert packed.window == Window([1, 2], [3, 4], [5, 6], [0, 0], 2, False)
    for state in ([4, settings, [None, weight, bias]], [3, settings[1:], [None, weight, bias]], None):
        with pytest.raises(InvalidModelError, match="malformed"):
            restore(name, state)
