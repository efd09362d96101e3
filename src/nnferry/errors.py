"""Every expected failure. Anything else that escapes is a fault in nnferry itself."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from nnferry.report import Report


class Error(Exception):
    """A refusal: the message names the cause and what to try."""

    node = ""  # the source's node that the message starts with
    _reason = ""

    @property
    def reason(self) -> str:
        """The message without its node."""
        return self._reason if self.node else str(self)

    def reason_at(self, node: str) -> str:
        """What went wrong, seen from this node. If it was in another, such as an inner one, that one stays named."""
        return self.reason if self.node == node else str(self)

    def at(self, node: str) -> Self:
        """Make the message start with the node that it concerns."""
        self._reason = self.reason_at(node)
        self.node = node
        self.args = (f"{node}: {self._reason}",)
        return self


class InvalidModelError(Error):
    """The source is damaged, or breaks the rules of its own format."""


class UnsupportedError(Error):
    """The source is valid, but cannot be carried to the target exactly."""


class LimitError(UnsupportedError):
    """The source is past a stated limit. This ends the whole reading, where other refusals are gathered."""


class UsageError(Error):
    """An argument is malformed, or does not go with another."""


class VerificationError(Error):
    """The converted file does not give the source's answers. `report` holds the measurements."""

    def __init__(self, message: str, report: Report | None = None) -> None:
        super().__init__(message)
        self.report = report


def unknown_name(name: str, known: Sequence[str], what: str = "tensor") -> Error:
    import difflib

    if near := difflib.get_close_matches(name, known, n=5, cutoff=0.5):
        hint = f"did you mean {', '.join(near)}?"
    else:
        hint = f"it has {', '.join(known[:8])}{', ...' if len(known) > 8 else ''}"
    return Error(f"the model has no {what} named {name}; {hint}")
