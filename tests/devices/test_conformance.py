"""Every family of random graphs gives the evaluator's answer on every device, unless it is refused or a note warns.

To search further, set CONFORMANCE_SEEDS to a larger number of seeds for each family and device.
"""

import itertools
import os
import re

import numpy as np
import pytest
from conformance import arithmetic, graphs, layers, limits, movement  # noqa: F401  (most only fill FAMILIES)
from conformance.case import FAMILIES, Case
from conformance.runtimes import RUNTIMES, is_expected
from devices.fleet import DEVICES, HALF_TOLERANCE, check_gpu_share
from support import assert_close, build_graph, write_graph

from nnferry.errors import UnsupportedError
from nnferry.ir import ShapeError
from nnferry.ir.evaluate import evaluate_graph, evaluate_node
from nnferry.options import WriteOptions
from nnferry.targets import target_files

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")

SEEDS = range(int(os.environ.get("CONFORMANCE_SEEDS", 3)))
TOLERANCE = 1e-3
EXPECTED_REFUSALS = r"which needs (MNN |TFLite )?\d|Micro has no exact form of:\n  (bit|shift)_"
EXPECTED_NOTES = "Module API|an earlier run|samples (between|at the wrong)"
# The types that a runtime's Python binding cannot pass, or that the profile refuses.
UNBOUND_TYPES = {
    "tflite-2.14": {"uint16"},
    "micro": {"uint16", "uint32", "uint64", "float16", "float64"},
    "gpu": {"int16", "uint16", "uint32", "uint64", "float64"},
}


def in_half(array):
    return array.astype(np.float16).astype(array.dtype) if array.dtype.kind == "f" else array


def as_input(device, array):
    if array.dtype.kind == "f" and not device.keeps_infinities:
        array = np.asarray(np.nan_to_num(array, nan=1.5, posinf=3, neginf=-3))
    return in_half(array) if device.half else array


def answers(graph, feeds, compute=None):
    results = (evaluate_graph(graph, list(feed.values()), compute=compute) for feed in feeds)
    return [dict(zip(graph.output_names, arrays, strict=True)) for arrays in results]


def survives_half_precision(graph, feeds):
    """Whether the source's own formula does. If not, only verifying on such inputs can tell."""

    def compute(node, operands):
        return [in_half(array) for array in evaluate_node(node, operands, compute)]

    try:
        for got, want in zip(answers(graph, feeds, compute), answers(graph, feeds), strict=True):
            assert_close(got, want, HALF_TOLERANCE / 10)
    except AssertionError:
        return False
    return True


def is_finite(tensors):
    return all(np.isfinite(array).all() for each in tensors for array in each.values())


def pools_huge_negatives(node, x, *others):
    return node.op == "max_pool" and x.min(initial=0) < -1e4


def draw(name, family, seed):
    device = DEVICES[name]
    profile = device.options.get("profile")
    runtime = RUNTIMES["tflite-gpu" if profile else device.target]
    keywords = runtime.keywords | ({"highest_rank": 8} if profile == "gpu" else {})
    for attempt in range(60):
        case = Case(f"{name} {family} {seed} {attempt}", static=bool(profile), **keywords)
        build = FAMILIES[family](case)
        feeds = [{key: as_input(device, x) for key, x in feed.items()} for feed in case.feeds]
        try:
            graph = build_graph(build, feeds, case.shapes)
        except ShapeError:
            continue
        types = {value.dtype.name for value in (*graph.inputs, *graph.outputs)}
        if types & UNBOUND_TYPES.get(profile or name, set()):
            continue
        if limits.is_beyond(runtime.limit, graph, feeds) or (device.half and not survives_half_precision(graph, feeds)):
            continue
        if device.target == "tflite" and limits.is_beyond(pools_huge_negatives, graph, feeds):
            continue
        if not runtime.has_empty_tensors and limits.has_dynamic_empty_tensors(graph, feeds):
            continue
        tensors = [*feeds, *answers(graph, feeds)]
        if not device.keeps_empty_tensors and not all(array.size for each in tensors for array in each.values()):
            continue
        if device.keeps_infinities or is_finite(tensors):
            return graph, feeds
    pytest.fail(f"{family} draws no valid graph")


def outcome(name, family, seed, folder):
    """The word "right", or why the device is ruled out."""
    device = DEVICES[name]
    graph, feeds = draw(name, family, seed)
    expected = answers(graph, feeds)
    options = WriteOptions(
        approximate=False,
        external_weights=seed % 4 == 3 and device.target == "mnn",
        profile=device.options.get("profile"),
    )
    (file,) = target_files(folder / f"drawn{device.suffix}", options, device.options.get("oldest_runtime"))
    try:
        facts = write_graph(graph, file.path, file.options)
    except UnsupportedError as error:
        is_unplanned = options.profile and limits.has_unplanned_sizes(graph)
        assert is_unplanned or re.search(EXPECTED_REFUSALS, str(error)) or is_expected(device.target, error), error
        return f"refused: {error}"
    if device.is_ruled_out(graph.notes):
        return "\n".join(graph.notes)
    results, log = device.run(file.path, feeds, graph.output_names, facts.arena_bytes)
    for got, want in zip(results, expected, strict=True):
        assert_close(got, want, HALF_TOLERANCE if device.half else TOLERANCE)
    check_gpu_share(graph.notes, log)
    return "right"


@pytest.mark.parametrize(("name", "family"), list(itertools.product(DEVICES, FAMILIES)))
def test_random_graphs(name, family, tmp_path):
    for seed in SEEDS:
        assert re.search(f"^right$|^refused|{EXPECTED_NOTES}", outcome(name, family, seed, tmp_path))
