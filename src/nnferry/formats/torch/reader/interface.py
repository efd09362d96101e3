"""A program's inputs, outputs and state, as the converted model names them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from nnferry.errors import Error, UnsupportedError, unknown_name
from nnferry.formats.torch.reader.interpreter import Interpreter
from nnferry.formats.torch.reader.promotion import as_type, result_type
from nnferry.formats.torch.reader.values import (
    SCALARS,
    DynamicList,
    Number,
    Poison,
    Quantized,
    Tensor,
    leaves,
    poison_in,
)
from nnferry.frontend.composites.complex_numbers import Complex
from nnferry.frontend.cut import declared_input, prune
from nnferry.ir import DType, Model, Shape, State, Value, Weights, constant
from nnferry.support.record import Record

STATE, NEXT_STATE = "state.", "next_state."


def input_names(own: Sequence[str], given: Sequence[str], required: int) -> list[str]:
    """The converted model's name for each of the program's inputs.

    Given names that are all the program's own pick inputs by name. Any others rename the inputs in order.
    """
    strangers = [name for name in given if name not in own]
    if not strangers:
        return list(own)
    if not required <= len(given) <= len(own) or any(a != b and a in own for a, b in zip(given, own, strict=False)):
        problem = unknown_name(strangers[0], own, "input") if own else "the model has no inputs"
        raise Error(f"{problem}. To rename the inputs, give all {len(own)} of them in order")
    return [*given, *own[len(given) :]]


class _Watched(Record):
    start: Any
    current: Callable[[], Any]


class ModuleState:
    """What the module keeps between calls. All is constant until a run shows that `forward` changes it."""

    def __init__(self, interpreter: Interpreter, changing: Collection[str]) -> None:
        self._interpreter = interpreter
        self._changing = changing
        self._watched: dict[str, _Watched] = {}
        self._inputs: dict[str, Value] = {}
        self._arguments: dict[str, _Watched] = {}

    def watch(self, name: str, item: Any, current: Callable[[], Any]) -> Any:
        """What the program should see in place of the stored item."""
        content = self._interpreter.read(item)
        if name in self._changing:
            if _is_unset(content) and STATE + name in self._interpreter.options.inputs:
                dtype = None if content is None else content.dtype
                item = self._interpreter.heap.tensor(self._add_input(name, dtype, None, None))
            elif isinstance(content, Value) and content.is_constant:
                item.storage.content = self._add_input(name, content.dtype, content.shape, content.weights)
            elif isinstance(content, bool | int | float):
                start = constant(content, result_type(content))
                item = Number(self._add_input(name, start.dtype, (), start.weights))
            elif not isinstance(content, Value):
                item = Poison.because("forward changes this attribute, which is no tensor or number", name)
        self._watched[name] = _Watched(self._snapshot(item), current)
        return item

    def watch_argument(self, name: str, tensor: Tensor) -> None:
        self._arguments[name] = _Watched(self._snapshot(tensor), lambda: tensor)

    def _add_input(self, name: str, dtype: DType | None, shape: Shape | None, start: Weights | None) -> Value:
        interpreter = self._interpreter
        interpreter.graph.states.append(State(STATE + name, NEXT_STATE + name, start))
        type = declared_input(interpreter.options, STATE + name, dtype, shape)
        self._inputs[name] = interpreter.graph.add_input(type, STATE + name)
        return self._inputs[name]

    def _snapshot(self, item: Any) -> list[Any]:
        return [leaf if leaf == leaf else "nan" for leaf in map(self._interpreter.read, leaves(item))]

    def _changed(self, watched: dict[str, _Watched]) -> list[str]:
        return [name for name, each in watched.items() if self._snapshot(each.current()) != each.start]

    def changed(self) -> list[str]:
        return self._changed(self._watched)

    def starts_unset(self) -> bool:
        """Whether `forward` fills an attribute that was saved as None or as an empty tensor."""
        return any(map(self._is_filled, self.changed()))

    def carried(self, numbers: bool) -> list[str]:
        """What changes, less the state whose shape only the user can give. Numbers tend to keep that state's books."""

        def is_carried(name: str) -> bool:
            start = self._watched[name].start
            is_number = len(start) == 1 and isinstance(start[0], SCALARS)
            is_own_choice = self._is_filled(name) or (is_number and not numbers)
            return not is_own_choice or STATE + name in self._interpreter.options.inputs

        return list(filter(is_carried, self.changed()))

    def _is_filled(self, name: str) -> bool:
        start, now = self._watched[name].start, self._interpreter.read(self._watched[name].current())
        return len(start) == 1 and _is_unset(start[0]) and isinstance(now, Value) and not _is_unset(now)

    def _note_forgotten(self) -> None:
        forgotten = [name for name in self.changed() if name not in self._inputs]
        if not forgotten:
            return
        note = f"forward changes {', '.join(forgotten)}, but every call of the converted model sees the saved values"
        if flags := [self._flag(name) for name in forgotten if self._is_filled(name)]:
            note += f". To carry state that starts empty from call to call, give its shape: {' '.join(flags)}"
        self._interpreter.graph.note(note)

    def _flag(self, name: str) -> str:
        value = self._interpreter.read(self._watched[name].current())
        sizes = "x".join(str(size) if isinstance(size, int) else f"S{axis}" for axis, size in enumerate(value.shape))
        return f"--input {STATE}{name}:{sizes}"

    def outputs(self) -> dict[str, Any]:
        graph = self._interpreter.graph
        for name in self._changed(self._arguments):
            graph.note(f"forward writes into its input {name}; the converted model leaves its inputs as they are")
        self._note_forgotten()
        unsaved = {state.input for state in graph.states if state.start is None}
        for name in self._inputs:
            start = "what the module's first call makes" if STATE + name in unsaved else "the module's saved value"
            graph.note(
                f"forward changes {name}, which becomes the input {STATE}{name} and the output {NEXT_STATE}{name}: "
                f"start with {start}, and feed each call's output to the next"
            )
        return {NEXT_STATE + name: self._watched[name].current() for name in self._inputs}


