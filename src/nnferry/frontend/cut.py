"""The part of a source that the user asks for: its inputs' types, and the nodes between its inputs and outputs."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Protocol, TypeVar

from nnferry.errors import Error, unknown_name
from nnferry.ir import FLOAT32, DType, Graph, Shape, TensorType, Value
from nnferry.ir.types import format_shape
from nnferry.options import ReadOptions

if TYPE_CHECKING:

    class Linked(Protocol):
        """A source's node. Its tensors go by whatever the format uses: names or indices."""

        @property
        def inputs(self) -> Iterable[Hashable]: ...

        @property
        def outputs(self) -> Iterable[Hashable]: ...


SourceNode = TypeVar("SourceNode", bound="Linked")


def declared_input(options: ReadOptions, name: str, dtype: DType | None, shape: Shape | None) -> TensorType:
    """An input's type, from what the source declares (None where it is silent) and what the user pinned.

    A pin may replace a declared size; the type rules then refuse what the model cannot take.
    """
    spec = options.inputs.get(name)
    if spec is None:
        if shape is None:
            raise Error(f"input {name} has no declared shape; give one, as in --input {name}:1x3x224x224")
        return TensorType(dtype or FLOAT32, shape)
    if shape is not None and len(shape) != len(spec.shape):
        declared, given = format_shape(shape), format_shape(spec.shape)
        raise Error(f"input {name} is declared as {declared}, so it cannot take {given}: the ranks differ")
    if dtype is not None and spec.dtype is not None and dtype != spec.dtype:
        raise Error(f"input {name} is declared as {dtype.name}, so it cannot be {spec.dtype.name}")
    return TensorType(spec.dtype or dtype or FLOAT32, spec.shape)


def check_names(options: ReadOptions, known: Iterable[str]) -> None:
    """Refuse an input or output that names none of the source's tensors."""
    if options.inputs or options.outputs:
        names = list(known)
        for name in (*options.inputs, *options.outputs):
            if name not in names:
                raise unknown_name(name, names)


def needed_nodes(
    nodes: Sequence[SourceNode],
    outputs: Iterable[Hashable],
    given: Collection[Hashable],
    has_effect: Callable[[SourceNode], bool] = lambda node: False,
) -> list[SourceNode]:
    """Of nodes in running order, those that lead from the given tensors to the outputs.

    A tensor that is written several times, as by layers that work in place, stands for its latest value.
    """
    wanted, found = set(outputs), []
    for node in reversed(nodes):
        made = [tensor for tensor in node.outputs if tensor in wanted and tensor not in given]
        if made or has_effect(node):
            wanted.difference_update(made)
            wanted.update(node.inputs)
            found.append(node)
    return found[::-1]


def prune(graph: Graph, keeps_input: Callable[[Value], bool] = lambda value: True) -> None:
    """Remove the nodes that no output needs, and then the unread inputs that are not to be kept."""
    for node in reversed(graph):
        graph.remove_if_unused(node)
    graph.inputs = [value for value in graph.inputs if value.uses or keeps_input(value)]
    inputs = {value.name for value in graph.inputs}
    graph.states = [state for state in graph.states if state.input in inputs and state.output in graph.output_names]
