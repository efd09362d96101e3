"""ncnn, Tencent's runtime. A model is its layers in NAME.param, and their weights in NAME.bin."""

from __future__ import annotations

from nnferry.formats.base import Format, Marks, Runtime
from nnferry.options import HalfPrecision

OLDEST_RELEASE = (1, 0, 20240102)

HALF_PRECISION = HalfPrecision(
    "in half precision, which is ncnn's default on phones",
    "switch off use_fp16_storage, use_fp16_packed and use_fp16_arithmetic",
    sums_in_half=("conv", "linear", "average_pool"),
)

FORMAT = Format(
    "ncnn",
    __name__,
    title="ncnn",
    suffixes=(".param",),
    runtime=Runtime("ncnn", module="ncnn", extra="ncnn", has_coarse_kernels=True),
    marks=Marks(magic=rb"7767517\s"),
    companions=lambda path: [path.with_suffix(".bin")],
    oldest_release=OLDEST_RELEASE,
    half_precision=HALF_PRECISION,
    narrows_int64=True,
)
