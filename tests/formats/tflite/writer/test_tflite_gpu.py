"""The forms that the gpu profile writes, checked on the CPU. tests/devices runs them on the accelerator."""

import numpy as np
import pytest
from devices.networks import NETWORKS
from formats.tflite.writer.litert import Written, check
from support import Onnx, noise, single_op

import nnferry
from nnferry.errors import UnsupportedError
from nnferry.formats.tflite.schema import SCHEMA
from nnferry.ir import Quantization
from nnferry.ops.control import branch
from nnferry.ops.loops import scan
from nnferry.wire.flat_reader import read_root

WINDOW = {"strides": (1, 1), "dilations": (1, 1), "pads": (1, 1, 1, 1)}


@pytest.mark.parametrize(
    ("build", "absent"),
    [
        (lambda b, x: b.pad(x, [0, 1, 0, 0] * 2, 2.0), "PADV2"),
        (lambda b, x: b.concat(*b.emit("split", x, axis=1, sizes=[2, 2])[::-1], axis=1), "SPLIT"),
        (lambda b, x: b.pad(x, [1, 0, 0, 0] * 2), "PAD"),
        (lambda b, x: b.softmax(b.add(x, np.float32([-np.inf] * 4 + [0])), axis=3), "SOFTMAX"),
        (lambda b, x: b.leaky_relu(x, slope=2.0), "LEAKY_RELU"),
        (lambda b, x: b.arg_max(x, axis=3), "ARG_MAX"),
        (lambda b, x: b.slice(x, [-1], [-9], axes=[2], steps=[-2]), "STRIDED_SLICE"),
        (lambda b, x: b.emit("gru", b.squeeze(x, axes=[0]), noise(6, 5), noise(6, 2), reverse=True), "WHILE"),
        (
            lambda b, x: scan(b, 3, [b.flatten(x)], lambda b, index, carried: (None, [b.tanh(carried[0])], carried))[1],
            "WHILE",
        ),
    ],
)
def test_what_the_accelerator_gets_wrong_is_written_otherwise(build, absent):
    written = check(build, {"x": noise(1, 4, 5, 5)}, profile="gpu")
    assert absent not in written.codes
    assert "the GPU runs all" in written.graph.notes[-1]


def test_padding_is_kept_apart_from_the_pool_that_counts_it():
    feed = {"x": noise(1, 4, 5, 5)}
    written = check(lambda b, x: b.average_pool(x, kernel=(3, 3), count_pads=True, **WINDOW), feed, profile="gpu")
    assert "PAD MUL AVERAGE_POOL_2D" in " ".join(written.codes)


@pytest.mark.parametrize(("side", "is_cropped"), [(5, True), (6, False)])
def test_a_transposed_convolution_of_an_odd_size_is_cropped_afterwards(side, is_cropped):
    window = {"strides": (2, 2), "dilations": (1, 1), "pads": (0, 0, 1, 1)}
    feed = {"x": noise(1, 4, side, side)}
    written = check(lambda b, x: b.conv_transpose(x, noise(4, 4, 3, 3), **window), feed, profile="gpu")
    assert ("SLICE" in written.codes) == is_cropped


@pytest.mark.parametrize(("channels", "is_filled"), [(5, True), (8, False)])
def test_the_unused_channels_before_a_layer_stay_finite(channels, is_filled):
    feed = {"x": np.abs(noise(3, channels)) + 1}
    written = check(lambda b, x: b.linear(b.tanh(b.log(x)), noise(2, channels)), feed, profile="gpu")
    assert ("CONCATENATION LOG SLICE" in " ".join(written.codes)) == is_filled


def test_computed_weights_are_split_into_their_groups():
    feed = {"x": noise(1, 4, 5, 5), "w": noise(6, 2, 3, 3)}
    assert check(lambda b, x, w: b.conv(x, w, groups=2, **WINDOW), feed, profile="gpu").codes.count("CONV_2D") == 2


def operands_of(written, code):
    graph = written.model.subgraphs[0]
    return [graph.tensors[int(index)] for index in graph.operators[written.codes.index(code)].inputs]


@pytest.mark.parametrize(("op", "code"), [("sub", "SUB"), ("less", "LESS"), ("greater_equal", "GREATER_EQUAL")])
def test_no_first_operand_is_a_constant_tensor_of_integers(op, code):
    written = check(lambda b, x: b.apply(op, np.int32([0, 1, 2]), x), {"x": np.int32([[1], [2]])}, profile="gpu")
    assert not operands_of(written, code)[0].buffer


@pytest.mark.parametrize(("size", "shape"), [(3, [1, 1, 1, 3]), (1, [1, 1, 1, 1, 1])])
def test_an_integer_beyond_24_bits_is_no_lone_constant_on_the_gpu(size, shape):
    written = check(lambda b, x: b.add(x, 2**24 + 1), {"x": np.arange(size, dtype=np.int32)}, profile="gpu")
    assert list(operands_of(written, "ADD")[1].shape) == shape


def test_an_operand_has_the_batch_of_the_constant_beside_it():
    written = check(lambda b, x: b.mul(x, noise(2, 3, 1, 4)), {"x": noise(1, 3, 5, 4)}, profile="gpu")
    assert [tensor.shape[0] for tensor in operands_of(written, "MUL")] == [2, 2]


