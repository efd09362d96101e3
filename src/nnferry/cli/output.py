"""Everything that the command prints goes through here, so that no name from a model acts on the terminal."""

from __future__ import annotations

import sys
from collections.abc import Iterable

from nnferry.support.terminal import printable


def show(lines: Iterable[str]) -> None:
    for line in lines:
        print(printable(line))


def warn(message: str, label: str = "warning") -> None:
    if not sys.stdout.closed:
        sys.stdout.flush()  # keeps the order when both streams go to one place
    print(printable(f"{label}: {message}", keep_lines=True), file=sys.stderr)


def print_json(data: object) -> None:
    import json

    print(json.dumps(data, indent=2, allow_nan=False))
