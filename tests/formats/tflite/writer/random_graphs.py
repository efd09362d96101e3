"""Seeded graphs of several ops, built on the cases of `random_nodes`."""

import itertools

from nnferry.ops.control import branch, loop
from nnferry.ops.movement import move_axis
from nnferry.ops.slicing import slice_axis


def control(c):
    shape, dtype = c.shape(1)[:4], c.pick.choice(["float32", "float32", "int32", "int64"])
    c.input(shape, dtype, lambda s: c.rng.integers(-3, 4, s))
    c.input([], "int64", lambda _: c.pick.randint(0, 3))
    kinds = [c.pick.randrange(7) for _ in range(4)]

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


def chains(c):
    """Delegated and plain operators in turn, so that sizes must pass between XNNPACK's partitions."""
    count = c.pick.choice([1, 2])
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
    picked = c.pick.choices(steps, k=c.pick.randint(3, 7))

    def build(b, x):
        values = list(itertools.accumulate(picked, lambda value, step: step(b, value), initial=x))
        return [values[-1], values[len(values) // 2]]

    return build


def formulas(c):
    """Shared values, neutral constants and several outputs, for XNNPACK's own graph rewrites to get wrong."""
    shape = [c.size() for _ in range(c.pick.randint(1, 4))]
    c.input(shape)
    c.input(c.partner(shape))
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
    plan = [(c.pick.choice(steps), *c.pick.choices([-1, -1, -2, 0], k=2), c.pick.choice(numbers)) for _ in range(8)]
    shown = [-1, *c.pick.sample(range(2, 9), c.pick.randint(0, 2))]

    def build(b, *inputs):
        values = list(inputs)
        for step, first, second, number in plan:
            values.append(step(b, values[first], values[second], number))
        return [values[index] for index in shown]

    return build
