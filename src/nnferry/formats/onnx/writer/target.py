"""ONNX Runtime as a target: its kernels, and the rules in the order in which they apply."""

from __future__ import annotations

from nnferry.backend.target import Kernels, Target
from nnferry.formats.onnx.writer import dynamic
from nnferry.formats.onnx.writer.ops import (
    activations,
    arithmetic,
    casts,
    control,
    convolution,
    detection,
    indexing,
    matrices,
    movement,
    norms,
    pooling,
    quantization,
    random,
    recurrent,
    reductions,
    resize,
    sampling,
    scattering,
    slicing,
    sorting,
    unary,
)
from nnferry.formats.onnx.writer.quantization import RULES as QUANTIZATION_RULES
from nnferry.formats.onnx.writer.rules.dtype import fit_types
from nnferry.passes.rewrite import Rules

_KERNELS = Kernels(
    activations.KERNELS,
    arithmetic.KERNELS,
    casts.KERNELS,
    control.KERNELS,
    convolution.KERNELS,
    detection.KERNELS,
    dynamic.KERNELS,
    indexing.KERNELS,
    matrices.KERNELS,
    movement.KERNELS,
    norms.KERNELS,
    pooling.KERNELS,
    quantization.KERNELS,
    random.KERNELS,
    recurrent.KERNELS,
    reductions.KERNELS,
    resize.KERNELS,
    sampling.KERNELS,
    scattering.KERNELS,
    slicing.KERNELS,
    sorting.KERNELS,
    unary.KERNELS,
)
_RULES = Rules(
    fit_types(_KERNELS),
    QUANTIZATION_RULES,
    arithmetic.RULES,
    convolution.RULES,
    indexing.RULES,
    norms.RULES,
    reductions.RULES,
    resize.RULES,
    scattering.RULES,
    slicing.RULES,
)

TARGET = Target("ONNX", _RULES, _KERNELS)
