"""The table of embeddings, which the engine reads from the weight file a row at a time."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from nnferry.formats.mnn.writer.serialize import Storage, Table
from nnferry.formats.mnn.writer.weights import integer_table
from nnferry.formats.mnnllm.writer.operators import looked_up
from nnferry.ir import FLOAT16, Graph, Node, Value
from nnferry.ops.quantization import stored_form
from nnferry.wire.payload import Payload

_ALIGNMENT = 16


def store_table(graph: Graph, storage: Storage, path: Path) -> Table:
    """Where it lies. If the head has the same integers, those serve."""
    lookup = next(node for node in graph if node.op == looked_up.name)
    table, params = lookup.input(1), lookup.attrs["params"]
    assert table.weights is not None
    if params is None:
        if table.dtype != FLOAT16:
            graph.note("the engine has no float32 embeddings, so they are stored in float16")
        return {"weight_offset": _append(path, table.weights.mapped(lambda rows, _: rows, FLOAT16)), "quant_bit": 16}
    head = next(node for node in reversed(graph) if node.op == "conv")
    written = storage.compressed.get((head.input(1), head.op), {}) if _shares_integers(head, table) else {}
    start = next((offset for payloads, offset in storage.offsets.items() if payloads[0] is written.get("buffer")), None)
    if start is None:
        runs = params._replace(scale=np.ravel(params.scale), zero_point=np.ravel(params.zero_point))
        written = integer_table(table, runs, in_half=True)
        start = _append(path, written["buffer"], written["alphaFp16"])
    end, bits = start + written["buffer"].nbytes, written["aMaxOrBits"]
    return {
        "weight_offset": end - table.weights.size * bits // 8,
        "alpha_offset": end,
        "alpha_size": written["alphaFp16"].nbytes,
        "quant_bit": bits,
        "quant_block": params.block_size or 0,
        "alpha_dtype": "fp16",
    }


def _shares_integers(head: Node, table: Value) -> bool:
    stored = stored_form(head.input(1))
    return stored is not None and any(stored[0] in results for results in (table.derived or {}).values())


def _append(path: Path, *payloads: Payload) -> int:
    """Never at 0, which would mean another file."""
    with path.open("ab") as file:
        file.write(bytes(_ALIGNMENT - file.tell() % _ALIGNMENT))
        start = file.tell()
        for payload in payloads:
            payload.write_to(file)
    return start
