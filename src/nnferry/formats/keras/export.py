"""Have an installed Keras write a SavedModel, in a child process, once the file is known to hold no code."""

from __future__ import annotations

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from nnferry.errors import Error
from nnferry.formats.keras import FORMAT
from nnferry.formats.keras.screening import screen

_SECONDS = 1800
_LONGEST_MESSAGE = 400
_PROGRAM = """
import sys
sys.path[:] = sys.argv[4:]
try:
    import keras
    keras.saving.load_model(sys.argv[1], compile=False, safe_mode=True).export(sys.argv[2], verbose=False)
except Exception as error:
    while error.__context__:
        error = error.__context__
    open(sys.argv[3], "w", encoding="utf-8").write(f"{type(error).__name__}: {error}")
"""


def export(path: Path, folder: Path) -> Path:
    if not all(map(find_spec, ("keras", "tensorflow", "h5py"))):
        raise Error(f"only Keras can export a Keras model; install it with: {FORMAT.runtime.install_command}")
    link = folder / f"model{screen(path)}"  # Keras goes by the exact extension
    link.symlink_to(path.resolve(), path.is_dir())
    exported, problem = folder / "saved_model", folder / "problem.txt"
    settings = {"KERAS_BACKEND": "tensorflow", "KERAS_HOME": str(folder), "CUDA_VISIBLE_DEVICES": "-1"}
    command = [sys.executable, "-c", _PROGRAM, *map(str, (link, exported, problem)), *sys.path]
    try:
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        raise Error(f"Keras did not export it within {_SECONDS} s") from None
    if done.returncode or problem.exists():
        reason = problem.read_text("utf-8") if problem.exists() else f"it stopped with status {done.returncode}"
        raise Error(f"Keras cannot export it: {' '.join(reason.split())[:_LONGEST_MESSAGE]}")
    return exported
