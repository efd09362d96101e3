"""One seeded draw of sizes, types and data. A family draws a graph with it, and gives `build(b, *inputs)`."""

import random

import numpy as np
from support import noise

INTEGERS = ["int32", "int32", "int64", "int64", "int8", "uint8", "int16", "uint16", "uint32", "uint64"]
NUMBERS = ["float32"] * 8 + INTEGERS
ANY = [*NUMBERS, "bool", "bool"]
SPECIAL_FLOATS = [0.0, -0.0, 1.0, -1.0, 2.5, -2.5, 0.5, np.inf, -np.inf, np.nan]

FAMILIES = {}


def family(function):
    assert function.__name__ not in FAMILIES
    FAMILIES[function.__name__] = function
    return function


class Case:
    """Collects inputs for three feeds. A size is a number, or a word whose value may differ between the feeds.

    `highest_rank`, `stand_ins` (for types), `wide` (may int64 values exceed int32?) and `static` keep it to a
    target's limits.
    """

    def __init__(self, seed, *, least=1, highest_rank=11, stand_ins=(), wide=True, static=False):
        self.random = random.Random(seed)
        self.rng = np.random.default_rng(self.random.getrandbits(32))
        self.dynamic = self.pick(0, 0, 0.3, 0.7) * (not static)  # the share of sizes that are
        self.least = least  # 0 allows empty tensors
        self.highest_rank = highest_rank
        self.stand_ins = dict(stand_ins)
        self.wide = wide
        self.feeds = [{}, {}, {}]
        self.shapes = {}
        self.sizes = {}

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def number(self, low, high):
        return self.random.randint(low, high)

    def numbers(self, count, low, high):
        return [self.number(low, high) for _ in range(count)]

    def axes(self, rank):
        return self.random.sample(range(rank), self.number(1, rank))

    def size(self, low=None, high=6):
        low = self.least if low is None else low
        if not self.chance(self.dynamic):
            return self.number(low, high)
        name = f"s{len(self.sizes)}"
        self.sizes[name] = self.numbers(len(self.feeds), low, high)
        return name

    def smallest(self, size):
        return min(self.sizes.get(size, [size]))

    def shape(self, low_rank=1, high_rank=4, low=1, high=6):
        return [self.size(low, high) for _ in range(self.number(low_rank, high_rank))]

    def any_shape(self, low_rank=0, least=None, spare_axes=0):
        """Up to ranks that no kernel takes. `spare_axes` leaves room for those that the op adds."""
        ranks = [rank for rank in (0, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 9) if rank >= low_rank]
        rank = min(self.pick(*ranks), self.highest_rank - spare_axes)
        return [self.size(least, 4 if rank < 6 else 2) for _ in range(rank)]

    def broadcastable(self, shape):
        """A shape that broadcasts to this one."""
        dropped = self.number(0, len(shape)) if self.chance(0.4) else 0
        return [1 if self.chance(0.3) else size for size in shape[dropped:]]

    def dtype(self, dtype):
        return np.dtype(self.stand_ins.get(np.dtype(dtype).name, dtype))

    def data(self, shape, dtype="float32"):
        """With ties, zeros and, for integers, the whole range."""
        dtype = self.dtype(dtype)
        few = np.asarray(self.rng.integers(-3, 4, shape))
        if dtype.kind == "b":
            return np.asarray(few > 0)
        if dtype.kind == "f":
            many = self.rng.standard_normal(shape) * 2
        elif dtype == np.int64 and not self.wide:
            many = self.rng.integers(-1, 2, shape)
        else:
            many = self.rng.integers(np.iinfo(dtype).min + 1, np.iinfo(dtype).max, shape, dtype)
        return np.where(self.rng.random(shape) < 0.5, few.astype(dtype), np.asarray(many, dtype))

    def input(self, shape, dtype="float32", make=None, among=None):
        """Its elements are `make(sizes)`, or drawn from `among`, or else `data`."""
        name = f"x{len(self.shapes)}"
        self.shapes[name] = tuple(shape)
        for index, feed in enumerate(self.feeds):
            sizes = [self.sizes[size][index] if isinstance(size, str) else size for size in shape]
            if among is not None:
                elements = self.rng.choice(among, sizes)
            else:
                elements = make(sizes) if make else self.data(sizes, dtype)
            feed[name] = np.asarray(elements).astype(self.dtype(dtype))

    def noise_input(self, shape, dtype="float32"):
        """With no ties among floats, and only small integers."""
        spread = 1 if np.dtype(dtype).kind == "f" else 3
        self.input(shape, dtype, lambda sizes: self.rng.standard_normal(sizes) * spread)

    def indices(self, shape, size):
        self.input(shape, self.pick("int32", "int64"), among=range(self.smallest(size)))


def convolved(b, x, channels=None):
    """A convolution, which leaves its result in the runtime's own layout."""
    weight = noise(channels or x.shape[1], x.shape[1], *[1] * (x.rank - 2))
    return b.conv(x, weight, strides=[1] * (x.rank - 2), dilations=[1] * (x.rank - 2), pads=[0] * 2 * (x.rank - 2))


def movable(c, low_rank=1, high_rank=5, low=1):
    """Declare an input, and give its shape and what to pass it through first."""
    if c.chance(0.4):
        shape = [c.size(low, max(low, 3)), c.pick(3, 4, 8, 16, 11), *c.shape(2, 2, low)]
        c.noise_input(shape)
        return shape, convolved
    shape = c.shape(low_rank, high_rank, low)
    c.noise_input(shape, c.pick(np.float32, np.int64))
    return shape, lambda b, x: x
