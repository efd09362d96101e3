import runpy
from pathlib import Path

import nnferry.ir

SCRIPT = Path(__file__).parents[2] / "scripts" / "op_stubs.py"


def test_the_builder_stubs_are_current():
    for name, text in runpy.run_path(str(SCRIPT))["stubs"]().items():
        found = Path(nnferry.ir.__file__).with_name(name).read_text(encoding="utf-8")
        assert found == text, "run scripts/operators.py"
