"""A write that the system stops halfway, for real: no writer may leave a piece behind."""

import subprocess
import sys

import pytest
from support import ALL_SUFFIXES, Onnx, noise

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot limit a file's size")

LIMITED = """
import resource, sys, nnferry
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
for target in sys.argv[1:]:
    try:
        nnferry.convert("m.onnx", target)
    except nnferry.Error as error:
        print(error)
"""


def test_every_writer_keeps_the_earlier_file(tmp_path):
    m = Onnx()
    m.output(m.MatMul(m.input("x", noise(1, 200)), noise(200, 200))).save(tmp_path / "m.onnx")
    names = [f"out{suffix}" for suffix in ALL_SUFFIXES]
    for name in names:
        (tmp_path / name).write_bytes(b"earlier")
    command = [sys.executable, "-B", "-c", LIMITED, *names]
    lines = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout.splitlines()
    assert all(f"cannot write {name}" in line for name, line in zip(names, lines, strict=True))
    assert {path.name for path in tmp_path.iterdir()} == {"m.onnx", *names}
    assert {(tmp_path / name).read_bytes() for name in names} == {b"earlier"}
