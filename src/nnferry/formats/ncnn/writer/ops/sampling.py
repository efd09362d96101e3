"""Sampling at positions that are data."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.ncnn.writer.emitter import Emitter
from nnferry.formats.ncnn.writer.net import Settings
from nnferry.ir import Builder, Node, Value
from nnferry.passes.rewrite import Rules, reapply

KERNELS: Kernels[Emitter] = Kernels()
RULES = Rules()

_MODES = {"linear": 1, "cubic": 3}  # its nearest rounds halves up
_PADDINGS = {"zeros": 1, "border": 2}  # and it reflects only once


def _samples(node: Node) -> bool:
    mode, rank = node.attrs["mode"], node.output.rank
    return mode in _MODES and node.attrs["padding"] in _PADDINGS and (rank == 4 or (rank, mode) == (5, "linear"))


@KERNELS.emits("grid_sample", when=_samples)
def grid_sample(out: Emitter, node: Node) -> None:
    settings: Settings = {
        0: _MODES[node.attrs["mode"]],
        1: _PADDINGS[node.attrs["padding"]],
        2: node.attrs["align_corners"],
    }
    out.compute(node, "GridSample", [out.operand(node, 0), out.operand(node, 1)], settings)


def _has_own_images(node: Node) -> bool:
    """One image serves every box, or else each box has the image of its own number."""
    x, _, images = node.operands
    counting = images.made_by("range")
    if counting:
        return counting.input(0).scalar() == 0 and counting.input(2).scalar() == 1 and x.shape[0] == images.shape[0]
    return x.shape[0] == 1 or (
        images.is_constant and images.elements() == [*range(images.array().size)] and x.shape[:1] == images.shape
    )


@RULES.on("roi_align")
def give_each_box_its_image(b: Builder, node: Node) -> list[Value] | None:
    x, boxes, images = node.operands
    if node.attrs["mode"] != "avg" or x.shape[0] == 1 or _has_own_images(node):
        return None
    return reapply(b, node, b.gather(x, images, axis=0), boxes, b.range(0, images.shape[0], 1))


@KERNELS.emits("roi_align", when=lambda node: node.attrs["mode"] == "avg")
def roi_align(out: Emitter, node: Node) -> None:
    """It takes one box, so the boxes are the batch."""
    attrs = node.attrs
    height, width = attrs["size"]
    settings: Settings = {
        0: width,
        1: height,
        2: float(attrs["spatial_scale"]),
        3: attrs["sampling_ratio"],
        4: attrs["aligned"],
        5: 1,
    }
    out.compute(node, "ROIAlign", [out.operand(node, 0), out.operand(node, 1)], settings)
