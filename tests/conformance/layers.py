"""Random network layers."""

import numpy as np
from conformance.case import INTEGERS, family
from support import noise

from nnferry.ops.resize import COORDINATES, ROUNDINGS


@family
def matrix_products(c):
    batch, (rows, inner, columns), dtype = (
        c.shape(0, 3, 1, 3),
        c.shape(3, 3, 1, 33),
        c.pick(*[np.float32] * 4, np.int32),
    )
    flips = {"transpose_x": c.chance(), "transpose_y": c.chance()}
    c.noise_input(c.broadcastable(batch) + [rows, inner][:: -1 if flips["transpose_x"] else 1], dtype)
    c.noise_input(c.broadcastable(batch) + [inner, columns][:: -1 if flips["transpose_y"] else 1], dtype)
    return lambda b, x, y: b.matmul(x, y, **flips)


@family
def dense_layers(c):
    width, hidden = c.pick(3, 8, 12, 33, 64), c.number(1, 40)
    c.noise_input([*c.shape(0, 3), width])
    activation, norm = c.pick("relu", "gelu", "silu", "tanh"), c.pick("layer_norm", "rms_norm")

    def build(b, x):
        for layer in range(2):
            inner = b.apply(norm, x, noise(width, seed=layer), axes=[-1], epsilon=1e-3)[0]
            gates = [b.linear(inner, noise(hidden, width, seed=layer + side), noise(hidden)) for side in (0, 2)]
            x = b.add(x, b.linear(b.mul(b.apply(activation, gates[0])[0], gates[1]), noise(width, hidden, seed=layer)))
            x = b.mul(x, noise(width))
        return x

    return build


@family
def norms(c):
    shape = c.shape(1, 4, 2, 11)
    c.noise_input(shape)
    axes = c.axes(len(shape)) if c.chance(0.3) else range(c.number(0, len(shape) - 1), len(shape))
    sizes = [
        1 if isinstance(size, str) else size for size in (shape[min(axes) :] if c.chance() else c.broadcastable(shape))
    ]
    scale, bias = (noise(*sizes, seed=seed) if c.chance(0.7) else None for seed in range(2))
    if c.chance():
        return lambda b, x: b.rms_norm(x, scale, axes=axes, epsilon=0.01)
    return lambda b, x: b.layer_norm(x, scale, bias, axes=axes, epsilon=0.01)


@family
def attentions(c):
    batch, heads, queries, keys, depth = c.size(1, 2), c.number(1, 3), c.size(1, 40), c.size(1, 40), c.pick(4, 7, 16)
    for length in (queries, keys, keys):
        c.noise_input([batch, heads, length, depth])
    if c.chance():
        c.input(c.broadcastable([batch, heads, queries, keys]), among=[0, 0, -5.0, 1])
    return lambda b, *operands: b.attention(*operands, scale=0.3)


