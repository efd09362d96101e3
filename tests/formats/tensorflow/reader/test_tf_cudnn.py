"""cuDNN's layers. TensorFlow runs them only on a GPU, so PyTorch, whose layers are cuDNN's too, gives the answers."""

import numpy as np
import pytest
import tensorflow as tf
import torch
from formats.tensorflow.reader.graphs import build, read, save
from support import check_file, noise
from torch.nn.utils import rnn

from nnferry import Error

LAYERS = {
    "lstm": torch.nn.LSTM,
    "gru": torch.nn.GRU,
    "rnn_relu": lambda *sizes, **rest: torch.nn.RNN(*sizes, "relu", **rest),
}


@pytest.mark.parametrize(
    ("op", "mode", "layers", "directions"),
    [("CudnnRNN", "lstm", 2, 2), ("CudnnRNNV2", "rnn_relu", 2, 1), ("CudnnRNNV3", "gru", 1, 2)],
)
def test_cudnn_layers(tmp_path, op, mode, layers, directions):
    torch.manual_seed(0)
    layer = LAYERS[mode](3, 5, layers, bidirectional=directions == 2).requires_grad_(False)
    named = [(name, tensor.numpy().ravel()) for name, tensor in layer.named_parameters()]
    params = np.concatenate([array for kind in ("weight", "bias") for name, array in named if name.startswith(kind)])
    feed = {"x": noise(4, 2, 3), "h": noise(layers * directions, 2, 5), "c": noise(layers * directions, 2, 5, seed=1)}
    lengths = [4, 2] if op == "CudnnRNNV3" else [4, 4]

    def model(x, h, c):
        options = {"rnn_mode": mode, "direction": ("unidirectional", "bidirectional")[directions - 1]}
        if op != "CudnnRNNV3":
            return getattr(tf.raw_ops, op)(input=x, input_h=h, input_c=c, params=params, **options)[
                : 2 + (mode == "lstm")
            ]
        x, h = tf.transpose(x, [1, 0, 2]), tf.reshape(h, [2, -1, 5])
        y, h, *_ = tf.raw_ops.CudnnRNNV3(
            input=x, input_h=h, input_c=c, params=params, sequence_lengths=lengths, time_major=False, **options
        )
        return tf.transpose(y, [1, 0, 2]), tf.reshape(h, [-1, 2, 5])

    x, h, c = map(torch.from_numpy, feed.values())
    y, last = layer(rnn.pack_padded_sequence(x, lengths), (h, c) if mode == "lstm" else h)
    results = rnn.pad_packed_sequence(y)[0], *(last if mode == "lstm" else [last])
    graph_def, outputs = build(model, feed)
    check_file(
        save(graph_def, tmp_path),
        feed,
        dict(zip(outputs, (y.numpy() for y in results), strict=True)),
        ("mnn", "tflite"),
    )


def test_parameters_are_packed_from_each_gate(tmp_path):
    weights, biases = [noise(5, 3), noise(5, 5)], [noise(5), noise(5, seed=1)]

    def model(x, h):
        params = tf.raw_ops.CudnnRNNCanonicalToParams(
            num_layers=1, num_units=5, input_size=3, weights=weights, biases=biases, rnn_mode="rnn_tanh"
        )
        return tf.raw_ops.CudnnRNN(input=x, input_h=h, input_c=0.0, params=params, rnn_mode="rnn_tanh")[0]

    feed = {"x": noise(1, 2, 3), "h": noise(1, 2, 5)}
    expected = np.tanh(feed["x"] @ weights[0].T + feed["h"] @ weights[1].T + sum(biases))
    check_file(save(build(model, feed)[0], tmp_path), feed, {"y0": expected}, "mnn")


def test_parameters_of_the_wrong_size_are_refused(tmp_path):
    def model(x, h):
        return tf.raw_ops.CudnnRNN(input=x, input_h=h, input_c=h, params=noise(199))[0]

    with pytest.raises(Error, match="199 and 200"):
        read(save(build(model, {"x": noise(4, 2, 3), "h": noise(1, 2, 5)})[0], tmp_path))