def _is_unset(content: Any) -> bool:
    return content is None or (isinstance(content, Value) and content.size == 0)


def finish(interpreter: Interpreter, result: Any, state: ModuleState, is_cut: bool) -> Model:
    """The graph with its outputs. In a graph that is cut, unknown operators that no output needs are let pass."""
    graph, options = interpreter.graph, interpreter.options
    results = (leaf for leaf in leaves(result) if leaf is not None)
    own = {f"output_{index}": leaf for index, leaf in enumerate(results)} | state.outputs()
    available = interpreter.named | own
    poisoned_result = poison_in(result)
    for name in (*options.outputs, *interpreter.cuts):
        if name not in available:
            interpreter.known(poisoned_result)
            raise unknown_name(name, list(available))
    wanted = {name: interpreter.read(available[name]) for name in options.outputs or own}
    refused = poison_in([wanted, Poison(frozenset(() if is_cut else interpreter.unknown))])
    if refused is not None and refused.causes:
        raise refused.refusal()
    if not wanted:
        raise UnsupportedError("forward returns no tensor")
    interpreter.b.source = "the result"
    for name, item in wanted.items():
        graph.add_output(_output(interpreter, name, item), name)
    order = {name: position for position, name in enumerate(options.inputs)}
    prune(graph, keeps_input=lambda value: not is_cut or value.name in order)
    if all(value.name in order or str(value.name).startswith(STATE) for value in graph.inputs):
        graph.inputs.sort(key=lambda value: order.get(str(value.name), len(order)))
    return Model([graph], interpreter.operator_count)


def _output(interpreter: Interpreter, name: str, item: Any) -> Value:
    if isinstance(item, (Value, *SCALARS)):
        return as_type(interpreter.b, item, result_type(item))
    if isinstance(item, Quantized):
        interpreter.b.note(f"{name} is a quantised tensor, and the converted model gives its real numbers")
        return item.real(interpreter.b)
    if isinstance(item, Complex):
        raise UnsupportedError(f"{name} is complex; return torch.view_as_real of it")
    if isinstance(item, DynamicList):
        raise UnsupportedError(f"{name} is a list whose length depends on the data; return torch.stack of it")
    raise UnsupportedError(f"{name} is a {type(item).__name__}, but outputs must be tensors or numbers")
