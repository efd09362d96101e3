"""Sampling at positions that are data. Whatever these kernels get wrong is left to the expansions."""

from __future__ import annotations

import math

from nnferry.backend.half.hazards import WIDEST_SAMPLED, widest_side
from nnferry.backend.target import Kernels
from nnferry.formats.mnn import HALF_PRECISION
from nnferry.formats.mnn.writer.emitter import Emitter
from nnferry.ir import OPS, Builder, Node, Value, op
from nnferry.passes.rewrite import Rules

KERNELS: Kernels[Emitter] = Kernels()
RULES = Rules()


def _samples_natively(node: Node) -> bool:
    """Nearest rounds halves up, not to even, and reflection is treated as border. In half precision the kernel
    misreads align_corners, so small images, for which that precision would do, take the expansion.
    """
    is_plain = node.output.rank == 4 and node.attrs["mode"] == "linear" and node.attrs["padding"] != "reflection"
    return bool(is_plain and widest_side(node) > WIDEST_SAMPLED["grid_sample"])


@RULES.on("grid_sample")
def note_dynamic_grid_sample(b: Builder, node: Node) -> None:
    """Static ones of this size have a note already."""
    if _samples_natively(node) and widest_side(node) == math.inf:
        b.note(HALF_PRECISION.warning(f"MNN's float16 kernel for {node.source} samples at the wrong positions"))


@KERNELS.emits("grid_sample", when=_samples_natively)
def grid_sample(out: Emitter, node: Node) -> None:
    parameters = {
        "mode": "BILINEAR",
        "paddingMode": "ZEROS" if node.attrs["padding"] == "zeros" else "CLAMP",
        "alignCorners": node.attrs["align_corners"],
    }
    operands = out.packed(node.input(0)), out.plain(node.input(1))
    out.define(node.output, out.add("GridSample", ("GridSample", parameters), *operands), packed=True)


_NATIVE_ROI_ALIGN = op("mnn.roi_align", index_operands=(2,), foldable=False, expand=OPS["roi_align"].expand)(
    OPS["roi_align"].type_rule
)


@RULES.on("roi_align")
def convert_roi_align_to_native(b: Builder, node: Node) -> Value | None:
    """ROIAlign's max mode differs from the IR's, and its average is NaN for a box too small to get a sample."""
    x, boxes, images = node.operands
    attrs = node.attrs
    if attrs["mode"] != "avg":
        return None
    if attrs["sampling_ratio"] or not attrs["aligned"]:
        return b.apply(_NATIVE_ROI_ALIGN.name, x, boxes, images, **attrs)[0]
    low, high = b.emit("split", b.sub(b.mul(boxes, attrs["spatial_scale"]), 0.5), axis=1, sizes=[2, 2])
    has_area = b.reduce_all(b.greater(high, low), axes=[1])
    (pooled,) = b.apply(_NATIVE_ROI_ALIGN.name, x, b.where(has_area, boxes, [0, 0, 1, 1]), images, **attrs)
    return b.where(b.unsqueeze(has_area, axes=[2, 3]), pooled, 0)


@KERNELS.emits(_NATIVE_ROI_ALIGN.name)
def roi_align(out: Emitter, node: Node) -> None:
    x, boxes, images = node.operands
    attrs = node.attrs
    parameters = {
        "pooledHeight": attrs["size"][0],
        "pooledWidth": attrs["size"][1],
        "spatialScale": attrs["spatial_scale"],
        "samplingRatio": attrs["sampling_ratio"],
        "aligned": attrs["aligned"],
        "poolType": "AVEPOOL",
    }
    operands = out.packed(x), out.plain(boxes), out.plain(images)
    out.define(node.output, out.add("ROIAlign", ("RoiParameters", parameters), *operands), packed=True)
