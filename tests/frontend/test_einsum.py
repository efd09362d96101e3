import numpy as np
import pytest
from ops.against_numpy import check
from support import build_graph, noise, op_names

from nnferry.errors import Error
from nnferry.frontend.composites.einsum import einsum
from nnferry.ir import constant
from nnferry.passes.optimize import optimize


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk", [(3, 4), (4, 5)]),
        ("ji, kj -> ki", [(4, 3), (5, 4)]),
        ("Ba", [(3, 4)]),
        ("...ii->...i", [(3, 4, 4)]),
        ("iji", [(3, 4, 3)]),
        ("iii->i", [(3, 3, 3)]),
        ("i,i", [(3,), (3,)]),
        ("i,j->ji", [(3,), (4,)]),
        (",i", [(), (4,)]),
        ("bhqd,bhkd->bhkq", [(2, 3, 4, 5), (1, 3, 6, 5)]),
        ("ab,bc,cd->da", [(3, 4), (4, 5), (5, 2)]),
        ("...j,...j->...", [(3, 4, 5), (4, 5)]),
        ("abc,cbd->d", [(2, 3, 4), (4, 1, 5)]),
    ],
)
def test_einsum_agrees_with_numpy(equation, shapes, dynamic):
    declared = [[f"n{size}" if dynamic and size > 2 else size for size in shape] for shape in shapes]
    arrays = [noise(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    check(lambda b, *xs: einsum(b, equation, xs), lambda *xs: np.einsum(equation, *xs), arrays, shapes=declared)


@pytest.mark.parametrize(("equation", "weight_first"), [("bsd,de->bse", False), ("ed,bsd->bse", True)])
def test_a_constant_operand_becomes_a_linear(equation, weight_first):
    def build(b, x):
        return einsum(b, equation, [x, constant(noise(4, 4))][:: -1 if weight_first else 1])

    graph = build_graph(build, {"x": noise(2, 3, 4)})
    optimize(graph)
    assert op_names(graph) == ["linear"]


def test_attention_scores_need_no_transpose():
    graph = build_graph(lambda b, *xs: einsum(b, "bqd,bkd->bkq", xs), {"q": noise(2, 3, 4), "k": noise(2, 5, 4)})
    assert op_names(graph) == ["matmul"]


@pytest.mark.parametrize("equation", ["ij", "ij,jk->ii", "ij,jk->z", "i,jk", "i.j,jk", "ij,kj", "ii,jk"])
def test_a_bad_equation_is_refused(equation):
    with pytest.raises(Error, match=r"equation|labelled"):
        build_graph(lambda b, *xs: einsum(b, equation, xs), {"x": noise(3, 4), "y": noise(4, 5)})
