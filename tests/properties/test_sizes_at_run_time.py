"""Sizes that only the running model knows."""

import numpy as np
from support import Onnx, check_onnx, noise


def test_a_size_from_float_arithmetic_outlives_the_transposes_around_it():
    m = Onnx()
    x = m.Transpose(m.input("x", noise(1, 30, 4), [1, "T", 4]), perm=[0, 2, 1])
    phases = m.CumSum(m.Resize(x, None, [1.0, 1.0, 1 / 3], mode="linear"), 2)
    m.output(m.Sin(m.Transpose(m.Resize(phases, None, [1.0, 1.0, 3.0], mode="linear"), perm=[0, 2, 1])))
    check_onnx(m, [{"x": noise(1, length, 4)} for length in (30, 14)])


def test_a_branch_may_give_an_empty_output():
    m = Onnx()
    x = m.input("x", noise(2, 3), ["N", 3])
    empty, other = m.subgraph(), m.subgraph()
    empty.output(empty.Expand(0.0, empty.Concat(empty.Shape(x, end=1), [2], axis=0)))
    other.output(other.Gather(x, [2, 0], axis=1))
    m.output(m.If(m.Equal(m.Size(x), 0), then_branch=empty, else_branch=other))
    check_onnx(m, [{"x": noise(rows, 3)} for rows in (0, 2)])


def test_an_lstm_with_one_initial_state_takes_any_batch():
    m = Onnx()
    x = m.input("x", noise(5, 2, 3), [5, "N", 3])
    hidden = m.Expand(noise(1, 1, 4), m.Concat([1], m.Shape(x, start=1, end=2), [1], axis=0))
    results = m.LSTM(x, noise(1, 16, 3), noise(1, 16, 4), None, None, hidden, hidden_size=4, outputs=3)
    check_onnx(m.output(*results), [{"x": np.tanh(noise(5, batch, 3))} for batch in (2, 1)])


def test_a_product_whose_weights_are_empty_is_its_bias():
    m = Onnx()
    m.output(m.Add(m.MatMul(m.input("x", noise(2, 0), [2, "K"]), noise(0, 3)), noise(3)))
    check_onnx(m)
