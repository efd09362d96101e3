"""Random ONNX graphs of operators whose meaning depends on the layout."""

import math
import random

import numpy as np
from support import Onnx

STEPS = []


def step(function):
    """Register `function(g, x)`, which adds nodes after the tensor `x`, or returns None if they do not suit it.

    A step that is registered twice is drawn twice as often.
    """
    STEPS.append(function)
    return function


class Tensor:
    """A name, and its shape in each of the two samples. An extent is static where they agree."""

    def __init__(self, name, shapes):
        self.name, self.shapes, self.rank = name, shapes, len(shapes[0])
        self.least = [min(sizes) for sizes in zip(*shapes, strict=True)]


class RandomGraph(random.Random):
    """`model` and its two `feeds`. Some have only equal extents, which hide a wrong axis from the type rules."""

    def __init__(self, seed):
        super().__init__(seed)
        self.numbers = np.random.default_rng(seed)
        self.model = Onnx(self.choice([18, 19, 21]))
        self.equal_extent = self.choice([None, None, 4])
        rank = self.choice([3, 4, 4, 4, 4, 5])
        shape = [self.equal_extent or self.choice([1, 2]), *(self.extent() for _ in range(rank - 1))]
        dynamic = self.choice([[], [], [0], [0, *range(2, rank)], [rank - 1]])
        other = [size + self.randint(1, 3) * (axis in dynamic) for axis, size in enumerate(shape)]
        self.feeds = [{"x": self.noise(*shape)}, {"x": self.noise(*other)}]
        self.model.input("x", self.feeds[0]["x"], [f"d{i}" if i in dynamic else n for i, n in enumerate(shape)])
        self.tensors = [Tensor("x", [tuple(shape), tuple(other)])]
        self._grow(self.randint(4, 10))

    def _grow(self, count):
        while len(self.tensors) <= count:
            x = self.tensors[-1] if self.random() < 0.8 else self.choice(self.tensors)
            kept = len(self.model.nodes)
            name = self.choice(STEPS)(self, x)
            shapes = [self._inferred(name, feed["x"].shape) for feed in self.feeds] if name else [None]
            if all(shape and 0 < math.prod(shape) <= 20_000 for shape in shapes):
                self.tensors.append(Tensor(name, shapes))
            else:
                del self.model.nodes[kept:]
        used = {name for node in self.model.nodes for name in node.input}
        self.model.output(*(t.name for t in self.tensors[1:] if t.name not in used or self.random() < 0.15))

    def _inferred(self, name, input_shape):
        from onnx import TensorProto, helper, shape_inference

        model = self.model.model()
        model.graph.input[0].CopyFrom(helper.make_tensor_value_info("x", TensorProto.FLOAT, input_shape))
        infos = shape_inference.infer_shapes(model, data_prop=True).graph.value_info
        return next((tuple(d.dim_value for d in i.type.tensor_type.shape.dim) for i in infos if i.name == name), None)

    def extent(self):
        return self.equal_extent or self.choice([1, 2, 3, 4, 4, 5, 6, 8])

    def noise(self, *shape):
        return np.asarray(self.numbers.standard_normal(shape), np.float32)

    def axis(self, x):
        return self.randrange(-x.rank, x.rank)

    def each(self, count, *choices):
        return [self.choice(choices) for _ in range(count)]

    def broadcast_constant(self, x):
        sizes = [size if static(x, axis) and self.random() < 0.4 else 1 for axis, size in enumerate(x.least)]
        return self.noise(*sizes[self.randint(0, x.rank) :])


def static(x, axis):
    return x.shapes[0][axis] == x.shapes[1][axis]


def is_image(x):
    return 3 <= x.rank <= 5 and static(x, 1)


def window(g, x):
    kernel = [g.randint(1, min(3, size)) for size in x.least[2:]]
    pads = [g.randrange(size) for size in kernel * 2]
    return {"kernel_shape": kernel, "strides": g.each(len(kernel), 1, 1, 2), "pads": pads}


def groups_of(g, channels):
    return g.choice([1, *(count for count in range(1, channels + 1) if channels % count == 0)])


