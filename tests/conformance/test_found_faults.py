"""Cases that the random graphs have shown to need care, on every target."""

import numpy as np
import pytest
from support import ALL_TARGETS, GENERAL_TARGETS, check_graph, noise

from nnferry.ops.slicing import END


@pytest.mark.parametrize("target", ALL_TARGETS)
@pytest.mark.parametrize("other_step", [1, -1])
def test_a_step_beyond_int32_takes_one_element(target, other_step):
    def build(b, x):
        starts, ends = [1, 0 if other_step > 0 else -1], [END, END * other_step]
        return b.slice(x, starts, ends, axes=[0, 1], steps=[2**63 - 1, other_step])

    check_graph(build, [{"x": noise(rows, 3)} for rows in (4, 2)], target, shapes={"x": ("n", 3)})


@pytest.mark.parametrize("target", GENERAL_TARGETS)
@pytest.mark.parametrize("op", ["reduce_max", "reduce_min"])
@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.uint16])
def test_the_extreme_of_no_narrow_integers_is_their_own_limit(target, op, dtype):
    def build(b, x, flags):
        chosen = b.gather(x, b.flatten(b.nonzero(flags)), axis=0)
        return b.apply(op, chosen, axes=[0])

    x = np.array([[5, 9], [7, 3]], dtype)
    check_graph(build, [{"x": x, "flags": np.float32([flag, flag])} for flag in (1, 0)], target)
