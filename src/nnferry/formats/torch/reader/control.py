"""Branches and loops: evaluated away when their conditions are known, else built as If and While.

A body is run as a trial. Whatever it changed (variables, attributes, lists, tensors' memory) becomes a result of the
If, or a variable of the While.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from nnferry.errors import Error, LimitError
from nnferry.formats.torch.reader.heap import Cell
from nnferry.formats.torch.reader.interpreter import Interpreter
from nnferry.formats.torch.reader.joining import Joiner
from nnferry.formats.torch.reader.values import Number
from nnferry.ir import BOOL, Builder, Value
from nnferry.ops.control import branch, loop

MAX_ITERATIONS = 10_000
CHECKS_NOTE = "the model's assertions on run-time values are left out: inputs that PyTorch rejects give no error"
Body = Callable[[], None]


class RaisedError(Error):
    """The model's own code raises an exception."""


class _WidenedError(Exception):
    """A loop changes more than was thought, so it must be built again."""


@contextmanager
def _inside(interpreter: Interpreter, b: Builder) -> Iterator[dict[Cell, Any]]:
    outer = interpreter.b
    interpreter.b = b
    try:
        with interpreter.heap.trial() as changed:
            yield changed
    finally:
        interpreter.b = outer


def truth(interpreter: Interpreter, condition: Any) -> bool | Number:
    flag = condition if isinstance(condition, bool) else interpreter.known(interpreter.call("Bool", [condition]))
    assert isinstance(flag, bool | Number)
    return flag


def choose(interpreter: Interpreter, condition: Any, then: Body, otherwise: Body) -> None:
    flag = truth(interpreter, condition)
    if isinstance(flag, bool):
        return then() if flag else otherwise()
    joiner = Joiner(interpreter)
    arms: list[tuple[Builder, dict[Cell, Any]]] = []
    templates: dict[Cell, Any] = {}

    def run(b: Builder, body: Body) -> list[Value]:
        with _inside(interpreter, b) as changed:
            body()
            arms.append((b, {cell: cell.get() for cell in changed}))
        return []

    def finish(b: Builder) -> list[Value]:
        """Only now is it known what the first arm must give."""
        run(b, otherwise)
        cells = list(arms[0][1] | arms[1][1])
        states = []
        for builder, changes in arms:
            with _inside(interpreter, builder):
                for cell, item in changes.items():
                    interpreter.heap.put(cell.owner, cell.key, item)
                states.append([joiner.freeze(cell) for cell in cells])
        templates.update(zip(cells, map(joiner.widen, *states), strict=True))
        for (builder, _), state in zip(arms, states, strict=True):
            for value in joiner.extract(builder, list(templates.values()), state):
                builder.graph.add_output(value)
        return []

    try:
        results = branch(interpreter.b, flag.value, lambda b: run(b, then), finish)
    except RaisedError:
        interpreter.b.note(CHECKS_NOTE)
        return then() if arms else otherwise()
    return joiner.restore(templates, results)


def repeat(interpreter: Interpreter, condition: Callable[[], Any], body: Body, unroll: int | None = None) -> None:
    """`while condition(): body()`. With `unroll`, a loop that goes on for longer becomes a While."""
    for iteration in itertools.count():
        flag = truth(interpreter, condition())
        if flag is False:
            return
        if isinstance(flag, Number) or iteration == unroll:
            _build_loop(interpreter, _value(interpreter.b, flag), condition, body)
            return
        if iteration == MAX_ITERATIONS:
            raise too_long(interpreter)
        body()


def too_long(interpreter: Interpreter) -> LimitError:
    return LimitError(f"a loop passes the unrolling limit of {MAX_ITERATIONS} iterations").at(interpreter.b.source)


def _value(b: Builder, flag: bool | Number) -> Value:
    return flag.value if isinstance(flag, Number) else b.value(flag, BOOL)


def _build_loop(interpreter: Interpreter, flag: Value, condition: Callable[[], Any], body: Body) -> None:
    joiner = Joiner(interpreter)
    templates: dict[Cell, Any] = {}
    starts: dict[Cell, Any] = {}
    found: dict[Cell, Any] = {}

    def iterate(b: Builder, carried: list[Value]) -> tuple[Value, list[Value]]:
        with _inside(interpreter, b) as changed:
            joiner.restore(templates, carried)
            body()
            proceed = _value(b, truth(interpreter, condition()))
            ends = {cell: joiner.freeze(cell) for cell in changed}
            found.update({cell: end for cell, end in ends.items() if cell not in templates})
        widened = {cell: joiner.widen(template, ends[cell]) for cell, template in templates.items()}
        if found or any(widened[cell] is not template for cell, template in templates.items()):
            templates.update(widened)
            raise _WidenedError
        return proceed, joiner.extract(b, list(templates.values()), [ends[cell] for cell in templates]) or [proceed]

    while True:
        initial = joiner.extract(interpreter.b, list(templates.values()), list(starts.values()))
        try:
            results = loop(interpreter.b, flag, initial or [flag], iterate)
        except _WidenedError:
            for cell, end in found.items():
                starts[cell] = joiner.freeze(cell)
                templates[cell] = joiner.widen(starts[cell], end)
            found.clear()
        else:
            joiner.restore(templates, results)
            return
