"""Run a file on its format's runtime, which is imported only now.

A format's `runtime.py` has `load(request) -> Runner`. A runner takes arrays by input name and gives arrays by output
name. Any exception means that the runtime cannot do what was asked. A runtime that can show inner tensors also has
`tensor_names(request) -> list[str]`, and one that some machines or files rule out has `obstacle(request) -> str`.
One that can time its operators has `profile(request, feeds) -> list[OperatorTime]`.
An engine for language models has only `answer(request, questions) -> Answers`.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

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
    loader: str = "runtime"  # the package's module
    arena_bytes: int | None = None  # for a runtime that is given all its memory
    threads: int = 1


class OperatorTime(NamedTuple):
    name: str
    type: str
    milliseconds: float


class Questions(NamedTuple):
    """For an engine: a prompt and its sequel, which is fed a token at a time; texts to encode; and chats to word."""

    prompt: str
    sequel: str
    prompt_ids: Sequence[int]
    sequel_ids: Sequence[int]
    texts: Sequence[str]
    chats: Sequence[Sequence[Mapping[str, str]]]


class Answers(NamedTuple):
    logits: Array  # with the settings that apps have. A row for each of the last tokens, as many as the engine shows
    exact_logits: Array | None  # without rounding its activations, if it can be told so
    prefill_rate: float  # tokens a second
    decode_rate: float
    encodings: Sequence[Sequence[int]]
    chats: Sequence[Sequence[int]]  # each one's prompt
    score_error: float = 0.0  # where the logits are not the engine's own: how far its scores are off, over their spread


def load(request: Request) -> Runner:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    runner: Runner = _loader(request).load(request)
    return runner


def tensor_names(request: Request) -> list[str]:
    """The computed tensors that can be asked for as outputs; none if the runtime shows only the model's own."""
    lister = getattr(_loader(request), "tensor_names", None)
    return list(lister(request)) if lister else []


def obstacle(request: Request) -> str:
    """Why the runtime cannot try the file here, if that says nothing against the file."""
    finder = getattr(_loader(request), "obstacle", None)
    return str(finder(request)) if finder else ""


def profile(request: Request, feeds: Tensors) -> list[OperatorTime]:
    """Of one typical run. Empty if the runtime does not tell."""
    profiler = getattr(_loader(request), "profile", None)
    return list(profiler(request, feeds)) if profiler else []


def answer(request: Request, questions: Questions) -> Answers:
    answers: Answers = _loader(request).answer(request, questions)
    return answers


def _loader(request: Request) -> Any:
    return load_module(f"{request.package}.{request.loader}")
