"""What verifying and quantising found: the parts of a report that a plain conversion has no need to load."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

Status = Literal["verified", "failed", "not verified"]

MADE_UP = "made-up inputs"


@dataclass(frozen=True)
class Measures:
    """Means over the user's samples, of the file against the source. None where one does not apply."""

    top1_agreement: float | None = None
    source_accuracy: float | None = None  # top-1, by the samples' folders
    file_accuracy: float | None = None
    cosine_similarity: float | None = None
    matched_rows: float | None = None  # the share of detections that have a partner, in any order


@dataclass(frozen=True)
class OutputCheck:
    """One output's worst result over the samples or, for a quantised file, its mean loss."""

    name: str
    passed: bool | None  # None: its values could not be compared
    error: float | None = None  # relative to the expected magnitudes; for exact types, the share that differs
    tolerance: float | None = None
    remark: str = ""
    worst: float | None = None  # a quantised file's loss on its worst sample
    deviation: float | None = None  # a quantised file's largest error against the quantised graph
    measures: Measures | None = None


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


@dataclass(frozen=True)
class LanguageMeasures:
    """Of a language model on its engine, with the settings that apps have."""

    kl: float  # the mean divergence of its next-token probabilities from the reference's, in nats
    top1_agreement: float
    prefill_rate: float  # tokens a second, on one thread of this machine
    decode_rate: float
    texts: int  # that the tokenizer was tried on
    matched_texts: int
    chats: int  # that the chat template was tried on
    matched_chats: int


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
    measured_on: str = ""  # what the samples are, in words
    language: LanguageMeasures | None = None


@dataclass(frozen=True)
class LayerLoss:
    name: str
    bits: int  # of its weights
    error: float  # of its own result, on exact operands


@dataclass(frozen=True)
class Scale:
    """real = (integer - zero_point) * scale"""

    scale: float
    zero_point: int


@dataclass
class Compression:
    """What quantising cost. An error is the relative L2 distance from the float model, on the NumPy evaluator."""

    mode: str
    max_error: float | None = None  # as it was asked for
    measured_on: str = ""  # empty if the model could not be run; the layers' errors are then their weights'
    errors: dict[str, float] = field(default_factory=dict)  # by output
    layers: list[LayerLoss] = field(default_factory=list)  # the worst first
    integer_layers: int = 0  # how many of them also compute on integers
    kept_float: list[str] = field(default_factory=list)  # by keep_float
    kept_for_error: list[str] = field(default_factory=list)  # by max_error
    scales: dict[str, Scale] = field(default_factory=dict)  # of the inputs and outputs that became int8
    warnings: list[str] = field(default_factory=list)

    @property
    def error(self) -> float:
        """That of the worst output."""
        return max(self.errors.values(), default=0.0)
