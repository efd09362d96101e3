"""Tensors that the runtime cannot hold, and empty ones, which its kernels mishandle."""

from __future__ import annotations

from nnferry.backend.rules import empty
from nnferry.backend.wide_integers import is_wide
from nnferry.errors import UnsupportedError
from nnferry.ir import Builder, Node, Value
from nnferry.ir.types import broadcast_shapes
from nnferry.ops import REDUCTIONS
from nnferry.ops.movement import reshape_to
from nnferry.passes.movement import drop_empty_parts
from nnferry.passes.rewrite import Rules, reapply

RULES = Rules()


MAX_RANK = 9
MAX_ELEMENTS = 2**29  # sizes in bytes are int32


@RULES.on()
def refuse_oversized_results(b: Builder, node: Node) -> None:
    for value in node.outputs:
        if value.rank > MAX_RANK:
            raise UnsupportedError(f"a tensor with more than {MAX_RANK} axes")
        if value.type.is_static and isinstance(size := value.size, int) and size >= MAX_ELEMENTS:
            raise UnsupportedError("a tensor of 2 GiB or more")


RULES.on()(empty.fold_empty_results)
RULES.on("concat")(drop_empty_parts)


@RULES.on("reduce_max", "reduce_min")
def refuse_wide_empty_reduction(b: Builder, node: Node) -> None:
    dtype = node.output.dtype
    if is_wide(dtype) and empty.reduces_nothing(node):
        raise UnsupportedError(f"{node.op} of no {dtype.name} elements, whose result does not fit int32")


RULES.on(*REDUCTIONS)(empty.fill_empty_reduction)


# These kernels read a first element even when there is none.
RULES.on("reduce_max", "reduce_min")(empty.pad_with_neutral)


@RULES.on("mul", "maximum", "minimum")
def flatten_integer_arithmetic(b: Builder, node: Node) -> Value | None:
    """Their kernel stacks the operands along one more axis, for which the runtime may have no room."""
    if node.output.is_float or node.output.rank < MAX_RANK - 1:
        return None
    shape = broadcast_shapes(*(x.shape for x in node.operands))
    flat = [b.flatten(b.broadcast_to(x, list(shape))) if x.rank else x for x in node.operands]
    return reshape_to(b, reapply(b, node, *flat)[0], shape)


@RULES.on("pad")
def fill_static_empty_pad(b: Builder, node: Node) -> Value | None:
    x = node.input(0)
    fill = node.optional_input(2)
    if 0 in x.shape and node.output.type.is_static:
        return b.broadcast_to(fill or b.value(0, x.dtype), node.output.shape)
    return None
