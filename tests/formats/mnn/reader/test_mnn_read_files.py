"""Whole files: their interface, cuts, refusals and damage."""

import random

import numpy as np
import pytest
from formats.mnn.reader.mnn_nets import Net, common, evaluate, read
from support import assert_close, build_graph, check_file, noise, run_file, write_graph

import nnferry
from nnferry.options import WriteOptions


def _network(dims=None, **fields):
    """As old files are: a packed input, an in-place layer, and no list of outputs."""
    net = Net(**fields)
    x = net.input(noise(1, 3, 9, 9), "NC4HW4", dims, name="data")
    table = {"common": common(4, 3, padX=1, padY=1), "weight": noise(108), "bias": noise(4)}
    y = net.op("ReLU", net.op("Convolution", x, Convolution2D=table, into=["conv"]), into=["conv"], Relu={})
    window = {"kernelX": 2, "kernelY": 2, "strideX": 2, "strideY": 2, "type": "AVEPOOL"}
    net.op("Softmax", net.op("Pooling", y, Pool=window, into=["pool"]), Axis={"axis": 1}, into=["prob"])
    return net


def test_an_old_file_reaches_every_target(tmp_path):
    net = _network()
    path = net.save(tmp_path)
    graph = read(path)
    assert (graph.inputs[0].shape, graph.output_names, graph.outputs[0].shape) == ((1, 3, 9, 9), ["prob"], (1, 4, 5, 5))
    check_file(path, net.feeds, run_file(path, net.feeds))


@pytest.mark.parametrize(("listed", "kept"), [(["boxes", "pool"], "pool"), (["boxes"], "prob")])
def test_a_listed_output_that_nothing_writes_is_left_out(tmp_path, listed, kept):
    net = _network()
    path = net.save(tmp_path, *listed)
    graph = read(path)
    assert graph.output_names == [kept] and "boxes" in graph.notes[0]
    assert_close(evaluate(graph, net.feeds), run_file(path, net.feeds, [kept]), 1e-3)


def test_pins_and_cuts(tmp_path):
    path, feeds = _network().save(tmp_path), {"data": noise(2, 3, 6, 8)}
    wanted = run_file(path, feeds, ["pool", "prob"])
    head = evaluate(read(path, inputs={"data": ("N", 3, "H", 8)}, outputs=["conv"]), feeds)
    assert head["conv"].min() == 0
    tail = read(path, inputs={"conv": (2, 4, 6, 8)}, outputs=["pool", "prob"])
    assert [value.name for value in tail.inputs] == ["conv"]
    assert_close(evaluate(tail, head), wanted)
    with pytest.raises(nnferry.Error, match="did you mean pool"):
        read(path, outputs=["pol"])


def test_an_input_can_get_its_wider_type_back(tmp_path):
    net = Net()
    path = net.save(tmp_path, net.binary("ADD", net.input([1, 2], name="ids"), 1))
    graph = read(path, inputs={"ids": ((2,), "int64")})
    assert graph.inputs[0].dtype == np.int64
    assert [result.tolist() for result in evaluate(graph, {"ids": np.array([4, 5])}).values()] == [[5, 6]]


@pytest.mark.parametrize(
    ("dims", "written_by_mnnconvert", "is_dynamic"),
    [([1, 3, -1, -1], True, True), (None, True, False), ([1, 3, -1, -1], False, False)],
)
def test_the_batch_that_mnnconvert_writes_as_one(tmp_path, dims, written_by_mnnconvert, is_dynamic):
    net = _network(dims, extraInfo={"version": "3.6.1"} if written_by_mnnconvert else None)
    graph = net.check(tmp_path, "prob", feeds=[{"data": noise(3, 3, 5, 8)}] * is_dynamic, tolerance=1e-3)
    assert (graph.inputs[0].shape[0] != 1) == is_dynamic


def test_a_first_size_that_cannot_be_one_is_dynamic(tmp_path):
    net = Net(extraInfo={"version": "3.6.1"})
    image = net.op("Squeeze", net.input(noise(4, 5, 3), dims=[1, -1, 3]), SqueezeParam={})
    net.check(tmp_path, net.binary("MUL", net.op("Permute", image, Permute={"dims": [2, 0, 1]}), net.input(noise(1))))


