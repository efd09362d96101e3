"""Random elementwise ops, casts, reductions and running totals."""

import numpy as np
from conformance.case import ANY, INTEGERS, NUMBERS, SPECIAL_FLOATS, convolved, family, movable

from nnferry.ir import FLOAT32, INT32, INT64


@family
def unary(c):
    exact = ["neg", "abs", "sign", "square", "relu", "bit_not", "logical_not"]
    floats = """exp log sqrt sin cos tanh floor ceil round rsqrt reciprocal log1p expm1 asin acos atan sinh cosh asinh
        acosh atanh is_nan is_inf erf sigmoid silu hard_swish softplus gelu""".split()  # noqa: SIM905
    name = c.pick(*exact * 3 + floats)
    types = {"bit_not": INTEGERS, "logical_not": ["bool"]}.get(name, NUMBERS if name in exact else ["float32"])
    c.input(c.any_shape(), c.pick(*types))
    return lambda b, x: b.apply(name, x)


@family
def activation(c):
    low, high, slope = (
        c.pick(0.0, -1.0, -np.inf, 2.0),
        c.pick(6.0, 1.0, np.inf),
        c.pick(0.0, 1.0, 0.1, -0.7, 1.9),
    )
    name, attrs = c.pick(
        ("clip", {"low": low, "high": high}),
        ("leaky_relu", {"slope": slope}),
        ("elu", {"alpha": c.pick(1.0, slope)}),
        ("hard_sigmoid", {"alpha": c.pick(1 / 6, slope), "beta": 0.5}),
        ("gelu", {"approximate": True}),
    )
    c.input(c.any_shape())
    return lambda b, x: b.apply(name, b.add(x, x), **attrs)


@family
def binary(c):
    groups = [
        (NUMBERS, "add sub mul div floor_div mod fmod maximum minimum less less_equal greater greater_equal prelu"),
        (NUMBERS, "add sub mul div floor_div mod fmod"),
        (ANY, "equal not_equal"),
        (["float32"], "atan2 pow prelu"),
        (["bool"], "logical_and logical_or logical_xor"),
        (INTEGERS, "bit_and bit_or bit_xor shift_left shift_right pow"),
    ]
    types, names = c.pick(*groups)
    name, dtype, shape = c.pick(*names.split()), c.pick(*types), c.any_shape()

    def second(sizes):
        y = c.data(sizes, dtype)
        if name.startswith("shift") or (name == "pow" and dtype != "float32"):
            return c.rng.integers(0, 8 * y.itemsize if c.wide else 8, sizes).astype(dtype)
        return np.where(y == 0, np.ones_like(y), y) if "div" in name or "mod" in name else y

    one, other = c.broadcastable(shape), c.broadcastable(shape)
    if c.chance(0.25) and all(isinstance(size, int) for size in one):
        first = np.asarray(c.data(one, dtype))
        c.input(other, dtype, second)
        return lambda b, y: b.apply(name, first, y)
    c.input(one, dtype)
    if c.chance(0.4) and all(isinstance(size, int) for size in other):
        constant = np.asarray(second(other))
        return lambda b, x: b.apply(name, x, constant)
    c.input(other, dtype, second)
    return lambda b, x, y: b.apply(name, x, y)


@family
def where(c):
    shape, dtype = c.any_shape(), c.pick(*ANY)
    for kind in ("bool", dtype, dtype):
        c.input(c.broadcastable(shape), kind)
    return lambda b, *operands: b.where(*operands)


@family
def cast(c):
    source, target = (c.pick(*ANY, "float16", "float64") for _ in range(2))
    is_float = source.startswith("float")
    c.input(c.any_shape(), source, (lambda s: np.abs(c.data(s, "float16"))) if is_float or "float" in target else None)
    return lambda b, x: b.cast(x, dtype=c.dtype(target))


@family
def reduction(c):
    name = c.pick("sum", "prod", "mean", "max", "min", "any", "all")
    shape = c.any_shape(1)
    dtype = "bool" if name in ("any", "all") else c.pick(*NUMBERS)
    small = name == "mean" and dtype != "float32"
    c.input(shape, dtype, (lambda s: c.rng.integers(-9 * dtype.startswith("i"), 99, s)) if small else None)
    axes = c.random.sample(range(len(shape)), c.number(1, min(len(shape), 5)))
    dropped = c.pick(axes, [])
    return lambda b, x: b.squeeze(b.apply(f"reduce_{name}", x, axes=axes)[0], axes=dropped)


