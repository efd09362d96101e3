import io

import numpy as np
import pytest
from support import build_graph, noise, op_names

import nnferry
from nnferry.ir import FLOAT32, Builder, Graph, Weights, constant
from nnferry.ir.evaluate import evaluate_graph
from nnferry.ir.text import format_graph
from nnferry.ops.control import loop

X = noise(2, 3)


def test_text_form():
    graph = build_graph(lambda b, x: b.leaky_relu(b.add(x, 1), slope=0.5), {"x": X}, {"x": ("N", 3)})
    assert format_graph(graph).splitlines() == [
        "graph(%x: float32[N, 3]):",
        "  %0: float32[N, 3] = add(%x, 1.0)",
        "  %1: float32[N, 3] = leaky_relu(%0, slope=0.5)",
        "  return y0=%1",
    ]


def test_a_shape_error_names_the_node_and_both_sizes():
    with pytest.raises(nnferry.Error, match=r"test: .* 3 and 5"):
        build_graph(lambda b, x: b.matmul(x, noise(5, 2)), {"x": X})


def test_large_weights_are_transformed_only_when_written():
    data, loads = noise(1024, 700), []
    weights = constant(Weights(data.shape, FLOAT32, lambda: loads.append(1) or data))
    b = Builder(Graph())
    result = b.mul(b.transpose(weights, perm=(1, 0)), 2)
    assert result.is_constant
    assert not loads
    file = io.BytesIO()
    result.weights.write_to(file)
    assert file.getvalue() == (data.T * 2).tobytes()


def test_shared_weights_stay_shared_when_transformed_alike():
    weights, b = constant(noise(40, 40)), Builder(Graph())
    assert b.transpose(weights, perm=(1, 0)) is b.transpose(weights, perm=(1, 0))


def test_folding_does_not_swell_a_file():
    graph = build_graph(lambda b, x: b.broadcast_to(1.0, [2048, 2048]), {"x": X})
    assert op_names(graph) == ["broadcast_to"]


def test_shape_arithmetic_resolves_beside_dynamic_sizes():
    graph = build_graph(lambda b, x: b.mul(b.gather(b.shape(x), 1, axis=0), 2), {"x": X}, {"x": ("N", 3)})
    assert graph.outputs[0].scalar() == 6


def test_a_dynamic_operand_may_broadcast_to_a_small_static_result():
    graph = build_graph(lambda b, x: b.where(b.greater(x, 0), noise(2, 3), 1.0), {"x": X}, {"x": ("N", "M")})
    assert graph.outputs[0].shape == (2, 3)


def test_a_growing_loop_variable_gets_a_dynamic_size():
    def build(b, x):
        def body(b, carried):
            return b.less(carried[0].shape[0], 5), [b.concat(carried[0], x, axis=0)]

        return loop(b, True, [x], body)

    graph = build_graph(build, {"x": X})
    assert not graph.outputs[0].type.is_static
    np.testing.assert_array_equal(evaluate_graph(graph, [X])[0], np.tile(X, (4, 1)))
