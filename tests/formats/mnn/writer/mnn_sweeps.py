"""Seeded random graphs, by family of operators. Each runs on MNN at two sizes, or twice at one."""

import numpy as np
from support import check_graph, noise

from nnferry.ir import Value
from nnferry.ops.control import branch

SWEEPS = {}
SPECIAL_FLOATS = [0.0, -0.0, 1.0, -1.0, 2.5, -2.5, 0.5, np.inf, -np.inf, np.nan]


def sweep(function):
    SWEEPS[function.__name__] = function
    return function


class Case:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.is_dynamic = self.chance(0.5)
        self.inputs, self.sizes, self.choices = {}, {}, []

    def chance(self, probability=0.5):
        return bool(self.rng.random() < probability)

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def numbers(self, count, low, high):
        return [self.number(low, high) for _ in range(count)]

    def pick(self, *options):
        self.choices.append(options[self.number(0, len(options) - 1)])
        return self.choices[-1]

    def size(self, low=1, high=6):
        """A size that is dynamic in some cases."""
        if not self.is_dynamic or self.chance(0.3):
            return self.number(low, high)
        name = f"S{len(self.sizes)}"
        self.sizes[name] = self.numbers(2, low, high)
        return name

    def shape(self, low_rank=1, high_rank=4, low=1, high=6):
        return [self.size(low, high) for _ in range(self.number(low_rank, high_rank))]

    def least(self, size):
        return min(self.sizes.get(size, [size]))

    def broadcastable(self, shape):
        return [1 if self.chance(0.3) else size for size in shape[self.number(0, len(shape)) * self.chance() :]]

    def input(self, shape, dtype=np.float32, among=None):
        self.inputs[f"x{len(self.inputs)}"] = (shape, np.dtype(dtype), among)

    def axes(self, rank):
        return self.rng.permutation(rank)[: self.number(1, rank)].tolist()

    def _feed(self, which):
        feed = {}
        for name, (shape, dtype, among) in self.inputs.items():
            sizes = [self.sizes[size][which] if isinstance(size, str) else size for size in shape]
            drawn = self.rng.standard_normal(sizes) if among is None else self.rng.choice(among, sizes)
            feed[name] = np.asarray(drawn * 3 if among is None and dtype.kind == "i" else drawn).astype(dtype)
        return feed

    def check(self, build):
        shapes = {name: tuple(shape) for name, (shape, _, _) in self.inputs.items()}
        feeds = [self._feed(0), self._feed(1), self._feed(1)]
        if self.chance(0.25):  # a subgraph is loaded and run differently
            build, feeds = in_branch(build), [feed | {"flag": True} for feed in feeds]
        check_graph(build, feeds, "mnn", shapes=shapes, approximate=False, external_weights=self.chance(0.25))


def in_branch(build):
    def body(b, operands):
        results = build(b, *operands)
        return [results] if isinstance(results, Value) else list(results)

    return lambda b, *inputs: branch(b, inputs[-1], *[lambda b: body(b, inputs[:-1])] * 2)


def run_sweep(name, seed):
    case = Case(seed)
    case.check(SWEEPS[name](case))


def mixed(b, x, channels=None):
    """A convolution, which leaves its result packed."""
    weight = noise(channels or x.shape[1], x.shape[1], *[1] * (x.rank - 2))
    return b.conv(x, weight, strides=[1] * (x.rank - 2), dilations=[1] * (x.rank - 2), pads=[0] * 2 * (x.rank - 2))


def movable(c, low_rank=1, high_rank=5, low=1):
    """Declare an input, and give its shape and what to pass it through first."""
    if c.chance(0.4):
        shape = [c.size(low, max(low, 3)), c.pick(3, 4, 8, 16, 11), *c.shape(2, 2, low)]
        c.input(shape)
        return shape, mixed
    shape = c.shape(low_rank, high_rank, low)
    c.input(shape, c.pick(np.float32, np.int64))
    return shape, lambda b, x: x
