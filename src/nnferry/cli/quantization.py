"""The options of `nnferry convert` that quantise."""

from __future__ import annotations

import argparse
from typing import Any

from nnferry.options import MODES, RANGES

_OPTIONS = (
    "quantize", "calibration", "keep_float", "max_error", "block_size", "symmetric", "mixed_precision", "ranges",
    "integer_io",
)  # fmt: skip


def add_quantization_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("quantisation").add_argument
    add("--quantize", choices=MODES, metavar="MODE", help="fp16, w8 or w4 for weights (MNN: w2 to w8); dynamic; int8")
    add(
        "--calibration",
        metavar="PATH",
        help="typical inputs: a stacked .npz, a folder of .npz, .npy or images, or text",
    )
    add("--keep-float", action="append", metavar="PATTERN", help="leave these layers float; * matches all (repeatable)")
    add("--max-error", type=float, metavar="E", help="keep the worst layers float until the output error is under E")
    add("--block-size", type=int, metavar="N", help="input channels for each scale; 0 is a scale for each channel")
    add("--symmetric", action="store_const", const=True, help="weights without a zero point")
    add("--asymmetric", action="store_const", const=False, dest="symmetric", help="weights with a zero point")
    add("--no-mixed-precision", action="store_false", dest="mixed_precision", help="give small layers no extra bits")
    add("--ranges", choices=RANGES, help="percentile: int8 ignores outliers; fitted: w2 to w8 by least squares")
    add("--integer-io", action="store_true", help="make the inputs and outputs of an int8 model int8 too")


def quantization_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: item for name in _OPTIONS if (item := getattr(arguments, name)) is not None}
