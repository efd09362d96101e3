"""Branches and loops. Subgraphs are read in place, with the types and layout tags of what is passed to them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from nnferry.errors import UnsupportedError
from nnferry.formats.mnn.reader.model import NCHW, Body, Slot
from nnferry.formats.mnn.reader.operands import as_flags, as_int32, first
from nnferry.formats.mnn.reader.table import NodeContext, reads
from nnferry.formats.mnn.reader.values import SourceValue, Tagged, TensorArray, as_value
from nnferry.ir import Builder, Value, require
from nnferry.ops.control import branch, loop
from nnferry.ops.loops import scan
from nnferry.wire.flat_reader import Table

Names = Sequence[str]


def _is_true(b: Builder, item: SourceValue) -> Value:
    return first(b, as_flags(b, as_value(item, "a condition"), "greater"))


def _plain(b: Builder, tensors: Sequence[Tagged], samples: Sequence[Tagged] = ()) -> list[Value]:
    """The IR's control flow passes only tensors, so arrays are stacked. A blank one takes its type from a sample."""
    values = []
    for position, (item, _) in enumerate(tensors):
        if isinstance(item, TensorArray):
            item = item.stacked(b, _plain(b, [samples[position]])[0] if item.is_blank and samples else None)
        values.append(item)
    return values


def _restored(values: Sequence[Value], like: Sequence[Tagged]) -> list[Tagged]:
    require(len(values) == len(like), f"it passes on {len(values)} values in place of {len(like)}")
    return [
        Tagged(item.holding(value) if isinstance(item, TensorArray) else value, layout)
        for value, (item, layout) in zip(values, like, strict=True)
    ]


def _aliases(vectors: Sequence[Table] | None) -> list[Names]:
    return [vector.data or () for vector in vectors or ()]


def _by_alias(aliases: Sequence[Table] | None, ctx: NodeContext) -> dict[str, Tagged]:
    return {name: tensor for names, tensor in zip(_aliases(aliases), ctx.inputs, strict=False) for name in names}


def _call_by_name(b: Builder, ctx: NodeContext, body: Body, known: Mapping[str, Tagged]) -> list[Tagged]:
    given = {slot: known[name] for slot in body.inputs if (name := body.name_of(slot)) in known}
    return ctx.scope.call(b, body, given)


def _output_names(body: Body) -> list[str]:
    return [body.name_of(slot) for slot in body.outputs]


@reads("If", table="IfParam")
def conditional(
    b: Builder,
    condition: Value,
    *passed: SourceValue,
    then_graph: str,
    else_graph: str,
    aliases_inputs: Sequence[Table] | None,
    aliases_outputs: Sequence[Table] | None,
    ctx: NodeContext,
) -> list[Tagged]:
    known = _by_alias(aliases_inputs, ctx)
    pairs = _aliases(aliases_outputs)
    built = []

    def side(name: str, position: int) -> Callable[[Builder], list[Value]]:
        def build(inner: Builder) -> list[Value]:
            body = ctx.model.subgraph(name)
            results = _call_by_name(inner, ctx, body, known)
            if pairs:
                named = dict(zip(_output_names(body), results, strict=True))
                require(all(len(pair) == 2 and pair[position] in named for pair in pairs), f"{name} lacks an output")
                results = [named[pair[position]] for pair in pairs]
            built.append(results[: ctx.output_count])
            return _plain(inner, built[-1])

        return build

    values = branch(b, _is_true(b, condition), side(then_graph, 0), side(else_graph, 1))
    return _restored(values, built[0])


@reads("While", table="WhileParam")
def while_loop(
    b: Builder,
    *passed: SourceValue,
    cond_graph: str | None,
    body_graph: str,
    aliases_inputs: Sequence[Table] | None,
    aliases_outputs: Names | None,
    aliases_updates: Sequence[Table] | None,
    ctx: NodeContext,
) -> list[Tagged]:
    body = ctx.model.subgraph(body_graph)
    if cond_graph is None:
        return _CountedLoop(ctx, body).read(b)
    updates = _aliases(aliases_updates)
    require(all(len(pair) == 2 for pair in updates), "an update is not a pair of names")
    sources = {variable: source for source, variable in updates}
    known = _loop_by_name(b, ctx, ctx.model.subgraph(cond_graph), body, _by_alias(aliases_inputs, ctx), sources)
    final = {source: known[variable] for variable, source in sources.items() if variable in known} | known
    if not all(name in final for name in aliases_outputs or ()):
        raise UnsupportedError("a result that is not one of its variables")
    return [final[name] for name in aliases_outputs or ()]


