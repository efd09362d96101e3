"""Every op on every element type that its type rule allows, with values that reach the type's limits."""

import numpy as np
import pytest
from formats.onnx.writer.written import written
from support import build_graph, noise

from nnferry.formats.onnx import writer
from nnferry.ir import INT64, OPS, ShapeError, constant
from nnferry.ops.sorting import unique
from nnferry.options import WriteOptions

DTYPES = [
    "bool",
    "float16",
    "float32",
    "float64",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
]
SHAPE = (2, 4, 4, 6)
WINDOW = {"strides": (1, 2), "dilations": (1, 1), "pads": (1, 0, 0, 1)}
INDICES = np.random.default_rng(0).integers(0, 2, (2, 4, 4, 3))


def values(dtype, seed):
    dtype, random = np.dtype(dtype), np.random.default_rng(seed)
    if dtype.kind in "fb":
        return noise(*SHAPE, seed=seed) > 0 if dtype.kind == "b" else noise(*SHAPE, seed=seed, dtype=dtype)
    limits = np.iinfo(dtype)
    wide = random.integers(limits.min, limits.max, SHAPE, dtype, endpoint=True)
    near = random.integers(max(limits.min, -9), 9, SHAPE, dtype)
    if dtype.itemsize == 8:  # equal upper halves catch comparisons of only 32 bits
        near[0] = random.integers(0, 2**32, SHAPE[1:], dtype)
    mixed = np.where(random.random((*SHAPE[:-1], 1)) < 0.5, wide, near)
    return np.where(mixed == 0, 1, mixed) if seed else mixed


def elementwise(name):
    return lambda b, x, y: b.apply(name, *(x, y)[: OPS[name].arity])


def reduction(name):
    return lambda b, x, y: [b.apply(name, x, axes=axes)[0] for axes in ([3], [0])]


def scatter(reduction):
    def build(b, x, y):
        rows = b.gather(y, INDICES[0, :, 0, 0], axis=0)
        return [
            b.scatter_nd(x, INDICES[0, :, 0, :1], rows, reduction=reduction),
            b.scatter_nd(x, np.array([[1], [0]]), y, reduction=reduction),
            b.scatter_elements(x, INDICES, b.gather(y, [0, 1, 2], axis=3), axis=1, reduction=reduction),
        ]

    return build


def recurrent(name, gates):
    def build(b, x, y):
        weight = constant(noise(gates * 2, 6), x.dtype)
        return b.apply(name, b.gather(x, 0, axis=0), weight, constant(noise(gates * 2, 2), x.dtype))

    return build


def small(b, x):
    return b.cast(b.greater(x, 0), dtype=x.dtype)


PLAIN = [
    name
    for name, op in OPS.items()
    if op.axis_rule and op.axis_rule.operands is None and op.arity in (1, 2)
    and op.type_rule.__code__.co_kwonlyargcount == len(op.defaults)
]  # fmt: skip
BUILDS = {
    **{name: elementwise(name) for name in PLAIN},
    **{name: reduction(name) for name in OPS if name.startswith("reduce_") and name != "reduce_mean"},
    **{f"scatter_{name}": scatter(name) for name in ("none", "add", "mul", "max", "min")},
    **{name: recurrent(name, gates) for name, gates in (("lstm", 4), ("gru", 3), ("rnn", 1))},
    "shift_left": lambda b, x, y: [b.shift_left(x, b.mod(y, 70)), b.shift_left(x, 3)],
    "shift_right": lambda b, x, y: [b.shift_right(x, b.mod(y, 70)), b.shift_right(x, 3)],
    "pow": lambda b, x, y: b.pow(x, b.add(b.mul(small(b, y), 2), 1)),
    "reduce_mean": lambda b, x, y: b.reduce_mean(x if x.is_float else b.mod(x, 20), axes=[3]),
    "cast": lambda b, x, y: [b.cast(x, dtype=np.dtype(to)) for to in ("bool", "int8", "int64", "float32")],
    "where": lambda b, x, y: b.where(b.equal(x, b.gather(x, [0], axis=0)), x, y),
    "clip": lambda b, x, y: [b.clip(x, low=-0.5), b.clip(x, low=1.0, high=0.5)],
    "slopes": lambda b, x, y: [b.leaky_relu(x, slope=0.2), b.hard_sigmoid(x, alpha=0.3, beta=0.4)],
    "softmax": lambda b, x, y: [b.softmax(x, axis=1), b.log_softmax(x, axis=3)],
    "norms": lambda b, x, y: [b.layer_norm(x, axes=axes, epsilon=1e-3) for axes in ([3], [2, 3], [1])],
    "positions": lambda b, x, y: [b.arg_max(x, axis=3), b.arg_min(x, axis=0), b.nonzero(x)],
    "top_k": lambda b, x, y: b.emit("top_k", x, 3, axis=3),
    "running": lambda b, x, y: [b.cumsum(x, axis=3), b.cumprod(x, axis=0)],
    "matmul": lambda b, x, y: b.matmul(x, y, transpose_y=True),
    "gemm": lambda b, x, y: b.matmul(b.reshape(x, [-1, 6]), b.reshape(y, [-1, 6]), transpose_y=True),
    "range": lambda b, x, y: b.range(small(b, b.gather(b.flatten(x), 0, axis=0)), 7, 2),
    "pad": lambda b, x, y: [b.pad(x, [0, 1, 2, 3] * 2, mode=mode) for mode in ("constant", "edge", "reflect", "wrap")],
    "blocks": lambda b, x, y: [b.depth_to_space(x, block=2), b.space_to_depth(x, block=2)],
    "copies": lambda b, x, y: [b.tile(x, [1, 2, 1, 2]), b.broadcast_to(x, [2, *SHAPE]), b.concat(x, y, axis=1)],
    "parts": lambda b, x, y: [*b.emit("split", x, axis=1, sizes=(1, 3)), b.transpose(x, perm=(0, 3, 1, 2))],
    "gathers": lambda b, x, y: [b.gather_elements(x, INDICES.astype("u1"), axis=3), b.gather_nd(x, INDICES)],
    "max_pool": lambda b, x, y: b.max_pool(x, kernel=(2, 2), **WINDOW),
    "average_pool": lambda b, x, y: b.average_pool(x, kernel=(2, 2), **WINDOW),
    "conv": lambda b, x, y: [b.conv(x, y, **WINDOW), b.conv_transpose(x, b.concat(y, y, axis=0), **WINDOW)],
    "nearest": lambda b, x, y: b.resize(x, [5, 9], axes=[2, 3], mode="nearest", coordinates="asymmetric"),
    "linear": lambda b, x, y: b.resize(x, [5, 9], axes=[2, 3], mode="linear", coordinates="half_pixel"),
}


