"""The type checker knows every op's name, operands and attributes."""

import runpy
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent

HEAD = """from nnferry.ir import Builder, Node, Value

def rule(b: Builder, node: Node, x: Value) -> None:
"""
RIGHT = [
    "b.leaky_relu(b.add(x, 1), slope=0.1)",
    "b.conv(x, x, strides=[1, 1], dilations=[1, 1], pads=[0, 0, 0, 0], groups=1)",
    "values, indices = b.emit('top_k', x, 3, axis=-1)",
    "print(node.op == 'relu', node.attrs['axis'], x.made_by('add'))",
]
WRONG = [
    "b.leaky_rleu(x, slope=0.1)",
    "b.apply('rleu', x)",
    "b.emit('topk', x, 3, axis=-1)",
    "print(node.op == 'rleu')",
    "x.made_by('ad')",
    "b.leaky_relu(x, slop=0.1)",
    "print(node.attrs['axsi'])",
    "b.add(x)",
    "b.emit('top_k', x, axis=-1)",
    "b.leaky_relu(x)",
    "b.leaky_relu(x, slope='steep')",
    "b.transpose(x, perm=1)",
    "print(node.optional_input(2).shape)",
]


def test_the_stubs_are_fresh():
    for name, text in runpy.run_path(str(ROOT / "scripts" / "op_stubs.py"))["stubs"]().items():
        stored = (ROOT / "src" / "nnferry" / "ir" / name).read_text(encoding="utf-8")
        assert stored == text, f"{name} is stale: run python scripts/operators.py"


def test_mypy_rejects_each_mistake_and_nothing_else(tmp_path):
    program = HEAD + "".join(f"    {line}\n" for line in RIGHT + WRONG)
    (tmp_path / "planted.py").write_text(program)
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--follow-imports=silent",
        "--cache-dir",
        tmp_path,
        tmp_path / "planted.py",
    ]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    errors = [line.partition("planted.py:")[2] for line in done.stdout.splitlines() if ": error:" in line]
    rejected = {program.splitlines()[int(error.split(":")[0]) - 1].strip() for error in errors}
    assert rejected == set(WRONG), done.stdout
