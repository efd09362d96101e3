"""Random ops that rearrange, cut, pad, gather or scatter elements."""

import math

import numpy as np
from conformance.case import ANY, Case, convolved, family, movable

from nnferry.ops.movement import reshape_to
from nnferry.ops.slicing import END, PAD_MODES, slice_axis


@family
def slices_after_convolution(c):
    shape, first = movable(c)
    axes = c.axes(len(shape))
    steps, bounds = [c.pick(1, 1, 2, 3, -1, -2) for _ in axes], [-END, END, *range(-7, 8)]
    if c.chance(0.3):
        dtype = c.pick(np.int32, np.int64)
        c.input([len(axes)], dtype, among=[-END, -9, -3, 0, 1, 2, 9])
        c.input([len(axes)], dtype, among=[-9, -1, 3, 4, END])
        return lambda b, x, starts, ends: b.slice(first(b, x), starts, ends, axes=axes, steps=steps)
    starts = [c.pick(*bounds) if c.chance(0.6) else 0 if step > 0 else -1 for step in steps]
    ends = [c.pick(*bounds) if c.chance(0.4) else END * np.sign(step).item() for step in steps]
    return lambda b, x: b.slice(first(b, x), starts, ends, axes=axes, steps=steps)


@family
def pads_after_convolution(c):
    shape, first = movable(c, low=2)
    mode, fill, rank = c.pick(*PAD_MODES, "constant"), c.pick(None, 0, 7), len(shape)
    padded = c.axes(rank) if c.chance() else range(rank)[-2:]
    limits = [c.smallest(size) - 1 if isinstance(size, str) else 4 for size in shape]
    amounts = [c.number(0, limits[axis]) * (axis in padded) for axis in [*range(rank)] * 2]
    if c.chance(0.2):
        c.input([2 * rank], np.int64, among=[0, 1])
        return lambda b, x, amounts: b.pad(first(b, x), amounts, fill, mode=mode)
    return lambda b, x: b.pad(b.add(first(b, x), 1), amounts, fill, mode=mode)


@family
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
        return [convolved(b, x) if x.is_float and x.rank in (3, 4) and isinstance(x.shape[1], int) else x, *kept]

    return build


@family
def transposes_between_convolutions(c):
    """Few distinct sizes, so that blocks of axes are easily mistaken for one another."""
    c.noise_input([c.size(1, 2), c.pick(2, 4, 8, 16), c.pick(1, 2, 4), c.pick(2, 4, 8)])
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
        r, x = Case(seed), b.sigmoid(convolved(b, x)) if is_packed else x
        for _ in range(r.pick(1, 1, 2)):
            x = regrouped(b, r, x) if r.chance() else x
            x = b.transpose(x, perm=r.pick((0, 2, 3, 1), (0, 3, 1, 2), r.rng.permutation(4)))
        x = regrouped(b, r, x) if r.chance() or not isinstance(x.shape[1], int) else x
        return convolved(b, x) if gets_packed else x

    return build


@family
def gathers(c):
    shape, first = movable(c, 1, 4)
    axis, kind = c.number(0, len(shape) - 1), c.pick("gather", "gather_elements", "gather_nd")
    if kind == "gather_nd":
        batch = c.number(0, axis)
        c.input([*shape[:batch], *c.shape(0, 2), axis + 1 - batch], np.int64, among=range(min(map(c.smallest, shape))))
        return lambda b, x, indices: b.gather_nd(first(b, x), indices, batch_dims=batch)
    sizes = c.shape(0, 2) if kind == "gather" else [*shape[:axis], c.size(), *shape[axis + 1 :]]
    c.input(sizes, np.int64, among=range(c.smallest(shape[axis])))
    return lambda b, x, indices: b.apply(kind, first(b, x), indices, axis=axis)


@family
def scatters(c):
    shape, dtype, reduction = c.shape(), c.pick(np.float32, np.int32), c.pick("none", "add", "mul", "max", "min")
    axis = c.number(0, len(shape) - 1)
    c.noise_input(shape, dtype)
    if c.chance():
        leading = c.shape(0, 2, 1, 3)
        c.input([*leading, axis + 1], np.int64, among=range(min(map(c.smallest, shape))))
        c.noise_input([*leading, *shape[axis + 1 :]], dtype)
        return lambda b, *operands: b.scatter_nd(*operands, reduction=reduction)
    sizes = [*shape[:axis], c.size(), *shape[axis + 1 :]]
    c.input(sizes, np.int64, among=range(c.smallest(shape[axis])))
    c.noise_input(sizes, dtype)
    return lambda b, *operands: b.scatter_elements(*operands, axis=axis, reduction=reduction)


