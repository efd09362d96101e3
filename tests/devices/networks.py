"""Small whole networks, with the layers and magnitudes that go wrong on some device."""

import numpy as np
from support import Onnx, noise


def weights(*shape, seed=0):
    return noise(*shape, seed=seed) / np.float32(np.sqrt(np.prod(shape[1:])))


def image():
    """A residual classifier with uneven pools, a strided shortcut, a gate and ten classes."""
    m = Onnx()
    x = m.Relu(m.Conv(m.input("x", noise(1, 3, 40, 40)), weights(16, 3, 3, 3), noise(16), pads=[1] * 4))
    gate = m.Sigmoid(m.Conv(m.GlobalAveragePool(x), weights(16, 16, 1, 1)))
    x = m.MaxPool(m.Mul(x, gate), kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 0, 0])
    y = m.HardSwish(m.Conv(x, weights(16, 1, 3, 3), group=16, strides=[2, 2], pads=[1] * 4))
    x = m.Add(m.Conv(y, weights(24, 16, 1, 1)), m.Conv(x, weights(24, 16, 1, 1, seed=1), strides=[2, 2]))
    x = m.AveragePool(m.Relu(x), kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=1)
    return m.output(m.Gemm(m.Flatten(m.GlobalAveragePool(x)), weights(10, 24), noise(10), transB=1))


def text():
    """An encoder layer with loud embeddings, the lowest float as its mask, and a result of unit length."""
    m = Onnx()
    x = m.Gather(300 * noise(3000, 32), m.input("ids", np.int64([[2999, 7, 2049, 11, 0, 0]])))
    x = m.LayerNormalization(x, noise(32), noise(32, seed=1))
    hidden = m.Sub(1.0, m.Cast(m.Unsqueeze(m.input("mask", np.int64([[1, 1, 1, 1, 0, 0]])), [1, 2]), to=1))

    def heads(seed, perm):
        return m.Transpose(m.Reshape(m.MatMul(x, weights(32, 32, seed=seed)), [1, 6, 4, 8]), perm=perm)

    scores = m.Mul(m.MatMul(heads(0, [0, 2, 1, 3]), heads(1, [0, 2, 3, 1])), 8**-0.5)
    shares = m.Softmax(m.Add(scores, m.Mul(hidden, np.finfo(np.float32).min)))
    x = m.Add(x, m.Reshape(m.Transpose(m.MatMul(shares, heads(2, [0, 2, 1, 3])), perm=[0, 2, 1, 3]), [1, 6, 32]))
    x = m.MatMul(m.Gelu(m.MatMul(x, weights(64, 32).T)), 200 * weights(32, 64).T)
    return m.output(m.LpNormalization(m.ReduceMean(x, [1], keepdims=0)))


def speech():
    """A convolution over time, and one of each recurrent layer."""
    m = Onnx()
    x = m.Transpose(m.Relu(m.Conv(m.input("x", noise(1, 10, 20)), weights(16, 10, 3))), perm=[2, 0, 1])
    for layer, gates in (("LSTM", 4), ("GRU", 3), ("RNN", 1)):
        matrices = (weights(gates * 16, 16, seed=seed)[None] for seed in range(2))
        x = m.Squeeze(m.node(layer, x, *matrices, hidden_size=16), [1])
    return m.output(m.LogSoftmax(m.MatMul(x, weights(12, 16).T)))


NETWORKS = {"image": image, "text": text, "speech": speech}
