"""The seeded inputs must be ones that the model can take."""

import numpy as np
import pytest
from support import Onnx, noise, read_graph

import nnferry
from nnferry.options import PixelOptions, ReadOptions
from nnferry.samples.dataset import Dataset
from nnferry.verification.branches import Branches
from nnferry.verification.engines import Evaluator, Subject
from nnferry.verification.search import TrialSearch


@pytest.fixture
def read(tmp_path):
    return lambda m: read_graph(m.save(tmp_path / "m.onnx"), ReadOptions())


@pytest.fixture
def samples(read):
    def make(m):
        graph = read(m)
        return TrialSearch(graph, Subject.named_like(graph, Evaluator(graph)), {}, {}).all(Branches(graph))

    return make


def given_feeds(graph, data):
    (sample,) = Dataset(data, PixelOptions(), "verification").samples(graph.inputs)
    return sample.feeds(graph.inputs)


def shapes(samples, name="x"):
    return [sample.feeds()[name].shape for sample in samples]


def test_every_dynamic_size_differs_between_the_samples_and_from_the_others(samples):
    m = Onnx()
    m.output(m.Conv(m.input("x", noise(1, 3, 8, 8), ["N", 3, "H", "W"]), noise(2, 3, 3, 3)))
    assert shapes(samples(m)) == [(1, 3, 64, 96), (3, 3, 96, 64)]


def test_samples_are_the_same_every_time_but_unlike_each_other(samples):
    m = Onnx()
    m.output(m.Relu(m.input("x", noise(2, 5))))
    (first, second), (again, _) = samples(m), samples(m)
    assert np.array_equal(first.feeds()["x"], again.feeds()["x"])
    assert not np.array_equal(first.feeds()["x"], second.feeds()["x"])


def test_a_size_that_the_weights_dictate_is_found(samples):
    m = Onnx()
    m.output(m.MatMul(m.input("x", noise(1, 4, 257), [None, None, None]), noise(257, 3)))
    first, second, *_ = shapes(samples(m))
    assert first[2] == second[2] == 257
    assert first[0] != second[0] and first[1] != second[1]


def test_the_area_that_a_flattened_image_needs_is_found(samples):
    m = Onnx()
    x = m.input("x", noise(1, 1, 224, 224), ["N", 1, "H", "W"])
    m.output(m.MatMul(m.Flatten(m.MaxPool(x, kernel_shape=[32, 32], strides=[32, 32])), noise(49, 3)))
    assert shapes(samples(m)) == [(1, 1, 224, 224), (3, 1, 224, 224)]


def test_a_signal_is_longer_than_the_window(samples):
    m = Onnx()
    m.output(m.Conv(m.input("x", noise(1, 1, 400), [1, 1, "T"]), noise(2, 1, 400), strides=[160]))
    first, second, *_ = shapes(samples(m))
    assert min(first[2], second[2]) >= 400 and first != second


def test_a_batch_that_the_graph_has_fixed_stays(samples):
    m = Onnx()
    m.output(m.Reshape(m.input("x", noise(1, 6), ["N", 6]), [2, 3]))
    assert shapes(samples(m)) == [(1, 6), (1, 6)]


def test_indices_stay_within_their_tables_and_spread_over_them(samples):
    m = Onnx()
    ids, kinds = (m.input(name, np.zeros((4, 50), np.int64)) for name in ("ids", "kinds"))
    m.output(m.Add(m.Gather(noise(300, 2), ids), m.Gather(noise(2, 2), kinds)))
    for sample in samples(m):
        assert sample.feeds()["ids"].min() >= 0 and 250 < sample.feeds()["ids"].max() < 300
        assert set(sample.feeds()["kinds"].flat) == {0, 1}


def test_a_mask_is_ones_and_then_padding(samples):
    m = Onnx()
    m.output(m.Cast(m.input("attention_mask", np.ones((3, 10), np.int64)), to=1))
    mask = samples(m)[0].feeds()["attention_mask"]
    assert mask[0].all() and not mask[1:, -1].any()
    assert np.array_equal(mask, np.sort(mask)[:, ::-1]) and set(mask.flat) == {0, 1}