@family
def convolutions(c):
    rank, op, groups = c.pick(1, 2, 2, 2, 3), c.pick("conv", "conv_transpose"), c.pick(1, 1, 1, 2, 3, 5, 16)
    inputs, outputs = c.pick((1, 1), (1, 1), (1, 2), (3, 4), (8, 9), (4, 1), (16, 16))
    groups = min(groups, 48 // inputs)
    kernel, strides = (
        c.pick([1] * rank, [3] * rank, *[c.numbers(rank, 1, 4)] * 2),
        c.pick([1] * rank, c.numbers(rank, 1, 3)),
    )
    dilations = c.pick([1] * rank, c.numbers(rank, 1, 2))
    if op == "conv":
        amounts = c.pick(c.numbers(2 * rank, 0, 3), [0] * 2 * rank, [1] * 2 * rank, "same_upper", "same_lower")
        shape = [outputs * groups, inputs, *kernel]
    else:
        amounts, shape = c.numbers(2 * rank, c.pick(0, 0, -2), 2), [inputs * groups, outputs, *kernel]
    c.noise_input([c.size(1, 2), inputs * groups, *c.shape(rank, rank, 7, 12 if rank < 3 else 8)])
    weight, bias, last = noise(*shape), c.pick(None, noise(outputs * groups)), c.pick("relu", "identity", "relu6")
    if c.chance(0.3):
        c.noise_input(shape)

    def build(b, x, given=None):
        y = b.apply(op, x, given or weight, bias, strides=strides, dilations=dilations, pads=amounts, groups=groups)[0]
        return b.relu(y) if last == "relu" else b.clip(y, low=0.0, high=6.0) if last == "relu6" else y

    return build


@family
def pools(c):
    rank, op = c.pick(1, 2, 2, 2, 3), c.pick("max_pool", "average_pool")
    kernel = c.numbers(rank, 1, 4 if rank < 3 else 3)
    uneven = [c.number(0, size - 1) for size in 2 * kernel]
    centered = [size // 2 for size in 2 * kernel]
    attrs = {
        "kernel": kernel,
        "strides": c.numbers(rank, 1, 3),
        "dilations": c.pick([1] * rank, [1] * rank, c.numbers(rank, 1, 2)),
        "pads": c.pick(uneven, uneven, centered, [0] * 2 * rank, "same_upper", "same_lower"),
        "ceil_mode": c.chance(),
    } | ({"count_pads": c.chance()} if op == "average_pool" else {})
    masked = [-np.inf, -1e30, -1e9, -1e9] if op == "max_pool" and c.chance(0.2) else None
    dtype = c.pick("int8", "uint8", "int32") if op == "max_pool" and not masked and c.chance(0.3) else "float32"
    c.input([c.size(1, 2), c.pick(c.size(1, 9), 16), *c.shape(rank, rank, 7, 11)], dtype, among=masked)
    before = c.pick("nothing", "nothing", "relu", "pad")

    def build(b, x):
        if before == "relu":
            x = b.relu(x)
        elif before == "pad":
            x = b.pad(x, [0, 0, *[1] * rank] * 2)
        return b.apply(op, x, **attrs)

    return build


@family
def image_resizes(c):
    rank = c.pick(3, 4, 4, 4)
    c.noise_input([c.size(1, 2), c.size(1, 9), *c.shape(rank - 2, rank - 2, 1, 9)])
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


@family
def grid_samples(c):
    batch, rank = c.size(1, 2), c.pick(1, 2, 2, 2, 3)
    c.noise_input([batch, c.number(1, 9), *c.shape(rank, rank, 1, 9)])
    c.noise_input([batch, *c.shape(rank, rank), rank])
    attrs = {
        "mode": c.pick("nearest", "linear", "linear", "cubic"),
        "padding": c.pick("zeros", "border", "reflection"),
        "align_corners": c.chance(),
    }
    return lambda b, x, grid: b.grid_sample(x, grid, **attrs)


@family
def roi_aligns(c):
    batch, count = c.size(1, 2), c.size()
    c.noise_input([batch, c.number(1, 9), *c.shape(2, 2, 1, 9)])
    c.input([count, 2], among=[-2.3, -0.6, 0.1, 1.7, 4.2])
    c.input([count, 2], among=[0, 0.4, 2.1, 5.3, 13.7])
    c.input([count], np.int64, among=range(c.smallest(batch)))
    attrs = {"size": c.numbers(2, 1, 3), "spatial_scale": c.pick(1.0, 0.5), "sampling_ratio": c.pick(0, 1, 2)}
    attrs |= {"aligned": c.chance(), "mode": c.pick("avg", "avg", "max")}
    return lambda b, x, low, extent, images: b.roi_align(x, b.concat(low, b.add(low, extent), axis=1), images, **attrs)


@family
def scaled_resizes(c):
    """By fractions, which the node may also give as its scales."""
    rank = c.pick(1, 2, 2, 3)
    c.noise_input([2, c.pick(10, 16), *c.shape(rank, rank, 10, 19 if rank < 3 else 11)])
    axes = c.pick(range(2, 2 + rank), range(2, 2 + rank), range(1, 1 + rank), [1 + rank], [2])
    factors = [c.pick(0.1, 0.5, 0.6, 1, 1.05, 1.5, 2, 2, 3) for _ in axes]
    attrs = {
        "mode": c.pick("nearest", "linear", "cubic"),
        "coordinates": c.pick(*COORDINATES[:-1]),
        "rounding": c.pick(*ROUNDINGS),
        "cubic_a": c.pick(-0.75, -0.5),
    }
    attrs["exclude_outside"] = attrs["mode"] == "cubic" and c.chance()
    scales = np.array(factors, np.float32) if c.chance() else None

    def build(b, x):
        sizes = [x.shape[axis] * round(factor * 20) // 20 for axis, factor in zip(axes, factors, strict=True)]
        return b.resize(b.relu(x), sizes, scales, axes=axes, **attrs)

    return build


@family
def image_norms(c):
    """With a scale and a bias that may vary along any axes."""
    c.noise_input([c.size(2, 2), 4, c.size(4, 4), c.size(6, 6)])
    axes = c.pick([3], [2, 3], [2, 3], [1], [1, 2, 3], [1, 2], [0, 2])
    shapes = c.random.choices([None, (), (4, 1, 1), (4, 1, 1), (1, 4, 1, 1), (6,), (4, 6), (4, 1), (4, 4, 6)], k=2)
    affine = [None if shape is None else noise(*shape) for shape in shapes]
    return lambda b, x: b.layer_norm(x, *affine, axes=axes, epsilon=1e-3)


@family
def suppressions(c):
    batch, count = c.size(1, 2), c.number(1, 12)
    c.input([batch, count, 4], among=[0, 1, 2, 3.5])
    c.input([batch, c.number(1, 3), count], among=[0.1, 0.5, 0.9])
    limit, threshold = c.pick(0, 2, 50), c.pick(None, 0.3, 5.0)
    return lambda b, boxes, scores: b.nms(boxes, scores, limit, 0.31, threshold)


@family
def recurrences(c):
    (op, gates), features, hidden, batch = (
        c.pick(("lstm", 4), ("gru", 3), ("rnn", 1)),
        c.number(1, 9),
        c.number(1, 18),
        c.size(1, 3),
    )
    c.noise_input([c.size(1, 5), batch, features])
    c.noise_input([batch, hidden])
    weights = noise(gates * hidden, features), noise(gates * hidden, hidden, seed=1) * np.float32(0.3)
    biases = [c.pick(None, noise(gates * hidden, seed=seed)) for seed in range(1 + (op == "gru"))]
    attrs, has_state = (
        {"reverse": c.chance()} | ({"linear_before_reset": c.chance()} if op == "gru" else {}),
        c.chance(),
    )
    return lambda b, x, state: b.apply(op, x, *weights, *biases, state if has_state else None, **attrs)


@family
def products(c):
    batch, (rows, inner, columns) = c.any_shape(spare_axes=2)[:5], (c.size(high=4) for _ in range(3))
    if c.chance(0.4):
        inner, columns = c.number(1, 5), c.number(1, 5)
        c.input([*batch, inner])
        weight, bias = c.data((columns, inner)), c.pick(None, c.data((columns,)))
        return lambda b, x: b.relu(b.linear(x, weight, bias))
    flips, dtype = [c.chance(0.3) for _ in range(2)], c.pick(*["float32"] * 20 + INTEGERS)
    shapes = [
        [*c.broadcastable(batch), *(pair[::-1] if flip else pair)]
        for pair, flip in zip([(rows, inner), (inner, columns)], flips, strict=True)
    ]
    fixed = c.pick(0, 1, None, None)
    fixed = None if fixed is None or any(isinstance(size, str) for size in shapes[fixed]) else fixed
    constant = [] if fixed is None else [c.data(shapes.pop(fixed), dtype)]
    for shape in shapes:
        c.input(shape, dtype)
    order = -1 if fixed == 0 else 1
    return lambda b, *x: b.matmul(*[*x, *constant][::order], transpose_x=flips[0], transpose_y=flips[1])


@family
def resizes(c):
    shape = [c.size(high=6) for _ in range(c.pick(3, 4, 4, 4))]
    axes = c.random.sample(range(len(shape)), c.pick(1, 2, 2))
    for axis in axes:
        shape[axis] = c.size(1, 6)
    c.input(shape)
    factor, sizes = c.pick(None, 2, 3), [c.number(1, 9) for _ in axes]
    attrs = {
        "mode": c.pick("nearest", "linear"),
        "coordinates": c.pick(*[name for name in COORDINATES if not name.startswith("tf_")]),
        "rounding": c.pick(*ROUNDINGS),
        "exclude_outside": c.chance(0.2),
    }
    return lambda b, x: b.resize(x, [x.shape[i] * factor for i in axes] if factor else sizes, axes=axes, **attrs)


@family
def blocks(c):
    block, depth_first, depth = c.number(1, 3), c.chance(), c.number(1, 2)
    c.input([c.size(high=4), depth * block**2, c.size(high=4), c.size(high=4)])
    weight = c.data([depth * block**2] * 2 + [1, 1])

    def build(b, x):
        x = b.conv(x, weight, strides=(1, 1), dilations=(1, 1), pads="same_upper")
        y = b.depth_to_space(x, block=block, depth_first=depth_first)
        return [y, b.space_to_depth(b.abs(y), block=block, depth_first=depth_first)]

    return build
