"""Run a file on its format's runtime, which is imported only now.

A format's `runtime.py` has `load(request) -> Runner`. A runner takes arrays by input name and gives arrays by output
name. Any exception means that the runtime cannot do what was asked. A runtime that can show inner tensors also has
`tensor_names(request) -> list[str]`.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, TypeAlias

from nnferry.ir.types import Array, Tensors
from nnferry.support.lazy import load_module

Runner: TypeAlias = "Callable[[Mapping[str, Array]], Tensors]"


class Request(NamedTuple):
    """A model to load. Inputs and outputs go by nnferry's names for them, in order, and may be inner tensors."""

    package: str  # the format's, by name, since a request travels to another process
    path: Path
    inputs: tuple[str, ...]
    outputs: tuple[str, ...] = ()  # empty means the file's own
    weights: Path | None = None
    signature: str | None = None
    plain_kernels: bool = False  # do without the runtime's fast kernels that round coarsely
    is_source: bool = False  # its outputs must come out as our reader sees them
    keeps_state: bool = False  # from one run to the next, on a runtime that hides it


def load(request: Request) -> Runner:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    runner: Runner = load_module(f"{request.package}.runtime").load(request)
    return runner


def tensor_names(request: Request) -> list[str]:
    """The computed tensors that can be asked for as outputs; none if the runtime shows only the model's own."""
    lister = getattr(load_module(f"{request.package}.runtime"), "tensor_names", None)
    return list(lister(request)) if lister else []
