"""What a conversion or a verification found, as plain data."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

Status = Literal["verified", "failed", "not verified"]


@dataclass(frozen=True)
class Tensor:
    """An input or output. A dynamic size is a word, a formula, or "?"."""

    name: str
    dtype: str
    shape: tuple[int | str, ...]


@dataclass(frozen=True)
class OutputCheck:
    """One output's worst result over the samples."""

    name: str
    passed: bool | None  # None: its values could not be compared
    error: float | None = None  # relative to the largest expected magnitude; for exact types, the share that differs
    tolerance: float | None = None
    remark: str = ""


@dataclass(frozen=True)
class Layer:
    """A tensor of the source, and how far the converted file's tensor of that name is from it."""

    name: str
    node: str
    shape: tuple[int, ...] | None = None
    target_name: str | None = None  # None: the file has no such tensor, as when it was fused away
    target_shape: tuple[int, ...] | None = None
    error: float | None = None  # None with a target_name: the sizes differ

    def __str__(self) -> str:
        return f"{self.name} (node {self.node})" if self.node else self.name


@dataclass(frozen=True)
class Divergence:
    """The first tensor that differs, and the tensors before it that the file does not show."""

    layer: Layer
    fused: tuple[Layer, ...] = ()

    def __str__(self) -> str:
        layer = self.layer
        how = "the sizes differ" if layer.error is None else f"error {layer.error:.2g}"
        shapes = f"{list(layer.shape or ())} in the source, {list(layer.target_shape or ())} in the file"
        text = f"the first tensor that diverges is {layer}: {how}; shape {shapes}"
        if self.fused:
            listed = [str(fused) for fused in self.fused]
            listed[4:-4] = [f"{len(listed) - 8} more"] if len(listed) > 9 else listed[4:-4]
            text += f"\nit is computed in one step with {', '.join(listed)}, so the fault may lie there"
        return text


@dataclass
class Verification:
    status: Status
    runtime: str
    reference: str = ""  # what gave the expected values
    samples: list[dict[str, tuple[int, ...]]] = field(default_factory=list)  # the input shapes of each
    outputs: list[OutputCheck] = field(default_factory=list)
    reason: str = ""  # why it failed or was not verified
    warnings: list[str] = field(default_factory=list)
    divergence: Divergence | None = None
    layers: list[Layer] = field(default_factory=list)


@dataclass
class TargetReport:
    path: str
    format: str
    bytes: int  # side files included
    ops: int | None = None
    side_files: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    verification: Verification | None = None


@dataclass
class Report:
    source: str
    format: str
    bytes: int
    ops: int | None
    inputs: list[Tensor]
    outputs: list[Tensor]
    targets: list[TargetReport] = field(default_factory=list)
    seconds: float = 0.0

    @property
    def verified(self) -> bool:
        """Whether every target was run and gave the source's answers."""
        checks = [target.verification for target in self.targets]
        return bool(checks) and all(check is not None and check.status == "verified" for check in checks)

    def as_dict(self) -> dict[str, Any]:
        """In types that JSON has. An infinite error is the string "inf"."""
        return {"verified": self.verified, **asdict(self, dict_factory=_with_finite_numbers)}


def _with_finite_numbers(items: list[tuple[str, Any]]) -> dict[str, Any]:
    return {key: str(item) if isinstance(item, float) and not math.isfinite(item) else item for key, item in items}
