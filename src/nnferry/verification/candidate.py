"""The converted file under test, and what it is meant to be."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from nnferry.formats.base import Format, Runtime
from nnferry.formats.info import ModelInfo
from nnferry.formats.runtime import Request
from nnferry.ir import Array, Graph, Quantization, Value
from nnferry.passes.edges import EdgeTransform
from nnferry.verification.engines import RealRuntime, Subject
from nnferry.verification.worker import Worker


class Unrounded(NamedTuple):
    """A quantised graph without its rounding, which must compute what the source does."""

    graph: Graph
    slack: Mapping[Value, Callable[[], Array]]  # for weights that stay rounded: how far off each element may be
    unpaired: int = 0  # how many of those have no partner in the source


@dataclass(frozen=True)
class Intent:
    """What a quantised file stands for. Its graphs have the file's interface, but take and give real numbers."""

    mode: str
    rounded: Graph | None  # None if the file cannot be read back
    unrounded: Sequence[Callable[[], Unrounded]]  # the ways to read it, the likeliest first
    max_error: float | None = None
    obscurity: str = ""  # why the unrounded graphs may differ from the source though the file is right


@dataclass(frozen=True)
class Candidate:
    path: Path
    format: Format
    info: ModelInfo
    inputs: Mapping[str, str]  # the source's name -> the file's
    outputs: Mapping[str, str]
    edges: Sequence[EdgeTransform] = ()
    warnings: list[str] = field(default_factory=list)
    approximate: bool = True  # whether its converter was free to take slightly different kernels
    qparams: Mapping[str, Quantization] = field(default_factory=dict)  # of the ends that are floats in the source
    intent: Intent | None = None  # if it is quantised
    is_ours: bool = False  # we have just written it, so its intent is known and not inferred
    profile: str | None = None
    arena_bytes: int | None = None

    @property
    def runtime(self) -> Runtime:
        return self.format.runtime_for(self.profile)

    @property
    def request(self) -> Request:
        inputs = tuple(self.inputs.values())
        request = Request(self.format.package, self.path, inputs, signature=self.info.signature)
        return request._replace(loader=self.runtime.loader, arena_bytes=self.arena_bytes)

    def on_runtime(self, worker: Worker, *, plain_kernels: bool = False) -> Subject:
        request = self.request._replace(plain_kernels=plain_kernels)
        return Subject(RealRuntime(request, worker), self.inputs, self.outputs, self.edges, self.qparams)
