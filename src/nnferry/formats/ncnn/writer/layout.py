"""How a tensor lies in a blob, and the Reshape from one way to another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from nnferry.formats.ncnn.writer.net import Blob, Net, Settings, letters, size_settings
from nnferry.formats.ncnn.writer.sizes import Sizes
from nnferry.ir import Dim, Shape, Sym, dims

_COPIED, _INFERRED = 0, -1


class Layout(NamedTuple):
    """The tensor's elements are in the order of the Mat's axes, with the batch put in at `axis`."""

    mat: Shape
    batch: Dim = 1
    axis: int = 0

    @staticmethod
    def of(shape: Sequence[Dim], axis: int | None) -> Layout:
        if axis is None:
            return Layout(tuple(shape) or (1,))
        is_outermost = shape[axis] == 1 or dims.product(shape[:axis]) == 1
        return Layout((*shape[:axis], *shape[axis + 1 :]) or (1,), shape[axis], 0 if is_outermost else axis)

    @property
    def shape(self) -> Shape:
        return self.mat if self.batch == 1 else (*self.mat[: self.axis], self.batch, *self.mat[self.axis :])

    def keeps_batch_of(self, other: Layout) -> bool:
        """Whether each entry of the batch holds the same elements in both."""
        outer, other_outer = (dims.product(each.mat[: each.axis]) for each in (self, other))
        return self.batch == other.batch and outer == other_outer


class Reshaper:
    def __init__(self, net: Net, sizes: Sizes) -> None:
        self._net = net
        self._sizes = sizes

    def within_batch(self, blob: Blob, mat: Sequence[Dim]) -> Blob:
        if tuple(mat) == blob.mat:
            return blob
        own = dict(zip(letters(len(blob.mat)), blob.mat, strict=True))
        may_repack = len(mat) != len(blob.mat) and (len(blob.mat), len(mat)) != (3, 4)
        if may_repack:  # a 0 might then copy the count of packs, not of elements
            del own[letters(len(blob.mat))[0]]
        return self._reshape(blob, Layout(tuple(mat), blob.batch), mat, list(map(own.get, letters(len(mat)))), {})

    def between(self, blob: Blob, old: Layout, new: Layout) -> Blob:
        if new.keeps_batch_of(old):
            return self.within_batch(blob, new.mat)
        if old.axis == new.axis != 0:  # ncnn would take equal axes for equal entries
            flat = Layout((dims.product(old.shape),))
            return self.between(self.between(blob, old, flat), flat, new)
        axes: Settings = {key: layout.axis for key, layout in ((12, old), (13, new)) if layout.batch != 1}
        return self._reshape(blob, new, new.shape, [*old.shape, *[None] * len(new.shape)], axes)

    def _reshape(
        self, blob: Blob, new: Layout, shape: Sequence[Dim], copied: Sequence[Dim | None], axes: Settings
    ) -> Blob:
        """`copied` has the size that a 0 stands for on each axis."""
        sizes = [_COPIED if isinstance(n, Sym) and n == same else n for n, same in zip(shape, copied, strict=False)]
        if dynamic := [axis for axis, size in enumerate(sizes) if isinstance(size, Sym)]:
            costliest = max(dynamic, key=lambda axis: self._cost(sizes[axis], blob))
            sizes[costliest] = _INFERRED
        bottoms = [blob]
        if len(dynamic) <= 1 and len(sizes) <= 4:
            settings = size_settings(sizes)
        else:
            settings = {6: self._sizes.expression(sizes[::-1], bottoms)}
        result = self._net.add("Reshape", bottoms, settings | axes, new.mat, batch=new.batch)
        result.producer.is_exact |= blob.producer.is_exact
        return result

    def _cost(self, size: Dim, blob: Blob) -> tuple[bool, bool, int]:
        return not self._sizes.can_read(size), size not in blob.mat, len(str(size))
