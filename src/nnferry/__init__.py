"""Convert trained neural networks to MNN, TFLite, Circle and ONNX."""

from typing import TYPE_CHECKING

from nnferry.errors import Error, InvalidModelError, UnsupportedError, UsageError, VerificationError
from nnferry.support.lazy import load_module

if TYPE_CHECKING:
    from nnferry.inspection.survey import inspect
    from nnferry.pipeline import convert, verify
    from nnferry.plugins import custom_operator
    from nnferry.report import Report

__all__ = [
    "Error",
    "InvalidModelError",
    "Report",
    "UnsupportedError",
    "UsageError",
    "VerificationError",
    "convert",
    "custom_operator",
    "inspect",
    "verify",
]

# These load NumPy and the IR, so they wait for their first use.
_HOMES = {
    "convert": "nnferry.pipeline",
    "verify": "nnferry.pipeline",
    "Report": "nnferry.report",
    "inspect": "nnferry.inspection.survey",
    "custom_operator": "nnferry.plugins",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'nnferry' has no attribute {name!r}")
    globals()[name] = found = getattr(load_module(_HOMES[name]), name)
    return found


def __dir__() -> list[str]:
    return __all__
