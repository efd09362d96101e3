"""Resizing, on channels-last tensors."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.tflite.writer.emitter import Emitter
from nnferry.ir import Node, dims

KERNELS: Kernels[Emitter] = Kernels()


def bilinear_options(node: Node) -> dict[str, bool] | None:
    """RESIZE_BILINEAR's options, if it resamples as the node does once the axes are the middle two of four."""
    x = node.input(0)
    scales = node.optional_input(2)
    attrs = node.attrs
    coordinates = attrs["coordinates"]
    if coordinates == "pytorch_half_pixel" and all(dims.surely_le(2, node.output.shape[i]) for i in attrs["axes"]):
        coordinates = "half_pixel"
    is_plain = attrs["mode"] == "linear" and not attrs["antialias"] and scales is None
    if not is_plain or x.rank != 4 or coordinates not in ("half_pixel", "align_corners", "asymmetric"):
        return None
    return {"half_pixel_centers": coordinates == "half_pixel", "align_corners": coordinates == "align_corners"}


def is_bilinear_on_middle_axes(node: Node) -> bool:
    return node.attrs["axes"] == (1, 2) and bilinear_options(node) is not None


@KERNELS.emits("resize", when=is_bilinear_on_middle_axes)
def resize_bilinear(out: Emitter, node: Node) -> None:
    out.op("RESIZE_BILINEAR", [node.input(0), out.int32(node.input(1))], node.outputs, **bilinear_options(node) or {})
