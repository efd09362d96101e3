"""Random graphs of several ops, and control flow."""

import itertools

import numpy as np
from conformance.case import convolved, family
from support import noise

from nnferry.ir import FLOAT32
from nnferry.ops.control import branch, loop
from nnferry.ops.loops import scan
from nnferry.ops.movement import move_axis
from nnferry.ops.slicing import slice_axis


@family
def control(c):
    shape, dtype = c.any_shape(1)[:4], c.pick("float32", "float32", "int32", "int64")
    c.input(shape, dtype, lambda s: c.rng.integers(-3, 4, s))
    c.input([], "int64", lambda _: c.number(0, 3))
    kinds = [c.random.randrange(7) for _ in range(4)]

    def step(b, kind, x, y, n):
        return [
            lambda: y,
            lambda: x,
            lambda: b.add(y, y),
            lambda: b.concat(y, x, axis=0),
            lambda: slice_axis(b, b.concat(y, x, x, axis=0), 0, 1 - c.least, n if c.least == 0 else None),
            lambda: branch(b, b.less(n, 2), lambda b: [step(b, kinds[2] % 5, x, y, n)], lambda b: [b.neg(y)])[0],
            lambda: repeat(b, [kinds[3] % 6], x, y, n)[0],
        ][kind]()

    def repeat(b, own, x, y, n):
        def body(b, carried):
            left = b.sub(carried[0], 1)
            return b.greater(left, 0), [
                left,
                *(step(b, k, x, v, left) for k, v in zip(own, carried[:0:-1], strict=True)),
            ]

        return loop(b, b.greater(n, 0), [n, *[y] * len(own)], body)[1:]

    return lambda b, x, n: [*repeat(b, kinds[:2], x, x, n), b.abs(step(b, 5, x, x, n))]


