"""Patterns that ONNX Runtime's own graph optimiser rewrites, not always rightly."""

import random

import numpy as np
import pytest
from formats.onnx.writer.written import written
from support import noise

from nnferry.ir import FLOAT16, FLOAT32, INT32, INT64, ShapeError, constant
from nnferry.ops.movement import reshape_to
from nnferry.ops.slicing import END, slice_axis

POOL = {"kernel": (2, 2), "strides": (1, 1), "dilations": (1, 1)}
MARGIN = [0, 0, 1, 1] * 2


def resized(perm, mode, size):
    def build(b, x):
        x = b.relu(b.transpose(x, perm=perm))
        y = b.resize(x, [size, size + 1], axes=[2, 3], mode=mode, coordinates="half_pixel")
        return b.transpose(y, perm=np.argsort(perm))

    return build


def whole(b, x):
    return b.cast(b.add(b.mul(b.abs(x), 3), 1), dtype=INT32)


def norm_of_sum(b, x):
    x = b.gather(x, 0, axis=0)
    return b.layer_norm(b.add(x, b.exp(x)), noise(5, 6), noise(5, 6), axes=[1, 2], epsilon=1e-3)


PATTERNS = {
    "zeros before max pool": lambda b, x: b.max_pool(b.pad(x, MARGIN), pads=(0, 0, 0, 0), **POOL),
    "zeros before padded average": lambda b, x: b.average_pool(b.pad(x, MARGIN), pads=(1, 1, 1, 1), **POOL),
    "gather by a falling range": lambda b, x: b.gather(x, b.range(x.shape[0] - 1, -1, -1), axis=0),
    "reversal": lambda b, x: slice_axis(b, x, 3, -1, -END, -1),
    "linear resize between transposes": resized((0, 2, 3, 1), "linear", 9),
    "cubic resize between transposes": resized((0, 3, 1, 2), "cubic", 3),
    "integer reciprocal times": lambda b, x: b.mul(b.div(1, whole(b, x)), whole(b, b.exp(x))),
    "reciprocal that adds an axis": lambda b, x: b.mul(b.div(np.ones((1,) * 5, FLOAT32), x), b.exp(x)),
    "scale that adds an axis": lambda b, x: b.mul(b.matmul(x, x, transpose_y=True), np.full((1,) * 5, 2, FLOAT32)),
    "integer scale": lambda b, x: b.div(b.matmul(whole(b, x), whole(b, x), transpose_y=True), 3),
    "rounding through float16": lambda b, x: b.sub(b.cast(b.cast(x, dtype=FLOAT16), dtype=FLOAT32), x),
    "truncation through integers": lambda b, x: b.cast(b.cast(b.cast(x, dtype=INT32), dtype=INT64), dtype=FLOAT32),
    "norm of a sum over two axes": norm_of_sum,
    "relu before a negative clip": lambda b, x: b.clip(b.relu(x), low=-2.0, high=-1.0),
    "reshapes of an empty tensor": lambda b, x: b.reshape(b.reshape(slice_axis(b, x, 1, 0, 0), [3, 0]), [0, 7]),
    "reshape by sizes": lambda b, x: b.reshape(x, [x.shape[0], x.shape[1] * 5, 6]),
    "slices that tile an axis": lambda b, x: [b.exp(b.gather(x, i, axis=1)) for i in (3, 1, 2, 0)],
}


@pytest.mark.parametrize("shapes", [(), [("N", "C", 5, 6)]], ids=["static", "dynamic"])
@pytest.mark.parametrize("name", PATTERNS)
def test_pattern(name, shapes):
    written(lambda b, x: [b.neg(y) for y in np.atleast_1d(PATTERNS[name](b, x))], [noise(2, 4, 5, 6)], shapes=shapes)


def random_step(rng, b, x, other):
    axis, size = rng.randrange(x.rank), x.shape[-1]
    number = np.full((1,) * rng.choice([0, 0, 1, x.rank]), rng.choice([0, 1, 1, 0.5, 2]), FLOAT32)
    per_axis = constant(noise(*[s if a == axis and isinstance(s, int) else 1 for a, s in enumerate(x.shape)]))
    window = {"strides": (1,) * (x.rank - 2), "dilations": (1,) * (x.rank - 2), "pads": "same_upper"}
    channels = x.shape[1 % x.rank]
    steps = [
        lambda: b.transpose(x, perm=rng.sample(range(x.rank), x.rank)),
        lambda: b.transpose(x, perm=rng.sample(range(x.rank), x.rank)),
        lambda: b.apply(rng.choice(["relu", "sigmoid", "gelu", "silu", "hard_swish", "tanh"]), x)[0],
        lambda: b.apply(rng.choice(["add", "mul", "sub"]), *rng.sample([x, rng.choice([number, per_axis])], 2))[0],
        lambda: b.apply(rng.choice(["add", "mul", "maximum"]), x, other)[0],
        lambda: b.clip(x, low=rng.choice([-1.0, 0.0]), high=rng.choice([-0.5, 6.0])),
        lambda: b.apply(rng.choice(["softmax", "log_softmax", "cumsum"]), x, axis=axis)[0],
        lambda: b.apply(rng.choice(["reduce_mean", "reduce_max", "reduce_sum"]), x, axes=[axis])[0],
        lambda: b.apply(rng.choice(["layer_norm", "rms_norm"]), x, per_axis, axes=range(axis, x.rank), epsilon=0.1)[0],
        lambda: b.linear(x, noise(16, size), rng.choice([None, noise(16)])) if isinstance(size, int) else x,
        lambda: (
            b.matmul(x, other, transpose_x=rng.random() < 0.5, transpose_y=rng.random() < 0.5)
            if x.type.is_static
            else x
        ),
        lambda: b.conv(x, noise(16, channels, *[3] * (x.rank - 2)), **window) if isinstance(channels, int) else x,
        lambda: b.apply(rng.choice(["max_pool", "average_pool"]), x, kernel=(2,) * (x.rank - 2), **window)[0],
        lambda: b.pad(x, [rng.choice([0, 1]) * (a >= 2) for a in [*range(x.rank)] * 2]),
        lambda: b.concat(x, other, axis=axis),
        lambda: slice_axis(b, x, axis, step=rng.choice([2, -1])),
        lambda: b.gather(x, 0, axis=axis) if x.rank > 2 else b.unsqueeze(x, axes=[axis]),
        lambda: reshape_to(b, x, [x.shape[0] * x.shape[1], *x.shape[2:], 1]),
        lambda: b.resize(x, [x.shape[axis] * 2], axes=[axis], mode="linear", coordinates="half_pixel"),
    ]
    return rng.choice(steps)()


def random_graph(seed):
    def build(b, x):
        rng, values = random.Random(seed), [x]
        while len(values) < 9:
            last = rng.choice(values[-2:] + values[-1:] * 4)
            other = rng.choice([value for value in values if value.shape == last.shape])
            try:
                values.append(random_step(rng, b, last, other))
            except ShapeError:
                continue
        return [values[-1], rng.choice(values)]

    return build


@pytest.mark.parametrize("seed", range(60))
def test_random_graph(seed):
    shapes = [("N", 16, 4, 4)] if seed % 3 == 0 else ()
    written(random_graph(seed), [noise(2, 16, 4, 4)], shapes=shapes, tolerance=1e-3, optimize=seed % 2 == 0)
