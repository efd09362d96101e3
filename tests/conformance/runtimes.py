"""How each target's files are checked. A target that is not named here runs every case on its format's runtime."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from conformance import limits
from formats.circle.writer import onert_runs
from formats.onnx.writer.written import written
from formats.tflite.writer import litert
from support import build_graph, check_graph

from nnferry.errors import UnsupportedError
from nnferry.formats import TARGETS
from nnferry.ops.slicing import END

TOLERANCE = 1e-4


class Runtime(NamedTuple):
    check: Callable  # (case, build). It fails unless the file gives the evaluator's answer on every feed
    keywords: Mapping = {}  # of `Case`, for the ranks and types that the target refuses
    limit: Callable = limits.none
    refusals: str = ""  # a pattern for the reasons that docs/limits.md gives
    has_empty_tensors: bool = True
    has_branches: bool = True
    branches_on_any_type: bool = True  # False: narrow and unsigned integers cannot pass into a branch, or out


def check_on_own_runtime(target, case, build, tolerance=TOLERANCE, **options):
    check_graph(build, case.feeds, target, shapes=case.shapes, tolerance=tolerance, approximate=False, **options)


def check_mnn(case, build):
    check_on_own_runtime("mnn", case, build, tolerance=1e-3, external_weights=case.chance(0.25))


def check_tflite(case, build):
    """With and without XNNPACK."""
    file = litert.check(build, case.feeds, case.shapes, tolerance=TOLERANCE)
    if case.least:
        file.interpreter().allocate_tensors()  # with the placeholder sizes


def check_tflite_for_gpu(case, build):
    try:
        litert.check(build, case.feeds, case.shapes, tolerance=TOLERANCE, profile="gpu")
    except UnsupportedError as error:
        graph = build_graph(build, case.feeds, case.shapes)
        assert "accelerator cannot run" in str(error)
        assert all(value.type.is_static for value in graph.inputs) and limits.has_unplanned_sizes(graph)


def check_onnx(case, build):
    """With ONNX's checker too. Without our optimiser, more nodes meet the runtime's."""
    cases = [list(feed.values()) for feed in case.feeds]
    written(build, *cases, shapes=list(case.shapes.values()), tolerance=TOLERANCE, optimize=case.chance())


def check_circle(case, build):
    """onert binds no scalar and no empty tensor. So a scalar is fed as a vector, and a border may be cut off."""
    border = 0 if case.least else 1

    def unwrapped(b, x):
        if not case.shapes[x.name]:
            return b.reshape(x, [])
        return b.slice(x, [border] * x.rank, [END] * x.rank, axes=range(x.rank), steps=[1] * x.rank)

    feeds = [
        {name: np.pad(x, (border, 0)) if x.ndim else x.reshape(1) for name, x in feed.items()} for feed in case.feeds
    ]
    shapes = {
        name: [size if isinstance(size, str) else size + border for size in shape] or [1]
        for name, shape in case.shapes.items()
    }
    onert_runs.check(
        lambda b, *inputs: build(b, *(unwrapped(b, x) for x in inputs)), feeds, shapes, tolerance=TOLERANCE
    )


_OWN = {
    "mnn": Runtime(
        check_mnn, {"highest_rank": 9, "wide": False, "stand_ins": {"uint32": "uint16", "uint64": "uint8"}}, limits.mnn
    ),
    "tflite": Runtime(check_tflite, {}, limits.litert),
    "tflite-gpu": Runtime(check_tflite_for_gpu, {"wide": False}, limits.litert),
    "circle": Runtime(
        check_circle, {"highest_rank": 6, "stand_ins": {"uint64": "uint32"}}, limits.onert, branches_on_any_type=False
    ),
    "onnx": Runtime(check_onnx, {}, limits.onnx_runtime),
    "ncnn": Runtime(
        partial(check_on_own_runtime, "ncnn"),
        {"highest_rank": 5, "wide": False, "stand_ins": {"uint32": "uint16", "uint64": "uint8"}},
        limits.ncnn,
        refusals="may pass 2|wrap-around|depends on the data|a loop whose|suppression|nonzero|bit_xor|take or give",
        has_empty_tensors=False,
        has_branches=False,
    ),
}
RUNTIMES = {
    format.name: Runtime(partial(check_on_own_runtime, format.name), {"wide": not format.narrows_int64})
    for format in TARGETS
} | _OWN


def is_expected(target, error):
    pattern = RUNTIMES[target].refusals
    return bool(pattern and re.search(pattern, str(error)))
