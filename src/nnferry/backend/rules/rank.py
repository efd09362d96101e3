"""Bring nodes down to a rank that kernels take, by merging the neighbouring axes that an op treats alike.

Where too many axes remain, the op is done in two steps. So any limit from 4 up can be met.
Sizes come from the operands: a result's may be symbols that no tensor in scope can tell.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Final

from nnferry.ir import OPS, Builder, Dim, Node, OpName, Shape, Value, dims
from nnferry.ir.types import broadcast_shapes
from nnferry.ops import REDUCTIONS
from nnferry.ops.elementwise import ELEMENTWISE
from nnferry.ops.movement import consecutive_runs, reshape_to
from nnferry.passes.movement import fits_constant_shape
from nnferry.passes.rewrite import Rules, reapply

PORTABLE_RANK = 4

Runs = list[list[int]]
Results = Value | list[Value] | None
# (builder, node, limit, must). Unless it must, a plan gives None where meeting the limit would take more steps.
Plan = Callable[[Builder, Node, int, bool], Results]

_ALONG_ONE_AXIS: Final = ("concat", "split", "softmax", "log_softmax", "cumsum", "arg_max", "arg_min", "top_k")


def limit_rank(limit_for: Callable[[Node], int], *, prefers_rank_4: bool = True) -> Rules:
    """Rules for a runtime whose kernel takes at most `limit_for(node)` axes, which must be 4 or more.

    With `prefers_rank_4`, broadcasts, transposes, slices and pads also drop to that if it costs nothing, because older
    runtimes and delegates stop there. Reshapes keep their rank, and so do the graph's inputs and outputs.
    """
    rules = Rules()

    @rules.on()
    def lower_rank(b: Builder, node: Node) -> Results:
        tensors = [node.output, *node.operands]
        rank = max(value.rank for value in tensors)
        if rank <= PORTABLE_RANK or (plan := _plan_for(node)) is None:
            return None
        limit = limit_for(node)
        if rank > limit:
            return plan(b, node, limit, True)
        is_limited = plan in (_transpose, _slice, _per_axis) or (plan is _elementwise and _broadcasts(node))
        is_free = all(fits_constant_shape(value.shape) for value in tensors)
        return plan(b, node, PORTABLE_RANK, False) if prefers_rank_4 and is_limited and is_free else None

    return rules


def _plan_for(node: Node) -> Plan | None:
    if node.op in _PLANS:
        return _PLANS[node.op]
    return _elementwise if OPS[node.op].axis_rule is ELEMENTWISE and "axes" not in node.attrs else None


def _runs(keys: Sequence[Hashable], is_unit: Sequence[bool]) -> Runs:
    """Neighbouring axes with equal keys. An axis that is 1 throughout joins any run whose key is not a number."""
    runs: Runs = []
    last: Hashable = None
    for axis, key in enumerate(keys):
        if runs and (key == last or (is_unit[axis] and not isinstance(last, int))):
            runs[-1].append(axis)
        elif runs and not isinstance(key, int) and all(is_unit[earlier] for earlier in runs[-1]):
            runs[-1].append(axis)
            last = key
        else:
            runs.append([axis])
            last = key
    return runs


def _around(touched: Sequence[int], rank: int) -> Runs:
    """Each touched axis alone, and the others merged between them."""
    return _runs([axis if axis in touched else None for axis in range(rank)], [False] * rank)


def _full_shape(x: Value, rank: int) -> tuple[Dim, ...]:
    return (1,) * (rank - x.rank) + x.shape


def _merged(b: Builder, x: Value, runs: Runs) -> Value:
    shape = _full_shape(x, runs[-1][-1] + 1)
    return reshape_to(b, x, [dims.product(shape[axis] for axis in run) for run in runs]) if x.rank else x


def _restored(b: Builder, results: Sequence[Value], runs: Runs, shape: Sequence[Dim]) -> list[Value]:
    """Merged axes get their sizes from `shape`. A lone one keeps the result's, which only the result may tell."""
    return [
        reshape_to(b, y, [shape[axis] if len(run) > 1 else y.shape[i] for i, run in enumerate(runs) for axis in run])
        for y in results
    ]


def _position(runs: Runs, axis: int) -> int:
    return next(index for index, run in enumerate(runs) if axis in run)


def _broadcasts(node: Node) -> bool:
    return any(value.shape != node.output.shape for value in node.operands if value.rank)


def _broadcast_runs(operands: Sequence[Shape], result: Shape) -> Runs:
    """Neighbouring axes along which the same operands repeat. One where only the run will tell stays alone."""
    keys: list[Hashable] = []
    for axis, sizes in enumerate(zip(*operands, strict=True)):
        is_known = set(sizes) <= {1, result[axis]}
        keys.append(tuple(size == 1 for size in sizes) if is_known else axis)
    return _runs(keys, [size == 1 for size in result])


def _elementwise(b: Builder, node: Node, limit: int, must: bool) -> Results:
    shape = broadcast_shapes(*(x.shape for x in node.operands))
    runs = _broadcast_runs([_full_shape(x, len(shape)) for x in node.operands], shape)
    if len(runs) <= limit:
        return _restored(b, reapply(b, node, *(_merged(b, x, runs) for x in node.operands)), runs, shape)
    if not must:
        return None
    flat = [b.flatten(b.broadcast_to(x, list(shape))) if x.rank else x for x in node.operands]
    return reshape_to(b, reapply(b, node, *flat)[0], shape)