@step
@step
@step
def convolution(g, x):
    if not is_image(x):
        return None
    form, groups = window(g, x), groups_of(g, x.least[1])
    if g.random() < 0.25:
        del form["pads"]
        form["auto_pad"] = g.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
    elif min(x.least[2:]) >= 5:
        form["dilations"] = g.each(x.rank - 2, 1, 2)
    channels = g.extent() if groups == 1 else groups * g.choice([1, 1, 2])
    weights = g.noise(channels, x.least[1] // groups, *form["kernel_shape"])
    bias = [g.noise(channels)] * g.randint(0, 1)
    return g.model.Conv(x.name, weights / weights[0].size ** 0.5, *bias, group=groups, **form)


@step
def transposed_convolution(g, x):
    if not is_image(x) or min(x.least[2:]) < 3:
        return None
    form, groups = window(g, x), groups_of(g, x.least[1])
    weights = g.noise(x.least[1], g.randint(1, 3), *form["kernel_shape"]) / 2
    extra, bias = [g.randrange(stride) for stride in form["strides"]], g.noise(weights.shape[1] * groups)
    return g.model.ConvTranspose(x.name, weights, bias, group=groups, output_padding=extra, **form)


@step
def pool(g, x):
    if not is_image(x):
        return None
    if g.random() < 0.2:
        return g.model.node(g.choice(["GlobalAveragePool", "GlobalMaxPool"]), x.name)
    if g.random() < 0.5:
        return g.model.MaxPool(x.name, **window(g, x))
    return g.model.AveragePool(x.name, count_include_pad=g.randint(0, 1), **window(g, x))


@step
def resize(g, x):
    if x.rank not in (3, 4) or min(x.least[2:]) < 2:
        return None
    mode = g.choice(["nearest", "linear"])
    coordinates = g.choice(["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"])
    scales = [1.0, 1.0, *g.each(x.rank - 2, 0.5, 1.0, 2.0, 2.0)]
    if mode == "nearest":  # Corners put samples on ties, which rounding decides.
        coordinates = g.choice(["half_pixel", "asymmetric"])
    rounding = g.choice(["floor", "round_prefer_floor"])
    return g.model.Resize(
        x.name, None, scales, mode=mode, coordinate_transformation_mode=coordinates, nearest_mode=rounding
    )


@step
def pad(g, x):
    mode = g.choice(["constant", "constant", "reflect", "edge"])
    first = g.choice([0, 2])
    pads = [g.randrange(min(3, size)) * (axis >= first) for _ in "ab" for axis, size in enumerate(x.least)]
    return g.model.Pad(x.name, pads, g.choice([0.0, 0.0, 1.5]), mode=mode)


@step
def slice_(g, x):
    axes = [axis for axis in g.sample(range(x.rank), min(2, x.rank)) if x.least[axis] > 1]
    ranges = g.each(len(axes), (1, 2**62, 1), (0, -1, 1), (0, 2**62, 2), (-1, -(2**62), -1), (-2, 2**62, 1), (0, 1, 1))
    if not axes:
        return None
    starts, ends, steps = map(list, zip(*ranges, strict=True))
    return g.model.Slice(x.name, starts, ends, axes, steps)


@step
def concat(g, x):
    axis = g.axis(x) % x.rank

    def rest(tensor):
        return [shape[:axis] + shape[axis + 1 :] for shape in tensor.shapes]

    fitting = [other.name for other in g.tensors if other.rank == x.rank and rest(other) == rest(x)]
    return g.model.Concat(x.name, *g.each(g.randint(1, 2), *fitting), axis=axis)


@step
def split(g, x):
    axis = g.axis(x)
    if not static(x, axis) or x.least[axis] < 2:
        return None
    cut = g.choice([x.least[axis] // 2, g.randrange(1, x.least[axis])])
    first, second = g.model.Split(x.name, [cut, x.least[axis] - cut], axis=axis, outputs=2)
    if 2 * cut == x.least[axis]:
        return g.model.Mul(first, g.model.Sigmoid(second))
    return g.model.Concat(second, g.model.Tanh(first), axis=axis)


@step
def reshape(g, x):
    kept, form = g.randrange(x.rank), g.randrange(4)
    if form == 0:
        return g.model.Flatten(x.name, axis=kept)
    if form == 1:
        return g.model.Reshape(x.name, [0] * kept + [-1])
    if form == 2 and x.rank < 5:
        return g.model.Unsqueeze(x.name, [g.axis(x)])
    if x.rank < 5 and all(static(x, axis) for axis in range(kept, x.rank)):
        factor = groups_of(g, x.least[kept])
        return g.model.Reshape(x.name, [0] * kept + [factor, -1, *x.least[kept + 1 :]])
    return None


@step
def reshape_like(g, x):
    sizes = [math.prod(shape) for shape in x.shapes]
    fitting = [other for other in g.tensors if [math.prod(shape) for shape in other.shapes] == sizes]
    return g.model.Reshape(x.name, g.model.Shape(g.choice(fitting).name))


@step
@step
def transpose(g, x):
    last = [0, *range(2, x.rank), 1]
    orders = [last, np.argsort(last).tolist()] if x.rank > 2 else []
    return g.model.Transpose(x.name, perm=g.choice([*orders, g.sample(range(x.rank), x.rank)]))


@step
def along_axis(g, x):
    if g.random() < 0.25:
        return g.model.CumSum(x.name, g.axis(x), reverse=g.randint(0, 1), exclusive=g.randint(0, 1))
    return g.model.node(g.choice(["Softmax", "LogSoftmax"]), x.name, axis=g.axis(x))


@step
def reduction(g, x):
    axes = g.sample(range(x.rank), g.randint(1, min(2, x.rank)))
    op = g.choice(["ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceL2", "ReduceLogSumExp"])
    return g.model.node(op, x.name, axes, keepdims=int(len(axes) == x.rank or g.random() < 0.6))


@step
def norm(g, x):
    form, channels = g.randrange(3), x.least[min(1, x.rank - 1)]
    if form == 0 and is_image(x):
        return g.model.BatchNormalization(x.name, *g.noise(3, channels), np.abs(g.noise(channels)) + 0.5)
    # A large epsilon, since a flat slice would otherwise amplify rounding errors.
    if form == 1 and is_image(x):
        return g.model.InstanceNormalization(x.name, *g.noise(2, channels), epsilon=0.1)
    axis = g.choice([-1, g.axis(x)]) % x.rank
    if all(static(x, index) for index in range(axis, x.rank)):
        return g.model.LayerNormalization(x.name, *g.noise(2, *x.least[axis:]), axis=axis, epsilon=0.1)
    return None


@step
@step
@step
def arithmetic(g, x):
    def broadcasts(other):
        pairs = zip(zip(*x.shapes, strict=True), zip(*other.shapes, strict=True), strict=True)
        return all(left == right or (1, 1) in (left, right) for left, right in pairs)

    fitting = [other.name for other in g.tensors if other.rank == x.rank and broadcasts(other)]
    operands = [x.name, g.choice(fitting) if g.random() < 0.5 else g.broadcast_constant(x)]
    g.shuffle(operands)
    return g.model.node(g.choice(["Add", "Add", "Sub", "Mul", "Mul", "Max", "Min"]), *operands)


@step
def activation(g, x):
    if g.random() < 0.3:
        return g.model.Clip(x.name, *g.choice([(0.0, 6.0), (-1.0, 1.0)]))
    return g.model.node(g.choice(["Relu", "Relu", "Sigmoid", "HardSwish", "LeakyRelu"]), x.name)


@step
def prelu(g, x):
    return g.model.PRelu(x.name, g.broadcast_constant(x))


@step
def gather(g, x):
    axis = g.axis(x)
    shape = g.choice([(3,), (1,), *[()] * (x.rank > 1), *[(2, 2)] * (x.rank < 5)])
    return g.model.Gather(x.name, g.numbers.integers(-x.least[axis], x.least[axis], shape), axis=axis)


@step
def blocks(g, x):
    if x.rank == 4 and static(x, 1) and x.least[1] % 4 == 0:
        return g.model.DepthToSpace(x.name, blocksize=2, mode=g.choice(["DCR", "CRD"]))
    if x.rank == 4 and all(size % 2 == 0 for shape in x.shapes for size in shape[2:]):
        return g.model.SpaceToDepth(x.name, blocksize=2)
    return None


@step
def product(g, x):
    if not static(x, -1) or x.rank < 2:
        return None
    depth, width = x.least[-1], g.extent()
    if x.rank == 2:
        weights = g.noise(width, depth) / depth**0.5
        return g.model.Gemm(x.name, weights, g.noise(width), transB=1, alpha=g.choice([1.0, 0.5]), beta=2.0)
    if g.random() < 0.3:
        return g.model.MatMul(x.name, g.model.Transpose(x.name, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2]))
    return g.model.MatMul(x.name, g.noise(depth, width) / depth**0.5)
