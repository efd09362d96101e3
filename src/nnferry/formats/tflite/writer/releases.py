"""Which release of TFLite or LiteRT a file needs, and the forms that keep it within an older one.

Releases go by TensorFlow's numbers, as a file's `min_runtime_version` does.
"""

from __future__ import annotations

from nnferry.backend.rules.dtype import widen
from nnferry.formats.tflite.writer.emitter import Operator, Subgraph
from nnferry.formats.tflite.writer.versions import operator_version
from nnferry.ir import BOOL, FLOAT16, FLOAT32, INT32
from nnferry.options import Release, format_release
from nnferry.passes.rewrite import Rule
from nnferry.support.refusals import Refusals

OLDEST: Release = (2, 14)

# Of the operator versions that we write, those that came later.
_ARRIVALS: dict[tuple[str, int], Release] = {
    ("CONCATENATION", 6): (2, 23),
    ("DEQUANTIZE", 6): (2, 18),
    ("DYNAMIC_UPDATE_SLICE", 3): (2, 19),
    ("DYNAMIC_UPDATE_SLICE", 4): (2, 20),
    ("FULLY_CONNECTED", 12): (2, 17),
    ("FULLY_CONNECTED", 14): (2, 21),
    ("PAD", 5): (2, 20),
    ("PADV2", 5): (2, 20),
    ("SLICE", 8): (2, 23),
    ("TRANSPOSE", 9): (2, 23),
}
INT4 = _ARRIVALS["DEQUANTIZE", 6]
BLOCKS = _ARRIVALS["FULLY_CONNECTED", 14]

# The rules that are needed before each release.
_WAYS_ROUND = (
    (_ARRIVALS["PAD", 5], widen({BOOL: INT32}, "pad")),
    (_ARRIVALS["TRANSPOSE", 9], widen({FLOAT16: FLOAT32}, "transpose")),
)


def allows(oldest: Release | None, feature: Release) -> bool:
    return oldest is None or oldest >= feature


def rules_within(oldest: Release | None) -> list[Rule]:
    return [rules for release, rules in _WAYS_ROUND if not allows(oldest, release)]


def _needed_by(operator: Operator) -> Release:
    return _ARRIVALS.get((operator.code, operator_version(operator)), OLDEST)


def oldest_release(main: Subgraph, wanted: Release | None) -> Release:
    """Refuses what the wanted release lacks."""
    refusals = Refusals()
    oldest = OLDEST
    for operator in main.all_operators():
        needed = _needed_by(operator)
        oldest = max(oldest, needed)
        if not allows(wanted, needed):
            what = f"{operator.code} of {operator.input(0).dtype.name}"
            refusals.add(f"{what}, which needs {format_release(needed)}", operator.source)
    refusals.raise_if_any(
        f"TFLite {format_release(wanted or OLDEST)} cannot run",
        "raise --oldest-runtime, or cut the graph with --output",
    )
    return oldest
