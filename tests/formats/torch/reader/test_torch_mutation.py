"""In-place operators, writes through views, and state that lasts between calls."""

import pytest
import torch
from formats.torch.reader.models import check, randn, save
from support import TARGETS, assert_close, check_file, read_graph, run_file
from torch import nn

import nnferry
from nnferry.source import read_options


def writes_through_views(x):
    y = x * 2
    row = y[1]
    y[:, ::3] = x[:, :2]
    y[0, 1:4].relu_()
    y.t()[2].add_(10)
    y.view(-1)[5:9] *= -1
    y.diagonal().fill_(7)
    left, right = y.chunk(2, 1)
    right.sub_(left)
    return y, row, left + 0


def writes_by_index(x):
    y = x.clone()
    before = y + 0
    y[y < -0.5] = 0.25
    y[torch.tensor([0, -1]), torch.tensor([1, 2])] = x[0, :2]
    y[:, torch.tensor([4, 0])] += 1
    y[1:].masked_fill_(x[1:] > 1, 3).unsqueeze_(0)
    whole = torch.zeros(4, 6, dtype=torch.int64)
    whole[1:3].copy_(x[0] * 3)
    return before, y, whole


def copies_are_not_views(x):
    y = x + 1
    same, turned, flat, part = y.contiguous(), y.t().contiguous(), y.t().reshape(-1), y[:, :4].reshape(4, 2, 2)
    cast, kept = y.to(torch.float32, copy=True), y.float()
    turned.add_(1)
    part.mul_(3)
    kept.neg_()
    return y, same, turned, flat, part, cast


@pytest.mark.parametrize("function", [writes_through_views, writes_by_index, copies_are_not_views])
def test_writes(function):
    check(function, randn(4, 6), forms=("trace", "export", "core"))


def test_writes_with_dynamic_sizes():
    def model(x):
        y = torch.zeros_like(x)
        y[1:, ::2] = x[:-1, ::2]
        y[-1] += 1
        return y

    check(model, randn(4, 6), randn(3, 5), shapes=[("H", "W")], forms="trace")


def test_a_write_that_may_or_may_not_be_shared_is_refused(tmp_path):
    def model(x):
        y = x.t() + 1
        z = y.contiguous()
        return z.relu_(), y

    with pytest.raises(nnferry.Error, match="clone"):
        nnferry.convert(save(model, (randn(2, 3),), "export", tmp_path), tmp_path / "out.onnx")


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(3))
        self.register_buffer("fixed", torch.full((3,), 2.0))

    def forward(self, x):
        before = self.total * self.fixed
        self.total[1:] += x[1:]
        return before + self.total


@pytest.mark.parametrize("form", ["script", "trace", "export", "core"])
def test_changed_buffers_become_state(form, tmp_path):
    x, model = randn(3), nn.Sequential(Accumulator())
    path, feeds, expected = save(model, (x,), form, tmp_path), [], []
    for _ in range(2):
        feeds.append({"x": x.numpy(), "state.0.total": model[0].total.numpy().copy()})
        expected.append({"output_0": model(x).numpy(), "next_state.0.total": model[0].total.numpy().copy()})
    reports = check_file(path, feeds, expected, TARGETS, inputs={"x": (3,)})
    assert "next_state.0.total" in str(reports["onnx"])
    assert_close(run_file(path, feeds[1]), expected[1])


class Streaming(nn.Module):
    def __init__(self):
        super().__init__()
        self.last, self.calls = torch.zeros(2), 0

    def forward(self, x):
        self.calls += 1
        y, self.last = (x + self.last) / self.calls, x
        return y


def test_reassigned_attributes_become_state(tmp_path):
    path = save(Streaming(), (), "script", tmp_path)
    feed = {"x": torch.tensor([1.0, 2]).numpy(), "state.last": torch.tensor([3.0, 6]).numpy(), "state.calls": 3}
    expected = {"output_0": [1.0, 2.0], "next_state.last": [1.0, 2.0], "next_state.calls": 4}
    check_file(path, feed, expected, inputs={"x": (2,)})
    assert_close(run_file(path, feed), expected)
    states = read_graph(path, read_options({"x": (2,)})).states
    starts = {(state.input, state.output): state.start.load().tolist() for state in states}
    assert starts == {("state.last", "next_state.last"): [0, 0], ("state.calls", "next_state.calls"): 0}
