"""A subgraph, as the readers of control-flow operators see it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from nnferry.formats.onnx.reader.values import Item
from nnferry.ir import Builder

Continuation: TypeAlias = "Callable[[Builder, list[Item]], list[Item]]"


def give_results(b: Builder, results: list[Item]) -> list[Item]:
    return results


@dataclass(frozen=True)
class Body:
    """Each call reads the subgraph afresh into the given builder."""

    read: Callable[[Builder, Sequence[Item], Continuation], list[Item]]
    output_count: int
    vector_inputs: Collection[int]  # the positions of the inputs that are declared with rank 1

    def __call__(self, b: Builder, *arguments: Item) -> list[Item]:
        return self.read(b, arguments, give_results)
