"""The operators chosen for speed, and for the GPU delegate."""

import pytest
from formats.tflite.writer.litert import check
from support import noise

from nnferry.ops.movement import reshape_to

CENTERED = {"strides": (1, 1), "dilations": (1, 1), "pads": (1, 1, 1, 1)}
HALVING = CENTERED | {"strides": (2, 2)}


def image_network(b, x):
    x = b.conv(b.pad(x, [0, 0, 1, 1] * 2, mode="reflect"), noise(8, 3, 3, 3), **CENTERED | {"pads": (0,) * 4})
    skip = b.hard_swish(x)
    x = b.leaky_relu(
        b.conv(b.max_pool(skip, kernel=(3, 3), **HALVING), noise(8, 4, 3, 3), groups=2, **CENTERED), slope=0.1
    )
    x = b.mul(x, b.hard_sigmoid(b.reduce_mean(x, axes=(2, 3)), alpha=0.2, beta=0.5))
    up = b.resize(x, [8, 8], axes=(2, 3), mode="nearest", coordinates="asymmetric")
    learned = b.conv_transpose(x, noise(8, 8, 4, 4), noise(8), **HALVING)
    x = b.average_pool(b.concat(skip, up, learned, axis=1), kernel=(3, 3), **HALVING)
    x = b.clip(b.conv(x, noise(24, 1, 3, 3), groups=24, **CENTERED), low=0.0, high=6.0)
    return b.linear(b.squeeze(b.reduce_mean(x, axes=(2, 3)), axes=(2, 3)), noise(5, 24))


def transformer_layer(b, x):
    y = b.layer_norm(x, noise(8), noise(8, seed=1), axes=[2], epsilon=1e-5)
    heads = [
        b.transpose(reshape_to(b, b.linear(y, noise(8, 8, seed=seed)), [1, x.shape[1], 2, 4]), perm=(0, 2, 1, 3))
        for seed in range(3)
    ]
    mixed = reshape_to(b, b.transpose(b.attention(*heads, scale=0.5), perm=(0, 2, 1, 3)), x.shape)
    return b.add(x, b.gelu(b.linear(mixed, noise(8, 8), noise(8))))


@pytest.mark.parametrize("batch", [2, "N"])
def test_an_image_network_is_one_partition(batch):
    """The one transpose is at the input."""
    written = check(image_network, {"x": noise(2, 3, 8, 8)}, {"x": (batch, 3, 8, 8)}, tolerance=1e-4)
    assert written.partitions() == (1, True)
    assert written.codes.count("TRANSPOSE") == 1


def test_a_transformer_layer_of_any_length_is_one_partition():
    feeds = [{"x": noise(1, length, 8)} for length in (5, 3)]
    written = check(transformer_layer, feeds, {"x": (1, "T", 8)}, tolerance=1e-4)
    assert written.partitions() == (1, True)
    assert {"FULLY_CONNECTED", "GELU", "RSQRT"} <= set(written.codes)


def test_one_dimensional_convolutions_of_any_size_are_one_partition():
    def build(b, x):
        for stride in (1, 2, 1):
            x = b.tanh(b.conv(x, noise(4, 4, 3), strides=[stride], dilations=[1], pads=(2, 0)))
        return x

    written = check(build, [{"x": noise(2, 4, 9)}, {"x": noise(1, 4, 6)}], {"x": ("N", 4, "T")}, tolerance=1e-4)
    assert (written.codes.count("EXPAND_DIMS"), written.codes.count("SQUEEZE")) == (1, 1)


@pytest.mark.parametrize("is_shared", [False, True])
def test_relu_is_fused_unless_its_operand_is_needed(is_shared):
    def build(b, x):
        y = b.linear(x, noise(4, 3), noise(4))
        return [b.relu(y), *[y] * is_shared]

    assert check(build, {"x": noise(2, 3)}).codes == ["FULLY_CONNECTED", *["RELU"] * is_shared]


def test_a_pixel_shuffle_goes_into_the_convolution_before_it():
    def build(b, x):
        return b.depth_to_space(b.conv(x, noise(8, 3, 3, 3), noise(8), **CENTERED), block=2, depth_first=True)

    assert check(build, {"x": noise(1, 3, 4, 5)}).codes == ["TRANSPOSE", "CONV_2D", "DEPTH_TO_SPACE", "TRANSPOSE"]


def test_shape_arithmetic_needs_no_casts():
    def build(b, x):
        return b.reshape(x, [x.shape[1] // 2, x.shape[0] * 2])

    assert "CAST" not in check(build, [{"x": noise(3, 4)}, {"x": noise(2, 6)}], {"x": ("N", "M")}).codes


@pytest.mark.parametrize(("length", "loops"), [("T", 2), (130, 1)])
def test_a_recurrent_layer_that_may_be_long_runs_in_blocks(length, loops):
    feeds = [{"x": noise(steps, 2, 3)} for steps in ([130, 1, 64, 65, 128] if length == "T" else [length])]

    def build(b, x):
        return b.emit("lstm", x, noise(16, 3), noise(16, 4) / 4, noise(16))

    written = check(build, feeds, {"x": (length, 2, 3)}, tolerance=1e-4)
    assert [node.op for node in written.graph.all_nodes()].count("while") == loops
