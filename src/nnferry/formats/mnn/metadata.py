"""A model's texts by name, which the Module API gives as `metaData`. The business code has a field of its own."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from nnferry.formats.mnn.schema import SCHEMA
from nnferry.wire.flat_reader import Table, read_root
from nnferry.wire.flat_writer import encode

_CODE = "biz_code"
_MEMORY = "nnferry.memory"  # "low" in a file that is meant for that mode, where layers round their inputs


def read_metadata(net: Table) -> dict[str, str]:
    texts = {key: text for key, text in _texts(net).items() if key != _MEMORY}
    return texts | ({_CODE: net.bizCode} if net.bizCode else {})


def wants_low_memory(net: Table) -> bool:
    return _texts(net).get(_MEMORY) == "low"


def _texts(net: Table) -> dict[str, str]:
    packed = net.extraInfo.buffer if net.extraInfo else None
    entries = () if packed is None or not len(packed) else read_root(SCHEMA, packed.tobytes(), "Extra").attr or ()
    return {entry.key: entry.s for entry in entries if entry.key and entry.s is not None}


def metadata_fields(metadata: Mapping[str, str], low_memory: bool) -> dict[str, Any]:
    metadata = {**metadata, _MEMORY: "low"} if low_memory else metadata
    fields: dict[str, Any] = {"bizCode": metadata.get(_CODE)}
    if entries := [{"key": key, "s": text} for key, text in metadata.items() if key != _CODE]:
        packed = encode(SCHEMA, {"attr": entries}, root="Extra").to_bytes()
        fields["extraInfo"] = {"buffer": np.frombuffer(packed, np.int8)}
    return fields
