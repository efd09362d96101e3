"""Each fusion gives the expected ops and the same values, and holds back when an inner value is needed elsewhere."""

import math

import numpy as np
import pytest
from support import assert_close, build_graph, check_graph, noise, op_names

from nnferry.backend.rules.activations import fuse_activations
from nnferry.ir import Quantization
from nnferry.ir.evaluate import evaluate_graph
from nnferry.ops.norms import batch_norm
from nnferry.passes.optimize import optimize

WINDOW = {"strides": (1, 1), "dilations": (1, 1)}
CHANNELS = noise(4, 1, 1)


def conv(b, x, pads=(0, 0, 0, 0), groups=1):
    return b.conv(x, noise(4, 4 // groups, 3, 3), noise(4), pads=pads, groups=groups, **WINDOW)


def normalized(b, y):
    vectors = [b.value(noise(y.shape[1], seed=seed) ** 2 + 0.5) for seed in range(4)]
    return batch_norm(b, y, *vectors, 1e-3)


def conv_batch_norm(b, x):
    inner = conv(b, x)
    return normalized(b, inner), inner


def transposed_conv_batch_norm(b, x):
    inner = b.conv_transpose(x, noise(4, 3, 2, 2), pads=(0, 0, 0, 0), groups=2, **WINDOW)
    return normalized(b, inner), inner


def input_normalization(b, x):
    inner = b.div(b.sub(x, CHANNELS), CHANNELS**2 + 1)
    return conv(b, inner, groups=2), inner


def affine_before_padded_conv(b, x):
    inner = b.add(b.mul(x, 1.5), 0.25)
    return conv(b, inner, pads=(1, 1, 1, 1)), inner


def padded_conv(b, x):
    inner = b.pad(x, [0, 0, 1, 0, 0, 0, 2, 1])
    return conv(b, inner, pads=(0, 1, 0, 0)), inner


def padded_max_pool(b, x):
    inner = b.pad(b.relu(x), [0, 0, 1, 1, 0, 0, 1, 1])
    return b.max_pool(inner, kernel=(3, 3), pads=(0, 0, 0, 0), **WINDOW), inner


def dense(b, x):
    inner = b.matmul(x, noise(6, 3))
    return b.div(b.add(inner, noise(3)), 8), inner


def scaled_heads(b, x):
    inner = b.transpose(b.matmul(x, noise(6, 3)), perm=(0, 2, 1, 3))
    return b.mul(inner, 0.125), inner


def detection_head(b, x):
    inner = b.reshape(b.transpose(conv(b, x), perm=(0, 2, 3, 1)), [2, -1, 4])
    return b.add(inner, noise(4)), inner


def flatten_dense(b, x):
    inner = b.transpose(x, perm=(0, 2, 3, 1))
    return b.matmul(b.reshape(inner, [2, -1]), noise(120, 3)), inner


def scale_chain(b, x):
    inner = b.add(b.mul(x, CHANNELS), 2)
    return b.sub(b.div(inner, 3), CHANNELS), inner


def layer_norm(b, x):
    centered = b.sub(x, b.reduce_mean(x, axes=[-1]))
    variance = b.reduce_mean(b.pow(centered, 2), axes=[-1])
    return b.add(b.mul(b.div(centered, b.sqrt(b.add(variance, 1e-5))), noise(6)), noise(6, seed=1)), variance


def keras_instance_norm(b, x):
    mean = b.reduce_mean(x, axes=[2, 3])
    variance = b.reduce_mean(b.square(b.sub(x, mean)), axes=[2, 3])
    factor = b.mul(b.rsqrt(b.add(variance, 1e-3)), CHANNELS)
    return b.add(b.mul(x, factor), b.sub(CHANNELS * 2, b.mul(mean, factor))), factor


def rms_norm(b, x):
    inner = b.reduce_mean(b.mul(x, x), axes=[-1])
    return b.mul(noise(6), b.mul(x, b.reciprocal(b.sqrt(b.add(inner, 1e-6))))), inner


def gelu(b, x):
    inner = b.erf(b.div(x, math.sqrt(2)))
    return b.mul(b.mul(x, b.add(inner, 1)), 0.5), inner


def gelu_by_erfc(b, x):
    inner = b.erf(b.mul(b.neg(x), math.sqrt(0.5)))
    return b.mul(b.mul(0.5, x), b.sub(1, inner)), inner


def tanh_gelu(b, x):
    inner = b.tanh(b.mul(b.add(x, b.mul(b.pow(x, 3), 0.044715)), math.sqrt(2 / math.pi)))
    return b.mul(b.mul(x, 0.5), b.add(inner, 1)), inner


def silu(b, x):
    inner = b.sigmoid(x)
    return b.mul(inner, x), inner


def hard_swish(b, x):
    inner = b.minimum(b.relu(b.add(x, 3)), 6)
    return b.div(b.mul(x, inner), 6), inner


def leaky_relu(b, x):
    inner = b.mul(x, 0.1)
    return b.maximum(inner, x), inner


def prelu(b, x):
    inner = b.sub(x, b.abs(x))
    return b.add(b.relu(x), b.mul(b.mul(CHANNELS, inner), 0.5)), inner


def attention(b, x):
    scores = b.div(b.matmul(x, b.transpose(x, perm=(0, 1, 3, 2))), math.sqrt(6))
    inner = b.softmax(b.add(scores, noise(5, 5)), axis=-1)
    return b.matmul(inner, x), inner


FUSIONS = {
    conv_batch_norm: ["conv"],
    transposed_conv_batch_norm: ["conv_transpose"],
    input_normalization: ["conv"],
    affine_before_padded_conv: ["add", "conv"],
    padded_conv: ["conv"],
    padded_max_pool: ["relu", "max_pool"],
    dense: ["linear"],
    scaled_heads: ["linear", "transpose"],
    detection_head: ["conv", "transpose", "reshape"],
    flatten_dense: ["reshape", "linear"],
    scale_chain: ["mul", "add"],
    layer_norm: ["layer_norm"],
    keras_instance_norm: ["layer_norm"],
    rms_norm: ["rms_norm"],
    gelu: ["gelu"],
    gelu_by_erfc: ["gelu"],
    tanh_gelu: ["gelu"],
    silu: ["silu"],
    hard_swish: ["hard_swish"],
    leaky_relu: ["leaky_relu"],
    prelu: ["prelu"],
    attention: ["attention"],
}
FEEDS = {"x": noise(2, 4, 5, 6) * 2}


def optimized(build, feeds=FEEDS, **options):
    """The optimised graph, checked against the values that it gave before."""
    graph, arrays = build_graph(build, feeds, **options), list(feeds.values())
    before = evaluate_graph(graph, arrays)
    optimize(graph)
    for got, want in zip(evaluate_graph(graph, arrays), before, strict=True):
        assert_close(got, want, 1e-5)
    return graph


@pytest.mark.parametrize("pattern", FUSIONS, ids=lambda pattern: pattern.__name__)
def test_fuses(pattern):
    assert op_names(optimized(lambda b, x: pattern(b, x)[0])) == FUSIONS[pattern]
    check_graph(lambda b, x: pattern(b, x)[0], FEEDS, approximate=False)


@pytest.mark.parametrize("pattern", FUSIONS, ids=lambda pattern: pattern.__name__)
def test_does_not_fuse_across_a_value_that_is_used_elsewhere(pattern):
    graph = optimized(pattern)
    result, inner = graph.outputs
    ancestors, pending = set(), [result]
    while pending:
        ancestors.add(value := pending.pop())
        pending += filter(None, value.producer.inputs) if value.producer else []
    assert inner in ancestors


def test_a_near_miss_is_not_gelu():
    graph = optimized(lambda b, x: b.mul(b.mul(x, 0.5), b.add(b.erf(b.mul(x, 0.7)), 1)))
    assert "gelu" not in op_names(graph)


def test_a_scale_that_varies_over_space_stays():
    assert op_names(optimized(lambda b, x: b.mul(conv(b, x), noise(3, 4)))) == ["conv", "mul"]


def test_a_bias_along_a_reshaped_axis_of_the_same_size_stays():
    graph = optimized(lambda b, x: b.add(b.reshape(conv(b, x), [2, -1, 4]), noise(4)))
    assert op_names(graph) == ["conv", "reshape", "add"]


def test_zero_padding_of_signed_data_stays_before_a_max_pool():
    def build(b, x):
        return b.max_pool(b.pad(x, [0, 0, 1, 1, 0, 0, 1, 1]), kernel=(2, 2), pads=(0, 0, 0, 0), **WINDOW)

    assert op_names(optimized(build)) == ["pad", "max_pool"]


def test_arithmetic_before_a_rounding_keeps_its_order():
    assert op_names(optimized(lambda b, x: b.floor(b.div(b.mul(x, 49), 49)))) == ["mul", "div", "floor"]


def test_compressed_weights_stay_integers_in_a_linear_layer():
    params = Quantization(noise(3) ** 2, np.zeros(3, np.int8), axis=1)
    weight = (noise(6, 3) * 40).astype(np.int8)
    graph = optimized(lambda b, x: b.mul(b.matmul(x, b.dequantize(weight, params=params)), 2))
    assert op_names(graph) == ["dequantize", "linear", "mul"]
    stored = next(iter(graph))
    np.testing.assert_array_equal(stored.inputs[0].array(), weight.T)
    assert stored.attrs["params"].axis == 0


@pytest.mark.parametrize("shared", [False, True])
def test_activation_fusion(shared):
    def build(b, x):
        inner = conv(b, x)
        return [b.clip(b.reshape(inner, [2, -1]), low=0.0, high=6.0), *[inner] * shared]

    graph = build_graph(build, FEEDS)
    before = evaluate_graph(graph, [FEEDS["x"]])
    fuse_activations(graph, lambda node, activation: node.op == "conv")
    assert op_names(graph) == ["conv", "reshape", *["clip"] * shared]
    assert_close(evaluate_graph(graph, [FEEDS["x"]])[0], before[0], 1e-6)
