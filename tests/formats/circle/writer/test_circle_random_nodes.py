"""Every family of ops gives the evaluator's answer on onert, over types, ranks, attributes and dynamic sizes."""

import numpy as np
import pytest
from formats.circle.writer.onert_runs import check
from formats.tflite.writer.random_nodes import FAMILIES, Case, binary, formulas, reduction, slices, unary, where

from nnferry.ops.slicing import END

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")


class Bindable(Case):
    """Without what onert cannot bind: uint64, and more than 6 axes."""

    highest_rank = 6

    def shape(self, low=0, least=None):
        return super().shape(low, least)[: self.highest_rank]

    def data(self, shape, dtype="float32"):
        return super().data(shape, "uint32" if dtype == "uint64" else dtype)

    def input(self, shape, dtype="float32", make=None):
        super().input(shape, "uint32" if dtype == "uint64" else dtype, make)


def check_inside_border(case, build):
    """Feed each input as a tensor with one more element on every axis, so that scalars and empty ones get in."""

    def unwrapped(b, x):
        if not case.shapes[x.name]:
            return b.reshape(x, [])
        return b.slice(x, [1] * x.rank, [END] * x.rank, axes=range(x.rank), steps=[1] * x.rank)

    feeds = [{name: np.pad(x, (1, 0)) if x.ndim else x.reshape(1) for name, x in feed.items()} for feed in case.feeds]
    shapes = {
        name: [size if isinstance(size, str) else size + 1 for size in shape] or [1]
        for name, shape in case.shapes.items()
    }
    check(lambda b, *inputs: build(b, *(unwrapped(b, x) for x in inputs)), feeds, shapes, tolerance=1e-4)


def check_as_given(case, build):
    def unwrapped(b, x):
        return x if case.shapes[x.name] else b.reshape(x, [])

    feeds = [{name: np.atleast_1d(x) for name, x in feed.items()} for feed in case.feeds]
    shapes = {name: shape or [1] for name, shape in case.shapes.items()}
    check(lambda b, *inputs: build(b, *(unwrapped(b, x) for x in inputs)), feeds, shapes, tolerance=1e-4)


@pytest.mark.parametrize("seed", range(10, 20))
@pytest.mark.parametrize("family", FAMILIES)
def test_random_node(family, seed):
    case = Bindable(seed)
    case.highest_rank = 4 if family.__name__ in ("movement", "indexing", "products") else 6  # they add axes
    check_as_given(case, family(case))


@pytest.mark.parametrize("seed", range(100, 106))
@pytest.mark.parametrize("family", [unary, binary, where, reduction, slices, formulas])
def test_random_node_on_tensors_that_turn_out_empty(family, seed):
    case = Bindable(seed, least=0)
    case.highest_rank, case.dynamic = 3, 1
    check_inside_border(case, family(case))