@family
def movement(c):
    shape, dtype = c.any_shape(1, spare_axes=2), c.pick(*ANY)
    rank, axis = len(shape), c.random.randrange(len(shape))
    perm, repeats = (
        c.random.sample(range(rank), rank),
        c.random.choices([c.least, 1, 1, 2, 7 if rank < 5 else 1], k=rank),
    )
    kind = c.pick("transpose", "reshape", "unsqueeze", "tile", "broadcast", "concat", "split", "nonzero")
    if kind == "split":
        sizes = c.pick([2] * c.number(2, 6), [1, 3, c.least])
        shape[axis] = sum(sizes)
    c.input(c.broadcastable(shape) if kind == "broadcast" else shape, dtype)
    for _ in range({"concat": c.pick(1, 2, 6), "broadcast": 1}.get(kind, 0)):
        c.input([*shape[:axis], c.size(high=4), *shape[axis + 1 :]] if kind == "concat" else shape, dtype)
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


@family
def slices(c):
    shape = c.any_shape(1)
    c.input(shape, c.pick(*ANY))
    axes = c.random.sample(range(len(shape)), c.number(1, len(shape)))
    steps = c.random.choices([1, 1, 1, 1, 2, -1, -2, 2**63 - 1], k=len(axes))
    far = [99, 2**63 - 1 if c.wide else 2**31 - 1] + [1, 2, -1] * (c.least == 0)
    starts = [c.pick(*[0, 0, -1, -2, -99] if step > 0 else [-1, 0, 1, 99]) for step in steps]
    ends = [c.pick(*far) * (1 if step > 0 else -1) for step in steps]
    if c.chance(0.7):
        return lambda b, x: b.slice(x, starts, ends, axes=axes, steps=steps)
    c.input([len(axes)], "int64", lambda _: starts)
    c.input([len(axes)], "int64", lambda _: ends)
    return lambda b, *operands: b.slice(*operands, axes=axes, steps=steps)


@family
def pads(c):
    mode, dtype = c.pick(*PAD_MODES, "constant", "constant"), c.pick(*ANY)
    shape = c.any_shape(1, None if mode == "constant" else 1)
    c.input(shape, dtype)
    amounts = c.random.choices([0, 0, 1, 2, 5] if len(shape) < 5 else [0, 0, 1], k=2 * len(shape))
    fill = c.pick(None, c.data((), dtype)) if mode == "constant" else None
    if c.chance(0.7):
        return lambda b, x: b.pad(x, amounts, fill, mode=mode)
    c.input([len(amounts)], "int64", lambda _: amounts)
    return lambda b, x, given: b.pad(x, given, fill, mode=mode)


@family
def indexing(c):
    shape, dtype = c.any_shape(1, spare_axes=2), c.pick(*ANY)
    axis = c.random.randrange(len(shape))
    shape[axis] = c.size(1)
    kind = c.pick("gather", "gather_elements", "gather_nd", "scatter_nd", "scatter_nd", "scatter_elements")
    how = {"reduction": c.pick(*["none"] if dtype == "bool" else ["none", "none", "add", "mul", "max", "min"])}
    outer = [c.size(high=3) for _ in range(c.number(0, 2))]
    if kind.endswith("nd"):
        depth = c.number(1, min(len(shape), 3))
        shape[:depth] = [c.size(2) for _ in range(depth)]
        c.input(shape, dtype)
        c.indices([*outer, depth], 2)
        if kind == "scatter_nd":
            c.input([*outer, *shape[depth:]], dtype)
        return lambda b, *operands: b.apply(kind, *operands, **(how if kind == "scatter_nd" else {}))
    c.input(shape, dtype)
    picked = outer if kind == "gather" else [*shape[:axis], c.size(high=4), *shape[axis + 1 :]]
    c.indices(picked, shape[axis])
    if kind == "scatter_elements":
        c.input(picked, dtype)
    return lambda b, *operands: b.apply(kind, *operands, axis=axis, **(how if kind == "scatter_elements" else {}))
