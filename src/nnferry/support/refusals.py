"""Gather what cannot be read or written, so that one message names all of it."""

from __future__ import annotations

import shlex
from collections.abc import Iterable
from typing import TypeAlias

from nnferry.errors import UnsupportedError

Cause: TypeAlias = "tuple[str, str]"  # a reason, and the node that it concerns

CUT_AROUND = "cut the graph around these nodes with --input and --output"
_NAMED_NODES = 3
_MOST_FLAGS = 8


def refusal(heading: str, causes: Iterable[Cause], advice: str = CUT_AROUND) -> UnsupportedError:
    """One line for each reason, with its first few nodes."""
    nodes_by_reason: dict[str, dict[str, None]] = {}
    for reason, node in causes:
        nodes_by_reason.setdefault(reason, {})[node] = None
    lines = [f"  {reason}: at {_listed(list(nodes))}" for reason, nodes in nodes_by_reason.items()]
    return UnsupportedError("\n".join([f"{heading}:", *lines, f"Try to {advice}."]))


def cut_with(inputs: Iterable[str], outputs: Iterable[str]) -> str | None:
    """Advice that spells a cut out. None if it takes no flags, or too many to be of use."""
    flags = dict.fromkeys([*(("--input", name) for name in inputs), *(("--output", name) for name in outputs)])
    if not 0 < len(flags) <= _MOST_FLAGS:
        return None
    return f"cut the graph with {' '.join(map(shlex.join, flags))}, and do that part in your application"


def _listed(nodes: list[str]) -> str:
    named, unnamed = nodes[:_NAMED_NODES], nodes[_NAMED_NODES:]
    return ", ".join(named) + (f" and {len(unnamed)} more" if unnamed else "")


class Refusals:
    def __init__(self) -> None:
        self._causes: list[Cause] = []

    def add(self, reason: str, node: str) -> None:
        self._causes.append((reason, node))

    def __bool__(self) -> bool:
        return bool(self._causes)

    def raise_if_any(self, heading: str, advice: str = CUT_AROUND) -> None:
        if self._causes:
            raise refusal(heading, self._causes, advice)