def test_everything_unsupported_is_named_at_once(tmp_path):
    net = Net()
    x = net.input(noise(1, 2, 2, 2))
    sampled = net.op("GridSample", x, x, GridSample={"backward": True})
    path = net.save(tmp_path, net.op("Extra", net.op("Svd", x), Extra={"type": "Mine"}), sampled)
    with pytest.raises(nnferry.Error, match=r"(?s)GridSample\.backward.*Svd.*Mine"):
        read(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inputIndexes": [3]}, "dangling reference or a cycle"),
        ({"outputIndexes": [99]}, "does not exist"),
        ({"main": None}, "no Convolution2D parameters"),
        ({"main": ("Convolution2D", {"common": common(4, 3), "weight": noise(100)})}, "100 weights do not fill"),
        ({"main": ("Convolution2D", {"common": common(4, 3)})}, "no weights, as in .* --benchmarkModel"),
    ],
)
def test_faults_are_named(tmp_path, change, message):
    net = _network()
    net.ops[1] |= change
    with pytest.raises(nnferry.Error, match=message):
        read(net.save(tmp_path, "prob"))


def test_damage_is_never_a_crash(tmp_path):
    path, rng, refused = _network().save(tmp_path), random.Random(0), 0
    data = path.read_bytes()
    for index in range(300):
        changed = bytearray(data)
        changed[rng.randrange(len(data))] = rng.choice([0, 1, 255, rng.randrange(256)])
        copy = tmp_path / f"{index}.mnn"
        copy.write_bytes(changed)
        try:
            read(copy)
        except nnferry.Error:
            refused += 1
    assert refused > 50


@pytest.mark.parametrize("dims", [[1, 3, 0, 0], [0, 3, 0, 0]])
def test_a_size_of_zero_is_dynamic(tmp_path, dims):
    net = _network(dims)
    path, feeds = net.save(tmp_path), [net.feeds, {"data": noise(dims[0] or 2, 3, 6, 12)}]
    assert [isinstance(size, int) for size in read(path).inputs[0].shape] == [size != 0 for size in dims]
    check_file(path, feeds, [run_file(path, feed) for feed in feeds], "tflite")


def test_our_own_empty_input_stays_empty(tmp_path):
    graph = build_graph(lambda b, x, y: b.concat(x, y, axis=0), {"x": noise(0, 3), "y": noise(2, 3)})
    write_graph(graph, tmp_path / "own.mnn", WriteOptions())
    assert read(tmp_path / "own.mnn").inputs[0].shape == (0, 3)


@pytest.mark.parametrize("version", [None, {"version": "3.6.1"}])
def test_an_input_without_a_shape_is_the_image_that_its_convolution_takes(tmp_path, version):
    net = Net(extraInfo=version)
    x, gain = net.input(noise(1, 6, 7, 3), "NHWC", name="image"), net.input(np.float32(2), "NHWC", name="gain")
    net.ops[0]["main"][1].pop("dims")
    table = {"common": common(4, 0), "weight": noise(108), "bias": noise(4)}
    y = net.op("Convolution", net.convert(net.binary("MUL", x, gain)), Convolution2D=table)
    graph = net.check(tmp_path, net.convert(y, "NHWC"), feeds=[net.feeds | {"image": noise(2, 5, 4, 3)}])
    assert (graph.inputs[0].shape[3], graph.inputs[1].shape) == (3, ())
    assert any("[?, ?, ?, 3]" in note for note in graph.notes)


def test_any_other_unknown_rank_asks_for_a_shape(tmp_path):
    net = Net()
    y = net.op("MatMul", net.input(noise(2, 3), name="data"), noise(3, 4), MatMul={})
    net.ops[0]["main"][1].pop("dims")
    path = net.save(tmp_path, y)
    with pytest.raises(nnferry.Error, match="--input data:"):
        read(path)
    assert read(path, inputs={"data": (2, 3)}).outputs[0].shape == (2, 4)


def test_a_packed_output_is_channels_first_beside_a_channels_last_input(tmp_path):
    net = Net()
    path = net.save(tmp_path, net.op("ReLU", net.convert(net.input(noise(1, 5, 6, 3), "NHWC")), Relu={}))
    report = nnferry.convert(path, tmp_path / "out.onnx", verify=True)
    assert report.outputs[0].shape == (1, 3, 5, 6)
    assert "channels-first" in report.targets[0].notes[0]


def test_a_constant_that_nothing_reads_is_an_output_of_an_old_file(tmp_path):
    net = Net()
    y, anchors = net.op("Sigmoid", net.input(noise(1, 4))), net.const(noise(4))
    path = net.save(tmp_path)
    report = nnferry.convert(path, tmp_path / "out.tflite", verify=True)
    assert report.verified and {output.name for output in report.outputs} == {y, anchors}
    assert_close(run_file(tmp_path / "out.tflite", net.feeds), run_file(path, net.feeds))
