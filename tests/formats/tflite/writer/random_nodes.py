"""Seeded graphs of one op, with random attributes, types, ranks and dynamic sizes."""

import random

import numpy as np
from formats.tflite.writer.random_graphs import chains, control, formulas

from nnferry.ops.resize import COORDINATES, ROUNDINGS
from nnferry.ops.slicing import PAD_MODES

INTEGERS = ["int32", "int32", "int64", "int64", "int8", "uint8", "int16", "uint16", "uint32", "uint64"]
NUMBERS = ["float32"] * 8 + INTEGERS
ANY = [*NUMBERS, "bool", "bool"]


class Case:
    """Collects inputs for three feeds. A size is a number, or a word that has another value in each feed."""

    def __init__(self, seed, least=1, wide=True):
        self.pick, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.dynamic = self.pick.choice([0, 0, 0.3, 0.7])
        self.least = least  # 0 allows empty tensors
        self.wide = wide  # whether int64 values may exceed int32
        self.feeds, self.shapes, self.sizes = [{}, {}, {}], {}, {}

    def size(self, low=None, high=4):
        low = self.least if low is None else low
        if self.pick.random() >= self.dynamic:
            return self.pick.randint(low, high)
        name = f"s{len(self.sizes)}"
        self.sizes[name] = [self.pick.randint(low, high) for _ in self.feeds]
        return name

    def shape(self, low=0, least=None):
        rank = self.pick.choice([rank for rank in (0, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 9) if rank >= low])
        return [self.size(least, 4 if rank < 6 else 2) for _ in range(rank)]

    def smallest(self, size):
        return min(self.sizes.get(size, [size]))

    def data(self, shape, dtype="float32"):
        """With ties, zeros and, for integers, the whole range."""
        dtype, few = np.dtype(dtype), self.rng.integers(-3, 4, shape)
        if dtype.kind == "b":
            return np.asarray(few > 0)
        if dtype.kind == "f":
            many = self.rng.standard_normal(shape) * 2
        elif dtype == np.int64 and not self.wide:
            many = self.rng.integers(-1, 2, shape)
        else:
            many = self.rng.integers(np.iinfo(dtype).min + 1, np.iinfo(dtype).max, shape, dtype)
        return np.where(self.rng.random(shape) < 0.5, np.asarray(few).astype(dtype), np.asarray(many, dtype))

    def input(self, shape, dtype="float32", make=None):
        name = f"x{len(self.shapes)}"
        self.shapes[name] = tuple(shape)
        for index, feed in enumerate(self.feeds):
            sizes = [self.sizes[size][index] if isinstance(size, str) else size for size in shape]
            feed[name] = np.asarray(make(sizes) if make else self.data(sizes, dtype), dtype)

    def indices(self, shape, size):
        self.input(shape, self.pick.choice(["int32", "int64"]), lambda s: self.rng.integers(0, self.smallest(size), s))

    def partner(self, shape):
        """A shape that broadcasts to this one."""
        return [self.pick.choice([size, size, 1]) for size in shape][self.pick.choice([0, 0, len(shape) // 2]) :]


def unary(c):
    exact = ["neg", "abs", "sign", "square", "relu", "bit_not", "logical_not"]
    floats = """exp log sqrt sin cos tanh floor ceil round rsqrt reciprocal log1p expm1 asin acos atan sinh cosh asinh
        acosh atanh is_nan is_inf erf sigmoid silu hard_swish softplus gelu""".split()  # noqa: SIM905
    name = c.pick.choice(exact * 3 + floats)
    types = {"bit_not": INTEGERS, "logical_not": ["bool"]}.get(name, NUMBERS if name in exact else ["float32"])
    c.input(c.shape(), c.pick.choice(types))
    return lambda b, x: b.apply(name, x)


def activation(c):
    low, high, slope = (
        c.pick.choice([0.0, -1.0, -np.inf, 2.0]),
        c.pick.choice([6.0, 1.0, np.inf]),
        c.pick.choice([0.0, 1.0, 0.1, -0.7, 1.9]),
    )
    name, attrs = c.pick.choice(
        [
            ("clip", {"low": low, "high": high}),
            ("leaky_relu", {"slope": slope}),
            ("elu", {"alpha": c.pick.choice([1.0, slope])}),
            ("hard_sigmoid", {"alpha": c.pick.choice([1 / 6, slope]), "beta": 0.5}),
            ("gelu", {"approximate": True}),
        ]
    )
    c.input(c.shape())
    return lambda b, x: b.apply(name, b.add(x, x), **attrs)


def binary(c):
    groups = [
        (NUMBERS, "add sub mul div floor_div mod fmod maximum minimum less less_equal greater greater_equal prelu"),
        (NUMBERS, "add sub mul div floor_div mod fmod"),
        (ANY, "equal not_equal"),
        (["float32"], "atan2 pow prelu"),
        (["bool"], "logical_and logical_or logical_xor"),
        (INTEGERS, "bit_and bit_or bit_xor shift_left shift_right pow"),
    ]
    types, names = c.pick.choice(groups)
    name, dtype, shape = c.pick.choice(names.split()), c.pick.choice(types), c.shape()

    def second(sizes):
        y = c.data(sizes, dtype)
        if name.startswith("shift") or (name == "pow" and dtype != "float32"):
            return c.rng.integers(0, 8 * y.itemsize if c.wide else 8, sizes).astype(dtype)
        return np.where(y == 0, np.ones_like(y), y) if "div" in name or "mod" in name else y

    c.input(c.partner(shape), dtype)
    other = c.partner(shape)
    if c.pick.random() < 0.4 and all(isinstance(size, int) for size in other):
        constant = np.asarray(second(other))
        return lambda b, x: b.apply(name, x, constant)
    c.input(other, dtype, second)
    return lambda b, x, y: b.apply(name, x, y)


def where(c):
    shape, dtype = c.shape(), c.pick.choice(ANY)
    for kind in ("bool", dtype, dtype):
        c.input(c.partner(shape), kind)
    return lambda b, *operands: b.where(*operands)


def cast(c):
    source, target = (c.pick.choice([*ANY, "float16", "float64"]) for _ in range(2))
    is_float = source.startswith("float")
    c.input(c.shape(), source, (lambda s: np.abs(c.data(s, "float16"))) if is_float or "float" in target else None)
    return lambda b, x: b.cast(x, dtype=np.dtype(target))


def reduction(c):
    name = c.pick.choice(["sum", "prod", "mean", "max", "min", "any", "all"])
    shape = c.shape(1)
    dtype = "bool" if name in ("any", "all") else c.pick.choice(NUMBERS)
    small = name == "mean" and dtype != "float32"
    c.input(shape, dtype, (lambda s: c.rng.integers(-9 * dtype.startswith("i"), 99, s)) if small else None)
    axes = c.pick.sample(range(len(shape)), c.pick.randint(1, min(len(shape), 5)))
    dropped = c.pick.choice([axes, []])
    return lambda b, x: b.squeeze(b.apply(f"reduce_{name}", x, axes=axes)[0], axes=dropped)


def along_axis(c):
    name = c.pick.choice(["arg_max", "arg_min", "cumsum", "cumprod", "softmax", "log_softmax", "top_k", "layer_norm"])
    shape = c.shape(1)
    axis = c.pick.randrange(len(shape))
    shape[axis] = c.size(1, 9)
    c.input(shape, "float32" if name in ("softmax", "log_softmax", "layer_norm") else c.pick.choice(NUMBERS))
    flags = [c.pick.random() < 0.5 for _ in range(2)]
    if name == "top_k":
        k = c.pick.randint(c.least, c.smallest(shape[axis]))
        return lambda b, x: b.apply(name, x, k, axis=axis, largest=flags[0])
    if name == "layer_norm":
        return lambda b, x: b.layer_norm(x, axes=[axis], epsilon=1e-2)
    attrs = {"exclusive": flags[0], "reverse": flags[1]} if name.startswith("cum") else {}
    return lambda b, x: b.apply(name, x, axis=axis, **attrs)


def movement(c):
    shape, dtype = c.shape(1), c.pick.choice(ANY)
    rank, axis = len(shape), c.pick.randrange(len(shape))
    perm, repeats = c.pick.sample(range(rank), rank), c.pick.choices([c.least, 1, 1, 2, 7 if rank < 5 else 1], k=rank)
    kind = c.pick.choice(["transpose", "reshape", "unsqueeze", "tile", "broadcast", "concat", "split", "nonzero"])
    if kind == "split":
        sizes = c.pick.choice([[2] * c.pick.randint(2, 6), [1, 3, c.least]])
        shape[axis] = sum(sizes)
    c.input(c.partner(shape) if kind == "broadcast" else shape, dtype)
    for _ in range({"concat": c.pick.choice([1, 2, 6]), "broadcast": 1}.get(kind, 0)):
        c.input([*shape[:axis], c.size(), *shape[axis + 1 :]] if kind == "concat" else shape, dtype)
    return {
        "transpose": lambda b, x: b.transpose(x, perm=perm),
        "reshape": lambda b, x: b.reshape(x, [x.shape[i] for i in perm]),
        "unsqueeze": lambda b, x: [y := b.unsqueeze(x, axes=[axis, rank + 1]), b.squeeze(y, axes=[axis]), x],
        "tile": lambda b, x: b.tile(x, repeats),
        "broadcast": lambda b, x, y: b.broadcast_to(x, b.shape(y)),
        "concat": lambda b, *parts: b.concat(*parts, axis=axis),
        "split": lambda b, x: b.emit("split", x, axis=axis, sizes=sizes),
        "nonzero": lambda b, x: b.nonzero(x),
    }[kind]


def slices(c):
    shape = c.shape(1)
    c.input(shape, c.pick.choice(ANY))
    axes = c.pick.sample(range(len(shape)), c.pick.randint(1, len(shape)))
    steps = c.pick.choices([1, 1, 1, 1, 2, -1, -2, 2**63 - 1], k=len(axes))
    far = [99, 2**63 - 1 if c.wide else 2**31 - 1] + [1, 2, -1] * (c.least == 0)
    starts = [c.pick.choice([0, 0, -1, -2, -99] if step > 0 else [-1, 0, 1, 99]) for step in steps]
    ends = [c.pick.choice(far) * (1 if step > 0 else -1) for step in steps]
    if c.pick.random() < 0.7:
        return lambda b, x: b.slice(x, starts, ends, axes=axes, steps=steps)
    c.input([len(axes)], "int64", lambda _: starts)
    c.input([len(axes)], "int64", lambda _: ends)
    return lambda b, *operands: b.slice(*operands, axes=axes, steps=steps)


def pads(c):
    mode, dtype = c.pick.choice([*PAD_MODES, "constant", "constant"]), c.pick.choice(ANY)
    shape = c.shape(1, None if mode == "constant" else 1)
    c.input(shape, dtype)
    amounts = c.pick.choices([0, 0, 1, 2, 5] if len(shape) < 5 else [0, 0, 1], k=2 * len(shape))
    fill = c.pick.choice([None, c.data((), dtype)]) if mode == "constant" else None
    if c.pick.random() < 0.7:
        return lambda b, x: b.pad(x, amounts, fill, mode=mode)
    c.input([len(amounts)], "int64", lambda _: amounts)
    return lambda b, x, given: b.pad(x, given, fill, mode=mode)


def indexing(c):
    shape, dtype = c.shape(1), c.pick.choice(ANY)
    axis = c.pick.randrange(len(shape))
    shape[axis] = c.size(1)
    kind = c.pick.choice(["gather", "gather_elements", "gather_nd", "scatter_nd", "scatter_nd", "scatter_elements"])
    how = {"reduction": c.pick.choice(["none"] if dtype == "bool" else ["none", "none", "add", "mul", "max", "min"])}
    outer = [c.size(high=3) for _ in range(c.pick.randint(0, 2))]
    if kind.endswith("nd"):
        depth = c.pick.randint(1, min(len(shape), 3))
        shape[:depth] = [c.size(2) for _ in range(depth)]
        c.input(shape, dtype)
        c.indices([*outer, depth], 2)
        if kind == "scatter_nd":
            c.input([*outer, *shape[depth:]], dtype)
        return lambda b, *operands: b.apply(kind, *operands, **(how if kind == "scatter_nd" else {}))
    c.input(shape, dtype)
    picked = outer if kind == "gather" else [*shape[:axis], c.size(), *shape[axis + 1 :]]
    c.indices(picked, shape[axis])
    if kind == "scatter_elements":
        c.input(picked, dtype)
    return lambda b, *operands: b.apply(kind, *operands, axis=axis, **(how if kind == "scatter_elements" else {}))


def products(c):
    batch, (rows, inner, columns) = c.shape()[:5], (c.size() for _ in range(3))
    if c.pick.random() < 0.4:
        inner, columns = c.pick.randint(1, 5), c.pick.randint(1, 5)
        c.input([*batch, inner])
        weight, bias = c.data((columns, inner)), c.pick.choice([None, c.data((columns,))])
        return lambda b, x: b.relu(b.linear(x, weight, bias))
    flips, dtype = [c.pick.random() < 0.3 for _ in range(2)], c.pick.choice(["float32"] * 20 + INTEGERS)
    shapes = [
        [*c.partner(batch), *(pair[::-1] if flip else pair)]
        for pair, flip in zip([(rows, inner), (inner, columns)], flips, strict=True)
    ]
    fixed = c.pick.choice([0, 1, None, None])
    fixed = None if fixed is None or any(isinstance(size, str) for size in shapes[fixed]) else fixed
    constant = [] if fixed is None else [c.data(shapes.pop(fixed), dtype)]
    for shape in shapes:
        c.input(shape, dtype)
    order = -1 if fixed == 0 else 1
    return lambda b, *x: b.matmul(*[*x, *constant][::order], transpose_x=flips[0], transpose_y=flips[1])


def _window(c, count):
    kernel = [c.pick.randint(1, 4 if count < 3 else 2) for _ in range(count)]
    centered = [size // 2 for size in kernel] * 2
    uneven = [c.pick.randrange(size) for size in kernel * 2]
    return kernel, {
        "strides": c.pick.choices([1, 1, 2, 2, 3], k=count),
        "dilations": c.pick.choice([[1] * count] * 2 + [c.pick.choices([1, 2], k=count)]),
        "pads": c.pick.choice(["same_upper", "same_lower", [0] * 2 * count, centered, centered, uneven, uneven]),
    }


def convolutions(c):
    count, groups = c.pick.choice([1, 2, 2, 2, 3]), c.pick.choice([1, 1, 2, 3])
    (kernel, attrs), name = _window(c, count), c.pick.choice(["conv", "conv_transpose"])
    inputs, outputs = c.pick.randint(1, 3), c.pick.randint(1, 3)
    weight = c.data([groups * outputs, inputs, *kernel] if name == "conv" else [groups * inputs, outputs, *kernel])
    if name == "conv_transpose" and isinstance(attrs["pads"], str):
        attrs["pads"] = c.pick.choices([0, 0, 1, -1], k=2 * count)
    bias = c.pick.choice([None, c.data([groups * outputs])])
    c.input([c.size(high=2), groups * inputs, *(c.size(7, 10) for _ in kernel)])
    if c.pick.random() < 0.25:
        c.input(weight.shape)
    return lambda b, x, w=weight: b.relu(b.apply(name, x, w, bias, groups=groups, **attrs)[0])


def pools(c):
    kernel, attrs = _window(c, c.pick.choice([1, 2, 2, 2, 3]))
    name, rectified = c.pick.choice(["max_pool", "average_pool"]), c.pick.random() < 0.3
    attrs |= {"ceil_mode": c.pick.random() < 0.4} | (
        {} if name == "max_pool" else {"count_pads": c.pick.random() < 0.5}
    )
    dtype = c.pick.choice(["float32"] * 8 + ["int8", "uint8", "int32"] * (name == "max_pool"))
    c.input([c.size(high=2), c.size(), *(c.size(7, 10) for _ in kernel)], dtype)
    return lambda b, x: b.apply(name, b.relu(x) if rectified else x, kernel=kernel, **attrs)


def resizes(c):
    shape = [c.size(high=6) for _ in range(c.pick.choice([3, 4, 4, 4]))]
    axes = c.pick.sample(range(len(shape)), c.pick.choice([1, 2, 2]))
    for axis in axes:
        shape[axis] = c.size(1, 6)
    c.input(shape)
    factor, sizes = c.pick.choice([None, 2, 3]), [c.pick.randint(1, 9) for _ in axes]
    attrs = {
        "mode": c.pick.choice(["nearest", "linear"]),
        "coordinates": c.pick.choice([name for name in COORDINATES if not name.startswith("tf_")]),
        "rounding": c.pick.choice(ROUNDINGS),
        "exclude_outside": c.pick.random() < 0.2,
    }
    return lambda b, x: b.resize(x, [x.shape[i] * factor for i in axes] if factor else sizes, axes=axes, **attrs)


def blocks(c):
    block, depth_first, depth = c.pick.randint(1, 3), c.pick.random() < 0.5, c.pick.randint(1, 2)
    c.input([c.size(), depth * block**2, c.size(), c.size()])
    weight = c.data([depth * block**2] * 2 + [1, 1])

    def build(b, x):
        x = b.conv(x, weight, strides=(1, 1), dilations=(1, 1), pads="same_upper")
        y = b.depth_to_space(x, block=block, depth_first=depth_first)
        return [y, b.space_to_depth(b.abs(y), block=block, depth_first=depth_first)]

    return build


FAMILIES = [
    unary, activation, binary, where, cast, reduction, along_axis, movement, slices, pads, indexing, products,
    convolutions, pools, resizes, blocks, control, chains, formulas,
]  # fmt: skip
