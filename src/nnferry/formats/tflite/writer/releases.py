"""Which release of TFLite or LiteRT a file needs, and the forms that keep it within an older one.

Releases go by TensorFlow's numbers, as a file's `min_runtime_version` does.
"""

from __future__ import annotations

from nnferry.backend.gaps import Gap, is_within, needed_release, refuse
from nnferry.backend.rules.dtype import WIDER_INTEGERS, widen
from nnferry.backend.rules.rank import limit_rank
from nnferry.backend.target import data_type
from nnferry.formats.tflite.writer.emitter import Operator, Subgraph
from nnferry.formats.tflite.writer.operands import UINT64
from nnferry.formats.tflite.writer.versions import operator_version
from nnferry.ir import BOOL, FLOAT16, FLOAT32, INT32, INT64, Graph, Node
from nnferry.ir.types import MAX_RANK
from nnferry.ops import RESHAPES
from nnferry.options import Release, format_release
from nnferry.passes.adapters import broadcast_operands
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
HYBRID_CHANNELS = _ARRIVALS["FULLY_CONNECTED", 12]
BLOCKS = _ARRIVALS["FULLY_CONNECTED", 14]

_LATEST: Release = (2, 23)

# The highest rank at which older kernels broadcast or slice. Beyond it, they end the process.
_UP_TO_RANK_4 = (
    "equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "logical_and", "logical_or", "logical_xor",
    "mod", "floor_div", "pow", "shift_right", "bit_xor",
)  # fmt: skip
_UP_TO_RANK_5 = ("add", "sub", "mul", "div", "maximum", "minimum", "where", "log", "slice")
_DELEGATED_RANK = 6
_STAND_INS = WIDER_INTEGERS | {UINT64: INT64, FLOAT16: FLOAT32}


def _old_rank(node: Node) -> int:
    is_squared = node.op == "sub" and any(user.op == "square" for user in node.output.users)
    return 4 if is_squared or node.op in _UP_TO_RANK_4 else 5 if node.op in _UP_TO_RANK_5 else MAX_RANK


def _exceeds(node: Node, rank: int) -> bool:
    if node.output.rank <= rank:
        return False
    return node.op in ("slice", "log", "pow") or any(x.shape != node.output.shape for x in node.operands)


def _broadcasts_halves(node: Node) -> bool:
    """An exclusive or of int64 is done on its halves, which take one more axis."""
    return node.op == "bit_xor" and node.output.dtype == INT64 and _exceeds(node, 3)


def _moves_a_newer_type(node: Node) -> bool:
    if node.op not in ("tile", "transpose", "slice", "where", "broadcast_to"):
        return False
    name = data_type(node).name
    return name in ("uint16", "uint32", "uint64", "float16") or (name, node.op) == ("int16", "tile")


def _reshapes_many_axes(node: Node) -> bool:
    return (
        node.op in (*RESHAPES, "identity")
        and node.output.is_float
        and max(node.output.rank, node.input(0).rank) > _DELEGATED_RANK
    )


# Found on 2.14, 2.18, 2.20 and 2.21. A fault counts as mended in the first release that was seen to be right.
GAPS = (
    Gap((2, 18), lambda node: node.op == "mul" and _exceeds(node, 4), limit_rank(lambda node: 4)),
    Gap((2, 20), lambda node: node.op == "pad" and data_type(node) == BOOL, widen({BOOL: INT32})),
    Gap((2, 20), _reshapes_many_axes, refuse(f"a tensor with over {_DELEGATED_RANK} axes, which needs TFLite 2.20")),
    Gap(_LATEST, lambda node: _exceeds(node, _old_rank(node)), limit_rank(_old_rank)),
    Gap(_LATEST, _broadcasts_halves, broadcast_operands),
    Gap(_LATEST, _moves_a_newer_type, widen(_STAND_INS)),
)


def _needed_by(operator: Operator) -> Release:
    return _ARRIVALS.get((operator.code, operator_version(operator)), OLDEST)


def oldest_release(graph: Graph, main: Subgraph, wanted: Release | None) -> Release:
    """Refuses what the wanted release lacks."""
    refusals = Refusals()
    oldest = needed_release(graph, GAPS, OLDEST)
    for operator in main.all_operators():
        needed = _needed_by(operator)
        oldest = max(oldest, needed)
        if not is_within(wanted, needed):
            what = f"{operator.code} of {operator.input(0).dtype.name}"
            refusals.add(f"{what}, which needs {format_release(needed)}", operator.source)
    refusals.raise_if_any(
        f"TFLite {format_release(wanted or OLDEST)} cannot run",
        "raise --oldest-runtime, or cut the graph with --output",
    )
    return oldest
