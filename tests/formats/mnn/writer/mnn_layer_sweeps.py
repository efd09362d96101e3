"""Random graphs of network layers."""

import numpy as np
from formats.mnn.writer.mnn_sweeps import sweep
from support import noise

from nnferry.ops.resize import COORDINATES, ROUNDINGS


@sweep
def matrix_products(c):
    batch, (rows, inner, columns), dtype = (
        c.shape(0, 3, 1, 3),
        c.shape(3, 3, 1, 33),
        c.pick(*[np.float32] * 4, np.int32),
    )
    flips = {"transpose_x": c.chance(), "transpose_y": c.chance()}
    c.input(c.broadcastable(batch) + [rows, inner][:: -1 if flips["transpose_x"] else 1], dtype)
    c.input(c.broadcastable(batch) + [inner, columns][:: -1 if flips["transpose_y"] else 1], dtype)
    return lambda b, x, y: b.matmul(x, y, **flips)


@sweep
def dense_layers(c):
    width, hidden = c.pick(3, 8, 12, 33, 64), c.number(1, 40)
    c.input([*c.shape(0, 3), width])
    activation, norm = c.pick("relu", "gelu", "silu", "tanh"), c.pick("layer_norm", "rms_norm")

    def build(b, x):
        for layer in range(2):
            inner = b.apply(norm, x, noise(width, seed=layer), axes=[-1], epsilon=1e-3)[0]
            gates = [b.linear(inner, noise(hidden, width, seed=layer + side), noise(hidden)) for side in (0, 2)]
            x = b.add(x, b.linear(b.mul(b.apply(activation, gates[0])[0], gates[1]), noise(width, hidden, seed=layer)))
            x = b.mul(x, noise(width))
        return x

    return build


@sweep
def norms(c):
    shape = c.shape(1, 4, 2, 11)
    c.input(shape)
    axes = c.axes(len(shape)) if c.chance(0.3) else range(c.number(0, len(shape) - 1), len(shape))
    sizes = [
        1 if isinstance(size, str) else size for size in (shape[min(axes) :] if c.chance() else c.broadcastable(shape))
    ]
    scale, bias = (noise(*sizes, seed=seed) if c.chance(0.7) else None for seed in range(2))
    if c.chance():
        return lambda b, x: b.rms_norm(x, scale, axes=axes, epsilon=0.01)
    return lambda b, x: b.layer_norm(x, scale, bias, axes=axes, epsilon=0.01)


@sweep
def attentions(c):
    batch, heads, queries, keys, depth = c.size(1, 2), c.number(1, 3), c.size(1, 40), c.size(1, 40), c.pick(4, 7, 16)
    for length in (queries, keys, keys):
        c.input([batch, heads, length, depth])
    if c.chance():
        c.input(c.broadcastable([batch, heads, queries, keys]), among=[0, 0, -5.0, 1])
    return lambda b, *operands: b.attention(*operands, scale=0.3)


@sweep
def convolutions(c):
    rank, op, groups = c.pick(1, 2, 2, 2, 3), c.pick("conv", "conv_transpose"), c.pick(1, 1, 2, 5)
    inputs, outputs = c.pick((1, 1), (1, 1), (1, 2), (3, 4), (8, 9), (4, 1))
    kernel, strides = (
        c.pick([1] * rank, [3] * rank, *[c.numbers(rank, 1, 4)] * 2),
        c.pick([1] * rank, c.numbers(rank, 1, 3)),
    )
    dilations = c.pick([1] * rank, c.numbers(rank, 1, 2))
    if op == "conv":
        amounts = c.pick(c.numbers(2 * rank, 0, 3), [1] * 2 * rank, "same_upper", "same_lower")
        shape = [outputs * groups, inputs, *kernel]
    else:
        amounts, shape = c.numbers(2 * rank, c.pick(0, 0, -2), 2), [inputs * groups, outputs, *kernel]
    c.input([c.size(1, 2), inputs * groups, *c.shape(rank, rank, 7, 12 if rank < 3 else 8)])
    weight, bias, last = noise(*shape), c.pick(None, noise(outputs * groups)), c.pick("relu", "identity", "relu6")
    if c.chance(0.3):
        c.input(shape)

    def build(b, x, given=None):
        y = b.apply(op, x, given or weight, bias, strides=strides, dilations=dilations, pads=amounts, groups=groups)[0]
        return b.relu(y) if last == "relu" else b.clip(y, low=0.0, high=6.0) if last == "relu6" else y

    return build


