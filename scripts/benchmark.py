"""Measure nnferry on any model, beside an installed peer.

    python scripts/benchmark.py model.onnx mnn --peer mnnconvert
    python scripts/benchmark.py model.onnx tflite --peer onnx2tf --peer-python other-venv/bin/python
    python scripts/benchmark.py model.tflite tflite --peer source --input x:1x224x224x3

Time and memory are those of the whole converting process. Size and latency are those of `nnferry bench`.
This measures speed only: `nnferry verify` checks the answers.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from nnferry.bench import bench
from nnferry.cli.arguments import add_source_options, source_options
from nnferry.errors import Error
from nnferry.formats.detect import detect_format
from nnferry.source import read_options

# The bare extension: MNN's Python wrapper around it installs a package and reports usage.
MNNCONVERT = "import sys, _tools; _tools.mnnconvert(sys.argv)"
MNNCONVERT_FORMATS = {"onnx": "ONNX", "tensorflow": "TF", "tflite": "TFLITE", "caffe": "CAFFE", "mnn": "MNN"}
ONNX2TF = """
import os, shutil, sys, onnx2tf
onnx2tf.convert(shutil.copy(sys.argv[1], "model.onnx"), output_folder_path="out", non_verbose=True)
os.rename("out/model_float32.tflite", sys.argv[2])
"""
# A child's own peak would be floored at this script's, so a fresh, small process starts it and reports.
LAUNCHER = """
import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=sys.stderr).pid, 0)
print(time.perf_counter() - start, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3))
sys.exit(bool(status))
"""
UNITS = {"time": "s", "memory": "MB", "size": "MB", "latency": "ms"}


def command(converter, arguments, target):
    source, weights = arguments.source.resolve(), arguments.weights and Path(arguments.weights).resolve()
    if converter == "onnx2tf":
        return [arguments.peer_python, "-c", ONNX2TF, source, target]
    if converter == "mnnconvert":
        files = ["--modelFile", weights, "--prototxt", source] if weights else ["--modelFile", source]
        kind = MNNCONVERT_FORMATS.get(detect_format(source).name) or sys.exit("MNNConvert cannot read this format")
        return [arguments.peer_python, "-c", MNNCONVERT, "-f", kind, *files, "--MNNModel", target]
    flags = {"--input": arguments.input, "--output": arguments.output}
    flags |= {"--weights": [weights], "--signature": [arguments.signature]}
    options = [word for flag, values in flags.items() for value in values if value for word in (flag, value)]
    return [sys.executable, "-m", "nnferry", "convert", source, "-o", target, "--no-verify", *options]


def convert(converter, arguments, target):
    """Seconds and peak megabytes."""
    shutil.rmtree(target.parent, ignore_errors=True)
    target.parent.mkdir()
    words = [sys.executable, "-c", LAUNCHER, *map(str, command(converter, arguments, target))]
    path = os.pathsep.join([str(Path(arguments.peer_python).parent), os.environ["PATH"]])
    done = subprocess.run(words, cwd=target.parent, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    if done.returncode or not target.exists():
        sys.exit(f"{converter} did not convert the model:\n{done.stderr[-1500:]}")
    return tuple(map(float, done.stdout.split()))


def measure(arguments, folder):
    files = {name: folder / name / f"model.{arguments.target}" for name in ("nnferry", arguments.peer) if name}
    converted = [name for name in files if name != "source"]
    rounds = [{name: convert(name, arguments, files[name]) for name in converted} for _ in range(arguments.rounds)]
    if "source" in files:
        files["source"] = arguments.source
    figures = {
        figure: {name: statistics.median(results[name][index] for results in rounds) for name in converted}
        for index, figure in enumerate(("time", "memory"))
    }
    pins = read_options(source_options(arguments)["inputs"])
    timings = dict(zip(files, bench(list(files.values()), pins, 1, arguments.seconds), strict=True))
    figures["size"] = {name: timing.bytes / 1e6 for name, timing in timings.items()}
    figures["latency"] = {name: timing.latency_ms for name, timing in timings.items()}
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", choices=("mnn", "tflite", "circle", "onnx"))
    parser.add_argument("--peer", choices=("mnnconvert", "onnx2tf", "source"), help="source: the model as it is")
    parser.add_argument(
        "--peer-python", default=sys.executable, type=os.path.abspath, help="a Python that has the peer"
    )
    parser.add_argument("--rounds", type=int, default=3, help="conversions by each side")
    parser.add_argument("--seconds", type=float, default=2, help="how long to time each file")
    add_source_options(parser)
    arguments = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # for the peers
    try:
        writes = {"mnnconvert": "mnn", "onnx2tf": "tflite", "source": detect_format(arguments.source).name}
        if arguments.peer and writes[arguments.peer] != arguments.target:
            parser.error(f"the peer {arguments.peer} gives no {arguments.target} file")
        with tempfile.TemporaryDirectory() as folder:
            figures = measure(arguments, Path(folder))
    except Error as error:
        sys.exit(str(error))
    for figure, values in figures.items():
        cells = [f"{name} {value:.3g} {UNITS[figure]}" for name, value in values.items()]
        ratio = [f"ratio {values['nnferry'] / values[arguments.peer]:.2f}"] if len(values) > 1 else []
        print(f"{figure:9}" + "".join(f"{cell:24}" for cell in cells + ratio).rstrip())


if __name__ == "__main__":
    main()
