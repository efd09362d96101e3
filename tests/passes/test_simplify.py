import numpy as np
from support import assert_close, build_graph, noise, op_names

from nnferry.backend.retype import retype
from nnferry.ir import FLOAT16, FLOAT32, INT32, INT64
from nnferry.ir.evaluate import evaluate_graph
from nnferry.ops.control import branch, loop
from nnferry.passes.optimize import optimize
from nnferry.passes.simplify import simplify

X = noise(2, 3, 4)


def after(transform, build, shape=X.shape, x=X):
    graph = build_graph(build, {"x": x}, {"x": shape})
    before = evaluate_graph(graph, [x])
    transform(graph)
    for got, want in zip(evaluate_graph(graph, [x]), before, strict=True):
        assert_close(got, want)
    return graph


def test_equal_nodes_are_shared_and_dead_ones_removed():
    def build(b, x):
        b.exp(x)
        return b.sub(b.mul(b.tanh(x), 2), b.mul(b.tanh(x), 3))

    assert op_names(after(simplify, build)) == ["tanh", "mul", "mul", "sub"]


def test_two_random_draws_stay_two():
    graph = build_graph(lambda b, x: b.sub(b.random_uniform([4]), b.random_uniform([4])), {"x": X})
    simplify(graph)
    assert op_names(graph) == ["random_uniform", "random_uniform", "sub"]


def test_a_computed_shape_with_one_dynamic_size_becomes_a_constant():
    def build(b, x):
        return b.reshape(
            x, [b.gather(b.shape(x), 0, axis=0), b.reduce_prod(b.gather(b.shape(x), [1, 2], axis=0), axes=[0])]
        )

    graph = after(simplify, build, ("N", 3, 4))
    assert op_names(graph) == ["reshape"]
    assert next(iter(graph)).inputs[1].elements() == [-1, 12]


def test_sizes_are_read_from_the_inputs_not_from_inner_tensors():
    def build(b, x):
        y = b.exp(x)
        return b.reshape(y, [b.gather(b.shape(y), [0, 1], axis=0), 2, 2])

    graph = after(optimize, build, ("N", "T", 4))
    assert [node.inputs[0].name for node in graph if node.op == "shape"] == ["x"]


def test_a_lossy_cast_is_not_cancelled():
    assert op_names(after(simplify, lambda b, x: b.cast(b.cast(x, dtype=INT32), dtype=FLOAT32))) == ["cast", "cast"]
    ids = np.arange(4, dtype=np.int32)
    assert op_names(after(simplify, lambda b, x: b.cast(b.cast(x, dtype=INT64), dtype=INT32), (4,), ids)) == []


def test_a_loop_sheds_unchanging_and_unused_variables():
    def build(b, x):
        def body(b, carried):
            count, total, step, unused = carried
            return b.less(count, 2), [b.add(count, 1), b.add(total, step), step, b.exp(unused)]

        return loop(b, True, [0, x, noise(4), x], body)[1]

    (node,) = after(simplify, build)
    assert len(node.outputs) == 2
    assert op_names(node.attrs["body"]) == ["less", "add", "add"]


def test_a_branch_sheds_unused_results():
    def build(b, x):
        positive = b.greater(b.reduce_sum(x, axes=[0, 1, 2]), 0)
        return branch(b, positive, lambda b: [b.exp(x), b.sin(x)], lambda b: [b.neg(x), b.cos(x)])[1]

    node = list(after(simplify, build))[-1]
    assert [op_names(graph) for graph in node.subgraphs] == [["sin"], ["cos"]]


def test_retyping_can_keep_the_interface():
    def widen(graph):
        assert retype(graph, {FLOAT16: FLOAT32}, keep_interface=True)

    graph = after(widen, lambda b, x: b.add(x, 1.5), x=X.astype(np.float16))
    assert [(node.op, node.output.dtype) for node in graph] == [("cast", FLOAT32), ("add", FLOAT32), ("cast", FLOAT16)]