@sweep
def pools(c):
    rank, op = c.pick(1, 2, 2, 2, 3), c.pick("max_pool", "average_pool")
    kernel = c.numbers(rank, 1, 4)
    attrs = {
        "kernel": kernel,
        "strides": c.numbers(rank, 1, 3),
        "dilations": c.pick([1] * rank, [1] * rank, c.numbers(rank, 1, 2)),
        "pads": c.pick(*[[c.number(0, size - 1) for size in 2 * kernel]] * 3, "same_upper", "same_lower"),
        "ceil_mode": c.chance(),
    } | ({"count_pads": c.chance()} if op == "average_pool" else {})
    masked = [-np.inf, -1e30, -1e9, -1e9] if op == "max_pool" and c.chance(0.2) else None
    c.input([c.size(1, 2), c.size(1, 9), *c.shape(rank, rank, 7, 11)], among=masked)
    return lambda b, x: b.apply(op, x, **attrs)


@sweep
def resizes(c):
    rank = c.pick(3, 4, 4, 4)
    c.input([c.size(1, 2), c.size(1, 9), *c.shape(rank - 2, rank - 2, 1, 9)])
    axes = c.pick(*[list(range(2, rank))] * 3, [rank - 1])
    factors, sizes = c.pick(None, c.numbers(len(axes), 1, 4)), c.numbers(len(axes), 1, 14)
    attrs = {
        "mode": c.pick("nearest", "nearest", "linear", "linear", "cubic"),
        "coordinates": c.pick(*COORDINATES[:5]),
        "rounding": c.pick(*ROUNDINGS),
    }

    def build(b, x):
        wanted = [x.shape[axis] * factor for axis, factor in zip(axes, factors, strict=True)] if factors else sizes
        return b.resize(x, wanted, axes=axes, **attrs)

    return build


@sweep
def samplers(c):
    batch = c.size(1, 2)
    c.input([batch, c.number(1, 9), *c.shape(2, 2, 1, 9)])
    if c.chance():
        c.input([batch, *c.shape(2, 2), 2])
        attrs = {"mode": c.pick("nearest", "linear", "linear"), "padding": c.pick("zeros", "border", "reflection")}
        aligned = c.chance()
        return lambda b, x, grid: b.grid_sample(x, grid, align_corners=aligned, **attrs)
    count = c.size()
    c.input([count, 2], among=[-2.3, -0.6, 0.1, 1.7, 4.2])
    c.input([count, 2], among=[0, 0.4, 2.1, 5.3, 13.7])
    c.input([count], np.int64, range(c.least(batch)))
    attrs = {"size": c.numbers(2, 1, 3), "spatial_scale": c.pick(1.0, 0.5), "sampling_ratio": c.pick(0, 1, 2)}
    attrs |= {"aligned": c.chance(), "mode": c.pick("avg", "avg", "max")}
    return lambda b, x, low, extent, images: b.roi_align(x, b.concat(low, b.add(low, extent), axis=1), images, **attrs)


@sweep
def suppressions(c):
    batch, count = c.size(1, 2), c.number(1, 12)
    c.input([batch, count, 4], among=[0, 1, 2, 3.5])
    c.input([batch, c.number(1, 3), count], among=[0.1, 0.5, 0.9])
    limit, threshold = c.pick(0, 2, 50), c.pick(None, 0.3, 5.0)
    return lambda b, boxes, scores: b.nms(boxes, scores, limit, 0.31, threshold)


@sweep
def recurrences(c):
    (op, gates), features, hidden, batch = (
        c.pick(("lstm", 4), ("gru", 3), ("rnn", 1)),
        c.number(1, 9),
        c.number(1, 18),
        c.size(1, 3),
    )
    c.input([c.size(1, 5), batch, features])
    c.input([batch, hidden])
    weights = noise(gates * hidden, features), noise(gates * hidden, hidden, seed=1) * np.float32(0.3)
    biases = [c.pick(None, noise(gates * hidden, seed=seed)) for seed in range(1 + (op == "gru"))]
    attrs, has_state = (
        {"reverse": c.chance()} | ({"linear_before_reset": c.chance()} if op == "gru" else {}),
        c.chance(),
    )
    return lambda b, x, state: b.apply(op, x, *weights, *biases, state if has_state else None, **attrs)
