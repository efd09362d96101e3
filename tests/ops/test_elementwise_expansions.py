"""Each elementwise op's expansion agrees with its NumPy reference, on the values where formulas go wrong."""

import itertools

import numpy as np
import pytest

from nnferry.ir import OPS, Builder, Graph, ShapeError, TensorType
from nnferry.ir.builder import evaluate_op
from nnferry.ir.evaluate import evaluate_graph
from nnferry.ops.elementwise import ELEMENTWISE

FLOATS = [0, 1e-6, 0.04, 0.06, 0.5, 0.99, 1, 1.5, 2.5, 7, 40]
VALUES = {
    "float32": [*FLOATS, *(-value for value in FLOATS[1:])],
    "int32": [0, 1, -1, 2, -3, 7, 30, 31, 32, -9, 100_003, 2**31 - 1, -(2**31) + 1],
    "int64": [0, 1, -1, 5, 63, 64, -(2**32), 2**40 + 1],
    "uint8": [0, 1, 2, 7, 8, 128, 255],
    "bool": [False, True],
}
ATTRIBUTES = {
    "clip": {"low": -1.0, "high": 2.0},
    "leaky_relu": {"slope": -0.3},
    "hard_sigmoid": {"alpha": 0.3, "beta": 0.4},
    "elu": {"alpha": 0.7},
}


def _cases():
    for (name, op), dtype in itertools.product(OPS.items(), VALUES):
        if op.axis_rule is ELEMENTWISE and op.expand and op.evaluate and op.arity in (1, 2):
            graph = Graph()
            operands = [graph.add_input(TensorType(np.dtype(dtype), (1,))) for _ in range(op.arity)]
            attrs = op.defaults | ATTRIBUTES.get(name, {})
            try:
                op.type_rule(*operands, **attrs)
            except ShapeError:
                continue
            if (result := op.expand(Builder(graph), *operands, **attrs)) is not None:
                graph.add_output(result)
                yield pytest.param(name, attrs, dtype, graph, id=f"{name}-{dtype}")


@pytest.mark.parametrize(("name", "attrs", "dtype", "graph"), list(_cases()))
def test_expansion_matches_meaning(name, attrs, dtype, graph):
    rows = np.array(list(itertools.product(VALUES[dtype], repeat=len(graph.inputs))), dtype)
    if name in ("floor_div", "mod", "fmod"):  # a float quotient near a whole number may fall on either side
        rows = rows[(rows[:, 1] != 0) & ((rows * 2) % 1 == 0).all(axis=1)]
    if name == "pow":  # what overflows is undefined
        with np.errstate(all="ignore"):
            rows = rows[np.abs(rows[:, 0].astype(float)) ** rows[:, 1] <= np.iinfo(dtype).max]
    (want,), (got,) = evaluate_op(name, list(rows.T), attrs), evaluate_graph(graph, list(rows.T))
    if dtype == "float32":
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=5e-7 if name in ("erf", "gelu") else 1e-12)
    else:
        np.testing.assert_array_equal(got, want)
