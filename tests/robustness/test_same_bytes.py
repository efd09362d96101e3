"""The same input gives the same bytes: in any process, from any folder, and beside other conversions."""

import json
import os
import subprocess
import sys

from robustness.seeds import BUILDERS, seeds
from support import ALL_SUFFIXES

CONVERT = """
import json, sys, nnferry
for source, target, inputs in json.load(sys.stdin):
    try:
        nnferry.convert(source, target, inputs=inputs)
    except nnferry.UnsupportedError:
        # ncnn has no branches and no empty cache.
        assert target.endswith(".param")
"""


def test_two_processes_in_one_folder_write_the_same_bytes(tmp_path):
    samples = {f"{format}{index}": sample for format in BUILDERS for index, sample in enumerate(seeds(format)[:4])}
    (out := tmp_path / "out").mkdir()
    processes = []
    # The second goes backwards, so that nothing left by an earlier conversion can matter.
    for run, order in (("1", 1), ("2", -1)):
        sources = {name: str(sample.save(tmp_path / run / name)) for name, sample in samples.items()}
        jobs = [(sources[n], f"{n}-{run}{suffix}", samples[n].inputs) for n in samples for suffix in ALL_SUFFIXES]
        (tmp_path / run / "jobs").write_text(json.dumps(jobs[::order]))
        with (tmp_path / run / "jobs").open() as stdin:
            environment = os.environ | {"PYTHONHASHSEED": run}
            processes.append(subprocess.Popen([sys.executable, "-c", CONVERT], stdin=stdin, cwd=out, env=environment))
    assert [process.wait() for process in processes] == [0, 0]
    first, second = ({p.name.replace(f"-{run}.", "."): p.read_bytes() for p in out.glob(f"*-{run}.*")} for run in "12")
    assert first.keys() == second.keys() and len(list(out.iterdir())) == 2 * len(first)
    assert {name.rpartition(".")[2] for name in first} == {"bin", *(suffix[1:] for suffix in ALL_SUFFIXES)}
    assert [name for name in first if first[name] != second[name]] == []
