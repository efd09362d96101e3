"""What a conversion or a verification found, as plain data."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nnferry.findings import Compression, Verification


@dataclass(frozen=True)
class Tensor:
    """An input or output. A dynamic size is a word, a formula, or "?"."""

    name: str
    dtype: str
    shape: tuple[int | str, ...]


@dataclass
class TargetReport:
    """One converted file."""

    path: str
    format: str
    bytes: int  # side files included
    ops: int | None = None
    side_files: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    verification: Verification | None = None
    compression: Compression | None = None
    oldest_runtime: str | None = None  # the first release that runs it right
    arena_bytes: int | None = None  # for the micro profile, as is the next
    operators_to_register: list[str] = field(default_factory=list)
    batch_axes: dict[str, int] = field(default_factory=dict)  # for ncnn: of the inputs and outputs that have one


@dataclass
class Report:
    """The source, and each file that was written from it or checked against it."""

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
    return {key: _finite(item) for key, item in items}


def _finite(item: Any) -> Any:
    if isinstance(item, dict):
        return _with_finite_numbers(list(item.items()))
    return str(item) if isinstance(item, float) and not math.isfinite(item) else item


def __getattr__(name: str) -> Any:
    """The records of `findings` go by this module's name too, as in a pickled report."""
    if name[0].isupper():
        from nnferry import findings

        return getattr(findings, name)
    raise AttributeError(name)
