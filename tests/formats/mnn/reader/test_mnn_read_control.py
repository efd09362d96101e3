"""Branches, both forms of loop, and tensor arrays."""

import numpy as np
import pytest
from formats.mnn.reader.mnn_nets import Net, read
from support import check_file, noise, run_file

import nnferry


def _names(*lists):
    return [{"data": names} for names in lists]


def test_if_passes_values_by_name(tmp_path):
    net = Net()
    flag, x = net.input(1), net.input(noise(2, 3))
    for name, operation in (("then", "ADD"), ("else", "MUL")):
        inner = Net(name)
        given = inner.input(noise(2, 3), name=f"{name}_x")
        inner.op("Identity", inner.binary(operation, given, 3.0), into=[f"{name}_y"])
        net.add_subgraph(name, inner, [f"{name}_y"])
    table = {"then_graph": "then", "else_graph": "else", "aliases_inputs": _names([], ["then_x", "else_x"])}
    y = net.op("If", flag, x, IfParam=table | {"aliases_outputs": _names(["then_y", "else_y"])})
    net.check(tmp_path, y, feeds=[{**net.feeds, flag: np.int32(0)}])


@pytest.mark.parametrize("state", [noise(2, 3), noise(1, 3), np.float32(0)], ids=["settled", "broadcast", "scalar"])
def test_counted_loop(tmp_path, state):
    net, body = Net(), Net("body")
    index, _, rows, total = body.input(0), body.input(1), body.input(noise(4, 2, 3)), body.input(noise(2, 3))
    summed = body.binary("ADD", body.op("GatherV2", rows, index), total)
    net.add_subgraph("body", body, [body.const(1), rows, summed, body.op("TanH", summed)])
    x = net.input(noise(4, 2, 3))
    _, last, stacked = net.op("While", 4, 1, x, state, count=3, WhileParam={"body_graph": "body"})
    graph = net.check(tmp_path, last, stacked, tolerance=1e-3)
    assert [value.shape for value in graph.outputs] == [(2, 3), (4, 2, 3)]


def test_loop_by_name_with_tensor_arrays(tmp_path):
    net, test, body, array = Net(), Net("test"), Net("body"), {"TensorArray": {"identical_element_shapes": True}}
    net.add_subgraph("test", test, [test.binary("LESS", test.input(0, name="i"), 4)])
    i, source, result = body.input(0, name="i"), body.input(0.0, name="source"), body.input(0.0, name="result")
    squared = body.op("UnaryOp", body.op("TensorArrayRead", source, i, source, **array), UnaryOp={"opType": "SQUARE"})
    written, after = body.op("TensorArrayWrite", result, i, squared, result, **array), body.binary("ADD", i, 1)
    net.add_subgraph("body", body, [after, written])

    x, order = net.input(noise(4, 3)), [0, 1, 2, 3]
    handle, blank = net.op("TensorArray", 4, count=2, **array)
    filled = net.op("TensorArrayScatter", handle, order, x, blank, **array)
    table = {"cond_graph": "test", "body_graph": "body", "aliases_outputs": [written]}
    table |= {"aliases_inputs": _names(["i"], ["source"], ["result"])}
    table |= {"aliases_updates": _names([after, "i"], [written, "result"])}
    collected = net.op("While", 0, filled, net.op("TensorArray", 4, count=2, **array)[1], WhileParam=table)
    y = net.op("TensorArrayGather", handle, order, collected, TensorArray={"element_shape": [3]})
    path = net.save(tmp_path, y)
    check_file(path, net.feeds, run_file(path, net.feeds))


def test_uneven_elements_at_a_computed_index_are_refused(tmp_path):
    net, hints = Net(), {"TensorArray": {"identical_element_shapes": False}}
    handle, array = net.op("TensorArray", 2, count=2, **hints)
    for index, length in enumerate((3, 1)):
        array = net.op("TensorArrayWrite", handle, index, net.input(noise(length)), array, **hints)
    y = net.op("TensorArrayRead", handle, net.input(1), array, **hints)
    with pytest.raises(nnferry.Error, match="may differ in shape"):
        read(net.save(tmp_path, y))


def test_a_subgraph_that_calls_itself_is_refused(tmp_path):
    net, body = Net(), Net("body")
    passed = [body.input(1), body.input(1), body.input(0.0)]
    net.add_subgraph("body", body, [passed[1], body.op("While", *passed, WhileParam={"body_graph": "body"})])
    y = net.op("While", 2, 1, net.input(0.0), WhileParam={"body_graph": "body"})
    with pytest.raises(nnferry.Error, match="calls itself"):
        read(net.save(tmp_path, y))
