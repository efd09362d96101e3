"""The last pass before writing: give every value a name of its own, and every output its own tensor."""

from __future__ import annotations

import itertools

from nnferry.ir import Builder, Graph, Value


def separate_outputs(graph: Graph, *, names_may_repeat: bool = False) -> None:
    """Copy each output that is also an input, a constant or an earlier output. Run this before the last legalise.

    An output that has its input's name is copied only if two tensors may have one name.
    """
    for nested in graph.graphs():
        seen: set[Value] = set()
        for position, (value, name) in enumerate(zip(nested.outputs, nested.output_names, strict=True)):
            is_the_input = nested is graph and value in graph.inputs and value.name == name and not names_may_repeat
            if (value.producer is None and not is_the_input) or value in seen:
                nested.sink.set_input(position, Builder(nested, source=name).identity(value))
            seen.add(value)


def unique_names(graph: Graph) -> dict[Value, str]:
    """Names for all values, subgraphs and constants included. Inputs and outputs keep theirs; so do others if free."""
    names = {value: value.name or "" for value in graph.inputs}
    names |= dict(zip(graph.outputs, graph.output_names, strict=True))
    taken = set(names.values())
    serial = itertools.count()
    for nested in reversed(list(graph.graphs())):
        used = (value for node in nested for value in (*node.inputs, *node.outputs))
        for value in itertools.chain(nested.inputs, used, nested.outputs):
            if value is None or value in names:
                continue
            name = value.name
            while not name or name in taken:
                name = f"{value.name or ''}#{next(serial)}"
            names[value] = name
            taken.add(name)
    return names
