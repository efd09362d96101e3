import numpy as np
from support import check_graph

from nnferry.ir import Builder, Graph, constant
from nnferry.ops.slicing import pad_or_crop, slice_axis


def test_a_huge_step_on_a_dynamic_axis_takes_one_element():
    def build(b, x):
        first = slice_axis(b, x, 0, 1, step=2**63 - 1)
        return first, b.broadcast_to(7.0, [first.shape[0], 2])

    check_graph(build, {"x": np.arange(4, dtype=np.float32)}, shapes={"x": ("N",)})


def test_a_crop_may_reach_into_the_other_ends_padding():
    x = np.array([1, 2, 3], np.float32)
    assert pad_or_crop(Builder(Graph()), constant(x), [-4, 2], 9).elements() == [9]
    check_graph(lambda b, x: pad_or_crop(b, x, [-4, 2], 9), {"x": x})
