"""Every expected failure. Anything else that escapes is a fault in nnferry itself."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nnferry.report import Report


class Error(Exception):
    """A refusal: the message names the cause and what to try."""


class InvalidModelError(Error):
    """The source is damaged, or breaks the rules of its own format."""


class UnsupportedError(Error):
    """The source is valid, but cannot be carried to the target exactly."""


class UsageError(Error):
    """An argument is malformed, or does not go with another."""


class VerificationError(Error):
    """The converted file does not give the source's answers. `report` holds the measurements."""

    def __init__(self, message: str, report: Report | None = None) -> None:
        super().__init__(message)
        self.report = report
