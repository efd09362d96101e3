"""What a tensor of the file can hold while it is being read."""

from __future__ import annotations

from typing import TypeAlias

from nnferry.frontend.composites.complex_numbers import Complex
from nnferry.ir import Value
from nnferry.support.record import Record


class Resource(Record):
    """The handle of a resource variable."""

    name: str


SourceValue: TypeAlias = "Value | Complex | Resource"