def _loop_by_name(
    b: Builder, ctx: NodeContext, test: Body, body: Body, start: dict[str, Tagged], sources: Mapping[str, str]
) -> dict[str, Tagged]:
    """TensorFlow's form: `sources` names the output that gives each variable its next value. Gives the last ones."""
    require(test.outputs, f"{test.name} has no output")
    made = dict(zip(_output_names(body), body.outputs, strict=True))
    variables = [name for name, source in sources.items() if name in start and source in made]
    variables = [name for name in variables if not _is_input(body, made[sources[name]], name)]
    if set(sources.values()) & set(_output_names(test)):
        raise UnsupportedError("a variable that its condition updates")

    def holds(inner: Builder, known: Mapping[str, Tagged]) -> Tagged:
        return _call_by_name(inner, ctx, test, known)[0]

    def advance(inner: Builder, known: dict[str, Tagged]) -> list[Tagged]:
        results = dict(zip(_output_names(body), _call_by_name(inner, ctx, body, known), strict=True))
        return [results[sources[name]] for name in variables]

    def step(inner: Builder, values: list[Value]) -> tuple[Value, list[Value]]:
        known = start | dict(zip(variables, _restored(values, initial), strict=True))
        results = advance(inner, known)
        known |= zip(variables, results, strict=True)
        goes_on = _is_true(inner, holds(inner, known).item)
        return goes_on, _plain(inner, results)

    initial = [start[name] for name in variables]
    samples = advance(b, start) if any(isinstance(item, TensorArray) for item, _ in initial) else ()
    last = loop(b, _is_true(b, holds(b, start).item), _plain(b, initial, samples), step)
    return start | dict(zip(variables, _restored(last, samples or initial), strict=True))


def _origin(body: Body, slot: Slot) -> Slot:
    """The value that a chain of Identity operators passes on."""
    while (node := body.writers[slot]).kind == "Identity" and len(node.inputs) == len(node.outputs) == 1:
        if node.inputs[0] < 0:
            break
        slot = node.inputs[0]
    return slot


def _is_input(body: Body, slot: Slot, name: str) -> bool:
    origin = _origin(body, slot)
    return origin in body.inputs and body.name_of(origin) == name


class _CountedLoop:
    """ONNX's form. The body takes the iteration, the condition and the variables, and may give more to be stacked."""

    def __init__(self, ctx: NodeContext, body: Body) -> None:
        self._ctx = ctx
        self._body = body
        self._count = len(ctx.inputs) - 2
        fits = 0 <= self._count <= ctx.output_count < len(body.outputs) and len(body.inputs) == len(ctx.inputs)
        require(fits, f"{body.name} does not fit its inputs and outputs")
        # MNN's loops capture nothing, so outer values travel as variables that never change.
        pairs = enumerate(zip(body.inputs[2:], body.outputs[1:], strict=False))
        self._changing = [position for position, (given, made) in pairs if _origin(body, made) != given]

    def _iterate(
        self, b: Builder, index: Value, variables: Sequence[Tagged]
    ) -> tuple[Value, list[Tagged], list[Tagged]]:
        passed = [Tagged(as_int32(b, index), NCHW), self._ctx.inputs[1], *self._merged(variables)]
        proceed, *results = self._ctx.scope.call(b, self._body, dict(zip(self._body.inputs, passed, strict=True)))
        changed = [results[position] for position in self._changing]
        return _is_true(b, proceed.item), changed, results[self._count : self._ctx.output_count]

    def _merged(self, variables: Sequence[Tagged]) -> list[Tagged]:
        changed = dict(zip(self._changing, variables, strict=True))
        return [changed.get(position, tensor) for position, tensor in enumerate(self._ctx.inputs[2:])]

    def read(self, b: Builder) -> list[Tagged]:
        trips = first(b, as_value(self._ctx.inputs[0].item, "a trip count"))
        require(trips.dtype.kind == "i", f"a trip count cannot be {trips.type}")
        proceed = _is_true(b, self._ctx.inputs[1].item)
        initial = [self._ctx.inputs[2 + position] for position in self._changing]
        # The runtime cannot stack nothing, so a loop that stacks runs at least once.
        surely_runs = self._ctx.output_count > self._count or (proceed.scalar() is True and (trips.scalar() or 0) > 0)
        has_arrays = any(isinstance(item, TensorArray) for item, _ in initial)
        samples: list[Tagged] = []
        early: list[Tagged] | None = None
        if surely_runs or has_arrays:
            goes_on, samples, items = self._iterate(b, b.value(0), initial)
            if surely_runs and any(map(_changes_type, initial, samples)):
                # A state may start as one row that the body broadcasts. Peel off that iteration, so shapes are stable.
                proceed = goes_on
                initial = samples
                early = items
                trips = b.sub(trips, 1)
                if proceed.scalar() is False or (trips.is_constant and trips.scalar() <= 0):
                    return [*self._merged(initial), *(Tagged(_row(b, item), layout) for item, layout in early)]
        stacked: list[Tagged] = []

        def step(inner: Builder, index: Value, values: list[Value]) -> tuple[Value, list[Value], list[Value]]:
            index = index if early is None else inner.add(index, 1)
            goes_on, changed, rows = self._iterate(inner, index, _restored(values, initial))
            stacked[:] = rows
            return goes_on, _plain(inner, changed), _plain(inner, stacked)

        last, stacks = scan(b, trips, _plain(b, initial, samples), step, condition=proceed)
        if early is not None:
            stacks = [b.concat(_row(b, head.item), rest, axis=0) for head, rest in zip(early, stacks, strict=True)]
        layouts = [layout for _, layout in stacked]
        return [*self._merged(_restored(last, samples or initial)), *map(Tagged, stacks, layouts)]


def _row(b: Builder, item: SourceValue) -> Value:
    return b.unsqueeze(as_value(item, "a stacked result"), axes=[0])


def _changes_type(before: Tagged, after: Tagged) -> bool:
    return isinstance(before.item, Value) and isinstance(after.item, Value) and before.item.shape != after.item.shape
