"""Write what follows from the ops and the formats' tables: docs/operators.md, and the builder's stubs."""

from pathlib import Path

from op_stubs import stubs

from nnferry.cli.ops import operators_page

ROOT = Path(__file__).parent.parent

if __name__ == "__main__":
    for name, text in stubs().items():
        (ROOT / "src" / "nnferry" / "ir" / name).write_text(text, encoding="utf-8")
    (ROOT / "docs" / "operators.md").write_text(operators_page(), encoding="utf-8")
