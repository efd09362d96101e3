"""A subgraph, as the readers of control-flow operators see it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import TypeAlias

from nnferry.formats.onnx.reader.values import SourceValue
from nnferry.ir import Builder
from nnferry.support.record import Record

Continuation: TypeAlias = "Callable[[Builder, list[SourceValue]], list[SourceValue]]"


def give_results(b: Builder, results: list[SourceValue]) -> list[SourceValue]:
    return results


class Body(Record):
    """Each call reads the subgraph afresh into the given builder."""

    read: Callable[[Builder, Sequence[SourceValue], Continuation], list[SourceValue]]
    output_count: int
    vector_inputs: Collection[int]  # the positions of the inputs that are declared with rank 1

    def __call__(self, b: Builder, *arguments: SourceValue) -> list[SourceValue]:
        return self.read(b, arguments, give_results)