@family
def chains(c):
    """Delegated and plain operators in turn, so that sizes must pass between XNNPACK's partitions."""
    count = c.pick(1, 2)
    c.input([c.size(high=2), 4, *(c.size(6, 10) for _ in range(count))])
    weight, mixer = c.data([4, 4, *[3] * count]) / 8, c.data([4, 4])
    window = {"strides": [1] * count, "dilations": [1] * count, "pads": [1] * 2 * count}
    last = count + 1

    def resized(b, x):
        sizes, mode = [size * 2 for size in x.shape[2:]], ["nearest", "linear"][len(picked) % 2]
        return b.resize(x, sizes, axes=range(2, x.rank), mode=mode, coordinates="asymmetric")

    steps = [
        lambda b, x: b.conv(x, weight, **window),
        lambda b, x: b.relu(b.conv(x, weight, **window | {"strides": [2] * count})),
        lambda b, x: b.conv_transpose(x, weight, **window | {"strides": [2] * count}),
        lambda b, x: b.max_pool(x, kernel=[3] * count, **window),
        lambda b, x: b.average_pool(x, kernel=[3] * count, **window | {"strides": [2] * count}),
        lambda b, x: b.add(x, b.reduce_mean(x, axes=range(2, x.rank))),
        lambda b, x: b.mul(x, b.cast(b.range(0, x.shape[last], 1), dtype=x.dtype)),
        lambda b, x: b.div(x, x.shape[2]),
        lambda b, x: b.add(x, b.broadcast_to(b.value(1.5), b.shape(x))),
        lambda b, x: b.where(b.greater(x, 0.123), x, b.mul(x, 0.999)),
        lambda b, x: b.reshape(b.softmax(b.reshape(x, [x.shape[0], 4, -1]), axis=2), b.shape(x)),
        lambda b, x: b.concat(*b.emit("split", x, axis=1, sizes=(2, 2))[::-1], axis=1),
        lambda b, x: slice_axis(b, b.concat(x, x, axis=last), last, 1),
        lambda b, x: slice_axis(b, b.pad(x, [0] * last + [1] + [0] * last + [2]), last, 0, -1),
        lambda b, x: b.layer_norm(x, axes=[1], epsilon=0.1),
        lambda b, x: move_axis(b, b.linear(move_axis(b, x, 1, -1), mixer), -1, 1),
        lambda b, x: b.matmul(b.softmax(b.matmul(x, x, transpose_y=True), axis=-1), x),
        lambda b, x: b.gather(x, [3, 0, 2, 1], axis=1),
        resized,
    ]
    picked = c.random.choices(steps, k=c.number(3, 7))

    def build(b, x):
        values = list(itertools.accumulate(picked, lambda value, step: step(b, value), initial=x))
        return [values[-1], values[len(values) // 2]]

    return build


@family
def formulas(c):
    """Shared values, neutral constants and several outputs, for XNNPACK's own graph rewrites to get wrong."""
    shape = [c.size(high=4) for _ in range(c.number(1, 4))]
    c.input(shape)
    c.input(c.broadcastable(shape))
    steps = [
        *(lambda b, x, y, k, name=name: b.apply(name, x, y)[0] for name in ("add", "sub", "mul", "maximum", "minimum")),
        *(lambda b, x, y, k, name=name: b.apply(name, x, k)[0] for name in ("add", "mul", "maximum", "minimum")),
        *(
            lambda b, x, y, k, name=name: b.apply(name, x)[0]
            for name in ("neg", "abs", "relu", "tanh", "silu", "square")
        ),
        lambda b, x, y, k: b.sub(k, x),
        lambda b, x, y, k: b.div(x, b.sqrt(b.add(b.square(y), 1))),
        lambda b, x, y, k: b.clip(x, low=0.0, high=6.0),
        lambda b, x, y, k: b.reduce_mean(x, axes=range(x.rank)[-1:]),
        lambda b, x, y, k: b.reduce_sum(b.square(x), axes=range(x.rank)[:1]),
        lambda b, x, y, k: b.rms_norm(x, axes=range(x.rank)[-1:], epsilon=0.1),
        lambda b, x, y, k: b.reshape(b.relu(b.flatten(x)), list(x.shape)),
        lambda b, x, y, k: b.broadcast_to(x, b.shape(b.add(x, y))),
    ]
    numbers = [0, 1, -1, 0.5, 6]
    plan = [(c.pick(*steps), *c.random.choices([-1, -1, -2, 0], k=2), c.pick(*numbers)) for _ in range(8)]
    shown = [-1, *c.random.sample(range(2, 9), c.number(0, 2))]

    def build(b, *inputs):
        values = list(inputs)
        for step, first, second, number in plan:
            values.append(step(b, values[first], values[second], number))
        return [values[index] for index in shown]

    return build


@family
def between_convolutions(c):
    """Elementwise ops on packed tensors, whose unused channels must not reach the next convolution."""
    shape = [c.size(1, 2), c.pick(1, 3, 5, 8, 17, 35), *c.shape(1, 2, 1, 20)]
    other, is_constant = c.broadcastable(shape), c.chance()
    c.noise_input(shape)
    c.input(other, among=[0.5, 1, -2, 3])
    table = np.abs(noise(*[1 if isinstance(size, str) else size for size in other])) + np.float32(0.5)
    first = c.pick("relu", "abs", "sigmoid", "exp", "elu", "hard_swish", "silu", "square", "neg", "tanh", "softplus")
    second, swapped = c.pick("add", "sub", "mul", "div", "maximum", "prelu", "log", "affine"), c.chance(0.3)
    kernel, rank, last = c.pick(1, 3), len(shape) - 2, c.pick("conv", "conv_transpose")

    def build(b, x, y):
        x, y = b.apply(first, b.mul(convolved(b, x), 0.2))[0], b.value(table) if is_constant else y
        if second == "log":
            x = b.log(b.add(b.abs(x), b.abs(y)))
        elif second == "affine":
            x = b.relu(b.add(b.mul(x, y), y))
        else:
            x = b.apply(second, *((y, x) if swapped and second != "div" else (x, y)))[0]
        weight = noise(shape[1], shape[1], *[kernel] * rank)
        return b.apply(last, x, weight, strides=[1] * rank, dilations=[1] * rank, pads=[kernel // 2] * 2 * rank)

    return build


@family
def after_nonzero(c):
    """Sizes that depend on the data, and are often 0."""
    c.input([c.size(1, 3)], among=[0, 0, 0, -1.5, 2])
    c.noise_input([3, 4])
    op = c.pick("reduce_sum", "reduce_max", "reduce_min", "concat", "reshape", "linear", "matmul", "slice", "pad",
                "softmax", "transpose", "cumsum", "scatter", "tile", "where", "reduce_all", "top_k",
                "conv", "branch", "loop", "nonzero", "roi_align", "nms", "norm", "pool", "arg_max", "sum")  # fmt: skip

    def build(b, flags, table):
        positions = b.nonzero(flags)
        x = b.gather(table, b.flatten(positions), axis=0)
        count = x.shape[0]
        return positions, {
            "concat": lambda: b.concat(x, table, x, axis=0),
            "reshape": lambda: b.reshape(x, [2, count, 2]),
            "linear": lambda: b.linear(x, noise(5, 4), noise(5)),
            "matmul": lambda: b.matmul(x, x, transpose_x=True),
            "slice": lambda: slice_axis(b, x, 0, -2, None, 2),
            "pad": lambda: b.pad(x, [1, 0, 1, 1], 3.0),
            "softmax": lambda: b.softmax(x, axis=1),
            "transpose": lambda: b.add(b.transpose(x, perm=(1, 0)), 1),
            "cumsum": lambda: b.cumsum(x, axis=0),
            "scatter": lambda: b.scatter_nd(table, positions, b.neg(x)),
            "tile": lambda: b.tile(x, [2, 2]),
            "where": lambda: b.where(b.greater(x, 0), x, noise(4)),
            "reduce_all": lambda: b.reduce_all(b.greater(x, 0), axes=[0, 1]),
            "top_k": lambda: b.emit("top_k", b.flatten(x), count, axis=0)[1],
            "branch": lambda: branch(b, b.greater(count, 1), lambda b: [b.tanh(x)], lambda b: [b.neg(x)])[0],
            "loop": lambda: scan(b, 2, [x], lambda b, _, carried: (None, [b.concat(*carried, x, axis=0)], []))[0][0],
            "nonzero": lambda: b.nonzero(x),
            "roi_align": lambda: b.roi_align(
                noise(3, 2, 4, 4),
                b.abs(x),
                b.flatten(positions),
                size=(2, 2),
                spatial_scale=1.0,
                sampling_ratio=2,
                aligned=False,
            ),
            "nms": lambda: b.nms(b.unsqueeze(x, axes=[0]), b.reshape(x, [1, 4, count]), 3, 0.5, 0.0),
            "norm": lambda: b.layer_norm(x, axes=[1], epsilon=0.1),
            "pool": lambda: b.max_pool(
                b.reshape(x, [count, 1, 4]), kernel=[2], strides=[2], dilations=[1], pads=[0, 0]
            ),
            "arg_max": lambda: b.arg_max(x, axis=1),
            "sum": lambda: b.add(b.reduce_sum(b.mul(positions, positions), axes=[0, 1]), 1),
            "conv": lambda: convolved(b, b.reshape(x, [count, 2, 2, 1])),
        }.get(op, lambda: b.apply(op, x, axes=[0])[0])()

    return build


@family
def control_flow_around_convolutions(c):
    c.noise_input([c.size(1, 2), 3, c.size(), c.size()])
    c.input([], np.int64, among=[0, 1, 3])
    kind = c.pick("branch", "loop", "nested", "growing", "swap", "scan", "sized")

    def step(b, x, index):
        is_odd = b.equal(b.mod(index, 2), 1)
        return (
            branch(b, is_odd, lambda b: [b.tanh(convolved(b, x))], lambda b: [x])[0] if kind == "nested" else b.tanh(x)
        )

    def build(b, x, count):
        packed = convolved(b, x)
        if kind == "branch":
            return branch(
                b, b.greater(count, 0), lambda b: [packed, packed, b.value(1.5)], lambda b: [x, b.neg(x), b.value(2.0)]
            )
        if kind in ("scan", "sized"):

            def item(b, index, carried):
                part = slice_axis(b, carried[0], 1, index, b.add(index, 1)) if kind == "sized" else carried[0]
                return None, [b.add(carried[0], packed)], [b.add(part, b.cast(index, dtype=FLOAT32))]

            (last,), (items,) = scan(b, b.add(count, kind == "sized") if kind == "scan" else 3, [x], item)
            return last, items

        def body(b, variables):
            index, one, other = variables
            grown = b.concat(other, packed, axis=2) if kind == "growing" else b.add(other, packed)
            results = [other, one] if kind == "swap" else [step(b, one, index), grown]
            return b.less(b.add(index, 1), count), [b.add(index, 1), *results]

        return loop(b, b.greater(count, 0), [0, x, packed], body)

    return build
