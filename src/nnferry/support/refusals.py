"""Gather what cannot be read or written, so that one message names all of it."""

from __future__ import annotations

from nnferry.errors import UnsupportedError

_NAMED_NODES = 3


class Refusals:
    def __init__(self) -> None:
        self._nodes: dict[str, dict[str, None]] = {}

    def add(self, reason: str, node: str) -> None:
        self._nodes.setdefault(reason, {})[node] = None

    def __bool__(self) -> bool:
        return bool(self._nodes)

    def raise_if_any(
        self, heading: str, advice: str = "cut the graph around these nodes with --input and --output"
    ) -> None:
        lines = []
        for reason, nodes in self._nodes.items():
            more = f" and {len(nodes) - _NAMED_NODES} more" if len(nodes) > _NAMED_NODES else ""
            lines.append(f"  {reason}: at {', '.join(list(nodes)[:_NAMED_NODES])}{more}")
        if lines:
            raise UnsupportedError("\n".join([f"{heading}:", *lines, f"Try to {advice}."]))
