"""What the runtime keeps from one run to the next becomes an input, and an output with `_next` after its name."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field

from nnferry.ir import Graph, State, TensorType, Value

NEXT = "_next"


@dataclass(eq=False, repr=False)
class Variables:
    """One for a whole model."""

    graph: Graph
    reserved: Collection[str]
    inputs: dict[object, Value] = field(default_factory=dict)  # by tensor index, or by resource name
    initial: dict[str, Value] = field(default_factory=dict)  # what the initialising subgraph assigns
    assigned: set[str | None] | None = None  # the variables that a run may assign, once known; None is any

    def add(self, key: object, name: str, type: TensorType) -> Value:
        while any(taken in (name, name + NEXT) for taken in (*self.reserved, *(x.name for x in self.graph.inputs))):
            name += "_"
        self.inputs[key] = self.graph.add_input(type, name)
        return self.inputs[key]

    def close(self, final: dict[object, Value]) -> None:
        for key, value in self.inputs.items():
            self.graph.add_output(final.get(key, value), f"{value.name}{NEXT}")
            start = self.initial.get(key) if isinstance(key, str) else None
            self.graph.states.append(State(f"{value.name}", f"{value.name}{NEXT}", start.weights if start else None))
            self.graph.note(
                f"the state {value.name} is now an input: start it at {_described(start, value)}, "
                f"and then feed it each run's {value.name}{NEXT}"
            )


def _described(start: Value | None, state: Value) -> str:
    if start is None or not start.is_constant or start.size == 0:
        quant = state.type.quant
        return "0" if quant is None or quant.axis is not None else str(quant.zero_point.item())
    data = start.array()
    return str(data.flat[0].item()) if (data == data.flat[0]).all() else f"the source's constant {start.name}"
