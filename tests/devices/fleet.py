"""The ways in which apps run our files, each on a Python that `scripts/device_runtimes.py` has set up."""

import functools
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from support import suffix_of

LAUNCHERS = Path(__file__).parents[2] / "build" / "devices" / "launchers.json"
AGENT = Path(__file__).with_name("agent.py")
HALF_TOLERANCE = 0.03


class Device(NamedTuple):
    target: str
    python: str  # the launcher; "" is this Python
    api: str  # a function of agent.py
    options: Mapping = {}  # of `convert`
    half: bool = False
    low_memory: bool = False
    warning: str | None = None  # a note with these words rules the device out

    @property
    def keeps_infinities(self):
        """And NaN. The profiles, half precision and some older releases do not."""
        is_old = self.python.startswith("tflite-") or self.python in ("mnn-3.0.0", "mnn-3.1.0")
        is_old = is_old or self.python.startswith(("ncnn-2024", "ncnn-2025"))
        return not (self.half or "profile" in self.options or is_old)

    @property
    def keeps_empty_tensors(self):
        return not self.half and self.python != "tflite-2.18" and self.target != "ncnn"

    @property
    def suffix(self):
        return suffix_of(self.target)

    def is_ruled_out(self, notes):
        return self.warning is not None and any(self.warning in note for note in notes)

    def run(self, model, feeds, outputs, arena_bytes=None):
        """The results by name, for each feed in turn on one instance of the runtime, and its messages."""
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            job = {"model": str(model), "inputs": list(feeds[0]), "outputs": list(outputs), "feeds": len(feeds)}
            (folder / "job.json").write_text(json.dumps(job | self._asdict() | {"arena_bytes": arena_bytes}))
            for index, feed in enumerate(feeds):
                np.savez(folder / f"feed{index}.npz", *feed.values())
            agent = _agent(self.python, self.target)
            print(folder, file=agent.stdin, flush=True)
            status = agent.stdout.readline().strip()
            log = (folder / "log.txt").read_text(errors="replace")
            assert status == "0", f"the runtime ended with status {status}: {log[-3000:]}"
            results = [np.load(folder / f"result{index}.npz") for index in range(len(feeds))]
            return [dict(zip(outputs, result.values(), strict=True)) for result in results], log


def check_gpu_share(notes, log):
    """The summary must not promise more than the accelerator says that it took."""
    if promised := re.search(r"the GPU runs (all )?(\d+)", "\n".join(notes)):
        left = re.search(r"(?s)not supported by GPU delegate:(.*?)\n(\d+|No) operations will run on the GPU", log)
        assert not left or (not promised[1] and int(left[2].replace("No", "0")) >= int(promised[2])), left[0]


def launcher(name):
    return json.loads(LAUNCHERS.read_text())[name] if name else {"command": [sys.executable], "environment": {}}


@functools.cache
def _agent(python, target):
    start = launcher(python)
    modules = ["zipfile", "encodings.cp437", *{"mnn": ["MNN"], "ncnn": ["ncnn"]}.get(target, [])]
    return subprocess.Popen(
        [*start["command"], AGENT, *modules],
        env=os.environ | start["environment"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    )


def _old_mnn(release):
    return Device("mnn", f"mnn-{release}.0", "mnn_module", {"oldest_runtime": release})


def _old_tflite(release):
    return Device("tflite", f"tflite-{release}", "interpreter", {"oldest_runtime": release})


def _old_ncnn(release):
    return Device("ncnn", f"ncnn-{release}", "extractor", {"oldest_runtime": f"1.0.{release}"})


DEVICES = {
    "arm": Device("mnn", "arm", "mnn_module"),
    "arm-fp16": Device("mnn", "arm", "mnn_module", half=True, low_memory=True, warning="precision=low"),
    "cortex-a76-fp16": Device("mnn", "cortex-a76", "mnn_module", half=True, warning="precision=low"),
    "cortex-a53": Device("mnn", "cortex-a53", "mnn_module", low_memory=True),
    "session": Device("mnn", "", "mnn_session", warning="Module API"),
    **{f"mnn-{release}": _old_mnn(release) for release in ("3.0", "3.1", "3.2", "3.4", "3.5", "3.6")},
    "arm-litert": Device("tflite", "arm", "interpreter"),
    **{f"tflite-{release}": _old_tflite(release) for release in ("2.14", "2.18", "2.20", "2.21")},
    "gpu": Device("tflite", "gpu", "accelerator", {"profile": "gpu"}),
    "gpu-fp16": Device("tflite", "gpu", "accelerator", {"profile": "gpu"}, half=True, warning="half precision"),
    "micro": Device("tflite", "", "micro", {"profile": "micro"}),
    "arm-ncnn": Device("ncnn", "arm-ncnn", "extractor"),
    "arm-ncnn-fp16": Device("ncnn", "arm-ncnn", "extractor", half=True, warning="half precision"),
    **{f"ncnn-{release}": _old_ncnn(release) for release in ("20240102", "20240820", "20250428", "20260114")},
}