def _along_one_axis(b: Builder, node: Node, limit: int, must: bool) -> Results:
    runs = _around([node.attrs["axis"]], node.output.rank)
    operands = [_merged(b, x, runs) for x in node.operands]
    results = reapply(b, node, *operands, axis=_position(runs, node.attrs["axis"]))
    return _restored(b, results, runs, node.input(0).shape)


def _reduction(b: Builder, node: Node, limit: int, must: bool) -> Results:
    (x,) = node.operands
    axes = node.attrs["axes"]
    if node.op == "reduce_mean" and not x.is_float:
        return None  # each step would truncate; its expansion is a sum
    runs = _runs([(axis in axes,) for axis in range(x.rank)], [False] * x.rank)
    reduced = [index for index, run in enumerate(runs) if run[0] in axes]
    if len(runs) <= limit:
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        return _restored(b, reapply(b, node, _merged(b, x, runs), axes=reduced), runs, shape)
    first = runs[reduced[0]]
    return reapply(b, node, *reapply(b, node, x, axes=first), axes=[axis for axis in axes if axis not in first])


def _slice(b: Builder, node: Node, limit: int, must: bool) -> Results:
    x, starts, ends = node.operands
    axes = node.attrs["axes"]
    steps = node.attrs["steps"]
    runs = _around(axes, x.rank)
    if len(runs) <= limit:
        moved = [_position(runs, axis) for axis in axes]
        return _restored(b, reapply(b, node, _merged(b, x, runs), starts, ends, axes=moved), runs, x.shape)
    if not must:
        return None
    for index in range(len(axes)):
        bounds = [b.gather(vector, [index], axis=0) for vector in (starts, ends)]
        x = b.slice(x, *bounds, axes=[axes[index]], steps=[steps[index]])
    return x


def _per_axis(b: Builder, node: Node, limit: int, must: bool) -> Results:
    """A pad or a tile, whose second operand has runs of one amount for each axis."""
    x, amounts, *others = node.operands
    entries = amounts.elements()
    neutral = 1 if node.op == "tile" else 0
    touched = [axis for axis in range(x.rank) if any(entry != neutral for entry in entries[axis :: x.rank])]
    runs = _around(touched, x.rank)
    if len(runs) <= limit:
        kept = b.gather(amounts, [start + run[0] for start in range(0, len(entries), x.rank) for run in runs], axis=0)
        return _restored(b, reapply(b, node, _merged(b, x, runs), kept, *others), runs, x.shape)
    if not must:
        return None
    for axis in touched:
        own = [b.gather(amounts, i, axis=0) if i % x.rank == axis else neutral for i in range(len(entries))]
        (x,) = reapply(b, node, x, b.value(own), *others)
    return x


def _transpose(b: Builder, node: Node, limit: int, must: bool) -> Results:
    (x,) = node.operands
    perm = node.attrs["perm"]
    kept = [axis for axis in range(x.rank) if x.shape[axis] != 1]
    order = [kept.index(axis) for axis in perm if axis in kept]
    groups = consecutive_runs(order)
    if len(groups) <= limit or (not must and len(groups) < x.rank):
        sources = sorted(groups)
        merged = reshape_to(b, x, [dims.product(x.shape[kept[axis]] for axis in group) for group in sources])
        return reshape_to(b, b.transpose(merged, perm=list(map(sources.index, groups))), [x.shape[i] for i in perm])
    if not must:
        return None
    # Moving one axis into place needs four groups at most.
    place = next(index for index, axis in enumerate(perm) if axis != index)
    first = [*perm[: place + 1], *(axis for axis in range(place, x.rank) if axis != perm[place])]
    return b.transpose(b.transpose(x, perm=first), perm=list(map(first.index, perm)))


def _gather(b: Builder, node: Node, limit: int, must: bool) -> Results:
    x, indices = node.operands
    axis = node.attrs["axis"]
    runs = _around([axis], x.rank)
    rows = b.gather(_merged(b, x, runs), b.flatten(indices), axis=_position(runs, axis))
    return reshape_to(b, rows, [*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]])


def _linear(b: Builder, node: Node, limit: int, must: bool) -> Results:
    x, *weights = node.operands
    runs = _around([x.rank - 1], x.rank)
    return _restored(b, reapply(b, node, _merged(b, x, runs), *weights), runs, x.shape)


def _matmul(b: Builder, node: Node, limit: int, must: bool) -> Results:
    batch = broadcast_shapes(*(x.shape[:-2] for x in node.operands))
    operands = node.operands
    runs = _broadcast_runs([_full_shape(x, len(batch) + 2)[:-2] for x in operands], batch)
    if len(runs) + 2 > limit:
        runs = [list(range(len(batch)))]
        operands = [b.broadcast_to(x, [*batch, *x.shape[-2:]]) for x in operands]
    runs += [[len(batch)], [len(batch) + 1]]
    return _restored(b, reapply(b, node, *(_merged(b, x, runs) for x in operands)), runs, batch)


_PLANS: dict[OpName, Plan] = {
    **dict.fromkeys(_ALONG_ONE_AXIS, _along_one_axis),
    **dict.fromkeys(REDUCTIONS, _reduction),
    **dict.fromkeys(("pad", "tile"), _per_axis),
    "slice": _slice,
    "transpose": _transpose,
    "gather": _gather,
    "linear": _linear,
    "matmul": _matmul,
}
