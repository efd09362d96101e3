"""Set up a private environment on first use, then run one job in it. Needs only Python.

python3 scripts/dev.py example        convert and verify a small model
python3 scripts/dev.py test [ARGS]    run the tests; ARGS go to pytest
python3 scripts/dev.py lint           run ruff on all code and mypy on the source
python3 scripts/dev.py devices [ARGS] run files on emulated ARM, a software GPU and old runtimes; ARGS go to pytest
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
BROWSERS = ("chromium", "chromium-browser", "google-chrome", "chrome")


def run(*command: object) -> None:
    if status := subprocess.call([str(word) for word in command], cwd=ROOT):
        sys.exit(status)


def install(extra: str) -> None:
    """Install the project with this extra, unless that was done for the present pyproject.toml."""
    stamp, wanted = ENVIRONMENT / f"{extra}.installed", (ROOT / "pyproject.toml").read_text()
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing nnferry[{extra}] in {ENVIRONMENT}", file=sys.stderr)
    if not PYTHON.exists():
        venv.create(ENVIRONMENT, with_pip=True)
    # Compiling all of PyTorch and TensorFlow takes longer than installing them, and few of their modules are used.
    run(PYTHON, "-m", "pip", "install", "-q", "--disable-pip-version-check", "--no-compile", "-e", f".[{extra}]")
    stamp.write_text(wanted)


def install_browser() -> None:
    """The HTML report is tested in a real browser."""
    if any(map(shutil.which, BROWSERS)):
        return
    if not shutil.which("apt-get"):
        sys.exit(f"The tests need Chromium or Chrome on PATH, as one of: {', '.join(BROWSERS)}")
    as_root = [] if os.geteuid() == 0 else ["sudo"]
    run(*as_root, "apt-get", "update", "-qq")
    run(
        *as_root,
        "env",
        "DEBIAN_FRONTEND=noninteractive",
        "apt-get",
        "install",
        "-qq",
        "--no-install-recommends",
        "chromium",
    )


def pytest(*arguments: str) -> None:
    # Each core has a process of its own, and a pool of threads that spin while they wait only takes time from it.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    run(PYTHON, "-m", "pytest", "--numprocesses=auto", "--maxprocesses=4", *arguments, *sys.argv[2:])


def example() -> None:
    install("example")
    run(PYTHON, "examples/make_classifier.py", "build/classifier.onnx")
    run(
        PYTHON,
        "-m",
        "nnferry",
        "convert",
        "build/classifier.onnx",
        "-o",
        "build/classifier.mnn",
        "-o",
        "build/classifier.tflite",
    )


def test() -> None:
    install("dev")
    install_browser()
    pytest("--dist=loadfile")


def devices() -> None:
    import device_runtimes

    install("dev")
    device_runtimes.install()
    pytest("tests/devices")


def lint() -> None:
    install("dev")
    run(PYTHON, "-m", "ruff", "check", ".")
    run(PYTHON, "-m", "ruff", "format", "--check", ".")
    run(PYTHON, "-m", "mypy")


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (example, test, devices, lint)}
    if len(sys.argv) < 2 or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("nnferry needs Python 3.11 or newer")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # the tests start many interpreters
    jobs[sys.argv[1]]()
