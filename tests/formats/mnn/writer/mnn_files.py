"""Write a built graph as MNN, and look inside the file."""

import numpy as np
from support import build_graph, check_graph, run_file, write_graph

from nnferry.formats.mnn.schema import SCHEMA
from nnferry.ir.evaluate import evaluate_graph
from nnferry.options import WriteOptions
from nnferry.wire.flat_reader import read_root


def check(build, *arrays, shapes=None, tolerance=1e-3, **options):
    """Inputs are x0, x1, ... Gives the lowered graph."""
    feed = {f"x{index}": array for index, array in enumerate(arrays)}
    return check_graph(build, feed, "mnn", shapes=shapes, tolerance=tolerance, **options)["mnn"]


def write(path, build, feed, shapes=None, **options):
    graph = build_graph(build, feed, shapes)
    write_graph(graph, path, WriteOptions(**options))
    return graph


def check_each_element(path, build, *arrays, absolute=0.0):
    """Stricter than `check`: a small element must be right beside a large one."""
    feed = {f"x{index}": array for index, array in enumerate(arrays)}
    write(path, build, feed)
    (want,) = evaluate_graph(build_graph(build, feed), arrays)
    np.testing.assert_allclose(run_file(path, feed)["y0"], want, rtol=2e-5, atol=absolute)


def read_net(path):
    return read_root(SCHEMA, memoryview(path.read_bytes()))


def operators(path):
    return [str(op.type) for op in read_net(path).oplists if op.type not in ("Input", "Const")]


def conv(b, x, weight, bias=None, groups=1):
    count = x.rank - 2
    pads = [size // 2 for size in weight.shape[2:]] * 2
    return b.conv(x, weight, bias, strides=[1] * count, dilations=[1] * count, pads=pads, groups=groups)
