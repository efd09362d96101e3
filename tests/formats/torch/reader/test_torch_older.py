"""Scripted models as phones' apps ship them: older operators, and state that starts empty."""

import zipfile

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from formats.torch.reader.models import EVERY_TARGET, answers, randn, save
from support import assert_close, check_file, load_file, read_graph, read_options, run_file
from torch import nn

import nnferry
from nnferry.errors import LimitError
from nnferry.samples.hints import switch_values

pytestmark = pytest.mark.filterwarnings("ignore")


def with_code(folder, body, version):
    """A file of this version whose `forward(x)` has these lines."""

    class Plain(nn.Module):
        def forward(self, x):
            return x

    path = folder / "old.pt"
    with zipfile.ZipFile(save(Plain(), (), "script", folder)) as new, zipfile.ZipFile(path, "w") as old:
        for name in new.namelist():
            data = new.read(name)
            if name.endswith(".py"):
                data = data.replace(b"return x", "\n    ".join(body).encode())
            if not name.endswith(".debug_pkl"):
                old.writestr(name, b"%d\n" % version if name.endswith("/version") else data)
    return path


def test_operators_keep_the_meaning_of_the_files_version(tmp_path):
    body = [
        "whole = torch._cast_Long(torch.mul(x, 9.), False)",
        "parts = [torch._cast_Float(torch.div(whole, 2), False), torch.full([4], 3), torch.gelu(x)]",
        "return torch.cat(torch.add(parts, [torch.linspace(0, 1), torch.logspace(0, 1, None, 2.)]))",
    ]
    path, x = with_code(tmp_path, body, 3), randn(4)
    check_file(path, {"x": x.numpy()}, answers(torch.jit.load(path), (x,)), EVERY_TARGET, inputs={"x": (4,)})


def test_weights_that_are_packed_as_the_model_runs(tmp_path):
    body = [
        "conv = ops.prepacked.conv2d_clamp_prepack(x, None, [1, 1], [1, 0], [1, 1], 1, 0., None)",
        "up = ops.prepacked.conv2d_transpose_clamp_prepack(x, None, [2, 2], [0, 0], [1, 0], [1, 1], 1, None, 1.)",
        "linear = ops.prepacked.linear_clamp_prepack(torch.flatten(x, 0, 2))",
        "y = ops.prepacked.conv2d_clamp_run(x, conv)",
        "return (y, ops.prepacked.conv2d_transpose_clamp_run(x, up), ops.prepacked.linear_clamp_run(x, linear))",
    ]

    def plain(x):
        up = F.conv_transpose2d(x, x, None, 2, 0, (1, 0))
        return F.conv2d(x, x, padding=(1, 0)).relu(), up.clamp(max=1), F.linear(x, x.flatten(0, 2))

    x = randn(2, 2, 3, 3)
    check_file(with_code(tmp_path, body, 4), {"x": x.numpy()}, answers(plain, (x,)), inputs={"x": x.shape})


def test_unknown_operator_that_steers_the_model_is_no_limit(tmp_path):
    body = ["sizes = torch.size(torch.linalg_qr(x))", "if torch.eq(sizes[0], 2):", "  x = torch.neg(x)", "return x"]
    with pytest.raises(nnferry.UnsupportedError, match="linalg_qr") as caught:
        nnferry.convert(with_code(tmp_path, body, 3), tmp_path / "model.mnn", inputs={"x": (2, 2)})
    assert not isinstance(caught.value, LimitError)
    assert "__getitem__" not in str(caught.value)


class Streaming(nn.Module):
    """It thins its signal to the rate that it wants, and makes its state on the first call."""

    last: torch.Tensor | None

    def __init__(self):
        super().__init__()
        self.total, self.last, self.rate = torch.zeros(0), None, 0

    def forward(self, x, sr: int):
        if sr != 16000 and sr % 16000 == 0:
            x = x[:, :: sr // 16000]
        elif sr < 16000:
            raise ValueError("too slow")
        if self.rate != 0 and self.rate != sr:
            self.total = torch.zeros(0)
        level, last = x.mean(1, keepdim=True), self.last
        self.total = self.total + level if len(self.total) else level
        self.last, self.rate = level, sr
        return self.total if last is None else self.total - 2 * last


def test_state_that_starts_empty_is_left_out_with_advice(tmp_path):
    path, x = save(Streaming(), (), "script", tmp_path), randn(1, 8)
    inputs = {"x": (1, 8), "sr": ((), "int64")}
    feeds = [{"x": x.numpy(), "sr": np.array(rate)} for rate in (16000, 48000)]
    expected = [{"output_0": Streaming()(x, int(feed["sr"]))} for feed in feeds]
    reports = check_file(path, feeds, expected, inputs=inputs)
    assert "--input state.total:1x1 --input state.last:1x1" in " ".join(reports["mnn"].targets[0].notes)
    reference = load_file(path, inputs)
    for _ in range(2):  # verification's reference forgets the state too
        assert_close(reference(feeds[0]), expected[0])


def test_verification_finds_a_rate_that_the_model_takes(tmp_path):
    path = save(Streaming(), (), "script", tmp_path)
    graph = read_graph(path, read_options(inputs={"x": (1, 8), "sr": ((), "int64")}))
    assert switch_values(graph, 0) == {"sr": 16000}


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.seen, self.calls = torch.zeros(0), 0

    def forward(self, x):
        self.seen, self.calls = torch.cat([self.seen, x]), self.calls + 1
        return self.seen.sum(0) / self.calls


def test_a_counter_is_carried_with_the_state_that_it_counts(tmp_path):
    x, seen = randn(1, 3), randn(2, 3)
    feed = {"x": x.numpy(), "state.seen": seen.numpy(), "state.calls": 2}
    expected = {"output_0": torch.cat([seen, x]).mean(0), "next_state.calls": 3}
    inputs = {"x": (1, 3), "state.seen": ("S", 3)}
    check_file(save(Cache(), (), "script", tmp_path), feed, expected, "onnx", inputs=inputs)


def test_state_that_starts_empty_is_carried_once_it_has_a_shape(tmp_path):
    path, model, x = save(Streaming(), (), "script", tmp_path), Streaming(), randn(1, 8)
    model(randn(1, 8, seed=1), 32000)
    feed = {"x": x.numpy(), "sr": 32000, "state.total": model.total.numpy(), "state.last": model.last.numpy()}
    expected = {"output_0": model(x, 32000), "next_state.total": model.total, "next_state.last": model.last}
    inputs = {"x": (1, 8), "sr": ((), "int64"), "state.total": (1, 1), "state.last": (1, 1)}
    check_file(path, feed, expected, EVERY_TARGET, inputs=inputs)
    assert_close(run_file(path, feed), expected)
