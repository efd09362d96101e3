"""A counted loop whose body is nothing but LSTM, GRU or plain recurrent cells becomes those layers.

TensorFlow writes every recurrent layer as such a loop. As one op, it gets the runtime's own kernel, or at least has
its input projected once for all steps.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from nnferry.ir import Builder, Dim, Node, OpName, Value, dims
from nnferry.passes.affine_forms import AffineForm, affine_form, column_range
from nnferry.passes.algebra import both_orders
from nnferry.passes.rewrite import Rules

RULES = Rules()


@RULES.on("while")
def fuse_recurrent_loop(b: Builder, node: Node) -> Sequence[Value] | None:
    if not any(inner.op == "tanh" for inner in node.attrs["body"]):
        return None
    loop = _Loop(b, node)
    if loop.trips is None:
        return None
    updated = {new: old for old, new in loop.updates.items() if old.is_float and old.rank == new.rank == 2}
    for new in (value for inner in node.attrs["body"] for value in inner.outputs if value in updated):
        for recognize in (_lstm, _gru, _plain):
            if recognize(loop, updated[new], new):
                break
    results = [
        loop.result(old) if out.uses else Value(out.type) for old, out in zip(loop.updates, node.outputs, strict=True)
    ]
    return [value for value in results if value is not None] if loop.last and None not in results else None


class _Loop:
    """Tells, for values of the body, what they are over all the iterations and at the last one."""

    def __init__(self, b: Builder, node: Node) -> None:
        body = node.attrs["body"]
        self.b = b
        self.outer: dict[Value, Value] = dict(zip(body.inputs, node.operands[1:], strict=True))
        self.updates: dict[Value, Value] = dict(zip(body.inputs, body.outputs[1:], strict=False))
        self.counters = {old for old in self.updates if self._counts(old)}
        self.trips = self._trips(node.input(0), body.outputs[0])
        self.last: dict[Value, Value] = {}
        self._sequences: dict[Value, Value] = {}

    def _counts(self, old: Value) -> bool:
        is_step = any(one is old and other.scalar() == 1 for one, other in _pairs(self.updates[old], "add"))
        return is_step and old.rank == 0 and not old.is_float and self.outer[old].scalar() == 0

    def _trips(self, first: Value, proceed: Value) -> Dim | None:
        """The loop must test `counter < limit` before each iteration, against one limit or several."""
        counts = [self.updates[old] for old in self.counters]
        limits = []
        for test in _conjuncts(proceed):
            node = test.made_by("less")
            if node is None or node.input(0) not in counts or node.input(1) in self.updates or test.rank:
                return None
            limits.append(self.outer.get(node.input(1), node.input(1)).elements()[0])
        if None in limits:
            return None
        trips: Dim = functools.reduce(dims.minimum, limits)
        for test in _conjuncts(first):
            node = test.made_by("less")
            is_same = node is not None and node.input(0).scalar() == 0 and node.input(1).elements()[0] in limits
            if not is_same and test.scalar() is not True:
                return None
        return None if dims.surely_le(trips, 0) else trips

    def sequence(self, value: Value) -> Value | None:
        """[time, batch, features]"""
        node = value.made_by("gather")
        if node is None or node.attrs["axis"] != 0 or node.input(1) not in self.counters:
            return self._sequences.get(value)
        whole = self.outer.get(node.input(0)) if node.input(0) not in self.updates else None
        return whole if whole is not None and whole.rank == 3 and whole.shape[0] == self.trips else None

    def starts(self, x: Value, *states: Value) -> list[Value]:
        """The initial states, which may be left out if all are zeros."""
        values = [self.outer[state] for state in states]
        fills = (node.input(0) if (node := value.made_by("broadcast_to")) else value for value in values)
        if all(fill.is_constant and not fill.array().any() for fill in fills):
            return []
        return [self.b.broadcast_to(value, [x.shape[1], value.shape[1]]) for value in values]

    def record(self, states: Sequence[Value], results: Sequence[Value]) -> bool:
        self._sequences[states[0]] = results[0]
        self.last.update(zip(states, results[1:], strict=True))
        return True

    def result(self, old: Value) -> Value | None:
        new = self.updates[old]
        if old in self.counters:
            assert self.trips is not None
            return self.b.value(self.trips, old.dtype)
        if (state := _as_row(new)) in self.last:
            return self.b.unsqueeze(self.last[state], axes=[0])
        node = new.made_by("scatter_nd")
        if node is None or node.attrs["reduction"] != "none":
            return self.last.get(new)
        buffer, index, row = node.operands
        buffer = spread.input(0) if (spread := buffer.made_by("broadcast_to")) else buffer
        is_filled = buffer is old and self.outer[old].shape[0] == self.trips and index.shape == (1, 1)
        while moved := index.made_by("reshape", "unsqueeze"):
            index = moved.input(0)
        return self._sequences.get(_as_row(row)) if is_filled and index in self.counters else None


def _conjuncts(test: Value, depth: int = 3) -> list[Value]:
    node = test.made_by("logical_and")
    return [part for side in node.operands for part in _conjuncts(side, depth - 1)] if node and depth else [test]


def _as_row(value: Value) -> Value:
    """The matrix that this is, with a first axis of size 1 added. Otherwise a value that is no state."""
    node = value.made_by("reshape", "unsqueeze")
    is_row = node is not None and value.rank == 3 and (value.shape[0], value.shape[2]) == (1, node.input(0).shape[-1])
    return node.input(0) if node is not None and is_row else Value(value.type)


def _pairs(value: Value, op: OpName) -> list[tuple[Value, Value]]:
    """The operands either way round, if this commutative op made the value."""
    node = value.made_by(op)
    return both_orders(node) if node else []


def _partner(value: Value, op: OpName, known: Value) -> Value | None:
    return next((other for one, other in _pairs(value, op) if one is known), None)


def _gate(b: Builder, value: Value | None, activation: OpName) -> AffineForm | None:
    """What the activation is applied to. It may be applied to several gates before they are split."""
    if value is None:
        return None
    part = column_range(value)
    node = (part[0] if part else value).made_by(activation)
    form = None if node is None else affine_form(b, node.input(0))
    return form.columns(b, *part[1:]) if form and part else form


def _layer(loop: _Loop, old: Value, gates: Sequence[AffineForm | None]) -> list[Value] | None:
    """The input sequence, weight, recurrence and bias, if each gate reads just one input and the hidden state."""
    forms = [gate for gate in gates if gate is not None]
    sources = {source for form in forms for source in form.weights} - {old}
    if len(forms) < len(gates) or len(sources) != 1:
        return None
    (source,) = sources
    x = loop.sequence(source)
    if x is None or any(len(form.weights) != 2 or form.bias.shape != old.shape[1:] for form in forms):
        return None
    columns = zip(*((form.weights[source], form.weights[old], form.bias) for form in forms), strict=True)
    return [x, *(loop.b.concat(*parts, axis=0) for parts in columns)]


def _lstm(loop: _Loop, old: Value, new: Value) -> bool:
    b = loop.b
    cells = {after: before for before, after in loop.updates.items()}
    for emit, squashed in _pairs(new, "mul"):
        node = squashed.made_by("tanh")
        if node is None or (cell := node.input(0)) not in cells or cell.shape[1:] != old.shape[1:]:
            continue
        for kept, added in _pairs(cell, "add"):
            for admit, candidate in _pairs(added, "mul"):
                gates = [_gate(b, gate, "sigmoid") for gate in (admit, emit, _partner(kept, "mul", cells[cell]))]
                if layer := _layer(loop, old, [*gates, _gate(b, candidate, "tanh")]):
                    starts = loop.starts(layer[0], old, cells[cell])
                    return loop.record([new, cell], b.emit("lstm", *layer, *starts))
    return False


def _gru(loop: _Loop, old: Value, new: Value) -> bool:
    b = loop.b
    for kept, added in _pairs(new, "add"):
        update = _partner(kept, "mul", old)
        for share, candidate in _pairs(added, "mul"):
            rest = share.made_by("sub")
            squash = candidate.made_by("tanh")
            if rest is None or squash is None or rest.input(0).scalar() != 1 or rest.input(1) is not update:
                continue
            for reset, form, late_bias in _resets(b, squash.input(0), old):
                if layer := _layer(loop, old, [_gate(b, update, "sigmoid"), _gate(b, reset, "sigmoid"), form]):
                    biases = late_bias and b.pad(late_bias, [2 * old.shape[1], 0])
                    starts = loop.starts(layer[0], old)
                    results = b.apply("gru", *layer, biases, *starts, linear_before_reset=bool(biases))
                    return loop.record([new], results)
    return False


def _resets(b: Builder, total: Value, old: Value) -> Iterator[tuple[Value, AffineForm, Value | None]]:
    """Readings of a GRU's candidate: the reset gate, the form without it, and any bias that the gate also scales."""
    if form := affine_form(b, total):
        for source in form.weights:
            if (reset := _partner(source, "mul", old)) and old not in form.weights:
                weights = {old if key is source else key: weight for key, weight in form.weights.items()}
                yield reset, AffineForm(weights, form.bias), None
    for direct, gated in _pairs(total, "add"):
        for reset, recalled in _pairs(gated, "mul"):
            form = affine_form(b, direct)
            late = affine_form(b, recalled)
            if form is None or late is None or late.bias.shape != form.bias.shape:
                continue
            if list(late.weights) == [old] and old not in form.weights:
                yield reset, AffineForm(form.weights | late.weights, form.bias), late.bias


def _plain(loop: _Loop, old: Value, new: Value) -> bool:
    layer = _layer(loop, old, [_gate(loop.b, new, "tanh")])
    return layer is not None and loop.record([new], loop.b.emit("rnn", *layer, *loop.starts(layer[0], old)))
