"""Matrix products, biases, normalisation and softmax."""

from __future__ import annotations

from collections.abc import Callable

from nnferry.errors import UnsupportedError
from nnferry.formats.tensorflow.reader.attributes import Ints, Strings
from nnferry.formats.tensorflow.reader.operands import channel_axis
from nnferry.formats.tensorflow.reader.ops.convolution import conv_2d, depthwise_conv_2d
from nnferry.formats.tensorflow.reader.table import reads
from nnferry.frontend.composites.einsum import einsum
from nnferry.frontend.composites.pooling import local_response_norm
from nnferry.frontend.composites.tensorflow.indexing import batched_gather
from nnferry.frontend.operands import check_choice, check_rank
from nnferry.ir import Builder, DType, Value, dims, require
from nnferry.ir.types import same_size
from nnferry.ops.elementwise import FLOATS, check_operands
from nnferry.ops.movement import along_axis, move_axis
from nnferry.ops.norms import batch_norm


@reads("MatMul", "SparseMatMul", ignores="grad_a grad_b a_is_sparse b_is_sparse")
def matmul(b: Builder, x: Value, y: Value, *, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    require(x.rank == y.rank == 2, f"cannot multiply {x.type} by {y.type}: both must be matrices")
    return b.matmul(x, y, transpose_x=transpose_a, transpose_y=transpose_b)


@reads("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", ignores="grad_x grad_y")
def batch_matmul(
    b: Builder, x: Value, y: Value, *, adj_x: bool = False, adj_y: bool = False, Tout: DType | None = None
) -> Value:
    x, y = (value if Tout is None else b.cast(value, dtype=Tout) for value in (x, y))
    return b.matmul(x, y, transpose_x=adj_x, transpose_y=adj_y)


@reads("Einsum", "XlaEinsum")
def einstein_sum(b: Builder, first: Value, *others: Value, equation: str) -> Value:
    return einsum(b, equation, [first, *others])


@reads("Cross")
def cross(b: Builder, x: Value, y: Value) -> Value:
    (x1, x2), (y1, y2) = ([b.gather(v, order, axis=-1) for order in ([1, 2, 0], [2, 0, 1])] for v in (x, y))
    return b.sub(b.mul(x1, y2), b.mul(x2, y1))


@reads("BiasAdd", "BiasAddV1")
def bias_add(b: Builder, x: Value, bias: Value, *, data_format: str = "NHWC") -> Value:
    require(x.rank >= 2 and bias.rank == 1, f"cannot add the bias {bias.type} to {x.type}")
    axis = channel_axis(data_format, x.rank)
    same_size(x.shape[axis], bias.shape[0], "the channels of the data and of the bias")
    return b.add(x, along_axis(b, bias, axis, x.rank))


@reads(
    "FusedBatchNorm",
    "FusedBatchNormV2",
    "FusedBatchNormV3",
    results="y batch_mean batch_variance reserve_space_1 reserve_space_2 reserve_space_3",
)
def fused_batch_norm(
    b: Builder,
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-4,
    exponential_avg_factor: float = 1.0,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> list[Value]:
    require(x.rank in (4, 5), f"cannot normalise {x.type}")
    check_operands(FLOATS, scale, offset, mean, variance)
    axis, dtype, x = channel_axis(data_format, x.rank), x.dtype, b.cast(x, dtype=scale.dtype)
    if not is_training:
        return [b.cast(batch_norm(b, x, scale, offset, mean, variance, epsilon, axis), dtype=dtype), mean, variance]
    # Keras computes layer normalisation this way too.
    axes = [other for other in range(x.rank) if other != axis]
    y = b.layer_norm(
        x, *(along_axis(b, vector, axis, x.rank) for vector in (scale, offset)), axes=axes, epsilon=epsilon
    )
    center, count = b.reduce_mean(x, axes=axes), dims.product(x.shape[other] for other in axes)
    spread = b.div(b.reduce_sum(b.square(b.sub(x, center)), axes=axes), dims.maximum(count - 1, 1))
    moments = [b.flatten(center), b.flatten(spread)]
    if (rate := exponential_avg_factor) != 1:
        moments = [
            b.add(b.mul(old, 1 - rate), b.mul(new, rate)) for old, new in zip((mean, variance), moments, strict=True)
        ]
    return [b.cast(y, dtype=dtype), *moments]


@reads("BatchNormWithGlobalNormalization")
def global_batch_norm(
    b: Builder,
    x: Value,
    mean: Value,
    variance: Value,
    offset: Value,
    scale: Value,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Value:
    check_rank(x, 4)
    check_operands(FLOATS, x, variance)
    return batch_norm(b, x, scale if scale_after_normalization else None, offset, mean, variance, variance_epsilon, 3)


@reads("LRN")
def lrn(
    b: Builder, x: Value, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Value:
    check_rank(x, 4)
    check_operands(FLOATS, x)
    return move_axis(
        b, local_response_norm(b, move_axis(b, x, -1, 1), depth_radius, depth_radius, alpha, beta, bias), 1, -1
    )


@reads("Softmax")
def softmax(b: Builder, x: Value) -> Value:
    return b.softmax(x, axis=-1)


@reads("LogSoftmax")
def log_softmax(b: Builder, x: Value) -> Value:
    return b.log_softmax(x, axis=-1)


@reads("SoftmaxCrossEntropyWithLogits", results="loss backprop")
def cross_entropy(b: Builder, logits: Value, labels: Value) -> list[Value]:
    loss = b.neg(b.reduce_sum(b.mul(labels, b.log_softmax(logits, axis=-1)), axes=[-1]))
    return [b.squeeze(loss, axes=[-1]), b.sub(b.softmax(logits, axis=-1), labels)]


@reads("SparseSoftmaxCrossEntropyWithLogits", results="loss backprop")
def sparse_cross_entropy(b: Builder, logits: Value, labels: Value) -> Value:
    return b.neg(batched_gather(b, b.log_softmax(logits, axis=-1), labels, 1, 1))


def _after_fusion(b: Builder, x: Value, names: Strings, extras: tuple[Value, ...], slope: float, layout: str) -> Value:
    """The operators that TensorFlow's optimiser fuses into a convolution or a product."""
    remaining = list(extras)
    for name in names:
        if name in ("BiasAdd", "Add"):
            require(remaining, f"the fused {name} has no operand")
            x = (
                bias_add(b, x, remaining.pop(0), data_format=layout)
                if name == "BiasAdd"
                else b.add(x, remaining.pop(0))
            )
        elif name in ("Relu", "Elu", "Tanh", "Sigmoid"):
            x = b.apply(name.lower(), x)[0]
        elif name in ("Relu6", "LeakyRelu"):
            x = b.clip(x, low=0.0, high=6.0) if name == "Relu6" else b.leaky_relu(x, slope=slope)
        elif name in ("GeluExact", "GeluApproximate"):
            x = b.gelu(x, approximate=name == "GeluApproximate")
        else:
            raise UnsupportedError(f"a fused {name}")
    require(not remaining, "it has more operands than its fused operators take")
    return x


@reads("_FusedMatMul", ignores="num_args epsilon")
def fused_matmul(
    b: Builder,
    x: Value,
    y: Value,
    *extras: Value,
    transpose_a: bool = False,
    transpose_b: bool = False,
    fused_ops: Strings = (),
    leakyrelu_alpha: float = 0.2,
) -> Value:
    product = matmul(b, x, y, transpose_a=transpose_a, transpose_b=transpose_b)
    return _after_fusion(b, product, fused_ops, extras, leakyrelu_alpha, "NHWC")


def _fused_convolution(name: str, convolve: Callable[..., Value]) -> None:
    @reads(name, ignores="num_args num_host_args epsilon use_cudnn_on_gpu")
    def read(
        b: Builder,
        x: Value,
        weight: Value,
        *extras: Value,
        strides: Ints,
        padding: str,
        explicit_paddings: Ints = (),
        data_format: str = "NHWC",
        filter_format: str = "HWIO",
        dilations: Ints = (),
        fused_ops: Strings = (),
        leakyrelu_alpha: float = 0.2,
    ) -> Value:
        check_choice("filter_format", filter_format, ["HWIO"])
        window = {"strides": strides, "dilations": dilations, "explicit_paddings": explicit_paddings}
        y = convolve(b, x, weight, padding=padding, data_format=data_format, **window)
        return _after_fusion(b, y, fused_ops, extras, leakyrelu_alpha, data_format)


_fused_convolution("_FusedConv2D", conv_2d)
_fused_convolution("_FusedDepthwiseConv2dNative", depthwise_conv_2d)
