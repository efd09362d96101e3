"""Time a model on its runtime. These run in the model's own process, one after another."""

from __future__ import annotations

import re
import resource
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from nnferry.formats import runtime
from nnferry.formats.runtime import Request
from nnferry.ir.types import Tensors

_WARM_UP_RUNS = 2
_loaded: dict[Request, Callable[[], object]] = {}


def warm_up(request: Request, feeds: Tensors) -> None:
    _loaded[request] = run = partial(runtime.load(request), feeds)
    for _ in range(_WARM_UP_RUNS):
        run()


def timed_runs(request: Request, seconds: float) -> list[float]:
    """The milliseconds of each run, of which there is at least one."""
    times, now = list[float](), time.perf_counter()
    end = now + seconds
    while not times or now < end:
        _loaded[request]()
        start, now = now, time.perf_counter()
        times.append(1000 * (now - start))
    return times


def peak_megabytes(request: Request) -> float:
    """On Linux, getrusage would give the parent's peak if that is higher."""
    if sys.platform == "linux" and (found := re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())):
        return int(found[1]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
