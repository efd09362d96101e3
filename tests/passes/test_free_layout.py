"""Waste that profiles of whole models have shown."""

import numpy as np
from support import Onnx, check_graph, check_onnx, noise, op_names


def transposes(graph):
    return [node.output.shape for node in graph if node.op == "transpose"]


def test_a_transpose_settles_on_the_narrow_side_of_a_layer():
    def build(b, x):
        steps = b.cumsum(b.transpose(b.relu(b.linear(x, noise(16, 3), noise(16))), perm=(1, 0, 2)), axis=0)
        return b.linear(b.transpose(b.matmul(steps, steps, transpose_x=True), perm=(1, 0, 2)), noise(2, 16))

    for graph in check_graph(build, {"x": noise(4, 5, 3)}).values():
        assert {(5, 4, 3), (16, 5, 2)} <= set(transposes(graph)) and (5, 4, 16) not in transposes(graph)


def test_ids_are_transposed_and_not_their_embeddings():
    def build(b, ids):
        return b.transpose(b.gather(noise(9, 16), ids, axis=0), perm=(1, 0, 2))

    for graph in check_graph(build, {"ids": np.array([[1, 8, 3], [0, 2, 5]])}).values():
        assert transposes(graph) == [(3, 2)]


def test_a_last_step_needs_no_transpose():
    lowered = check_graph(lambda b, x: b.gather(b.transpose(x, perm=(1, 0, 2)), 4, axis=1), {"x": noise(5, 2, 3)})
    assert not any(map(transposes, lowered.values()))


def test_a_group_norm_of_one_group_leaves_the_channels_last():
    def build(b, x):
        y = b.conv(x, noise(4, 3, 1, 1), strides=(1, 1), dilations=(1, 1), pads=(0,) * 4)
        y = b.reshape(b.layer_norm(b.reshape(y, [2, 1, -1]), [[2.0]], axes=[2], epsilon=1e-5), [2, 4, 5, 6])
        return b.conv(y, noise(3, 4, 1, 1), strides=(1, 1), dilations=(1, 1), pads=(0,) * 4)

    assert op_names(check_graph(build, {"x": noise(2, 3, 5, 6)})["tflite"]).count("transpose") == 2


def test_mnn_stores_no_zeros_for_padded_channels():
    m = Onnx()
    y = m.Conv(m.input("x", noise(1, 3, 64, 64)), noise(6, 3, 1, 1))
    m.output(m.Conv(m.Relu(m.Sigmoid(m.Pad(y, [0, 0, 0, 0, 0, 4, 0, 0]))), noise(2, 10, 1, 1)))
    assert check_onnx(m, targets="mnn")["mnn"].targets[0].bytes < 4000