def test_an_output_that_is_an_input_has_a_tensor_of_its_own(tmp_path):
    m = Onnx()
    m.output(m.Relu(m.input("x", noise(3))), m.input("state", noise(2)))
    source, path = m.save(tmp_path / "m.onnx"), tmp_path / "m.tflite"
    assert nnferry.convert(source, path, profile="gpu", verify=True).verified
    graph = read_root(SCHEMA, memoryview(path.read_bytes())).subgraphs[0]
    assert set(graph.inputs).isdisjoint(graph.outputs)
    assert [graph.tensors[int(index)].name for index in graph.outputs][1] == "state"


def test_everything_is_computed_at_rank_4():
    written = check(
        lambda b, x, y: b.softmax(b.add(x, y), axis=2), {"x": noise(2, 3, 4), "y": noise(3, 1)}, profile="gpu"
    )
    graph = written.model.subgraphs[0]
    computing = [op for op, code in zip(graph.operators, written.codes, strict=True) if code != "RESHAPE"]
    assert {len(graph.tensors[int(index)].shape) for op in computing for index in op.inputs} == {4}


def test_the_summary_counts_the_written_operators_and_says_what_the_cpu_runs():
    def build(b, x, flag):
        y = b.tanh(b.linear(x, noise(3, 4)))
        return branch(b, flag, lambda b: [b.neg(y)], lambda b: [b.abs(y)])

    written = check(build, {"x": noise(2, 4), "flag": np.array(True)}, profile="gpu")
    assert written.graph.notes[:2] == [
        f"gpu profile: the GPU runs {written.codes.index('IF')} of {len(written.codes)} operators",
        "gpu profile: the CPU runs 1 IF, which the GPU lacks or gets wrong",
    ]
    assert all(graph.name.startswith("VALIDATION:") for graph in list(written.model.subgraphs)[1:])


def test_a_size_that_depends_on_the_data_is_refused():
    with pytest.raises(UnsupportedError, match=r"(?s)depends on the data.*--output"):
        Written(lambda b, x: b.nonzero(x), {"x": noise(3)}, profile="gpu")


def test_layers_take_their_8_bit_weights_directly(tmp_path):
    source, path = NETWORKS["image"]().save(tmp_path / "m.onnx"), tmp_path / "m.tflite"
    (target,) = nnferry.convert(source, path, profile="gpu", quantize="w8", mixed_precision=False).targets
    assert any("the GPU runs all" in note for note in target.notes)
    assert nnferry.verify(source, path).verified


@pytest.mark.parametrize(("zero_point", "stored", "tolerance"), [(128, "INT8", 0.02), (120, "FLOAT32", 1e-5)])
def test_a_linear_layer_gets_no_weights_with_a_zero_point(zero_point, stored, tolerance):
    """The CPU rounds the activations that meet int8 weights."""
    levels = np.random.default_rng(0).integers(1, 256, (64, 64), np.uint8)
    params = Quantization(np.float32(0.01), np.uint8(zero_point))
    written = check(
        lambda b, x: b.linear(x, b.dequantize(levels, params=params)),
        {"x": noise(1, 64)},
        profile="gpu",
        tolerance=tolerance,
    )
    assert operands_of(written, "FULLY_CONNECTED")[1].type == stored and "DEQUANTIZE" not in written.codes
    assert any("have a zero point" in note for note in written.graph.notes) == (stored == "FLOAT32")


def test_a_file_that_the_accelerator_cannot_try_is_verified_on_the_cpu_with_a_warning(tmp_path):
    source = NETWORKS["image"]().save(tmp_path / "m.onnx")
    options = {"profile": "gpu", "inputs": {"x": ("N", 3, 40, 40)}, "verify": True}
    (target,) = nnferry.convert(source, tmp_path / "m.tflite", **options).targets
    assert (target.verification.status, target.verification.runtime) == ("verified", "LiteRT")
    assert "it was not run on LiteRT's GPU accelerator, since x has a dynamic size" in target.verification.warnings
    assert any("pin x with --input" in note for note in target.notes)


def test_it_has_at_most_rank_4_and_no_int64():
    def build(b, x, ids):
        shuffled = b.reshape(b.transpose(b.reshape(x, [2] * 6), perm=(5, 3, 1, 4, 2, 0)), [8, 8])
        return b.arg_max(b.gather(shuffled, b.sub(ids, 2), axis=0), axis=1)

    written = check(build, {"x": noise(8, 8), "ids": np.int64([3, 9])}, profile="gpu")
    assert all(len(t.shape) <= 4 and t.type != "INT64" for t in written.model.subgraphs[0].tensors)
    notes = "\n".join(written.graph.notes)
    assert "int64 became int32 at ids, y0" in notes


def test_it_refuses_a_constant_beyond_int32_unless_it_is_a_bound():
    feed = {"x": noise(6), "n": np.int64([2])}
    with pytest.raises(UnsupportedError, match="does not fit int32"):
        Written(lambda b, x, n: b.add(n, 2**40), feed, profile="gpu")

    def bounded(b, x, n):
        return b.slice(x, n, b.where(b.less(n, 0), n, 2**63 - 1), axes=[0], steps=[1])

    check(bounded, feed, {"x": ("N",)}, profile="gpu")


def test_an_image_is_not_padded_to_the_size_of_a_huge_window(tmp_path):
    m = single_op("AveragePool", noise(1, 8, 3, 2), kernel_shape=[320, 320], strides=[320, 320], ceil_mode=1)
    report = nnferry.convert(m.save(tmp_path / "m.onnx"), tmp_path / "m.tflite", profile="gpu", verify=True)
    assert report.verified
    assert report.targets[0].ops <= 3  # the pool, between the changes of layout
