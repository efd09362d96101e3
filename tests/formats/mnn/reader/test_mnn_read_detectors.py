"""The ends of SSD and of Faster R-CNN's first stage."""

import numpy as np
import pytest
from formats.mnn.reader.mnn_nets import Net, evaluate, read
from support import assert_close, check_file, noise, run_file


def _ssd(**fields):
    net, rng = Net(), np.random.default_rng(0)
    offsets, scores = net.input(noise(1, 30, 4), "NHWC"), net.input(rng.random((1, 30, 4)), "NHWC")
    anchors = net.const(rng.uniform(0.3, 0.7, (30, 4)), "NHWC")
    table = {"maxDetections": 12, "maxClassesPerDetection": 1, "numClasses": 3, "centerSizeEncoding": [10, 9, 5, 4]}
    table |= {"nmsScoreThreshold": 0.5, "iouThreshold": 0.6} | fields
    return net, net.op("DetectionPostProcess", offsets, scores, anchors, count=4, DetectionPostProcessParam=table)


@pytest.mark.parametrize(("threshold", "is_full"), [(0.5, True), (0.95, False)])
def test_detections(tmp_path, threshold, is_full):
    net, outputs = _ssd(nmsScoreThreshold=threshold)
    path = net.save(tmp_path, *outputs)
    want = run_file(path, net.feeds, outputs, is_source=True)
    assert (want[outputs[3]] == 12) == is_full
    check_file(path, net.feeds, want, ["numpy", "tflite"])


def test_a_score_at_the_threshold_is_no_detection(tmp_path):
    net, outputs = _ssd()
    feeds = dict(zip(net.feeds, (noise(1, 30, 4), np.full((1, 30, 4), 0.5, np.float32)), strict=True))
    path = net.save(tmp_path, *outputs)
    assert evaluate(read(path), feeds)[outputs[3]] == run_file(path, feeds, outputs)[outputs[3]] == 0


def test_each_class_can_be_suppressed_alone(tmp_path):
    """The runtime has no kernel for it. With nothing overlapping enough, the best scores of all are left."""
    net, outputs = _ssd(useRegularNMS=True, detectionsPerClass=100, iouThreshold=1.0)
    got = evaluate(read(net.save(tmp_path, *outputs)), net.feeds)
    scores = list(net.feeds.values())[1][0, :, 1:].ravel()
    best = np.argsort(-scores)[:12]
    assert_close(got[outputs[2]][0], scores[best])
    assert got[outputs[1]][0].tolist() == (best % 3).tolist()


@pytest.mark.parametrize(
    ("fields", "dynamic"),
    [({"preNmsTopN": 20}, False), ({"preNmsTopN": 6000, "minSize": 30}, True), ({"afterNmsTopN": 3}, False)],
)
def test_proposals(tmp_path, fields, dynamic):
    net = Net()
    scores, offsets = (
        net.input(x, "NC4HW4", [1, x.shape[1], -1, -1] if dynamic else None)
        for x in (noise(1, 12, 4, 5), noise(1, 24, 4, 5) / 4)
    )
    table = {"featStride": 16, "baseSize": 16, "afterNmsTopN": 40, "nmsThreshold": 0.4, "minSize": 4} | fields
    table |= {"ratios": {"float32s": [0.5, 1, 2]}, "scales": {"float32s": [1.5, 3]}}
    outputs = net.op("Proposal", scores, offsets, net.input([[60, 75, 0.9]], "NC4HW4"), count=2, Proposal=table)
    path = net.save(tmp_path, *outputs)
    want = run_file(path, net.feeds, outputs)
    assert want[outputs[0]][2].any()
    check_file(path, net.feeds, want, ["numpy", "tflite"])
