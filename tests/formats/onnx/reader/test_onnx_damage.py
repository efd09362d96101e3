"""A damaged model ends in an nnferry error that says what is wrong."""

import contextlib
import random

import numpy as np
import pytest
from formats.onnx.reader.onnx_checks import assert_refused
from onnx import AttributeProto, TensorProto
from support import Onnx, noise

import nnferry
from nnferry.errors import InvalidModelError
from nnferry.formats.onnx.reader import read
from nnferry.options import ReadOptions


def small_network():
    m = Onnx()
    x = m.input("x", noise(1, 2, 6, 6), shape=["N", 2, 6, 6])
    y = m.LeakyRelu(m.Conv(x, noise(2, 2, 1, 1), strides=[1, 1], pads=[1] * 4, name="conv"), alpha=0.1, name="act")
    y = m.Resize(m.MaxPool(y, kernel_shape=[2, 2], strides=[2, 2]), None, [1.0, 1.0, 2.0, 2.0], mode="linear")
    y = m.Reshape(y, m.Concat(m.Slice(m.Shape(y), [0], [2]), [-1], axis=0))
    y = m.GRU(m.Transpose(m.Gather(y, [0, -1], axis=2), perm=[1, 0, 2]), noise(1, 3, 2), noise(1, 3, 1), hidden_size=1)
    body = m.subgraph()
    body.input("i", np.int64(0))
    body.output(body.Not(body.input("go", True)), body.Softmax(body.Add(body.input("sum", noise(2, 1, 1, 1)), y)))
    return m.output(m.Loop(3, True, y, body=body)).model()


def attribute(node, name):
    return next(item for item in node.attribute if item.name == name)


DAMAGE = {
    "cycle through": lambda conv, act: conv.input.__setitem__(0, act.output[0]),
    r"act \(LeakyRelu\) uses the tensor ghost": lambda conv, act: act.input.__setitem__(0, "ghost"),
    "defined twice": lambda conv, act: act.output.append(conv.output[0]),
    r"conv \(Conv\): its input weight is missing": lambda conv, act: conv.input.pop(),
    "takes at most 1": lambda conv, act: act.input.append("x"),
    "does not hold the kind": lambda conv, act: setattr(attribute(act, "alpha"), "type", AttributeProto.INT),
    "strides is of the wrong kind": lambda conv, act: attribute(conv, "strides").CopyFrom(
        AttributeProto(name="strides", type=AttributeProto.INT, i=1)
    ),
    "two attributes named alpha": lambda conv, act: act.attribute.append(act.attribute[0]),
    "2 positive strides": lambda conv, act: attribute(conv, "strides").ints.__setitem__(0, 0),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_the_fault_is_named(message):
    model = small_network()
    DAMAGE[message](*model.graph.node[:2])
    assert_refused(model, message, InvalidModelError)


def test_opsets_that_are_missing_or_too_new():
    model = small_network()
    model.opset_import[0].version = 99
    assert_refused(model, "opset 99 is newer")
    model.ClearField("opset_import")
    assert_refused(model, "names no opset")


def test_an_input_of_strings():
    model = small_network()
    model.graph.input[0].type.tensor_type.elem_type = TensorProto.STRING
    assert_refused(model, "input x: string tensors")


def test_changed_bytes_are_read_or_refused(tmp_path):
    original, rng, accepted = small_network().SerializeToString(), random.Random(0), 0
    for index in range(1500):
        data, path = bytearray(original), tmp_path / f"{index}.onnx"
        data[rng.randrange(len(data))] = rng.choice([0, 1, 2, 3, 7, 127, rng.randrange(256)])
        path.write_bytes(data)
        with contextlib.suppress(nnferry.Error):
            read(path, ReadOptions())
            accepted += 1
    assert 50 < accepted < 1000
