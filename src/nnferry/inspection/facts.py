"""What an inspection found, as plain data."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

from nnferry.report import Tensor


@dataclass(frozen=True)
class LayerCost:
    """One of the source's nodes that computes at run time."""

    name: str
    type: str
    outputs: tuple[Tensor, ...]
    reads: tuple[int, ...]  # the earlier layers that feed it, by position; -1 is the first input, -2 the second...
    parameters: int
    multiply_accumulates: int | None  # None: it depends on dynamic sizes
    precision: str = ""  # a quantisation mode, or the type that it computes in


@dataclass(frozen=True)
class LargeTensor:
    tensor: Tensor
    bytes: int
    is_weight: bool


@dataclass
class Inspection:
    source: str
    format: str
    bytes: int
    ops: int | None = None
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    op_counts: dict[str, int] = field(default_factory=dict)
    parameters: int | None = None
    multiply_accumulates: int | None = None
    largest_tensors: list[LargeTensor] = field(default_factory=list)
    blockers: dict[str, str | None] = field(default_factory=dict)  # for each target, why it is refused
    notes: list[str] = field(default_factory=list)
    layers: list[LayerCost] = field(default_factory=list)
    output_layers: list[int | None] = field(default_factory=list)  # what gives each output, as in `reads`

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)
