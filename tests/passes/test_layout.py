import random

import numpy as np
import pytest
from support import assert_close, build_graph, noise, op_names

from nnferry.ir.evaluate import evaluate_graph
from nnferry.ops.slicing import slice_axis
from nnferry.passes.cleanup import cleanup
from nnferry.passes.layout import optimize_layout
from nnferry.passes.optimize import optimize

FIRST, LAST = (0, 3, 1, 2), (0, 2, 3, 1)
X = noise(2, 5, 6, 4)


def channels_last_conv(b, x):
    weight = noise(4, x.shape[3], 1, 1)
    y = b.conv(b.transpose(x, perm=FIRST), weight, strides=(1, 1), dilations=(1, 1), pads=(0, 0, 0, 0))
    return b.transpose(y, perm=LAST)


def after(transform, build, x=X, shape=None):
    graph = build_graph(build, {"x": x}, {"x": shape or x.shape})
    before = evaluate_graph(graph, [x])
    transform(graph)
    cleanup(graph)
    for got, want in zip(evaluate_graph(graph, [x]), before, strict=True):
        assert_close(got, want, 1e-4)
    return graph


def residual_network(b, x):
    y = channels_last_conv(b, x)
    for _ in range(3):
        gate = b.sigmoid(channels_last_conv(b, b.reduce_mean(y, axes=[1, 2])))
        inner = channels_last_conv(b, b.pad(b.relu(y), [0, 1, 0, 0, 0, 0, 0, 0]))
        y = b.add(b.mul(y, gate), b.mul(slice_axis(b, inner, 1, 0, -1), noise(4)))
    return channels_last_conv(b, b.concat(y, b.neg(y), axis=-1))


@pytest.mark.parametrize("shape", [None, ("N", "H", "W", 4)])
def test_only_the_edges_of_a_network_are_transposed(shape):
    ops = op_names(after(optimize_layout, residual_network, shape=shape))
    assert ops[0] == ops[-1] == "transpose"
    assert ops.count("transpose") == 2


def test_a_transpose_settles_on_the_smaller_side_of_a_reduction():
    graph = after(optimize_layout, lambda b, x: b.reduce_max(b.transpose(x, perm=FIRST), axes=[2]))
    assert op_names(graph) == ["reduce_max", "transpose"]


def test_a_fixed_node_keeps_its_axes():
    def build(b, x):
        return b.transpose(b.softmax(b.transpose(x, perm=LAST), axis=-1), perm=FIRST)

    assert op_names(after(optimize_layout, build)) == ["softmax"]
    graph = after(lambda graph: optimize_layout(graph, lambda node: node.op == "softmax"), build)
    assert op_names(graph) == ["transpose", "softmax", "transpose"]


def test_transposes_cancel_across_a_reshape():
    def patches(b, x):
        tokens = b.add(b.reshape(b.transpose(x, perm=FIRST), [2, 4, 30]), noise(4, 1))
        return b.transpose(tokens, perm=(0, 2, 1))

    assert op_names(after(optimize_layout, patches)) == ["reshape", "add"]


def test_a_channel_shuffle_needs_one_transpose():
    def shuffle(b, x):
        groups = b.transpose(b.reshape(b.transpose(x, perm=FIRST), [2, 2, 2, 5, 6]), perm=(0, 2, 1, 3, 4))
        return b.transpose(b.reshape(groups, [2, 4, 5, 6]), perm=LAST)

    assert op_names(after(optimize_layout, shuffle)) == ["reshape", "transpose", "reshape"]


def _random_step(b, pick, values):
    x = pick.choice(values[-3:])
    axis = pick.randrange(x.rank)
    twins = [value for value in values if value.shape == x.shape]
    shape = list(x.shape)
    merged = [*shape[: axis - 1], shape[axis - 1] * shape[axis], *shape[axis + 1 :]] if axis else [1, *shape]
    halved = [*shape[:axis], 2, shape[axis] // 2, *shape[axis + 1 :]] if shape[axis] % 2 == 0 else shape
    steps = [
        *[lambda: b.transpose(x, perm=pick.sample(range(x.rank), x.rank))] * 5,
        lambda: b.add(x, pick.choice(twins)),
        lambda: b.mul(x, noise(*[s if isinstance(s, int) and pick.random() < 0.5 else 1 for s in shape[axis:]])),
        lambda: b.sub(x, b.squeeze(b.reduce_mean(x, axes=range(axis)), axes=range(axis))),
        lambda: b.softmax(x, axis=axis),
        lambda: b.layer_norm(x, axes=[axis], epsilon=0.5),
        lambda: b.concat(x, pick.choice(twins), axis=axis),
        lambda: b.pad(x, [pick.randrange(2) for _ in shape * 2]),
        lambda: b.reduce_max(x, axes=[axis]),
        lambda: b.gather(x, pick.choice([[0, 0], [[0], [0]], 0 if x.rank > 1 else [0]]), axis=axis),
        lambda: b.broadcast_to(x, [3 if size == 1 else size for size in shape]),
        lambda: slice_axis(b, x, axis, step=pick.choice([-1, 2])),
        lambda: b.reshape(x, merged) if x.rank < 6 else x,
        lambda: b.reshape(x, halved) if x.rank < 6 else x,
    ]
    return pick.choice(steps)()


@pytest.mark.parametrize("seed", range(120))
def test_random_graphs_keep_their_values(seed):
    pick = random.Random(seed)
    x = noise(*pick.choice([(4, 4, 4, 4), (1, 4, 4, 2), (2, 3, 4, 5), (2, 1, 6)]))
    shape = [f"D{axis}" if seed % 2 and pick.random() < 0.4 else size for axis, size in enumerate(x.shape)]

    def build(b, x):
        values = [x]
        for _ in range(12):
            values.append(_random_step(b, pick, values))
        return [values[-1], *pick.sample(values, 2)]

    graph = after(optimize, build, x, shape)
    assert all(np.isfinite(result).all() for result in evaluate_graph(graph, [x]))
