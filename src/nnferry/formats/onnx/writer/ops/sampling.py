"""Sampling at positions that are data."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.onnx.writer.emitter import Emitter
from nnferry.formats.onnx.writer.operands import SINGLE, dtypes
from nnferry.ir import Node

KERNELS: Kernels[Emitter] = Kernels()


def _samples_natively(node: Node) -> bool:
    return node.output.rank == 4 or (node.output.rank == 5 and node.attrs["mode"] != "cubic")


@KERNELS.emits("grid_sample", types=SINGLE, when=_samples_natively)
def grid_sample(out: Emitter, node: Node) -> None:
    mode, padding, corners = (node.attrs[name] for name in ("mode", "padding", "align_corners"))
    out.result(node, "GridSample", *node.inputs, mode=mode, padding_mode=padding, align_corners=corners)


@KERNELS.emits("roi_align", types=dtypes("f4 f8"))
def roi_align(out: Emitter, node: Node) -> None:
    x, boxes, images = node.operands
    attrs = node.attrs
    out.result(
        node,
        "RoiAlign",
        x,
        boxes,
        out.cast(images),
        mode=attrs["mode"],
        output_height=attrs["size"][0],
        output_width=attrs["size"][1],
        sampling_ratio=attrs["sampling_ratio"],
        spatial_scale=float(attrs["spatial_scale"]),
        coordinate_transformation_mode="half_pixel" if attrs["aligned"] else "output_half_pixel",
    )
