"""Every family of random graphs gives the evaluator's answer on every target, over types, ranks and dynamic sizes.

To search further, set CONFORMANCE_SEEDS to a larger number of seeds for each family and target.
"""

import itertools
import os

import pytest
from conformance import arithmetic, graphs, layers, limits, movement  # noqa: F401  (most only fill FAMILIES)
from conformance.case import FAMILIES, Case
from conformance.runtimes import RUNTIMES, is_expected
from support import build_graph

from nnferry.errors import UnsupportedError
from nnferry.ir import ShapeError, Value
from nnferry.ops.control import branch

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")

SEEDS = range(int(os.environ.get("CONFORMANCE_SEEDS", 3)))
MAY_BE_EMPTY = ["unary", "binary", "where", "reduction", "indexing", "movement", "slices", "formulas"]

WITH_EMPTY_TENSORS = [target for target, runtime in RUNTIMES.items() if runtime.has_empty_tensors]

# Later seeds, each of which reaches lines of a writer that the first few miss.
RARE = {
    "circle": (
        ("cast", 3), ("products", 3),
    ),
    "mnn": (
        ("activation", 9), ("activation", 31), ("between_convolutions", 17), ("between_convolutions", 21),
        ("chains", 19), ("convolutions", 21), ("convolutions", 34), ("grid_samples", 12), ("image_resizes", 21),
        ("matrix_products", 26), ("pools", 10), ("pools", 14), ("recurrences", 3), ("recurrences", 5),
        ("recurrences", 20), ("roi_aligns", 31), ("scatters", 13), ("transposes_between_convolutions", 5),
    ),
    "onnx": (
        ("binary", 16), ("chains", 27), ("convolutions", 18), ("image_norms", 26), ("integer_pairs", 22),
        ("movement", 11), ("pads", 25), ("pools", 8), ("pools", 24), ("pools", 25), ("scaled_resizes", 6),
        ("scaled_resizes", 15), ("scaled_resizes", 20),
    ),
    "tflite": (
        ("along_axis", 25), ("binary", 9), ("cast", 34), ("pools", 9), ("pools", 34), ("products", 5),
        ("reduction", 24), ("unary", 31), ("unary", 32),
    ),
    "tflite-gpu": (
        ("along_long_axis", 4), ("between_convolutions", 26), ("convolutions", 6), ("convolutions", 15),
        ("convolutions", 17), ("convolutions", 33), ("formulas", 5), ("formulas", 27), ("movement", 9),
        ("products", 32), ("reduction", 7), ("reduction", 9), ("reductions_after_convolution", 13), ("resizes", 31),
        ("scatters", 19), ("unary", 17), ("unary", 25), ("unary", 27),
    ),
}  # fmt: skip
RARE_EMPTY = {
    "mnn": (
        ("slices", 17),
    ),
    "onnx": (
        ("formulas", 21),
    ),
    "tflite": (
        ("unary", 19),
    ),
    "tflite-gpu": (
        ("formulas", 17),
    ),
}  # fmt: skip


def cases(targets, families, rare):
    usual = itertools.product(targets, families, SEEDS)
    return [*usual, *((target, family, seed) for target in rare for family, seed in rare[target] if seed not in SEEDS)]


def draw(target, family, seed, **options):
    """Each target gets other cases. A draw is repeated if it is beyond a known limit, or a window does not fit."""
    runtime = RUNTIMES[target]
    for attempt in range(100):
        case = Case(f"{target} {family} {seed} {attempt}", **runtime.keywords, **options)
        build = FAMILIES[family](case)
        try:
            graph = build_graph(build, case.feeds, case.shapes)
        except ShapeError:
            continue
        if not runtime.has_empty_tensors and limits.has_dynamic_empty_tensors(graph, case.feeds):
            continue
        if not limits.is_beyond(runtime.limit, graph, case.feeds):
            return case, build, graph
    raise AssertionError(f"{family} draws no valid graph")


def has_only_common_types(graph):
    return all(value.dtype.name in ("float32", "int32", "int64", "bool") for value in (*graph.inputs, *graph.outputs))


def in_branch(case, build):
    """A subgraph is loaded and run differently."""
    case.input([], "bool", among=[True])

    def body(b, operands):
        results = build(b, *operands)
        return [results] if isinstance(results, Value) else list(results)

    return lambda b, *inputs: branch(b, inputs[-1], *[lambda b: body(b, inputs[:-1])] * 2)


@pytest.mark.parametrize(("target", "family", "seed"), cases(RUNTIMES, FAMILIES, RARE))
def test_random_graph(target, family, seed):
    runtime = RUNTIMES[target]
    case, build, graph = draw(target, family, seed)
    if case.chance(0.15) and runtime.has_branches and (runtime.branches_on_any_type or has_only_common_types(graph)):
        build = in_branch(case, build)
    try:
        runtime.check(case, build)
    except UnsupportedError as error:
        assert is_expected(target, error), error


@pytest.mark.parametrize(("target", "family", "seed"), cases(WITH_EMPTY_TENSORS, MAY_BE_EMPTY, RARE_EMPTY))
def test_random_graph_on_empty_tensors(target, family, seed):
    case, build, _ = draw(target, family, seed, least=0)
    RUNTIMES[target].check(case, build)
