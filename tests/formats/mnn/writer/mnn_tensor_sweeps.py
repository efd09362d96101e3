"""Random graphs of arithmetic, movement and control flow."""

import math

import numpy as np
from formats.mnn.writer.mnn_sweeps import SPECIAL_FLOATS, Case, mixed, movable, sweep
from support import noise

from nnferry.ir import FLOAT32, INT32, INT64
from nnferry.ops.control import branch, loop
from nnferry.ops.loops import scan
from nnferry.ops.movement import reshape_to
from nnferry.ops.slicing import END, PAD_MODES, slice_axis


@sweep
def float_pairs(c):
    op = c.pick("add", "sub", "mul", "div", "maximum", "minimum", "fmod", "equal", "not_equal", "less", "less_equal",
                "greater", "greater_equal", "pow", "atan2")  # fmt: skip
    shape = c.shape(0, 5)
    for _ in range(2):
        c.input(c.broadcastable(shape), among=[v for v in SPECIAL_FLOATS if op != "atan2" or v])
    return lambda b, x, y: b.apply(op, x, y)


@sweep
def integer_pairs(c):
    op = c.pick("add", "sub", "mul", "div", "floor_div", "mod", "fmod", "maximum", "minimum", "equal", "less",
                "greater_equal", "bit_and", "bit_or", "bit_xor", "shift_left", "shift_right", "pow")  # fmt: skip
    dtype, shape = c.pick(np.int32, np.int32, np.int8, np.uint8, np.int16, np.uint16), c.shape(0, 4)
    limits = np.iinfo(dtype)
    values = [limits.min + 1, limits.max, limits.max - 1, limits.max // 127, 1, 2, 3, 7, -5 if limits.min else 5]
    c.input(c.broadcastable(shape), dtype, [0, *values])
    c.input(c.broadcastable(shape), dtype, [0, 1, 3, 7, 8, 31, 32, 40] if op[:3] in ("shi", "pow") else values)
    return lambda b, x, y: b.apply(op, x, y)


@sweep
def casts(c):
    types = (np.float32, np.int32, np.int64, np.int8, np.uint8, np.int16, np.uint16, np.bool_)
    source, target = c.pick(*types), c.pick(*types)
    c.input(c.shape(0, 3), source, [0, -0.0, 1.7, 100] if source == np.float32 else [0, 1, -1, 127, 128, 300, -70000])
    return lambda b, x: b.cast(x, dtype=np.dtype(target))


@sweep
def selections(c):
    shape, dtype = c.shape(0, 5), c.pick(np.float32, np.int32)
    c.input(c.broadcastable(shape), np.bool_, [0, 1])
    c.input(c.broadcastable(shape), dtype)
    c.input(c.broadcastable(shape), dtype)
    return lambda b, condition, x, y: b.where(condition, x, y)


@sweep
def between_convolutions(c):
    """Elementwise ops on packed tensors, whose spare lanes must not reach the next convolution."""
    shape = [c.size(1, 2), c.pick(1, 3, 5, 8, 17, 35), *c.shape(1, 2, 1, 20)]
    other, is_constant = c.broadcastable(shape), c.chance()
    c.input(shape)
    c.input(other, among=[0.5, 1, -2, 3])
    table = np.abs(noise(*[1 if isinstance(size, str) else size for size in other])) + np.float32(0.5)
    first = c.pick("relu", "abs", "sigmoid", "exp", "elu", "hard_swish", "silu", "square", "neg", "tanh", "softplus")
    second, swapped = c.pick("add", "sub", "mul", "div", "maximum", "prelu", "log", "affine"), c.chance(0.3)
    kernel, rank, last = c.pick(1, 3), len(shape) - 2, c.pick("conv", "conv_transpose")

    def build(b, x, y):
        x, y = b.apply(first, b.mul(mixed(b, x), 0.2))[0], b.value(table) if is_constant else y
        if second == "log":
            x = b.log(b.add(b.abs(x), b.abs(y)))
        elif second == "affine":
            x = b.relu(b.add(b.mul(x, y), y))
        else:
            x = b.apply(second, *((y, x) if swapped and second != "div" else (x, y)))[0]
        weight = noise(shape[1], shape[1], *[kernel] * rank)
        return b.apply(last, x, weight, strides=[1] * rank, dilations=[1] * rank, pads=[kernel // 2] * 2 * rank)

    return build


@sweep
def slices(c):
    shape, first = movable(c)
    axes = c.axes(len(shape))
    steps, bounds = [c.pick(1, 1, 2, 3, -1, -2) for _ in axes], [-END, END, *range(-7, 8)]
    if c.chance(0.3):
        c.input([len(axes)], np.int64, [-9, -3, 0, 1, 2, 9])
        c.input([len(axes)], np.int64, [-9, -1, 3, 4, END])
        return lambda b, x, starts, ends: b.slice(first(b, x), starts, ends, axes=axes, steps=steps)
    starts = [c.pick(*bounds) if c.chance(0.6) else 0 if step > 0 else -1 for step in steps]
    ends = [c.pick(*bounds) if c.chance(0.4) else END * np.sign(step).item() for step in steps]
    return lambda b, x: b.slice(first(b, x), starts, ends, axes=axes, steps=steps)


@sweep
def pads(c):
    shape, first = movable(c, low=2)
    mode, fill, rank = c.pick(*PAD_MODES, "constant"), c.pick(None, 0, 7), len(shape)
    padded = c.axes(rank) if c.chance() else range(rank)[-2:]
    limits = [c.least(size) - 1 if isinstance(size, str) else 4 for size in shape]
    amounts = [c.number(0, limits[axis]) * (axis in padded) for axis in [*range(rank)] * 2]
    if c.chance(0.2):
        c.input([2 * rank], np.int64, [0, 1])
        return lambda b, x, amounts: b.pad(first(b, x), amounts, fill, mode=mode)
    return lambda b, x: b.pad(b.add(first(b, x), 1), amounts, fill, mode=mode)


@sweep
def chains_of_moves(c):
    """The runtime fuses such chains into single copies."""
    _, first = movable(c, 2, 4)
    seed = c.number(0, 2**30)

    def build(b, x):
        r, x, kept = Case(seed), first(b, x), []
        for _ in range(r.number(1, 5)):
            axis = r.number(0, x.rank - 1)
            move = r.pick("transpose", "transpose", "merge", "halve", "concat", "tile", "split", "slice", "pad", "grow")
            size = x.shape[axis]
            if move == "transpose":
                x = b.transpose(x, perm=r.rng.permutation(x.rank))
            elif move == "merge" and axis:
                x = reshape_to(b, x, [*x.shape[: axis - 1], x.shape[axis - 1] * size, *x.shape[axis + 1 :]])
            elif move == "halve" and size % 2 == 0:
                x = reshape_to(b, x, [*x.shape[:axis], *r.pick((2, size // 2), (size // 2, 2)), *x.shape[axis + 1 :]])
            elif move == "concat":
                x = b.concat(x, r.pick(x, slice_axis(b, x, axis, 0, 1)), axis=axis)
            elif move == "tile":
                x = b.tile(x, r.numbers(x.rank, 1, 2))
            elif move == "split" and isinstance(size, int) and size > 1:
                cut = r.number(1, size - 1)
                rest, x = b.emit("split", x, axis=axis, sizes=[cut, size - cut])
                kept.append(rest)
            elif move == "slice":
                x = slice_axis(
                    b, x, axis, r.number(0, 1) if isinstance(size, int) and size > 1 else 0, None, r.pick(1, 2)
                )
            elif move == "pad":
                x = b.pad(x, r.numbers(2 * x.rank, 0, 1))
            elif move == "grow" and x.rank < 6:
                x = b.broadcast_to(b.unsqueeze(x, axes=[axis]), [*x.shape[:axis], 2, *x.shape[axis:]])
        return [mixed(b, x) if x.is_float and x.rank in (3, 4) and isinstance(x.shape[1], int) else x, *kept]

    return build


@sweep
def transposes_between_convolutions(c):
    """Few distinct sizes, so that blocks of axes are easily mistaken for one another."""
    c.input([c.size(1, 2), c.pick(2, 4, 8, 16), c.pick(1, 2, 4), c.pick(2, 4, 8)])
    is_packed, gets_packed, seed = c.chance(), c.chance(), c.number(0, 2**30)

    def regrouped(b, r, x):
        sizes = [1, 1, 1]
        fixed = x.size // x.shape[0] if isinstance(x.shape[0], int) and isinstance(x.size, int) else None
        dynamic = [size for size in x.shape if not isinstance(size, int)]
        total = fixed or math.prod(size for size in x.shape if isinstance(size, int))
        for _ in range(total.bit_length() - 1):
            sizes[r.number(0, 2)] *= 2
        return reshape_to(b, x, [x.shape[0] if fixed else dynamic[0], *sizes])

    def build(b, x):
        r, x = Case(seed), b.sigmoid(mixed(b, x)) if is_packed else x
        for _ in range(r.pick(1, 1, 2)):
            x = regrouped(b, r, x) if r.chance() else x
            x = b.transpose(x, perm=r.pick((0, 2, 3, 1), (0, 3, 1, 2), r.rng.permutation(4)))
        x = regrouped(b, r, x) if r.chance() or not isinstance(x.shape[1], int) else x
        return mixed(b, x) if gets_packed else x

    return build


@sweep
def gathers(c):
    shape, first = movable(c, 1, 4)
    axis, kind = c.number(0, len(shape) - 1), c.pick("gather", "gather_elements", "gather_nd")
    if kind == "gather_nd":
        batch = c.number(0, axis)
        c.input([*shape[:batch], *c.shape(0, 2), axis + 1 - batch], np.int64, range(min(map(c.least, shape))))
        return lambda b, x, indices: b.gather_nd(first(b, x), indices, batch_dims=batch)
    sizes = c.shape(0, 2) if kind == "gather" else [*shape[:axis], c.size(), *shape[axis + 1 :]]
    c.input(sizes, np.int64, range(c.least(shape[axis])))
    return lambda b, x, indices: b.apply(kind, first(b, x), indices, axis=axis)


@sweep
def scatters(c):
    shape, dtype, reduction = c.shape(), c.pick(np.float32, np.int32), c.pick("none", "add", "mul", "max", "min")
    axis = c.number(0, len(shape) - 1)
    c.input(shape, dtype)
    if c.chance():
        leading = c.shape(0, 2, 1, 3)
        c.input([*leading, axis + 1], np.int64, range(min(map(c.least, shape))))
        c.input([*leading, *shape[axis + 1 :]], dtype)
        return lambda b, *operands: b.scatter_nd(*operands, reduction=reduction)
    sizes = [*shape[:axis], c.size(), *shape[axis + 1 :]]
    c.input(sizes, np.int64, range(c.least(shape[axis])))
    c.input(sizes, dtype)
    return lambda b, *operands: b.scatter_elements(*operands, axis=axis, reduction=reduction)


@sweep
def reductions(c):
    shape, first = movable(c)
    op = c.pick("reduce_sum", "reduce_mean", "reduce_max", "reduce_min", "reduce_any", "reduce_all")
    axes = [2, 3] if first is mixed and c.chance() else c.axes(len(shape))
    return lambda b, x: b.apply(op, b.greater(x, 0) if op in ("reduce_any", "reduce_all") else first(b, x), axes=axes)


@sweep
def along_one_axis(c):
    shape, dtype = c.shape(1, 3, 1, 19), c.pick(np.float32, np.int32)
    axis, op = c.number(0, len(shape) - 1), c.pick("arg_max", "arg_min", "cumsum", "cumprod", "top_k", "softmax")
    c.input(shape, np.float32 if op == "softmax" else dtype, [-2, -1, 1, 2] if op == "cumprod" else [-3, -1, 0, 2, 5])
    attrs = {"exclusive": c.chance(), "reverse": c.chance()} if op.startswith("cum") else {}
    if op == "top_k":
        k, largest = c.number(1, c.least(shape[axis])), c.chance()
        return lambda b, x: b.apply(op, x, k, axis=axis, largest=largest)
    return lambda b, x: b.apply(op, x, axis=axis, **attrs)


@sweep
def after_nonzero(c):
    """Sizes that depend on the data, and are often 0."""
    c.input([c.size(1, 3)], among=[0, 0, 0, -1.5, 2])
    c.input([3, 4])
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
            "conv": lambda: mixed(b, b.reshape(x, [count, 2, 2, 1])),
        }.get(op, lambda: b.apply(op, x, axes=[0])[0])()

    return build


@sweep
def control_flow(c):
    c.input([c.size(1, 2), 3, c.size(), c.size()])
    c.input([], np.int64, [0, 1, 3])
    kind = c.pick("branch", "loop", "nested", "growing", "swap", "scan", "sized")

    def step(b, x, index):
        is_odd = b.equal(b.mod(index, 2), 1)
        return branch(b, is_odd, lambda b: [b.tanh(mixed(b, x))], lambda b: [x])[0] if kind == "nested" else b.tanh(x)

    def build(b, x, count):
        packed = mixed(b, x)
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


@sweep
def ranges(c):
    dtype = c.pick(FLOAT32, INT32, INT64)
    offset = 0 if dtype == FLOAT32 else c.pick(0, 2**25 + 1)
    c.input([], dtype, [offset + value for value in (0, 3, -4)])
    c.input([], dtype, [offset + value for value in (0, 9, -7)])
    c.input([], dtype, [1, 2, -3] + [0.25] * (dtype == FLOAT32))
    return lambda b, *bounds: b.range(*bounds)
