"""Scripted branches, loops and containers, and torch.export's higher-order operators."""

import enum
from typing import NamedTuple

import pytest
import torch
from formats.torch.reader.models import answers, check, randn, save
from support import assert_close, check_file, op_names, run_file
from torch import Tensor, nn

import nnferry
from nnferry.formats.torch import reader
from nnferry.source import read_options

UP, DOWN = randn(3, 4).abs(), -randn(3, 4).abs()


def branches(x):
    y = x + 1
    extra = [x]
    if x.sum() > 0:
        y[0] = 5
        scale = 2
        extra.append(y * 3)
    elif x.sum() < -1000:
        raise ValueError("too low")
    else:
        scale = -1
    if scale > 0 and bool(x[0, 0] < 100):
        return y * scale, torch.stack(extra).sum(0)
    return y - scale, torch.cat(extra)[:3]


def loops(x):
    total, steps = x.abs(), 0
    while total.sum() < 100:
        total = total * 1.5 + x.abs()
        steps += 1
        if steps > 20:
            break
    marks = torch.zeros(3)
    for i in range(x.size(0)):
        if x[i, 0] < 0:
            continue
        marks[i] += i + 1
    return total, steps, marks


def collects(x):
    state, outputs = torch.zeros(x.size(1)), []
    for row in x.unbind(0):
        state = torch.tanh(state + row)
        outputs += [state]
    for i in range(x.size(0) - 1, 0, -2):
        state = state + x[i]
    return torch.stack(outputs, 1), state


@pytest.mark.parametrize("function", [branches, loops])
def test_conditions_on_data(function):
    check(function, UP, DOWN, randn(3, 4), forms="script")


def test_loops_over_dynamic_sizes():
    check(collects, randn(3, 4), randn(6, 4), randn(1, 4), shapes=[("T", 4)], forms="script")


def test_known_conditions_leave_no_control_flow(tmp_path):
    graph = reader.read(save(collects, (), "script", tmp_path), read_options(inputs={"x": (3, 4)})).graph
    assert not {"if", "while"} & set(op_names(graph))
    check(collects, randn(3, 4), forms="script")


class Mode(enum.Enum):
    PLAIN = 1
    DOUBLE = 2


class Pair(NamedTuple):
    low: Tensor
    high: Tensor


@torch.jit.script
class Shifter:
    def __init__(self, by: float):
        self.by = by

    def apply(self, x: Tensor):
        return x + self.by


class Language(nn.Module):
    def __init__(self):
        super().__init__()
        self.mode, self.scales = Mode.DOUBLE, {"a": 2.0, "b": 3.0}
        self.layers = nn.ModuleDict({"in": nn.Linear(4, 4), "act": nn.Tanh()})
        self.register_forward_hook(Language.hook)

    def hook(self, inputs: tuple[Tensor], result: dict[str, Tensor]):
        result["hooked"] = inputs[0] + 1
        return result

    def forward(self, x):
        for layer in self.layers.values():
            x = layer(x)
        results: dict[str, Tensor] = {}
        for name, scale in self.scales.items():
            results[name] = x * scale if self.mode == Mode.DOUBLE and name in ["a"] else x
        with torch.no_grad():
            pair = Pair(x.min(), Shifter(0.5).apply(x))
        sizes: list[int] = torch.tensor(x.shape).tolist()
        future = torch.jit.fork(torch.neg, pair.high)
        results[f"size{len(sizes)}"] = torch.jit.wait(future) * max(sizes) + pair.low.item()
        return results


def test_the_language():
    check(Language(), UP, forms="script")


class Optional(nn.Module):
    def forward(self, xs: list[Tensor], bias: Tensor | None = None, times: int = 2):
        y = torch.stack(xs).sum(0)
        for _ in range(times):
            y = y * 2 if bias is None else y + bias
        return y


@pytest.mark.parametrize("extra", [{}, {"bias": DOWN}, {"times": torch.tensor(3)}])
def test_lists_defaults_and_numbers_as_arguments(extra, tmp_path):
    path = save(Optional(), (), "script", tmp_path)
    feed = {name: x.numpy() for name, x in (extra | {"xs_1": UP * 2, "xs_0": UP}).items()}
    inputs = {name: x.shape for name, x in feed.items()}
    expected = answers(lambda *xs: Optional()(list(xs), **extra), (UP, UP * 2))
    check_file(path, feed, expected, inputs=inputs)
    assert_close(run_file(path, feed), expected)


def test_higher_order_operators():
    def model(x):
        with torch.enable_grad():
            y = torch.cond(x.sum() > 0, lambda x: x.sin() + 3, lambda x: x.abs() + 1, (x,))
        return torch.while_loop(lambda i, y: y.sum() < 200, lambda i, y: (i + 1, y * 2), (torch.tensor(0), y))

    check(model, UP, DOWN, forms="export")


def changes_rank(x):
    return x[0] if x.sum() > 0 else x


def rejects(x):
    assert x.dim() == 3, "wants three axes"
    return x + 1


def endless(x):
    count = 1
    while count > 0:
        count += 1
    return x + count


def long_loop(x):
    for _ in range(1000000000):
        x = x + 1
    return x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (changes_rank, "rank"),
        (rejects, "wants three axes"),
        (endless, "unrolling limit"),
        (long_loop, "unrolling limit"),
    ],
)
def test_refusals(function, message, tmp_path):
    with pytest.raises(nnferry.Error, match=message):
        nnferry.convert(save(function, (), "script", tmp_path), tmp_path / "out.onnx", inputs={"x": (3, 4)})