@pytest.mark.parametrize("name", BUILDS)
def test_every_allowed_type(name):
    tried = 0
    for dtype in DTYPES:
        case = values(dtype, 0), values(dtype, 1)
        try:
            build_graph(BUILDS[name], dict(zip("xy", case, strict=True)))
        except (ShapeError, AssertionError):
            continue
        tried += 1
        print(dtype)
        written(BUILDS[name], case, tolerance=1e-2 if dtype == "float16" else 1e-5)
    assert tried


def test_float64_in_a_float32_kernel_is_noted():
    graph = build_graph(lambda b, x: b.erf(x), {"x": noise(3, dtype=np.float64)})
    writer.lower(graph, WriteOptions())
    assert graph.notes == ["ONNX Runtime has no float64 erf, so it is computed in float32"]


def found_sequences(b, x):
    found = b.flatten(b.nonzero(b.flatten(b.reduce_sum(x, axes=[1, 2, 3]))))
    sequences = b.transpose(b.gather(b.gather(x, found, axis=0), 0, axis=1), perm=(1, 0, 2))
    return b.emit("lstm", sequences, noise(8, 6), noise(8, 2))


ROW_WISE = {
    "linear": lambda b, x: [b.linear(x, noise(3, 6), noise(3)), b.linear(b.reshape(x, [-1, 96]), noise(3, 96))],
    "nothing to sum": lambda b, x: b.matmul(*[b.reshape(x, [-1, 96])] * 2, transpose_x=True),
    "conv": lambda b, x: [b.apply(op, x, noise(4, 4, 2, 2), **WINDOW)[0] for op in ("conv", "conv_transpose")],
    "pools": lambda b, x: [b.apply(op, x, kernel=(2, 2), **WINDOW)[0] for op in ("max_pool", "average_pool")],
    "mean": lambda b, x: b.reduce_mean(x, axes=[2, 3]),
    "totals": lambda b, x: [b.apply(op, b.cast(x, dtype=INT64), axes=[0])[0] for op in ("reduce_sum", "reduce_prod")],
    "layer_norm": lambda b, x: [b.layer_norm(x, axes=[3], epsilon=0.1), b.softmax(x, axis=1)],
    "instance_norm": lambda b, x: b.layer_norm(x, noise(4, 1, 1), axes=[2, 3], epsilon=0.1),
    "resize": lambda b, x: b.resize(x, [5, 9], axes=[2, 3], mode="linear", coordinates="half_pixel"),
    "doubling": lambda b, x: b.resize(x, [8, 12], axes=[2, 3], mode="nearest", coordinates="asymmetric"),
    "pad": lambda b, x: [b.pad(x, [0, 0, 1, 2] * 2, mode=mode) for mode in ("constant", "edge", "reflect")],
    "order": lambda b, x: [*b.emit("top_k", x, 2, axis=3), b.arg_max(x, axis=1), b.cumsum(x, axis=0)],
    "sort": lambda b, x: b.emit("top_k", x, x.shape[0], axis=0),
    "unique": lambda b, x: unique(b, b.floor(x)),
    "lstm": found_sequences,
}


@pytest.mark.parametrize("name", ROW_WISE)
def test_no_rows(name):
    """Detectors pass on as many rows as they found boxes."""
    written(ROW_WISE[name], [noise(*SHAPE)], [noise(0, *SHAPE[1:])], shapes=[("N", *SHAPE[1:])])