def test_lengths_fit_the_sequence(samples):
    m = Onnx()
    x, n = m.input("x", noise(5, 3, 2), ["T", 3, 2]), m.input("n", np.ones(3, np.int32))
    m.output(m.RNN(x, noise(1, 4, 2), noise(1, 4, 4), None, n, hidden_size=4))
    for sample in samples(m):
        steps, lengths = len(sample.feeds()["x"]), sample.feeds()["n"]
        assert lengths[0] == steps and 0 < lengths.min() < steps


@pytest.mark.parametrize(("name", "tested", "expected"), [("sr", None, 16000), ("mode", 44100, 44100)])
def test_a_scalar_takes_the_value_that_the_model_expects(samples, name, tested, expected):
    m = Onnx()
    scalar = m.input(name, np.array(0))
    m.output(m.Cast(m.Equal(scalar, tested) if tested else scalar, to=1))
    assert samples(m)[0].feeds()[name] == expected


def test_a_flag_is_tried_both_ways(samples):
    m = Onnx()
    m.output(m.Where(m.input("flag", np.array(True)), m.input("x", noise(3)), 2.0))
    assert [bool(sample.feeds()["flag"]) for sample in samples(m)] == [True, False]


def test_inputs_that_give_nan_are_replaced(samples):
    m = Onnx()
    m.output(m.Log(m.input("x", noise(20))))
    assert all(sample.feeds()["x"].min() > 0 and not sample.undefined for sample in samples(m))


def test_inputs_that_saturate_are_replaced(samples):
    m = Onnx()
    m.output(m.Sigmoid(m.Mul(m.ReduceSum(m.Abs(m.input("x", noise(4, 100))), [1]), 1.0)))
    assert all(not sample.saturated and np.abs(sample.feeds()["x"]).max() < 0.1 for sample in samples(m))


def test_a_setting_that_scales_noise_is_zero(samples):
    m = Onnx()
    x, scales = m.input("x", noise(4, 4)), m.input("scales", noise(2))
    y = m.Add(m.Mul(x, m.Gather(scales, 1)), m.Mul(m.RandomNormalLike(x), m.Gather(scales, 0)))
    sample = samples(m.output(y))[0]
    assert sample.feeds()["scales"].tolist() == [0, 1] and y not in sample.random


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"y": noise(2, 3)}, "no array for input x; it holds y"),
        ({"x": np.zeros((2, 4), int)}, r"input x is int32\[N, 3\], but its array is \[2, 4\]"),
        ({"x": noise(2, 3)}, "cannot hold its float32 values"),
        ("missing.npz", "cannot read the verification data missing.npz"),
        (__file__, "is not a NumPy file"),
    ],
)
def test_unusable_data_is_refused(read, data, message):
    m = Onnx()
    m.output(m.Neg(m.input("x", np.zeros((2, 3), np.int32), ["N", 3])))
    with pytest.raises(nnferry.Error, match=message):
        given_feeds(read(m), data)


def test_unnamed_data_goes_by_position_and_takes_the_input_type(read, tmp_path):
    m = Onnx()
    m.output(m.Neg(m.input("x", noise(3))))
    np.save(tmp_path / "x.npy", np.arange(3.0))
    feeds = given_feeds(read(m), tmp_path / "x.npy")
    assert feeds["x"].dtype == np.float32 and feeds["x"].tolist() == [0, 1, 2]


def test_a_decoders_mask_covers_its_cache_and_its_new_tokens(samples):
    m = Onnx()
    x, past = m.input("x", noise(1, 2, 3, 4), ["N", 2, "L", 4]), m.input("past", noise(1, 2, 5, 4), ["N", 2, "P", 4])
    present = m.Concat(past, x, axis=2)
    positions = m.Range(0, m.Gather(m.Shape(present), 2), 1)
    m.output(present, m.Gather(m.input("mask", np.ones((1, 8), np.int64), ["N", "T"]), positions, axis=1))
    found = samples(m)
    assert len(found) == 3
    for sample in found:
        assert sample.feeds()["mask"].shape[1] == sample.feeds()["x"].shape[2] + sample.feeds()["past"].shape[2]
