import numpy as np
from support import check_graph

from nnferry.ir import Builder, Graph, constant
from nnferry.ops.slicing import pad_or_crop


def test_a_crop_may_reach_into_the_other_ends_padding():
    x = np.array([1, 2, 3], np.float32)
    assert pad_or_crop(Builder(Graph()), constant(x), [-4, 2], 9).elements() == [9]
    check_graph(lambda b, x: pad_or_crop(b, x, [-4, 2], 9), {"x": x})
