"""The same input gives the same bytes: in any process, from any folder, and beside other conversions."""

import json
import os
import subprocess
import sys

from robustness.seeds import BUILDERS, seeds
from support import ALL_TARGETS

CONVERT = """
import json, sys, nnferry
for source, target, inputs in json.load(sys.stdin):
    nnferry.convert(source, target, inputs=inputs)
"""


def test_two_processes_in_one_folder_write_the_same_bytes(tmp_path):
    samples = {f"{format}{index}": sample for format in BUILDERS for index, sample in enumerate(seeds(format)[:4])}
    (out := tmp_path / "out").mkdir()
    processes = []
    # The second goes backwards, so that nothing left by an earlier conversion can matter.
    for run, order in (("1", 1), ("2", -1)):
        sources = {name: str(sample.save(tmp_path / run / name)) for name, sample in samples.items()}
        jobs = [(sources[n], f"{n}-{run}.{target}", samples[n].inputs) for n in samples for target in ALL_TARGETS]
        (tmp_path / run / "jobs").write_text(json.dumps(jobs[::order]))
        with (tmp_path / run / "jobs").open() as stdin:
            environment = os.environ | {"PYTHONHASHSEED": run}
            processes.append(subprocess.Popen([sys.executable, "-c", CONVERT], stdin=stdin, cwd=out, env=environment))
    assert [process.wait() for process in processes] == [0, 0]
    assert len(list(out.iterdir())) == 2 * len(jobs)
    pairs = [(out / f"{name}-1.{target}", out / f"{name}-2.{target}") for name in samples for target in ALL_TARGETS]
    assert [first.name for first, second in pairs if first.read_bytes() != second.read_bytes()] == []
