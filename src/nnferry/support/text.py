"""Text files."""

from __future__ import annotations

from pathlib import Path

from nnferry.errors import Error


def read_text(path: Path, most: int = -1) -> str:
    """Up to `most` characters of it."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.read(most)
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError:
        raise Error(f"{path} is not text in UTF-8") from None
