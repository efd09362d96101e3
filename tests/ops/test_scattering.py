import numpy as np
import pytest
from ops.against_numpy import check, expanded, integers
from support import build_graph, noise

from nnferry.backend.legalize import expand
from nnferry.ir import constant
from nnferry.ops.scattering import REDUCTIONS
from nnferry.passes.rewrite import rewrite

COMBINE = {"none": lambda old, new: new, "add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def scatter_nd(x, indices, updates, reduction):
    x = x.copy()
    for place in np.ndindex(indices.shape[:-1]):
        x[tuple(indices[place])] = COMBINE[reduction](x[tuple(indices[place])], updates[place])
    return x


def case(rows, count, dtype=np.float32):
    data = [(noise(size, 2, seed=seed) + 0.5).astype(dtype) for seed, size in enumerate((rows, count))]
    return data[0], integers(rows, count, 1), data[1]


def without_scatters(b):
    rewrite(b.graph, lambda b, node: expand(b, node) if node.op in ("scatter_nd", "top_k") else None)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize(("rows", "count", "dtype"), [(5, 7, np.int32), (5, 7, bool), (300, 400, np.float32)])
def test_duplicate_rows(reduction, rows, count, dtype):
    check(
        lambda b, *operands: b.scatter_nd(*operands, reduction=reduction),
        lambda *arrays: scatter_nd(*arrays, reduction),
        case(rows, count, dtype),
    )


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_dynamic_sizes_and_no_updates(reduction):
    check(
        lambda b, *operands: b.scatter_nd(*operands, reduction=reduction),
        lambda *arrays: scatter_nd(*arrays, reduction),
        *[case(*sizes) for sizes in ((9, 20), (1, 3), (30, 1), (4, 0))],
        shapes=[("N", 2), ("M", 1), ("M", 2)],
    )


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("shapes", [(), [("N", 2), ("M", 1), ("M", 2)]], ids=["static", "dynamic"])
def test_with_neither_scatter_nor_sort(reduction, shapes):
    def build(b, *operands):
        result = b.identity(b.scatter_nd(*operands, reduction=reduction))
        b.graph.add_output(result)
        without_scatters(b)
        b.graph.sink.set_inputs([])
        b.graph.output_names.clear()
        return result

    graph = check(
        build, lambda *arrays: scatter_nd(*arrays, reduction), case(300, 400), shapes=shapes, targets=["onnx"]
    )
    assert not {"scatter_nd", "top_k"} & {node.op for node in graph.all_nodes()}


@pytest.mark.parametrize("reduction", ["none", "add", "max"])
def test_memory_stays_linear(reduction):
    feeds = dict(zip("xiu", case(20_000, 30_000), strict=True))
    graph = build_graph(lambda b, *operands: b.scatter_nd(*operands, reduction=reduction), feeds)
    rewrite(graph, lambda b, node: expand(b, node) if node.op in ("scatter_nd", "top_k") else None)
    assert max(node.output.size for node in graph.all_nodes()) <= 100_000


@pytest.mark.parametrize("reduction", ["none", "mul"])
@pytest.mark.parametrize("depth", [0, 2, 3])
def test_constant_index_tuples(reduction, depth):
    indices = integers(3, 2, 4, depth, dtype=np.int64)
    check(
        lambda b, x, updates: b.scatter_nd(x, constant(indices), updates, reduction=reduction),
        lambda x, updates: scatter_nd(x, indices, updates, reduction),
        (noise(3, 4, 5), noise(2, 4, *(3, 4, 5)[depth:])),
    )


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("axis", [0, 2])
def test_elements(reduction, axis):
    def reference(x, indices, updates):
        tuples = np.stack([indices if a == axis else c for a, c in enumerate(np.indices(indices.shape))], -1)
        return [scatter_nd(x, tuples, updates, reduction)] * 2

    def build(b, *operands):
        attrs = {"axis": axis, "reduction": reduction}
        return b.scatter_elements(*operands, **attrs), expanded(b, "scatter_elements", *operands, **attrs)

    check(build, reference, (noise(4, 3, 5), integers(3, 4, 2, 4), noise(4, 2, 4)))
