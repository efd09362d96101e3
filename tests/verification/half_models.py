"""Models that are right in float32, and that half precision would get wrong as they stand."""

import numpy as np
from support import Onnx, noise


def _model(build, *shape, scale=1):
    m = Onnx()
    return m.output(build(m, m.input("x", np.float32(scale) * noise(*shape).clip(-1, 1))))


def _two_layers(first, second):
    def build(m, x):
        hidden = m.Relu(m.Conv(x, first * noise(8, 4, 3, 3), first * noise(8), name="first"))
        return m.Conv(m.MaxPool(hidden, kernel_shape=[2, 2]), second * noise(4, 8, 1, 1), noise(4))

    return _model(build, 1, 4, 8, 8)


def _variance(m, x):
    return m.Sqrt(m.Sub(m.ReduceSum(m.Mul(x, m.Add(x, 1.0)), [1]), 2.0))


def _scores(m, x):
    keys = m.Transpose(m.MatMul(x, noise(16, 16)), perm=[1, 0])
    return m.Tanh(m.Div(m.MatMul(x, keys), 2.0e5))


# Other units cure these.
RESCALED = {
    "overflow between layers": lambda: _two_layers(np.float32(3e4), np.float32(1e-3)),
    "vanishing between layers": lambda: _two_layers(np.float32(1e-7), np.float32(1e7)),
    "a sum under a root": lambda: _model(_variance, 2, 64, scale=300),
    "scores before their scale": lambda: _model(_scores, 4, 16, scale=200),
    "a loud norm": lambda: _model(
        lambda m, x: m.LayerNormalization(m.MatMul(x, 3e4 * noise(16, 32)), noise(32)), 2, 16
    ),
}

# Nothing exact cures these. Each has a layer named "culprit".
NOTED = {
    "a huge output": lambda: _model(lambda m, x: m.MatMul(x, noise(16, 4), name="culprit"), 2, 16, scale=5e4),
    "an exponential": lambda: _model(lambda m, x: m.Log(m.Add(m.Exp(x, name="culprit"), m.Abs(x))), 2, 16, scale=30),
    "a long sum": lambda: _model(
        lambda m, x: m.MatMul(m.Abs(x), np.abs(noise(30000, 2)) / 8, name="culprit"), 1, 30000
    ),
}
