"""Keeps the runtime from fusing moves wrongly, above all from mistaking a transpose for a change of layout.

The runtime fuses a chain of moves into one strided copy. If that copy packs or unpacks, and swaps two blocks of axes
whose sizes are the packed tensor's channels and area, it is run as a conversion from or to channels-last, whichever
axes were really swapped. Where that could be wrong, the writer inserts a copy, so that MNN cannot fuse the transpose
with the NC4HW4 conversion.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence

from nnferry.ir import Dim, Shape, Value, dims
from nnferry.ops import RESHAPES
from nnferry.ops.movement import consecutive_runs
from nnferry.support.record import Record

FUSED_MOVES = (
    *RESHAPES, "transpose", "slice", "split", "concat", "pad", "tile", "gather", "broadcast_to", "identity", "cast",
)  # fmt: skip

Transpose = tuple[Shape, tuple[int, ...]]  # the operand's shape, and the permutation


class CopyChain(Record):
    """What the runtime may fuse into the copy that makes a plain tensor."""

    packed_shapes: frozenset[Shape] = frozenset()
    transposes: frozenset[Transpose] = frozenset()
    is_transposed_twice: bool = False

    def __or__(self, other: CopyChain) -> CopyChain:
        twice = self.is_transposed_twice or other.is_transposed_twice
        return CopyChain(self.packed_shapes | other.packed_shapes, self.transposes | other.transposes, twice)

    def then(self, transpose: Transpose) -> CopyChain:
        return CopyChain(self.packed_shapes, frozenset([transpose]), bool(self.transposes))

    def can_transpose(self, transpose: Transpose) -> bool:
        images = [shape for shape in self.packed_shapes if _has_area(shape)]
        return not any(self.transposes or _may_be_mistaken(transpose, shape, packing=False) for shape in images)

    def can_pack(self, shape: Shape) -> bool:
        mistaken = (_may_be_mistaken(transpose, shape, packing=True) for transpose in self.transposes)
        return not (_has_area(shape) and (self.is_transposed_twice or any(mistaken)))


def is_read_in_other_rows(value: Value) -> bool:
    """Whether a move that may be fused with the value's own reads it in rows of another length."""
    pending = [value]
    seen = set()
    while pending:
        for node, position in pending.pop().uses:
            if node in seen or node.op not in FUSED_MOVES or (position and node.op != "concat"):
                continue
            if node.op == "reshape" or (node.op == "slice" and max(node.attrs["steps"]) > 1):
                return True
            seen.add(node)
            pending += node.outputs
    return False


def _has_area(shape: Shape) -> bool:
    return shape[1] != 1 and dims.product(shape[2:]) != 1


@functools.lru_cache(maxsize=256)
def _may_be_mistaken(transpose: Transpose, packed: Shape, packing: bool) -> bool:
    sizes, perm = transpose
    batch = packed[0]
    channels = packed[1]
    area = dims.product(packed[2:])
    for axes in _axes_longer_than_one(sizes):
        blocks = consecutive_runs([axes.index(axis) for axis in perm if axis in axes])
        if not 2 <= len(blocks) <= 3 or blocks[-1] == max(blocks):
            continue
        source_inner = max(blocks)
        result_inner = blocks[-1]
        kept = [position for block in blocks if block not in (source_inner, result_inner) for position in block]
        read, written, outer = (
            dims.product(sizes[axes[i]] for i in block) for block in (source_inner, result_inner, kept)
        )
        is_channels_last = (read if packing else written) == channels and (not kept or kept == blocks[0] == min(blocks))
        matches = _may_equal([read, written], [channels, area]) or _may_equal([read, written], [area, channels])
        if matches and _may_equal([outer], [batch]) and not is_channels_last:
            return True
    return False


def _axes_longer_than_one(sizes: Shape) -> Iterator[list[int]]:
    """Every way that it can turn out at run time."""
    choices = [[size != 1] if isinstance(size, int) else [True, False] for size in sizes]
    for flags in itertools.product(*choices):
        yield list(itertools.compress(range(len(sizes)), flags))


def _may_equal(left: Sequence[Dim], right: Sequence[Dim]) -> bool:
    return not any(map(dims.surely_different, left, right))
