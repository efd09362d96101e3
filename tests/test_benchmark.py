import subprocess
import sys
from pathlib import Path

from support import noise, single_op

SCRIPT = Path(__file__).parent.parent / "scripts" / "benchmark.py"


def test_the_benchmark_reports_every_figure_beside_the_peer(tmp_path):
    source = single_op("Conv", noise(1, 3, 8, 8), constants=[noise(4, 3, 3, 3)]).save(tmp_path / "m.onnx")
    command = [sys.executable, SCRIPT, source, "onnx", "--peer", "source", "--rounds", "1", "--seconds", "0"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert [(line.split()[0], "ratio" in line) for line in lines] == [
        ("time", False),
        ("memory", False),
        ("size", True),
        ("latency", True),
    ]
