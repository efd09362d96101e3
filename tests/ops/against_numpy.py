"""Compare built graphs, on our evaluator and on the real runtimes, with an independent answer."""

import tempfile
from pathlib import Path

import numpy as np
from support import TARGETS, assert_close, build_graph, load_file, write_graph

from nnferry.ir import OPS
from nnferry.ir.evaluate import evaluate_graph
from nnferry.options import WriteOptions


def check(build, reference, *cases, shapes=(), targets=TARGETS, tolerance=1e-4):
    """Each case is a tuple of arrays for `build(b, *values)` and `reference(*arrays)`. `shapes` go by position."""
    feeds = [{f"x{index}": np.asarray(array) for index, array in enumerate(case)} for case in cases]
    shapes = {f"x{index}": shape for index, shape in enumerate(shapes) if shape is not None}
    expected = [_named(reference(*feed.values())) for feed in feeds]
    graph = build_graph(build, feeds, shapes)
    for feed, want in zip(feeds, expected, strict=True):
        assert_close(_named(evaluate_graph(graph, list(feed.values()))), want, tolerance, "numpy")
    with tempfile.TemporaryDirectory() as folder:
        for target in targets:
            path = Path(folder, f"model.{target}")
            write_graph(build_graph(build, feeds, shapes), path, WriteOptions())
            run = load_file(path, feeds[0], expected[0])
            for feed, want in zip(feeds, expected, strict=True):
                assert_close(run(feed), want, tolerance, target)
    return graph


def expanded(b, op, *operands, **attrs):
    """An op's expansion, even for a target that has the kernel."""
    return OPS[op].expand(b, *operands, **attrs)


def integers(high, *shape, seed=0, dtype=np.int32):
    return np.random.default_rng([seed, *shape]).integers(0, high, shape).astype(dtype)


def _named(results):
    results = results if isinstance(results, list | tuple) else [results]
    return {f"y{index}": result for index, result in enumerate(results)}
