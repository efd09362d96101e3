"""A JSON object, within a limit."""

from __future__ import annotations

import json
from typing import Any

from nnferry.errors import InvalidModelError, LimitError

LARGEST_JSON = 128 << 20


def parse_json(data: memoryview, name: object) -> dict[str, Any]:
    if len(data) > LARGEST_JSON:
        raise LimitError(f"{name} holds over {LARGEST_JSON >> 20} MiB of JSON, which is the limit")
    try:
        content = json.loads(bytes(data))
    except (ValueError, RecursionError) as error:
        raise InvalidModelError(f"{name} is damaged or truncated: {error}") from None
    if not isinstance(content, dict):
        raise InvalidModelError(f"{name} does not hold a JSON object")
    return content