@family
def along_axis(c):
    name = c.pick("arg_max", "arg_min", "cumsum", "cumprod", "softmax", "log_softmax", "top_k", "layer_norm")
    shape = c.any_shape(1)
    axis = c.random.randrange(len(shape))
    shape[axis] = c.size(1, 9)
    c.input(shape, "float32" if name in ("softmax", "log_softmax", "layer_norm") else c.pick(*NUMBERS))
    flags = [c.chance() for _ in range(2)]
    if name == "top_k":
        k = c.number(c.least, c.smallest(shape[axis]))
        return lambda b, x: b.apply(name, x, k, axis=axis, largest=flags[0])
    if name == "layer_norm":
        return lambda b, x: b.layer_norm(x, axes=[axis], epsilon=1e-2)
    attrs = {"exclusive": flags[0], "reverse": flags[1]} if name.startswith("cum") else {}
    return lambda b, x: b.apply(name, x, axis=axis, **attrs)


@family
def float_pairs(c):
    op = c.pick("add", "sub", "mul", "div", "maximum", "minimum", "fmod", "equal", "not_equal", "less", "less_equal",
                "greater", "greater_equal", "pow", "atan2")  # fmt: skip
    shape = c.shape(0, 5)
    for _ in range(2):
        c.input(c.broadcastable(shape), among=[v for v in SPECIAL_FLOATS if op != "atan2" or v])
    return lambda b, x, y: b.apply(op, x, y)


@family
def integer_pairs(c):
    op = c.pick("add", "sub", "mul", "div", "floor_div", "mod", "fmod", "maximum", "minimum", "equal", "less",
                "greater_equal", "bit_and", "bit_or", "bit_xor", "shift_left", "shift_right", "pow")  # fmt: skip
    dtype, shape = c.pick(np.int32, np.int32, np.int8, np.uint8, np.int16, np.uint16), c.shape(0, 4)
    limits = np.iinfo(dtype)
    values = [limits.min + 1, limits.max, limits.max - 1, limits.max // 127, 1, 2, 3, 7, -5 if limits.min else 5]
    c.input(c.broadcastable(shape), dtype, among=[0, *values])
    c.input(c.broadcastable(shape), dtype, among=[0, 1, 3, 7, 8, 31, 32, 40] if op[:3] in ("shi", "pow") else values)
    return lambda b, x, y: b.apply(op, x, y)


@family
def wrapping_casts(c):
    types = (np.float32, np.int32, np.int64, np.int8, np.uint8, np.int16, np.uint16, np.bool_)
    source, target = c.pick(*types), c.pick(*types)
    c.input(
        c.shape(0, 3), source, among=[0, -0.0, 1.7, 100] if source == np.float32 else [0, 1, -1, 127, 128, 300, -70000]
    )
    return lambda b, x: b.cast(x, dtype=np.dtype(target))


@family
def reductions_after_convolution(c):
    shape, first = movable(c)
    op = c.pick("reduce_sum", "reduce_mean", "reduce_max", "reduce_min", "reduce_any", "reduce_all")
    axes = [2, 3] if first is convolved and c.chance() else c.axes(len(shape))
    return lambda b, x: b.apply(op, b.greater(x, 0) if op in ("reduce_any", "reduce_all") else first(b, x), axes=axes)


@family
def along_long_axis(c):
    shape, dtype = c.shape(1, 3, 1, 19), c.pick(np.float32, np.int32)
    axis, op = c.number(0, len(shape) - 1), c.pick("arg_max", "arg_min", "cumsum", "cumprod", "top_k", "softmax")
    c.input(
        shape, np.float32 if op == "softmax" else dtype, among=[-2, -1, 1, 2] if op == "cumprod" else [-3, -1, 0, 2, 5]
    )
    attrs = {"exclusive": c.chance(), "reverse": c.chance()} if op.startswith("cum") else {}
    if op == "top_k":
        k, largest = c.number(1, c.smallest(shape[axis])), c.chance()
        return lambda b, x: b.apply(op, x, k, axis=axis, largest=largest)
    return lambda b, x: b.apply(op, x, axis=axis, **attrs)


@family
def ranges(c):
    dtype = c.pick(FLOAT32, INT32, INT64)
    offset = 0 if dtype == FLOAT32 else c.pick(0, 2**25 + 1)
    c.input([], dtype, among=[offset + value for value in (0, 3, -4)])
    c.input([], dtype, among=[offset + value for value in (0, 9, -7)])
    c.input([], dtype, among=[1, 2, -3] + [0.25] * (dtype == FLOAT32))
    return lambda b, *bounds: b.range(*bounds)
