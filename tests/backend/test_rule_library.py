"""The shared rules alone fit a graph to a runtime with four axes and nothing but floats."""

import numpy as np
import pytest
from support import assert_close, build_graph, noise, op_names

from nnferry.backend.rules.dtype import widen
from nnferry.backend.rules.empty import EMPTY_TENSORS
from nnferry.backend.rules.rank import limit_rank
from nnferry.backend.target import data_type
from nnferry.ir import BOOL, FLOAT32, INT8, INT32
from nnferry.ir.check import check
from nnferry.ir.evaluate import evaluate_graph
from nnferry.ops import RESHAPES
from nnferry.passes.rewrite import rewrite


def rewritten(build, rules, *arrays):
    feed = {f"x{index}": array for index, array in enumerate(arrays)}
    graph = build_graph(build, feed)
    (want,) = evaluate_graph(graph, arrays)
    rewrite(graph, rules)
    check(graph)
    (got,) = evaluate_graph(graph, arrays)
    assert got.dtype == want.dtype
    assert_close(got, want, 1e-6)
    return graph


@pytest.mark.parametrize(
    "build",
    [
        lambda b, x: b.add(x, noise(2, 1, 2, 1, 2, 1)),
        lambda b, x: b.transpose(x, perm=(5, 3, 1, 4, 2, 0)),
        lambda b, x: b.reduce_sum(x, axes=[0, 2, 4]),
        lambda b, x: b.softmax(x, axis=2),
        lambda b, x: b.pad(x, [1, 0, 1, 0, 1, 0] * 2),
        lambda b, x: b.slice(x, [1] * 3, [3] * 3, axes=[1, 3, 5], steps=[1] * 3),
        lambda b, x: b.gather(x, [1, 0], axis=3),
        lambda b, x: b.matmul(x, x, transpose_y=True),
    ],
)
def test_only_reshapes_keep_more_axes_than_the_limit(build):
    graph = rewritten(build, limit_rank(lambda node: 4), noise(2, 3, 2, 3, 2, 3))
    computing = [node for node in graph if node.op not in (*RESHAPES, "broadcast_to")]
    assert max(value.rank for node in computing for value in (*node.operands, *node.outputs)) <= 4


def test_integers_and_booleans_can_be_moved_as_floats():
    def build(b, x):
        return b.transpose(b.greater(b.concat(x, x, axis=0), 2), perm=(1, 0))

    graph = rewritten(build, widen({INT32: FLOAT32, BOOL: FLOAT32}), np.arange(6, dtype=INT32).reshape(2, 3))
    assert {data_type(node) for node in graph if node.op != "cast"} == {FLOAT32}


def test_widening_keeps_to_the_named_ops_and_spares_exempt_nodes():
    rules = widen({INT8: INT32}, "add", "mul", unless=lambda node: node.op == "mul")
    graph = rewritten(lambda b, x: b.neg(b.mul(b.add(x, x), x)), rules, np.int8([100, -3]))
    assert {node.op: data_type(node) for node in graph if node.op != "cast"} == {"add": INT32, "mul": INT8, "neg": INT8}


@pytest.mark.parametrize(
    "build",
    [
        lambda b, x, empty: b.add(x, b.reduce_max(empty, axes=[0])),
        lambda b, x, empty: b.neg(b.concat(x, b.tanh(empty), axis=0)),
        lambda b, x, empty: b.matmul(empty, empty, transpose_x=True),
        lambda b, x, empty: b.pad(empty, [1, 0, 1, 0], 7.0),
    ],
)
def test_no_node_reads_an_empty_tensor(build):
    graph = rewritten(build, EMPTY_TENSORS, noise(2, 3), noise(0, 3))
    assert not [node for node in graph if any(0 in value.shape for value in node.operands)], op_names(graph)
