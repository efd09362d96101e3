import numpy as np
import pytest
from ops.against_numpy import check
from support import build_graph, noise, op_names

from nnferry.ir import INT32
from nnferry.ops.loops import scan
from nnferry.ops.slicing import slice_axis


def doubled(b, x, trips, **options):
    (last,), (rows,) = scan(b, trips, [x], lambda b, i, carried: (None, [b.mul(carried[0], 2)], carried), **options)
    return last, rows


def doubled_by_numpy(x, trips):
    trips = max(int(trips), 0)
    return x * 2**trips, np.array([x * 2**step for step in range(trips)], x.dtype).reshape(trips, *x.shape)


@pytest.mark.parametrize("trips", [0, 1, 2, 5])
def test_a_fixed_count_gives_static_shapes(trips):
    graph = check(lambda b, x: doubled(b, x, trips), lambda x: doubled_by_numpy(x, trips), [noise(2, 3)])
    assert graph.outputs[1].shape == (trips, 2, 3)
    assert ("while" in op_names(graph)) == (trips > 1)


def test_a_count_that_is_data_may_be_zero_or_negative():
    cases = [(noise(rows, 3), np.int32(trips)) for rows, trips in ((2, 3), (4, 0), (1, 1), (2, -2))]
    check(doubled, doubled_by_numpy, *cases, shapes=[("N", 3)])


def test_a_symbolic_count_is_kept_in_the_shape():
    graph = check(
        lambda b, x: doubled(b, x, x.shape[0]),
        lambda x: doubled_by_numpy(x, len(x)),
        [noise(2, 3)],
        [noise(4, 3)],
        shapes=[("N", 3)],
    )
    assert graph.outputs[1].shape == (graph.inputs[0].shape[0], *graph.inputs[0].shape)


@pytest.mark.parametrize("trips", [None, 2**63 - 1, 4])
def test_a_condition_ends_the_loop(trips):
    def build(b, x):
        def body(b, index, carried):
            tripled = b.mul(carried[0], 3)
            return b.less(tripled, 100), [tripled], [b.cast(index, dtype=INT32)]

        (last,), (indices,) = scan(b, trips, [x], body, condition=b.less(x, 100))
        return last, indices

    def reference(x):
        count = 0
        while x < 100 and count != trips:
            x, count = x * 3, count + 1
        return x, np.arange(count)

    check(build, reference, *[[np.float32(start)] for start in (0.5, 50, 200)])


def test_results_whose_size_only_the_body_knows():
    def build(b, x, end):
        return scan(b, 3, [], lambda b, index, _: (None, [], [slice_axis(b, b.gather(x, index, axis=0), 0, 0, end)]))[1]

    check(build, lambda x, end: x[:, :end], (noise(3, 5, 2), np.int32(2)), (noise(3, 5, 2), np.int32(4)))


def test_nested_scans_read_outer_values():
    def build(b, x):
        def row(b, i, _):
            line = b.gather(x, i, axis=0)
            return None, [], scan(b, x.shape[1], [], lambda b, j, _: (None, [], [b.neg(b.gather(line, j, axis=0))]))[1]

        return scan(b, x.shape[0], [], row)[1]

    check(build, np.negative, [noise(2, 3)], [noise(4, 2)], shapes=[("N", "M")])


def test_abandoned_builds_leave_no_users_behind():
    def build(b, x):
        return scan(b, 3, [], lambda b, index, _: (None, [], [b.exp(x)]))[1]

    graph = build_graph(build, {"x": noise(2)})
    assert [user.op for user in graph.inputs[0].users] == ["while"]
