"""Write docs/operators.md from the registries of the readers and writers."""

from pathlib import Path

from nnferry.cli.ops import operators_page

if __name__ == "__main__":
    (Path(__file__).parent.parent / "docs" / "operators.md").write_text(operators_page(), encoding="utf-8")
