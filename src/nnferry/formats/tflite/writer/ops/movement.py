"""Reshaping, joining, repeating and generating tensors."""

from __future__ import annotations

from nnferry.backend.target import Kernels
from nnferry.formats.tflite.writer.emitter import Emitter, ints, reshape_operand
from nnferry.formats.tflite.writer.operands import UINT64, builtin_code, is_float
from nnferry.ir import BOOL, INT64, Node, constant, dims
from nnferry.ir.op import CHANNELS_LAST
from nnferry.ops import REDUCTIONS, RESHAPES
from nnferry.passes.movement import fits_constant_shape

KERNELS: Kernels[Emitter] = Kernels()


_SQUEEZED_RANK = 8


def _drops_reduced_axes(node: Node) -> bool:
    reduction = node.input(0).only_made_by(*REDUCTIONS)
    if reduction is None:
        return False
    axes = reduction.attrs["axes"]
    return node.output.shape == tuple(size for axis, size in enumerate(reduction.output.shape) if axis not in axes)


@KERNELS.emits("reshape", "squeeze", when=_drops_reduced_axes)
def reduce_and_drop(out: Emitter, node: Node) -> None:
    reduction = node.input(0).producer
    assert reduction is not None
    operands = [reduction.input(0), ints(sorted(reduction.attrs["axes"]))]
    out.op(builtin_code(reduction), operands, node.outputs, keep_dims=False)


@KERNELS.emits("shape")
def shape(out: Emitter, node: Node) -> None:
    out.op("SHAPE", node.inputs, node.outputs, out_type="INT64")


@KERNELS.emits(*RESHAPES, when=lambda node: fits_constant_shape(node.output.shape))
def constant_reshape(out: Emitter, node: Node) -> None:
    """XNNPACK takes this form only."""
    out.op("RESHAPE", [node.input(0), reshape_operand(node.output.shape)], node.outputs)


@KERNELS.emits("reshape")
def reshape(out: Emitter, node: Node) -> None:
    out.op("RESHAPE", [node.input(0), out.int32(node.input(1))], node.outputs)


@KERNELS.emits("identity")
def identity(out: Emitter, node: Node) -> None:
    """A real copy, sized before it runs. RESHAPE may share its operand's memory, which a branch would then free."""
    (x,) = node.operands
    if x.dtype == UINT64:
        signed = x.type.with_dtype(INT64)
        out.op("BITCAST", [out.step("CAST", [out.step("BITCAST", [x], signed)], signed)], node.outputs)
    elif x.is_float and x.type.is_static and x.size != 0 and not x.is_constant:
        constant_reshape(out, node)  # which XNNPACK takes
    else:
        out.op("CAST", [x], node.outputs)


@KERNELS.emits("squeeze", when=lambda node: node.input(0).rank <= _SQUEEZED_RANK)
def squeeze(out: Emitter, node: Node) -> None:
    out.op("SQUEEZE", node.inputs, node.outputs, squeeze_dims=node.attrs["axes"])


@KERNELS.emits("unsqueeze")
def unsqueeze(out: Emitter, node: Node) -> None:
    x = node.input(0)
    *axes, last = sorted(node.attrs["axes"])
    for axis in axes:
        x = out.step("EXPAND_DIMS", [x, ints(axis)], x.type.with_shape([*x.shape[:axis], 1, *x.shape[axis:]]))
    out.op("EXPAND_DIMS", [x, ints(last)], node.outputs)


@KERNELS.emits("transpose")
def transpose(out: Emitter, node: Node) -> None:
    out.op("TRANSPOSE", [node.input(0), ints(node.attrs["perm"])], node.outputs)


@KERNELS.emits("concat")
def concat(out: Emitter, node: Node) -> None:
    out.op("CONCATENATION", node.inputs, node.outputs, axis=node.attrs["axis"])


@KERNELS.emits("tile")
def tile(out: Emitter, node: Node) -> None:
    out.op("TILE", [node.input(0), out.int32(node.input(1))], node.outputs)


@KERNELS.emits("broadcast_to", when=lambda node: node.input(0).size == 1)
def fill(out: Emitter, node: Node) -> None:
    x, sizes = node.operands
    out.op("FILL", [out.int32(sizes), out.reshaped(x, []) if x.rank else x], node.outputs)


def _runs_forwards(node: Node) -> bool:
    first, last, step = (value.elements()[0] for value in node.operands)
    if node.output.is_float or first is None or last is None or not isinstance(step, int):
        return False
    return dims.surely_le(first, last) if step > 0 else dims.surely_le(last, first)


@KERNELS.emits("range", when=_runs_forwards)
def value_range(out: Emitter, node: Node) -> None:
    out.op("RANGE", node.inputs, node.outputs)


@KERNELS.emits("range")
def clamped_range(out: Emitter, node: Node) -> None:
    """RANGE fails, where it should give nothing, if the limit lies behind the start."""
    start, limit, step = node.operands
    upwards, downwards = (out.step(code, [limit, start], limit.type) for code in ("MAXIMUM", "MINIMUM"))
    if step.is_constant:
        limit = upwards if step.scalar() > 0 else downwards
    else:
        rises = out.step("GREATER", [step, constant(0, step.dtype)], step.type.with_dtype(BOOL))
        limit = out.step("SELECT_V2", [rises, upwards, downwards], limit.type)
    out.op("RANGE", [start, limit, step], node.outputs)


def swaps_blocks_natively(node: Node) -> bool:
    return bool(is_float(node) and CHANNELS_LAST in node.attrs and not node.attrs["depth_first"])


@KERNELS.emits("depth_to_space", "space_to_depth", when=swaps_blocks_natively)
def swap_blocks(out: Emitter, node: Node) -> None:
    out.op(node.op.upper(), node.inputs, node.outputs, block_size=node.attrs["block"])
