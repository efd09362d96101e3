"""Every family of ops gives the evaluator's answer on LiteRT, over types, ranks, attributes and dynamic sizes."""

import pytest
from formats.tflite.writer.litert import check
from formats.tflite.writer.random_nodes import FAMILIES, Case, binary, indexing, movement, reduction, unary, where

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize("family", FAMILIES)
def test_random_node(family, seed):
    case = Case(seed)
    written = check(family(case), case.feeds, case.shapes, tolerance=1e-4)
    written.interpreter().allocate_tensors()  # with the placeholder sizes


@pytest.mark.parametrize("seed", range(100, 110))
@pytest.mark.parametrize("family", [unary, binary, where, reduction, indexing, movement])
def test_random_node_on_empty_tensors(family, seed):
    case = Case(seed, least=0)
    check(family(case), case.feeds, case.shapes, tolerance=1e-4)


@pytest.mark.parametrize("seed", range(50, 60))
@pytest.mark.parametrize("family", FAMILIES)
def test_random_node_for_the_gpu(family, seed):
    case = Case(seed, wide=False)
    check(family(case), case.feeds, case.shapes, tolerance=1e-4, profile="gpu")
