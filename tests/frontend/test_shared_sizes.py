"""Inputs whose sizes share a name."""

import pytest
from support import Onnx, assert_close, noise, run_file

import nnferry


def convert(tmp_path, build, **options):
    m = Onnx()
    m.output(m.Identity(build(m, *(m.input(name, noise(1, 3, 2), ["N", "seq", 2]) for name in "ab")), outputs=["y"]))
    return nnferry.convert(m.save(tmp_path / "m.onnx"), tmp_path / "m.mnn", **options).targets[0].notes


def add_mean(m, a, b):
    return m.Add(a, m.Div(m.ReduceSum(b, [1]), m.Cast(m.Gather(m.Shape(b), 1), to=1)))


def attend(m, a, b):
    return m.MatMul(m.Softmax(m.MatMul(a, m.Transpose(b, perm=[0, 2, 1]))), b)


@pytest.mark.parametrize("build", [add_mean, attend, lambda m, a, b: m.Concat(a, b, axis=1)])
def test_sizes_that_could_differ_are_noted_and_the_remedy_works(tmp_path, build):
    (note,) = convert(tmp_path, build)
    assert "axis 1 of a and axis 1 of b are each named seq" in note
    assert not convert(tmp_path, build, inputs={"b": ("N", "other", 2)})
    feeds = {"a": noise(2, 3, 2), "b": noise(2, 9, 2)}
    assert_close(run_file(tmp_path / "m.mnn", feeds), run_file(tmp_path / "m.onnx", feeds))


@pytest.mark.parametrize(
    "build",
    [
        lambda m, a, b: m.Mul(m.Relu(a), b),
        lambda m, a, b: m.Concat(a, b, axis=2),
        lambda m, a, b: m.MatMul(m.Transpose(a, perm=[0, 2, 1]), b),
    ],
)
def test_sizes_that_the_model_forces_to_be_equal_are_not(tmp_path, build):
    assert not convert(tmp_path, build)
